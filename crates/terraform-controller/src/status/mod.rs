//! The status that follows from a step, and the Events that announce it.
//!
//! Only `writer` does I/O.

mod builder;
mod convergence;
mod cut_off;
mod endings;
mod locks;
mod news;
mod pending;
mod readiness;
mod review;
mod state;
mod writer;

use jiff::Timestamp;
use nigari_api::{
    Reason,
    attention::{Attention, Need, needs},
    notifier::News,
    terraform::TerraformStatus,
};
use nigari_base::text::shorten;
use nigari_kube_ext::{
    conditions::find,
    events::{EventKind, Notice},
    problem::Problem,
};
pub(crate) use writer::StatusWriter;

use self::readiness::obstructed;
use crate::model::{Effects, Observed, Step, Waiting};

/// Leaves room in an Event for the command that follows.
const MAX_WHY_BYTES: usize = 600;

pub(crate) struct StatusUpdate {
    pub status: TerraformStatus,
    /// To be published once the status has been written.
    pub notices: Vec<(Notice, Option<News>)>,
    pub found_drift: bool,
}

pub(crate) fn next_status(
    seen: &Observed,
    step: &Step,
    acted: Result<Effects, Problem>,
    now: Timestamp,
) -> StatusUpdate {
    let mut update =
        StatusUpdate { status: seen.status.clone(), notices: Vec::new(), found_drift: false };
    let obstacle = match acted {
        Ok(effects) => {
            builder::record(&mut update, seen, step, effects, now);
            readiness::assess(seen, &mut update.status, now);
            match step {
                Step::Wait(Waiting::Blocked(problem)) => Some(problem.clone()),
                _ => None,
            }
        }
        Err(problem) => {
            obstructed(&mut update.status, seen.object.metadata.generation, &problem, now);
            Some(problem)
        }
    };
    let before = find(&seen.status.conditions, "Ready");
    if let Some(problem) =
        obstacle.filter(|problem| before.is_none_or(|before| before.reason != problem.reason))
    {
        let is_expected = problem.reason == Reason::DependencyNotReady;
        let kind = if is_expected { EventKind::Normal } else { EventKind::Warning };
        update.notify(kind, problem.reason, problem.message);
    }
    let rejection =
        update.status.plan.rejection.as_ref().filter(|_| seen.status.plan.rejection.is_none());
    if let Some((rejection, plan)) = rejection.zip(update.status.plan.pending.as_ref()) {
        let message = format!("{} has rejected {plan}: {}", rejection.user, rejection.reason);
        update.notify(EventKind::Warning, Reason::PlanRejected, message);
    }
    if let Some(Attention { why, command, .. }) = newly_awaited(seen, &update.status) {
        let message = format!("{}. Run `{command}`", shorten(&why, MAX_WHY_BYTES));
        update.notify(EventKind::Normal, Reason::PlanAwaitsApproval, message);
    }
    for (notice, news) in &mut update.notices {
        *news = news::of(seen, &update.status, notice);
    }
    update
}

/// The approval that `status` waits for, if the observed status did not: that of a new plan, or of
/// one whose approval or rejection has been withdrawn.
fn newly_awaited(seen: &Observed, status: &TerraformStatus) -> Option<Attention> {
    let awaited =
        |status| needs(&seen.object, status).into_iter().find(|it| it.need == Need::Approval);
    let is_known =
        seen.status.plan.pending == status.plan.pending && awaited(&seen.status).is_some();
    awaited(status).filter(|_| !is_known)
}

impl StatusUpdate {
    fn notify(&mut self, kind: EventKind, reason: Reason, message: String) {
        self.notices.push((Notice { kind, reason, message }, None));
    }
}
