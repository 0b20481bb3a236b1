//! The part of a cluster that one manager serves.

use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Client, Resource};
use nigari_api::Reason;

use crate::{key::Key, problem::Problem};

/// A client, and the namespaces that it may be used for.
#[derive(Clone)]
pub struct ClusterScope {
    /// The manager's client.
    pub client: Client,
    /// The only namespace that is served, or `None` for all.
    pub namespace: Option<String>,
    /// Whether an object may refer to another namespace.
    pub allow_cross_namespace_refs: bool,
}

impl ClusterScope {
    /// Objects in one namespace.
    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(
        &self,
        namespace: &str,
    ) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// Objects in every watched namespace.
    pub fn watched<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        self.namespace
            .as_ref()
            .map_or_else(|| Api::all(self.client.clone()), |namespace| self.api(namespace))
    }

    /// Refuses a reference from `reader` into another namespace, unless those are allowed.
    pub fn permit(&self, reader: &Key, kind: &str, target: &Key) -> Result<(), Problem> {
        if target.namespace == reader.namespace || self.allow_cross_namespace_refs {
            return Ok(());
        }
        let message = format!(
            "{kind} {target} is in another namespace, which needs --allow-cross-namespace-refs"
        );
        Err(Problem::permanent(Reason::AccessDenied, message))
    }
}
