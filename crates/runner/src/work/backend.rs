//! The description of where a state is. Status keeps it, so its form must not change.

use std::path::Path;

use serde_json::Value;

use crate::protocol::{Cause, Failure, Stage};

/// Backend settings that say where state is, and are no credentials.
const LOCATING_SETTINGS: [&str; 10] = [
    "organization",
    "storage_account_name",
    "container_name",
    "bucket",
    "schema_name",
    "namespace",
    "secret_suffix",
    "prefix",
    "key",
    "path",
];

/// `place` is the backend's locating settings.
pub fn describe_backend(kind: &str, place: &[&str], workspace: &str) -> String {
    format!("backend {kind} ({}), workspace {workspace}", place.join("/"))
}

/// The namespace, suffix and workspace in the description of a `kubernetes` backend.
pub fn kubernetes_backend(description: &str) -> Option<[&str; 3]> {
    let (namespace, rest) = description.strip_prefix("backend kubernetes (")?.split_once('/')?;
    let (suffix, workspace) = rest.split_once("), workspace ")?;
    Some([namespace, suffix, workspace])
}

/// Describes the backend in `init`'s `note`, and refuses one that keeps its state under `root`.
pub(super) fn chosen(note: &[u8], root: &Path, workspace: &str) -> Result<String, Failure> {
    let note: Value = serde_json::from_slice(note).unwrap_or_default();
    let (kind, settings) =
        (note["backend"]["type"].as_str().unwrap_or("local"), &note["backend"]["config"]);
    let local = settings[if workspace == "default" { "path" } else { "workspace_dir" }]
        .as_str()
        .map(Path::new);
    if kind == "local" && !local.is_some_and(|path| path.is_absolute() && !path.starts_with(root)) {
        let message = "the module keeps its state in its own directory, which is removed after each run; \
                       declare a remote backend, or an absolute path for the local one";
        return Err(Failure::new(Stage::Init, Cause::Invalid, message));
    }
    let place = Vec::from_iter(LOCATING_SETTINGS.iter().filter_map(|name| settings[name].as_str()));
    Ok(describe_backend(kind, &place, workspace))
}
