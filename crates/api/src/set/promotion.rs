//! The `Promotion` kind.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// One person's request to move one stage.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[serde(rename_all = "camelCase")]
#[kube(
    group = "nigari.dev",
    version = "v1alpha1",
    kind = "Promotion",
    doc = "Moves one stage of a TerraformSet, once. Whoever may create these may promote.",
    namespaced,
    status = "PromotionStatus",
    derive = "PartialEq",
    selectable = ".spec.set",
    printcolumn = r#"{"name":"Set","type":"string","jsonPath":".spec.set"}"#,
    printcolumn = r#"{"name":"Stage","type":"string","jsonPath":".spec.stage"}"#,
    printcolumn = r#"{"name":"Promoter","type":"string","jsonPath":".spec.promoter"}"#,
    printcolumn = r#"{"name":"Result","type":"string","jsonPath":".status.message"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self == oldSelf",
    "message": "a Promotion cannot be changed; create another",
}]))]
pub struct PromotionSpec {
    /// The name of the `TerraformSet`.
    #[schemars(length(min = 1, max = 253))]
    pub set: String,
    /// The stage's name.
    #[schemars(length(min = 1, max = 63))]
    pub stage: String,
    /// The revision to move it to, as the set's status has it.
    #[schemars(length(min = 1, max = 1024))]
    pub revision: String,
    /// The revision that the stage is at, if any. The request is refused if it has moved since.
    #[schemars(length(max = 1024))]
    pub from: Option<String>,
    /// Your user name, as `kubectl auth whoami` prints it. The API server refuses any other.
    #[schemars(length(min = 1, max = 1024))]
    pub promoter: String,
    /// Why. Going back and skipping need one.
    #[schemars(length(max = 1024))]
    pub reason: Option<String>,
    /// Move even if the earlier stages have not proven the revision. This needs the verb
    /// `skip-stages` on the set.
    pub skip: Option<bool>,
}

/// The manager's answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PromotionStatus {
    /// Whether the stage has moved.
    pub accepted: bool,
    /// What has happened, or why nothing has.
    pub message: String,
}
