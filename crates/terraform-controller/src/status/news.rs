//! Which Events Notifiers send. What only repeats, as a failed retry does, is no news.

use kube::ResourceExt;
use nigari_api::{
    Reason,
    attention::{Attention, Need, needs},
    notifier::{News, Topic},
    run::{RunResult, Trigger},
    terraform::TerraformStatus,
};
use nigari_kube_ext::{
    conditions::find,
    events::{EventKind, Notice},
};

use crate::model::Observed;

/// `status` is the one that comes with `notice`.
pub(super) fn of(seen: &Observed, status: &TerraformStatus, notice: &Notice) -> Option<News> {
    let needs = needs(&seen.object, status);
    let topic = topic(seen, status, notice, &needs)
        .filter(|_| seen.object.spec.pull_request_commit().is_none())?;
    let has_ended = status.last_run != seen.status.last_run;
    let (last, saved) =
        (status.last_run.as_ref().filter(|_| has_ended), status.plan.saved.as_ref());
    let review = last
        .and_then(|it| it.review.clone())
        .or(saved.and_then(|it| it.review.clone()))
        .unwrap_or_default();
    let news = News {
        revision: last.map(|it| &it.spec.revision).or(saved.map(|it| &it.revision)).cloned(),
        plan: last.and_then(|it| it.plan.clone()).or(status.plan.pending.clone()),
        reasons: review.reasons.into_iter().map(|it| (it.user, it.reason)).collect(),
        command: needs.into_iter().find(|it| tells_of(topic, it.need)).map(|it| it.command),
        ..News::of(topic, seen.object.labels())
    };
    let groups = status
        .plan
        .quorum
        .iter()
        .flat_map(|it| it.groups.clone())
        .filter(|_| topic == Topic::PlanWaits);
    let asking = status.active_run.as_ref().map(|it| &it.spec).or(last.map(|it| &it.spec));
    Some(
        news.naming("authors", review.authors.unwrap_or_default())
            .naming("approvers", review.approvers)
            .naming("mayApprove", groups)
            .naming("requester", asking.and_then(|it| it.requested_by.clone())),
    )
}

fn tells_of(topic: Topic, need: Need) -> bool {
    match need {
        Need::Approval => topic == Topic::PlanWaits,
        Need::Denied => topic == Topic::PlanDenied,
        Need::Drift => topic == Topic::DriftFound,
        _ => topic == Topic::Failed,
    }
}

fn topic(
    seen: &Observed,
    status: &TerraformStatus,
    notice: &Notice,
    needs: &[Attention],
) -> Option<Topic> {
    let (earlier, latest) = (seen.status.last_run.as_ref(), status.last_run.as_ref());
    let repeats = |result| {
        earlier.zip(latest).is_some_and(|(earlier, latest)| {
            [earlier.result, latest.result] == [result; 2]
                && (&earlier.reason, &earlier.spec.fingerprint, earlier.changes)
                    == (&latest.reason, &latest.spec.fingerprint, latest.changes)
                && notice.message == latest.message
        })
    };
    // With a planning identity, a plan comes between two tries of an apply.
    let repeats_apply = status.reconciliation_failures > Some(1)
        && status.reconciliation_failures != seen.status.reconciliation_failures
        && earlier
            .is_some_and(|it| (it.spec.trigger, it.result) == (Trigger::Retry, RunResult::Planned));
    let ready = find(&status.conditions, "Ready");
    match notice.reason {
        Reason::PlanAwaitsApproval => Some(Topic::PlanWaits),
        Reason::PlanDenied | Reason::PlanRejected => Some(Topic::PlanDenied),
        Reason::Applied | Reason::Destroyed => Some(Topic::Applied),
        Reason::DriftDetected => (!repeats(RunResult::Drifted)).then_some(Topic::DriftFound),
        Reason::SessionRequested => Some(Topic::AccessRequested),
        _ if notice.kind == EventKind::Normal || repeats(RunResult::Failed) || repeats_apply => {
            None
        }
        // Other warnings leave the object as it was.
        _ => {
            let is_failure = |message: &String| *message == notice.message;
            let needs_a_person = needs.iter().any(|it| it.need.is_failure());
            let stops = latest.is_some_and(|it| is_failure(&it.message))
                || (needs_a_person && ready.is_some_and(|it| is_failure(&it.message)));
            stops.then_some(Topic::Failed)
        }
    }
}
