//! A JSON plan as a diff for each resource and attribute, without a sensitive value.

use std::collections::BTreeSet;

use nigari_api::view::{Attribute, Change, Diff, Entry, Shown};
use nigari_operator::shorten;
use serde_json::Value;

use super::disclosure::Disclosure;

const MAX_VALUE_BYTES: usize = 4 << 10;
const MAX_ATTRIBUTES: usize = 500;

/// One side of a change at some path. Each mark has the value's shape, or is `true` for all of it.
#[derive(Clone, Copy)]
struct Side<'a> {
    value: &'a Value,
    sensitive: &'a Value,
    unknown: &'a Value,
}

struct Walk<'a> {
    disclosure: &'a Disclosure,
    address: &'a str,
    /// The paths that force a replacement.
    forcing: &'a [Value],
    path: Vec<Value>,
    found: Vec<Attribute>,
}

/// A [`Diff`], as JSON.
pub(super) fn masked(plan: &[u8], disclosure: &Disclosure) -> serde_json::Result<Vec<u8>> {
    let plan: Value = serde_json::from_slice(plan)?;
    let resources = plan["resource_changes"].as_array().into_iter().flatten().filter_map(|it| {
        let address = it["address"].as_str()?;
        Some(entry(address, change_of(it)?, reason(it), &it["change"], disclosure))
    });
    let outputs = plan["output_changes"].as_object().into_iter().flatten();
    let outputs =
        outputs.filter(|(_, change)| change["actions"][0] != "no-op").map(|(name, change)| {
            entry(&format!("output.{name}"), Change::Output, None, change, disclosure)
        });
    let mut entries = Vec::from_iter(resources.chain(outputs));
    entries.sort_by_key(|entry| entry.change);
    serde_json::to_vec(&Diff { entries, ..Diff::default() })
}

fn change_of(resource: &Value) -> Option<Change> {
    let actions = resource["change"]["actions"].as_array()?;
    let has = |action: &str| actions.iter().any(|it| it == action);
    Some(match () {
        () if has("create") && actions.len() > 1 => Change::Replace,
        () if has("delete") => Change::Delete,
        () if has("forget") => Change::Forget,
        () if has("create") => Change::Create,
        () if has("update") => Change::Update,
        () if has("read") => Change::Read,
        () if resource["change"]["importing"].is_object() => Change::Import,
        () if resource["previous_address"].is_string() => Change::Move,
        () => return None,
    })
}

fn reason(resource: &Value) -> Option<String> {
    let why = resource["action_reason"].as_str().map(|code| match code {
        "replace_because_tainted" => "It is tainted".to_owned(),
        "replace_because_cannot_update" => "An attribute cannot be changed in place".to_owned(),
        "replace_by_request" => "Someone has asked for the replacement".to_owned(),
        "replace_by_triggers" => "Its replace_triggered_by has fired".to_owned(),
        "delete_because_no_resource_config" => "It is no longer in the configuration".to_owned(),
        "delete_because_no_module" => "Its module is no longer in the configuration".to_owned(),
        "delete_because_count_index" => "Its index is beyond count".to_owned(),
        "delete_because_each_key" => "Its key is no longer in for_each".to_owned(),
        other => other.replace('_', " "),
    });
    let moved = resource["previous_address"].as_str().map(|from| format!("Moved from {from}"));
    let deposed = resource["deposed"]
        .as_str()
        .map(|key| format!("Left over from a failed replacement ({key})"));
    let imported = resource["change"]["importing"].is_object().then(|| "Imported".to_owned());
    Some(Vec::from_iter([why, moved, deposed, imported].into_iter().flatten()).join(". "))
        .filter(|it| !it.is_empty())
}

fn entry(
    address: &str,
    kind: Change,
    reason: Option<String>,
    change: &Value,
    disclosure: &Disclosure,
) -> Entry {
    let forcing = change["replace_paths"].as_array().map_or(&[][..], Vec::as_slice);
    let mut walk = Walk { disclosure, address, forcing, path: Vec::new(), found: Vec::new() };
    walk.compare(
        Side {
            value: &change["before"],
            sensitive: &change["before_sensitive"],
            unknown: &Value::Null,
        },
        Side {
            value: &change["after"],
            sensitive: &change["after_sensitive"],
            unknown: &change["after_unknown"],
        },
    );
    let mut attributes = walk.found;
    attributes.sort_by_key(|it| !it.forces_replacement);
    let omitted = attributes.len().saturating_sub(MAX_ATTRIBUTES);
    attributes.truncate(MAX_ATTRIBUTES);
    let reason = reason.map(|reason| disclosure.label(&reason));
    Entry { address: disclosure.label(address), change: kind, reason, attributes, omitted }
}

impl<'a> Side<'a> {
    fn at(self, step: &Value) -> Self {
        let inner = |outer: &'a Value| match step {
            Value::String(key) => &outer[key],
            index => &outer[index.as_u64().unwrap_or_default() as usize],
        };
        Self {
            value: inner(self.value),
            sensitive: inner(self.sensitive),
            unknown: inner(self.unknown),
        }
    }

    /// The keys or indices below it. An unknown attribute is only among the marks.
    fn steps(self) -> impl Iterator<Item = (Option<&'a String>, usize)> {
        [self.value, self.unknown].into_iter().flat_map(|value| {
            let keys = value.as_object().into_iter().flat_map(|fields| fields.keys());
            let indices = 0..value.as_array().map_or(0, Vec::len);
            keys.map(|key| (Some(key), 0)).chain(indices.map(|index| (None, index)))
        })
    }

    fn is_scalar(self) -> bool {
        !(self.value.is_null() || self.value.is_object() || self.value.is_array())
    }
}

fn has_mark(marks: &Value) -> bool {
    match marks {
        Value::Array(items) => items.iter().any(has_mark),
        Value::Object(fields) => fields.values().any(has_mark),
        mark => *mark == true,
    }
}

impl Walk<'_> {
    fn compare(&mut self, before: Side<'_>, after: Side<'_>) {
        if before.value == after.value && !has_mark(after.unknown) {
            return;
        }
        let is_whole = *after.unknown == true
            || [before, after].iter().any(|side| *side.sensitive == true || side.is_scalar());
        let steps = BTreeSet::from_iter(before.steps().chain(after.steps()));
        if is_whole || steps.is_empty() {
            return self.note(before, after);
        }
        for (key, index) in steps {
            let step = key.map_or(Value::from(index), |key| key.as_str().into());
            let (before, after) = (before.at(&step), after.at(&step));
            self.path.push(step);
            self.compare(before, after);
            self.path.pop();
        }
    }

    fn note(&mut self, before: Side<'_>, after: Side<'_>) {
        // What is sensitive on one side is so on both: the other is its predecessor or successor.
        let is_sensitive = has_mark(before.sensitive) || has_mark(after.sensitive);
        let show = |side: Side<'_>| match side.value {
            _ if has_mark(side.unknown) => Some(Shown::Unknown),
            Value::Null => None,
            _ if is_sensitive => Some(Shown::Sensitive),
            value => {
                let text = value.to_string();
                let attribute = self.path.first().and_then(Value::as_str).unwrap_or_default();
                let shows = |leaf: &String| self.disclosure.shows(self.address, attribute, leaf);
                let is_clean = super::leaves(value).iter().all(shows);
                Some(if is_clean {
                    Shown::Known(shorten(&text, MAX_VALUE_BYTES))
                } else {
                    Shown::Sensitive
                })
            }
        };
        let overlaps = |forcing: &Value| {
            forcing.as_array().is_some_and(|it| it.iter().zip(&self.path).all(|(a, b)| a == b))
        };
        let steps = self
            .path
            .iter()
            .map(|step| step.as_str().map_or(format!("[{step}]"), |key| format!(".{key}")));
        self.found.push(Attribute {
            path: self.disclosure.label(String::from_iter(steps).trim_start_matches('.')),
            before: show(before),
            after: show(after),
            forces_replacement: self.forcing.iter().any(overlaps),
        });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn diff(resources: Value) -> Diff {
        let plan = json!({ "resource_changes": resources }).to_string();
        serde_json::from_slice(
            &masked(plan.as_bytes(), &Disclosure::hiding(plan.as_bytes(), &["from-a-secret"]))
                .unwrap(),
        )
        .unwrap()
    }

    #[test]
    fn a_replacement_comes_first_with_what_forces_it() {
        let Diff { entries, .. } = diff(json!([
            { "address": "a.new", "change": { "actions": ["create"], "after": { "x": null } } },
            { "address": "a.same", "change": { "actions": ["no-op"] } },
            { "address": "a.swapped", "change": {
                "actions": ["delete", "create"], "replace_paths": [["zone"]],
                "before": { "id": "1", "same": 1, "zone": [{ "n": 1 }] },
                "after": { "same": 1, "zone": [{ "n": 2 }] }, "after_unknown": { "id": true },
            } },
        ]));
        assert_eq!(
            Vec::from_iter(entries.iter().map(|it| it.change)),
            [Change::Replace, Change::Create]
        );
        assert_eq!(
            json!(entries[0].attributes),
            json!([
                { "path": "zone[0].n", "before": { "known": "1" }, "after": { "known": "2" }, "forcesReplacement": true },
                { "path": "id", "before": { "known": "\"1\"" }, "after": "unknown", "forcesReplacement": false },
            ])
        );
    }

    #[test]
    fn no_sensitive_value_is_shown_wherever_it_stands() {
        let Diff { entries, .. } = diff(json!([{ "address": "a.b[\"from-a-secret\"]", "change": {
            "actions": ["update"],
            "before": { "nested": { "pin": "n1" }, "later": "l1", "map": { "key1": 1 } },
            "before_sensitive": { "nested": { "pin": true }, "map": true },
            "after": { "later": "hunter2", "copy": "is hunter2", "given": "from-a-secret", "map": { "key2": 1 } },
            "after_sensitive": { "later": true },
            "after_unknown": { "nested": true },
        } }]));
        let shown = json!(entries).to_string();
        assert_eq!(entries[0].attributes.len(), 5);
        for secret in ["n1", "l1", "hunter2", "from-a-secret", "key1", "key2"] {
            assert!(!shown.contains(secret), "{secret} in {shown}");
        }
    }
}
