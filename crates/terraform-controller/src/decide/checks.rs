//! Which checks a run gets, and when.

use nigari_api::{
    Terraform,
    run::{RunSpec, Trigger},
};
use nigari_protocol::Finished;

use crate::model::BoundGuards;

/// Which checks a plan must pass before the run continues.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct PlanChecks {
    pub webhooks: bool,
    pub guards: bool,
}

/// For a run at the gate. A stored plan has passed its checks already. So has a claimed one, whose
/// events are replayed after a reconnect.
pub(crate) fn checks_at_gate(
    object: &Terraform,
    run: &RunSpec,
    guards: &BoundGuards,
) -> PlanChecks {
    let active = object.status.as_ref().and_then(|status| status.active_run.as_ref());
    let is_new = run.plan.is_none() && active.is_none_or(|run| run.claim.is_none());
    let mut webhooks = object.spec.webhooks.iter().flatten();
    PlanChecks {
        webhooks: is_new && webhooks.any(|hook| hook.enabled != Some(false)),
        guards: is_new && guards.digest.is_some(),
    }
}

/// For a run that has ended. Only webhooks see a plan without changes.
pub(crate) fn checks_at_end(object: &Terraform, run: &RunSpec, finished: &Finished) -> PlanChecks {
    // With nothing to destroy, a rejection would only block the deletion.
    let is_exempt = matches!(run.trigger, Trigger::DriftCheck | Trigger::Deletion);
    match has_succeeded(run, finished) && !finished.applied && !is_exempt {
        true => checks_at_gate(object, run, &BoundGuards::default()),
        false => PlanChecks::default(),
    }
}

pub(crate) fn checks_health(object: &Terraform, run: &RunSpec, finished: &Finished) -> bool {
    let has_checks = object.spec.health_checks.as_ref().is_some_and(|all| !all.is_empty());
    has_checks && has_succeeded(run, finished) && !run.destroy
}

pub(super) fn has_succeeded(run: &RunSpec, finished: &Finished) -> bool {
    finished.failure.is_none() && run.trigger != Trigger::BreakGlass
}
