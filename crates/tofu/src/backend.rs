//! Where a state is. Status keeps the description and the hash, so their forms must not change.

use std::path::Path;

use nigari_api::terraform::BackendId;
use nigari_protocol::{Cause, Failure, Stage};
use ring::digest::{SHA256, digest};
use serde_json::Value;

/// Backend settings that say where state is, and are no credentials.
pub const LOCATING_SETTINGS: [&str; 10] = [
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

/// The description of the backend that `init` recorded in `note`, which is the content of
/// `.terraform/terraform.tfstate`. Refuses a local backend that keeps its state under `root`.
pub fn chosen(note: &[u8], root: &Path, workspace: &str) -> Result<String, Failure> {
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
    Ok(BackendId::new(kind, &place, workspace).0)
}

/// A hash of where the backend in `init`'s `note` keeps this workspace's state.
///
/// Equivalent settings give the same hash. Servers and accounts are left out, since each can have
/// many names: the lineage tells their states apart.
pub fn place(note: &[u8], workspace: &str, variable: impl Fn(&str) -> Option<String>) -> String {
    let note: Value = serde_json::from_slice(note).unwrap_or_default();
    let (kind, settings) =
        (note["backend"]["type"].as_str().unwrap_or("local"), &note["backend"]["config"]);
    let or = |name: &str, environment: &str, default: &str| {
        let given = settings[name].as_str().filter(|it| !it.is_empty()).map(str::to_owned);
        given.or_else(|| variable(environment)).unwrap_or_else(|| default.to_owned())
    };
    let text = |name: &str| settings[name].as_str().unwrap_or_default().to_owned();
    // A URL without its scheme, credentials and query.
    let address = |url: String| {
        let url = url.split('?').next().unwrap_or_default();
        url.rsplit(['@']).next().unwrap_or(url).rsplit("://").next().unwrap_or(url).to_owned()
    };
    let (is_default, own) = (workspace == "default", workspace.to_owned());
    let parts = match kind {
        "kubernetes" => vec![
            or("namespace", "KUBE_NAMESPACE", "default"),
            format!("{workspace}-{}", text("secret_suffix")),
        ],
        "s3" if is_default => vec![text("bucket"), text("key")],
        "s3" => {
            let prefix = settings["workspace_key_prefix"].as_str().unwrap_or("env:");
            vec![text("bucket"), prefix.to_owned(), own, text("key")]
        }
        "azurerm" => {
            let key =
                text("key") + &if is_default { String::new() } else { format!("env:{workspace}") };
            vec![text("storage_account_name"), text("container_name"), key]
        }
        "consul" if !is_default => vec![format!("{}-env:{workspace}", text("path"))],
        "consul" | "local" if is_default => vec![text("path")],
        "local" => vec![text("workspace_dir"), own, "terraform.tfstate".to_owned()],
        "http" => vec![address(or("address", "TF_HTTP_ADDRESS", ""))],
        "pg" => vec![or("schema_name", "PG_SCHEMA_NAME", "terraform_remote_state"), own],
        "cloud" | "remote" => {
            let chosen =
                |name: &str| settings["workspaces"][name].as_str().filter(|it| !it.is_empty());
            let prefixed = format!("{}{workspace}", chosen("prefix").unwrap_or_default());
            let name = chosen("name").map_or(prefixed, str::to_owned);
            vec![or("organization", "TF_CLOUD_ORGANIZATION", ""), name]
        }
        _ => LOCATING_SETTINGS.map(text).into_iter().chain([own]).collect(),
    };
    let steps = parts.iter().flat_map(|part| part.split('/')).filter(|it| !matches!(*it, "" | "."));
    let kind = if kind == "remote" { "cloud" } else { kind };
    let whole = format!("{kind}/{}", Vec::from_iter(steps).join("/"));
    hex::encode(&digest(&SHA256, whole.as_bytes()).as_ref()[..16])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn at(kind: &str, config: Value, workspace: &str) -> String {
        let note = json!({ "backend": { "type": kind, "config": config } }).to_string();
        place(note.as_bytes(), workspace, |name| {
            (name == "TF_HTTP_ADDRESS").then(|| "https://h/a".into())
        })
    }

    #[test]
    fn equivalent_settings_give_the_same_place() {
        let secret =
            |suffix, workspace| at("kubernetes", json!({ "secret_suffix": suffix }), workspace);
        assert_eq!(secret("eu-app", "prod"), secret("app", "prod-eu"));
        assert_ne!(secret("app", "prod"), secret("app", "test"));

        let object = |key, workspace| at("s3", json!({ "bucket": "b", "key": key }), workspace);
        assert_eq!(object("env:/prod/k", "default"), object("k", "prod"));
        assert_ne!(object("k", "default"), object("k", "prod"));

        let http = |config| at("http", config, "default");
        assert_eq!(http(json!({})), http(json!({ "address": "https://me:pin@h/a?token=1" })));
        assert_ne!(http(json!({})), http(json!({ "address": "https://h/b" })));
    }
}
