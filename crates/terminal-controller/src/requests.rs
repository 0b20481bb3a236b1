//! Reports on each `AccessRequest`: its status, its Events, and the news for approvers.
//!
//! Nothing here gives or takes access. Terminals ask `grants` for themselves.

use std::{collections::HashMap, pin::pin, time::Duration};

use futures::StreamExt;
use jiff::Timestamp;
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
};
use nigari_api::{
    Reason,
    access::{AccessPolicy, AccessRequest, Phase},
    notifier::{News, Topic},
    terminal::{COMPONENT, text},
};
use nigari_kube_ext::{
    events::{EventKind, Notice, publish_news},
    garden::failure::{Failure, call, unless_gone},
    key::Key,
    updates::{Update, updates},
};
use serde_json::json;
use tokio::time::sleep;

use crate::{context::Context, grants};

const RETRY: Duration = Duration::from_secs(2);

pub async fn run(context: &Context) {
    let client = &context.garden.client;
    let mut requests = pin!(updates::<AccessRequest>(Api::all(client.clone()), None));
    let mut policies = pin!(updates::<AccessPolicy>(Api::all(client.clone()), None));
    // Each with the time of its next report.
    let mut known = HashMap::<Key, (Timestamp, AccessRequest)>::new();
    loop {
        let next = known.values().map(|(due, _)| *due).min().unwrap_or(Timestamp::MAX);
        let pause = Duration::try_from(next.duration_since(Timestamp::now())).unwrap_or_default();
        tokio::select! {
            biased;
            Some(update) = requests.next() => match update {
                Update::Put(request) => drop(known.insert(Key::of(&*request), (Timestamp::MIN, *request))),
                Update::Gone(key) => drop(known.remove(&key)),
                Update::Listed => {}
            },
            Some(_) = policies.next() => known.values_mut().for_each(|(due, _)| *due = Timestamp::MIN),
            () = sleep(pause.min(Duration::from_hours(1))) => {
                for (due, request) in known.values_mut().filter(|(due, _)| *due <= Timestamp::now()) {
                    *due = report(context, request).await.unwrap_or_else(|failure| {
                        tracing::warn!(name = request.name_any(), "{failure}");
                        Timestamp::now() + RETRY
                    });
                }
                continue;
            }
        }
        context.access_changes.send_replace(());
    }
}

/// Returns when to report again.
async fn report(context: &Context, request: &mut AccessRequest) -> Result<Timestamp, Failure> {
    let api = Api::<AccessRequest>::namespaced(
        context.garden.client.clone(),
        &Key::of(request).namespace,
    );
    let (name, (standing, _)) = (request.name_any(), grants::standing(context, request).await?);
    if request.status.as_ref() != Some(&standing) {
        let mut status = json!(standing);
        status["until"] = json!(standing.until);
        // The version keeps a stale copy from being announced a second time.
        let change = Patch::Merge(
            json!({ "metadata": { "resourceVersion": request.resource_version() }, "status": status }),
        );
        let is_news = request.status.as_ref().is_none_or(|before| before.phase != standing.phase);
        match call(
            "write an AccessRequest's status",
            api.patch_status(&name, &PatchParams::default(), &change),
        )
        .await
        {
            Err(failure) if failure.is(&[404, 409]) => return Ok(Timestamp::now() + RETRY),
            written => *request = written?,
        }
        if is_news {
            announce(context, request, standing.phase, &standing.message).await;
        }
    }
    if let Some(until) = standing.until.filter(|_| !standing.phase.is_over()) {
        return Ok(until.0);
    }
    let created = request.creation_timestamp().map_or(Timestamp::now(), |it| it.0);
    let expiry = created + context.config.recording.retention.0;
    if expiry > Timestamp::now() {
        return Ok(expiry);
    }
    unless_gone(
        call("delete an AccessRequest", api.delete(&name, &DeleteParams::default())).await,
    )?;
    Ok(Timestamp::MAX)
}

async fn announce(context: &Context, request: &AccessRequest, phase: Phase, standing: &str) {
    let (spec, who) = (&request.spec, text(&request.spec.requester));
    let (reason, message) = match phase {
        Phase::Pending => (Reason::AccessRequested, spec.plea()),
        Phase::Granted => (
            Reason::AccessGranted,
            format!("{who} has {} for {}. {standing}", spec.wish(), spec.duration),
        ),
        _ => (
            Reason::AccessEnded,
            format!("The request of {who} for {} is over. {standing}", spec.wish()),
        ),
    };
    let news = (phase == Phase::Pending).then(|| {
        News {
            command: Some(request.approval_command()),
            ..News::of(Topic::AccessRequested, request.labels())
        }
        .naming("requester", spec.requester.clone())
        .naming("mayApprove", spec.terms.iter().flat_map(|terms| terms.approvers.in_words()))
    });
    let notice = Notice { kind: EventKind::Normal, reason, message };
    publish_news(
        &context.garden.client,
        COMPONENT,
        request.object_ref(&()),
        &notice,
        news.as_ref(),
    )
    .await;
}
