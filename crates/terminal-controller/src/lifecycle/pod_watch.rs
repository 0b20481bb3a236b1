//! Following one Terminal's pod, with the host's credential.
//!
//! This is a bare watch by name, because that credential need not be allowed to list pods.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::TryStreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api,
    api::{WatchEvent, WatchParams},
};
use nigari_api::terminal::{Readiness, Side, Terminal, has_ended, reason};
use nigari_kube_ext::garden::{
    credentials::Cluster,
    failure::{Failure, call},
};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use crate::{backoff::backoff, context::Context};

/// So that a server which closes every watch at once is not asked in a tight loop.
const SHORTEST_ROUND: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq)]
pub enum PodState {
    Pod(Readiness),
    /// The pod has to be made again.
    Lost,
}

pub async fn follow(
    context: &Context,
    terminal: Arc<Terminal>,
    host: Cluster,
    pod_state: &watch::Sender<PodState>,
) {
    let (mut host, mut failures) = (Ok(host), 0);
    loop {
        let began = Instant::now();
        let round = match &host {
            Ok(host) => round(host, &terminal, pod_state).await,
            Err(failure) => Err(Failure::clone(failure)),
        };
        failures = if round.is_ok() { 0 } else { failures + 1 };
        sleep_until(began + backoff(failures).max(SHORTEST_ROUND)).await;
        if let Err(failure) = round {
            // The first failure is usually a credential that has expired.
            if failures > 1 {
                let why = format!("The pod's state is not known: {failure}");
                show(pod_state, PodState::Pod(Readiness::new(reason::POD_UNKNOWN, why)));
            }
            host = context.reach(&terminal.spec, Side::Host).await;
        }
    }
}

async fn round(
    host: &Cluster,
    terminal: &Terminal,
    pod_state: &watch::Sender<PodState>,
) -> Result<(), Failure> {
    let pods = Api::<Pod>::namespaced(host.client.clone(), terminal.spec.namespace(Side::Host));
    let name = terminal.spec.name("");
    let Some(pod) = call("read the pod", pods.get_opt(&name)).await? else {
        show(pod_state, PodState::Lost);
        return Ok(());
    };
    show(pod_state, of(&pod));
    let params = WatchParams::default().fields(&format!("metadata.name={name}"));
    let version = pod.metadata.resource_version.unwrap_or_default();
    // If the pod's resourceVersion has expired, watch from the present.
    for version in [version.as_str(), ""] {
        let mut events = pin!(call("watch the pod", pods.watch(&params, version)).await?);
        loop {
            match events.try_next().await {
                Ok(Some(WatchEvent::Added(pod) | WatchEvent::Modified(pod))) => {
                    show(pod_state, of(&pod))
                }
                Ok(Some(WatchEvent::Deleted(_))) => show(pod_state, PodState::Lost),
                Ok(Some(WatchEvent::Bookmark(_))) => {}
                Ok(Some(WatchEvent::Error(_))) => break,
                Ok(None) | Err(_) => return Ok(()),
            }
        }
    }
    Ok(())
}

fn of(pod: &Pod) -> PodState {
    let is_left_over = has_ended(pod) && pod.metadata.deletion_timestamp.is_none();
    if is_left_over { PodState::Lost } else { PodState::Pod(Readiness::of(pod)) }
}

fn show(pod_state: &watch::Sender<PodState>, next: PodState) {
    pod_state.send_if_modified(|last| std::mem::replace(last, next.clone()) != next);
}
