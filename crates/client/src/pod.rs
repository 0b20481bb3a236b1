//! Waiting for a change in one pod.

use std::{pin::pin, time::Duration};

use futures::TryStreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{WatchEvent, WatchParams},
};
use nigari_kube_ext::errors::is_status;
use tokio::time::sleep;

const WATCH_RETRY: Duration = Duration::from_secs(1);

/// Calls `look` with each version of the pod and each error, until it returns `Some`.
///
/// kube's watcher lists first, and a host's credential may be allowed only to get and watch by name.
pub async fn until<T>(
    pods: &Api<Pod>,
    name: &str,
    mut look: impl FnMut(kube::Result<Pod>) -> Option<T>,
) -> T {
    loop {
        let found = match round(pods, name, &mut look).await {
            // The pod's version is too old to watch from, so it is read again.
            Err(error) if is_status(&error, 410) => None,
            Err(error) => look(Err(error)),
            Ok(found) => found,
        };
        if let Some(found) = found {
            return found;
        }
        sleep(WATCH_RETRY).await;
    }
}

/// A watch without a version fails on a server whose etcd cannot report its progress.
async fn round<T>(
    pods: &Api<Pod>,
    name: &str,
    look: &mut impl FnMut(kube::Result<Pod>) -> Option<T>,
) -> kube::Result<Option<T>> {
    let pod = pods.get(name).await?;
    let version = pod.resource_version().unwrap_or_default();
    if let Some(found) = look(Ok(pod)) {
        return Ok(Some(found));
    }
    let params = WatchParams::default().fields(&format!("metadata.name={name}"));
    let mut events = pin!(pods.watch(&params, &version).await?);
    while let Some(event) = events.try_next().await? {
        match event {
            WatchEvent::Added(pod) | WatchEvent::Modified(pod) | WatchEvent::Deleted(pod) => {
                if let Some(found) = look(Ok(pod)) {
                    return Ok(Some(found));
                }
            }
            WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
            WatchEvent::Bookmark(_) => {}
        }
    }
    Ok(None)
}
