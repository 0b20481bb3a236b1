//! The status that follows from a step, and the Events that announce it. Nothing here does I/O.

mod convergence;
mod cut_off;
mod facts;
mod locks;
mod pending;
mod readiness;
mod state;

pub(crate) use cut_off::{creation, list_doubts};
use jiff::Timestamp;
use nigari_api::terraform::TerraformStatus;
use nigari_operator::{conditions::find, events::Notice};
pub(crate) use readiness::obstructed;
pub(crate) use state::state_identity;

use crate::{
    act::Effects,
    attend::Hindrance,
    decide::{Step, Waiting},
    observe::Observed,
    problem::{Problem, reason},
};

pub(crate) struct Report {
    pub status: TerraformStatus,
    /// To be published once the status has been written.
    pub notices: Vec<Notice>,
    pub found_drift: bool,
}

pub(crate) fn report(
    seen: &Observed,
    step: &Step,
    acted: Result<Effects, Problem>,
    now: Timestamp,
) -> Report {
    let mut report =
        Report { status: seen.status.clone(), notices: Vec::new(), found_drift: false };
    let obstacle = match acted {
        Ok(effects) => {
            facts::record(&mut report, seen, step, effects, now);
            readiness::assess(seen, &mut report.status, now);
            match step {
                Step::Wait(Waiting::Blocked(problem)) => Some(problem.clone()),
                _ => None,
            }
        }
        Err(problem) => {
            obstructed(&mut report.status, seen.object.metadata.generation, &problem, now);
            Some(problem)
        }
    };
    let before = find(&seen.status.conditions, "Ready");
    if let Some(problem) =
        obstacle.filter(|problem| before.is_none_or(|before| before.reason != problem.reason))
    {
        report.notify(
            problem.reason != reason::DEPENDENCY_NOT_READY,
            problem.reason,
            problem.message,
        );
    }
    if let Some(Hindrance::Quota(why)) = seen.progress.as_ref().and_then(|it| it.hindrance.as_ref())
        && before.is_none_or(|before| !before.message.contains("quota"))
    {
        report.notify(true, reason::OVER_QUOTA, why.clone());
    }
    report
}

impl Report {
    fn notify(&mut self, warning: bool, reason: &str, message: String) {
        self.notices.push(Notice { warning, reason: reason.to_owned(), message });
    }
}
