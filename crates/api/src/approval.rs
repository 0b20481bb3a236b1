//! The `Approval` kind.

use kube::{CustomResource, Resource, ResourceExt, api::ObjectMeta};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Terraform, names::dns_label, terraform::SavedPlan};

/// One person's approval or rejection of one stored plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[serde(rename_all = "camelCase")]
#[kube(
    group = "nigari.dev",
    version = "v1alpha1",
    kind = "Approval",
    doc = "Approves one plan. Whoever may create these may approve, without editing the object.",
    namespaced,
    derive = "PartialEq",
    selectable = ".spec.terraform",
    selectable = ".spec.digest",
    printcolumn = r#"{"name":"Terraform","type":"string","jsonPath":".spec.terraform"}"#,
    printcolumn = r#"{"name":"Plan","type":"string","jsonPath":".spec.plan"}"#,
    printcolumn = r#"{"name":"Approver","type":"string","jsonPath":".spec.approver"}"#,
    printcolumn = r#"{"name":"Rejection","type":"string","jsonPath":".spec.rejection"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self == oldSelf",
    "message": "an Approval cannot be changed; delete it to withdraw it",
}]))]
pub struct ApprovalSpec {
    /// The name of the `Terraform` object.
    #[schemars(length(max = 253))]
    pub terraform: String,
    /// Its `status.plan.saved.id`.
    #[schemars(length(max = 1024))]
    pub plan: String,
    /// Its `status.plan.saved.digest`, which no other plan has.
    #[schemars(length(max = 64))]
    pub digest: String,
    /// Your user name, as `kubectl auth whoami` prints it. The API server refuses any other.
    #[schemars(length(min = 1, max = 1024))]
    pub approver: String,
    /// Your groups that a guard's `approval` names. The API server refuses any that you are not in.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), inner(length(max = 256)))]
    pub groups: Vec<String>,
    /// If set, the plan is rejected for this reason, and is not applied while this object exists.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub rejection: Option<String>,
    /// Why you approve, for the record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub reason: Option<String>,
}

impl Approval {
    /// An approval of `plan`, with an owner reference to `object`.
    pub fn of(object: &Terraform, plan: &SavedPlan, approver: &str) -> Self {
        let name = object.name_any();
        Self {
            metadata: ObjectMeta {
                // Several people may approve one plan.
                generate_name: Some(dns_label(&name) + "-"),
                namespace: object.namespace(),
                owner_references: Some(object.owner_ref(&()).into_iter().collect()),
                ..ObjectMeta::default()
            },
            spec: ApprovalSpec {
                terraform: name,
                plan: plan.id.clone(),
                digest: plan.digest.clone(),
                approver: approver.to_owned(),
                groups: Vec::new(),
                rejection: None,
                reason: None,
            },
        }
    }

    /// Whether it is for exactly this plan.
    pub fn is_for(&self, plan: &SavedPlan) -> bool {
        self.spec.plan == plan.id && self.spec.digest == plan.digest
    }
}

/// The values of `approvedBy` for a plan that a setting in the spec approves, and no person.
pub const AUTOMATIC_APPROVERS: [&str; 3] =
    ["destroyResourcesOnDeletion", "force", "approvePlan: auto"];

/// Whether the approval is a person's. One from [`AUTOMATIC_APPROVERS`] cannot be withdrawn.
pub fn is_withdrawable(approved_by: &str) -> bool {
    !AUTOMATIC_APPROVERS.contains(&approved_by)
}
