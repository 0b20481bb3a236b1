//! Waiting for a change in one pod.

use std::{pin::pin, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api,
    api::{WatchEvent, WatchParams},
};
use tokio::time::sleep;

const WATCH_RETRY: Duration = Duration::from_secs(1);

/// Calls `look` with each version of the pod and each watch error, until it returns `Some`.
///
/// kube's watcher lists first, and a host's credential may be allowed only a watch by name.
pub async fn until<T>(
    pods: &Api<Pod>,
    name: &str,
    mut look: impl FnMut(kube::Result<Pod>) -> Option<T>,
) -> T {
    let params = WatchParams::default().fields(&format!("metadata.name={name}"));
    loop {
        match pods.watch(&params, "").await {
            Ok(events) => {
                let mut events = pin!(events);
                while let Some(Ok(event)) = events.next().await {
                    if let WatchEvent::Added(pod) | WatchEvent::Modified(pod) = event
                        && let Some(found) = look(Ok(pod))
                    {
                        return found;
                    }
                }
            }
            Err(error) => {
                if let Some(found) = look(Err(error)) {
                    return found;
                }
            }
        }
        sleep(WATCH_RETRY).await;
    }
}
