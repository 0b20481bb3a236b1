//! `spec`. The host is the cluster that runs the pod, and the target the one that it works on.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ObjectReference, ResourceRequirements};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::TerminalStatus;

/// Where the shell runs, and what it may do. None of it can be changed later.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[serde(rename_all = "camelCase")]
#[kube(
    group = "dashboard.gardener.cloud",
    version = "v1alpha1",
    kind = "Terminal",
    doc = "A shell with access to a cluster, which lasts as long as its heartbeats do.",
    namespaced,
    status = "TerminalStatus",
    derive = "PartialEq",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
pub struct TerminalSpec {
    /// Part of the name of every object made for this Terminal. Admission sets it.
    pub identifier: String,
    /// The cluster that runs the pod.
    pub host: Host,
    /// The cluster that the shell works on.
    pub target: Target,
}

/// The cluster that runs the pod.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Host {
    /// What the pod and its objects are created with.
    pub credentials: Credentials,
    /// The pod's namespace.
    pub namespace: Option<String>,
    /// Use a namespace that is created and deleted with the Terminal.
    pub temporary_namespace: Option<bool>,
    /// The pod.
    pub pod: ShellPod,
}

/// The cluster that the shell works on.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    /// What the shell's ServiceAccount and its bindings are created with.
    pub credentials: Credentials,
    /// The namespace of that ServiceAccount and of its RoleBindings.
    pub namespace: Option<String>,
    /// Use a namespace that is created and deleted with the Terminal.
    pub temporary_namespace: Option<bool>,
    /// The shell's default namespace.
    pub kubeconfig_context_namespace: String,
    /// How the shell reaches the API server. Defaults to the way that the manager does.
    pub api_server: Option<ApiServer>,
    /// Deprecated: use `apiServer.serviceRef`, which wins.
    pub api_server_service_ref: Option<ObjectReference>,
    /// Deprecated: use `authorization.roleBindings`. A ClusterRole to bind.
    pub role_name: Option<String>,
    /// Deprecated: use `authorization.roleBindings`. How to bind `roleName`.
    pub binding_kind: Option<BindingKind>,
    /// What the shell may do.
    pub authorization: Option<Authorization>,
    /// Remove the credential's ServiceAccount from its Project once no Terminal uses it.
    pub cleanup_project_membership: Option<bool>,
}

/// A way into a cluster. Set exactly one field.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Credentials {
    /// A ServiceAccount of the cluster that stores the Terminal, by name and namespace.
    pub service_account_ref: Option<ObjectReference>,
    /// A Gardener Shoot, whose admin kubeconfig is requested.
    pub shoot_ref: Option<ShootRef>,
    /// A Secret with a kubeconfig for any cluster.
    pub kubeconfig_secret_ref: Option<KubeconfigSecretRef>,
}

/// A Gardener Shoot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ShootRef {
    /// Its name.
    pub name: String,
    /// Its namespace.
    pub namespace: String,
}

/// A Secret with a kubeconfig that neither runs a command nor reads a file.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KubeconfigSecretRef {
    /// Its name.
    pub name: String,
    /// Its namespace.
    pub namespace: String,
    /// The key that holds the kubeconfig. Defaults to `kubeconfig`.
    pub key: Option<String>,
}

/// The shell's pod.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ShellPod {
    /// More labels.
    pub labels: Option<BTreeMap<String, String>>,
    /// The node selector. With one, the pod tolerates every taint.
    pub node_selector: Option<BTreeMap<String, String>>,
    /// Share the node's processes, and mount its root at `/host`.
    #[serde(rename = "hostPID")]
    pub host_pid: Option<bool>,
    /// Share the node's network.
    pub host_network: Option<bool>,
    /// The container.
    pub container: Option<ShellContainer>,
    /// Deprecated: use `container.image`. Used only without `container`.
    pub container_image: Option<String>,
    /// Deprecated: use `container.privileged`. Used only without `container`.
    pub privileged: Option<bool>,
}

/// The shell's container.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ShellContainer {
    /// The image. It needs `/bin/cp`.
    pub image: String,
    /// Replaces the image's entrypoint.
    pub command: Option<Vec<String>>,
    /// Replaces the image's arguments.
    pub args: Option<Vec<String>>,
    /// Requests and limits.
    pub resources: Option<ResourceRequirements>,
    /// Run privileged, and mount the node's root at `/host`.
    pub privileged: Option<bool>,
}

/// How the shell reaches the target's API server.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ApiServer {
    /// A Service on the host. Its namespace defaults to the pod's. It wins over `server`.
    pub service_ref: Option<ObjectReference>,
    /// An https URL.
    pub server: Option<String>,
    /// The certificates to trust, as PEM in base64.
    #[schemars(extend("format" = "byte"))]
    pub ca_data: Option<String>,
}

/// What the shell may do.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Authorization {
    /// Roles to bind to the shell's ServiceAccount.
    pub role_bindings: Option<Vec<Binding>>,
    /// Gardener Projects that it joins. The target must be the garden.
    pub project_memberships: Option<Vec<ProjectMembership>>,
}

/// One RoleBinding or ClusterRoleBinding.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Binding {
    /// Ends the binding's name. It is unique in the list, and may be empty.
    pub name_suffix: String,
    /// The role.
    pub role_ref: BoundRole,
    /// Whether the role holds in the target namespace, or everywhere.
    pub binding_kind: BindingKind,
    /// For a RoleBinding, where the role holds. Defaults to the target's namespace.
    pub namespace: Option<String>,
}

/// A Role or ClusterRole.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BoundRole {
    /// `rbac.authorization.k8s.io`.
    pub api_group: Option<String>,
    /// `Role` or `ClusterRole`.
    pub kind: String,
    /// The role's name.
    pub name: String,
}

/// The kind of a binding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs, reason = "a description for each would turn the schema's enum into a oneOf")]
pub enum BindingKind {
    ClusterRoleBinding,
    RoleBinding,
    #[default]
    #[serde(rename = "")]
    Unset,
}

/// Membership of a Gardener Project.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProjectMembership {
    /// The Project.
    pub project_name: String,
    /// Of `owner`, `admin`, `viewer`, `uam`, `serviceaccountmanager` and `extension:NAME`.
    pub roles: Vec<String>,
}
