//! Arithmetic. As in Sprig, a value that is not a number counts as zero.

use super::{ANY, Arguments, Entry, texts::joined};
use crate::{
    literal,
    value::{Outcome, Value, Width, each},
};

/// The decimal places of a quotient.
const QUOTIENT_PLACES: u32 = 16;

pub(super) const FUNCTIONS: &[Entry] = &[
    ("int", 1..=1, |it| Ok(to_int(it.get(0)).into())),
    ("int64", 1..=1, |it| Ok(wide(to_int(it.get(0))))),
    ("float64", 1..=1, |it| Ok(Value::Float(to_float(it.get(0))))),
    ("atoi", 1..=1, |it| Ok(it.text(0)?.parse::<i64>().unwrap_or(0).into())),
    ("toDecimal", 1..=1, |it| Ok(wide(i64::from_str_radix(&it.get(0).shown()?, 8).unwrap_or(0)))),
    ("add1", 1..=1, |it| Ok(wide(to_int(it.get(0)).wrapping_add(1)))),
    ("add", 0..=ANY, |it| whole(it, i64::wrapping_add)),
    ("sub", 2..=2, |it| whole(it, i64::wrapping_sub)),
    ("mul", 1..=ANY, |it| whole(it, i64::wrapping_mul)),
    ("div", 2..=2, |it| {
        require_divisor(to_int(it.get(1)) != 0).and_then(|()| whole(it, i64::wrapping_div))
    }),
    ("mod", 2..=2, |it| {
        require_divisor(to_int(it.get(1)) != 0).and_then(|()| whole(it, i64::wrapping_rem))
    }),
    ("max biggest", 1..=ANY, |it| whole(it, i64::max)),
    ("min", 1..=ANY, |it| whole(it, i64::min)),
    ("maxf", 1..=ANY, |it| Ok(Value::Float(floats(it).into_iter().fold(f64::NAN, f64::max)))),
    ("minf", 1..=ANY, |it| Ok(Value::Float(floats(it).into_iter().fold(f64::NAN, f64::min)))),
    ("add1f", 1..=1, |it| decimal(&[to_float(it.get(0)), 1.0], Decimal::plus, |a, b| a + b)),
    ("addf", 0..=ANY, |it| decimal(&floats(it), Decimal::plus, |a, b| a + b)),
    ("subf", 1..=ANY, |it| {
        decimal(&floats(it), |a, b| a.plus(Decimal(b.0.checked_neg()?, b.1)), |a, b| a - b)
    }),
    ("mulf", 1..=ANY, |it| {
        decimal(&floats(it), |a, b| Some(Decimal(a.0.checked_mul(b.0)?, a.1 + b.1)), |a, b| a * b)
    }),
    ("divf", 1..=ANY, |it| {
        require_divisor(!floats(it)[1..].contains(&0.0))?;
        decimal(&floats(it), Decimal::divided_by, |a, b| a / b)
    }),
    ("floor", 1..=1, |it| Ok(Value::Float(to_float(it.get(0)).floor()))),
    ("ceil", 1..=1, |it| Ok(Value::Float(to_float(it.get(0)).ceil()))),
    ("round", 2..=ANY, |it| {
        let scale = 10_f64.powf(it.int(1)? as f64);
        let (scaled, from) = (to_float(it.get(0)) * scale, it.values.get(2).map_or(0.5, to_float));
        Ok(Value::Float(
            if scaled.fract() >= from { scaled.ceil() } else { scaled.floor() } / scale,
        ))
    }),
    ("until", 1..=1, |it| Value::list(steps(0, it.int(0)?, it.int(0)?.signum()))),
    ("untilStep", 3..=3, |it| Value::list(steps(it.int(0)?, it.int(1)?, it.int(2)?))),
    ("seq", 0..=ANY, sequence),
];

pub(super) fn to_int(value: &Value) -> i64 {
    match value {
        Value::Int(whole, _) => *whole,
        Value::Text(text) => {
            let is_digits = |it: &str| it.bytes().all(|digit| digit.is_ascii_digit());
            let parts = text.split_once('.').filter(|(_, fraction)| is_digits(fraction));
            literal::integer(parts.map_or(text, |it| it.0)).unwrap_or(0)
        }
        other => to_float(other) as i64,
    }
}

fn to_float(value: &Value) -> f64 {
    match value {
        Value::Int(whole, _) => *whole as f64,
        Value::Float(number) => *number,
        Value::Bool(holds) => f64::from(*holds),
        Value::Text(text) => text.parse().unwrap_or(0.0),
        _ => 0.0,
    }
}

pub(super) fn wide(whole: i64) -> Value {
    Value::Int(whole, Width::Int64)
}

fn whole(arguments: &Arguments, combine: fn(i64, i64) -> i64) -> Outcome {
    Ok(wide(arguments.values.iter().map(to_int).reduce(combine).unwrap_or(0)))
}

fn floats(arguments: &Arguments) -> Vec<f64> {
    arguments.values.iter().map(to_float).collect()
}

fn require_divisor(is_nonzero: bool) -> Outcome<()> {
    is_nonzero.then_some(()).ok_or_else(|| "cannot divide by zero".to_owned())
}

/// From `start` to `stop`, exclusive. Empty if `step` points away from `stop`.
fn steps(start: i64, stop: i64, step: i64) -> impl Iterator<Item = i64> {
    std::iter::successors(Some(start), move |it| it.checked_add(step))
        .take_while(move |it| if step < 0 { *it > stop } else { step > 0 && *it < stop })
}

fn sequence(arguments: &Arguments) -> Outcome {
    let (start, step, end) = match each(0..arguments.values.len(), |it| arguments.int(it))?[..] {
        [end] => (1, None, end),
        [start, end] => (start, None, end),
        [start, step, end] => (start, Some(step), end),
        _ => return Ok("".into()),
    };
    let direction = if end < start { -1 } else { 1 };
    let numbers = steps(start, end.saturating_add(direction), step.unwrap_or(direction));
    Ok(joined(numbers.map(|it| it.to_string()), " ")?.into())
}

/// An exact decimal: its digits, and how many follow the point. Makes 0.1 + 0.2 equal 0.3.
#[derive(Clone, Copy)]
struct Decimal(i128, u32);

/// Folds `numbers` with `exactly`, or with `roughly` if a decimal overflows.
fn decimal(
    numbers: &[f64],
    exactly: fn(Decimal, Decimal) -> Option<Decimal>,
    roughly: fn(f64, f64) -> f64,
) -> Outcome {
    let exact = || {
        let mut decimals = numbers.iter().map(|it| Decimal::of(*it));
        let first = decimals.next()??;
        let Decimal(digits, places) = decimals.try_fold(first, |a, b| exactly(a, b?))?;
        format!("{digits}e-{places}").parse().ok()
    };
    Ok(Value::Float(exact().or_else(|| numbers.iter().copied().reduce(roughly)).unwrap_or(0.0)))
}

impl Decimal {
    fn of(number: f64) -> Option<Self> {
        let text = number.to_string();
        let places = text.split_once('.').map_or(0, |it| it.1.len());
        Some(Self(text.replace('.', "").parse().ok()?, places as u32))
    }

    fn digits_at(self, places: u32) -> Option<i128> {
        self.0.checked_mul(10_i128.checked_pow(places.checked_sub(self.1)?)?)
    }

    fn plus(self, other: Self) -> Option<Self> {
        let places = self.1.max(other.1);
        Some(Self(self.digits_at(places)?.checked_add(other.digits_at(places)?)?, places))
    }

    /// Divides, and rounds a half away from zero.
    fn divided_by(self, other: Self) -> Option<Self> {
        let finer = self.digits_at(QUOTIENT_PLACES + 1 + other.1)?.checked_div(other.0)?;
        Some(Self(finer.checked_add(5 * finer.signum())? / 10, QUOTIENT_PLACES))
    }
}
