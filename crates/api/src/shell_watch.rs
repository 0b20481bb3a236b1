//! The `ShellWatch` kind.

use k8s_openapi::ByteString;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// Annotation: a watch ends half a minute after its value last changed.
pub const WATCH_HEARTBEAT: &str = "nigari.dev/heartbeat";

/// Who watches which shell.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[serde(rename_all = "camelCase")]
#[kube(
    group = "nigari.dev",
    version = "v1alpha1",
    kind = "ShellWatch",
    doc = "Watches or ends one live shell. Its owner is told.",
    namespaced,
    status = "ShellWatchStatus",
    derive = "PartialEq",
    selectable = ".spec.recording",
    printcolumn = r#"{"name":"Recording","type":"string","jsonPath":".spec.recording"}"#,
    printcolumn = r#"{"name":"Watcher","type":"string","jsonPath":".spec.watcher"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self == oldSelf",
    "message": "a ShellWatch cannot be changed",
}]))]
pub struct ShellWatchSpec {
    /// The shell's `Recording`.
    #[schemars(length(max = 253))]
    pub recording: String,
    /// Your user name. The API server refuses any other.
    #[schemars(length(min = 1, max = 1024))]
    pub watcher: String,
    /// If set, the shell is ended for this reason. It needs the verb `end` on `recordings`.
    #[schemars(length(min = 1, max = 1024))]
    pub end: Option<String>,
}

/// What the shell has printed last.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ShellWatchStatus {
    /// How many bytes came before `output`. It starts again when another manager takes over.
    pub offset: i64,
    /// The latest bytes, in base64.
    // The format `byte` would refuse an empty string.
    #[schemars(with = "String")]
    pub output: ByteString,
    /// The owner's window, as `COLUMNSxROWS`.
    pub size: Option<String>,
    /// Why this watch is not served.
    pub refusal: Option<String>,
}

/// What a shell's owner is told when its watchers change.
pub fn watched_by(watchers: &[String]) -> String {
    match watchers {
        [] => "Nobody is watching this shell any more.".to_owned(),
        _ => format!("This shell is watched by {}.", watchers.join(", ")),
    }
}

/// The columns and rows of `COLUMNSxROWS`.
pub fn window(text: &str) -> Option<(u16, u16)> {
    let (columns, rows) = text.split_once('x')?;
    Some((columns.parse().ok()?, rows.parse().ok()?))
        .filter(|(columns, rows)| (1..=1000).contains(columns) && (1..=1000).contains(rows))
}
