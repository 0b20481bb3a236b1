//! Change windows.

use std::time::Duration;

use croner::{
    Cron,
    parser::{CronParser, Seconds, Year},
};
use jiff::{Timestamp, tz::TimeZone};
use nigari_api::guard::{Window, WindowKind, origin};

use crate::Layer;

const SHORTEST: Duration = Duration::from_mins(1);
const LONGEST: Duration = Duration::from_hours(24 * 366);
/// A search for the next opening steps over no more windows than this.
const MAX_STEPS: usize = 2000;

/// The windows of every guard. An apply may begin only when each guard's are open.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Calendar(Vec<(String, Vec<Recurrence>)>);

/// Why no apply may begin.
#[derive(Clone, Debug, PartialEq)]
pub struct Closure {
    /// Where the guard that is closed now is written.
    pub by: String,
    /// Nothing opens before this.
    pub until: Timestamp,
    /// False if the search has given up there.
    pub opens: bool,
}

#[derive(Clone, Debug, PartialEq)]
struct Recurrence {
    kind: WindowKind,
    starts: Cron,
    duration: Duration,
    zone: TimeZone,
}

impl Calendar {
    /// The error names the window and the field.
    pub fn of(layers: &[Layer]) -> Result<Self, String> {
        let parse = |layer: &Layer| {
            let origin = origin(layer.policy.as_ref());
            let windows =
                layer.guard.windows.iter().flatten().enumerate().map(|(index, window)| {
                    Recurrence::of(window)
                        .map_err(|why| format!("In {origin}, windows[{index}].{why}"))
                });
            Result::from_iter(windows).map(|windows| (origin.clone(), windows))
        };
        layers.iter().map(parse).collect::<Result<_, _>>().map(Self)
    }

    /// `None` if an apply may begin at `now`.
    pub fn closure(&self, now: Timestamp) -> Option<Closure> {
        let closed =
            |at| self.0.iter().find_map(|(by, windows)| Some((by, closed_until(windows, at)?)));
        let (by, mut until) = closed(now)?;
        for _ in 0..MAX_STEPS {
            match closed(until) {
                None => return Some(Closure { by: by.clone(), until, opens: true }),
                Some((_, later)) if later > until => until = later,
                Some(_) => break,
            }
        }
        Some(Closure { by: by.clone(), until, opens: false })
    }
}

/// The next moment at which these could be open, unless they are open `at`.
fn closed_until(windows: &[Recurrence], at: Timestamp) -> Option<Timestamp> {
    let of_kind = |kind| windows.iter().filter(move |window| window.kind == kind);
    let denied = of_kind(WindowKind::Deny).filter_map(|window| window.end(at)).max();
    denied.or_else(|| {
        let mut allowed = of_kind(WindowKind::Allow);
        match allowed.clone().any(|window| window.end(at).is_some()) {
            true => None,
            false => allowed.by_ref().map(|window| window.start_after(at).unwrap_or(at)).min(),
        }
    })
}

impl Recurrence {
    fn of(window: &Window) -> Result<Self, String> {
        let Window { kind, schedule, duration, time_zone } = window;
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed);
        let starts = parser.build().parse(schedule.trim()).map_err(|error| {
            format!(
                "schedule is {schedule:?} ({error}); write five fields, such as \"0 9 * * MON-FRI\""
            )
        })?;
        let length = duration.parse::<kube::core::Duration>().ok().filter(|it| !it.is_negative());
        let length = length.map(Duration::from).filter(|it| (SHORTEST..=LONGEST).contains(it));
        let name = time_zone.as_deref().unwrap_or("UTC");
        let parsed = Self {
            kind: *kind,
            starts,
            duration: length.ok_or_else(|| {
                format!("duration is {duration:?}; write from 1m to 8784h, such as 1h30m")
            })?,
            zone: TimeZone::get(name).map_err(|_| {
                format!("timeZone is {name:?}; write an IANA name, such as Europe/Berlin")
            })?,
        };
        match parsed.start_after(Timestamp::UNIX_EPOCH) {
            Some(_) => Ok(parsed),
            None => Err(format!("schedule is {schedule:?}, a date that never comes")),
        }
    }

    fn start_after(&self, moment: Timestamp) -> Option<Timestamp> {
        let moment = Timestamp::from_second(moment.as_second()).ok()?.to_zoned(self.zone.clone());
        Some(self.starts.find_next_occurrence(&moment, false).ok()?.timestamp())
    }

    /// The end of an occurrence that `at` lies in.
    fn end(&self, at: Timestamp) -> Option<Timestamp> {
        let start = self.start_after(at.checked_sub(self.duration).ok()?)?;
        (start <= at).then(|| start.checked_add(self.duration).ok()).flatten()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn window(kind: &str, schedule: &str, duration: &str) -> Value {
        json!({ "kind": kind, "schedule": schedule, "duration": duration, "timeZone": "Europe/Berlin" })
    }

    fn calendar(guards: &[&[Value]]) -> Result<Calendar, String> {
        let layer = |windows: &&[Value]| Layer {
            policy: None,
            guard: serde_json::from_value(json!({ "windows": windows })).unwrap(),
        };
        Calendar::of(&Vec::from_iter(guards.iter().map(layer)))
    }

    fn opens(guards: &[&[Value]], now: &str) -> String {
        match calendar(guards).unwrap().closure(now.parse().unwrap()) {
            None => "now".to_owned(),
            Some(Closure { opens: false, .. }) => "never".to_owned(),
            Some(closure) => closure.until.to_string(),
        }
    }

    #[test]
    fn a_window_keeps_its_local_hour_across_a_change_of_daylight_saving() {
        let mornings = [window("allow", "0 9 * * *", "1h")];
        assert_eq!(opens(&[&mornings], "2027-03-27T07:59:59.5Z"), "2027-03-27T08:00:00Z");
        assert_eq!(opens(&[&mornings], "2027-03-27T08:00:00Z"), "now");
        assert_eq!(opens(&[&mornings], "2027-03-27T09:00:00Z"), "2027-03-28T07:00:00Z");
        assert_eq!(opens(&[&mornings], "2027-10-30T08:00:00Z"), "2027-10-31T08:00:00Z");
    }

    #[test]
    fn a_start_in_the_skipped_hour_follows_it_and_one_in_the_repeated_hour_comes_once() {
        let night = [window("allow", "30 2 * * *", "20m")];
        assert_eq!(opens(&[&night], "2027-03-28T00:00:00Z"), "2027-03-28T01:00:00Z");
        assert_eq!(opens(&[&night], "2027-03-28T01:10:00Z"), "now");
        assert_eq!(opens(&[&night], "2027-10-31T00:40:00Z"), "now");
        assert_eq!(opens(&[&night], "2027-10-31T01:40:00Z"), "2027-11-01T01:30:00Z");
    }

    #[test]
    fn a_duration_is_elapsed_time() {
        let weekend = [window("deny", "0 0 * * SAT", "48h")];
        assert_eq!(opens(&[&weekend], "2027-03-27T12:00:00Z"), "2027-03-28T23:00:00Z");
    }

    #[test]
    fn a_denial_wins_and_one_guard_cannot_open_another() {
        let (days, lunch) =
            (window("allow", "0 9 * * *", "8h"), window("deny", "0 12 * * *", "1h"));
        let always = [window("allow", "* * * * *", "1m")];
        let office = [days.clone(), lunch];
        assert_eq!(opens(&[&always, &office], "2027-01-04T11:30:00Z"), "2027-01-04T12:00:00Z");
        assert_eq!(
            opens(&[&[days], &[window("allow", "0 20 * * *", "1h")]], "2027-01-04T11:30:00Z"),
            "never"
        );
        assert_eq!(opens(&[&[]], "2027-01-04T11:30:00Z"), "now");
    }

    #[test]
    fn a_bad_window_is_named_with_its_field() {
        let zone =
            json!({ "kind": "deny", "schedule": "@daily", "duration": "1h", "timeZone": "Berlin" });
        for (bad, field) in [
            (window("deny", "0 9 * *", "1h"), "schedule"),
            (window("deny", "0 0 9 * * *", "1h"), "schedule"),
            (window("deny", "0 0 30 2 *", "1h"), "schedule"),
            (window("deny", "0 9 * * *", "1d"), "duration"),
            (zone, "timeZone"),
        ] {
            let said = calendar(&[&[bad]]).unwrap_err();
            assert!(said.starts_with(&format!("In spec.guard, windows[0].{field} is ")), "{said}");
        }
    }
}
