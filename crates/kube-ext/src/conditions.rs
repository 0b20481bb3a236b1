//! Editing a list of conditions so that an unchanged one stays identical, and costs no write.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

const MAX_MESSAGE_BYTES: usize = 20_000;

/// A list of conditions, as of one generation and moment.
pub struct Conditions<'a> {
    /// The list.
    pub list: &'a mut Vec<Condition>,
    /// The generation that new entries describe.
    pub generation: Option<i64>,
    /// The time of any transition.
    pub now: Timestamp,
}

impl Conditions<'_> {
    /// Sets a condition; `None` is Unknown. Its time moves only when its status does.
    pub fn set(&mut self, kind: &str, status: Option<bool>, reason: impl ToString, message: &str) {
        let status = status.map_or("Unknown", |holds| if holds { "True" } else { "False" });
        let unchanged = find(self.list, kind).filter(|old| old.status == status);
        let condition = Condition {
            type_: kind.to_owned(),
            status: status.to_owned(),
            reason: reason.to_string(),
            message: nigari_base::text::shorten(message, MAX_MESSAGE_BYTES),
            observed_generation: self.generation,
            last_transition_time: unchanged
                .map_or(whole_seconds(self.now), |old| old.last_transition_time.clone()),
        };
        match self.list.iter_mut().find(|old| old.type_ == kind) {
            Some(old) => *old = condition,
            None => self.list.push(condition),
        }
    }

    /// Removes a condition, if it is there.
    pub fn remove(&mut self, kind: &str) {
        self.list.retain(|condition| condition.type_ != kind);
    }
}

/// The condition of this type.
pub fn find<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == kind)
}

/// `moment` cut to whole seconds, as the API server stores it.
pub fn whole_seconds(moment: Timestamp) -> Time {
    Time(Timestamp::from_second(moment.as_second()).unwrap_or(moment))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_transition_time_moves_only_with_the_status() {
        let mut list = Vec::new();
        let mut set_at = |second, status, message| {
            let now = Timestamp::from_second(second).unwrap();
            Conditions { list: &mut list, generation: Some(1), now }
                .set("Ready", status, "Why", message);
            list[0].last_transition_time.0.as_second()
        };
        assert_eq!(
            [set_at(1, None, "a"), set_at(2, None, "b"), set_at(3, Some(true), "b")],
            [1, 1, 3]
        );
    }
}
