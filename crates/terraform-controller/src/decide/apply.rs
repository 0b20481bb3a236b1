//! Whether a plan may be applied now, and who approved it. Every apply is decided here.

use jiff::Timestamp;
use kube::ResourceExt;
use nigari_api::{
    approval::AUTOMATIC_APPROVERS,
    guard::{Effect, Finding},
    names::APPROVE_PLAN,
    terraform::{SavedPlan, TerraformStatus},
};
use nigari_guard::Closure;

use crate::model::{ApprovalMode, Observed, Policy};

#[derive(Debug, PartialEq)]
pub(crate) enum ApplyDecision {
    Go(ApprovedBy),
    Denied,
    Unapproved,
    /// It is approved, and waits for a change window.
    Closed(Closure, ApprovedBy),
}

#[derive(Debug, PartialEq)]
pub(crate) struct ApprovedBy {
    pub approved_by: String,
    /// The user, if the API server has authenticated one.
    pub approver: Option<String>,
}

impl ApplyDecision {
    /// `plan` is the one that `status` has pending.
    pub fn of_stored(
        seen: &Observed,
        status: &TerraformStatus,
        policy: &Policy,
        plan: &SavedPlan,
        now: Timestamp,
    ) -> Self {
        // `seen.approver` is for the plan that was pending when it was read, not for a newer one.
        let was_looked_up = seen.status.plan.saved.as_ref().is_some_and(|it| it.id == plan.id);
        let approver = seen.approver.clone().and_then(Result::ok).filter(|_| was_looked_up);
        let is_held = !crate::decide::holds::remaining_holds(status).is_empty();
        Self::of(seen, policy, &plan.id, &plan.findings, is_held, approver, now)
    }

    pub fn of(
        seen: &Observed,
        policy: &Policy,
        plan: &str,
        findings: &[Finding],
        is_held: bool,
        approver: Option<String>,
        now: Timestamp,
    ) -> Self {
        if findings.iter().any(|it| it.effect == Effect::Deny) {
            return Self::Denied;
        }
        let holds = Vec::from_iter(findings.iter().filter(|it| it.effect == Effect::Hold));
        let approved_by = match &approver {
            _ if matches!(policy.approval, ApprovalMode::PlanOnly | ApprovalMode::DriftOnly) => {
                None
            }
            Some(user) => Some(user.clone()),
            None if holds.iter().any(|it| it.policy.is_some()) => None,
            None if holds.is_empty() && !is_held => standing_order(seen, policy, plan),
            None => named_in_object(seen, plan),
        };
        let Some(approved_by) = approved_by else { return Self::Unapproved };
        match policy.guards.calendar.closure(now) {
            Some(closure) => Self::Closed(closure, ApprovedBy { approved_by, approver }),
            None => Self::Go(ApprovedBy { approved_by, approver }),
        }
    }

    pub fn is_go(&self) -> bool {
        matches!(self, Self::Go(_))
    }
}

/// What approves a plan that nothing holds: deletion, `force`, `auto`, or its id in the object.
fn standing_order(seen: &Observed, policy: &Policy, plan: &str) -> Option<String> {
    let [deletion, force, auto] = AUTOMATIC_APPROVERS;
    let order = match policy.approval {
        _ if seen.is_deleted() => deletion,
        ApprovalMode::Auto if seen.object.spec.force == Some(true) => force,
        ApprovalMode::Auto => auto,
        _ => return named_in_object(seen, plan).filter(|_| policy.approves(plan)),
    };
    Some(order.to_owned())
}

/// The field that names `plan`, and the field manager that set it. The user is only in the audit
/// log.
fn named_in_object(seen: &Observed, plan: &str) -> Option<String> {
    let (field, parent) = match () {
        () if seen.object.spec.approve_plan.as_deref() == Some(plan) => ("approvePlan", "/f:spec"),
        () if seen.annotation(APPROVE_PLAN)? == plan => (APPROVE_PLAN, "/f:metadata/f:annotations"),
        () => return None,
    };
    let wrote_it = seen.object.managed_fields().iter().find(|entry| {
        let fields = entry.fields_v1.as_ref();
        fields.and_then(|fields| fields.0.pointer(parent)?.get(format!("f:{field}"))).is_some()
    });
    let client = wrote_it.and_then(|entry| entry.manager.as_deref()).unwrap_or("an unknown client");
    Some(format!("{field}, set by {client}"))
}
