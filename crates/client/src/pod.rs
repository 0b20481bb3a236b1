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
        // Any version will do. Asking for the latest fails where the server's cache cannot prove it has it.
        match pods.watch(&params, "0").await {
            Ok(events) => {
                let mut events = pin!(events);
                while let Some(event) = events.next().await {
                    let seen = match event {
                        Ok(WatchEvent::Added(pod) | WatchEvent::Modified(pod)) => Ok(pod),
                        Ok(WatchEvent::Deleted(_) | WatchEvent::Bookmark(_)) => continue,
                        Ok(WatchEvent::Error(status)) => Err(kube::Error::Api(status)),
                        Err(error) => Err(error),
                    };
                    let is_broken = seen.is_err();
                    if let Some(found) = look(seen) {
                        return found;
                    }
                    if is_broken {
                        break;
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
