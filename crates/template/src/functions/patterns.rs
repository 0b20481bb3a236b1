//! Regular expressions.

use regex::Regex;

use super::{Arguments, Entry};
use crate::{
    budget,
    value::{Outcome, Value, each},
};

const METACHARACTERS: &str = r"\.+*?()|[]{}^$";

pub(super) const FUNCTIONS: &[Entry] = &[
    ("regexMatch", 2..=2, |it| {
        let text = it.text(1)?;
        Ok(compiled(&it.text(0)?).is_ok_and(|pattern| pattern.is_match(&text)).into())
    }),
    ("mustRegexMatch", 2..=2, |it| Ok(compiled(&it.text(0)?)?.is_match(&it.text(1)?).into())),
    ("regexFind mustRegexFind", 2..=2, |it| {
        Ok(compiled(&it.text(0)?)?.find(&it.text(1)?).map_or("", |it| it.as_str()).into())
    }),
    ("regexFindAll mustRegexFindAll", 3..=3, |it| {
        let (pattern, text) = (compiled(&it.text(0)?)?, it.text(1)?);
        let found = pattern.find_iter(&text).take(most(it)?);
        Value::list(each(found, |it| budget::check().map(|()| it.as_str()))?)
    }),
    ("regexReplaceAll mustRegexReplaceAll", 3..=3, |it| replace(it, true)),
    ("regexReplaceAllLiteral mustRegexReplaceAllLiteral", 3..=3, |it| replace(it, false)),
    ("regexSplit mustRegexSplit", 3..=3, split),
    ("regexQuoteMeta", 1..=1, |it| {
        let escaped =
            |letter| METACHARACTERS.contains(letter).then_some('\\').into_iter().chain([letter]);
        Ok(it.text(0)?.chars().flat_map(escaped).collect::<String>().into())
    }),
];

/// Compiles with Go's rules: `\d`, `\w`, `\s` and `\b` are ASCII, and a `{` that starts no
/// repetition is literal.
fn compiled(pattern: &str) -> Outcome<Regex> {
    let (mut own, mut letters) = (String::new(), pattern.chars());
    while let Some(letter) = letters.next() {
        let starts_count = |rest: &str| {
            let after = rest.trim_start_matches(|it: char| it.is_ascii_digit() || it == ',');
            rest.starts_with(|it: char| it.is_ascii_digit()) && after.starts_with('}')
        };
        match letter {
            '\\' => match letters.next() {
                Some('d') => own += "[0-9]",
                Some('D') => own += "[^0-9]",
                Some('w') => own += "[[:word:]]",
                Some('W') => own += "[[:^word:]]",
                Some('s') => own += r"[\t\n\f\r ]",
                Some('S') => own += r"[^\t\n\f\r ]",
                Some(edge @ ('b' | 'B')) => own += &format!(r"(?-u:\{edge})"),
                Some(plain @ ('<' | '>')) => own.push(plain),
                other => own.extend(['\\'].into_iter().chain(other)),
            },
            '{' if !starts_count(letters.as_str())
                && ![r"\p", r"\P", r"\x"].iter().any(|it| own.ends_with(it)) =>
            {
                own += r"\{";
            }
            _ => own.push(letter),
        }
    }
    Regex::new(&own).map_err(|error| error.to_string())
}

fn most(arguments: &Arguments) -> Outcome<usize> {
    Ok(arguments.int(2)?.try_into().unwrap_or(usize::MAX))
}

fn replace(arguments: &Arguments, expands: bool) -> Outcome {
    let (pattern, text) = (compiled(&arguments.text(0)?)?, arguments.text(1)?);
    let (replacement, mut result, mut done) = (arguments.text(2)?, String::new(), 0);
    let references = if expands { replacement.matches('$').count() } else { 0 };
    for groups in pattern.captures_iter(&text) {
        let whole = groups.get_match();
        budget::check()?;
        budget::check_length(result.len().saturating_add(references.saturating_mul(whole.len())))?;
        result += &text[std::mem::replace(&mut done, whole.end())..whole.start()];
        if expands {
            groups.expand(&replacement, &mut result);
        } else {
            result += &replacement;
        }
    }
    Ok((result + &text[done..]).into())
}

/// An empty match at either end does not split.
fn split(arguments: &Arguments) -> Outcome {
    let (pattern, text) = (compiled(&arguments.text(0)?)?, arguments.text(1)?);
    let Some(cuts) = most(arguments)?.checked_sub(1) else { return Value::list::<Value>([]) };
    let (mut pieces, mut done) = (Vec::new(), 0);
    let matches = pattern.find_iter(&text).filter(|it| it.end() > 0 && it.start() < text.len());
    for found in matches.take(cuts) {
        budget::check()?;
        pieces.push(&text[std::mem::replace(&mut done, found.end())..found.start()]);
    }
    Value::list(pieces.into_iter().chain([&text[done..]]))
}
