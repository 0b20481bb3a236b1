//! Semantic versions, and constraints in Sprig's dialect, which is not Cargo's or the engine's.

use std::{cmp::Ordering, fmt, rc::Rc};

use super::{Arguments, Entry, numbers::wide};
use crate::value::{Outcome, Value, each};

/// An operator comes before its own prefixes.
const OPERATORS: [&str; 12] = ["!=", ">=", "=>", "<=", "=<", "~>", ">", "<", "=", "~", "^", ""];

pub(super) const FUNCTIONS: &[Entry] = &[
    ("semver", 1..=1, |it| Ok(Value::Version(Rc::new(given(it.get(0))?)))),
    ("semverCompare", 2..=2, |it| {
        let (constraint, version) = (it.text(0)?, given(it.get(1))?);
        let alternatives = each(constraint.split("||"), |text| {
            bounds(text).ok_or_else(|| format!("{text:?} is no constraint"))
        })?;
        Ok(alternatives.iter().any(|bounds| allow(bounds, &version)).into())
    }),
];

pub(crate) struct Version {
    numbers: [i64; 3],
    /// How many of the numbers were given, not counting wildcards.
    given: usize,
    prerelease: String,
    metadata: String,
    original: String,
}

/// Refuses a number, since 1.10 would be read as 1.1.
fn given(value: &Value) -> Outcome<Version> {
    match value {
        Value::Text(_) | Value::Version(_) => version(&value.shown()?),
        other => Err(other.is_not("a version in quotes")),
    }
}

fn version(text: &str) -> Outcome<Version> {
    Version::parse(text, &[]).ok_or_else(|| format!("{text:?} is no semantic version"))
}

impl Version {
    fn parse(original: &str, wildcards: &[&str]) -> Option<Self> {
        let labelled = |text: &'_ str, sign: char| {
            let Some((before, label)) = text.split_once(sign) else {
                return Some((text.to_owned(), String::new()));
            };
            let is_word = |word: &str| {
                let is_padded = word.len() > 1 && word.starts_with('0') && is_number(word);
                !word.is_empty()
                    && word.chars().all(|it| it.is_ascii_alphanumeric() || it == '-')
                    && (sign == '+' || !is_padded)
            };
            label.split('.').all(is_word).then(|| (before.to_owned(), label.to_owned()))
        };
        let (rest, metadata) = labelled(original.strip_prefix('v').unwrap_or(original), '+')?;
        let (rest, prerelease) = labelled(&rest, '-')?;
        let parts = Vec::from_iter(rest.split('.'));
        if parts.len() > 3 || !parts.iter().all(|it| is_number(it) || wildcards.contains(it)) {
            return None;
        }
        let (mut numbers, given) = ([0; 3], parts.iter().take_while(|it| is_number(it)).count());
        for (number, part) in numbers.iter_mut().zip(&parts[..given]) {
            *number = part.parse().ok()?;
        }
        Some(Self { numbers, given, prerelease, metadata, original: original.to_owned() })
    }

    /// A release comes after its prereleases, and in those a number comes before a word.
    fn order(&self, other: &Self) -> Ordering {
        let [own, others] = [self, other].map(|it| {
            let words = it.prerelease.split('.').map(|word| word.parse::<u64>().map_err(|_| word));
            (it.numbers, it.prerelease.is_empty(), Vec::from_iter(words))
        });
        own.cmp(&others)
    }

    pub(super) fn method(&self, name: &str, arguments: &Arguments) -> Outcome {
        let order = || match arguments.get(0) {
            Value::Version(other) => Ok(self.order(other)),
            other => Err(other.is_not("what semver gives")),
        };
        let [major, minor, patch] = self.numbers;
        let next = |[major, minor, patch]: [i64; 3]| {
            let prefix = if self.original.starts_with('v') { "v" } else { "" };
            version(&format!("{prefix}{major}.{minor}.{patch}")).map(|it| Value::Version(it.into()))
        };
        Ok(match (name, arguments.values.len()) {
            ("Major", 0) => wide(major),
            ("Minor", 0) => wide(minor),
            ("Patch", 0) => wide(patch),
            ("Prerelease", 0) => self.prerelease.as_str().into(),
            ("Metadata", 0) => self.metadata.as_str().into(),
            ("Original", 0) => self.original.as_str().into(),
            ("String", 0) => self.to_string().into(),
            ("IncMajor", 0) => next([major.saturating_add(1), 0, 0])?,
            ("IncMinor", 0) => next([major, minor.saturating_add(1), 0])?,
            ("IncPatch", 0) => {
                next([major, minor, patch.saturating_add(self.prerelease.is_empty().into())])?
            }
            ("Compare", 1) => (order()? as i64).into(),
            ("Equal", 1) => order()?.is_eq().into(),
            ("LessThan", 1) => order()?.is_lt().into(),
            ("LessThanEqual", 1) => order()?.is_le().into(),
            ("GreaterThan", 1) => order()?.is_gt().into(),
            ("GreaterThanEqual", 1) => order()?.is_ge().into(),
            (_, count) => {
                return Err(format!("a version has no such method with {count} arguments"));
            }
        })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, patch] = self.numbers;
        write!(out, "{major}.{minor}.{patch}")?;
        let labels = [('-', &self.prerelease), ('+', &self.metadata)];
        let mut labels = labels.into_iter().filter(|(_, label)| !label.is_empty());
        labels.try_for_each(|(sign, label)| write!(out, "{sign}{label}"))
    }
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|digit| digit.is_ascii_digit())
}

/// Parses constraints separated by commas or spaces. `A - B` includes both ends.
fn bounds(text: &str) -> Option<Vec<(&'static str, Version)>> {
    let (mut rest, mut bounds) = (text.trim(), Vec::<(&str, Version)>::new());
    loop {
        let operator = match rest.strip_prefix("- ") {
            Some(end) => {
                bounds.last_mut().filter(|start| start.0.is_empty())?.0 = ">=";
                rest = end;
                "<="
            }
            None => {
                let operator = OPERATORS.into_iter().find(|it| rest.starts_with(it))?;
                rest = &rest[operator.len()..];
                operator
            }
        };
        rest = rest.trim_start();
        let end = rest.find(|it: char| it == ',' || it.is_whitespace()).unwrap_or(rest.len());
        bounds.push((operator, Version::parse(&rest[..end], &["x", "X", "*"])?));
        rest = rest[end..].trim_start();
        if rest.is_empty() {
            return Some(bounds);
        }
        rest = rest.strip_prefix(',').unwrap_or(rest).trim_start();
    }
}

/// A prerelease matches only if some bound names a prerelease.
fn allow(bounds: &[(&str, Version)], version: &Version) -> bool {
    let takes_prereleases = bounds.iter().any(|(_, bound)| !bound.prerelease.is_empty());
    (takes_prereleases || version.prerelease.is_empty())
        && bounds.iter().all(|(operator, bound)| holds(operator, bound, version))
}

fn holds(operator: &str, bound: &Version, version: &Version) -> bool {
    let (order, given) = (version.order(bound), bound.given);
    let in_first = |count: usize| version.numbers[..count].cmp(&bound.numbers[..count]);
    let is_within = |count| order.is_ge() && in_first(count).is_eq();
    match (operator, given) {
        ("<", _) => order.is_lt(),
        (">=" | "=>", _) => order.is_ge(),
        (">", 1 | 2) => in_first(given).is_gt(),
        (">", _) => order.is_gt(),
        ("<=" | "=<", 3) => order.is_le(),
        ("<=" | "=<", _) => in_first(if given == 1 { 1 } else { 2 }).is_le(),
        ("!=", 1) => in_first(1).is_ne(),
        ("!=", 2) => in_first(2).is_ne() || version.prerelease != bound.prerelease,
        ("!=", _) => order.is_ne(),
        ("" | "=", 3) => order.is_eq(),
        // The numbers must match up to the first that is not zero.
        ("^", _) => {
            let zeros = bound.numbers.iter().take_while(|it| **it == 0).count();
            is_within((zeros + 1).min(if given == 0 { 3 } else { given }))
        }
        (_, 3) if bound.numbers == [0; 3] => order.is_ge(),
        _ => is_within(given.min(2)),
    }
}
