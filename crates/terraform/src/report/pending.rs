//! What a pending plan waits for, in words.

use jiff::Timestamp;
use nigari_api::{
    guard::{Effect, describe},
    names::APPROVE_PLAN,
    terraform::SavedPlan,
};
use nigari_guard::Closure;
use nigari_operator::shorten;

use crate::{
    decide::{Clearance, ORPHAN},
    observe::{Approval, Observed},
    problem::reason,
};

/// tfctl compares this text.
const PLAN_ONLY: &str = "Plan generated: This object is in the plan only mode.";
const MAX_FINDINGS_BYTES: usize = 2000;

pub(super) struct Standing {
    pub reason: &'static str,
    pub message: String,
    pub not_before: Option<Timestamp>,
}

impl Standing {
    pub fn of(seen: &Observed, saved: &SavedPlan, now: Timestamp) -> Self {
        let standing = |reason, message| Self { reason, message, not_before: None };
        let plan = format!("Plan {} ({})", saved.id, saved.changes);
        let policy = seen.policy.as_ref().ok();
        match policy.map(|policy| Clearance::of_stored(seen, policy, saved, now)) {
            Some(Clearance::Denied) => {
                let rules = found(saved, Effect::Deny).unwrap_or_default();
                let remedy =
                    if seen.is_deleted() { ORPHAN } else { "Change the module or the rule" };
                standing(reason::PLAN_DENIED, format!("{plan} is denied by {rules}. {remedy}."))
            }
            Some(Clearance::Closed(Closure { by, until, opens: true })) => Self {
                not_before: Some(until),
                ..standing(
                    reason::OUTSIDE_WINDOW,
                    format!("{plan} waits until {until}, because of the windows of {by}."),
                )
            },
            Some(Clearance::Closed(Closure { by, until, .. })) => standing(
                reason::OUTSIDE_WINDOW,
                format!("{plan} waits beyond {until}, because of the windows of {by}."),
            ),
            _ if policy.is_some_and(|policy| policy.approval == Approval::PlanOnly) => {
                standing(reason::PLANNED_WITH_CHANGES, PLAN_ONLY.to_owned())
            }
            _ => standing(
                reason::PLANNED_WITH_CHANGES,
                format!("{plan} awaits approval{}", how(seen, saved)),
            ),
        }
    }
}

fn found(saved: &SavedPlan, effect: Effect) -> Option<String> {
    describe(&saved.findings, effect).map(|text| shorten(&text, MAX_FINDINGS_BYTES))
}

fn how(seen: &Observed, saved: &SavedPlan) -> String {
    let id = &saved.id;
    let either = format!("Run `nigari approve`, or set the annotation {APPROVE_PLAN} to \"{id}\".");
    let mut text = match found(saved, Effect::Hold) {
        Some(holds)
            if saved.findings.iter().any(|it| it.effect == Effect::Hold && it.policy.is_some()) =>
        {
            format!(", held by {holds}. Run `nigari approve`; no edit of this object approves it.")
        }
        Some(holds) => format!(", held by {holds}. {either}"),
        None if seen.policy.as_ref().is_ok_and(|policy| policy.is_held) => {
            format!(", as the first change since tofu-controller. {either}")
        }
        None => format!(". Set spec.approvePlan to \"{id}\"."),
    };
    if let Some(Err(why)) = &seen.approver {
        text += &format!(" Its Approval does not count: {why}.");
    }
    if saved.source_digest.is_none() {
        text += " Its source is too large to store, and will be fetched again for the apply.";
    }
    text
}
