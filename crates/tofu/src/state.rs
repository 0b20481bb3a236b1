//! Reading a state.

use std::collections::{BTreeMap, HashMap};

use nigari_api::terraform::MASK;
use nigari_base::digest::sha256;
use nigari_protocol::{Failure, Finished, Stage, StateIdentity};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use crate::redact::leaves;

/// Shorter sensitive attributes are not masked in logs. Providers mark whole blocks as sensitive,
/// including words such as `true` and `default`.
pub const SHORTEST_SECRET: usize = 8;

/// Values stay unparsed, since few of them are looked at.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Document<'a> {
    lineage: String,
    serial: i64,
    outputs: BTreeMap<String, Output<'a>>,
    resources: Vec<Resource<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Output<'a> {
    value: Option<&'a RawValue>,
    sensitive: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Resource<'a> {
    module: Option<String>,
    mode: String,
    name: String,
    #[serde(rename = "type")]
    kind: String,
    instances: Vec<Instance<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Instance<'a> {
    index_key: Option<Value>,
    status: Option<String>,
    deposed: Option<String>,
    attributes: Option<&'a RawValue>,
    /// Paths, each a list of steps.
    sensitive_attributes: Option<Vec<Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Identifiers {
    arn: Value,
    id: Value,
}

fn parsed<T: Default + for<'de> Deserialize<'de>>(raw: Option<&RawValue>) -> T {
    raw.and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default()
}

impl Resource<'_> {
    fn address(&self, instance: &Instance<'_>) -> String {
        let module = self.module.as_ref().map(|path| format!("{path}.")).unwrap_or_default();
        let mode = if self.mode == "data" { "data." } else { "" };
        let key = instance.index_key.as_ref().map(|key| format!("[{key}]")).unwrap_or_default();
        format!("{module}{mode}{}.{}{key}", self.kind, self.name)
    }
}

impl Instance<'_> {
    fn is_sensitive(&self, attribute: &str) -> bool {
        self.sensitive_attributes.iter().flatten().any(|path| path[0]["value"] == attribute)
    }

    fn tracked(&self) -> Tracked {
        let id = parsed::<Identifiers>(self.attributes).id;
        Tracked {
            id: id.as_str().filter(|_| !self.is_sensitive("id")).unwrap_or_default().to_owned(),
            is_tainted: self.status.as_deref() == Some("tainted"),
        }
    }

    fn id(&self) -> String {
        let Identifiers { arn, id } = parsed(self.attributes);
        let (name, value) = if arn.is_null() { ("id", id) } else { ("arn", arn) };
        match value {
            _ if self.is_sensitive(name) => MASK.to_owned(),
            Value::String(text) => text,
            Value::Null => String::new(),
            other => other.to_string(),
        }
    }

    fn secrets(&self) -> Vec<String> {
        let Some(paths) = self.sensitive_attributes.as_ref().filter(|it| !it.is_empty()) else {
            return Vec::new();
        };
        let attributes: Value = parsed(self.attributes);
        let marked = paths.iter().map(|path| {
            path.as_array().into_iter().flatten().fold(&attributes, |value, step| {
                let value = untyped(value);
                let key = untyped(&step["value"]);
                let index = key.as_u64().and_then(|index| value.get(index as usize));
                index.or(key.as_str().and_then(|key| value.get(key))).unwrap_or(&Value::Null)
            })
        });
        marked.map(untyped).flat_map(leaves).collect()
    }
}

/// Unwraps `{"type": ..., "value": ...}`, which is how a state stores a value of dynamic type.
fn untyped(value: &Value) -> &Value {
    let is_pair = value.as_object().is_some_and(|it| it.len() == 2 && it.contains_key("type"));
    value.get("value").filter(|_| is_pair).unwrap_or(value)
}

/// Calls `visit` with the address and the values of each resource instance and output.
pub fn visit_values(pulled: &[u8], mut visit: impl FnMut(&str, &Value)) {
    let document: Document = serde_json::from_slice(pulled).unwrap_or_default();
    for resource in &document.resources {
        for instance in &resource.instances {
            let attributes: BTreeMap<String, Value> = parsed(instance.attributes);
            let values = attributes.iter().map(|(name, it)| (name.clone(), untyped(it).clone()));
            visit(&resource.address(instance), &values.collect());
        }
    }
    for (name, output) in &document.outputs {
        visit(&format!("output.{name}"), &parsed(output.value));
    }
}

/// A resource instance in a state.
pub struct Tracked {
    /// Empty if it has none, or a secret one.
    pub id: String,
    /// Whether the next plan must replace it.
    pub is_tainted: bool,
}

/// The parts of a state that a run uses.
pub struct State {
    /// Its backend, lineage, serial and number of resources.
    pub identity: StateIdentity,
    /// The size of its JSON.
    pub bytes: u64,
    output_names: Vec<String>,
    /// An unkeyed hash of its outputs' names and values, which must not be reported.
    pub outputs_digest: String,
    /// Every resource instance, including data sources.
    pub inventory: Vec<nigari_protocol::Resource>,
    /// The values that it marks as sensitive.
    pub secrets: Vec<String>,
    /// The managed resource instances, by address.
    pub instances: HashMap<String, Tracked>,
    /// Keyed hashes of its values that came from Secrets. [`Self::parse`] leaves this empty.
    pub secret_traces: Vec<String>,
}

impl State {
    /// Reads what `state pull` printed, which is nothing where there is no state.
    pub fn parse(pulled: &[u8], backend: String) -> Result<Self, Failure> {
        let document = match pulled.trim_ascii() {
            [] => Document::default(),
            // The parser's own message could quote a value.
            text => serde_json::from_slice(text).map_err(|error| {
                Failure::retryable(
                    Stage::State,
                    format!("the state is not valid JSON at line {}", error.line()),
                )
            })?,
        };
        let managed = document.resources.iter().filter(|resource| resource.mode == "managed");
        let current = managed.clone().flat_map(|resource| {
            let current = resource.instances.iter().filter(|it| it.deposed.is_none());
            current.map(|it| (resource.address(it), it.tracked()))
        });
        let resources = managed.map(|resource| resource.instances.len() as i64).sum();
        let inventory = document.resources.iter().flat_map(|resource| {
            let Resource { name, kind, .. } = resource;
            resource.instances.iter().map(move |it| nigari_protocol::Resource {
                name: name.clone(),
                r#type: kind.clone(),
                id: it.id(),
                address: Some(resource.address(it))
                    .filter(|address| *address != format!("{kind}.{name}"))
                    .unwrap_or_default(),
            })
        });
        let outputs = document.outputs.values().filter(|output| output.sensitive);
        let instances = document.resources.iter().flat_map(|resource| &resource.instances);
        let secrets = outputs
            .flat_map(|output| leaves(&parsed(output.value)))
            .chain(instances.flat_map(Instance::secrets).filter(|it| it.len() >= SHORTEST_SECRET));
        let values =
            document.outputs.iter().map(|(name, it)| (name.clone(), parsed::<Value>(it.value)));
        let outputs_digest = sha256(Value::from_iter(values).to_string().as_bytes());
        Ok(Self {
            bytes: pulled.len() as u64,
            outputs_digest,
            secrets: secrets.collect(),
            inventory: inventory.collect(),
            instances: current.collect(),
            secret_traces: Vec::new(),
            identity: StateIdentity {
                backend,
                lineage: document.lineage,
                serial: document.serial,
                resources,
                place: String::new(),
            },
            output_names: document.outputs.into_keys().collect(),
        })
    }

    /// Whether it has any output.
    pub fn has_outputs(&self) -> bool {
        !self.output_names.is_empty()
    }

    /// Copies its identity, output names and secret traces into `finished`.
    pub fn report_in(&self, finished: &mut Finished) {
        finished.state = Some(self.identity.clone());
        finished.output_names.clone_from(&self.output_names);
        finished.secret_traces.clone_from(&self.secret_traces);
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn the_inventory_has_an_address_where_type_and_name_do_not_tell_it() {
        let pulled = br#"{"resources":[{"type":"a","name":"b","instances":[{}, {"index_key":1}]},
            {"module":"module.m","type":"a","name":"b","instances":[{"index_key":"k"}]}]}"#;
        let inventory = State::parse(pulled, String::new()).unwrap().inventory;
        let addresses = Vec::from_iter(inventory.iter().map(|it| &it.address));
        assert_eq!(addresses, ["", "a.b[1]", "module.m.a.b[\"k\"]"]);
    }

    #[test]
    fn the_inventory_takes_an_arn_or_any_id_but_no_sensitive_one() {
        let pulled = br#"{"resources":[{"instances":[{"attributes":{"arn":"a","id":"b"}},
            {"attributes":{"id":7}}, {"attributes":{}},
            {"attributes":{"id":"c"},"sensitive_attributes":[[{"type":"get_attr","value":"id"}]]}]}]}"#;
        let inventory = State::parse(pulled, String::new()).unwrap().inventory;
        assert_eq!(Vec::from_iter(inventory.iter().map(|it| &it.id)), ["a", "7", "", MASK]);
    }

    #[test]
    fn sensitive_outputs_and_attributes_are_found() {
        let pulled = br#"{"outputs":{"a":{"value":["output"],"sensitive":true},"b":{"value":"public"}},
            "resources":[{"instances":[{"attributes":{"open":"not a secret","list":["no","attribute"]},
            "sensitive_attributes":[[{"type":"get_attr","value":"list"},
                {"type":"index","value":{"value":1,"type":"number"}}]]}]}]}"#;
        assert_eq!(State::parse(pulled, String::new()).unwrap().secrets, ["output", "attribute"]);
    }

    #[test]
    fn data_sources_are_not_counted_as_resources() {
        let pulled = br#"{"serial":3,"lineage":"l","resources":[
            {"mode":"data","instances":[{}]},{"mode":"managed","instances":[{},{}]}]}"#;
        let found = State::parse(pulled, "here".into()).unwrap().identity;
        assert_eq!((&*found.lineage, found.serial, found.resources), ("l", 3, 2));
    }

    #[test]
    fn fuzzed_states_are_read_or_refused_without_being_quoted() {
        let pulled = r#"{"serial":3,"outputs":{"a":{"value":["hunter22"],"sensitive":true}},"resources":[{"mode":
        "managed","instances":[{"attributes":{"id":"i","l":["hunter22"]},"sensitive_attributes":[[{"value":"l"}]]}]}]}"#;
        nigari_testing::bytes(&[pulled], |pulled| match State::parse(pulled, String::new()) {
            Ok(state) => assert!(state.identity.resources as usize <= state.inventory.len()),
            Err(failure) => assert!(!failure.message.contains("hunter")),
        });
    }
}
