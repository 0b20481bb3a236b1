//! The `PlanView` kind: a pending plan for people who may not read Secrets.

use k8s_openapi::ByteString;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::run::Changes;

/// The version of [`PlanViewSpec::data`]. Version 1 is still read, with [`Diff::exact`] false.
pub const VIEW_FORMAT: i64 = 2;

/// The pending plan of the `Terraform` object of the same name, with sensitive values masked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[serde(rename_all = "camelCase")]
#[kube(
    group = "nigari.dev",
    version = "v1alpha1",
    kind = "PlanView",
    doc = "A pending plan, with sensitive values masked. Only the manager writes it.",
    namespaced,
    derive = "PartialEq",
    printcolumn = r#"{"name":"Plan","type":"string","jsonPath":".spec.plan"}"#
)]
pub struct PlanViewSpec {
    /// The version of the data's format.
    pub format: i64,
    /// The plan's id.
    pub plan: String,
    /// Gzipped JSON, whose SHA-256 is the object's `status.plan.saved.viewDigest`.
    #[schemars(with = "String", extend("format" = "byte"))]
    pub data: ByteString,
}

/// What [`PlanViewSpec::data`] unpacks to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Diff {
    /// The changed resources and outputs, with deletions and replacements first.
    pub entries: Vec<Entry>,
    /// How many more there are, which did not fit.
    pub omitted: usize,
    /// The plan as the engine prints it. Empty if that did not fit.
    pub text: String,
    /// False for the entries of an earlier release, which can lack a change and not say so.
    pub exact: bool,
    /// Whether the plan destroys everything, for `spec.destroy` or the object's deletion.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub destroy: bool,
    /// The new values, as JSON, of the changed outputs that are wholly known and may be shown.
    #[serde(skip_serializing_if = "std::collections::BTreeMap::is_empty")]
    pub outputs: std::collections::BTreeMap<String, String>,
}

/// One resource or output.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    /// Its address, with its module and its index or key. An output's starts with `output.`.
    pub address: String,
    /// What happens to it.
    pub change: Change,
    /// Why, or from where, in words.
    pub reason: Option<String>,
    /// The id that it is imported from, if that may be shown. `reason` says so too.
    pub import_id: Option<String>,
    /// Whether its replacement is made before it is destroyed. `reason` says so too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub create_before_destroy: bool,
    /// The attributes that change, with those that force a replacement first.
    pub attributes: Vec<Attribute>,
    /// How many more there are, which did not fit.
    pub omitted: usize,
}

/// What happens to a resource, with the most destructive first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "these are the engine's own words")]
pub enum Change {
    Delete,
    Replace,
    Forget,
    Update,
    Create,
    Import,
    Move,
    Invoke,
    Read,
    Output,
    /// A change made outside the engine, which may have caused the planned ones.
    Drift,
}

/// One value that changes.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Attribute {
    /// Such as `tags.team`, `tags["app.io/name"]` or `ingress[0].port`. Lists and sets are compared by
    /// element: one that only shifts is left out, one that goes has its old index, and any other its new.
    pub path: String,
    /// Absent if it had none.
    pub before: Option<Shown>,
    /// Absent if it will have none.
    pub after: Option<Shown>,
    /// Whether this change forces the replacement.
    pub forces_replacement: bool,
    /// A remark on the change, such as that the value becomes sensitive.
    pub note: Option<String>,
    /// Whether a part that changes was too long to keep.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cut: bool,
}

/// A value, as far as it may be shown.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Shown {
    /// In JSON's notation. `…` stands where a long value was shortened.
    Known(String),
    /// Known only after the apply.
    Unknown,
    /// Never shown.
    Sensitive,
}

impl Changes {
    /// Whether outputs change and no resource does.
    pub fn is_outputs_alone(&self) -> bool {
        self.outputs > 0 && *self == Self { outputs: self.outputs, ..Self::default() }
    }
}
