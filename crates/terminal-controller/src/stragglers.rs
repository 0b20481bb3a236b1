//! Stragglers: creates that got no answer, and may still take effect after the Terminal's removal.

use std::sync::atomic::{AtomicBool, Ordering};

use jiff::{SignedDuration, Timestamp};
use nigari_kube_ext::garden::failure::Failure;
use serde::{Deserialize, Serialize};

/// An API server ends a request within a minute of receiving it. This also exceeds the usual
/// lifetime of the request's token, so one that a proxy has delayed for longer is refused.
const LATEST_ARRIVAL: SignedDuration = SignedDuration::from_hours(2);

/// Whether an object may still appear for a Terminal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stragglers {
    /// The task recorded nothing, and may have stopped with requests in flight.
    #[default]
    Unknown,
    Until(Timestamp),
    None,
}

impl Stragglers {
    /// For requests that were sent at any time before `now`.
    pub fn sent_before(now: Timestamp) -> Self {
        Self::Until(now.checked_add(LATEST_ARRIVAL).unwrap_or(Timestamp::MAX))
    }

    /// What remains to be expected after a removal that begins at `now`.
    pub fn after(self, now: Timestamp) -> Self {
        match self {
            Self::Unknown => Self::sent_before(now),
            Self::Until(end) if now < end => self,
            _ => Self::None,
        }
    }
}

/// Notes whether any create of one pass has ended without a clear answer.
#[derive(Default)]
pub struct Unanswered(AtomicBool);

impl Unanswered {
    /// Records whether `outcome` is unclear, and returns it unchanged.
    pub fn note<T>(&self, outcome: Result<T, Failure>) -> Result<T, Failure> {
        let is_clear = match &outcome {
            Ok(_) => true,
            Err(Failure::Refused { status, .. }) => (400..500).contains(&status.code),
            Err(_) => false,
        };
        self.0.fetch_or(!is_clear, Ordering::Relaxed);
        outcome
    }

    pub fn is_any(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_removal_after_the_latest_arrival_is_the_last() {
        let at = |minutes| Timestamp::UNIX_EPOCH + SignedDuration::from_mins(minutes);
        let expected = Stragglers::Unknown.after(at(0));
        assert_eq!(expected.after(at(119)), Stragglers::Until(at(120)));
        assert_eq!(expected.after(at(120)), Stragglers::None);
        assert_eq!(Stragglers::None.after(at(0)), Stragglers::None);
    }
}
