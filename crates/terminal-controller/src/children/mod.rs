//! The objects that are made for a Terminal. These are pure functions of it.

mod kubeconfig;
mod pod;

use base64::{Engine, engine::general_purpose::STANDARD};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
pub use kubeconfig::{kubeconfig, service};
use nigari_api::terminal::{
    BindingKind, COMPONENT, COMPONENT_LABEL, CREATED_BY, CREATED_BY_ANNOTATION, CREATED_BY_LABEL,
    IDENTIFIER_LABEL, RBAC_GROUP, Side, TARGET_NAMESPACE_ANNOTATION, TARGET_NAMESPACE_LABEL,
    Terminal, TerminalSpec, hash,
};
pub use pod::{pod, projects_token};
use serde_json::{Value, json};

/// The parts of names, for [`TerminalSpec::name`].
pub const ATTACH: &str = "attach-";
pub const ACCESS: &str = "access-";
pub const KUBECONFIG: &str = "kubeconfig-";
pub const TOKEN: &str = "token-";

/// One object, and what it should hold.
#[derive(Clone, Debug)]
pub struct Child {
    pub kind: &'static str,
    pub namespace: Option<String>,
    pub name: String,
    pub body: Value,
}

impl Child {
    /// An object in that side's namespace.
    pub fn new(spec: &TerminalSpec, side: Side, kind: &'static str, name: String) -> Self {
        Self { kind, namespace: Some(spec.namespace(side).to_owned()), name, body: json!({}) }
    }

    fn with(self, body: Value) -> Self {
        Self { body, ..self }
    }

    pub fn resource(&self) -> ApiResource {
        let group = if self.kind.contains("Role") { RBAC_GROUP } else { "" };
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", self.kind))
    }

    pub fn api(&self, client: &Client) -> Api<DynamicObject> {
        match &self.namespace {
            Some(namespace) => Api::namespaced_with(client.clone(), namespace, &self.resource()),
            None => Api::all_with(client.clone(), &self.resource()),
        }
    }

    /// The body, with its name and the labels and annotations that tie it to its Terminal.
    pub fn manifest(&self, terminal: &Terminal) -> Value {
        let creator = terminal.annotations().get(CREATED_BY).map_or("", String::as_str);
        let target = terminal.spec.namespace(Side::Target);
        let mut manifest = self.body.clone();
        let marks = json!({
            "apiVersion": self.resource().api_version,
            "kind": self.kind,
            "metadata": {
                "name": self.name,
                "labels": {
                    COMPONENT_LABEL: COMPONENT,
                    IDENTIFIER_LABEL: terminal.spec.identifier,
                    TARGET_NAMESPACE_LABEL: hash(target),
                    CREATED_BY_LABEL: hash(creator),
                },
                "annotations": {
                    TARGET_NAMESPACE_ANNOTATION: target,
                    CREATED_BY_ANNOTATION: creator,
                },
            },
        });
        json_patch::merge(&mut manifest, &marks);
        manifest
    }
}

impl std::fmt::Display for Child {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.kind, self.name),
            None => write!(f, "{} {}", self.kind, self.name),
        }
    }
}

/// That side's namespace, if it is temporary.
pub fn namespace(spec: &TerminalSpec, side: Side) -> Option<Child> {
    let child = Child { namespace: None, ..Child::new(spec, side, "Namespace", spec.name("")) };
    spec.owns_namespace(side).then_some(child)
}

/// The account that may attach to the pod, its Role and their binding.
pub fn attach_rights(spec: &TerminalSpec) -> [Child; 3] {
    let (name, pod) = (spec.name(ATTACH), [spec.name("")]);
    let role = format!("dashboard.gardener.cloud:{name}");
    let rule = |resource: &str, verbs: &[&str]| json!({ "apiGroups": [""], "resources": [resource], "resourceNames": pod, "verbs": verbs });
    let on_host = |kind, name: &str| Child::new(spec, Side::Host, kind, name.to_owned());
    [
        on_host("ServiceAccount", &name),
        on_host("Role", &role).with(json!({
            "rules": [rule("pods/attach", &["get", "create"]), rule("pods", &["watch"])],
        })),
        on_host("RoleBinding", &name).with(binding(spec, Side::Host, &name, "Role", &role)),
    ]
}

/// The same under a grant. Its owner cannot use the credential, so they may attach as themselves.
pub fn owners_attach_rights(spec: &TerminalSpec, owner: &str) -> [Child; 3] {
    let [account, mut role, mut binding] = attach_rights(spec);
    role.body["rules"][1]["verbs"] = json!(["get", "watch"]);
    binding.body["subjects"] = json!([{ "apiGroup": RBAC_GROUP, "kind": "User", "name": owner }]);
    [account, role, binding]
}

/// The shell's account, and then its bindings.
pub fn access_rights(spec: &TerminalSpec) -> Vec<Child> {
    let name = spec.name(ACCESS);
    let description = "The identity of a web terminal. It is deleted with its Terminal.";
    let account = Child::new(spec, Side::Target, "ServiceAccount", name.clone()).with(json!({
        "metadata": { "annotations": { "dashboard.gardener.cloud/description": description } },
    }));
    let legacy = spec.target.legacy_binding();
    let bindings = legacy.iter().chain(spec.target.listed_bindings()).map(|wanted| {
        let (role, full_name) = (&wanted.role_ref, format!("{name}{}", wanted.name_suffix));
        let child = Child::new(spec, Side::Target, "RoleBinding", full_name).with(binding(
            spec,
            Side::Target,
            &name,
            &role.kind,
            &role.name,
        ));
        match wanted.binding_kind {
            BindingKind::ClusterRoleBinding => {
                Child { kind: "ClusterRoleBinding", namespace: None, ..child }
            }
            _ => Child { namespace: Some(spec.target.place_of(wanted).to_owned()), ..child },
        }
    });
    std::iter::once(account).chain(bindings).collect()
}

/// A Secret on the host with one key. `role` is [`TOKEN`] or [`KUBECONFIG`], and names both.
pub fn secret(spec: &TerminalSpec, role: &str, value: &str) -> Child {
    let data = json!({ role.trim_end_matches('-'): STANDARD.encode(value) });
    Child::new(spec, Side::Host, "Secret", spec.name(role))
        .with(json!({ "type": "Opaque", "data": data }))
}

/// Every object on that side, in the order of removal: those that give access come first.
pub fn on_side(spec: &TerminalSpec, side: Side) -> Vec<Child> {
    let mut children = match side {
        Side::Target => access_rights(spec),
        Side::Host => {
            let pod = Child::new(spec, side, "Pod", spec.name(""));
            let secrets = [secret(spec, TOKEN, ""), secret(spec, KUBECONFIG, "")];
            std::iter::once(pod).chain(secrets).chain(attach_rights(spec)).collect()
        }
    };
    children.extend(namespace(spec, side));
    children
}

fn binding(spec: &TerminalSpec, side: Side, account: &str, kind: &str, role: &str) -> Value {
    json!({
        "roleRef": { "apiGroup": RBAC_GROUP, "kind": kind, "name": role },
        "subjects": [{ "kind": "ServiceAccount", "name": account, "namespace": spec.namespace(side) }],
    })
}
