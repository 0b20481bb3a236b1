//! What a spec asks for, with its deprecated fields and defaults resolved.

use std::fmt;

use k8s_openapi::api::core::v1::ObjectReference;
use serde::{Deserialize, Serialize};

use super::{
    Binding, BindingKind, BoundRole, Credentials, KubeconfigSecretRef, ProjectMembership,
    ShellContainer, ShellPod, ShootRef, Target, TerminalSpec,
};

/// The API group of roles and bindings.
pub const RBAC_GROUP: &str = "rbac.authorization.k8s.io";

/// One of a Terminal's two clusters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    /// The cluster that the shell works on.
    Target,
    /// The cluster that runs the pod.
    Host,
}

impl Side {
    /// In the order that admission checks them.
    pub const BOTH: [Self; 2] = [Self::Target, Self::Host];
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Host { "host" } else { "target" })
    }
}

/// The one field of [`Credentials`] that is set.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Credential<'a> {
    /// `serviceAccountRef`.
    Account {
        /// The account's namespace.
        namespace: &'a str,
        /// Its name.
        name: &'a str,
    },
    /// `shootRef`.
    Shoot(&'a ShootRef),
    /// `kubeconfigSecretRef`.
    Secret(&'a KubeconfigSecretRef),
}

impl<'a> Credential<'a> {
    /// The namespace and name of the object that it refers to.
    pub fn reference(self) -> (&'a str, &'a str) {
        match self {
            Self::Account { namespace, name } => (namespace, name),
            Self::Shoot(shoot) => (&shoot.namespace, &shoot.name),
            Self::Secret(secret) => (&secret.namespace, &secret.name),
        }
    }
}

impl fmt::Display for Credential<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self {
            Self::Account { .. } => "ServiceAccount",
            Self::Shoot(_) => "Shoot",
            Self::Secret(_) => "Secret",
        };
        let (namespace, name) = self.reference();
        write!(f, "{kind} {namespace}/{name}")
    }
}

impl Credentials {
    /// `None` unless exactly one field is set.
    pub fn only(&self) -> Option<Credential<'_>> {
        match (&self.service_account_ref, &self.shoot_ref, &self.kubeconfig_secret_ref) {
            (Some(account), None, None) => Some(Credential::Account {
                namespace: text(&account.namespace),
                name: text(&account.name),
            }),
            (None, Some(shoot), None) => Some(Credential::Shoot(shoot)),
            (None, None, Some(secret)) => Some(Credential::Secret(secret)),
            _ => None,
        }
    }
}

/// The string, or `""` if it is absent.
pub fn text(field: &Option<String>) -> &str {
    field.as_deref().unwrap_or_default()
}

impl TerminalSpec {
    /// That side's credentials.
    pub fn credentials(&self, side: Side) -> &Credentials {
        if side == Side::Host { &self.host.credentials } else { &self.target.credentials }
    }

    /// The namespace of that side's objects.
    pub fn namespace(&self, side: Side) -> &str {
        text(if side == Side::Host { &self.host.namespace } else { &self.target.namespace })
    }

    /// The namespace that the shell works in, for a person to read.
    pub fn workplace(&self) -> &str {
        let bound = self.target.listed_bindings().iter().find_map(|it| it.namespace.as_deref());
        bound.unwrap_or(self.namespace(Side::Target))
    }

    /// Whether that namespace is a temporary one. It must have the name that admission generates,
    /// so that no spec can make the manager delete another namespace.
    pub fn owns_namespace(&self, side: Side) -> bool {
        let temporary = match side {
            Side::Host => self.host.temporary_namespace,
            Side::Target => self.target.temporary_namespace,
        };
        temporary == Some(true) && self.namespace(side) == self.name("")
    }

    /// The name of an object made for this Terminal. `role` is empty, or ends in a dash.
    pub fn name(&self, role: &str) -> String {
        format!("term-{role}{}", self.identifier)
    }

    /// Whether the pod can run as the shell's account, so that the kubelet provides the token.
    pub fn projects_token(&self) -> bool {
        self.host.credentials.only() == self.target.credentials.only()
            && self.namespace(Side::Host) == self.namespace(Side::Target)
    }
}

impl Target {
    /// The binding that `roleName` and `bindingKind` ask for.
    pub fn legacy_binding(&self) -> Option<Binding> {
        let name = self.role_name.clone().filter(|name| !name.is_empty())?;
        Some(Binding {
            name_suffix: String::new(),
            role_ref: BoundRole {
                api_group: Some(RBAC_GROUP.to_owned()),
                kind: "ClusterRole".to_owned(),
                name,
            },
            binding_kind: self.binding_kind.filter(|kind| *kind != BindingKind::Unset)?,
            namespace: None,
        })
    }

    /// The namespace of a RoleBinding.
    pub fn place_of<'a>(&'a self, binding: &'a Binding) -> &'a str {
        binding.namespace.as_deref().unwrap_or(text(&self.namespace))
    }

    /// Each role that it binds, and where, for a person to read.
    pub fn roles(&self) -> Vec<String> {
        let legacy = self.legacy_binding();
        let bound = legacy.iter().chain(self.listed_bindings()).map(|it| match it.binding_kind {
            BindingKind::ClusterRoleBinding => format!("{} in the whole cluster", it.role_ref.name),
            _ => format!("{} in {}", it.role_ref.name, self.place_of(it)),
        });
        let joined = self
            .memberships()
            .iter()
            .map(|it| format!("{} in the Project {}", it.roles.join("+"), it.project_name));
        bound.chain(joined).collect()
    }

    /// `authorization.roleBindings`.
    pub fn listed_bindings(&self) -> &[Binding] {
        self.authorization.as_ref().and_then(|it| it.role_bindings.as_deref()).unwrap_or_default()
    }

    /// `authorization.projectMemberships`.
    pub fn memberships(&self) -> &[ProjectMembership] {
        let listed = self.authorization.as_ref().and_then(|it| it.project_memberships.as_deref());
        listed.unwrap_or_default()
    }

    /// The Service on the host through which the shell reaches the API server.
    pub fn service(&self) -> Option<&ObjectReference> {
        let current = self.api_server.as_ref().and_then(|it| it.service_ref.as_ref());
        current.or(self.api_server_service_ref.as_ref())
    }

    /// `apiServer.server`, unless it is empty.
    pub fn server(&self) -> Option<&str> {
        self.api_server.as_ref()?.server.as_deref().filter(|url| !url.is_empty())
    }

    /// `apiServer.caData`, unless it is empty.
    pub fn ca_data(&self) -> Option<&str> {
        self.api_server.as_ref()?.ca_data.as_deref().filter(|data| !data.is_empty())
    }
}

impl ShellPod {
    /// `container`, or else what the deprecated fields say.
    pub fn shell(&self) -> ShellContainer {
        self.container.clone().unwrap_or_else(|| ShellContainer {
            image: text(&self.container_image).to_owned(),
            privileged: self.privileged,
            ..ShellContainer::default()
        })
    }
}
