//! JSON whose numbers keep all of their digits, which `serde_json::Value` rounds away.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Deserializer, de::Error};
use serde_json::value::RawValue;

/// As deep as `serde_json` itself goes.
const MAX_DEPTH: usize = 128;

#[derive(Debug, Default, PartialEq)]
pub(super) enum Node {
    #[default]
    Null,
    Bool(bool),
    Number(String),
    Text(String),
    List(Vec<Node>),
    Map(BTreeMap<String, Node>),
}

impl Node {
    fn parse(raw: &RawValue, depth: usize) -> serde_json::Result<Self> {
        if depth > MAX_DEPTH {
            return Err(Error::custom("a value is nested too deeply"));
        }
        let text = raw.get();
        Ok(match text.bytes().next() {
            Some(b'n') => Self::Null,
            Some(b't' | b'f') => Self::Bool(text == "true"),
            Some(b'"') => Self::Text(serde_json::from_str(text)?),
            Some(b'[') => {
                let items: Vec<&RawValue> = serde_json::from_str(text)?;
                let items = items.into_iter().map(|item| Self::parse(item, depth + 1));
                Self::List(items.collect::<Result<_, _>>()?)
            }
            Some(b'{') => {
                let fields: BTreeMap<String, &RawValue> = serde_json::from_str(text)?;
                let fields = fields
                    .into_iter()
                    .map(|(key, field)| Self::parse(field, depth + 1).map(|node| (key, node)));
                Self::Map(fields.collect::<Result<_, _>>()?)
            }
            _ => Self::Number(text.to_owned()),
        })
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::parse(<&RawValue>::deserialize(from)?, 0).map_err(Error::custom)
    }
}

/// In JSON's notation, on one line.
impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("null"),
            Self::Bool(flag) => write!(f, "{flag}"),
            Self::Number(digits) => f.write_str(digits),
            Self::Text(text) => f.write_str(&quoted(text)),
            Self::List(items) => {
                write!(f, "[{}]", Vec::from_iter(items.iter().map(Self::to_string)).join(","))
            }
            Self::Map(fields) => {
                let fields = fields.iter().map(|(key, field)| format!("{}:{field}", quoted(key)));
                write!(f, "{{{}}}", Vec::from_iter(fields).join(","))
            }
        }
    }
}

/// A JSON string, with an escape for each character that cannot be seen or that reorders others.
pub(super) fn quoted(text: &str) -> String {
    // `escape_debug` escapes a combining accent only at the start, so a letter goes first.
    let is_visible = |letter: char| {
        matches!(letter, ' '..='~') || format!("a{letter}").escape_debug().count() == 2
    };
    let mut shown = String::with_capacity(text.len() + 2);
    for letter in serde_json::Value::from(text).to_string().chars() {
        match is_visible(letter) {
            true => shown.push(letter),
            false => shown
                .extend(letter.encode_utf16(&mut [0; 2]).iter().map(|it| format!("\\u{it:04x}"))),
        }
    }
    shown
}
