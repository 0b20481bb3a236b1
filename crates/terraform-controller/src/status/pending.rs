//! What a pending plan waits for, in words.

use jiff::Timestamp;
use nigari_api::{
    Reason,
    approval::is_withdrawable,
    guard::{Effect, describe},
    names::APPROVE_PLAN,
    names::RESTORED_FROM,
    review::Objection,
    terraform::{HoldReason, SavedPlan, TerraformStatus},
};
use nigari_base::text::shorten;
use nigari_guard::Closure;

use crate::{
    decide::{ApplyDecision, ApprovedBy, ORPHAN, remaining_holds, tallies},
    model::{ApprovalMode, Observed},
};

/// tfctl compares this text.
const PLAN_ONLY: &str = "Plan generated: This object is in the plan only mode.";
const MAX_FINDINGS_BYTES: usize = 2000;

pub(super) struct PendingState {
    pub reason: Reason,
    pub message: String,
    pub not_before: Option<Timestamp>,
    pub approved_by: Option<String>,
    pub rejection: Option<Objection>,
}

impl PendingState {
    pub fn of(
        seen: &Observed,
        status: &TerraformStatus,
        saved: &SavedPlan,
        now: Timestamp,
    ) -> Self {
        let state = |reason, message| Self {
            reason,
            message,
            not_before: None,
            approved_by: None,
            rejection: None,
        };
        let with_approval = |reason, ApprovedBy { approved_by, .. }, wait: String| Self {
            message: format!(
                "Plan {} ({}) is approved by {approved_by}, and {wait}.",
                saved.id, saved.changes
            ),
            approved_by: Some(approved_by),
            ..state(reason, String::new())
        };
        let plan = format!("Plan {} ({})", saved.id, saved.changes);
        let policy = seen.policy.as_ref().ok();
        match policy.map(|policy| ApplyDecision::of_stored(seen, status, policy, saved, now)) {
            Some(ApplyDecision::Denied) => {
                let rules = findings(saved, Effect::Deny).unwrap_or_default();
                let remedy = match saved.findings.iter().any(|it| it.is_about_mocks()) {
                    _ if seen.is_deleted() => ORPHAN,
                    true => "Apply those units, or take the mocks out of this one's inputs",
                    false => "Change the module or the rule",
                };
                state(Reason::PlanDenied, format!("{plan} is denied by {rules}. {remedy}."))
            }
            Some(ApplyDecision::Rejected(rejection)) => {
                let (Objection { user, reason }, withdraw) =
                    (&rejection, seen.command("withdraw", &[]));
                let message = format!(
                    "{plan} is rejected by {user}: {}. Change the module, or ask them to run `{withdraw}`.",
                    reason.trim_end_matches('.')
                );
                Self { rejection: Some(rejection), ..state(Reason::PlanRejected, message) }
            }
            Some(ApplyDecision::Go(approval) | ApplyDecision::Closed(_, approval))
                if seen.is_suspended() =>
            {
                let [resume, withdraw] = ["resume", "withdraw"].map(|it| seen.command(it, &[]));
                let mut wait = format!("is applied after `{resume}`");
                if is_withdrawable(&approval.approved_by) {
                    wait += &format!(". `{withdraw}` takes the approval back");
                }
                with_approval(Reason::Suspended, approval, wait)
            }
            Some(ApplyDecision::Closed(Closure { by, until, opens }, approval)) => {
                let how_long = if opens { "until" } else { "beyond" };
                let wait = format!("waits {how_long} {until}, because of the windows of {by}");
                Self {
                    not_before: opens.then_some(until),
                    ..with_approval(Reason::OutsideWindow, approval, wait)
                }
            }
            Some(ApplyDecision::Go(approval)) => {
                with_approval(Reason::Progressing, approval, "is about to be applied".to_owned())
            }
            _ if policy.is_some_and(|policy| policy.approval == ApprovalMode::PlanOnly) => {
                state(Reason::PlannedWithChanges, PLAN_ONLY.to_owned())
            }
            _ => state(
                Reason::PlannedWithChanges,
                format!("{plan} awaits approval{}", how_to_approve(seen, status, saved)),
            ),
        }
    }
}

fn findings(saved: &SavedPlan, effect: Effect) -> Option<String> {
    describe(&saved.findings, effect).map(|text| shorten(&text, MAX_FINDINGS_BYTES))
}

fn how_to_approve(seen: &Observed, status: &TerraformStatus, saved: &SavedPlan) -> String {
    let (id, approve) = (&saved.id, seen.command("approve", &[]));
    let either = format!("Run `{approve}`, or set the annotation {APPROVE_PLAN} to \"{id}\".");
    let own_holds = remaining_holds(status);
    let quorum = seen.policy.iter().flat_map(|policy| tallies(seen, policy, saved));
    let quorum =
        shorten(&Vec::from_iter(quorum.map(|it| it.to_string())).join(". "), MAX_FINDINGS_BYTES);
    let mut text = match findings(saved, Effect::Hold) {
        holds if !quorum.is_empty() => {
            let held = holds.map(|it| format!(", held by {it}")).unwrap_or_default();
            format!("{held}. {quorum}. Run `{approve}`; no edit of this object approves it.")
        }
        Some(holds)
            if saved.findings.iter().any(|it| it.effect == Effect::Hold && it.policy.is_some()) =>
        {
            format!(", held by {holds}. Run `{approve}`; no edit of this object approves it.")
        }
        Some(holds) => format!(", held by {holds}. {either}"),
        None if !own_holds.is_empty() => format!(". {either}"),
        None if seen.policy.as_ref().is_ok_and(|policy| policy.is_held) => {
            let since = if seen.annotation(RESTORED_FROM).is_some() {
                "its restore"
            } else {
                "tofu-controller"
            };
            format!(", as the first change since {since}. {either}")
        }
        None => format!(". Set spec.approvePlan to \"{id}\", or run `{approve}`."),
    };
    for hold in own_holds {
        text += &format!(" A person must read it, because {}.", hold.message);
        if hold.reason == HoldReason::ApplyCutOff {
            text += &format!(" `{}` lists what is in doubt.", seen.command("recover", &[]));
        }
    }
    if seen.is_deleted() {
        text += &format!(" {ORPHAN}.");
    }
    if let Some(latest) = &seen.deferred {
        text += &format!(
            " It is of {}; {latest} is planned after it, or by `{}`.",
            saved.revision,
            seen.command("replan", &[])
        );
    }
    if let Some(why) = &seen.approvals.problem {
        text += &format!(" Its Approval does not count: {why}.");
    }
    if saved.source_digest.is_none() {
        text += " Its source is too large to store, and will be fetched again for the apply.";
    }
    text
}
