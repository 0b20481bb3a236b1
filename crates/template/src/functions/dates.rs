//! Times and durations.

use jiff::{SignedDuration, Span, Timestamp, Zoned, civil::date, tz::TimeZone};

use super::{
    Arguments, Entry,
    layout::{format_time, parse_time},
    numbers::wide,
};
use crate::value::{Outcome, Value, Width};

const HTML_LAYOUT: &str = "2006-01-02";
const SECOND: i64 = 1_000_000_000;
const HOUR: i64 = 3600 * SECOND;
const DAY: i64 = 24 * HOUR;

pub(super) const FUNCTIONS: &[Entry] = &[
    ("now", 0..=0, |_| Ok(Zoned::now().into())),
    ("date", 2..=2, |it| in_zone(&it.text(0)?, it.get(1), "Local")),
    ("dateInZone date_in_zone", 3..=3, |it| in_zone(&it.text(0)?, it.get(1), &it.text(2)?)),
    ("htmlDate", 1..=1, |it| in_zone(HTML_LAYOUT, it.get(0), "Local")),
    ("htmlDateInZone", 2..=2, |it| in_zone(HTML_LAYOUT, it.get(0), &it.text(1)?)),
    ("unixEpoch", 1..=1, |it| Ok(unix(time(it.get(0))?, SECOND).to_string().into())),
    ("dateModify date_modify", 2..=2, |it| {
        later(time(it.get(1))?, parse_duration(&it.text(0)?).unwrap_or(0))
    }),
    ("mustDateModify must_date_modify", 2..=2, |it| {
        let by = parse_duration(&it.text(0)?).ok_or("expected a duration such as -1h30m")?;
        later(time(it.get(1))?, by)
    }),
    ("toDate", 2..=2, |it| {
        Ok(parse_time(&it.text(0)?, &it.text(1)?).map_or_else(zero, Ok)?.into())
    }),
    ("mustToDate", 2..=2, |it| {
        Ok(parse_time(&it.text(0)?, &it.text(1)?).ok_or("the text does not fit the layout")?.into())
    }),
    ("ago", 1..=1, |it| {
        let since = Timestamp::now().duration_since(instant(it.get(0))?);
        Ok(format_seconds(since.as_secs_f64().round() as i64).into())
    }),
    ("duration", 1..=1, |it| {
        let seconds = match it.get(0) {
            Value::Text(text) => text.parse().unwrap_or(0),
            Value::Int(seconds, Width::Int64) => *seconds,
            _ => 0,
        };
        Ok(format_seconds(seconds).into())
    }),
    ("durationRound", 1..=1, |it| Ok(in_largest_unit(it.get(0)).into())),
];

pub(super) fn method(this: &Zoned, name: &str, arguments: &Arguments) -> Outcome {
    let other = || time(arguments.get(0));
    Ok(match (name, arguments.values.len()) {
        ("Format", 1) => format_time(&arguments.text(0)?, this).into(),
        ("String", 0) => Value::Text(Value::from(this.clone()).shown()?),
        ("UTC", 0) => this.with_time_zone(TimeZone::UTC).into(),
        ("Local", 0) => this.with_time_zone(TimeZone::system()).into(),
        ("Unix", 0) => wide(unix(this, SECOND)),
        ("UnixMilli", 0) => wide(unix(this, 1_000_000)),
        ("UnixMicro", 0) => wide(unix(this, 1000)),
        ("UnixNano", 0) => wide(unix(this, 1)),
        ("Year", 0) => i64::from(this.year()).into(),
        ("Month", 0) => format_time("January", this).into(),
        ("Weekday", 0) => format_time("Monday", this).into(),
        ("Day", 0) => i64::from(this.day()).into(),
        ("YearDay", 0) => i64::from(this.day_of_year()).into(),
        ("Hour", 0) => i64::from(this.hour()).into(),
        ("Minute", 0) => i64::from(this.minute()).into(),
        ("Second", 0) => i64::from(this.second()).into(),
        ("Nanosecond", 0) => i64::from(this.subsec_nanosecond()).into(),
        ("IsZero", 0) => (*this == zero()?).into(),
        ("Before", 1) => (this < other()?).into(),
        ("After", 1) => (this > other()?).into(),
        ("Equal", 1) => (this == other()?).into(),
        ("Add", 1) => later(this, arguments.int(0)?)?,
        ("AddDate", 3) => {
            let months = arguments.int(0)?.saturating_mul(12).saturating_add(arguments.int(1)?);
            add_date(this, months, arguments.int(2)?).map_err(|error| error.to_string())?.into()
        }
        (_, count) => return Err(format!("a time has no such method with {count} arguments")),
    })
}

fn time(value: &Value) -> Outcome<&Zoned> {
    match value {
        Value::Time(time) => Ok(time),
        other => Err(other.is_not("a time")),
    }
}

/// As in Sprig, a value that is neither a time nor a whole number means now.
fn instant(value: &Value) -> Outcome<Timestamp> {
    match value {
        Value::Time(time) => Ok(time.timestamp()),
        Value::Int(seconds, Width::Int | Width::Int64) => {
            Timestamp::from_second(*seconds).map_err(|error| error.to_string())
        }
        _ => Ok(Timestamp::now()),
    }
}

fn zero() -> Outcome<Zoned> {
    date(1, 1, 1).to_zoned(TimeZone::UTC).map_err(|error| error.to_string())
}

fn unix(time: &Zoned, unit: i64) -> i64 {
    time.timestamp().as_nanosecond().div_euclid(unit.into()) as i64
}

fn in_zone(layout: &str, value: &Value, zone: &str) -> Outcome {
    let zone = match zone {
        "Local" => TimeZone::system(),
        name => TimeZone::get(name).unwrap_or(TimeZone::UTC),
    };
    Ok(format_time(layout, &instant(value)?.to_zoned(zone)).into())
}

fn later(time: &Zoned, nanoseconds: i64) -> Outcome {
    let moved = time.checked_add(SignedDuration::from_nanos(nanoseconds));
    Ok(moved.map_err(|error| error.to_string())?.into())
}

/// As in Go, days past the end of the month overflow into the next.
fn add_date(time: &Zoned, months: i64, days: i64) -> Result<Zoned, jiff::Error> {
    let month = time.datetime().first_of_month().checked_add(Span::new().try_months(months)?)?;
    let days = Span::new().try_days(days.saturating_add(i64::from(time.day()) - 1))?;
    month.checked_add(days)?.to_zoned(time.time_zone().clone())
}

/// In nanoseconds.
fn parse_duration(text: &str) -> Option<i64> {
    let (mut rest, mut total) = (text.strip_prefix(['+', '-']).unwrap_or(text), 0_i64);
    if rest.is_empty() || rest == "0" {
        return (rest == "0").then_some(0);
    }
    while !rest.is_empty() {
        let is_numeric = |it: char| it.is_ascii_digit() || it == '.';
        let (number, after) = rest.split_at(rest.find(|it| !is_numeric(it))?);
        let unit;
        (unit, rest) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
        let unit = match unit {
            "ns" => 1,
            "us" | "µs" | "μs" => 1000,
            "ms" => 1_000_000,
            "s" => SECOND,
            "m" => 60 * SECOND,
            "h" => HOUR,
            _ => return None,
        };
        let number: f64 = number.parse().ok()?;
        let whole = (number as i64).checked_mul(unit)?;
        total =
            total.checked_add(whole)?.checked_add((number.fract() * unit as f64).round() as i64)?;
    }
    Some(if text.starts_with('-') { -total } else { total })
}

fn format_seconds(seconds: i64) -> String {
    let (sign, size) = (if seconds < 0 { "-" } else { "" }, seconds.unsigned_abs());
    match (size / 3600, size / 60 % 60, size % 60) {
        (0, 0, seconds) => format!("{sign}{seconds}s"),
        (0, minutes, seconds) => format!("{sign}{minutes}m{seconds}s"),
        (hours, minutes, seconds) => format!("{sign}{hours}h{minutes}m{seconds}s"),
    }
}

fn in_largest_unit(duration: &Value) -> String {
    let nanoseconds: i128 = match duration {
        Value::Text(text) => parse_duration(text).unwrap_or(0).into(),
        Value::Int(nanoseconds, Width::Int64) => (*nanoseconds).into(),
        Value::Time(time) => Timestamp::now().duration_since(time.timestamp()).as_nanos(),
        _ => 0,
    };
    let units = [
        (365 * DAY, "y"),
        (30 * DAY, "mo"),
        (DAY, "d"),
        (HOUR, "h"),
        (60 * SECOND, "m"),
        (SECOND, "s"),
    ];
    let largest = units.into_iter().find(|(unit, _)| nanoseconds.abs() > i128::from(*unit));
    largest.map_or("0s".to_owned(), |(unit, name)| {
        format!("{}{name}", nanoseconds.abs() / i128::from(unit))
    })
}
