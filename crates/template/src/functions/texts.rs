//! Cutting, joining and quoting texts. As in Go, positions count bytes.

use std::{ops::Range, rc::Rc};

use super::{ANY, Arguments, Entry, through};
use crate::{
    budget,
    value::{Outcome, Value, each},
};

pub(super) const FUNCTIONS: &[Entry] = &[
    ("hello", 0..=0, |_| Ok("Hello!".into())),
    ("toString", 1..=1, |it| it.get(0).shown().map(Value::Text)),
    ("toStrings", 1..=1, |it| Value::list(texts_of(it.get(0))?.into_iter().map(Value::Text))),
    ("trim", 1..=1, |it| Ok(it.text(0)?.trim().into())),
    ("trimAll trimall", 2..=2, |it| {
        let unwanted = std::collections::BTreeSet::from_iter(it.text(0)?.chars());
        Ok(it.text(1)?.trim_matches(|letter| unwanted.contains(&letter)).into())
    }),
    ("trimPrefix", 2..=2, |it| {
        pair(it, |part, text| text.strip_prefix(part).unwrap_or(text).into())
    }),
    ("trimSuffix", 2..=2, |it| {
        pair(it, |part, text| text.strip_suffix(part).unwrap_or(text).into())
    }),
    ("contains", 2..=2, |it| pair(it, |part, text| text.contains(part).into())),
    ("hasPrefix", 2..=2, |it| pair(it, |part, text| text.starts_with(part).into())),
    ("hasSuffix", 2..=2, |it| pair(it, |part, text| text.ends_with(part).into())),
    ("nospace", 1..=1, |it| Ok(it.text(0)?.replace(char::is_whitespace, "").into())),
    ("initials", 1..=1, |it| {
        let text = it.text(0)?;
        Ok(String::from_iter(text.split_whitespace().filter_map(|it| it.chars().next())).into())
    }),
    ("repeat", 2..=2, |it| Ok(repeated(&it.text(1)?, it.count(0)?)?.into())),
    ("replace", 3..=3, |it| {
        let (old, text) = (it.text(0)?, it.text(2)?);
        Ok(joined(text.split(&*old), &it.text(1)?)?.into())
    }),
    ("indent", 2..=2, |it| Ok(indented(it)?.into())),
    ("nindent", 2..=2, |it| Ok(format!("\n{}", indented(it)?).into())),
    ("plural", 3..=3, |it| Ok(it.get(usize::from(it.int(2)? != 1)).into())),
    ("cat", 0..=ANY, |it| spaced(it, Ok)),
    ("squote", 0..=ANY, |it| spaced(it, |text| Ok(format!("'{text}'").into()))),
    ("quote", 0..=ANY, |it| {
        spaced(it, |text| {
            through(gtmpl_ng::funcs::printf, &["%q".into(), Value::Text(text)])?.shown()
        })
    }),
    ("join", 2..=2, |it| Ok(joined(texts_of(it.get(1))?, &it.text(0)?)?.into())),
    ("splitList", 2..=2, |it| Value::list(pieces(&it.text(0)?, -1, &it.text(1)?))),
    ("split", 2..=2, |it| numbered(pieces(&it.text(0)?, -1, &it.text(1)?))),
    ("splitn", 3..=3, |it| numbered(pieces(&it.text(0)?, it.int(1)?, &it.text(2)?))),
    ("substr", 3..=3, |it| {
        let (start, text) = (it.count(0).or(it.int(0).map(|_| 0))?, it.text(2)?);
        let end = usize::try_from(it.int(1)?).map_or(text.len(), |end| end.min(text.len()));
        Ok(cut(&text, start..end)?.into())
    }),
    ("trunc", 2..=2, |it| {
        let (count, text) = (it.int(0)?, it.text(1)?);
        let kept = text.len().min(count.unsigned_abs().try_into().unwrap_or(usize::MAX));
        Ok(cut(&text, if count < 0 { text.len() - kept..text.len() } else { 0..kept })?.into())
    }),
    ("abbrev", 2..=2, |it| abbreviated(0, it.int(0)?, &it.text(1)?)),
    ("abbrevboth", 3..=3, |it| abbreviated(it.int(0)?, it.int(1)?, &it.text(2)?)),
    ("wrap", 2..=2, |it| wrapped(it.int(0)?, "\n", &it.text(1)?, false)),
    ("wrapWith", 3..=3, |it| wrapped(it.int(0)?, &it.text(1)?, &it.text(2)?, true)),
];

/// The non-nil items of a list as texts. Any other value counts as a list of one.
pub(super) fn texts_of(value: &Value) -> Outcome<Vec<Rc<str>>> {
    let items = match value {
        Value::List(items, _) => &**items,
        one => std::slice::from_ref(one),
    };
    each(items.iter().filter(|it| !it.is_nil()), Value::shown)
}

pub(super) fn joined(
    parts: impl IntoIterator<Item = impl AsRef<str>>,
    separator: &str,
) -> Outcome<String> {
    let mut text = String::new();
    for (index, part) in parts.into_iter().enumerate() {
        text.extend([if index == 0 { "" } else { separator }, part.as_ref()]);
        budget::check_length(text.len())?;
    }
    Ok(text)
}

fn pair(arguments: &Arguments, function: fn(&str, &str) -> Value) -> Outcome {
    Ok(function(&arguments.text(0)?, &arguments.text(1)?))
}

fn repeated(text: &str, count: usize) -> Outcome<String> {
    budget::check_length(text.len().saturating_mul(count)).map(|()| text.repeat(count))
}

fn indented(arguments: &Arguments) -> Outcome<String> {
    let (margin, text) = (repeated(" ", arguments.count(0)?)?, arguments.text(1)?);
    let lines = joined(text.split('\n'), &format!("\n{margin}"))?;
    Ok(margin + &lines)
}

fn spaced(arguments: &Arguments, transform: fn(Rc<str>) -> Outcome<Rc<str>>) -> Outcome {
    let mut length = 0;
    let texts = each(arguments.values.iter().filter(|it| !it.is_nil()), |value| {
        let text = transform(value.shown()?)?;
        length += text.len();
        budget::check_length(length).map(|()| text)
    })?;
    Ok(texts.join(" ").into())
}

/// Splits into at most `most` pieces, unless that is negative. An empty separator splits between
/// all characters.
fn pieces<'a>(separator: &str, most: i64, text: &'a str) -> Vec<&'a str> {
    let most = usize::try_from(most).unwrap_or(usize::MAX);
    if !separator.is_empty() || most == 0 {
        return text.splitn(most, separator).collect();
    }
    text.splitn(most.saturating_add(1), "").filter(|it| !it.is_empty()).collect()
}

fn numbered(pieces: Vec<&str>) -> Outcome {
    let entries = each(pieces.into_iter().enumerate(), |(index, piece)| {
        budget::check().map(|()| (format!("_{index}"), Value::from(piece)))
    });
    Ok(Value::dict(entries?))
}

fn cut(text: &str, range: Range<usize>) -> Outcome<String> {
    let bytes = text.as_bytes().get(range).ok_or("the bounds are out of range")?;
    Ok(String::from_utf8_lossy(bytes).into_owned())
}

fn abbreviated(offset: i64, width: i64, text: &str) -> Outcome {
    if width < 4 || (offset > 0 && width < 7) || text.len() as i64 <= width {
        return Ok(text.into());
    }
    let room = width as usize - "...".len();
    let start = usize::try_from(offset).unwrap_or(0).min(text.len() - room);
    let shortened = if start <= 4 {
        cut(text, 0..room)? + "..."
    } else if start + room < text.len() {
        format!("...{}...", cut(text, start..start + room - "...".len())?)
    } else {
        format!("...{}", cut(text, start..text.len())?)
    };
    Ok(shortened.into())
}

fn wrapped(width: i64, line_break: &str, text: &str, breaks_words: bool) -> Outcome {
    let width = usize::try_from(width).unwrap_or(0).max(1);
    let (mut lines, mut rest) = (Vec::new(), text.as_bytes());
    let is_space = |byte: &u8| *byte == b' ';
    while rest.len() > width {
        let (end, next) = match rest[..=width].iter().rposition(is_space) {
            _ if is_space(&rest[0]) => {
                rest = &rest[1..];
                continue;
            }
            Some(space) => (space, space + 1),
            None if breaks_words => (width, width),
            None => match rest.iter().position(is_space) {
                Some(space) => (space, space + 1),
                None => break,
            },
        };
        lines.push(&rest[..end]);
        rest = &rest[next..];
    }
    let lines = lines.into_iter().chain([rest]).map(String::from_utf8_lossy);
    Ok(joined(lines, if line_break.is_empty() { "\n" } else { line_break })?.into())
}
