//! Choosing one step from what was observed. Nothing here does I/O or reads a clock.

mod active;
mod clearance;
mod holds;
mod plan_id;
mod schedule;
mod session;

pub(crate) use active::{changes, shape};
pub(crate) use clearance::{Assent, Clearance, STANDING_ORDERS};
pub(crate) use holds::{holds, remaining_holds, was_upgraded};
use jiff::Timestamp;
use kube::ResourceExt;
use nigari_api::{
    names::TERRAFORM_FINALIZER,
    terraform::{ActiveRun, Claim, StateIdentity},
};
use nigari_runner::protocol::{Finished, Gate};
pub(crate) use plan_id::PlanId;
pub(crate) use schedule::{ORPHAN, is_current, schedule};

use crate::{context::Key, observe::Observed, problem::Problem};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Step {
    AddFinalizer,
    /// Put this object's finalizer on these dependencies, and take it off any others.
    Link(Vec<Key>),
    /// Make this the active run. The write fails if anyone else has touched the object meanwhile.
    Begin(ActiveRun),
    CreateRun,
    /// Start or find the active run's runner, and follow it. Without inputs it can only be found.
    Attend {
        with_inputs: bool,
    },
    /// Consume the plan, on behalf of one runner process. `fresh` is set if this run made it.
    Claim {
        claim: Claim,
        fresh: Option<(PlanId, Gate)>,
    },
    OpenGate {
        runner: String,
    },
    Cancel,
    Finish(Ending),
    /// Let a finished run's runner go, and file or delete its `Run`.
    Close {
        run: String,
    },
    /// Forget the pending plan, so that its id applies nothing.
    DropPlan,
    /// Remove what is stored for a deleted object, then its finalizer.
    Release,
    Wait(Waiting),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Waiting {
    Run,
    Source {
        revision: Option<String>,
    },
    Approval {
        plan: String,
        /// The next drift check, or the opening of a change window.
        until: Option<Timestamp>,
    },
    /// A request for a break-glass session keeps runs from starting.
    Glass(&'static str),
    /// All is well until the next periodic run, if there is one.
    Interval {
        until: Option<Timestamp>,
    },
    Retry {
        until: Timestamp,
    },
    /// The last run failed, and only a change can help.
    Change {
        recheck: Option<Timestamp>,
    },
    RetryLimit,
    Blocked(Problem),
    Suspended,
    /// The manager is stopping, or the object is going and our part is done.
    Nothing,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Ending {
    /// The plan was empty.
    InSync(Finished),
    /// The apply ran to its end, whatever came after.
    Applied(Finished),
    /// The plan is to be stored for approval.
    Planned(PlanId, Gate),
    /// A drift check came to the plan that is pending already.
    StillPending,
    Drifted(Gate),
    Failed(Problem, Option<Finished>),
    /// The state is this other object's, and nothing was applied to it.
    Contested(Key, StateIdentity),
    /// The stored plan can no longer be applied.
    Stale(String),
    Cancelled(String),
}

pub(crate) fn decide(seen: &Observed, now: Timestamp) -> Step {
    if let Some(run) = &seen.stray_run {
        return Step::Close { run: run.clone() };
    }
    if let Some(run) = &seen.status.active_run {
        return active::advance(seen, run, now);
    }
    match (
        seen.object.finalizers().iter().any(|name| name == TERRAFORM_FINALIZER),
        seen.is_deleted(),
    ) {
        (false, false) => Step::AddFinalizer,
        (false, true) => Step::Wait(Waiting::Nothing),
        (true, _) if let Some(wanted) = &seen.links.change_to => Step::Link(wanted.clone()),
        (true, _) => match schedule(seen, &seen.status, now) {
            Step::Begin(_) if seen.draining => Step::Wait(Waiting::Nothing),
            step => step,
        },
    }
}

#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
