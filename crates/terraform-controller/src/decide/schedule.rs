//! What to do for an object that has no run in progress.

use jiff::Timestamp;
use kube::ResourceExt;
use nigari_api::{
    Reason,
    names::{ACCEPT_STATE, BREAK_GLASS_BY, RECONCILE_REQUEST, REPLAN, object_name},
    run::{RunResult, RunSpec, Trigger},
    terraform::{ActiveRun, LastRun, TerraformStatus},
};
use nigari_kube_ext::problem::Problem;

use super::{
    apply::ApplyDecision,
    locks::{lock_to_break, probes_lock},
    session,
};
use crate::model::{ApprovalMode, InputSummary, Observed, Policy, Step, Unavailable, Waiting};

pub(crate) const ORPHAN: &str =
    "To delete the object and leave its resources, set spec.destroyResourcesOnDeletion to false";

/// The next step when no run is active. `status` is a separate argument so that
/// `status/readiness.rs` can ask what a new status would lead to.
pub(crate) fn schedule(seen: &Observed, status: &TerraformStatus, now: Timestamp) -> Step {
    if !seen.links.dependants.is_empty() && (seen.is_deleted() || !seen.is_suspended()) {
        let names =
            Vec::from_iter(seen.links.dependants.iter().map(ToString::to_string)).join(", ");
        let (reason, which, remedy) = match seen.is_deleted() {
            true => (Reason::DependantsRemain, "", "Delete them"),
            false => (Reason::DestroyWaits, ", and have resources", "Set spec.destroy on them too"),
        };
        let message = format!(
            "These depend on it{which}: {names}. {remedy}, or take it out of their spec.dependsOn"
        );
        return Step::Wait(Waiting::Blocked(Problem::transient(reason, message)));
    }
    if seen.is_deleted() && !must_destroy(seen, status) {
        return Step::Release;
    }
    let (policy, inputs) = match preconditions(seen) {
        Ok(ready) => ready,
        Err(Waiting::Blocked(problem)) if seen.is_deleted() => {
            let message = format!("Cannot destroy: {problem}. {ORPHAN}");
            return Step::Wait(Waiting::Blocked(Problem { message, ..problem }));
        }
        // A dependency that is not ready explains why its outputs are missing.
        Err(Waiting::Blocked(problem)) if problem.reason == Reason::VarsFailed => {
            return Step::Wait(Waiting::Blocked(seen.hold.clone().unwrap_or(problem)));
        }
        Err(waiting) => return Step::Wait(waiting),
    };

    let plan = &status.plan;
    let pending = plan.saved.as_ref().filter(|saved| {
        Some(&saved.id) == plan.pending.as_ref()
            && saved.fingerprint == inputs.fingerprint
            && policy.approval != ApprovalMode::DriftOnly
            && saved.guard == policy.guards.digest
            && saved.for_deletion.is_some() == seen.is_deleted()
            && seen.annotation(REPLAN) != Some(&saved.id)
            && seen.object.spec.approve_plan != Some(format!("re{}", saved.id))
    });
    if pending.is_none() && (plan.pending.is_some() || plan.saved.is_some()) {
        return Step::DropPlan;
    }
    let (wanted, last) = (wanted(seen, inputs), status.last_run.as_ref());
    match session::due(seen, status, policy) {
        Ok(None) => {}
        Ok(session) => {
            // The API server vouches for the name only beside a request.
            let requested_by = session::asked(seen).and(seen.annotation(BREAK_GLASS_BY)).cloned();
            return begin(
                seen,
                RunSpec {
                    trigger: Trigger::BreakGlass,
                    session,
                    requested_by,
                    one_off: None,
                    ..wanted
                },
            );
        }
        Err(waiting) => return Step::Wait(waiting),
    }
    let wanted = RunSpec {
        unlock: lock_to_break(seen, status).filter(|_| !seen.object.spec.has_plan_identity()),
        guard: policy.guards.digest.clone(),
        ..wanted
    };
    // Run a drift check first, to clear a dead runner's lock. An apply would fail on that lock and
    // use up its approval.
    let probes_lock = probes_lock(seen, status);
    if let Some(saved) = pending.filter(|_| !probes_lock)
        && let decision = ApplyDecision::of_stored(seen, status, policy, saved, now)
        && !decision.is_go()
    {
        let opening = match decision {
            ApplyDecision::Closed(closure, _) => Some(closure.until),
            _ => None,
        };
        let interval = policy.interval.filter(|_| checks_drift(seen) && seen.hold.is_none());
        // Nothing watches the state of a dependency that is not in `dependsOn`.
        let awaits_outputs = saved.findings.iter().any(|it| it.is_about_mocks())
            && seen.hold.is_none()
            && seen.object.spec.pull_request_commit().is_none();
        let due = |last: &LastRun| match awaits_outputs {
            true => Some(last.finished_at.0 + policy.retry_interval),
            false => Some(policy.check_after(last.finished_at.0, interval?)),
        };
        return match last.and_then(due) {
            Some(due) if due <= now => {
                begin(seen, RunSpec { trigger: Trigger::DriftCheck, ..wanted })
            }
            due => {
                let until = due.into_iter().chain(opening).min();
                Step::Wait(Waiting::Approval { plan: saved.id.clone(), until })
            }
        };
    }

    if last.is_some_and(|last| {
        seen.is_cancelled(&last.name)
            && matches!(last.result, RunResult::Cancelled | RunResult::Failed)
            && change_since(&last.spec, &wanted).is_none()
    }) {
        return Step::Wait(Waiting::Change { recheck: None });
    }
    let failed = last.filter(|last| {
        last.result == RunResult::Failed
            && change_since(&last.spec, &wanted).is_none()
            && !is_new(&wanted.unlock, &last.spec.unlock)
            && !has_state_come_free(seen, last)
    });
    // A new commit is not enough: any plan would create again what that apply could not record.
    if last.is_some_and(|last| {
        last.reason == Reason::StateUnwritten
            && !is_new(&wanted.request, &last.spec.request)
            && !is_new(&wanted.accepted_state, &last.spec.accepted_state)
    }) {
        return Step::Wait(Waiting::Change { recheck: None });
    }
    if let Some(waiting) = failed.and_then(|last| backoff(seen, last, status, policy, now)) {
        return Step::Wait(waiting);
    }
    let trigger = match last {
        _ if seen.is_deleted() => Trigger::Deletion,
        _ if pending.is_some() && probes_lock => Trigger::DriftCheck,
        _ if pending.is_some() => Trigger::Approved,
        _ if wanted.one_off.is_some() => Trigger::OneOff,
        None => Trigger::Created,
        Some(last) => match change_since(&carried_forward(last, inputs), &wanted)
            .map_or_else(|| routine(seen, status, last, policy, now), Ok)
        {
            Ok(trigger) => trigger,
            Err(waiting) => return Step::Wait(waiting),
        },
    };
    match &seen.hold {
        Some(problem) => Step::Wait(Waiting::Blocked(problem.clone())),
        None => {
            let plan = pending.filter(|_| !probes_lock).map(|saved| saved.id.clone());
            let unlock =
                if plan.is_some() { lock_to_break(seen, status) } else { wanted.unlock.clone() };
            begin(seen, RunSpec { trigger, plan, unlock, ..wanted })
        }
    }
}

/// `seen.holder` was looked up only if `last` was already in the observed status.
fn has_state_come_free(seen: &Observed, last: &LastRun) -> bool {
    last.reason == Reason::StateInUse
        && seen.status.last_run.as_ref() == Some(last)
        && seen.holder.is_none()
}

/// The spec of `last`, with the present revision if that would have given the same result.
fn carried_forward(last: &LastRun, inputs: &InputSummary) -> RunSpec {
    let is_equivalent = inputs.is_conclusive
        && inputs.fingerprint == last.spec.fingerprint
        && matches!(last.result, RunResult::Applied | RunResult::NoChanges | RunResult::Drifted);
    RunSpec {
        revision: if is_equivalent { &inputs.revision } else { &last.spec.revision }.clone(),
        ..last.spec.clone()
    }
}

fn begin(seen: &Observed, spec: RunSpec) -> Step {
    let name = object_name(&seen.object.name_any(), &format!("-{}", seen.nonce));
    Step::Begin(ActiveRun { name, spec, claim: None })
}

fn checks_drift(seen: &Observed) -> bool {
    let spec = &seen.object.spec;
    spec.disable_drift_detection != Some(true) && spec.destroy != Some(true) && !seen.is_deleted()
}

/// Whether `run` had the object's present spec, source and inputs.
pub(crate) fn is_current(seen: &Observed, run: &RunSpec) -> bool {
    match &seen.inputs {
        Ok(inputs) => change_since(run, &wanted(seen, inputs)).is_none(),
        Err(Unavailable::Fetching { revision }) => {
            seen.object.metadata.generation == Some(run.generation)
                && revision.iter().all(|new| {
                    *new == run.revision
                        || Some(new) == seen.status.last_attempted_revision.as_ref()
                })
        }
        Err(_) => false,
    }
}

pub(super) fn must_destroy(seen: &Observed, status: &TerraformStatus) -> bool {
    let destroyed = status.last_run.as_ref().is_some_and(|last| {
        last.spec.trigger == Trigger::Deletion
            && matches!(last.result, RunResult::Applied | RunResult::NoChanges)
    });
    let belongs_to_another = status.contested_state.is_some() && seen.holder.is_some();
    let may_have_resources =
        status.may_have_resources() || (seen.has_unread_state && !belongs_to_another);
    seen.object.spec.destroy_resources_on_deletion == Some(true) && may_have_resources && !destroyed
}

/// What every run needs, or what there is to wait for.
pub(super) fn preconditions(seen: &Observed) -> Result<(&Policy, &InputSummary), Waiting> {
    let blocked = |why: &str| Waiting::Blocked(Problem::permanent(Reason::DeletionBlocked, why));
    if seen.is_suspended() {
        return Err(if seen.is_deleted() {
            blocked("the object is suspended")
        } else {
            Waiting::Suspended
        });
    }
    if seen.namespace_terminating {
        let why = "the namespace is being deleted, so no runner can start in it, and any state that is \
                   kept there goes with it";
        return Err(Waiting::Blocked(Problem::permanent(Reason::NamespaceTerminating, why)));
    }
    let policy = seen.policy.as_ref().map_err(|problem| Waiting::Blocked(problem.clone()))?;
    if seen.is_deleted()
        && matches!(policy.approval, ApprovalMode::PlanOnly | ApprovalMode::DriftOnly)
    {
        return Err(blocked("planOnly, and approvePlan: disable, never apply"));
    }
    match &seen.inputs {
        Ok(inputs) => Ok((policy, inputs)),
        Err(Unavailable::Fetching { revision }) => {
            Err(Waiting::Source { revision: revision.clone() })
        }
        Err(Unavailable::Unusable(problem)) => Err(Waiting::Blocked(problem.clone())),
        Err(Unavailable::NotNeeded) => Err(Waiting::Nothing),
    }
}

fn wanted(seen: &Observed, inputs: &InputSummary) -> RunSpec {
    let annotation = |name: &str| seen.object.annotations().get(name).cloned();
    RunSpec {
        terraform: seen.object.name_any(),
        trigger: Trigger::Created,
        revision: inputs.revision.clone(),
        generation: seen.object.metadata.generation.unwrap_or_default(),
        fingerprint: inputs.fingerprint.clone(),
        destroy: seen.is_deleted() || seen.object.spec.destroy == Some(true),
        guard: None,
        plan: None,
        request: annotation(RECONCILE_REQUEST),
        accepted_state: annotation(ACCEPT_STATE),
        one_off: inputs.one_off.clone(),
        unlock: None,
        session: None,
        requested_by: inputs.one_off.as_ref().and_then(|request| request.by.clone()),
    }
}

fn change_since(last: &RunSpec, wanted: &RunSpec) -> Option<Trigger> {
    if last.revision != wanted.revision {
        Some(Trigger::SourceChanged)
    } else if (&last.fingerprint, last.generation, last.destroy)
        != (&wanted.fingerprint, wanted.generation, wanted.destroy)
    {
        Some(Trigger::InputsChanged)
    } else if is_new(&wanted.request, &last.request)
        || is_new(&wanted.accepted_state, &last.accepted_state)
    {
        Some(Trigger::Requested)
    } else {
        None
    }
}

fn is_new(annotation: &Option<String>, before: &Option<String>) -> bool {
    annotation.is_some() && annotation != before
}

/// What delays the retry of a run that failed on the present inputs. `None` if it is due.
fn backoff(
    seen: &Observed,
    last: &LastRun,
    status: &TerraformStatus,
    policy: &Policy,
    now: Timestamp,
) -> Option<Waiting> {
    let failures = status.reconciliation_failures.unwrap_or_default();
    let until = last.finished_at.0 + policy.wait_after(failures);
    if last.permanent == Some(true) {
        // Neither the state nor what a pod depends on is watched, so retry at the interval.
        let unwatched = last.reason == Reason::StateChanged
            || seen.object.spec.runner_pod_template.is_some()
            || seen.object.spec.has_plan_identity();
        let recheck =
            policy.interval.filter(|_| unwatched).map(|interval| last.finished_at.0 + interval);
        recheck.is_none_or(|recheck| now < recheck).then_some(Waiting::Change { recheck })
    } else if policy.retry_limit.is_some_and(|limit| failures >= limit) {
        match policy.resume_after.map(|interval| last.finished_at.0 + interval) {
            Some(until) => (now < until).then_some(Waiting::Retry { until }),
            None => Some(Waiting::RetryLimit),
        }
    } else {
        (now < until).then_some(Waiting::Retry { until })
    }
}

/// The trigger for a run when nothing has changed, or what to wait for.
fn routine(
    seen: &Observed,
    status: &TerraformStatus,
    last: &LastRun,
    policy: &Policy,
    now: Timestamp,
) -> Result<Trigger, Waiting> {
    let interval = policy.interval_after(status.recurring_drift.as_ref());
    let until = interval.map(|interval| policy.check_after(last.finished_at.0, interval));
    match last.result {
        RunResult::Failed => Ok(Trigger::Retry),
        RunResult::Planned | RunResult::Cancelled => Ok(Trigger::Replan),
        _ if seen.outputs_missing => Ok(Trigger::OutputsMissing),
        _ if until.is_none_or(|until| now < until) => Err(Waiting::Interval { until }),
        _ if !checks_drift(seen) => Ok(Trigger::Interval),
        _ => Ok(Trigger::DriftCheck),
    }
}
