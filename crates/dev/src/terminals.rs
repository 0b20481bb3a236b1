//! The Terminal controllers and webhooks. Without nodes, their pods stay pending.

use std::{net::Ipv4Addr, path::Path};

use anyhow::{Error, Result, anyhow};
use kube::Client;
use nigari_base::process::when;
use nigari_kube_ext::cluster::configure;
use nigari_terminal_controller::{
    Manager, Settings,
    config::{Config, Embedding},
};
use tokio_util::sync::CancellationToken;

use crate::Options;

/// Without a manager, this only applies the CRD.
pub async fn prepare(
    options: &Options,
    client: &Client,
    kubeconfig: &Path,
) -> Result<Option<Manager>> {
    if !options.manager {
        nigari_kube_ext::crds::apply_these(client, vec![nigari_api::terminal::crd()]).await?;
        return Ok(None);
    }
    let embedding = Embedding {
        elect: false,
        namespace: "kube-system",
        trust_namespace: nigari_api::names::TRUST_NAMESPACE,
    };
    let config = Config::load(options.terminal_config.as_deref(), Some(embedding))?;
    let settings = Settings {
        webhook_listen: (Ipv4Addr::LOCALHOST, 0).into(),
        apply_crd: true,
        ..Settings::new(config, format!("nigari-dev_{}", std::process::id()))
    };
    Manager::new(configure(Some(kubeconfig)).await?, settings).await.map(Some)
}

/// Resolves only if they fail.
pub async fn run(manager: Option<Manager>) -> Error {
    let never = CancellationToken::new();
    let outcome = when(manager, |manager| manager.run(&never)).await;
    outcome.err().unwrap_or_else(|| anyhow!("the Terminal controllers stopped by themselves"))
}
