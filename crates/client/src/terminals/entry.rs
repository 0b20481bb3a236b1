//! Waiting for a Terminal's shell, reaching its host cluster, and sending heartbeats.

use std::{pin::pin, time::Duration};

use anyhow::{Context, Result, bail};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{WatchStreamExt, watcher::watch_object},
};
use nigari_api::terminal::{KEEPALIVE, OPERATION, READY, Readiness, Side, Terminal};
use nigari_base::errors::api_message;
use nigari_kube_ext::{conditions::find, errors::is_status, garden::credentials::Cluster};
use serde_json::json;
use tokio::time::timeout;

use crate::{
    connection::Connected,
    pod,
    session::{CallFailed, HeartbeatResult, Progress},
};

fn terminals_api(garden: &Connected, terminal: &Terminal) -> Api<Terminal> {
    Api::namespaced(garden.client.clone(), &terminal.namespace().unwrap_or_default())
}

/// Connects to the host cluster with the Terminal's credential. The user may use that credential,
/// but may have no rights of their own on the host.
pub async fn host(garden: &Connected, terminal: &Terminal) -> Result<Cluster> {
    let garden = Cluster::new(garden.config.clone())?;
    Ok(garden.reach(&terminal.spec.host.credentials, None, None).await?)
}

/// Waits until the shell can be attached to.
pub async fn until_running(
    garden: &Connected,
    terminal: &Terminal,
    limit: Duration,
    mut progress: Progress<'_>,
) -> Result<()> {
    let started = async {
        until_pod_exists(&terminals_api(garden, terminal), terminal, &mut progress).await?;
        let pods = Api::namespaced(
            host(garden, terminal).await?.client,
            terminal.spec.namespace(Side::Host),
        );
        until_ready(&pods, &terminal.spec.name(""), &mut progress).await;
        Ok(())
    };
    let started = timeout(limit, started).await;
    started
        .ok()
        .with_context(|| format!("the shell was not ready within {limit:?}: {}", progress.last))?
}

/// Keeps the Terminal alive for its time to live.
pub async fn heartbeat(garden: &Connected, terminal: &Terminal) -> Result<HeartbeatResult> {
    let api = terminals_api(garden, terminal);
    let change = Patch::Merge(json!({ "metadata": { "annotations": { OPERATION: KEEPALIVE } } }));
    match api.patch(&terminal.name_any(), &PatchParams::default(), &change).await {
        Ok(now) if now.uid() == terminal.uid() && now.metadata.deletion_timestamp.is_none() => {
            Ok(HeartbeatResult::Alive)
        }
        Err(error) if is_status(&error, 403) => {
            Ok(HeartbeatResult::Gone(format!("the heartbeat was refused: {}", api_message(&error))))
        }
        Err(error) if !is_status(&error, 404) => {
            bail!(CallFailed::of("update the Terminal", &error))
        }
        _ => Ok(HeartbeatResult::Gone(ended(terminal))),
    }
}

fn ended(terminal: &Terminal) -> String {
    let (namespace, name) = (terminal.namespace().unwrap_or_default(), terminal.name_any());
    format!(
        "the Terminal has ended; `kubectl events -n {namespace} --for terminal/{name}` says why"
    )
}

async fn until_pod_exists(
    api: &Api<Terminal>,
    terminal: &Terminal,
    progress: &mut Progress<'_>,
) -> Result<()> {
    let name = terminal.name_any();
    let mut changes = pin!(watch_object(api.clone(), &name).default_backoff());
    while let Some(change) = changes.next().await {
        let now = match change {
            Ok(now) => now.filter(|now| now.metadata.deletion_timestamp.is_none()),
            Err(error) => {
                progress.show(&format!("Cannot watch the Terminal: {error}"));
                continue;
            }
        };
        let status = now.with_context(|| ended(terminal))?.status.unwrap_or_default();
        if status.pod_name.is_some() {
            break;
        }
        let ready = find(&status.conditions, READY).map(|ready| ready.message.clone());
        let news = ready.or(status.last_operation.map(|it| it.description));
        progress.show(&news.unwrap_or("Waiting for the manager".to_owned()));
    }
    Ok(())
}

async fn until_ready(pods: &Api<Pod>, name: &str, progress: &mut Progress<'_>) {
    pod::until(pods, name, |seen| match seen {
        Ok(pod) => {
            let readiness = Readiness::of(&pod);
            progress.show(&readiness.message);
            readiness.is_ready().then_some(())
        }
        Err(error) => {
            progress.show(&format!("Cannot watch the pod: {}", api_message(&error)));
            None
        }
    })
    .await;
}
