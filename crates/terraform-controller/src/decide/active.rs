//! What to do about the run in progress.

use jiff::Timestamp;
use nigari_api::{
    Reason,
    run::{RunSpec, Trigger},
    terraform::{ActiveRun, Claim},
};
use nigari_kube_ext::problem::Problem;
use nigari_protocol::{Artifact, Cause, Finished};

use super::{
    apply::ApplyDecision,
    claim::at_gate,
    locks::probes_lock,
    schedule::{must_destroy, preconditions},
    session,
};
use crate::model::{
    CopyOfSave, End, Ending, Observed, Policy, Progress, Step, Waiting, readable_form, run_problem,
};

enum Wanted<'a> {
    Yes(&'a Policy),
    /// A break-glass session, which comes to no gate.
    Session,
    No(&'static str),
    /// The inputs are being fetched, or reading them has failed for now.
    Unknown,
}

pub(super) fn advance(seen: &Observed, run: &ActiveRun, now: Timestamp) -> Step {
    if let Some(step) = end_if_contested(seen) {
        return step;
    }
    match &run.claim {
        Some(claim) => after_claim(seen, claim, seen.draining || seen.is_cancelled(&run.name)),
        None => before_claim(seen, &run.spec, wanted(seen, run, now), now),
    }
}

/// Ends a run whose state belongs to another object, unless it may have begun to apply.
fn end_if_contested(seen: &Observed) -> Option<Step> {
    let (holder, progress) = (seen.holder.clone()?, seen.progress.as_ref()?);
    let state = match (&progress.gate, &progress.end) {
        _ if progress.may_have_applied => return None,
        (Some(gate), _) => gate.state.as_ref(),
        (_, Some(End::Finished(finished))) => finished.state.as_ref(),
        _ => None,
    };
    Some(Step::Finish(Ending::Contested(holder, state?.stored())))
}

/// A claimed plan is used up, so its apply goes ahead and is recorded whatever has changed since.
fn after_claim(seen: &Observed, claim: &Claim, must_stop: bool) -> Step {
    let lost = |why: &str| {
        let message = format!("{} was cut off, and will not be tried again. {why}", claim.plan);
        Step::Finish(Ending::Failed(Problem::transient(Reason::RunnerLost, message), None))
    };
    let Some(progress) = &seen.progress else {
        return if seen.run.is_some() {
            Step::FollowRun { with_inputs: false }
        } else {
            lost("Its Run was removed")
        };
    };
    match &progress.end {
        Some(End::Finished(finished)) => Step::Finish(ending(finished, false)),
        Some(End::Failed(problem)) => lost(&problem.message),
        Some(End::PlanUnusable(_) | End::NotStarted) => lost("Its runner no longer holds the run"),
        None if must_stop && !progress.cancelling => Step::Cancel,
        None if !must_stop && progress.approved_for.is_none() => {
            Step::OpenGate { runner: claim.runner.clone() }
        }
        None if progress.copy == CopyOfSave::Due => Step::CopySave,
        // For an `afterApply` step, in a task that began after the claim.
        None if progress.awaits_inputs && seen.inputs.is_ok() => {
            Step::FollowRun { with_inputs: true }
        }
        None => Step::Wait(Waiting::Run),
    }
}

fn before_claim(seen: &Observed, spec: &RunSpec, wanted: Wanted<'_>, now: Timestamp) -> Step {
    let cancelled = |why: &str| Step::Finish(Ending::Cancelled(why.to_owned()));
    let Some(progress) = &seen.progress else {
        return match (wanted, &seen.run) {
            (Wanted::Unknown, _) => Step::Wait(Waiting::Run),
            (Wanted::No(why), None) => cancelled(why),
            (Wanted::Yes(_) | Wanted::Session, None) => Step::CreateRun,
            (wanted, Some(_)) => Step::FollowRun { with_inputs: !matches!(wanted, Wanted::No(_)) },
        };
    };
    match (&progress.end, wanted) {
        (Some(End::Finished(finished)), _) if tells_of_an_apply(finished) => {
            let message = "The runner has reported an apply that it was never allowed";
            Step::Finish(Ending::Failed(Problem::transient(Reason::RunnerFailed, message), None))
        }
        (Some(End::Finished(finished)), _) if finished.failure.is_none() => {
            Step::Finish(ending(finished, false))
        }
        (Some(_), Wanted::No(why)) => cancelled(why),
        (Some(End::NotStarted), _) => cancelled("its inputs had changed"),
        (Some(_), _) if progress.cancelling => cancelled("its inputs had changed"),
        (Some(End::PlanUnusable(why)), _) => Step::Finish(Ending::Stale(why.clone())),
        (Some(End::Failed(problem)), _) => Step::Finish(Ending::Failed(problem.clone(), None)),
        (Some(End::Finished(finished)), _) => Step::Finish(match &finished.failure {
            Some(failure) if failure.cause() == Cause::StalePlan => {
                Ending::Stale(failure.message.clone())
            }
            _ => ending(finished, spec.trigger == Trigger::DriftCheck),
        }),
        (None, _) if progress.cancelling => Step::Wait(Waiting::Run),
        (None, Wanted::No(_)) => Step::Cancel,
        (None, Wanted::Yes(_) | Wanted::Session) if progress.awaits_inputs => {
            Step::FollowRun { with_inputs: true }
        }
        (None, Wanted::Yes(policy)) => match at_gate(seen, spec, progress, policy, now) {
            Some(Step::Claim { .. }) if let Some(problem) = unclaimable(progress) => {
                Step::Finish(Ending::Failed(problem, None))
            }
            Some(step) => collect_for(step, seen, progress),
            None if progress.is_overdue => cancelled("a dependency is still applying"),
            None => Step::Wait(Waiting::Run),
        },
        (None, Wanted::Unknown | Wanted::Session) => Step::Wait(Waiting::Run),
    }
}

fn tells_of_an_apply(finished: &Finished) -> bool {
    finished.applied
        || finished.failure.as_ref().is_some_and(|it| it.cause() == Cause::StateUnwritten)
}

/// Why earlier tries at the claim have failed, if it is time to give up and free the runner.
fn unclaimable(progress: &Progress) -> Option<Problem> {
    let failure = progress.failed_claim.as_ref()?;
    let is_full = failure.reason == Reason::StorageFull;
    let reason = if is_full { Reason::StorageFull } else { Reason::StorageFailed };
    let message = format!("Nothing was applied. {failure}");
    (is_full || progress.is_overdue).then(|| Problem::transient(reason, message))
}

/// Puts `step` off until the run's task has fetched what it stores, so that no pass waits for a
/// runner.
fn collect_for(step: Step, seen: &Observed, progress: &Progress) -> Step {
    let mut needed = match step {
        // The diff is first: from it, the runner learns what to mask in the archive's text.
        Step::Finish(Ending::Planned(..)) => {
            vec![Artifact::PlanDiff, Artifact::Plan, Artifact::PlanFile]
        }
        Step::Claim { .. } => Vec::new(),
        _ => return step,
    };
    needed.extend(readable_form(&seen.object));
    needed.retain(|artifact| progress.uncollected.contains(artifact));
    match needed.is_empty() {
        true => step,
        false if needed.iter().all(|it| progress.collect.contains(it)) => Step::Wait(Waiting::Run),
        false => Step::Collect(needed),
    }
}

fn wanted<'a>(seen: &'a Observed, run: &ActiveRun, now: Timestamp) -> Wanted<'a> {
    let spec = &run.spec;
    if seen.is_cancelled(&run.name) {
        return Wanted::No("someone asked for that");
    }
    if seen.draining {
        return Wanted::No("the manager is stopping");
    }
    if seen.is_deleted() && (spec.trigger != Trigger::Deletion || !must_destroy(seen, &seen.status))
    {
        return Wanted::No("the object is being deleted");
    }
    if spec.destroy && !seen.is_deleted() && !seen.links.dependants.is_empty() {
        return Wanted::No("objects with resources depend on it");
    }
    if spec.trigger == Trigger::BreakGlass {
        return session::over(seen, spec, now).map_or(Wanted::Session, Wanted::No);
    }
    match preconditions(seen) {
        Err(Waiting::Source { .. }) => Wanted::Unknown,
        Err(Waiting::Suspended) => Wanted::No("the object was suspended"),
        // One failed poll must not cancel a long plan. At the gate it does, to free the slot.
        Err(Waiting::Blocked(problem))
            if !problem.permanent && seen.progress.as_ref().is_some_and(can_go_on) =>
        {
            Wanted::Unknown
        }
        Err(_) => Wanted::No("its inputs can no longer be read"),
        Ok((_, inputs)) if inputs.fingerprint != spec.fingerprint => {
            Wanted::No("its inputs have changed")
        }
        Ok((policy, _)) if policy.guards.digest != spec.guard => {
            Wanted::No("its guards have changed")
        }
        Ok((policy, _)) => {
            let plan = &seen.status.plan;
            let pending =
                plan.saved.as_ref().filter(|saved| Some(&saved.id) == plan.pending.as_ref());
            let decision = pending
                .map(|saved| ApplyDecision::of_stored(seen, &seen.status, policy, saved, now));
            match (&spec.plan, decision) {
                (Some(_), _) if plan.pending != spec.plan => {
                    Wanted::No("its plan is no longer pending")
                }
                (Some(_), Some(ApplyDecision::Go(_))) => Wanted::Yes(policy),
                (Some(_), Some(ApplyDecision::Closed(..))) => {
                    Wanted::No("the change window has closed")
                }
                (Some(_), _) => Wanted::No("the approval was withdrawn"),
                (None, Some(ApplyDecision::Go(_))) if !probes_lock(seen, &seen.status) => {
                    Wanted::No("the pending plan was approved")
                }
                (None, _) => Wanted::Yes(policy),
            }
        }
    }
}

/// Whether the run gets on without a pass that can read its inputs.
fn can_go_on(progress: &Progress) -> bool {
    progress.gate.is_none() && progress.end.is_none() && !progress.awaits_inputs
}

fn ending(finished: &Finished, drift_check: bool) -> Ending {
    match &finished.failure {
        _ if finished.applied => Ending::Applied(finished.clone()),
        None => Ending::InSync(finished.clone()),
        Some(failure) => Ending::Failed(run_problem(failure, drift_check), Some(finished.clone())),
    }
}
