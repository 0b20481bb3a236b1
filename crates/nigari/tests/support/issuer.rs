//! npm's `oidc-provider`, and a proxy with an Ingress's limits. The scripts are in `issuer/`.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
};

use nigari_testbed::npm;
use serde_json::Value;
use tokio::{process::Child, sync::OnceCell};

use super::{LIMIT, browser::announced, command};

/// A copy of `issuer/` with its packages.
async fn installed() -> &'static Path {
    static DIR: OnceCell<PathBuf> = OnceCell::const_new();
    let install = async || {
        let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join("issuer");
        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/support/issuer");
        npm::install_copy(&sources, &dir).await.unwrap();
        dir
    };
    DIR.get_or_init(install).await
}

/// One of the scripts, running.
pub struct Server {
    pub url: String,
    _process: Child,
}

impl Server {
    pub async fn start(script: &str, settings: Value) -> Self {
        let mut node = command("node");
        node.current_dir(installed().await).arg(script).arg(settings.to_string());
        let mut process = node.stderr(Stdio::inherit()).spawn().unwrap();
        let url = announced(&mut process, "serving ").await.replace("serving ", "");
        Self { url, _process: process }
    }

    /// Sets these fields of the script's state, and returns all of it.
    pub async fn state(&self, change: Value) -> Value {
        let url = format!("{}/state", self.url);
        let url = url::Url::parse_with_params(&url, [("set", change.to_string())]).unwrap();
        let http = reqwest::Client::builder().no_proxy().timeout(LIMIT);
        let http = http.tls_danger_accept_invalid_certs(true).build().unwrap();
        serde_json::from_slice(&http.get(url).send().await.unwrap().bytes().await.unwrap()).unwrap()
    }
}
