//! `holdActions`.

use nigari_api::guard::{Action, Effect, Finding};
use serde::Deserialize;

use crate::Layer;

/// The little of a plan that this needs, so that the rest is never held in memory.
#[derive(Deserialize)]
pub(crate) struct Outline {
    #[expect(dead_code, reason = "tells a plan from a state, which has no changes to object to")]
    planned_values: serde::de::IgnoredAny,
    #[serde(default)]
    resource_changes: Vec<Resource>,
}

#[derive(Deserialize)]
struct Resource {
    address: String,
    change: Change,
}

#[derive(Deserialize)]
struct Change {
    actions: Vec<String>,
}

/// One word for the engine's list: `no-op`, `read`, `forget`, or an [`Action`].
pub(crate) fn word<'a>(actions: &[&'a str]) -> &'a str {
    match actions {
        [only] => only,
        _ if actions.contains(&"delete") => "replace",
        // It is made anew, and the old one is only forgotten.
        _ => "create",
    }
}

pub(crate) fn held(layer: &Layer, plan: &Outline) -> Option<Finding> {
    let actions = layer.guard.hold_actions.as_ref()?;
    let holds = |word: &str| match word {
        "create" => actions.contains(&Action::Create),
        "update" => actions.contains(&Action::Update),
        "delete" => actions.contains(&Action::Delete),
        // It destroys as much as a deletion does.
        "replace" => actions.contains(&Action::Replace) || actions.contains(&Action::Delete),
        _ => false,
    };
    let changes = plan.resource_changes.iter().filter_map(|it| {
        let word = word(&Vec::from_iter(it.change.actions.iter().map(String::as_str)));
        holds(word).then(|| format!("{word} {}", it.address))
    });
    let changes = Vec::from_iter(changes);
    let named = Vec::from_iter(changes.iter().map(String::as_str));
    (!named.is_empty()).then(|| layer.finding("holdActions", Effect::Hold, "", &named))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_replacement_counts_as_a_deletion_but_not_as_a_creation() {
        let change =
            |address, actions| json!({ "address": address, "change": { "actions": actions } });
        let plan = json!({ "planned_values": {}, "resource_changes": [
            change("a.new", json!(["create"])),
            change("a.swapped", json!(["create", "delete"])),
            change("a.gone", json!(["delete"])),
            change("a.same", json!(["no-op"])),
        ] });
        let named = |action| {
            let guard = serde_json::from_value(json!({ "holdActions": [action] })).unwrap();
            held(&Layer { policy: None, guard }, &Outline::deserialize(&plan).unwrap())
                .map(|it| it.resources)
        };
        assert_eq!(named("delete").unwrap(), ["replace a.swapped", "delete a.gone"]);
        assert_eq!(named("replace").unwrap(), ["replace a.swapped"]);
        assert_eq!(named("create").unwrap(), ["create a.new"]);
        assert_eq!(named("update"), None);
    }
}
