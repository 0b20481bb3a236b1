//! The kinds that hold what a shell has printed, and the keys that sign them.

use std::collections::BTreeMap;

use k8s_openapi::{
    ByteString, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::shell_watch::ShellWatch;

/// The version of these kinds' contents. Version 1 has no signatures.
pub const RECORDING_FORMAT: i64 = 2;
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
    doc = "The signed record of one shell. It outlives the shell. Only the manager writes it.",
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
    /// The Terminal's name, or for a break-glass session the `Terraform` object's.
    pub terminal: String,
    /// The UID of the Terminal, or of the session's `Run`.
    pub terminal_uid: String,
    /// Who has created it.
    pub user: String,
    /// The namespace that its shell worked in.
    pub target_namespace: String,
    /// When it was created. The times of events count from here.
    pub started_at: Time,
    /// The recording is deleted after this, once the shell has gone.
    pub expires_at: Time,
    /// True if output is missing: it has reached its limit, or some was lost.
    pub truncated: Option<bool>,
    /// True for a break-glass session.
    pub break_glass: Option<bool>,
    /// The cluster that it worked on: `local`, `shoot:NAMESPACE/NAME` or `secret:NAMESPACE/NAME`.
    pub cluster: Option<String>,
    /// The roles that it held.
    pub roles: Option<Vec<String>>,
    /// The request that gave them.
    pub grant: Option<GrantNote>,
    /// The recording that the same key began before it in this namespace.
    pub previous: Option<Link>,
    /// How far it had come. It is written once a minute, and at the end.
    pub checkpoint: Option<Checkpoint>,
    /// Set once the shell has ended.
    pub seal: Option<Seal>,
    /// The name of the `RecordingKey`.
    pub key: Option<String>,
    /// Ed25519, in hex, of its namespace, its name and the rest of the spec.
    pub signature: Option<String>,
}

/// What a recording keeps of its shell's `AccessRequest`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GrantNote {
    /// Its name.
    pub request: String,
    /// Its reason.
    pub reason: String,
    /// Who approved it.
    pub approvers: Vec<String>,
}

/// Proof that a recording must exist.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Link {
    /// Its name.
    pub name: String,
    /// Until when it must.
    pub expires_at: Time,
}

/// How far a recording had come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Checkpoint {
    /// When.
    pub at: Time,
    /// How many parts it had.
    pub parts: i64,
}

/// The end of a recording.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Seal {
    /// The digest of the last part. It is empty if there is none.
    pub digest: String,
    /// How the shell ended.
    pub why: String,
}

impl RecordingSpec {
    /// Whether its shell has not ended, as far as the recording says.
    pub fn is_live(&self) -> bool {
        self.checkpoint.is_some() && self.seal.is_none()
    }
}

/// One part of a recording.
#[skip_serializing_none]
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
    /// The time of its last line, in RFC 3339.
    pub until: String,
    /// How many lines have that time, in this part and before it. For a break-glass session, how many events the runner had given.
    pub lines_at_until: i64,
    /// Gzipped event lines of asciicast v2.
    #[schemars(with = "String", extend("format" = "byte"))]
    pub events: ByteString,
    /// Whose shell it is of.
    pub user: Option<String>,
    /// The digest of the part before it. It is empty for the first.
    pub previous: Option<String>,
    /// Ed25519, in hex, of its digest: a SHA-256 of its shell's UID and the rest of the spec.
    pub signature: Option<String>,
}

/// One manager's public key, and the newest recordings that it has begun.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[serde(rename_all = "camelCase")]
#[kube(
    group = "nigari.dev",
    version = "v1alpha1",
    kind = "RecordingKey",
    doc = "A key that recordings are checked with. Only the manager writes it.",
    derive = "PartialEq",
    printcolumn = r#"{"name":"Public key","type":"string","jsonPath":".spec.publicKey"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
pub struct RecordingKeySpec {
    /// Ed25519, in hex.
    pub public_key: String,
    /// The newest recording of each namespace.
    pub latest: BTreeMap<String, Link>,
    /// The key's signature of `latest`, in hex.
    pub signature: String,
}

/// The CRDs, which Terminals and break-glass sessions both need.
pub fn crds() -> [CustomResourceDefinition; 4] {
    [Recording::crd(), RecordingPart::crd(), RecordingKey::crd(), ShellWatch::crd()]
        .map(crate::crds::tidied)
}
