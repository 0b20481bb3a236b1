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
/// The fractions of its multiples lie evenly between 0 and 1.
const GOLDEN_STEP: f64 = 0.618;
/// Each restart puts an overdue check off again, so a long interval must not be its wait.
const LONGEST_CATCH_UP: Duration = Duration::from_hours(24);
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
    /// Where in each interval the object's checks come, from 0 to 1. It is derived from its UID.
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

    /// When the next check is due, after a run that ended at `finished`.
    ///
    /// Each object has its own moment in every interval, so those that ran together are not checked
    /// together. It takes the one that is nearest to an interval after its run.
    pub fn check_after(&self, finished: Timestamp, interval: Duration) -> Timestamp {
        let (earliest, moment) = (finished + interval / 2, interval.mul_f64(self.spread));
        let wait = (moment.as_nanos() as i128 - earliest.as_nanosecond())
            .rem_euclid(interval.as_nanos().max(1) as i128);
        let due = earliest + Duration::from_nanos_u128(wait.unsigned_abs());
        // One that fell due before this manager began waits as long again, so a short outage
        // delays little, and a long one's checks take a whole interval, or a day.
        let window = interval.min(LONGEST_CATCH_UP);
        match Duration::try_from(self.manager_began.duration_since(due)) {
            Ok(late) if late < window => self.manager_began + late,
            // The order differs from one interval to the next. Otherwise a manager that stops every
            // night would never reach some objects.
            Ok(_) => {
                let round = self.manager_began.as_duration().as_secs_f64() / window.as_secs_f64();
                let place = (self.spread + round.floor() * GOLDEN_STEP).rem_euclid(1.0);
                self.manager_began + window.mul_f64(place)
            }
            Err(_) => due,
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
    fn checks_are_an_interval_apart_and_a_short_outage_delays_them_little() {
        let minute = |count: u32| Timestamp::UNIX_EPOCH + Duration::from_mins(1) * count;
        for (spread, finished, began, due) in [
            (0.25, 17, 0, 75),
            (0.25, 44, 0, 75),
            (0.25, 46, 0, 135),
            (0.75, 17, 0, 105),
            (0.25, 17, 74, 75),
            (0.25, 17, 76, 77),
        ] {
            let policy =
                Policy { spread, manager_began: minute(began), ..policy(json!({})).unwrap() };
            assert_eq!(policy.check_after(minute(finished), Duration::from_hours(1)), minute(due));
        }
    }

    #[test]
    fn objects_that_ran_together_are_checked_evenly_over_their_interval_also_after_any_outage() {
        const OBJECTS: usize = 2400;
        let (ran, hour) = (Timestamp::from_second(1_800_000_000).unwrap(), Duration::from_hours(1));
        let runner = crate::settings::ProcessSettings {
            program: "nigari".into(),
            engine: None,
            kubeconfig: None,
            lifeline: None,
        };
        let settings = Settings::local("data".into(), runner);
        for outage in [0, 13, 24, 36, 48, 1000] {
            let (began, mut by_hour) = (ran + hour * outage, [0; 37]);
            for number in 0..OBJECTS {
                let uid = nigari_base::digest::sha256(&number.to_be_bytes());
                let spec = json!({ "interval": "24h", "git": { "url": "https://example.com/a" } });
                let object = json!({ "metadata": { "uid": uid }, "spec": spec });
                let policy = Policy::of(&serde_json::from_value(object).unwrap(), &settings, began);
                let due = policy.unwrap().check_after(ran, hour * 24);
                by_hour[usize::try_from(due.duration_since(began).as_hours()).unwrap()] += 1;
            }
            // After an outage, those that it has delayed come on top of those that are on time.
            let most = OBJECTS / 24 * if outage % 1000 == 0 { 13 } else { 25 } / 10;
            assert!(by_hour.iter().all(|count| *count <= most), "{outage} hours: {by_hour:?}");
        }
    }

    #[test]
    fn a_manager_that_runs_for_ten_hours_a_day_reaches_every_check_within_days_of_its_time() {
        let (ran, day) = (Timestamp::UNIX_EPOCH, Duration::from_hours(24));
        for (days, percent) in
            [1, 7, 30].into_iter().flat_map(|days| (0..100).map(move |it| (days, it)))
        {
            let spread = f64::from(percent) / 100.0;
            let is_reached =
                (1..=days * 3 / 2 + 7).map(|number| ran + day * number).any(|manager_began| {
                    let policy = Policy { spread, manager_began, ..policy(json!({})).unwrap() };
                    policy.check_after(ran, day * days) < manager_began + Duration::from_hours(10)
                });
            assert!(is_reached, "{spread} of {days} days");
        }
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
