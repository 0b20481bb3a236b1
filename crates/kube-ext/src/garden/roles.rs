//! Whether the namespace and the roles that a Terminal names exist. RBAC accepts a binding to a role
//! that does not, and the shell would then have no rights.

use k8s_openapi::api::{
    core::v1::Namespace,
    rbac::v1::{ClusterRole, Role},
};
use kube::{Api, Client};
use nigari_api::{names::is_name, terminal::TerminalSpec};
use nigari_base::text::suggestion;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::failure::call;

const BUILT_IN: [&str; 4] = ["view", "edit", "admin", "cluster-admin"];

/// A sentence on the first that `target` does not have. What it may not read counts as there.
pub async fn first_unknown(target: &Client, spec: &TerminalSpec) -> Option<String> {
    let namespaces = Api::<Namespace>::all(target.clone());
    for binding in spec.target.listed_bindings() {
        let (role, namespace) = (&binding.role_ref, spec.target.place_of(binding));
        let is_temporary =
            binding.namespace.is_none() && spec.target.temporary_namespace == Some(true);
        if !is_temporary
            && is_name(namespace)
            && matches!(call("look", namespaces.get_metadata_opt(namespace)).await, Ok(None))
        {
            return Some(format!("there is no namespace {namespace}"));
        }
        let name = &utf8_percent_encode(&role.name, NON_ALPHANUMERIC).to_string();
        let is_there = match role.kind.as_str() {
            "Role" => call(
                "look",
                Api::<Role>::namespaced(target.clone(), namespace).get_metadata_opt(name),
            )
            .await
            .map(|it| it.is_some()),
            _ => call("look", Api::<ClusterRole>::all(target.clone()).get_metadata_opt(name))
                .await
                .map(|it| it.is_some()),
        };
        if is_there == Ok(false) {
            return Some(format!(
                "there is no {} {}{}",
                role.kind,
                role.name,
                suggestion(&role.name, BUILT_IN)
            ));
        }
    }
    None
}
