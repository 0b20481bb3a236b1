//! The parts of a spec that say when to run and who approves.

use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use nigari_api::{
    Reason, Terraform,
    names::APPROVE_PLAN,
    run::OneOff,
    terraform::{
        RecurringDrift, RetryStrategy, TerraformSpec, TerraformStatus, check_fields, spec_duration,
    },
};
use nigari_kube_ext::problem::Problem;

use super::{
    guards::BoundGuards,
    validate,
    validate::{pod_only_fields, refuse_fields},
};
use crate::settings::{AdoptionHold, Settings};

const DEFAULT_RETRY: Duration = Duration::from_secs(15);
const DEFAULT_MAX_RETRY: Duration = Duration::from_hours(24);
const DEFAULT_GIT_POLL: Duration = Duration::from_mins(1);
const LONGEST_STRETCH: Duration = Duration::from_hours(24);
/// The longest extra delay of an object's checks, as a fraction of its interval.
const JITTER: f64 = 0.1;
/// Checks that fell due while no manager ran are spread over this time.
const CATCH_UP: Duration = Duration::from_mins(10);
const SHORTEST_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ApprovalMode {
    /// Only the plan with this id, if any.
    Manual(String),
    Auto,
    /// `planOnly`: plans are stored, and nothing approves them.
    PlanOnly,
    /// `approvePlan: disable`: changes are reported as drift.
    DriftOnly,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Policy {
    pub approval: ApprovalMode,
    /// `None` for an interval of zero, which turns periodic runs off.
    pub interval: Option<Duration>,
    pub git_poll: Duration,
    pub retry_interval: Duration,
    /// Set under exponential backoff.
    backoff_cap: Option<Duration>,
    pub retry_limit: Option<i64>,
    /// The time after which retries that have run out start over.
    pub resume_after: Option<Duration>,
    /// Whether `auto` has become manual, because the object was adopted.
    pub is_held: bool,
    pub adoption_hold: AdoptionHold,
    /// `None` where break-glass sessions are not allowed.
    pub session_ttl: Option<Duration>,
    pub one_off: Option<OneOff>,
    pub lock_wait: Duration,
    pub guards: BoundGuards,
    /// The object's share of jitter, from 0 to 1. It is derived from its UID.
    spread: f64,
    manager_began: Timestamp,
}

impl Policy {
    pub fn of(
        object: &Terraform,
        settings: &Settings,
        manager_began: Timestamp,
    ) -> Result<Self, Problem> {
        if object.metadata.namespace.as_ref() == Some(&settings.trust_namespace) {
            let message = "This namespace holds the certificate authority, \
                           so nothing may run in it; move the object";
            return Err(Problem::permanent(Reason::AccessDenied, message));
        }
        if settings.process().is_some() {
            refuse_fields(
                &pod_only_fields(&object.spec),
                "Runner processes cannot honour",
                "use --runner-mode pod",
            )?;
        }
        let behaviour = &settings.behaviour;
        let mut policy = Self {
            adoption_hold: behaviour.adoption_hold,
            session_ttl: behaviour.session_ttl,
            one_off: validate::one_off(object)?,
            // A UID begins with random digits.
            spread: object
                .uid()
                .and_then(|uid| u16::from_str_radix(uid.get(..4)?, 16).ok())
                .map_or(0.0, |number| f64::from(number) / f64::from(u16::MAX)),
            manager_began,
            ..Self::of_spec(&object.spec)?
        };
        let is_adopted =
            object.status.as_ref().is_some_and(|it| it.adopted == Some(true) || is_inherited(it));
        if is_adopted
            && policy.approval == ApprovalMode::Auto
            && policy.adoption_hold != AdoptionHold::None
        {
            policy.is_held = true;
            policy.approval = ApprovalMode::Manual(
                object.annotations().get(APPROVE_PLAN).cloned().unwrap_or_default(),
            );
        }
        Ok(policy)
    }

    pub fn of_spec(spec: &TerraformSpec) -> Result<Self, Problem> {
        check_fields(spec)?;
        let lock_wait = spec.tfstate.as_ref().and_then(|state| state.lock_timeout.as_ref());
        let optional = |field: &str, text: &Option<String>, default: Duration| {
            text.as_ref()
                .map_or(Ok(default), |text| spec_duration(field, text))
                .map(|wait| wait.max(SHORTEST_WAIT))
        };
        let interval = spec_duration("interval", &spec.interval)?;
        let interval = (!interval.is_zero()).then(|| interval.max(SHORTEST_WAIT));
        let resumes =
            spec.remediation.as_ref().is_some_and(|it| it.resume_at_interval == Some(true));
        let cap = optional("maxRetryInterval", &spec.max_retry_interval, DEFAULT_MAX_RETRY)?;
        let git_interval = spec.git.as_ref().and_then(|git| git.interval.clone());
        Ok(Self {
            approval: match spec.approve_plan.as_deref().unwrap_or_default() {
                _ if spec.pull_request_commit().is_some() => ApprovalMode::PlanOnly,
                "disable" => ApprovalMode::DriftOnly,
                _ if spec.plan_only == Some(true) => ApprovalMode::PlanOnly,
                _ if spec.force == Some(true) => ApprovalMode::Auto,
                "auto" => ApprovalMode::Auto,
                id => ApprovalMode::Manual(id.to_owned()),
            },
            interval,
            git_poll: optional("git.interval", &git_interval, DEFAULT_GIT_POLL)?,
            retry_interval: optional("retryInterval", &spec.retry_interval, DEFAULT_RETRY)?,
            backoff_cap: (spec.retry_strategy == Some(RetryStrategy::ExponentialBackoff))
                .then_some(cap),
            retry_limit: spec
                .remediation
                .as_ref()
                .and_then(|limits| limits.retries)
                .filter(|retries| *retries >= 0),
            resume_after: interval.filter(|_| resumes),
            guards: BoundGuards::default(),
            is_held: false,
            adoption_hold: AdoptionHold::None,
            session_ttl: None,
            one_off: None,
            spread: 0.0,
            manager_began: Timestamp::MIN,
            lock_wait: lock_wait
                .map_or(Ok(Duration::ZERO), |text| spec_duration("tfstate.lockTimeout", text))?,
        })
    }

    pub fn guarded_by(self, guards: BoundGuards) -> Self {
        Self { guards, ..self }
    }

    /// Whether the spec approves a plan that no guard holds.
    pub fn approves(&self, plan: &str) -> bool {
        match &self.approval {
            ApprovalMode::Auto => true,
            ApprovalMode::Manual(id) => id == plan,
            ApprovalMode::PlanOnly | ApprovalMode::DriftOnly => false,
        }
    }

    /// The time to the next check, which doubles with each apply of the same drift.
    pub fn interval_after(&self, drift: Option<&RecurringDrift>) -> Option<Duration> {
        let repeats = drift.map_or(0, |drift| drift.applies - 1).clamp(0, 32) as u32;
        let stretched = |interval: Duration| interval.saturating_mul(2u32.saturating_pow(repeats));
        self.interval.map(|interval| stretched(interval).min(interval.max(LONGEST_STRETCH)))
    }

    /// When the next check is due, with jitter, after a run that ended at `finished`.
    pub fn check_after(&self, finished: Timestamp, interval: Duration) -> Timestamp {
        let due = finished + interval.mul_f64(1.0 + JITTER * self.spread);
        if due < self.manager_began {
            self.manager_began + interval.min(CATCH_UP).mul_f64(self.spread)
        } else {
            due
        }
    }

    pub fn wait_after(&self, failures: i64) -> Duration {
        let factor = 2u32.saturating_pow(failures.clamp(0, 32) as u32);
        self.backoff_cap
            .map_or(self.retry_interval, |cap| self.retry_interval.saturating_mul(factor).min(cap))
    }
}

/// Whether tofu-controller has worked on the object, and Nigari not yet.
pub(crate) fn is_inherited(status: &TerraformStatus) -> bool {
    let traces = [
        &status.last_attempted_revision,
        &status.last_planned_revision,
        &status.last_applied_revision,
    ];
    status.last_run.is_none()
        && status.active_run.is_none()
        && traces.iter().any(|trace| trace.is_some())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn policy(mut spec: Value) -> Result<Policy, Problem> {
        spec.as_object_mut().unwrap().entry("interval").or_insert("1h".into());
        Policy::of_spec(&serde_json::from_value(spec).unwrap())
    }

    #[test]
    fn a_bad_duration_is_named_with_its_field() {
        for text in ["", "5", "1d", "-1m", "5 m", "99999999999h"] {
            let problem = policy(json!({ "retryInterval": text })).unwrap_err();
            assert!(
                problem.permanent
                    && problem.message.starts_with(&format!("spec.retryInterval is {text:?}"))
            );
        }
    }

    #[test]
    fn backoff_doubles_up_to_its_cap_and_never_overflows() {
        let policy =
            policy(json!({ "retryStrategy": "ExponentialBackoff", "maxRetryInterval": "1h" }))
                .unwrap();
        assert_eq!(
            [1, 2, 30, i64::MAX].map(|failures| policy.wait_after(failures).as_secs()),
            [30, 60, 3600, 3600]
        );
    }

    #[test]
    fn checks_are_jittered_and_those_that_a_restart_finds_overdue_are_spread_out() {
        let (start, hour) = (Timestamp::UNIX_EPOCH, Duration::from_hours(1));
        let minute = |spread, began_after: u32| {
            let policy = Policy {
                spread,
                manager_began: start + hour * began_after,
                ..policy(json!({})).unwrap()
            };
            policy.check_after(start, hour).as_second() / 60
        };
        assert_eq!([0.0, 0.5, 1.0].map(|spread| minute(spread, 0)), [60, 63, 66]);
        assert_eq!([0.0, 0.5, 1.0].map(|spread| minute(spread, 2)), [120, 125, 130]);
    }

    #[test]
    fn only_the_exact_id_approves_and_plan_only_wins() {
        assert!(
            !policy(json!({ "approvePlan": "plan-main" }))
                .unwrap()
                .approves("plan-main-b8e362c206")
        );
        assert!(
            !policy(json!({ "approvePlan": "auto", "planOnly": true }))
                .unwrap()
                .approves("plan-main-b8e362c206")
        );
    }

    #[test]
    fn force_approves_unless_the_object_never_applies() {
        let approval = |spec| policy(spec).unwrap().approval;
        assert_eq!(approval(json!({ "force": true })), ApprovalMode::Auto);
        assert_eq!(approval(json!({ "force": true, "planOnly": true })), ApprovalMode::PlanOnly);
        assert_eq!(
            approval(json!({ "force": true, "approvePlan": "disable" })),
            ApprovalMode::DriftOnly
        );
    }

    #[test]
    fn a_name_cannot_lead_into_another_namespace() {
        let from = json!([{ "kind": "Secret", "name": "../../other/secrets/key" }]);
        assert!(
            policy(json!({ "varsFrom": from }))
                .unwrap_err()
                .message
                .starts_with("spec.varsFrom[].name is")
        );
    }
}
