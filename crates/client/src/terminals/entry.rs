//! Waiting for a Terminal's shell, reaching its host cluster, and sending heartbeats.

use std::{pin::pin, time::Duration};

use anyhow::{Context, Result, bail};
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
    runtime::{WatchStreamExt, watcher::watch_object},
};
use nigari_api::{
    access::GRANTED_BY,
    terminal::{
        KEEPALIVE, LAST_HEARTBEAT, OPERATION, READY, Readiness, Side, Terminal, TerminalStatus,
        WINDOW, reason,
    },
};
use nigari_base::{errors::api_message, text::shell_word};
use nigari_kube_ext::{conditions::find, errors::is_status, garden::credentials::Cluster};
use serde_json::json;
use tokio::time::timeout;

use crate::{
    connection::Connected,
    pod,
    session::{CallFailed, HeartbeatResult, Progress},
};

const REASON_LIMIT: Duration = Duration::from_secs(5);

fn terminals_api(garden: &Connected, terminal: &Terminal) -> Api<Terminal> {
    Api::namespaced(garden.client.clone(), &terminal.namespace().unwrap_or_default())
}

/// Connects to the host cluster with the Terminal's credential. The user may use that credential,
/// but may have no rights of their own on the host.
pub async fn host(garden: &Connected, terminal: &Terminal) -> Result<Cluster> {
    let (egress, garden) = (garden.egress.as_ref(), Cluster::new(garden.config.clone())?);
    // Under a grant, it is the other way round.
    if terminal.annotations().contains_key(GRANTED_BY) {
        return Ok(garden);
    }
    Ok(garden.reach(&terminal.spec.host.credentials, None, egress).await?)
}

/// Waits until the shell can be attached to, and returns the status that named its pod.
pub async fn until_running(
    garden: &Connected,
    terminal: &Terminal,
    limit: Duration,
    mut progress: Progress<'_>,
) -> Result<TerminalStatus> {
    let started = async {
        let status =
            until_pod_exists(&terminals_api(garden, terminal), terminal, &mut progress).await?;
        let pods = Api::namespaced(
            host(garden, terminal).await?.client,
            terminal.spec.namespace(Side::Host),
        );
        until_ready(&pods, &terminal.spec.name(""), &mut progress).await;
        Ok(status)
    };
    let started = timeout(limit, started).await;
    started
        .ok()
        .with_context(|| format!("the shell was not ready within {limit:?}: {}", progress.last))?
}

/// Keeps the Terminal alive for its time to live, and tells its recording the `window`'s size.
pub async fn heartbeat(
    garden: &Connected,
    terminal: &Terminal,
    window: Option<String>,
) -> Result<HeartbeatResult> {
    let (api, mut annotations) = (terminals_api(garden, terminal), json!({ OPERATION: KEEPALIVE }));
    if let Some(window) = window {
        annotations[WINDOW] = window.into();
    }
    let change = Patch::Merge(json!({ "metadata": { "annotations": annotations } }));
    match api.patch(&terminal.name_any(), &PatchParams::default(), &change).await {
        // `attend` reports a deletion, with its reason.
        Ok(now) if now.uid() == terminal.uid() => Ok(HeartbeatResult::Alive),
        Err(error) if is_status(&error, 403) => {
            Ok(HeartbeatResult::Gone(format!("the heartbeat was refused: {}", api_message(&error))))
        }
        Err(error) if !is_status(&error, 404) => {
            bail!(CallFailed::of("update the Terminal", &error))
        }
        _ => Ok(HeartbeatResult::Gone(ended(terminal))),
    }
}

/// Runs `visit` while the Terminal lasts, and calls `tell` whenever its watchers change. The error
/// says why the Terminal has ended.
pub async fn attend<T>(
    garden: &Connected,
    terminal: &Terminal,
    tell: &(dyn Fn(&[String]) + Sync),
    visit: impl Future<Output = T>,
) -> Result<T, String> {
    let api = terminals_api(garden, terminal);
    let mut ending = pin!(until_ended(&api, terminal, tell));
    let outcome = tokio::select! {
        outcome = visit => outcome,
        why = &mut ending => return Err(why),
    };
    // Ending a Terminal ends its shell too, which may be noticed first.
    let now = timeout(REASON_LIMIT, api.get_opt(&terminal.name_any())).await;
    match now {
        Ok(Ok(now)) if now.as_ref().is_none_or(|it| it.metadata.deletion_timestamp.is_some()) => {
            Err(timeout(REASON_LIMIT, ending).await.unwrap_or_else(|_| ended(terminal)))
        }
        _ => Ok(outcome),
    }
}

async fn until_ended(
    api: &Api<Terminal>,
    terminal: &Terminal,
    tell: &(dyn Fn(&[String]) + Sync),
) -> String {
    let mut changes = pin!(watch_object(api.clone(), &terminal.name_any()).default_backoff());
    let (mut watchers, mut is_ending) = (Vec::new(), false);
    loop {
        // With no manager running, no reason comes.
        let limit = if is_ending { REASON_LIMIT } else { Duration::MAX };
        let now = match timeout(limit, changes.next()).await {
            Ok(Some(Ok(Some(now)))) if now.uid() == terminal.uid() => now,
            // The heartbeats meet the same failure, and report it.
            Ok(Some(Err(_))) => continue,
            _ => return ended(terminal),
        };
        let status = now.status.unwrap_or_default();
        if let Some(ready) =
            find(&status.conditions, READY).filter(|it| it.reason == reason::DELETING)
        {
            return format!("the Terminal has ended. {}", ready.message);
        }
        is_ending = now.metadata.deletion_timestamp.is_some();
        let present = status.watchers.unwrap_or_default();
        if std::mem::replace(&mut watchers, present) != watchers {
            tell(&watchers);
        }
    }
}

/// Ends the Terminal. Under a grant its owner may not delete Terminals, and lets it expire instead.
pub async fn close(api: &Api<Terminal>, name: &str) -> kube::Result<()> {
    let refusal = match api.delete_opt(name, &DeleteParams::default()).await {
        Err(refusal) if is_status(&refusal, 403) => refusal,
        deleted => return deleted.map(drop),
    };
    let lapse = Patch::Merge(
        json!({ "metadata": { "annotations": { LAST_HEARTBEAT: Timestamp::UNIX_EPOCH } } }),
    );
    match api.patch(name, &PatchParams::default(), &lapse).await {
        Err(error) if is_status(&error, 403) => Err(refusal),
        Err(error) if !is_status(&error, 404) => Err(error),
        _ => Ok(()),
    }
}

/// Whether it has been asked to end. It keeps its access until it is gone.
pub fn is_closing(terminal: &Terminal) -> bool {
    let heartbeat = terminal.annotations().get(LAST_HEARTBEAT).and_then(|it| it.parse().ok());
    terminal.metadata.deletion_timestamp.is_some() || heartbeat == Some(Timestamp::UNIX_EPOCH)
}

/// `words`, with what they print copied to the container's terminal, and so into its recording.
pub fn recorded_command(words: &[String]) -> Vec<String> {
    let line = Vec::from_iter(words.iter().map(|word| shell_word(word))).join(" ");
    ["sh", "-c", include_str!("record.sh"), "sh", &line].map(str::to_owned).into()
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
) -> Result<TerminalStatus> {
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
            return Ok(status);
        }
        let ready = find(&status.conditions, READY).map(|ready| ready.message.clone());
        let news = ready.or(status.last_operation.map(|it| it.description));
        progress.show(&news.unwrap_or("Waiting for the manager".to_owned()));
    }
    bail!(ended(terminal))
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
