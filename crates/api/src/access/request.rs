//! The `AccessRequest` kind, and the Terminal that it stands for.

use k8s_openapi::{api::core::v1::ObjectReference, apimachinery::pkg::apis::meta::v1::Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::People;
use crate::terminal::{
    ApiServer, Authorization, Binding, BindingKind, BoundRole, Credentials, Host, RBAC_GROUP,
    ShellContainer, ShellPod, Target, TerminalSpec,
};

/// What is asked for. Only `decisions` can grow, and nothing else can change.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[serde(rename_all = "camelCase")]
#[kube(
    group = "nigari.dev",
    version = "v1alpha1",
    kind = "AccessRequest",
    doc = "Asks for roles for a time. Once others have approved it, its owner's Terminals get them.",
    namespaced,
    status = "AccessRequestStatus",
    derive = "PartialEq",
    printcolumn = r#"{"name":"Requester","type":"string","jsonPath":".spec.requester"}"#,
    printcolumn = r#"{"name":"Roles","type":"string","jsonPath":".spec.roles"}"#,
    printcolumn = r#"{"name":"In","type":"string","jsonPath":".spec.namespace"}"#,
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
pub struct AccessRequestSpec {
    /// ClusterRoles.
    #[schemars(length(min = 1, max = 16))]
    pub roles: Vec<String>,
    /// The namespace to hold them in. Without it, they hold in the whole cluster.
    pub namespace: Option<String>,
    /// For how long, from the approval on, such as `1h`.
    pub duration: String,
    /// Why, for the approvers and the record.
    #[schemars(length(min = 1, max = 1024))]
    pub reason: String,
    /// The policy. Admission defaults it to the first by name that allows the request.
    pub policy: Option<String>,
    /// Who asks. Admission sets it.
    pub requester: Option<String>,
    /// What the policy said then. Admission sets it.
    pub terms: Option<Terms>,
    /// To decide, append an entry with a `verdict`.
    #[serde(default)]
    #[schemars(length(max = 32))]
    pub decisions: Vec<Decision>,
}

/// What a request's policy said when it was made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Terms {
    /// When that was.
    pub asked_at: Time,
    /// Who could decide. A decision is checked against the policy of its own time.
    pub approvers: People,
    /// How many must approve.
    pub approvals: u8,
    /// Whether another person must watch the shell.
    pub require_watcher: bool,
    /// The shell's image.
    pub image: String,
    /// What the pod is made with.
    pub host: Credentials,
    /// What the roles are bound with.
    pub target: Credentials,
}

/// One person's word on a request.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Decision {
    /// `Revoke` ends a request at any stage, and is open to its owner too.
    pub verdict: Verdict,
    /// Why.
    #[schemars(length(max = 1024))]
    pub reason: Option<String>,
    /// Whose it is. Admission sets it.
    pub by: Option<String>,
    /// When it was given. Admission sets it.
    pub at: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "documented variants do not give a plain enum schema")]
pub enum Verdict {
    Approve,
    Deny,
    Revoke,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "documented variants do not give a plain enum schema")]
pub enum Phase {
    Pending,
    Granted,
    Denied,
    Revoked,
    Expired,
}

/// Where a request stands.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AccessRequestStatus {
    /// All but `Pending` and `Granted` are final.
    pub phase: Phase,
    /// The same in words, with names.
    pub message: String,
    /// When a pending request lapses, or a granted one ends.
    pub until: Option<Time>,
}

impl AccessRequestSpec {
    /// The roles and their place, for a person to read.
    pub fn wish(&self) -> String {
        let place = self.namespace.as_deref().unwrap_or("the whole cluster");
        format!("{} in {place}", self.roles.join(", "))
    }

    /// The only spec that a Terminal under this request may have. `identifier` is empty for one
    /// that admission has yet to name.
    pub fn terminal(&self, identifier: &str) -> Option<TerminalSpec> {
        let terms = self.terms.clone()?;
        let temporary = (!identifier.is_empty()).then(|| format!("term-{identifier}"));
        let binding = |(index, role): (usize, &String)| Binding {
            name_suffix: format!("-{index}"),
            role_ref: BoundRole {
                api_group: Some(RBAC_GROUP.to_owned()),
                kind: "ClusterRole".to_owned(),
                name: role.clone(),
            },
            binding_kind: match self.namespace {
                Some(_) => BindingKind::RoleBinding,
                None => BindingKind::ClusterRoleBinding,
            },
            namespace: self.namespace.clone(),
        };
        let own_server = ObjectReference {
            name: Some("kubernetes".to_owned()),
            namespace: Some("default".to_owned()),
            ..ObjectReference::default()
        };
        let container = ShellContainer { image: terms.image, ..ShellContainer::default() };
        Some(TerminalSpec {
            identifier: identifier.to_owned(),
            host: Host {
                credentials: terms.host,
                // Its own namespace keeps the pod away from the roles that the shell holds.
                namespace: temporary.clone(),
                temporary_namespace: Some(true),
                pod: ShellPod { container: Some(container), ..ShellPod::default() },
            },
            target: Target {
                api_server: (terms.target.service_account_ref.is_some())
                    .then(|| ApiServer { service_ref: Some(own_server), ..ApiServer::default() }),
                credentials: terms.target,
                // The shell's account must not be where others can get its tokens.
                namespace: temporary,
                temporary_namespace: Some(true),
                kubeconfig_context_namespace: self.namespace.clone().unwrap_or("default".into()),
                authorization: Some(Authorization {
                    role_bindings: Some(self.roles.iter().enumerate().map(binding).collect()),
                    project_memberships: None,
                }),
                ..Target::default()
            },
        })
    }
}
