//! Where a request stands. It follows from the spec and the clock, so no manager need be running
//! for a grant to end.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{api::authentication::v1::UserInfo, apimachinery::pkg::apis::meta::v1::Time};

use super::{AccessRequest, AccessRequestSpec, AccessRequestStatus, Decision, Phase, Verdict};
use crate::{go_duration, terminal::text};

/// How long a request waits for its approvals.
pub const PENDING_LIMIT: Duration = Duration::from_hours(24);

impl Phase {
    /// Whether it can never be granted again.
    pub fn is_over(self) -> bool {
        !matches!(self, Self::Pending | Self::Granted)
    }
}

impl AccessRequestStatus {
    /// A request that has ended for this reason, without anybody's decision.
    pub fn void(why: impl Into<String>) -> Self {
        Self { phase: Phase::Revoked, message: why.into(), until: None }
    }
}

impl AccessRequestSpec {
    /// Who asks for what, and why.
    pub fn plea(&self) -> String {
        format!(
            "{} asks for {} for {}: {}",
            text(&self.requester),
            self.wish(),
            self.duration,
            self.reason
        )
    }

    /// The decisions that approve it.
    pub fn approvals(&self) -> impl Iterator<Item = &Decision> {
        self.decisions.iter().filter(|it| it.verdict == Verdict::Approve)
    }

    /// The names of those who have approved it.
    pub fn approvers(&self) -> Vec<String> {
        self.approvals().filter_map(|it| it.by.clone()).collect()
    }
}

impl AccessRequest {
    /// Where it stands at `now`. Status can end a request, and never prolongs one.
    pub fn standing(&self, now: Timestamp) -> AccessRequestStatus {
        let spec = &self.spec;
        if let Some(ended) = self.status.clone().filter(|it| it.phase.is_over()) {
            return ended;
        }
        // A finalizer of its owner's must not keep it alive.
        if self.metadata.deletion_timestamp.is_some() {
            return AccessRequestStatus::void("It has been deleted");
        }
        let Some((terms, duration)) = spec.terms.as_ref().zip(go_duration(&spec.duration)) else {
            return AccessRequestStatus::void("It was made while admission was not in place");
        };
        if let Some(last) = spec.decisions.iter().find(|it| it.verdict != Verdict::Approve) {
            let phase = if last.verdict == Verdict::Deny { Phase::Denied } else { Phase::Revoked };
            let why = last.reason.as_ref().map(|it| format!(": {it}")).unwrap_or_default();
            let message = format!("{phase:?} by {}{why}", text(&last.by));
            return AccessRequestStatus { phase, message, until: None };
        }
        let deciding = spec.approvals().nth(usize::from(terms.approvals).saturating_sub(1));
        let after = |start: &Time, span: Duration| start.0.checked_add(span).unwrap_or(start.0);
        let (phase, until, message, lapse) = match deciding.and_then(|it| it.at.as_ref()) {
            Some(at) => {
                let message = format!("Approved by {}", spec.approvers().join(", "));
                (Phase::Granted, after(at, duration), message, "Its time has ended")
            }
            None => {
                let message = format!(
                    "It has {} of {} approvals. Approvers: {}",
                    spec.approvals().count(),
                    terms.approvals,
                    terms.approvers.in_words().join(", ")
                );
                let until = after(&terms.asked_at, PENDING_LIMIT);
                (Phase::Pending, until, message, "It was not approved within a day")
            }
        };
        let (phase, message) =
            if now < until { (phase, message) } else { (Phase::Expired, lapse.to_owned()) };
        AccessRequestStatus { phase, message, until: Some(Time(until)) }
    }

    /// The command that approves it.
    pub fn approval_command(&self) -> String {
        format!(
            "nigari access approve -n {} {}",
            text(&self.metadata.namespace),
            text(&self.metadata.name)
        )
    }

    /// Whether it waits for this person's approval.
    pub fn waits_for(&self, user: &UserInfo, now: Timestamp) -> bool {
        let spec = &self.spec;
        self.standing(now).phase == Phase::Pending
            && spec.requester != user.username
            && spec.approvals().all(|it| it.by != user.username)
            && spec.terms.as_ref().is_some_and(|terms| terms.approvers.include(user))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn minute(minute: i64) -> Timestamp {
        Timestamp::from_second(minute * 60).unwrap()
    }

    fn request(decisions: &[(&str, &str, i64)]) -> AccessRequest {
        let decision = |(verdict, by, at): &(&str, &str, i64)| json!({ "verdict": verdict, "by": by, "at": minute(*at) });
        let terms = json!({
            "askedAt": minute(0), "approvers": { "groups": ["leads"] }, "approvals": 2,
            "requireWatcher": false, "image": "i", "host": {}, "target": {},
        });
        let spec = json!({
            "roles": ["admin"], "duration": "1h", "reason": "r", "requester": "ann", "terms": terms,
            "decisions": Vec::from_iter(decisions.iter().map(decision)),
        });
        AccessRequest::new("a", serde_json::from_value(spec).unwrap())
    }

    #[test]
    fn a_grant_runs_from_the_last_approval_that_it_needs_until_its_time_or_a_revocation() {
        let (one, two) = (("Approve", "bob", 5), ("Approve", "cy", 10));
        for (decisions, at, phase) in [
            (vec![one], 6, Phase::Pending),
            (vec![one], 24 * 60, Phase::Expired),
            (vec![one, ("Deny", "cy", 6)], 7, Phase::Denied),
            (vec![one, two], 69, Phase::Granted),
            (vec![one, two], 70, Phase::Expired),
            (vec![one, two, ("Approve", "di", 60)], 70, Phase::Expired),
            (vec![one, two, ("Revoke", "ann", 20)], 21, Phase::Revoked),
        ] {
            assert_eq!(request(&decisions).standing(minute(at)).phase, phase, "{decisions:?}");
        }
    }

    #[test]
    fn a_forged_status_grants_nothing() {
        let mut request = request(&[]);
        let until = Some(Time(minute(1000)));
        request.status =
            Some(AccessRequestStatus { phase: Phase::Granted, message: String::new(), until });
        assert_eq!(request.standing(minute(1)).phase, Phase::Pending);
    }
}
