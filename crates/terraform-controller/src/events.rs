//! Announcing what has happened to an object: as an Event, to Flux's notification controller, and
//! to the archive.

use std::{sync::Arc, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use jiff::Timestamp;
use kube::Resource;
use nigari_api::{Reason, Terraform, names::TF_CONTROLLER, notifier::News};
use nigari_base::{http::http_client, shares::KeyedSemaphores, text::shorten};
use nigari_kube_ext::{
    conditions::whole_seconds,
    events::{EventKind, Notice, publish_news},
    key::Key,
};
use serde_json::json;
use url::Url;

use crate::archiver::Archiver;

/// For each namespace, so that one's flood of events drops no other's.
const MAX_UNDER_WAY: usize = 128;
const MAX_MESSAGE_BYTES: usize = 8000;
const POST_LIMIT: Duration = Duration::from_secs(5);
/// Pauses of 2 and 15 seconds.
const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(2))
    .with_factor(7.5)
    .with_max_times(2);

pub(crate) struct Announcer {
    client: kube::Client,
    receiver: Option<(reqwest::Client, Url)>,
    console: Option<Url>,
    under_way: KeyedSemaphores,
    archiver: Option<Arc<Archiver>>,
}

impl Announcer {
    pub fn new(
        client: kube::Client,
        address: Option<Url>,
        console: Option<Url>,
        archiver: Option<Arc<Archiver>>,
    ) -> Self {
        let receiver = address.and_then(|address| {
            let client = http_client(|builder| builder.no_proxy().timeout(POST_LIMIT));
            Some((
                client.inspect_err(|error| tracing::error!("cannot post events: {error}")).ok()?,
                address,
            ))
        });
        Self { client, receiver, console, under_way: KeyedSemaphores::new(MAX_UNDER_WAY), archiver }
    }

    pub async fn announce(&self, object: &Terraform, notice: &Notice, news: Option<&News>) {
        publish_news(&self.client, TF_CONTROLLER, object.object_ref(&()), notice, news).await;
        self.post_to_flux(object, notice);
        if let Some(archiver) = &self.archiver {
            archiver.event(object, notice).await;
        }
    }

    /// In the background, so that a receiver that is slow or absent holds up no pass.
    fn post_to_flux(&self, object: &Terraform, notice: &Notice) {
        let Some((client, address)) = self.receiver.clone() else { return };
        let namespace = object.metadata.namespace.as_deref().unwrap_or_default();
        let Ok(permit) = self.under_way.of(namespace).try_acquire_owned() else {
            return tracing::warn!("dropped an event, because --events-addr does not keep up");
        };
        let mut event = json!({
            "involvedObject": object.object_ref(&()),
            "severity": if notice.kind == EventKind::Warning { "error" } else { "info" },
            "timestamp": whole_seconds(Timestamp::now()),
            "message": shorten(&notice.message, MAX_MESSAGE_BYTES),
            "reason": notice.reason.as_ref(),
            "reportingController": TF_CONTROLLER,
            "reportingInstance": rustix::system::uname().nodename().to_string_lossy(),
        });
        // Flux needs this to set a commit's status.
        if let Some(revision) =
            object.status.as_ref().and_then(|it| it.last_attempted_revision.as_ref())
        {
            event["metadata"] = json!({ "infra.contrib.fluxcd.io/revision": revision });
        }
        if let Some(console) =
            self.console.as_ref().filter(|_| notice.reason == Reason::PlanAwaitsApproval)
            && let Ok(link) = console.join(&format!("/objects/{}/plan", Key::of(object)))
        {
            event["metadata"]["infra.contrib.fluxcd.io/link"] = json!(link.as_str());
        }
        tokio::spawn(async move {
            let _permit = permit;
            let post = || async {
                let request =
                    client.post(address.clone()).header("content-type", "application/json");
                match request.body(event.to_string()).send().await {
                    // Flux answers 429 to an event that it has just seen.
                    Ok(answer) if answer.status().is_success() || answer.status() == 429 => Ok(()),
                    Ok(answer) => Err(answer.status().to_string()),
                    Err(error) => Err(nigari_base::errors::error_chain(&error.without_url())),
                }
            };
            if let Err(complaint) = post.retry(RETRIES).await {
                tracing::warn!("failed to post an event to --events-addr: {complaint}");
            }
        });
    }
}
