//! A JSON plan as a diff for each resource and attribute, without a sensitive value.

mod alignment;
mod excerpt;
mod node;
mod walk;

use std::collections::BTreeMap;

use nigari_api::view::{Change, Diff, Entry};
use serde::Deserialize;
use serde_json::Value;

use self::{
    node::{Node, quoted},
    walk::{Side, Walk},
};
use super::disclosure::Disclosure;

const MAX_ATTRIBUTES: usize = 500;
/// For the whole values of outputs, together.
const MAX_OUTPUT_BYTES: usize = 128 << 10;
/// The plan's JSON tells neither a list from a set, nor which side of an output is sensitive.
const NO_VISIBLE_CHANGE: &str = "Its values stay, and only a type or a sensitivity changes";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Plan {
    resource_changes: Vec<Resource>,
    output_changes: BTreeMap<String, Sides>,
    resource_drift: Vec<Resource>,
    relevant_attributes: Vec<Relevant>,
    action_invocations: Vec<Invocation>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resource {
    address: String,
    previous_address: Option<String>,
    mode: String,
    deposed: Option<String>,
    action_reason: Option<String>,
    change: Sides,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Sides {
    actions: Vec<String>,
    before: Node,
    after: Node,
    before_sensitive: Value,
    after_sensitive: Value,
    after_unknown: Value,
    replace_paths: Vec<Value>,
    importing: Option<Importing>,
}

#[derive(Deserialize)]
struct Importing {
    id: Option<String>,
}

/// An attribute that a planned change depends on.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Relevant {
    resource: String,
    attribute: Value,
}

/// One run of an `action` block, which only Terraform has.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Invocation {
    address: String,
    config_values: Node,
    config_sensitive: Value,
    config_unknown: Value,
}

/// A [`Diff`], as JSON.
pub(crate) fn masked(plan: &[u8], disclosure: &Disclosure) -> serde_json::Result<Vec<u8>> {
    let plan: Plan = serde_json::from_slice(plan)?;
    let resources = plan.resource_changes.iter().filter_map(|it| it.planned(disclosure));
    let outputs = plan.output_changes.iter().filter_map(|(name, it)| output(name, it, disclosure));
    let invocations = plan.action_invocations.iter().map(|it| it.planned(disclosure));
    let drift = plan
        .resource_drift
        .iter()
        .filter_map(|it| it.drifted(&plan.relevant_attributes, disclosure));
    let mut entries = Vec::from_iter(resources.chain(outputs).chain(invocations).chain(drift));
    entries.sort_by_key(|entry| entry.change);
    let mut room = MAX_OUTPUT_BYTES;
    let outputs = plan.output_changes.iter().filter(|(_, it)| !it.has("no-op")).filter_map(
        |(name, change)| {
            let address = format!("output.{name}");
            let value =
                Walk { is_output: true, ..walk(&address, disclosure) }.whole(change.both())?;
            room = room.checked_sub(value.len())?;
            (disclosure.label(name) == *name).then(|| (name.clone(), value))
        },
    );
    serde_json::to_vec(&Diff {
        entries,
        outputs: outputs.collect(),
        exact: true,
        ..Diff::default()
    })
}

fn walk<'a>(address: &'a str, disclosure: &'a Disclosure) -> Walk<'a> {
    Walk { disclosure, address, is_output: false, forcing: &[], relevant: &[] }
}

fn entry(walk: &Walk<'_>, change: Change, reasons: Vec<String>, sides: [Side<'_>; 2]) -> Entry {
    let mut attributes = walk.differences(sides[0], sides[1]);
    attributes.sort_by_key(|it| !it.forces_replacement);
    let omitted = attributes.len().saturating_sub(MAX_ATTRIBUTES);
    attributes.truncate(MAX_ATTRIBUTES);
    let is_unexplained = attributes.is_empty() && matches!(change, Change::Update | Change::Output);
    let reasons = reasons.iter().map(|it| walk.disclosure.label(it));
    let reasons = reasons.chain(is_unexplained.then(|| NO_VISIBLE_CHANGE.to_owned()));
    let reason = Some(Vec::from_iter(reasons).join(". ")).filter(|it| !it.is_empty());
    let address = walk.disclosure.label(walk.address);
    Entry {
        address,
        change,
        reason,
        import_id: None,
        create_before_destroy: false,
        attributes,
        omitted,
    }
}

fn output(name: &str, change: &Sides, disclosure: &Disclosure) -> Option<Entry> {
    let [before, after] = change.both();
    let (sides, reason) = match () {
        () if change.has("no-op") => return None,
        () if change.has("create") => ([Side::ABSENT, after], Some("It is new")),
        () if change.has("delete") => ([before, Side::ABSENT], Some("It is removed")),
        () => ([before, after], None),
    };
    let address = format!("output.{name}");
    let walk = Walk { is_output: true, ..walk(&address, disclosure) };
    Some(entry(&walk, Change::Output, Vec::from_iter(reason.map(str::to_owned)), sides))
}

impl Sides {
    fn has(&self, action: &str) -> bool {
        self.actions.iter().any(|it| it == action)
    }

    fn both(&self) -> [Side<'_>; 2] {
        [
            Side { value: Some(&self.before), sensitive: &self.before_sensitive, ..Side::ABSENT },
            Side {
                value: Some(&self.after),
                sensitive: &self.after_sensitive,
                unknown: &self.after_unknown,
            },
        ]
    }
}

impl Invocation {
    fn planned(&self, disclosure: &Disclosure) -> Entry {
        let config = Side {
            value: Some(&self.config_values),
            sensitive: &self.config_sensitive,
            unknown: &self.config_unknown,
        };
        entry(&walk(&self.address, disclosure), Change::Invoke, Vec::new(), [Side::ABSENT, config])
    }
}

impl Resource {
    fn moved_from(&self) -> Option<&String> {
        self.previous_address.as_ref().filter(|from| **from != self.address)
    }

    fn planned(&self, disclosure: &Disclosure) -> Option<Entry> {
        let has = |action| self.change.has(action);
        let change = match () {
            () if self.mode == "ephemeral" => return None,
            () if has("create") && self.change.actions.len() > 1 => Change::Replace,
            () if has("delete") => Change::Delete,
            () if has("forget") => Change::Forget,
            () if has("create") => Change::Create,
            () if has("read") => Change::Read,
            // Also an action that only a later engine has.
            () if !has("no-op") => Change::Update,
            () if self.change.importing.is_some() => Change::Import,
            () if self.moved_from().is_some() => Change::Move,
            () => return None,
        };
        let walk = Walk { forcing: &self.change.replace_paths, ..walk(&self.address, disclosure) };
        let [before, after] = self.change.both();
        // An import shows every attribute as new.
        let before = if change == Change::Import { Side::ABSENT } else { before };
        Some(Entry {
            import_id: self.import_id(&walk).cloned(),
            create_before_destroy: self.change.actions == ["create", "delete"],
            ..entry(&walk, change, self.reasons(&walk), [before, after])
        })
    }

    /// `None` also if the id may not be shown.
    fn import_id(&self, walk: &Walk<'_>) -> Option<&String> {
        let is_marked = self.change.both().iter().any(|side| side.sensitive["id"] == true);
        let id = self.change.importing.as_ref()?.id.as_ref()?;
        (!is_marked && walk.shows("id", &Node::Text(id.clone()))).then_some(id)
    }

    /// The resource's drift. Like the engine, it shows only attributes that the plan depends on.
    fn drifted(&self, relevant: &[Relevant], disclosure: &Disclosure) -> Option<Entry> {
        let own =
            relevant.iter().filter(|it| it.resource.is_empty() || it.resource == self.address);
        let paths =
            Some(Vec::from_iter(own.map(|it| &it.attribute))).filter(|it| !it.is_empty())?;
        let walk = Walk { relevant: &paths, ..walk(&self.address, disclosure) };
        let verb = if self.change.has("delete") { "been deleted" } else { "changed" };
        let reason = format!("It has {verb} outside the engine, since the last apply");
        Some(entry(&walk, Change::Drift, vec![reason], self.change.both()))
            .filter(|it| !it.attributes.is_empty())
    }

    fn reasons(&self, walk: &Walk<'_>) -> Vec<String> {
        let why = self.action_reason.as_deref().map(|code| match code {
            "replace_because_tainted" => "It is tainted".to_owned(),
            "replace_because_cannot_update" => "An attribute cannot be changed in place".to_owned(),
            "replace_by_request" => "Someone has asked for the replacement".to_owned(),
            "replace_by_triggers" => "Its replace_triggered_by has fired".to_owned(),
            "delete_because_no_resource_config" => {
                "It is no longer in the configuration".to_owned()
            }
            "delete_because_no_module" => "Its module is no longer in the configuration".to_owned(),
            "delete_because_count_index" => "Its index is beyond count".to_owned(),
            "delete_because_each_key" => "Its key is no longer in for_each".to_owned(),
            other => other.replace('_', " "),
        });
        let how = match Vec::from_iter(self.change.actions.iter().map(String::as_str))[..] {
            ["forget"] => Some("It leaves the state, and is not destroyed"),
            ["forget", "create"] | ["create", "forget"] => {
                Some("The old one leaves the state, and is not destroyed")
            }
            ["create", "delete"] => Some("The new one is made before the old one is destroyed"),
            _ => None,
        };
        let moved = self.moved_from().map(|from| format!("Moved from {from}"));
        let deposed =
            self.deposed.as_ref().map(|key| format!("Left over from a failed replacement ({key})"));
        let imported = self.change.importing.as_ref().map(|_| {
            let from = self.import_id(walk).map(|id| format!(" from {}", quoted(id)));
            let fate = if self.change.has("delete") { ", and then destroyed" } else { "" };
            format!("Imported{}{fate}", from.unwrap_or_default())
        });
        [why, how.map(str::to_owned), moved, deposed, imported].into_iter().flatten().collect()
    }
}

#[cfg(test)]
mod tests {
    use nigari_api::view::Shown;
    use serde_json::json;

    use super::*;

    /// Each entry and each attribute on a line.
    fn lines(plan: &str) -> Vec<String> {
        let disclosure = Disclosure::hiding(plan.as_bytes(), &["from-a-secret"]);
        let diff: Diff =
            serde_json::from_slice(&masked(plan.as_bytes(), &disclosure).unwrap()).unwrap();
        let side = |side: Option<Shown>| match side {
            Some(Shown::Known(text)) => text,
            other => other.map_or("absent".to_owned(), |it| format!("{it:?}")),
        };
        let remark = |text: Option<String>| text.map(|it| format!(": {it}")).unwrap_or_default();
        let mut lines = Vec::new();
        for entry in diff.entries {
            lines.push(format!("{:?} {}{}", entry.change, entry.address, remark(entry.reason)));
            lines.extend(entry.attributes.into_iter().map(|it| {
                let note = remark(it.note) + if it.cut { " (cut)" } else { "" };
                format!("{} {} > {}{note}", it.path, side(it.before), side(it.after))
            }));
        }
        lines
    }

    /// The attributes of an update of `x`. `marks` are further fields of the change.
    fn update(before: &str, after: &str, marks: &str) -> String {
        let change = format!(
            r#""actions":["update"],{marks}"before":{{"x":{before}}},"after":{{"x":{after}}}"#
        );
        lines(&format!(r#"{{"resource_changes":[{{"address":"a.b","change":{{{change}}}}}]}}"#))
            [1..]
            .join("; ")
    }

    #[test]
    fn every_difference_between_two_values_is_shown() {
        for (before, after, expected) in [
            (
                "12345678901234567890123",
                "12345678901234567890124",
                "x 12345678901234567890123 > 12345678901234567890124",
            ),
            ("0.10000000000000000001", "0.1", "x 0.10000000000000000001 > 0.1"),
            (
                r#"{"a":1,"b":null}"#,
                r#"{"a":null,"c":null}"#,
                "x.a 1 > null; x.b null > absent; x.c absent > null",
            ),
            ("[1,null]", "[1]", "x[1] null > absent"),
            ("[1,2,3]", "[0,1,2,3]", "x[0] absent > 0"),
            ("[1,2,3,4]", "[2,5,4,6]", "x[0] 1 > absent; x[1] 3 > 5; x[3] absent > 6"),
            ("[1,2]", "[2,1]", "x[0] 1 > absent; x[1] absent > 1"),
            (r#"[{"a":1}]"#, r#"[{"a":0},{"a":1}]"#, "x[0].a absent > 0"),
            (
                r#"["from-a-secret",1]"#,
                r#"["its successor"]"#,
                "x[0] Sensitive > Sensitive; x[1] 1 > absent",
            ),
            (r#""1""#, "1", r#"x "1" > 1"#),
            ("[]", "{}", "x [] > {}"),
            ("null", "[]", "x absent > []"),
            ("[1]", r#"{"0":1}"#, r#"x [1] > {"0":1}"#),
            (r#"[{"a":1},{"a":1}]"#, "[{},null]", r#"x[0] {"a":1} > {}; x[1] {"a":1} > null"#),
            (
                r#"{"a":{"b":1},"a.b":2}"#,
                r#"{"a":{"b":2},"a.b":1}"#,
                r#"x.a.b 1 > 2; x["a.b"] 2 > 1"#,
            ),
            (r#""é b""#, r#""é\u00a0b\u202e""#, r#"x "é b" > "é\u00a0b\u202e""#),
            (r#""from-a-secret""#, r#""its successor""#, "x Sensitive > Sensitive"),
            (r#"{"from-a-secret":1}"#, "1", "x Sensitive > Sensitive"),
        ] {
            assert_eq!(update(before, after, ""), expected);
        }
    }

    #[test]
    fn a_mark_hides_no_more_than_it_covers_and_its_own_change_is_shown() {
        let (sensitive, unknown) =
            (r#""after_sensitive":{"x":[{"b":true}]},"#, r#""after_unknown":{"x":[{"b":true}]},"#);
        let pair = r#"[{"a":1,"b":2}]"#;
        assert_eq!(
            update(pair, pair, sensitive),
            "x[0].b Sensitive > Sensitive: It becomes sensitive, and its value stays"
        );
        assert_eq!(
            update(pair, pair, &sensitive.replace("after", "before")),
            "x[0].b Sensitive > Sensitive: It is no longer sensitive, and its value stays"
        );
        assert_eq!(update(pair, pair, &(sensitive.replace("after", "before") + sensitive)), "");
        assert_eq!(
            update("[null]", pair, sensitive),
            "x[0] null > absent; x[0].a absent > 1; x[0].b absent > Sensitive"
        );
        assert_eq!(
            update("[2]", r#"[{"a":1}]"#, unknown),
            "x[0] 2 > absent; x[0].a absent > 1; x[0].b absent > Unknown"
        );
    }

    #[test]
    fn a_long_value_keeps_what_changes_or_says_that_it_is_cut() {
        let long = |last: &str| json!("a line\n".repeat(900) + last).to_string();
        let shown = update(&long("allow"), &long("deny"), "");
        assert!(shown.len() < 400 && shown.contains(r#"a line\nallow" > …"#), "{shown}");
        assert!(shown.ends_with(r#"a line\ndeny": … stands for 7101 bytes that do not change"#));
        assert!(update("null", &"1".repeat(40_000), "").ends_with("1… (cut)"));
        let policy = |last: &str| json!(json!(["a".repeat(2000), last]).to_string()).to_string();
        let (before, after) = (policy("allow"), policy("deny"));
        assert_eq!(update(&before, &after, ""), format!("x {before} > {after}"));
    }

    #[test]
    fn moves_imports_actions_outputs_and_drift_are_described() {
        let plan = json!({
            "resource_changes": [
                { "address": "a.twin", "change": { "actions": ["forget", "create"] } },
                { "address": "a.old", "deposed": "0a", "change": { "actions": ["delete"] } },
                { "address": "a.here", "previous_address": "a.there", "change": {
                    "actions": ["update"], "importing": { "id": "i-1" }, "before": { "n": 1 }, "after": { "n": 2 },
                } },
                { "address": "a.found", "change": {
                    "actions": ["no-op"], "importing": { "id": "from-a-secret" }, "before": { "n": 1 }, "after": { "n": 1 },
                } },
            ],
            "action_invocations": [{ "address": "action.a.b", "config_values": { "n": 1 } }],
            "output_changes": {
                "nulled": { "actions": ["update"], "before": 1, "after": null },
                "secret": { "actions": ["update"], "before": 1, "after": 1, "before_sensitive": true, "after_sensitive": true },
            },
            "relevant_attributes": [{ "resource": "a.used", "attribute": ["n"] }],
            "resource_drift": [
                { "address": "a.used", "change": { "actions": ["update"], "before": { "m": 1, "n": 1 }, "after": { "m": 2, "n": 2 } } },
                { "address": "a.unused", "change": { "actions": ["delete"], "before": { "n": 1 } } },
            ],
        });
        let expected = [
            "Delete a.old: Left over from a failed replacement (0a)",
            "Replace a.twin: The old one leaves the state, and is not destroyed",
            "Update a.here: Moved from a.there. Imported from \"i-1\"",
            "n 1 > 2",
            "Import a.found: Imported",
            "n absent > 1",
            "Invoke action.a.b",
            "n absent > 1",
            "Output output.nulled",
            " 1 > null",
            &format!("Output output.secret: {NO_VISIBLE_CHANGE}"),
            "Drift a.used: It has changed outside the engine, since the last apply",
            "n 1 > 2",
        ];
        assert_eq!(lines(&plan.to_string()), expected);
        let entries = diff(plan["resource_changes"].clone()).entries;
        let ids = Vec::from_iter(entries.iter().map(|it| it.import_id.as_deref()));
        assert_eq!(ids, [None, None, Some("i-1"), None]);
    }

    fn diff(resources: Value) -> Diff {
        let plan = json!({ "resource_changes": resources }).to_string();
        serde_json::from_slice(
            &masked(plan.as_bytes(), &Disclosure::hiding(plan.as_bytes(), &["from-a-secret"]))
                .unwrap(),
        )
        .unwrap()
    }

    #[test]
    fn an_actions_arguments_are_masked() {
        let action = json!({ "address": "action.a.b", "config_values": { "a": "from-a-secret", "b": "plain" } });
        let plan = json!({ "action_invocations": [action] }).to_string().into_bytes();
        let shown = masked(&plan, &Disclosure::hiding(&plan, &["from-a-secret"])).unwrap();
        let shown = String::from_utf8(shown).unwrap();
        assert!(shown.contains("plain") && !shown.contains("from-a-secret"), "{shown}");
    }

    #[test]
    fn a_replacement_comes_first_with_what_forces_it() {
        let Diff { entries, .. } = diff(json!([
            { "address": "a.new", "change": { "actions": ["create"], "after": { "x": null } } },
            { "address": "a.same", "change": { "actions": ["no-op"] } },
            { "address": "a.swapped", "change": {
                "actions": ["create", "delete"], "replace_paths": [["zone"]],
                "before": { "id": "1", "same": 1, "zone": [{ "n": 1 }] },
                "after": { "same": 1, "zone": [{ "n": 2 }] }, "after_unknown": { "id": true },
            } },
        ]));
        assert_eq!(
            Vec::from_iter(entries.iter().map(|it| it.change)),
            [Change::Replace, Change::Create]
        );
        assert!(entries[0].create_before_destroy && !entries[1].create_before_destroy);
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
        assert_eq!(entries[0].attributes.len(), 6);
        for secret in ["n1", "l1", "hunter2", "from-a-secret", "key1", "key2"] {
            assert!(!shown.contains(secret), "{secret} in {shown}");
        }
    }
}
