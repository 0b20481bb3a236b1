//! The `Ready`, `Reconciling` and `Stalled` conditions.
//!
//! They are worked out afresh on every pass, from what would happen next. So `Ready` is True only
//! if the last run succeeded on the present inputs and nothing is left to do.

use jiff::Timestamp;
use nigari_api::{
    names::BREAKING_GLASS,
    run::{RunResult, Trigger},
    terraform::{ActiveRun, LastRun, TerraformStatus},
};
use nigari_operator::conditions::{Conditions, find, whole_seconds};

use super::pending::Standing;
use crate::{
    attend::Hindrance,
    decide::{Step, Waiting, is_current, schedule},
    observe::Observed,
    problem::{Problem, reason},
};

struct Verdict {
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
    let verdict = match &status.active_run {
        Some(run) => running(seen, status, run, now),
        None => at_rest(seen, status, now),
    };
    let pending = status.plan.saved.as_ref().map(|saved| Standing::of(seen, status, saved, now));
    status.plan.not_before = pending.as_ref().and_then(|it| it.not_before).map(whole_seconds);
    status.plan.approved_by = pending.and_then(|it| it.approved_by);
    if let Some(verdict) = verdict {
        verdict.write(status, seen.object.metadata.generation, now);
    }
}

/// Says that `problem` keeps a pass from doing anything.
pub(crate) fn obstructed(
    status: &mut TerraformStatus,
    generation: Option<i64>,
    problem: &Problem,
    now: Timestamp,
) {
    Verdict::of_problem(problem).write(status, generation, now);
}

/// `None` leaves the conditions as they are.
fn running(
    seen: &Observed,
    status: &TerraformStatus,
    run: &ActiveRun,
    now: Timestamp,
) -> Option<Verdict> {
    let hindrance = seen.progress.as_ref().and_then(|progress| progress.hindrance.as_ref());
    if let Some(Hindrance::Trouble(why)) = hindrance {
        let verdict = Verdict::of_problem(&Problem::passing(reason::RUNNER_NOT_READY, why));
        return Some(Verdict { outlook: Outlook::Reconciling, ..verdict });
    }
    if let Some(claim) = &run.claim {
        return Some(Verdict::progressing(format!("Applying {} ({})", claim.plan, claim.changes)));
    }
    if run.spec.trigger == Trigger::BreakGlass {
        let is_open = seen.progress.as_ref().is_some_and(|progress| progress.in_session);
        return Some(Verdict::progressing(
            if is_open { BREAKING_GLASS } else { "Preparing a break-glass session" }.to_owned(),
        ));
    }
    if is_routine(run.spec.trigger) && is_current(seen, &run.spec) {
        return standing(seen, status, now);
    }
    Some(Verdict::progressing(match (hindrance, &run.spec.plan) {
        (Some(Hindrance::Delay(why) | Hindrance::Quota(why)), _) => why.clone(),
        (_, Some(plan)) => format!("Preparing to apply {plan}"),
        _ if run.spec.destroy => format!("Planning to destroy at {}", run.spec.revision),
        _ => format!("Planning {}", run.spec.revision),
    }))
}

fn at_rest(seen: &Observed, status: &TerraformStatus, now: Timestamp) -> Option<Verdict> {
    let last = status.last_run.as_ref();
    let stalled = |reason: &str, last| Verdict {
        outlook: Outlook::Stalled(reason.to_owned()),
        ..Verdict::of_run(last)
    };
    let in_motion = find(&status.conditions, "Reconciling").is_some()
        || find(&status.conditions, "Ready").is_none();
    let waiting = match schedule(seen, status, now) {
        Step::Begin(run) if is_routine(run.spec.trigger) => return standing(seen, status, now),
        Step::Begin(run) => {
            return Some(Verdict::progressing(format!("Starting a run for {}", run.spec.revision)));
        }
        Step::Release => return Some(Verdict::progressing("Deleting".to_owned())),
        Step::Wait(waiting) => waiting,
        _ => return Some(Verdict::progressing("The pending plan is out of date".to_owned())),
    };
    match waiting {
        Waiting::Interval { .. } => standing(seen, status, now),
        Waiting::Retry { .. } => last.map(Verdict::of_run),
        Waiting::Change { .. } => last.map(|last| stalled(&last.reason, last)),
        Waiting::RetryLimit => last.map(|last| stalled(reason::RETRY_LIMIT, last)),
        Waiting::Blocked(problem) => Some(Verdict::of_problem(&problem)),
        Waiting::Approval { .. } => standing(seen, status, now),
        Waiting::Glass(message) => Some(Verdict::waiting(reason::PROGRESSING, message.to_owned())),
        // A restart fetches every source again, which is no news about a settled object.
        Waiting::Source { .. } if last.is_some_and(|last| is_current(seen, &last.spec)) => None,
        Waiting::Source { .. } => Some(Verdict::progressing("Fetching the source".to_owned())),
        Waiting::Suspended if status.plan.saved.is_some() => standing(seen, status, now),
        Waiting::Suspended if in_motion => {
            Some(Verdict::waiting(reason::SUSPENDED, "spec.suspend is set".to_owned()))
        }
        Waiting::Suspended | Waiting::Run | Waiting::Nothing => None,
    }
}

/// The pending plan, or else the last run's result.
fn standing(seen: &Observed, status: &TerraformStatus, now: Timestamp) -> Option<Verdict> {
    match &status.plan.saved {
        Some(saved) => Some(match Standing::of(seen, status, saved, now) {
            Standing { reason: reason::PLAN_DENIED, message, .. } => {
                Verdict::of_problem(&Problem::permanent(reason::PLAN_DENIED, message))
            }
            Standing { reason, message, .. } => Verdict::waiting(reason, message),
        }),
        None => status.last_run.as_ref().map(|last| {
            let skipped =
                status.last_attempted_revision.as_ref().filter(|it| **it != last.spec.revision);
            match (Verdict::of_run(last), skipped) {
                (verdict @ Verdict { ready: Some(true), .. }, Some(revision)) => {
                    Verdict { message: format!("No input has changed: {revision}"), ..verdict }
                }
                (verdict, _) => verdict,
            }
        }),
    }
}

/// A periodic check says nothing new until it has found something.
fn is_routine(trigger: Trigger) -> bool {
    matches!(trigger, Trigger::DriftCheck | Trigger::Interval)
}

impl Verdict {
    fn progressing(message: String) -> Self {
        Self { outlook: Outlook::Reconciling, ..Self::waiting(reason::PROGRESSING, message) }
    }

    fn waiting(reason: &str, message: String) -> Self {
        Self { ready: None, reason: reason.to_owned(), message, outlook: Outlook::Settled }
    }

    fn of_run(last: &LastRun) -> Self {
        let ready = matches!(last.result, RunResult::NoChanges | RunResult::Applied);
        Self { ready: Some(ready), ..Self::waiting(&last.reason, last.message.clone()) }
    }

    fn of_problem(problem: &Problem) -> Self {
        let outlook = if problem.permanent {
            Outlook::Stalled(problem.reason.to_owned())
        } else {
            Outlook::Settled
        };
        Self {
            ready: Some(false),
            reason: problem.reason.to_owned(),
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
                conditions.set("Reconciling", Some(true), reason::PROGRESSING, &self.message)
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
