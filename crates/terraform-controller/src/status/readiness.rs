//! The `Ready`, `Reconciling` and `Stalled` conditions.
//!
//! They are worked out afresh on every pass, from what would happen next. So `Ready` is True only
//! if the last run succeeded on the present inputs and nothing is left to do.

use jiff::Timestamp;
use nigari_api::{
    Reason,
    names::BREAKING_GLASS,
    run::{RunResult, Trigger},
    terraform::{ActiveRun, LastRun, TerraformStatus},
};
use nigari_kube_ext::{
    conditions::{Conditions, find, whole_seconds},
    problem::Problem,
};

use super::pending::PendingState;
use crate::{
    decide::{is_current, schedule, tallies},
    model::{Observed, Obstacle, Step, Waiting},
};

struct ReadyState {
    ready: Option<bool>,
    reason: String,
    message: String,
    outlook: Outlook,
}

enum Outlook {
    Settled,
    Reconciling,
    Stalled(String),
}

pub(super) fn assess(seen: &Observed, status: &mut TerraformStatus, now: Timestamp) {
    let state = match &status.active_run {
        Some(run) => running(seen, status, run, now),
        None => idle(seen, status, now),
    };
    status.blocked_by.clone_from(&seen.links.blocker);
    let pending =
        status.plan.saved.as_ref().map(|saved| PendingState::of(seen, status, saved, now));
    status.plan.not_before = pending.as_ref().and_then(|it| it.not_before).map(whole_seconds);
    status.plan.approval_problem = seen.approvals.problem.clone().filter(|_| pending.is_some());
    status.plan.rejection = pending.as_ref().and_then(|it| it.rejection.clone());
    let guarded = status.plan.saved.as_ref().zip(seen.policy.as_ref().ok());
    status.plan.quorum =
        guarded.map(|(saved, policy)| tallies(seen, policy, saved)).unwrap_or_default();
    status.plan.approved_by = pending.and_then(|it| it.approved_by);
    // Unlike `Ready`, this shows a periodic check's wait too.
    let generation = seen.object.metadata.generation;
    let progress = seen.progress.as_ref().filter(|_| status.active_run.is_some());
    let mut conditions = Conditions { list: &mut status.conditions, generation, now };
    match progress.and_then(|progress| progress.obstacle.as_ref()) {
        Some(Obstacle::Queue(why)) => conditions.set("Queued", Some(true), Reason::NoFreeSlot, why),
        _ => conditions.remove("Queued"),
    }
    if let Some(state) = state {
        state.write(status, seen.object.metadata.generation, now);
    }
}

/// Sets the conditions to show that `problem` blocks the pass.
pub(crate) fn obstructed(
    status: &mut TerraformStatus,
    generation: Option<i64>,
    problem: &Problem,
    now: Timestamp,
) {
    ReadyState::of_problem(problem).write(status, generation, now);
}

/// `None` leaves the conditions as they are.
fn running(
    seen: &Observed,
    status: &TerraformStatus,
    run: &ActiveRun,
    now: Timestamp,
) -> Option<ReadyState> {
    if seen.is_cancelled(&run.name) {
        let message =
            format!("Cancelling {}, as {} has asked", run.name, seen.canceller(&run.name));
        let state = ReadyState::waiting(Reason::Cancelling, message);
        return Some(ReadyState { outlook: Outlook::Reconciling, ..state });
    }
    let obstacle = seen.progress.as_ref().and_then(|progress| progress.obstacle.as_ref());
    if let Some(Obstacle::Trouble(why)) = obstacle {
        let state = ReadyState::of_problem(&Problem::transient(Reason::RunnerNotReady, why));
        return Some(ReadyState { outlook: Outlook::Reconciling, ..state });
    }
    if let Some(claim) = &run.claim {
        return Some(ReadyState::progressing(format!(
            "Applying {} ({})",
            claim.plan, claim.changes
        )));
    }
    if run.spec.trigger == Trigger::BreakGlass {
        let is_open = seen.progress.as_ref().is_some_and(|progress| progress.in_session);
        return Some(ReadyState::progressing(
            if is_open { BREAKING_GLASS } else { "Preparing a break-glass session" }.to_owned(),
        ));
    }
    if run.spec.trigger.is_periodic() && is_current(seen, &run.spec) {
        return plan_or_result(seen, status, now);
    }
    Some(ReadyState::progressing(match (obstacle, &run.spec.plan) {
        (Some(Obstacle::Queue(why) | Obstacle::Delay(why)), _) => why.clone(),
        (_, Some(plan)) => format!("Preparing to apply {plan}"),
        _ if run.spec.destroy => format!("Planning to destroy at {}", run.spec.revision),
        _ => format!("Planning {}", run.spec.revision),
    }))
}

fn idle(seen: &Observed, status: &TerraformStatus, now: Timestamp) -> Option<ReadyState> {
    let last = status.last_run.as_ref();
    let stalled = |reason: &str, last| ReadyState {
        outlook: Outlook::Stalled(reason.to_owned()),
        ..ReadyState::of_run(last)
    };
    let is_unsettled = find(&status.conditions, "Reconciling").is_some()
        || find(&status.conditions, "Ready").is_none();
    let waiting = match schedule(seen, status, now) {
        Step::Begin(run) if run.spec.trigger.is_periodic() => {
            return plan_or_result(seen, status, now);
        }
        Step::Begin(run) => {
            return Some(ReadyState::progressing(format!(
                "Starting a run for {}",
                run.spec.revision
            )));
        }
        Step::Release => return Some(ReadyState::progressing("Deleting".to_owned())),
        Step::Wait(waiting) => waiting,
        _ => return Some(ReadyState::progressing("The pending plan is out of date".to_owned())),
    };
    match waiting {
        Waiting::Interval { .. } => plan_or_result(seen, status, now),
        Waiting::Retry { .. } => last.map(ReadyState::of_run),
        Waiting::Change { .. } => last.map(|last| stalled(&last.reason, last)),
        Waiting::RetryLimit => last.map(|last| stalled(Reason::RetryLimit.as_ref(), last)),
        Waiting::Blocked(problem) => Some(ReadyState::of_problem(&problem)),
        Waiting::Approval { .. } => plan_or_result(seen, status, now),
        Waiting::BreakGlass(message) => {
            Some(ReadyState::waiting(Reason::Progressing, message.to_owned()))
        }
        // A restart fetches every source again, which must not change a settled object's
        // conditions.
        Waiting::Source { .. } if last.is_some_and(|last| is_current(seen, &last.spec)) => None,
        Waiting::Source { .. } => Some(ReadyState::progressing("Fetching the source".to_owned())),
        Waiting::Suspended if status.plan.saved.is_some() => plan_or_result(seen, status, now),
        Waiting::Suspended if is_unsettled => {
            Some(ReadyState::waiting(Reason::Suspended, "spec.suspend is set".to_owned()))
        }
        Waiting::Suspended | Waiting::Run | Waiting::Nothing => None,
    }
}

/// The pending plan, or else the last run's result.
fn plan_or_result(seen: &Observed, status: &TerraformStatus, now: Timestamp) -> Option<ReadyState> {
    match &status.plan.saved {
        Some(saved) => Some(match PendingState::of(seen, status, saved, now) {
            PendingState {
                reason: reason @ (Reason::PlanDenied | Reason::PlanRejected),
                message,
                ..
            } => ReadyState::of_problem(&Problem::permanent(reason, message)),
            PendingState { reason, message, .. } => ReadyState::waiting(reason, message),
        }),
        None => status.last_run.as_ref().map(|last| {
            let skipped =
                status.last_attempted_revision.as_ref().filter(|it| **it != last.spec.revision);
            match (ReadyState::of_run(last), skipped) {
                (state @ ReadyState { ready: Some(true), .. }, Some(revision)) => {
                    ReadyState { message: format!("No input has changed: {revision}"), ..state }
                }
                (state, _) => state,
            }
        }),
    }
}

impl ReadyState {
    fn progressing(message: String) -> Self {
        Self { outlook: Outlook::Reconciling, ..Self::waiting(Reason::Progressing, message) }
    }

    fn waiting(reason: impl ToString, message: String) -> Self {
        Self { ready: None, reason: reason.to_string(), message, outlook: Outlook::Settled }
    }

    fn of_run(last: &LastRun) -> Self {
        let ready = matches!(last.result, RunResult::NoChanges | RunResult::Applied)
            && last.reason != Reason::StepFailed;
        Self { ready: Some(ready), ..Self::waiting(&last.reason, last.message.clone()) }
    }

    fn of_problem(problem: &Problem) -> Self {
        let outlook = if problem.permanent {
            Outlook::Stalled(problem.reason.to_string())
        } else {
            Outlook::Settled
        };
        Self {
            ready: Some(false),
            reason: problem.reason.to_string(),
            message: problem.message.clone(),
            outlook,
        }
    }

    fn write(&self, status: &mut TerraformStatus, generation: Option<i64>, now: Timestamp) {
        status.observed_generation = generation;
        let mut conditions = Conditions { list: &mut status.conditions, generation, now };
        conditions.set("Ready", self.ready, &self.reason, &self.message);
        match &self.outlook {
            Outlook::Reconciling => {
                conditions.set("Reconciling", Some(true), Reason::Progressing, &self.message)
            }
            _ => conditions.remove("Reconciling"),
        }
        match &self.outlook {
            Outlook::Stalled(reason) => {
                conditions.set("Stalled", Some(true), reason, &self.message)
            }
            _ => conditions.remove("Stalled"),
        }
    }
}
