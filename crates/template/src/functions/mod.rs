//! Go's built-in functions, and Sprig's.
//!
//! Most of `gtmpl_ng`'s Sprig functions give different results, and none can change a dictionary,
//! so only those in [`FROM_LIBRARY`] are used.

mod builtin;
mod cases;
mod certificates;
mod collections;
mod dates;
mod json;
mod layout;
mod numbers;
mod patterns;
mod places;
mod secrets;
mod texts;
mod versions;

use std::{ops::RangeInclusive, rc::Rc};

use gtmpl_ng::{Func, funcs::BUILTINS, helm_functions::HELM_FUNCTIONS};

pub(crate) use self::{layout::format_time, versions::Version};
use crate::{
    Environment, INLINE_START, MEMBER_START, budget,
    value::{Dict, Outcome, Value},
};

/// The last five are not Sprig's.
const FROM_LIBRARY: &str = "b32dec b32enc b64dec b64enc htpasswd randAlpha randAlphaNum randAscii \
    randNumeric sha1sum sha256sum sha512sum shuffle uuidv4 fromYaml md5sum pow required toYaml";
const ANY: usize = usize::MAX;

const SPRIG: &[&[Entry]] = &[
    cases::FUNCTIONS,
    certificates::FUNCTIONS,
    collections::FUNCTIONS,
    dates::FUNCTIONS,
    json::FUNCTIONS,
    numbers::FUNCTIONS,
    patterns::FUNCTIONS,
    places::FUNCTIONS,
    secrets::FUNCTIONS,
    texts::FUNCTIONS,
    versions::FUNCTIONS,
];

/// The groups whose results depend on their arguments alone. The others read the clock, chance, the
/// network or the environment, which for a set is the manager's.
const REPEATABLE: &[&[Entry]] = &[
    cases::FUNCTIONS,
    collections::FUNCTIONS,
    json::FUNCTIONS,
    numbers::FUNCTIONS,
    patterns::FUNCTIONS,
    texts::FUNCTIONS,
    versions::FUNCTIONS,
];
const REPEATABLE_ELSEWHERE: &str = "base dir clean ext b64dec b64enc sha256sum required toYaml";

/// A function's names, how many arguments it takes, and what it does.
type Entry = (&'static str, RangeInclusive<usize>, fn(&Arguments) -> Outcome);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Dialect {
    /// With Go's built-in functions only.
    Inline,
    /// With Sprig's too.
    File,
    /// For a set's members: in `<< >>`, with those of Sprig's that always give the same result, and
    /// where a missing key is an error.
    Member,
}

pub(crate) enum Function {
    Own(&'static Entry),
    Library(Func),
}

pub(crate) struct Arguments<'a> {
    pub values: Vec<Value>,
    pub environment: &'a Environment,
}

impl Dialect {
    /// What opens an action, and what closes it.
    pub fn delimiters(self) -> (&'static str, &'static str) {
        match self {
            Self::Inline => (INLINE_START, "}}"),
            Self::File => ("{{", "}}"),
            Self::Member => (MEMBER_START, ">>"),
        }
    }
}

pub(crate) fn named(name: &str, dialect: Dialect) -> Option<Function> {
    let is_among = |names: &str| names.contains(name) && names.split(' ').any(|it| it == name);
    let sprig = match dialect {
        Dialect::Inline => &[],
        Dialect::Member if !is_among(REPEATABLE_ELSEWHERE) => REPEATABLE,
        _ => SPRIG,
    };
    let own =
        sprig.iter().copied().chain([builtin::FUNCTIONS]).flatten().find(|entry| is_among(entry.0));
    own.map(Function::Own).or_else(|| {
        let borrows = is_among(FROM_LIBRARY) && sprig.len() == SPRIG.len();
        in_library(if borrows { HELM_FUNCTIONS } else { BUILTINS }, name)
    })
}

fn in_library(table: &[(&str, Func)], name: &str) -> Option<Function> {
    table.iter().find(|it| it.0 == name).map(|it| Function::Library(it.1))
}

pub(crate) fn method(receiver: &Value, name: &str, arguments: &Arguments) -> Outcome {
    match receiver {
        Value::Time(time) => dates::method(time, name, arguments),
        Value::Version(version) => version.method(name, arguments),
        other => Err(other.is_not("a dictionary")),
    }
}

impl Function {
    pub fn call(&self, arguments: &Arguments) -> Outcome {
        let result = match self {
            Self::Own((_, counts, _)) if !counts.contains(&arguments.values.len()) => {
                let least = if counts.start() == counts.end() { "" } else { "at least " };
                let (wanted, given) = (counts.start(), arguments.values.len());
                return Err(format!("expected {least}{wanted} arguments, but found {given}"));
            }
            Self::Own((_, _, function)) => function(arguments)?,
            Self::Library(function) => through(*function, &arguments.values)?,
        };
        if let Value::Text(text) = &result {
            budget::check_length(text.len())?;
        }
        budget::check().map(|()| result)
    }
}

/// Calls a `gtmpl_ng` function.
fn through(function: Func, values: &[Value]) -> Outcome {
    Value::from_plain(&function(&Value::to_plain(values)?).map_err(|error| error.to_string())?)
}

/// These accessors also convert some types that Go would reject.
impl Arguments<'_> {
    fn get(&self, index: usize) -> &Value {
        self.values.get(index).unwrap_or(&Value::Nil)
    }

    fn text(&self, index: usize) -> Outcome<Rc<str>> {
        match self.get(index) {
            value if value.is_nil() => Err(value.is_not("a text")),
            value => value.shown(),
        }
    }

    fn int(&self, index: usize) -> Outcome<i64> {
        let whole = match self.get(index) {
            Value::Int(whole, _) => Some(*whole),
            Value::Float(number) if number.fract() == 0.0 => Some(*number as i64),
            Value::Text(text) => text.parse().ok(),
            _ => None,
        };
        whole.ok_or_else(|| self.get(index).is_not("a whole number"))
    }

    fn count(&self, index: usize) -> Outcome<usize> {
        self.int(index)?.try_into().map_err(|_| "a count cannot be negative".to_owned())
    }

    fn list(&self, index: usize) -> Outcome<&[Value]> {
        match self.get(index) {
            Value::List(items, _) => Ok(items),
            other => Err(other.is_not("a list")),
        }
    }

    /// As in Go, nil reads as an empty dictionary.
    fn dict(&self, index: usize) -> Outcome<Dict> {
        match self.get(index) {
            Value::Dict(dict) => Ok(dict.clone()),
            Value::Missing | Value::Nil => Ok(Dict::default()),
            other => Err(other.is_not("a dictionary")),
        }
    }
}
