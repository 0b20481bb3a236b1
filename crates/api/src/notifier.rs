//! The `Notifier` kind, and what an Event carries for it.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::guard::Selector;

/// Label on an Event that Notifiers may send, and the annotation that has its [`News`] as JSON.
pub const NEWS: &str = "nigari.dev/news";

/// What to send, and where.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[serde(rename_all = "camelCase")]
#[kube(
    group = "nigari.dev",
    version = "v1alpha1",
    kind = "Notifier",
    doc = "Tells a chat channel or a webhook what happens in its namespace.",
    namespaced,
    status = "NotifierStatus",
    derive = "PartialEq",
    printcolumn = r#"{"name":"Type","type":"string","jsonPath":".spec.type"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
pub struct NotifierSpec {
    /// The service.
    #[serde(rename = "type")]
    pub service: Service,
    /// A Secret with the key `url`. For a webhook it also has `signingKey`.
    pub secret_ref: SecretName,
    /// What to send. Defaults to all.
    #[schemars(length(min = 1, max = 16))]
    pub events: Option<Vec<Topic>>,
    /// The objects, by their labels. Defaults to all in this namespace.
    pub selector: Option<Selector>,
}

/// A Secret in the same namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretName {
    /// Its name.
    #[schemars(length(max = 253), regex(pattern = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "documented variants do not give a plain enum schema")]
pub enum Service {
    Slack,
    Teams,
    Webhook,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[expect(missing_docs, reason = "documented variants do not give a plain enum schema")]
pub enum Topic {
    Failed,
    PlanDenied,
    AccessRequested,
    PlanWaits,
    StageWaits,
    DriftFound,
    Applied,
}

/// How delivery goes.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NotifierStatus {
    /// The generation that the conditions describe.
    pub observed_generation: Option<i64>,
    /// `Ready`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// Its own UID, and the resourceVersion of the latest Event that has been dealt with.
    pub cursor: Option<String>,
    /// When the latest message was accepted.
    pub last_delivered_at: Option<Time>,
}

/// What a message needs besides its Event. Fields are only added.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct News {
    /// What has happened.
    pub topic: Topic,
    /// The labels of the object.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    /// The revision that it is about.
    pub revision: Option<String>,
    /// The id of the plan that it is about.
    pub plan: Option<String>,
    /// Names by their part in it: `authors`, `approvers`, `mayApprove` or `requester`.
    #[serde(default)]
    pub people: BTreeMap<String, Vec<String>>,
    /// The reasons that approvers gave, by their names.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub reasons: BTreeMap<String, String>,
    /// The next command, if a person is needed.
    pub command: Option<String>,
}

impl News {
    /// News of an object with these labels, and no more.
    pub fn of(topic: Topic, labels: &BTreeMap<String, String>) -> Self {
        Self {
            topic,
            labels: labels.clone(),
            revision: None,
            plan: None,
            people: BTreeMap::new(),
            reasons: BTreeMap::new(),
            command: None,
        }
    }

    /// Adds those with this part in it, if there are any.
    pub fn naming(mut self, part: &str, names: impl IntoIterator<Item = String>) -> Self {
        let names = Vec::from_iter(names);
        self.people.extend((!names.is_empty()).then(|| (part.to_owned(), names)));
        self
    }
}
