//! Parsing the engine's error about a state lock that someone else holds.

use jiff::Timestamp;

/// A lock that someone holds.
#[derive(Debug, PartialEq)]
pub struct Lock {
    /// The argument for `force-unlock`.
    pub id: String,
    /// `USER@HOST`.
    pub holder: String,
    /// When it was taken.
    pub created: Option<Timestamp>,
}

impl Lock {
    /// Reads the `Lock Info` in an error of the engine.
    pub fn named_in(message: &str) -> Option<Self> {
        let words = Vec::from_iter(message.split_once("Lock Info:")?.1.split_whitespace());
        let after = |label: &str, count: usize| {
            let start = words.iter().position(|word| *word == label)? + 1;
            Some(words.get(start..start + count)?.join(" "))
        };
        // The id becomes an argument of `force-unlock`.
        let id = after("ID:", 1).filter(|id| !id.starts_with('-') && !id.ends_with(':'))?;
        let created =
            after("Created:", 3).and_then(|text| Timestamp::strptime("%F %T%.f %z", text).ok());
        Some(Self { id, holder: after("Who:", 1).unwrap_or_default(), created })
    }
}
