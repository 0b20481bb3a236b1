//! What admission writes into a Terminal.
//!
//! It works on plain JSON, because an object may not have its required fields yet.

use jiff::Timestamp;
use nigari_api::terminal::{CREATED_BY, KEEPALIVE, LAST_HEARTBEAT, OPERATION, hash, text};
use nigari_kube_ext::conditions::whole_seconds;
use serde_json::{Value, json};

use super::{Request, denial::Denial};

/// Paths under `spec`. A `?` marks a part that may be absent, and `*` each item of a list.
const REQUIRED_STRINGS: [&str; 11] = [
    "host/credentials/?shootRef/name",
    "host/credentials/?shootRef/namespace",
    "host/pod/?container/image",
    "target/credentials/?shootRef/name",
    "target/credentials/?shootRef/namespace",
    "target/kubeconfigContextNamespace",
    "target/?authorization/?roleBindings/*/nameSuffix",
    "target/?authorization/?roleBindings/*/bindingKind",
    "target/?authorization/?roleBindings/*/roleRef/kind",
    "target/?authorization/?roleBindings/*/roleRef/name",
    "target/?authorization/?projectMemberships/*/projectName",
];

pub fn patch(request: &Request, now: Timestamp) -> Result<json_patch::Patch, Denial> {
    let mut object = request.object.clone();
    let heartbeat = whole_seconds(now).0.to_string();
    let mut change = json!({});
    if request.old_object.is_none() {
        let random = ring::rand::generate::<[u8; 16]>(&ring::rand::SystemRandom::new())
            .map_err(|_| Denial::malformed("there is no randomness for an identifier".into()))?;
        let identifier = hash(&format!("{:x}", u128::from_le_bytes(random.expose())));
        change["metadata"]["annotations"] =
            json!({ CREATED_BY: text(&request.user_info.username), LAST_HEARTBEAT: heartbeat });
        for side in ["host", "target"] {
            if object["spec"][side]["temporaryNamespace"] == true {
                change["spec"][side]["namespace"] = format!("term-{identifier}").into();
            }
        }
        change["spec"]["identifier"] = identifier.into();
    }
    if object["metadata"]["annotations"][OPERATION] == KEEPALIVE {
        change["metadata"]["annotations"][OPERATION] = Value::Null;
        // Its owner has closed it, which a heartbeat from another of their clients must not undo.
        let is_closed = request.old_object.as_ref().is_some_and(|old| {
            old["metadata"]["annotations"][LAST_HEARTBEAT] == Timestamp::UNIX_EPOCH.to_string()
        });
        if !is_closed {
            change["metadata"]["annotations"][LAST_HEARTBEAT] = heartbeat.into();
        }
    }
    json_patch::merge(&mut object, &change);
    if let Some(spec) = object.get_mut("spec") {
        for path in REQUIRED_STRINGS {
            fill(spec, path);
        }
    }
    Ok(json_patch::diff(&request.object, &object))
}

/// Values of the wrong type are left for the schema to refuse.
fn fill(value: &mut Value, path: &str) {
    match (path.split_once('/'), value) {
        (Some(("*", rest)), Value::Array(items)) => {
            items.iter_mut().for_each(|item| fill(item, rest));
        }
        (Some((name, rest)), Value::Object(fields)) if name != "*" => {
            let inner = match name.strip_prefix('?') {
                Some(optional) => fields.get_mut(optional),
                None => Some(fields.entry(name).or_insert(json!({}))),
            };
            inner.into_iter().for_each(|inner| fill(inner, rest));
        }
        (None, Value::Object(fields)) => {
            fields.entry(path).or_insert(json!(""));
        }
        _ => {}
    }
}
