//! What a pass decides.

use jiff::Timestamp;
use nigari_api::terraform::{ActiveRun, Claim, StateIdentity};
use nigari_kube_ext::{key::Key, problem::Problem};
use nigari_protocol::{Artifact, Finished, Gate};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Step {
    AddFinalizer,
    /// Put this object's finalizer on these dependencies, and take it off any others.
    Link(Vec<Key>),
    /// Make this the active run. The write fails if anyone else has touched the object meanwhile.
    Begin(ActiveRun),
    CreateRun,
    /// Start or find the active run's runner, and follow it. Without inputs it can only be found.
    FollowRun {
        with_inputs: bool,
    },
    /// Have the run's task fetch these from the runner, for the step that needs them.
    Collect(Vec<Artifact>),
    /// Consume the plan, on behalf of one runner process. `fresh` is set if this run made it.
    Claim {
        claim: Claim,
        fresh: Option<(PlanId, Gate)>,
    },
    OpenGate {
        runner: String,
    },
    /// Copy what an apply has saved so far out of the namespace.
    CopySave,
    Cancel,
    Finish(Ending),
    /// Release a finished run's runner, and keep its `Run` as history or delete it.
    Close {
        run: String,
    },
    /// Forget the pending plan, so that its id can no longer be approved.
    DropPlan,
    /// Remove what is stored for a deleted object, then its finalizer.
    Release,
    Wait(Waiting),
}

impl Step {
    /// Whether the step edits metadata, so that a status write after it would conflict.
    pub fn edits_object(&self) -> bool {
        matches!(self, Self::AddFinalizer | Self::Release)
    }

    /// Whether the pass goes on to the next step, from what the API server has answered to this one.
    /// None of those next steps depends on how fresh the rest of the observation is.
    pub fn leads_on(&self) -> bool {
        matches!(self, Self::AddFinalizer | Self::Begin(_) | Self::CreateRun | Self::Claim { .. })
    }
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
    BreakGlass(&'static str),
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
    /// The manager is stopping, or the object is being deleted and our finalizer is off.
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
    /// A drift check made the same plan as the pending one.
    StillPending,
    Drifted(Gate),
    Failed(Problem, Option<Finished>),
    /// The state is this other object's, and nothing was applied to it.
    Contested(Key, StateIdentity),
    /// The stored plan can no longer be applied.
    Stale(String),
    Cancelled(String),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PlanId {
    pub text: String,
    /// Whether it follows from the revision alone, and so must never be given out again.
    pub bare: bool,
}
