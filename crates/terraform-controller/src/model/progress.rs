//! What a run's task has seen, and the orders that passes leave for it.

use nigari_api::run::{Creation, RunnerRecord};
use nigari_kube_ext::problem::Problem;
use nigari_protocol::{Finished, Gate, Trace};

use super::guards::Verdict;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Progress {
    pub obstacle: Option<Obstacle>,
    /// The runner process that holds the run.
    pub instance: Option<String>,
    pub gate: Option<Gate>,
    /// On the plan that this run has made. It is set with `gate`.
    pub verdict: Verdict,
    pub end: Option<End>,
    /// Whether the run was claimed before this attendant came, which may have opened its gate.
    pub may_have_applied: bool,
    /// Whether a break-glass session is open.
    pub in_session: bool,
    /// What the engine was doing when the run ended, as far as that is known.
    pub trace: Option<Trace>,
    /// The latest creates that it was heard to begin.
    pub journal: Vec<Creation>,
    /// Whether that engine is proven to have ended. One whose runner is merely gone may be at work.
    pub is_dead: bool,
    pub runner: Option<RunnerRecord>,
    /// The result of the health checks, if any ran.
    pub health: Option<Result<(), Problem>>,
    /// Order: interrupt the run.
    pub cancelling: bool,
    /// Order: open the gate, if the runner is this process.
    pub approved_for: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Obstacle {
    /// Waiting for its turn, or for a slow start. Neither is a failure.
    Delay(String),
    Trouble(String),
}

#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "there is one for each run")]
pub(crate) enum End {
    Finished(Finished),
    /// The runner could not be started, or is gone.
    Failed(Problem),
    /// The stored plan is missing or was altered.
    PlanUnusable(String),
    /// The runner never got the run, and will not.
    NotStarted,
}
