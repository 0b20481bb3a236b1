//! One pass over one object, and the only place that writes its status.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::{
    Api, Resource,
    api::{ObjectMeta, Patch},
    core::DeserializeGuard,
    runtime::controller::Action,
};
use nigari_api::{Terraform, terraform::TerraformStatus};
use nigari_operator::{events, is_status};
use serde_json::json;

use crate::{
    COMPONENT,
    act::act,
    approvals,
    bundle::{Blobs, referenced},
    context::{Context, Key, patch, post},
    decide::{Step, Waiting, decide},
    observe::observe,
    problem::{Problem, reason},
    report::{Report, obstructed, report},
    views,
};

/// The time to the next pass after one that could not do its step.
pub(crate) const ERROR_RETRY: Duration = Duration::from_secs(5);
const SESSION_CHECK: Duration = Duration::from_secs(2);
/// Watches bring every change that matters. This only bounds the harm if one is ever missed.
const LONGEST_SLEEP: Duration = Duration::from_hours(1);

/// Reads the object afresh: a cached copy could still show an approval that has been used.
pub(crate) async fn reconcile(context: &Arc<Context>, key: &Key) -> Result<Action, Problem> {
    let found = context.api::<DeserializeGuard<Terraform>>(&key.namespace).get_opt(&key.name).await;
    let object =
        match found.map_err(Problem::api(reason::RECONCILIATION_FAILED, "read the object"))? {
            Some(DeserializeGuard(Ok(object))) => object,
            Some(DeserializeGuard(Err(invalid))) => {
                let message =
                    format!("The object cannot be read: {}. Correct that value", invalid.error);
                return refuse(
                    context,
                    &invalid.metadata,
                    Problem::permanent(reason::INVALID_SPEC, message),
                )
                .await;
            }
            None => return Ok(Action::await_change()),
        };
    if let Some(problem) = context.schema.problem() {
        return refuse(context, &object.metadata, problem).await;
    }

    let (seen, material) = observe(context, object).await?;
    let step = decide(&seen, Timestamp::now());
    let acted = act(context, &seen, material, &step).await;
    let failed = acted.is_err();
    // These change the object, so a status write would conflict. The change brings the next pass.
    if !failed && matches!(step, Step::AddFinalizer | Step::Release) {
        return Ok(Action::requeue(ERROR_RETRY));
    }
    let report = report(&seen, &step, acted, Timestamp::now());
    if report.status != seen.status && !write_status(context, &seen.object, &report).await? {
        return Ok(Action::requeue(Duration::ZERO));
    }
    context.metrics.track(key, &report.status);
    clear_away_plan(context, &seen.object, &seen.status, &report.status).await;
    if step == Step::DropPlan
        || (seen.status.active_run.is_none()
            && referenced(&seen.status) != referenced(&report.status))
    {
        Blobs::of(&context.client, &seen.object).sweep().await?;
    }

    let until = |moment: Timestamp| {
        Duration::try_from(moment.duration_since(Timestamp::now())).unwrap_or_default()
    };
    Ok(Action::requeue(match step {
        _ if failed => ERROR_RETRY,
        // Nothing announces that the admission policy has come into force.
        _ if matches!(seen.approver, Some(Err(_))) => ERROR_RETRY,
        // A conflict on the Run wakes nobody.
        Step::Close { .. } => ERROR_RETRY,
        // Nothing announces that the time to approve has run out.
        Step::Wait(Waiting::Approval { .. }) if seen.deferred.is_some() => ERROR_RETRY,
        Step::Wait(
            Waiting::Interval { until: Some(moment) }
            | Waiting::Approval { until: Some(moment), .. }
            | Waiting::Retry { until: moment }
            | Waiting::Change { recheck: Some(moment) },
        ) => until(moment).min(LONGEST_SLEEP),
        Step::Wait(Waiting::Blocked(problem)) if !problem.permanent => {
            seen.policy.map_or(ERROR_RETRY, |policy| policy.retry_interval).min(LONGEST_SLEEP)
        }
        // No watch announces a heartbeat that stays away.
        Step::Wait(Waiting::Run) if seen.heartbeat_at.is_some() => SESSION_CHECK,
        // Inputs that could not be read for a moment have no watch to announce their return.
        Step::Wait(Waiting::Run) if seen.inputs.is_err() => ERROR_RETRY,
        _ => LONGEST_SLEEP,
    }))
}

/// Only once status has let a plan go, or a write that fails would cost the plan its approval.
async fn clear_away_plan(
    context: &Context,
    object: &Terraform,
    before: &TerraformStatus,
    after: &TerraformStatus,
) {
    let Some(old) = before.plan.saved.as_ref().filter(|_| before.plan.saved != after.plan.saved)
    else {
        return;
    };
    let view = async {
        match after.plan.saved {
            Some(_) => Ok(()),
            None => views::remove(&context.client, object).await,
        }
    };
    // What stays approves nothing, and goes with the object.
    if let Err(error) = tokio::try_join!(view, approvals::remove(&context.client, object, old)) {
        tracing::warn!(object = %Key::of(object), "failed to clear {} away: {error}", old.id);
    }
}

/// Returns false if the object has changed since it was read. The step then never happened.
async fn write_status(
    context: &Context,
    object: &Terraform,
    report: &Report,
) -> Result<bool, Problem> {
    let key = Key::of(object);
    let updated = Terraform { status: Some(report.status.clone()), ..object.clone() };
    match context.api(&key.namespace).replace_status(&key.name, &post(), &updated).await {
        Err(error) if is_status(&error, 409) || is_status(&error, 404) => return Ok(false),
        written => written.map_err(Problem::api(reason::RECONCILIATION_FAILED, "write status"))?,
    };
    if report.found_drift {
        context.metrics.drift_found();
    }
    for notice in &report.notices {
        events::publish(&context.client, COMPONENT, object.object_ref(&()), notice).await;
        context.notifier.post(&updated, notice);
    }
    Ok(true)
}

/// Sets only the conditions, on an object whose other fields cannot be read or written safely.
async fn refuse(
    context: &Context,
    metadata: &ObjectMeta,
    problem: Problem,
) -> Result<Action, Problem> {
    let resource = kube::api::ApiResource::erase::<Terraform>(&());
    let (namespace, name) =
        (metadata.namespace.clone().unwrap_or_default(), metadata.name.clone().unwrap_or_default());
    let objects = Api::<kube::api::DynamicObject>::namespaced_with(
        context.client.clone(),
        &namespace,
        &resource,
    );
    let write = async {
        let object = objects.get(&name).await?;
        let conditions =
            serde_json::from_value(object.data["status"]["conditions"].clone()).unwrap_or_default();
        let mut status = TerraformStatus { conditions, ..TerraformStatus::default() };
        let before = status.conditions.clone();
        obstructed(&mut status, metadata.generation, &problem, Timestamp::now());
        if status.conditions != before {
            let update = json!({ "metadata": { "resourceVersion": metadata.resource_version }, "status": status });
            objects.patch_status(&name, &patch(), &Patch::Merge(update)).await?;
        }
        Ok(Action::requeue(LONGEST_SLEEP))
    };
    write.await.map_err(Problem::api(reason::RECONCILIATION_FAILED, "write status"))
}
