//! The administrator's limits on new Terminals. Existing ones are not checked again.

use kube::{Api, ResourceExt, api::ListParams};
use nigari_api::{
    names::is_name,
    terminal::{BindingKind, CREATED_BY, Side, Terminal, TerminalSpec, text},
};
use nigari_kube_ext::garden::failure::call;

use super::{denial::Denial, rules};
use crate::{config::Config, context::Context};

const DENIED: &str = "policy.deniedNamespaces keeps Terminals out of it; choose another";

pub fn check(spec: &TerminalSpec, config: &Config) -> Result<(), Denial> {
    api_server(spec, config)?;
    let (policy, pod, shell) = (&config.policy, &spec.host.pod, spec.host.pod.shell());
    for side in Side::BOTH {
        if policy.denied_namespaces.iter().any(|denied| denied == spec.namespace(side)) {
            return Err(Denial::forbidden(format!("spec.{side}.namespace"), DENIED));
        }
    }
    for (index, binding) in spec.target.listed_bindings().iter().enumerate() {
        let path = format!("spec.target.authorization.roleBindings[{index}].namespace");
        match &binding.namespace {
            Some(name) if !is_name(name) || binding.binding_kind != BindingKind::RoleBinding => {
                return Err(Denial::invalid(
                    path,
                    name,
                    "only a RoleBinding has one, and it is a namespace's name",
                ));
            }
            Some(name) if policy.denied_namespaces.contains(name) => {
                return Err(Denial::forbidden(path, DENIED));
            }
            _ => {}
        }
    }
    let (image, privileged) = match pod.container {
        Some(_) => ("container.image", "container.privileged"),
        None => ("containerImage", "privileged"),
    };
    if let Some(allowed) = &policy.allowed_images
        && !allowed.iter().any(|pattern| matches(pattern, &shell.image))
    {
        let why = format!("policy.allowedImages has only {allowed:?}");
        return Err(Denial::forbidden(format!("spec.host.pod.{image}"), why));
    }
    for (field, wanted, key, is_allowed) in [
        (privileged, shell.privileged, "allowPrivileged", policy.allow_privileged),
        // A privileged pod has the node's root file system.
        (privileged, shell.privileged, "allowHostAccess", policy.allow_host_access),
        ("hostPID", pod.host_pid, "allowHostAccess", policy.allow_host_access),
        ("hostNetwork", pod.host_network, "allowHostAccess", policy.allow_host_access),
    ] {
        if wanted == Some(true) && !is_allowed {
            let path = format!("spec.host.pod.{field}");
            return Err(rules::switched_off(&path, &format!("policy.{key}")));
        }
    }
    Ok(())
}

fn matches(pattern: &str, image: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == image, |start| image.starts_with(start))
}

/// The API server must be on an allow list, because the shell sends its token there.
fn api_server(spec: &TerminalSpec, config: &Config) -> Result<(), Denial> {
    let or_hosts = |namespace: &str| {
        if namespace.is_empty() { spec.namespace(Side::Host) } else { namespace }.to_owned()
    };
    for (path, service) in rules::services(&spec.target) {
        let wanted = (text(&service.name), or_hosts(text(&service.namespace)));
        if !config.allowed_services.iter().any(|it| (&*it.name, or_hosts(&it.namespace)) == wanted)
        {
            let why = "the manager's configuration lacks it in allowedAPIServerServiceRefs";
            return Err(Denial::forbidden(path, why));
        }
    }
    match spec.target.server() {
        Some(url) if !config.allowed_servers.iter().any(|allowed| allowed == url) => {
            let why = format!("the manager's configuration lacks {url} in allowedAPIServerURLs");
            Err(Denial::forbidden("spec.target.apiServer.server", why))
        }
        _ => Ok(()),
    }
}

/// Whether `other` counts against the quota of `terminal`'s creator.
pub fn shares_quota(terminal: &Terminal, other: &impl ResourceExt) -> bool {
    other.meta().deletion_timestamp.is_none()
        && other.annotations().get(CREATED_BY) == terminal.annotations().get(CREATED_BY)
}

pub async fn quota(context: &Context, terminal: &Terminal) -> Result<(), Denial> {
    let Some(limit) = context.config.policy.max_terminals_per_user else { return Ok(()) };
    let path = format!("metadata.annotations[{CREATED_BY}]");
    let api = Api::<Terminal>::all(context.garden.client.clone());
    let all = call("count your Terminals", api.list_metadata(&ListParams::default())).await;
    let all = all.map_err(|failure| Denial::unchecked(&path, &failure))?;
    if all.iter().filter(|other| shares_quota(terminal, *other)).count() < limit {
        return Ok(());
    }
    Err(Denial::forbidden(path, format!("policy.maxTerminalsPerUser is {limit}; close one first")))
}
