//! Keeping secret values out of what a run reports.

use std::{
    collections::{BTreeSet, HashMap},
    ops::Range,
};

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use nigari_api::terraform::MASK;
use nigari_protocol::Job;
use nigari_source::Sensitive;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::{address, backend::LOCATING_SETTINGS, text_set::TextSet};

/// Masking shorter values, such as `1`, would garble every message and give the value away.
pub const SHORTEST: usize = crate::text_set::PREFIX_BYTES;
/// A longer line is matched in pieces of this size. That keeps the search small, and also masks a
/// quote of only its start.
const PIECE_BYTES: usize = 256;
const RESERVED_IN_URLS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The texts to mask.
#[derive(Clone, Default)]
pub struct Redactor {
    /// As they were given, short ones too.
    values: BTreeSet<String>,
    texts: TextSet,
}

impl Redactor {
    /// Masks the job's secret variables, environment, files and settings. `variables` is JSON.
    pub fn for_job(job: &Job, variables: &[u8]) -> Self {
        let variables: HashMap<String, Value> =
            serde_json::from_slice(variables).unwrap_or_default();
        let from_variables =
            job.secret_variables.iter().filter_map(|name| variables.get(name)).flat_map(leaves);
        let from_environment = job.secret_environment.iter().filter_map(|name| {
            std::env::var(name).ok().filter(|value| Secrecy::of(name, value) != Secrecy::None)
        });
        let mapped = job.files.iter().map(|file| &file.content).chain([&job.cli_config]);
        let mapped = mapped.filter_map(|content| String::from_utf8(content.clone()).ok());
        let given = job.secret_values.iter().chain(&job.secret_settings).cloned();
        Self::new(from_variables.chain(from_environment).chain(mapped).chain(given))
    }

    /// Adds the values of the variables that the module marks as sensitive, wherever they are set.
    pub fn learn_marked(&mut self, job: &Job, variables: &[u8], marked: Sensitive) {
        if marked.names.is_empty() {
            return;
        }
        let given: HashMap<String, Value> = serde_json::from_slice(variables).unwrap_or_default();
        let from_environment = marked.names.iter().filter_map(|name| {
            let name = format!("TF_VAR_{name}");
            job.environment.get(&name).cloned().or(std::env::var(name).ok())
        });
        let given = marked.names.iter().filter_map(|name| given.get(name)).flat_map(leaves);
        self.learn(given.chain(from_environment).chain(marked.literals));
    }

    /// Masks `values`.
    pub fn new(values: impl IntoIterator<Item = String>) -> Self {
        let mut redactor = Self::default();
        redactor.learn(values);
        redactor
    }

    /// Masks `values` too. Output is read by line, and a value may be quoted or encoded in it.
    pub fn learn(&mut self, values: impl IntoIterator<Item = String>) {
        for value in values.into_iter().filter(|value| !is_boolean(value)) {
            if !self.values.insert(value.clone()) || value.trim().len() < SHORTEST {
                continue;
            }
            for line in value.lines().map(str::trim).filter(|line| line.len() >= SHORTEST) {
                let quoted = Value::from(line).to_string();
                self.add(line);
                self.add(&quoted[1..quoted.len() - 1]);
            }
            if value.len() <= PIECE_BYTES {
                self.add(&STANDARD_NO_PAD.encode(&value));
                self.add(&utf8_percent_encode(&value, RESERVED_IN_URLS).to_string());
            }
        }
    }

    fn add(&mut self, text: &str) {
        let text = text.as_bytes();
        let end = &text[text.len().saturating_sub(PIECE_BYTES)..];
        text.chunks_exact(PIECE_BYTES).chain([end]).for_each(|piece| self.texts.insert(piece));
    }

    /// The secret values as they were given, including those too short to mask.
    pub fn values(&self) -> &BTreeSet<String> {
        &self.values
    }

    /// Whether `text` holds any of the values.
    pub fn finds(&self, text: &str) -> bool {
        self.texts.matches(text.as_bytes()).next().is_some()
    }

    /// Whether a variable's text holds any of the values, or is one that is too short to mask, whole
    /// or as a leaf of its JSON.
    pub fn is_in_input(&self, text: &str) -> bool {
        let is_value = |text: &str| !text.is_empty() && self.values.contains(text);
        let has_leaf = |json| leaves(&json).iter().any(|it| is_value(it));
        self.finds(text) || is_value(text) || serde_json::from_str(text).is_ok_and(has_leaf)
    }

    /// An address with its keys masked. Its names are in the module's files, and so no secret.
    pub fn address(&self, text: &str) -> String {
        let mask = |part: &str| {
            let is_in_name = |c: char| c.is_alphanumeric() || "_-".contains(c);
            let name = Some(address::name(part)).filter(|it| it.chars().all(is_in_name));
            let name = name.unwrap_or_default();
            name.to_owned() + &self.redact(&part[name.len()..])
        };
        Vec::from_iter(address::split(text).into_iter().map(mask)).join(".")
    }

    /// `text`, with each value masked. Values that touch or overlap get one mask.
    pub fn redact(&self, text: &str) -> String {
        let mut hidden: Vec<Range<usize>> = Vec::new();
        for found in self.texts.matches(text.as_bytes()) {
            let (start, end) =
                (text.floor_char_boundary(found.start), text.ceil_char_boundary(found.end));
            match hidden.last_mut().filter(|earlier| earlier.end >= start) {
                Some(earlier) => earlier.end = earlier.end.max(end),
                None => hidden.push(start..end),
            }
        }
        let (mut shown, mut position) = (String::new(), 0);
        for range in hidden {
            shown.extend([&text[position..range.start], MASK]);
            position = range.end;
        }
        shown + &text[position..]
    }
}

/// Where to mask a backend setting or an environment variable that comes from a Secret.
#[derive(Debug, PartialEq)]
pub enum Secrecy {
    /// Nowhere: it is a region or a boolean.
    None,
    /// Only in logs: it locates the state, as a bucket does, and plans may use the same word.
    InLogs,
    /// Everywhere: it may be a credential.
    Whole,
}

impl Secrecy {
    /// Judges by the name, and by the value only if that is `true` or `false`.
    pub fn of(name: &str, value: &str) -> Self {
        const MORE_PLACES: [&str; 4] =
            ["workspace_key_prefix", "dynamodb_table", "resource_group_name", "profile"];
        match name.to_ascii_lowercase() {
            lower if lower == "region" || lower.ends_with("_region") || is_boolean(value) => {
                Self::None
            }
            _ if LOCATING_SETTINGS.contains(&name) || MORE_PLACES.contains(&name) => Self::InLogs,
            _ => Self::Whole,
        }
    }
}

/// Masking `true` or `false` would hide every such boolean in a plan, and so give the value away.
fn is_boolean(value: &str) -> bool {
    matches!(value.trim(), "true" | "false")
}

/// The strings and numbers in a value, as text.
pub fn leaves(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text.clone()],
        Value::Number(number) => vec![number.to_string()],
        Value::Array(items) => items.iter().flat_map(leaves).collect(),
        Value::Object(fields) => fields.values().flat_map(leaves).collect(),
        Value::Null | Value::Bool(_) => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_masked_whole_quoted_and_by_line() {
        let redactor =
            Redactor::new(["pass".into(), "pass\"word\n".into(), "first line\nsecond line".into()]);
        assert_eq!(
            redactor.redact(r#"got pass"word and "pass\"word""#),
            r#"got (sensitive) and "(sensitive)""#
        );
        assert_eq!(redactor.redact("> second line"), "> (sensitive)");
    }

    #[test]
    fn encoded_overlapping_and_long_values_are_fully_masked() {
        let long = String::from_iter((0..200).map(|number| format!("{number}é")));
        let redactor = Redactor::new(["a/b c".into(), "b cdef".into(), long.clone()]);
        let said = format!("YS9iIGM= a%2Fb%20c <a/b cdef> [{long}]");
        assert_eq!(redactor.redact(&said).replace(MASK, "*"), "*= * <*> [*]");
    }

    #[test]
    fn only_variables_from_secrets_are_masked() {
        let job = Job { secret_variables: vec!["token".into()], ..Job::default() };
        let redactor = Redactor::for_job(&job, br#"{"token":"s3cr3t","region":"north"}"#);
        assert_eq!(redactor.redact("s3cr3t in north"), "(sensitive) in north");
    }

    #[test]
    fn regions_and_booleans_are_not_masked_and_buckets_only_in_logs() {
        for (name, value, secrecy) in [
            ("region", "eu-west-1", Secrecy::None),
            ("AWS_DEFAULT_REGION", "eu-west-1", Secrecy::None),
            ("encrypt", "true", Secrecy::None),
            ("bucket", "prod", Secrecy::InLogs),
            ("secret_key", "x", Secrecy::Whole),
            ("KEY", "x", Secrecy::Whole),
        ] {
            assert_eq!(Secrecy::of(name, value), secrecy, "{name}");
        }
    }

    #[test]
    fn only_the_keys_of_an_address_are_masked() {
        let redactor = Redactor::new(["admin".to_owned()]);
        assert_eq!(redactor.address(r#"user.admin["admin.1"]"#), r#"user.admin["(sensitive).1"]"#);
    }

    #[test]
    fn fuzzed_values_are_masked() {
        nigari_testing::text(&["Pass\"Word é 123\nSecond Line"], |value| {
            let shown = Redactor::new([value.to_owned()]).redact(&format!("<{value}>"));
            let mut lines = value.lines().map(str::trim).filter(|line| line.len() >= SHORTEST);
            assert!(lines.all(|line| !shown.contains(line)), "{shown}");
        });
    }

    #[test]
    fn an_input_is_secret_if_it_holds_a_value_or_is_a_short_one() {
        let redactor = Redactor::new(["739", "hunter2", ""].map(str::to_owned));
        for text in ["739", r#"{"pin": 739}"#, r#"["739"]"#, "db://app:hunter2@host"] {
            assert!(redactor.is_in_input(text), "{text}");
        }
        for text in ["17390", "", r#"{"name": ""}"#] {
            assert!(!redactor.is_in_input(text), "{text}");
        }
    }
}
