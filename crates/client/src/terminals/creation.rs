//! Creating a Terminal.

use std::time::Duration;

use anyhow::{Result, bail};
use kube::{Api, api::PostParams};
use nigari_api::terminal::Terminal;
use nigari_base::output::say;
use serde_json::Value;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::failed;
use crate::session::Progress;

const RETRY: Duration = Duration::from_millis(500);

/// Sends `manifest` as it is, so that the API server names what is wrong with it.
pub async fn create(api: &Api<Terminal>, manifest: &Value) -> Result<Terminal> {
    send(api, manifest).await.map_err(failed("create the Terminal"))
}

/// Like [`create`], but retries for up to `limit` while the admission webhooks do not answer, as
/// after an installation or a restart. Returns `None` if `stop` fires first.
pub async fn create_with_retry(
    api: &Api<Terminal>,
    manifest: &Value,
    limit: Duration,
    stop: &CancellationToken,
) -> Result<Option<Terminal>> {
    let (start, mut progress) = (Instant::now(), Progress::to(&say));
    loop {
        // A request is never cancelled, since it may be the one that creates the Terminal.
        let cause = match send(api, manifest).await {
            Err(kube::Error::Api(status)) if status.message.contains("failed calling webhook") => {
                status.message
            }
            answer => return answer.map(Some).map_err(failed("create the Terminal")),
        };
        if start.elapsed() >= limit {
            bail!(
                "no Terminal was admitted within {limit:?}; check that the Terminal manager is \
                 running: {cause}"
            );
        }
        progress.show("Waiting for the admission webhooks");
        if stop.run_until_cancelled(sleep(RETRY)).await.is_none() {
            return Ok(None);
        }
    }
}

async fn send(api: &Api<Terminal>, manifest: &Value) -> kube::Result<Terminal> {
    let request = kube::core::Request::new(api.resource_url())
        .create(&PostParams::default(), manifest.to_string().into_bytes())
        .map_err(kube::Error::BuildRequest)?;
    api.clone().into_client().request(request).await
}
