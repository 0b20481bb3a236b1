//! What a run led to, and where two runs differ.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

/// Lists that the engine writes in the order of a Go map.
const UNORDERED: [&str; 6] = [
    "child_modules",
    "relevant_attributes",
    "checks",
    "check_results",
    "objects",
    "sensitive_attributes",
];
/// A shorter value could be part of an innocent word.
const SHORTEST_DRAWN: usize = 6;

pub struct Outcome {
    /// As `show -json` prints it, or null if there was nothing to apply.
    pub plan: Value,
    /// Decrypted, or null if there is none.
    pub state: Value,
    pub is_encrypted: bool,
    /// As `output -json` prints them.
    pub outputs: Value,
    /// What the module did outside the engine.
    pub effects: Value,
}

/// Names each id that was drawn at random after the resource and the step that it was drawn for.
/// So a resource that only one side replaces still shows, wherever its id has gone.
#[derive(Default)]
pub struct Aliases {
    names: BTreeMap<String, String>,
    step: usize,
}

/// A UUID, an id such as `vpc-0ac0f1aa`, or a long number such as `name_prefix` adds.
fn looks_drawn(id: &str) -> bool {
    let is_hex = |part: &str| part.len() >= 8 && part.bytes().all(|it| it.is_ascii_hexdigit());
    id.rsplit_once('-').is_some_and(|(_, last)| is_hex(last))
        || id.split(|it: char| !it.is_ascii_digit()).any(|digits| digits.len() >= 13)
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

impl Aliases {
    /// The outcome of the next step, without what must differ between any two runs.
    pub fn normalise(&mut self, outcome: Outcome) -> Value {
        let Outcome { mut plan, mut state, is_encrypted, outputs, effects } = outcome;
        self.step += 1;
        self.learn(&state);
        if let Some(state) = state.as_object_mut() {
            // The serial counts writes, and only a remote backend writes in mid-apply.
            state.retain(|key, _| key != "lineage" && key != "serial");
        }
        if let Some(plan) = plan.as_object_mut() {
            plan.remove("timestamp");
        }
        let mut whole = json!({
            "plan": plan, "state": state, "encrypted": is_encrypted, "outputs": outputs, "effects": effects,
        });
        let mut names = Vec::from_iter(&self.names);
        names.sort_by_key(|(id, _)| std::cmp::Reverse(id.len()));
        rename(&mut whole, &names);
        whole
    }

    fn learn(&mut self, state: &Value) {
        for resource in items(&state["resources"]).iter().filter(|it| it["mode"] == "managed") {
            let [module, kind, name] =
                ["module", "type", "name"].map(|key| resource[key].as_str().unwrap_or_default());
            for instance in items(&resource["instances"]) {
                let id = instance["attributes"]["id"].as_str().unwrap_or_default();
                if looks_drawn(id) || kind.starts_with("random_") && id.len() >= SHORTEST_DRAWN {
                    let (key, step) = (&instance["index_key"], self.step);
                    let alias = format!("<id of {module}.{kind}.{name}[{key}] from step {step}>");
                    self.names.entry(id.to_owned()).or_insert(alias);
                }
            }
        }
    }
}

fn rename(value: &mut Value, names: &[(&String, &String)]) {
    match value {
        Value::String(text) if text.parse::<jiff::Timestamp>().is_ok() => *text = "<time>".into(),
        Value::String(text) => {
            for (id, alias) in names {
                if text.contains(*id) {
                    *text = text.replace(*id, alias);
                }
            }
        }
        Value::Array(list) => {
            let is_id = |item: &Value| names.iter().any(|(id, _)| item == *id);
            let holds_only_ids = list.iter().all(is_id);
            list.iter_mut().for_each(|item| rename(item, names));
            // JSON does not tell a list from a set, which is in the order of the ids as drawn.
            if holds_only_ids {
                list.sort_by_cached_key(Value::to_string);
            }
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                rename(field, names);
                if let Some(list) = field.as_array_mut().filter(|_| UNORDERED.contains(&&**key)) {
                    list.sort_by_cached_key(Value::to_string);
                }
            }
        }
        _ => {}
    }
}

/// Each place where the two differ, as a JSON pointer, with what each has there.
pub fn differences(bare: &Value, other: &Value) -> BTreeMap<String, String> {
    let (mut found, mut pending) =
        (BTreeMap::new(), vec![(String::new(), Some(bare), Some(other))]);
    while let Some((place, bare, other)) = pending.pop() {
        match (bare, other) {
            _ if bare == other => {}
            (Some(Value::Object(bare)), Some(Value::Object(other))) => {
                let keys = BTreeSet::from_iter(bare.keys().chain(other.keys()));
                let under = |key| (format!("{place}/{key}"), bare.get(key), other.get(key));
                pending.extend(keys.into_iter().map(under));
            }
            (Some(Value::Array(bare)), Some(Value::Array(other))) => {
                let under = |index| (format!("{place}/{index}"), bare.get(index), other.get(index));
                pending.extend((0..bare.len().max(other.len())).map(under));
            }
            _ => {
                let [bare, other] =
                    [bare, other].map(|it| it.map_or("nothing".into(), Value::to_string));
                found.insert(place, format!("bare has {bare:.400}, and this has {other:.400}"));
            }
        }
    }
    found
}

#[test]
fn ids_may_differ_but_not_the_step_that_drew_them() {
    let with_id = |id: &str| Outcome {
        plan: Value::Null,
        state: json!({ "lineage": id, "resources": [
            { "mode": "managed", "type": "aws_vpc", "name": "a", "instances": [{ "attributes": { "id": id } }] },
        ] }),
        is_encrypted: false,
        outputs: json!({ "arn": format!("arn:{id}") }),
        effects: Value::Null,
    };
    let (mut bare, mut other) = (Aliases::default(), Aliases::default());
    let mut places = |bare_id, other_id| {
        let found =
            differences(&bare.normalise(with_id(bare_id)), &other.normalise(with_id(other_id)));
        Vec::from_iter(found.into_keys())
    };
    let the_id = ["/outputs/arn", "/state/resources/0/instances/0/attributes/id"];
    assert_eq!(places("vpc-0000aaaa", "vpc-1111bbbb"), [""; 0]);
    assert_eq!(places("vpc-0000aaaa", "vpc-2222cccc"), the_id);
    assert_eq!(places("chosen", "by-name"), the_id);
}
