//! What a plan's JSON marks as sensitive.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use crate::redact::leaves;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Plan {
    configuration: Configuration,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Configuration {
    root_module: Module,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Module {
    variables: BTreeMap<String, Variable>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Variable {
    sensitive: bool,
    ephemeral: bool,
}

/// Changes are parsed one at a time, since a whole plan would take many times its size.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Values<'a> {
    variables: Value,
    #[serde(borrow)]
    resource_changes: Option<Vec<&'a RawValue>>,
    #[serde(borrow)]
    output_changes: Option<BTreeMap<String, &'a RawValue>>,
}

/// The names of the root module's sensitive and ephemeral variables.
pub fn marked_variables(plan: &[u8]) -> serde_json::Result<Vec<String>> {
    let declared = serde_json::from_slice::<Plan>(plan)?.configuration.root_module.variables;
    Ok(declared
        .into_iter()
        .filter(|(_, it)| it.sensitive || it.ephemeral)
        .map(|(name, _)| name)
        .collect())
}

/// The names of the root module's variables that a saved plan holds, which are all but the ephemeral.
pub fn saved_variables(plan: &[u8]) -> serde_json::Result<Vec<String>> {
    let declared = serde_json::from_slice::<Plan>(plan)?.configuration.root_module.variables;
    Ok(declared.into_iter().filter(|(_, it)| !it.ephemeral).map(|(name, _)| name).collect())
}

/// The sensitive values of variables, resources and outputs.
pub fn marked_values(plan: &[u8]) -> Vec<String> {
    let (names, plan): (_, Values<'_>) = (
        marked_variables(plan).unwrap_or_default(),
        serde_json::from_slice(plan).unwrap_or_default(),
    );
    let parsed = |raw: &&RawValue| serde_json::from_str::<Value>(raw.get()).unwrap_or_default();
    let resources = plan
        .resource_changes
        .iter()
        .flatten()
        .map(|it| parsed(it).get_mut("change").map(Value::take).unwrap_or_default());
    let outputs = plan.output_changes.iter().flat_map(BTreeMap::values).map(parsed);
    let changed = resources.chain(outputs).flat_map(|change| {
        ["before", "after"]
            .map(|side| marked_leaves(&change[side], &change[format!("{side}_sensitive")]))
    });
    names
        .iter()
        .flat_map(|name| leaves(&plan.variables[name]["value"]))
        .chain(changed.flatten())
        .collect()
}

/// The plan without what a provider may be configured from: the values of secret and sensitive
/// variables, and what data sources mark as sensitive.
///
/// Resources keep their values. Otherwise `sensitive()` would hide any setting from a scanner.
pub fn without_credentials(
    plan: &[u8],
    is_secret: impl Fn(&str) -> bool,
) -> serde_json::Result<Vec<u8>> {
    let (marked, mut plan): (_, Value) = (marked_variables(plan)?, serde_json::from_slice(plan)?);
    let given = plan["variables"].as_object().into_iter().flat_map(|all| all.keys());
    let secret = Vec::from_iter(given.filter(|name| is_secret(name)).cloned());
    for name in marked.iter().chain(&secret) {
        let declared = format!("/configuration/root_module/variables/{name}/default");
        for place in [format!("/variables/{name}/value"), declared] {
            plan.pointer_mut(&place).into_iter().for_each(|it| *it = Value::Null);
        }
    }
    clear_data_sources(&mut plan);
    serde_json::to_vec(&plan)
}

fn clear_data_sources(value: &mut Value) {
    match value {
        Value::Object(fields) if fields.get("mode").is_some_and(|it| it == "data") => {
            let change = |side| (format!("/change/{side}"), format!("/change/{side}_sensitive"));
            let stored = ("/values".to_owned(), "/sensitive_values".to_owned());
            for (values, marks) in [stored, change("before"), change("after")] {
                let marks = value.pointer(&marks).cloned().unwrap_or_default();
                value.pointer_mut(&values).into_iter().for_each(|it| clear_marked(it, &marks));
            }
        }
        Value::Object(fields) => fields.values_mut().for_each(clear_data_sources),
        Value::Array(items) => items.iter_mut().for_each(clear_data_sources),
        _ => {}
    }
}

fn clear_marked(value: &mut Value, marks: &Value) {
    match value {
        _ if *marks == true => *value = Value::Null,
        Value::Array(items) => {
            items.iter_mut().enumerate().for_each(|(at, it)| clear_marked(it, &marks[at]))
        }
        Value::Object(fields) => {
            fields.iter_mut().for_each(|(key, it)| clear_marked(it, &marks[key]))
        }
        _ => {}
    }
}

/// `marks` has the shape of `value`, with `true` where that is sensitive.
fn marked_leaves(value: &Value, marks: &Value) -> Vec<String> {
    match marks {
        Value::Bool(true) => leaves(value),
        Value::Array(marks) => marks
            .iter()
            .enumerate()
            .flat_map(|(at, mark)| marked_leaves(&value[at], mark))
            .collect(),
        Value::Object(marks) => {
            marks.iter().flat_map(|(key, mark)| marked_leaves(&value[key], mark)).collect()
        }
        _ => Vec::new(),
    }
}
