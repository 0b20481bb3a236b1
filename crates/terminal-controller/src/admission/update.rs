//! What an update may change.

use nigari_api::{
    access::GRANTED_BY,
    terminal::{CREATED_BY, FINALIZER, LAST_HEARTBEAT, RECORD},
};
use serde_json::{Map, Value};

use super::denial::Denial;

/// The annotations that cannot change.
const FIXED: [&str; 3] = [CREATED_BY, GRANTED_BY, RECORD];
/// With another owner, the garbage collector could be made to delete the Terminal.
const KEPT_BY_FINALIZER_EDITS: [&str; 3] = ["annotations", "labels", "ownerReferences"];
/// These maps mean the same when they are empty as when they are absent.
const PLAIN_MAPS: [&str; 5] = ["labels", "nodeSelector", "resources", "limits", "requests"];

/// Whether the update removes a finalizer or is to a Terminal that is being deleted, and changes
/// nothing that admission protects.
pub fn is_only_removal(old: &Value, new: &Value) -> bool {
    let finalizers =
        |object: &Value| object["metadata"]["finalizers"].as_array().map_or(0, Vec::len);
    let is_ending = !old["metadata"]["deletionTimestamp"].is_null();
    let is_same = |field| old["metadata"][field] == new["metadata"][field];
    let only_removes =
        finalizers(new) < finalizers(old) && KEPT_BY_FINALIZER_EDITS.into_iter().all(is_same);
    (is_ending || only_removes)
        && normalised(&old["spec"]) == normalised(&new["spec"])
        && FIXED.iter().all(|name| annotation(old, name) == annotation(new, name))
}

/// Whether the update adds the manager's finalizer, and does nothing else.
pub fn is_acceptance(old: &Value, new: &Value) -> bool {
    let mut finalizers = old["metadata"]["finalizers"].as_array().cloned().unwrap_or_default();
    finalizers.push(FINALIZER.into());
    new["metadata"]["finalizers"] == Value::from(finalizers)
        && KEPT_BY_FINALIZER_EDITS
            .iter()
            .all(|field| old["metadata"][field] == new["metadata"][field])
}

pub fn check(old: &Value, new: &Value, user: &str) -> Result<(), Denial> {
    if normalised(&old["spec"]) != normalised(&new["spec"]) {
        return Err(Denial::forbidden("spec", "field is immutable; create another Terminal"));
    }
    let creator = annotation(old, CREATED_BY);
    let path = |name| format!("metadata.annotations[{name}]");
    if let Some(name) =
        FIXED.into_iter().find(|name| annotation(old, name) != annotation(new, name))
    {
        return Err(Denial::forbidden(path(name), "field is immutable"));
    }
    if annotation(old, LAST_HEARTBEAT) != annotation(new, LAST_HEARTBEAT) && user != creator {
        let why = format!("only {creator}, who created the Terminal, may change its heartbeat");
        return Err(Denial::forbidden(path(LAST_HEARTBEAT), why));
    }
    Ok(())
}

fn annotation<'a>(object: &'a Value, name: &str) -> &'a str {
    object["metadata"]["annotations"][name].as_str().unwrap_or_default()
}

/// A spec without the differences that a Go client makes by reading it and writing it back.
fn normalised(value: &Value) -> Value {
    let field = |(name, value): (&String, &Value)| {
        let value = match (name.as_str(), value) {
            ("labels" | "nodeSelector", _) => value.clone(),
            ("limits" | "requests", Value::Object(amounts)) => {
                amounts.iter().map(|(name, amount)| (name.clone(), quantity(amount))).collect()
            }
            _ => normalised(value),
        };
        let is_zero = match &value {
            Value::Object(fields) => fields.is_empty() && PLAIN_MAPS.contains(&name.as_str()),
            Value::Array(items) => items.is_empty(),
            other => other.is_null() || other == false || other == "",
        };
        (!is_zero).then(|| (name.clone(), value))
    };
    match value {
        Value::Object(fields) => fields.iter().filter_map(field).collect::<Map<_, _>>().into(),
        Value::Array(items) => items.iter().map(normalised).collect(),
        other => other.clone(),
    }
}

/// Normalises a quantity to twelve digits, so that `1Gi` equals `1024Mi`.
fn quantity(amount: &Value) -> Value {
    let text = amount.as_str().map_or_else(|| amount.to_string(), str::to_owned);
    let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].into_iter().zip(1..);
    let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].into_iter().zip(-3..);
    let mut units = binary
        .map(|(unit, power)| (unit, 1024_f64.powi(power)))
        .chain(decimal.map(|(unit, power)| (unit, 1000_f64.powi(power))));
    let value =
        units.find_map(|(unit, size)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * size));
    value.map_or(text, |value| format!("{value:.11e}")).into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn quantities_compare_by_value() {
        for (one, other) in [(json!("0.1"), "100m"), (json!("1Gi"), "1024Mi"), (json!(2000), "2e3")]
        {
            assert_eq!(quantity(&one), quantity(&json!(other)));
        }
        assert_ne!(quantity(&json!("1G")), quantity(&json!("1Gi")));
    }

    #[test]
    fn empty_is_absent_except_where_it_means_something() {
        let absent = normalised(&json!({}));
        let zeros =
            json!({ "labels": {}, "args": [], "hostPID": false, "resources": { "limits": {} } });
        assert_eq!(normalised(&zeros), absent);
        for other in
            [json!({ "labels": { "a": "" } }), json!({ "args": [""] }), json!({ "shootRef": {} })]
        {
            assert_ne!(normalised(&other), absent, "{other}");
        }
    }
}
