//! The rules that every Terminal must meet. The first that fails is reported.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::ObjectReference;
use nigari_api::terminal::{
    Binding, BindingKind, Credential, LAST_HEARTBEAT, RBAC_GROUP, ShellPod, Side, Target,
    TerminalSpec, text,
};
use serde_json::Value;

use super::{denial::Denial, syntax, syntax::Form};
use crate::config::{Config, is_https};

/// Allows for one replica writing a heartbeat and another checking it.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(3);
const PROJECT_ROLES: [&str; 5] = ["owner", "admin", "viewer", "uam", "serviceaccountmanager"];
const MAX_EXTENSION_BYTES: usize = 20;
const BINDINGS: &str = "spec.target.authorization.roleBindings";

/// On update, status and managedFields are not counted: their growth must not block heartbeats.
pub fn size(object: &Value, is_update: bool, config: &Config) -> Result<(), Denial> {
    let bytes = |value: &Value| if value.is_null() { 0 } else { value.to_string().len() };
    let added = bytes(&object["status"]) + bytes(&object["metadata"]["managedFields"]);
    let size = bytes(object) - if is_update { added } else { 0 };
    let limit = config.webhooks.terminal_validation.max_object_size;
    if size <= limit {
        return Ok(());
    }
    Err(Denial::malformed(format!(
        "the Terminal has {size} bytes, and the limit is {limit}; shorten it, or raise \
         webhooks.terminalValidation.maxObjectSize"
    )))
}

pub fn heartbeat(annotations: &BTreeMap<String, String>, now: Timestamp) -> Result<(), Denial> {
    let Some(given) = annotations.get(LAST_HEARTBEAT).filter(|it| !it.is_empty()) else {
        return Ok(());
    };
    let why = match given.parse::<Timestamp>() {
        Ok(moment) if moment.duration_since(now) <= CLOCK_SKEW => return Ok(()),
        Ok(_) => "must not be in the future",
        Err(_) => "must be a time in RFC 3339",
    };
    Err(Denial::invalid(format!("metadata.annotations[{LAST_HEARTBEAT}]"), given, why))
}

pub fn spec(spec: &TerminalSpec, config: &Config) -> Result<(), Denial> {
    for side in Side::BOTH {
        Form::Subdomain.require(&format!("spec.{side}.namespace"), spec.namespace(side))?;
    }
    let context = &spec.target.kubeconfig_context_namespace;
    Form::Subdomain.require("spec.target.kubeconfigContextNamespace", context)?;
    pod(&spec.host.pod)?;
    Side::BOTH.into_iter().try_for_each(|side| credentials(spec, side, config))?;
    bindings(&spec.target)?;
    memberships(&spec.target, config)?;
    api_server(&spec.target)
}

fn pod(pod: &ShellPod) -> Result<(), Denial> {
    if pod.shell().image.is_empty() {
        return Err(Denial::required("spec.host.pod.container.image", "name the shell's image"));
    }
    syntax::labels("spec.host.pod.labels", &pod.labels)?;
    syntax::labels("spec.host.pod.nodeSelector", &pod.node_selector)
}

fn credentials(spec: &TerminalSpec, side: Side, config: &Config) -> Result<(), Denial> {
    let (path, given) = (format!("spec.{side}.credentials"), spec.credentials(side));
    let Some(credential) = given.only() else {
        let why = "set exactly one of serviceAccountRef, shootRef and kubeconfigSecretRef";
        let is_empty = *given == Default::default();
        return Err(if is_empty {
            Denial::required(path, why)
        } else {
            Denial::forbidden(path, why)
        });
    };
    let (field, form, missing_switch) = match credential {
        Credential::Account { .. } => (
            "serviceAccountRef",
            Form::Subdomain,
            (!config.honours_accounts(side)).then_some("honourServiceAccountRef"),
        ),
        Credential::Secret(_) => (
            "kubeconfigSecretRef",
            Form::Subdomain,
            (!config.honours_secrets(side)).then_some("honourKubeconfigSecretRef"),
        ),
        Credential::Shoot(_) => ("shootRef", Form::DnsLabel, None),
    };
    if let Some(switch) = missing_switch {
        let cluster = if side == Side::Host { "HostCluster" } else { "TargetCluster" };
        return Err(switched_off(&format!("{path}.{field}"), &format!("{switch}{cluster}")));
    }
    let (namespace, name) = credential.reference();
    form.require(&format!("{path}.{field}.name"), name)?;
    Form::Subdomain.require(&format!("{path}.{field}.namespace"), namespace)
}

pub fn switched_off(path: &str, key: &str) -> Denial {
    Denial::forbidden(path, format!("the manager's configuration needs {key}: true for this"))
}

fn bindings(target: &Target) -> Result<(), Denial> {
    let legacy_role = text(&target.role_name);
    Form::PathSegment.allow_empty("spec.target.roleName", legacy_role)?;
    if !legacy_role.is_empty() && target.legacy_binding().is_none() {
        return Err(no_binding_kind("spec.target"));
    }
    let mut suffixes = BTreeSet::new();
    for (index, wanted) in target.listed_bindings().iter().enumerate() {
        let path = format!("{BINDINGS}[{index}]");
        binding(&path, wanted)?;
        if !suffixes.insert(&wanted.name_suffix) {
            let why = "each binding needs a suffix of its own";
            return Err(Denial::duplicate(format!("{path}.nameSuffix"), &wanted.name_suffix, why));
        }
    }
    Ok(())
}

fn binding(
    path: &str,
    Binding { name_suffix, role_ref, binding_kind, .. }: &Binding,
) -> Result<(), Denial> {
    Form::PathSegment.require(&format!("{path}.roleRef.name"), &role_ref.name)?;
    Form::PathSegment.allow_empty(&format!("{path}.nameSuffix"), name_suffix)?;
    let group = text(&role_ref.api_group);
    if group != RBAC_GROUP {
        let why = format!("must be {RBAC_GROUP}");
        return Err(Denial::invalid(format!("{path}.roleRef.apiGroup"), group, why));
    }
    let why = match (binding_kind, role_ref.kind.as_str()) {
        (BindingKind::Unset, _) => return Err(no_binding_kind(path)),
        (_, "ClusterRole") | (BindingKind::RoleBinding, "Role") => return Ok(()),
        (BindingKind::RoleBinding, _) => "a RoleBinding needs a Role or a ClusterRole",
        (BindingKind::ClusterRoleBinding, _) => "a ClusterRoleBinding needs a ClusterRole",
    };
    Err(Denial::invalid(format!("{path}.roleRef.kind"), &role_ref.kind, why))
}

fn no_binding_kind(path: &str) -> Denial {
    Denial::required(format!("{path}.bindingKind"), "set RoleBinding or ClusterRoleBinding")
}

/// The binding that `roleName` asks for has no suffix, and two bindings cannot share a name.
pub fn distinct_bindings(target: &Target) -> Result<(), Denial> {
    let kind = target.legacy_binding().map(|legacy| legacy.binding_kind);
    let clashes = |it: &Binding| it.name_suffix.is_empty() && Some(it.binding_kind) == kind;
    match target.listed_bindings().iter().position(clashes) {
        Some(index) => Err(Denial::duplicate(
            format!("{BINDINGS}[{index}].nameSuffix"),
            "",
            "the binding for spec.target.roleName has no suffix either; give this one a suffix",
        )),
        None => Ok(()),
    }
}

fn memberships(target: &Target, config: &Config) -> Result<(), Denial> {
    const PATH: &str = "spec.target.authorization.projectMemberships";
    for (index, membership) in target.memberships().iter().enumerate() {
        if !config.honour_project_memberships {
            return Err(switched_off(PATH, "honourProjectMemberships"));
        }
        Form::Subdomain
            .require(&format!("{PATH}[{index}].projectName"), &membership.project_name)?;
        let (path, roles) = (format!("{PATH}[{index}].roles"), &membership.roles);
        if roles.is_empty() {
            return Err(Denial::required(path, "name at least one role"));
        }
        for (index, role) in roles.iter().enumerate() {
            let path = format!("{path}[{index}]");
            if roles[..index].contains(role) {
                return Err(Denial::duplicate(path, role, "name each role once"));
            }
            match role.strip_prefix("extension:") {
                Some(name) if name.len() <= MAX_EXTENSION_BYTES => {
                    Form::PathSegment.require(&path, name)?;
                }
                None if PROJECT_ROLES.contains(&role.as_str()) => {}
                _ => {
                    let why = format!(
                        "must be {} or extension:NAME, with a NAME of up to \
                         {MAX_EXTENSION_BYTES} bytes",
                        PROJECT_ROLES.join(", ")
                    );
                    return Err(Denial::invalid(path, role, why));
                }
            }
        }
    }
    Ok(())
}

/// Both fields that can name a Service, with their paths.
pub fn services(target: &Target) -> impl Iterator<Item = (&'static str, &ObjectReference)> {
    let old = target.api_server_service_ref.as_ref();
    let new = target.api_server.as_ref().and_then(|it| it.service_ref.as_ref());
    let both =
        [("spec.target.apiServerServiceRef", old), ("spec.target.apiServer.serviceRef", new)];
    both.into_iter().filter_map(|(path, service)| Some((path, service?)))
}

fn api_server(target: &Target) -> Result<(), Denial> {
    for (path, service) in services(target) {
        Form::ServiceName.require(&format!("{path}.name"), text(&service.name))?;
        Form::Subdomain.allow_empty(&format!("{path}.namespace"), text(&service.namespace))?;
    }
    if let Some(url) = target.server().filter(|url| !is_https(url)) {
        let why = "must be an https URL with a host";
        return Err(Denial::invalid("spec.target.apiServer.server", url, why));
    }
    let checked = target.ca_data().map_or(Ok(()), syntax::certificates);
    checked.map_err(|why| Denial::invalid("spec.target.apiServer.caData", "<redacted>", why))
}
