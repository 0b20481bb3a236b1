//! Comparing the two sides of one change, attribute by attribute.

use std::collections::BTreeSet;

use nigari_api::view::{Attribute, Shown};
use serde_json::Value;

use super::{
    alignment::{self, Pair},
    excerpt,
    node::{Node, quoted},
};
use crate::masking::disclosure::Disclosure;

/// One side of a change at some path. Each mark has the value's shape, or is `true` for all of it.
#[derive(Clone, Copy)]
pub(super) struct Side<'a> {
    /// `None` if it is absent. A null is `Some(Node::Null)`.
    pub value: Option<&'a Node>,
    pub sensitive: &'a Value,
    pub unknown: &'a Value,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step<'a> {
    Index(usize),
    Key(&'a str),
}

pub(super) struct Walk<'a> {
    pub disclosure: &'a Disclosure,
    pub address: &'a str,
    /// An output has no attributes: its value stands by itself.
    pub is_output: bool,
    /// The paths that force a replacement.
    pub forcing: &'a [Value],
    /// If there are any, only what lies on one of these paths is of interest.
    pub relevant: &'a [&'a Value],
}

impl<'a> Side<'a> {
    pub const ABSENT: Self = Self { value: None, sensitive: &Value::Null, unknown: &Value::Null };

    fn at(self, step: Step<'_>) -> Self {
        let inner = |marks: &'a Value| match step {
            Step::Key(key) => &marks[key],
            Step::Index(index) => &marks[index],
        };
        let value = match (self.value, step) {
            (Some(Node::Map(fields)), Step::Key(key)) => fields.get(key),
            (Some(Node::List(items)), Step::Index(index)) => items.get(index),
            _ => None,
        };
        Self { value, sensitive: inner(self.sensitive), unknown: inner(self.unknown) }
    }

    /// The keys or indices below it. An unknown attribute is only among the marks.
    fn steps(self) -> BTreeSet<Step<'a>> {
        let unknown = self.unknown.as_object().into_iter().flat_map(|marks| marks.keys());
        let mut steps = BTreeSet::from_iter(unknown.map(|key| Step::Key(key)));
        match self.value {
            Some(Node::Map(fields)) => steps.extend(fields.keys().map(|key| Step::Key(key))),
            Some(Node::List(items)) => steps.extend((0..items.len()).map(Step::Index)),
            _ => {}
        }
        steps
    }

    fn without_null(self) -> Self {
        Self { value: self.value.filter(|value| **value != Node::Null), ..self }
    }

    fn is_absent(self) -> bool {
        self.value.is_none() && !has_mark(self.unknown)
    }

    /// Whether it has anything in it that could be a secret.
    fn has_content(self) -> bool {
        self.value.is_some_and(|value| match value {
            Node::Null => false,
            Node::List(items) => !items.is_empty(),
            Node::Map(fields) => !fields.is_empty(),
            _ => true,
        })
    }
}

fn has_mark(marks: &Value) -> bool {
    match marks {
        Value::Array(items) => items.iter().any(has_mark),
        Value::Object(fields) => fields.values().any(has_mark),
        mark => *mark == true,
    }
}

/// Providers turn an unset text into null and back in every element of a set that they change. Such
/// elements are still paired, and that difference is then shown like any other.
fn is_same_element(old: &Node, new: &Node) -> bool {
    match (old, new) {
        (Node::Null, Node::Text(text)) | (Node::Text(text), Node::Null) => text.is_empty(),
        (Node::Map(old), Node::Map(new)) => {
            old.len() == new.len()
                && old
                    .iter()
                    .all(|(key, old)| new.get(key).is_some_and(|new| is_same_element(old, new)))
        }
        _ => old == new,
    }
}

/// Whether one of the engine's paths leads to `path`, or through it.
fn overlaps(theirs: &Value, path: &[Step<'_>]) -> bool {
    let is_same = |(their, step): (&Value, &Step<'_>)| match *step {
        Step::Key(key) => *their == *key,
        Step::Index(index) => *their == index,
    };
    theirs.as_array().is_none_or(|steps| steps.iter().zip(path).all(is_same))
}

impl Walk<'_> {
    /// What differs, in the order of the paths.
    pub fn differences<'n>(&self, before: Side<'n>, after: Side<'n>) -> Vec<Attribute> {
        let mut found = Vec::new();
        self.compare(&mut Vec::new(), before, after, &mut found);
        found
    }

    fn compare<'n>(
        &self,
        path: &mut Vec<Step<'n>>,
        mut before: Side<'n>,
        mut after: Side<'n>,
        found: &mut Vec<Attribute>,
    ) {
        // A resource has every attribute of its type, and those that are not set are null.
        if !self.is_output && path.len() <= 1 {
            (before, after) = (before.without_null(), after.without_null());
        }
        let is_equal = before.value == after.value && !has_mark(after.unknown);
        let is_relevant =
            self.relevant.is_empty() || self.relevant.iter().any(|it| overlaps(it, path));
        let is_marked_alike = (*before.sensitive == true && *after.sensitive == true)
            || !(has_mark(before.sensitive) || has_mark(after.sensitive));
        if !is_relevant || (is_equal && (is_marked_alike || before.is_absent())) {
            return;
        }
        let steps = &before.steps() | &after.steps();
        if steps.is_empty() || *before.sensitive == true || *after.sensitive == true {
            return found.push(self.note(path, before, after));
        }
        let is_alike = matches!(
            (before.value, after.value),
            (Some(Node::Map(_)), Some(Node::Map(_))) | (Some(Node::List(_)), Some(Node::List(_)))
        );
        let is_root = !self.is_output && path.is_empty();
        let stays_filled = is_alike && !after.steps().is_empty();
        if let Some(pairs) = self.align(path, before, after).filter(|_| stays_filled) {
            for (old, new) in pairs {
                let at = |side: Side<'n>, index: Option<usize>| {
                    index.map_or(Side::ABSENT, |index| side.at(Step::Index(index)))
                };
                path.push(Step::Index(new.or(old).unwrap_or_default()));
                self.compare(path, at(before, old), at(after, new), found);
                path.pop();
            }
            return;
        }
        if is_root || stays_filled || before.is_absent() || after.is_absent() {
            for step in steps {
                path.push(step);
                self.compare(path, before.at(step), after.at(step), found);
                path.pop();
            }
            return;
        }
        // The type changes. Split it, or one hidden or unknown part would hide all the others.
        let is_split = match self.hides(path, before) || self.hides(path, after) {
            true => !(before.has_content() && after.has_content()),
            false => *after.unknown != true && has_mark(after.unknown),
        };
        if is_split {
            self.compare(path, before, Side::ABSENT, found);
            self.compare(path, Side::ABSENT, after, found);
        } else {
            found.push(self.note(path, before, after));
        }
    }

    /// The elements in pairs, if both sides are lists whose positions mean nothing here.
    fn align(&self, path: &[Step<'_>], before: Side<'_>, after: Side<'_>) -> Option<Vec<Pair>> {
        let (Node::List(old), Node::List(new)) = (before.value?, after.value?) else { return None };
        let names_an_element = |theirs: &Value| {
            overlaps(theirs, path) && theirs.as_array().is_some_and(|it| it.len() > path.len())
        };
        // Only its position ties a secret to its successor, or the engine's path to an element.
        let is_positional = self.hides(path, before)
            || self.hides(path, after)
            || self.forcing.iter().chain(self.relevant.iter().copied()).any(names_an_element);
        let is_same = |one: usize, other: usize| {
            is_same_element(&old[one], &new[other]) && !has_mark(&after.unknown[other])
        };
        (!is_positional).then(|| alignment::paired(old.len(), new.len(), is_same))
    }

    fn hides(&self, path: &[Step<'_>], side: Side<'_>) -> bool {
        let attribute = match path.first() {
            Some(Step::Key(key)) if !self.is_output => *key,
            _ => "",
        };
        has_mark(side.sensitive) || side.value.is_some_and(|value| !self.shows(attribute, value))
    }

    /// The value afterwards, as JSON, if all of it is known and may be shown.
    pub fn whole(&self, [before, after]: [Side<'_>; 2]) -> Option<String> {
        let is_withheld =
            has_mark(after.unknown) || self.hides(&[], before) || self.hides(&[], after);
        after.value.filter(|_| !is_withheld).map(ToString::to_string)
    }

    pub fn shows(&self, attribute: &str, value: &Node) -> bool {
        let shows = |leaf: &str| self.disclosure.shows(self.address, attribute, leaf);
        match value {
            Node::Null | Node::Bool(_) => true,
            Node::Text(text) => shows(text),
            // A long number may be known as a secret only in its rounded form.
            Node::Number(digits) => {
                let rounded = digits.parse::<serde_json::Number>().map(|it| it.to_string());
                shows(digits) && rounded.ok().is_none_or(|rounded| shows(&rounded))
            }
            Node::List(items) => items.iter().all(|item| self.shows(attribute, item)),
            Node::Map(fields) => fields.iter().all(|(key, field)| {
                self.disclosure.label(key) == *key && self.shows(attribute, field)
            }),
        }
    }

    fn note(&self, path: &[Step<'_>], before: Side<'_>, after: Side<'_>) -> Attribute {
        // If one side is hidden, both are: the other is the secret's old or new value.
        let is_hidden = self.hides(path, before) || self.hides(path, after);
        let show = |side: Side<'_>| match side.value {
            _ if *side.unknown == true => Some(Shown::Unknown),
            None => None,
            Some(_) if is_hidden => Some(Shown::Sensitive),
            Some(value) => Some(Shown::Known(value.to_string())),
        };
        let (mut old, mut new) = (show(before), show(after));
        let is_kept = !before.is_absent() && !after.is_absent();
        let stays = before.value == after.value && !has_mark(after.unknown);
        let remarking = match (*before.sensitive == true, *after.sensitive == true) {
            (false, true) if is_kept => Some("becomes sensitive"),
            (true, false) if is_kept && *after.unknown != true => Some("is no longer sensitive"),
            _ => None,
        };
        let note = match (&mut old, &mut new, remarking) {
            (_, _, Some(news)) if stays => Some(format!("It {news}, and its value stays")),
            (_, _, Some(news)) => Some(format!("It changes, and {news}")),
            (Some(Shown::Known(old)), Some(Shown::Known(new)), _) => {
                excerpt::around_difference(old, new)
            }
            _ => None,
        };
        let mut cut = false;
        for shown in [&mut old, &mut new] {
            if let Some(Shown::Known(text)) = shown {
                cut |= excerpt::cut(text);
            }
        }
        Attribute {
            path: self.written(path),
            before: old,
            after: new,
            forces_replacement: self.forcing.iter().any(|it| overlaps(it, path)),
            note,
            cut,
        }
    }

    /// A key that is no plain name is quoted, so that no two paths look alike.
    fn written(&self, path: &[Step<'_>]) -> String {
        let is_name = |key: &str| {
            key.starts_with(|it: char| it.is_ascii_alphabetic() || it == '_')
                && key.bytes().all(|it| it.is_ascii_alphanumeric() || b"_-".contains(&it))
        };
        let steps = path.iter().map(|step| match *step {
            Step::Index(index) => format!("[{index}]"),
            Step::Key(key) if is_name(key) => format!(".{key}"),
            // Mask first: after escaping, a secret in the key would no longer match.
            Step::Key(key) => format!("[{}]", quoted(&self.disclosure.label(key))),
        });
        self.disclosure.label(String::from_iter(steps).trim_start_matches('.'))
    }
}
