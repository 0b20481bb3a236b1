//! The `AccessPolicy` kind.

use k8s_openapi::api::authentication::v1::UserInfo;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::AccessRequestSpec;
use crate::{go_duration, terminal::Credentials};

/// In `namespaces`, it stands for all.
pub const ANY_NAMESPACE: &str = "*";

/// Who may ask for which roles, for how long, and who decides.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[serde(rename_all = "camelCase")]
#[kube(
    group = "nigari.dev",
    version = "v1alpha1",
    kind = "AccessPolicy",
    doc = "Lets people ask for a recorded shell with roles that they do not have.",
    derive = "PartialEq",
    printcolumn = r#"{"name":"Roles","type":"string","jsonPath":".spec.roles"}"#,
    printcolumn = r#"{"name":"Namespaces","type":"string","jsonPath":".spec.namespaces"}"#,
    printcolumn = r#"{"name":"Cluster roles","type":"string","jsonPath":".spec.clusterRoles"}"#,
    printcolumn = r#"{"name":"Longest","type":"string","jsonPath":".spec.maxDuration"}"#
)]
pub struct AccessPolicySpec {
    /// Who may ask.
    pub requesters: People,
    /// Who may approve, deny and revoke. Nobody decides their own request.
    pub approvers: People,
    /// How many of them must approve. Defaults to 1.
    #[schemars(range(min = 1, max = 10))]
    pub approvals: Option<u8>,
    /// ClusterRoles that may be held in one of `namespaces`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub roles: Vec<String>,
    /// Names of namespaces, or `*` for any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024))]
    pub namespaces: Vec<String>,
    /// ClusterRoles that may be held in the whole cluster.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub cluster_roles: Vec<String>,
    /// The longest time that may be asked for, such as `4h`. At most `720h`.
    pub max_duration: String,
    /// If true, a shell starts only once another person watches it, and ends when nobody does.
    pub require_watcher: Option<bool>,
    /// The shell's image. Defaults to the installation's.
    pub image: Option<String>,
    /// The `serviceAccountRef` that makes the pod. Defaults to the installation's account.
    pub host: Option<Credentials>,
    /// The credential for the cluster that the roles are in. Defaults to `host`.
    pub target: Option<Credentials>,
}

/// People, by the names that the API server knows them by.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct People {
    /// User names, as `kubectl auth whoami` prints them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub users: Vec<String>,
    /// Groups.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub groups: Vec<String>,
}

impl People {
    /// Whether it has this user, or one of their groups.
    pub fn include(&self, user: &UserInfo) -> bool {
        user.username.as_ref().is_some_and(|name| self.users.contains(name))
            || user.groups.iter().flatten().any(|group| self.groups.contains(group))
    }

    /// Each user and group, for a person to read.
    pub fn in_words(&self) -> Vec<String> {
        let groups = self.groups.iter().map(|group| format!("the group {group}"));
        self.users.iter().cloned().chain(groups).collect()
    }
}

impl AccessPolicySpec {
    /// Whether it offers these roles in that place for that long, to whomever.
    pub fn covers(&self, asked: &AccessRequestSpec) -> bool {
        let (offered, is_place_offered) = match &asked.namespace {
            Some(name) => {
                (&self.roles, self.namespaces.iter().any(|it| it == name || it == ANY_NAMESPACE))
            }
            None => (&self.cluster_roles, true),
        };
        let times = go_duration(&asked.duration).zip(go_duration(&self.max_duration));
        is_place_offered
            && asked.roles.iter().all(|role| offered.contains(role))
            && times.is_some_and(|(wanted, longest)| wanted <= longest)
    }

    /// What it offers, for a person to read.
    pub fn offer(&self) -> String {
        let here = format!("{} in {}", self.roles.join(", "), self.namespaces.join(", "));
        let everywhere = format!("{} in the whole cluster", self.cluster_roles.join(", "));
        let parts = [(here, &self.roles), (everywhere, &self.cluster_roles)];
        let parts = parts.into_iter().filter(|it| !it.1.is_empty()).map(|it| it.0);
        format!("{}, for up to {}", Vec::from_iter(parts).join(", or "), self.max_duration)
    }
}
