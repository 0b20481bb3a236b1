//! Claiming a plan: the only decision that starts an apply. It is made once for each plan.
//!
//! The claim is written to status under a resourceVersion check, and the gate opens only for the
//! claim that the API server has stored.

use jiff::Timestamp;
use kube::ResourceExt;
use nigari_api::{
    guard::Effect,
    review::{Objection, Review},
    run::RunSpec,
    terraform::{ActiveRun, Claim, TerraformStatus},
};
use nigari_base::text::on_one_line;

use super::{
    apply::{ApplyDecision, ApprovedBy},
    holds::holds,
};
use crate::model::{
    ApprovalMode, Ending, Observed, PlanId, Policy, Progress, Step, Verdict, is_read_only,
};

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
    let saved = seen.status.plan.saved.as_ref();
    let claim =
        |plan: &str, ApprovedBy { approved_by, approvers }, changes, (creates, replaces)| {
            let review = match saved.filter(|_| spec.plan.is_some()) {
                Some(saved) => Review {
                    digest: Some(saved.digest.clone()),
                    ..saved.review.clone().unwrap_or_default()
                },
                None => review_of(seen),
            };
            let reasons = reasons_of(seen, &approvers);
            let (approver, review) =
                (approvers.last().cloned(), Some(Review { approvers, reasons, ..review }));
            Claim {
                plan: plan.to_owned(),
                runner,
                approved_by,
                approver,
                review,
                changes,
                creates,
                replaces,
            }
        };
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
    let Verdict { guard, findings, is_reused, .. } = &progress.verdict;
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
    if *is_reused {
        return Some(Step::Cancel);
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
    Some(match ApplyDecision::of(seen, policy, &id.text, findings, is_held, Vec::new(), now) {
        ApplyDecision::Go(approval) if !is_read_only(&seen.object.spec, spec) => {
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

/// The latest reason that each of `approvers` has given for the pending plan.
fn reasons_of(seen: &Observed, approvers: &[String]) -> Vec<Objection> {
    let latest = |user: &String| {
        let own = seen.approvals.vouched.iter().rev().filter(|it| it.approver == *user);
        let reason = own.filter_map(|it| it.reason.clone()).next()?;
        // On a line of its own, it could pass for the command in a notification.
        let reason = on_one_line(&reason);
        Some(Objection { user: user.clone(), reason })
    };
    approvers.iter().filter_map(latest).collect()
}

/// What the active run has found out about the plan that it makes.
pub(crate) fn review_of(seen: &Observed) -> Review {
    let progress = seen.progress.as_ref();
    Review {
        planned_by: seen.run.as_ref().and_then(ResourceExt::uid),
        authors: progress.and_then(|it| it.verdict.authors.clone()),
        outline: progress.and_then(|it| it.verdict.outline.clone()),
        steps: progress.map(|it| it.steps.clone()).unwrap_or_default(),
        ..Review::default()
    }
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
