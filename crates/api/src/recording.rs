//! The kinds that hold what a Terminal's shell has printed.

use k8s_openapi::{
    ByteString, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// The version of both kinds' contents.
pub const RECORDING_FORMAT: i64 = 1;
/// The largest size of one part, uncompressed.
pub const MAX_PART_BYTES: usize = 512 << 10;

/// Whose shell was recorded, and when. What it printed is in the `RecordingPart`s.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[serde(rename_all = "camelCase")]
#[kube(
    group = "nigari.dev",
    version = "v1alpha1",
    kind = "Recording",
    doc = "The output of one Terminal's shell. It outlives the Terminal. Only the manager writes it.",
    namespaced,
    derive = "PartialEq",
    selectable = ".spec.terminal",
    printcolumn = r#"{"name":"Terminal","type":"string","jsonPath":".spec.terminal"}"#,
    printcolumn = r#"{"name":"User","type":"string","jsonPath":".spec.user"}"#,
    printcolumn = r#"{"name":"Started","type":"date","jsonPath":".spec.startedAt"}"#,
    printcolumn = r#"{"name":"Expires","type":"string","jsonPath":".spec.expiresAt"}"#
)]
pub struct RecordingSpec {
    /// The version of the format.
    pub format: i64,
    /// The Terminal's name.
    pub terminal: String,
    /// Its UID.
    pub terminal_uid: String,
    /// Who has created it.
    pub user: String,
    /// The namespace that its shell worked in.
    pub target_namespace: String,
    /// When it was created. The times of events count from here.
    pub started_at: Time,
    /// The recording is deleted after this, once the Terminal has gone.
    pub expires_at: Time,
    /// True if it has reached its limit, so that later output is missing.
    pub truncated: Option<bool>,
}

/// One part of a recording.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[serde(rename_all = "camelCase")]
#[kube(
    group = "nigari.dev",
    version = "v1alpha1",
    kind = "RecordingPart",
    doc = "A stretch of the Recording that owns it. Only the manager writes it.",
    namespaced,
    derive = "PartialEq",
    selectable = ".spec.recording"
)]
pub struct RecordingPartSpec {
    /// The `Recording`'s name.
    pub recording: String,
    /// Its place, from 0.
    pub index: i64,
    /// How many bytes the parts before it unpack to.
    pub offset: i64,
    /// The container runtime's time for its last line, in RFC 3339.
    pub until: String,
    /// How many lines have that time, in this part and before it.
    pub lines_at_until: i64,
    /// Gzipped event lines of asciicast v2.
    #[schemars(with = "String", extend("format" = "byte"))]
    pub events: ByteString,
}

/// The CRDs. Like the Terminal's, they are opt-in.
pub fn crds() -> [CustomResourceDefinition; 2] {
    [Recording::crd(), RecordingPart::crd()].map(crate::crds::tidied)
}
