//! Comparing two states by resource. It names attributes, and never shows a value.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow, ensure};
use nigari_base::{digest::sha256, output::say};
use nigari_tofu::state::{State, visit_values};
use serde_json::Value;

use crate::paint::{Colour, print_lines};

/// A hash of each attribute, by address.
fn hashes(state: &str) -> Result<BTreeMap<String, BTreeMap<String, String>>> {
    let mut all = BTreeMap::<String, BTreeMap<_, String>>::new();
    visit_values(state.as_bytes(), |address, values| {
        let attributes = all.entry(address.to_owned()).or_default();
        // An output's keys are part of its value.
        let named = values.as_object().filter(|_| !address.starts_with("output."));
        let pairs =
            named.map_or(vec![("value", values)], |it| it.iter().map(|(a, b)| (&**a, b)).collect());
        for (name, value) in pairs {
            // A deposed instance has the address of its successor.
            *attributes.entry(name.to_owned()).or_default() +=
                &sha256(value.to_string().as_bytes());
        }
    });
    // `visit_values` takes a malformed or encrypted state for an empty one.
    if all.is_empty() {
        State::parse(state.as_bytes(), String::new()).map_err(|it| anyhow!(it.message))?;
        // The parser's own message could quote a value.
        let whole: Value = serde_json::from_str(state).ok().context("a state is not valid JSON")?;
        ensure!(
            whole["encrypted_data"].is_null(),
            "a state is encrypted, so its resources cannot be compared"
        );
    }
    Ok(all)
}

fn lines(from: &str, to: &str) -> Result<Vec<String>> {
    let (from, to) = (hashes(from)?, hashes(to)?);
    let line = |address: &String| match (from.get(address), to.get(address)) {
        (Some(old), Some(new)) => {
            let names = BTreeSet::from_iter(old.keys().chain(new.keys()).map(String::as_str));
            let changed =
                Vec::from_iter(names.into_iter().filter(|it| old.get(*it) != new.get(*it)));
            (!changed.is_empty()).then(|| format!("~ {address} ({})", changed.join(", ")))
        }
        (Some(_), None) => Some(format!("- {address}")),
        _ => Some(format!("+ {address}")),
    };
    Ok(BTreeSet::from_iter(from.keys().chain(to.keys())).into_iter().filter_map(line).collect())
}

pub fn print(from: &str, to: &str) -> Result<()> {
    let lines = lines(from, to)?;
    if lines.is_empty() {
        say("No resource or output differs.");
    }
    print_lines(&lines.join("\n"), |_, line| match line.as_bytes()[0] {
        b'+' => Some(Colour::Green),
        b'-' => Some(Colour::Red),
        _ => Some(Colour::Yellow),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn resources_and_attributes_are_named_and_no_value_is() {
        let state = |other: &str, secret: &str| {
            let resource = |name, attributes| json!({ "mode": "managed", "type": "t", "name": name, "instances": [{ "attributes": attributes }] });
            let resources = [
                resource("db", json!({ "id": 1, "password": secret })),
                resource(other, json!({})),
                resource("same", json!({ "id": 2 })),
            ];
            json!({ "resources": resources, "outputs": { "o": { "value": { secret: 1 } } } })
                .to_string()
        };
        assert_eq!(
            super::lines(&state("old", "hunter2"), &state("new", "hunter3")).unwrap(),
            ["~ output.o (value)", "~ t.db (password)", "+ t.new", "- t.old"]
        );
        for unreadable in [r#"{"encrypted_data":""}"#, r#"{"resources":[{"mode":null}]}"#] {
            assert!(super::lines("{}", unreadable).is_err());
        }
    }
}
