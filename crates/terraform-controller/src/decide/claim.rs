//! Claiming a plan: the only decision that starts an apply. It is made once for each plan.
//!
//! The claim is written to status under a resourceVersion check, and the gate opens only for the
//! claim that the API server has stored.

use jiff::Timestamp;
use nigari_api::{
    guard::Effect,
    run::RunSpec,
    terraform::{ActiveRun, Claim, TerraformStatus},
};

use super::{
    apply::{ApplyDecision, ApprovedBy},
    holds::holds,
};
use crate::model::{ApprovalMode, Ending, Observed, PlanId, Policy, Progress, Step, Verdict};

/// `None` until the run has reached the gate.
pub(super) fn at_gate(
    seen: &Observed,
    spec: &RunSpec,
    progress: &Progress,
    policy: &Policy,
    now: Timestamp,
) -> Option<Step> {
    let (gate, runner) = (progress.gate.clone()?, progress.instance.clone()?);
    // The outputs that the plan was made from may be about to change.
    if seen.links.is_upstream_applying {
        return None;
    }
    let claim = |plan: &str, ApprovedBy { approved_by, approver }, changes, (creates, replaces)| {
        Claim { plan: plan.to_owned(), runner, approved_by, approver, changes, creates, replaces }
    };
    let saved = seen.status.plan.saved.as_ref();
    if spec.plan.is_some() {
        let ApplyDecision::Go(approval) =
            ApplyDecision::of_stored(seen, &seen.status, policy, saved?, now)
        else {
            return None;
        };
        return Some(Step::Claim {
            claim: claim(
                &saved?.id,
                approval,
                saved?.changes,
                (seen.status.plan.creates.clone(), seen.status.plan.replaces.clone()),
            ),
            fresh: None,
        });
    }
    if policy.approval == ApprovalMode::DriftOnly {
        return Some(Step::Finish(Ending::Drifted(gate)));
    }
    let Verdict { guard, findings } = &progress.verdict;
    if *guard != spec.guard {
        return Some(Step::Cancel);
    }
    let serial = gate.state.as_ref().map(|state| state.serial);
    if saved.is_some_and(|saved| {
        (&saved.shape, &saved.engine, Some(saved.state.serial), &saved.findings)
            == (&gate.shape(), &gate.engine, serial, findings)
    }) {
        return Some(Step::Finish(Ending::StillPending));
    }
    let approved_id = match &policy.approval {
        ApprovalMode::Manual(id) => Some(id.as_str()),
        _ => seen.object.spec.approve_plan.as_deref(),
    };
    let is_held = !holds(seen, spec, &gate).is_empty();
    let id = match is_held || findings.iter().any(|it| it.effect == Effect::Hold) {
        true => PlanId::unguessable(&spec.revision, &seen.nonce),
        false => PlanId::next(&spec.revision, &seen.status, approved_id, &seen.nonce),
    };
    Some(match ApplyDecision::of(seen, policy, &id.text, findings, is_held, None, now) {
        ApplyDecision::Go(approval) => {
            let addresses =
                gate.changes.clone().map(|it| (it.creates, it.replaces)).unwrap_or_default();
            Step::Claim {
                claim: claim(&id.text, approval, gate.counts(), addresses),
                fresh: Some((id, gate)),
            }
        }
        _ => Step::Finish(Ending::Planned(id, gate)),
    })
}

/// Uses the plan up, so that no approval can apply it again. `is_fresh` says that `run` made it.
pub(crate) fn spend_plan(
    status: &mut TerraformStatus,
    run: &ActiveRun,
    claim: &Claim,
    is_fresh: bool,
) {
    if is_fresh || status.plan.saved.as_ref().is_some_and(|it| it.state.place.is_some()) {
        status.upgraded = None;
    }
    status.plan.clear_pending();
    status.contested_state = None;
    (status.state_unverified, status.adopted) = (Some(true), None);
    status.active_run = Some(ActiveRun { claim: Some(claim.clone()), ..run.clone() });
}
