//! The Go built-ins that need this crate's `Value`. `gtmpl_ng` provides the rest.

use std::cmp::Ordering;

use super::{ANY, Arguments, Entry, through};
use crate::value::{Outcome, Value, Width};

pub(super) const FUNCTIONS: &[Entry] = &[
    ("not", 1..=1, |it| Ok((!it.get(0).is_truthy()).into())),
    ("eq", 2..=ANY, |it| Ok(contains(&it.values[1..], it.get(0))?.into())),
    ("ne", 2..=2, |it| Ok((!it.get(0).equals(it.get(1))?).into())),
    ("lt", 2..=2, |it| Ok(order(it)?.is_lt().into())),
    ("le", 2..=2, |it| Ok(order(it)?.is_le().into())),
    ("gt", 2..=2, |it| Ok(order(it)?.is_gt().into())),
    ("ge", 2..=2, |it| Ok(order(it)?.is_ge().into())),
    ("len", 1..=1, length),
    ("index", 1..=ANY, |it| it.values[1..].iter().try_fold(it.get(0).clone(), item)),
    ("printf", 1..=ANY, printf),
];

pub(super) fn contains(items: &[Value], wanted: &Value) -> Outcome<bool> {
    for item in items {
        if item.equals(wanted)? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn order(arguments: &Arguments) -> Outcome<Ordering> {
    let order = arguments.get(0).compare(arguments.get(1));
    order.ok_or_else(|| "expected two numbers or two texts".to_owned())
}

fn length(arguments: &Arguments) -> Outcome {
    let length = match arguments.get(0) {
        Value::Text(text) => text.len(),
        Value::List(items, _) => items.len(),
        Value::Dict(dict) => dict.borrow().len(),
        other => return Err(other.is_not("a text, a list or a dictionary")),
    };
    Ok((length as i64).into())
}

fn item(collection: Value, key: &Value) -> Outcome {
    let position = |index: &i64| usize::try_from(*index).unwrap_or(usize::MAX);
    let found = match (&collection, key) {
        (Value::Dict(dict), _) => {
            Some(dict.borrow().get(&*key.shown()?).cloned().unwrap_or(Value::Missing))
        }
        (Value::List(items, _), Value::Int(index, _)) => items.get(position(index)).cloned(),
        (Value::Text(text), Value::Int(index, _)) => {
            text.as_bytes().get(position(index)).map(|byte| i64::from(*byte).into())
        }
        (Value::List(..) | Value::Text(_), _) => return Err(key.is_not("a whole number")),
        _ => return Err(collection.is_not("a list or a dictionary")),
    };
    found.ok_or_else(|| "the index is out of range".to_owned())
}

/// Accepts a whole number from JSON for `%f` as well as for `%d`.
fn printf(arguments: &Arguments) -> Outcome {
    let (format, mut values) = (arguments.text(0)?.replace("%%", ""), arguments.values.clone());
    let verbs = format.split('%').skip(1).map(|it| it.chars().find(char::is_ascii_alphabetic));
    for (verb, value) in verbs.zip(&mut values[1..]) {
        if let (Some('e' | 'E' | 'f' | 'F' | 'g' | 'G'), Value::Int(whole, Width::Decoded)) =
            (verb, &*value)
        {
            *value = Value::Float(*whole as f64);
        }
    }
    through(gtmpl_ng::funcs::printf, &values)
}
