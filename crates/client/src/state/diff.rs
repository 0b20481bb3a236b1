//! Comparing two states by resource. It names attributes, and never shows a value.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use nigari_base::digest::sha256;
use nigari_kube_ext::problem::Problem;
use nigari_tofu::state::{State, visit_values};
use serde::Serialize;
use serde_json::Value;

use super::unreadable;

/// A resource or output that differs.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Difference {
    /// Its address. An output's starts with `output.`.
    pub address: String,
    /// How it differs.
    pub kind: Kind,
    /// The names of the attributes that differ, if both states have it.
    pub attributes: Vec<String>,
}

/// How a resource or output differs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Only the second state has it.
    Added,
    /// Only the first has it.
    Removed,
    /// Both have it.
    Changed,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::Added => write!(f, "+ {}", self.address),
            Kind::Removed => write!(f, "- {}", self.address),
            Kind::Changed => write!(f, "~ {} ({})", self.address, self.attributes.join(", ")),
        }
    }
}

/// A hash of each attribute, by address.
fn hashes(state: &str) -> Result<BTreeMap<String, BTreeMap<String, String>>, Problem> {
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
        State::parse(state.as_bytes(), String::new()).map_err(|it| unreadable(it.message))?;
        // The parser's own message could quote a value.
        let whole: Value =
            serde_json::from_str(state).map_err(|_| unreadable("a state is not valid JSON"))?;
        if !whole["encrypted_data"].is_null() {
            return Err(unreadable("a state is encrypted, so its resources cannot be compared"));
        }
    }
    Ok(all)
}

/// What differs between the texts of two states, by address.
pub fn differences(from: &str, to: &str) -> Result<Vec<Difference>, Problem> {
    let (from, to) = (hashes(from)?, hashes(to)?);
    let compare = |address: &String| {
        let (kind, attributes) = match (from.get(address), to.get(address)) {
            (Some(old), Some(new)) if old == new => return None,
            (Some(old), Some(new)) => {
                let names = BTreeSet::from_iter(old.keys().chain(new.keys())).into_iter();
                (Kind::Changed, names.filter(|it| old.get(*it) != new.get(*it)).cloned().collect())
            }
            (Some(_), None) => (Kind::Removed, Vec::new()),
            _ => (Kind::Added, Vec::new()),
        };
        Some(Difference { address: address.clone(), kind, attributes })
    };
    Ok(BTreeSet::from_iter(from.keys().chain(to.keys())).into_iter().filter_map(compare).collect())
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
        let found = super::differences(&state("old", "hunter2"), &state("new", "hunter3")).unwrap();
        assert_eq!(
            Vec::from_iter(found.iter().map(ToString::to_string)),
            ["~ output.o (value)", "~ t.db (password)", "+ t.new", "- t.old"]
        );
        for unreadable in [r#"{"encrypted_data":""}"#, r#"{"resources":[{"mode":null}]}"#] {
            assert!(super::differences("{}", unreadable).is_err());
        }
    }
}
