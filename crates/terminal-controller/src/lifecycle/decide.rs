//! Every choice about a Terminal, as functions of what was seen. A heartbeat changes none of them.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use nigari_api::{
    Reason,
    terminal::{FINALIZER, Terminal},
};
use nigari_kube_ext::garden::failure::Failure;

use crate::backoff::backoff;

/// How long a deleted Terminal keeps its finalizer while its Shoot is hibernated.
const HIBERNATION_HOLD: SignedDuration = SignedDuration::from_hours(1);
const LONGEST_REST: Duration = Duration::from_hours(1);

/// What the task has done so far. A new manager starts with none, and so with a full pass.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// When the present kind of work is next due. `None` means now.
    pub due: Option<Timestamp>,
    pub removing: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    Provision,
    Remove,
    Rest(Duration),
}

pub fn decide(terminal: &Terminal, progress: Progress, now: Timestamp) -> Step {
    let is_ending = terminal.metadata.deletion_timestamp.is_some();
    let is_held = terminal.metadata.finalizers.iter().flatten().any(|name| name == FINALIZER);
    let left = progress.due.and_then(|due| Duration::try_from(due.duration_since(now)).ok());
    match left.filter(|left| !left.is_zero() && progress.removing == is_ending) {
        Some(left) => Step::Rest(left),
        None if !is_ending => Step::Provision,
        // Remove once even without our finalizer: it may have been taken off early, while another
        // keeps the object.
        None if is_held || !progress.removing => Step::Remove,
        None => Step::Rest(LONGEST_REST),
    }
}

/// What is known of a Terminal that has not been accepted yet.
#[derive(Clone, Copy, Debug)]
pub struct AcceptanceFacts {
    pub was_admitted: bool,
    /// How many Terminals of its user are ahead of it, and that user's limit.
    pub rivals: Option<(usize, usize)>,
}

/// What to do after trying to create a Terminal's objects.
#[derive(Debug, PartialEq)]
pub enum AfterProvision {
    /// Watch its pod, and check its objects again after this time.
    Watch(Duration),
    /// Delete the Terminal, for this reason.
    Delete(String),
    /// Wait until its Shoot wakes.
    AwaitShoot(Failure),
    Retry(String),
}

/// What to do after trying to remove a Terminal's objects, once the ledger records what is left.
#[derive(Debug, PartialEq)]
pub enum AfterRemoval {
    /// Keep the finalizer until these Shoots wake, and look again after this time.
    AwaitShoots(Vec<Failure>, Duration),
    /// Remove the finalizer, and announce this.
    Release(Reason, String),
}

/// Why the Terminal is refused, if it is.
pub fn objection(acceptance_facts: AcceptanceFacts) -> Option<String> {
    match acceptance_facts {
        AcceptanceFacts { was_admitted: false, .. } => {
            Some("it was created while the admission webhooks were not in place".to_owned())
        }
        AcceptanceFacts { rivals: Some((ahead, limit)), .. } if ahead >= limit => {
            Some(format!("policy.maxTerminalsPerUser is {limit}"))
        }
        _ => None,
    }
}

/// A successful `outcome` holds the lifetime of the token, if one was issued.
pub fn after_provision(
    outcome: Result<Option<Duration>, Failure>,
    resync: Duration,
) -> AfterProvision {
    match outcome {
        Ok(token_life) => AfterProvision::Watch(rest_after_success(resync, token_life)),
        Err(gone @ Failure::CredentialGone(_)) => AfterProvision::Delete(gone.to_string()),
        Err(sleeping @ Failure::Hibernated(_)) => AfterProvision::AwaitShoot(sleeping),
        Err(failure) => AfterProvision::Retry(failure.to_string()),
    }
}

/// `obstacle` is `failures` in words.
pub fn after_removal(
    terminal: &Terminal,
    mut failures: Vec<Failure>,
    obstacle: &str,
    now: Timestamp,
) -> AfterRemoval {
    if let Some(until) = hold(terminal, &failures, now) {
        failures.retain(|it| matches!(it, Failure::Hibernated(_)));
        let left = until.duration_since(now).unsigned_abs();
        AfterRemoval::AwaitShoots(failures, left.min(backoff(u32::MAX)))
    } else if failures.is_empty() {
        AfterRemoval::Release(Reason::Deleted, "Every object is removed".to_owned())
    } else {
        let message = format!("What is left will be removed later: {obstacle}");
        AfterRemoval::Release(Reason::DeleteError, message)
    }
}

/// Until when the finalizer is kept for a hibernated Shoot, if it is.
fn hold(terminal: &Terminal, failures: &[Failure], now: Timestamp) -> Option<Timestamp> {
    let until =
        terminal.metadata.deletion_timestamp.as_ref()?.0.checked_add(HIBERNATION_HOLD).ok()?;
    let sleeps = failures.iter().any(|failure| matches!(failure, Failure::Hibernated(_)));
    (sleeps && now < until).then_some(until)
}

/// Renews a token at half its lifetime, which leaves the kubelet time to deliver the new one.
fn rest_after_success(resync: Duration, token_life: Option<Duration>) -> Duration {
    token_life.map_or(resync, |life| resync.min((life / 2).max(Duration::from_secs(10))))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::*;

    #[test]
    fn only_an_admitted_terminal_within_its_users_limit_is_accepted() {
        for (was_admitted, rivals, objection_has) in [
            (true, None, None),
            (true, Some((1, 2)), None),
            (true, Some((2, 2)), Some("maxTerminalsPerUser is 2")),
            (false, None, Some("admission webhooks")),
        ] {
            let found = objection(AcceptanceFacts { was_admitted, rivals });
            assert_eq!(found.is_some(), objection_has.is_some(), "{found:?}");
            assert!(found.unwrap_or_default().contains(objection_has.unwrap_or_default()));
        }
    }

    #[test]
    fn only_a_credential_that_is_gone_deletes_the_terminal() {
        let (hour, minute) = (Duration::from_hours(1), Duration::from_mins(1));
        let gone = Failure::CredentialGone("Secret a/b".into());
        for (outcome, next) in [
            (Ok(None), AfterProvision::Watch(hour)),
            (Ok(Some(2 * minute)), AfterProvision::Watch(minute)),
            (Err(gone.clone()), AfterProvision::Delete(gone.to_string())),
            (Err(Failure::Other("down".into())), AfterProvision::Retry("down".into())),
        ] {
            assert_eq!(after_provision(outcome, hour), next);
        }
    }

    const START: Timestamp = Timestamp::UNIX_EPOCH;

    fn at(minutes: i64) -> Timestamp {
        START + SignedDuration::from_mins(minutes)
    }

    fn terminal(deleted: bool) -> Terminal {
        let mut terminal = Terminal::new("a", Default::default());
        terminal.metadata.finalizers = Some(vec![FINALIZER.to_owned()]);
        terminal.metadata.deletion_timestamp = deleted.then_some(Time(START));
        terminal
    }

    #[test]
    fn only_the_clock_and_deletion_end_a_rest() {
        let resting = Progress { due: Some(at(10)), removing: false };
        assert_eq!(decide(&terminal(false), resting, at(9)), Step::Rest(Duration::from_mins(1)));
        assert_eq!(decide(&terminal(false), resting, at(10)), Step::Provision);
        assert_eq!(decide(&terminal(true), resting, at(1)), Step::Remove);
    }

    #[test]
    fn only_a_sleeping_shoot_holds_the_finalizer_and_only_for_an_hour() {
        let sleeping = [Failure::Hibernated(Default::default())];
        assert_eq!(hold(&terminal(true), &sleeping, at(59)), Some(at(60)));
        assert_eq!(hold(&terminal(true), &sleeping, at(60)), None);
        assert_eq!(hold(&terminal(true), &[Failure::Other("down".into())], at(1)), None);
    }

    #[test]
    fn a_short_token_is_renewed_at_half_of_its_life() {
        let minutes = Duration::from_mins;
        assert_eq!(rest_after_success(minutes(10), Some(minutes(10))), minutes(5));
        assert_eq!(rest_after_success(minutes(10), Some(minutes(60))), minutes(10));
    }
}
