//! What every pass and background task shares.

use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use k8s_openapi::{NamespaceResourceScope, api::core::v1::Secret};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ListParams, PartialObjectMeta, PatchParams, PostParams},
    runtime::reflector::{ObjectRef, Store},
};
use nigari_api::{
    Run, Terraform,
    names::{OWNER_NAME, OWNER_UID, is_name, label_value},
};
use nigari_operator::paging;
use nigari_source::Sources;
use tokio::sync::broadcast;
use tokio_util::sync::CancellationToken;

use crate::{
    COMPONENT, Settings,
    attend::Attendants,
    downloads::Downloads,
    guards::Guards,
    metrics::Metrics,
    notify::Notifier,
    observe::{FluxReads, Revisions},
    problem::{Problem, reason},
    runners::Runners,
    schema::Schema,
    trust::Trust,
    wake::Waker,
};

/// An object's namespace and name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn of(object: &impl Resource) -> Self {
        Self { namespace: object.namespace().unwrap_or_default(), name: object.name_any() }
    }

    pub fn sibling(&self, name: &str) -> Self {
        Self { namespace: self.namespace.clone(), name: name.to_owned() }
    }

    /// What a reference from this object names. Without a namespace, that is a sibling.
    pub fn resolve(&self, namespace: Option<&String>, name: &str) -> Self {
        let namespace = namespace.filter(|name| !name.is_empty()).unwrap_or(&self.namespace);
        Self { namespace: namespace.clone(), name: name.to_owned() }
    }

    pub fn reference(&self) -> ObjectRef<PartialObjectMeta<Terraform>> {
        ObjectRef::new(&self.name).within(&self.namespace)
    }

    /// The `Terraform` object that `child` was made for, and its UID. Owner references would not
    /// do: blobs and applying pods have none, and an orphaning deletion removes them.
    pub fn owner_of(child: &impl Resource) -> Option<(Self, &str)> {
        let name = child.annotations().get(OWNER_NAME).filter(|name| is_name(name))?;
        Some((Self::of(child).sibling(name), child.labels().get(OWNER_UID)?))
    }
}

impl std::fmt::Display for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

pub(crate) struct Context {
    pub client: Client,
    pub settings: Settings,
    pub schema: Schema,
    pub trust: Arc<Trust>,
    pub sources: Sources,
    pub revisions: Revisions,
    pub flux_reads: FluxReads,
    pub downloads: Downloads,
    /// When this manager first looked at an object.
    pub began: OnceLock<Timestamp>,
    pub guards: Guards,
    pub runners: Runners,
    pub attendants: Attendants,
    pub objects: Store<PartialObjectMeta<Terraform>>,
    pub unfinished_runs: Store<PartialObjectMeta<Run>>,
    pub waker: Waker,
    pub metrics: Metrics,
    pub notifier: Notifier,
    /// Lines that applies print, each with its object's UID.
    pub apply_log: broadcast::Sender<(String, String)>,
    /// Keeps other managers on this machine out of the source cache.
    pub _cache_lock: std::fs::File,
    /// Once fired, runs are interrupted and none starts.
    pub draining: CancellationToken,
}

impl Context {
    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(
        &self,
        namespace: &str,
    ) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// Objects in every watched namespace.
    pub fn watched<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        self.settings
            .namespace
            .as_ref()
            .map_or_else(|| Api::all(self.client.clone()), |namespace| self.api(namespace))
    }

    /// Refuses a reference from `reader` into another namespace, unless those are allowed.
    pub fn permit(&self, reader: &Key, kind: &str, target: &Key) -> Result<(), Problem> {
        if target.namespace == reader.namespace || self.settings.allow_cross_namespace_refs {
            return Ok(());
        }
        let message = format!(
            "{kind} {target} is in another namespace, which needs --allow-cross-namespace-refs"
        );
        Err(Problem::permanent(reason::ACCESS_DENIED, message))
    }

    /// Drops what is held in memory for an object that has gone.
    pub fn forget(&self, key: &Key) {
        crate::observe::forget_source(self, key);
        self.revisions.forget(key);
        self.flux_reads.forget(key);
        let inputs = self.waker.depend(key, Vec::new());
        // A dependency's deletion may have been waiting for this.
        inputs
            .iter()
            .filter(|(kind, _)| *kind == "Terraform")
            .for_each(|(_, it)| self.waker.wake(it));
        self.metrics.forget(key);
    }
}

/// The object as it is now, unless it has gone.
pub(crate) async fn reread(
    client: &Client,
    object: &Terraform,
) -> Result<Option<Terraform>, Problem> {
    let key = Key::of(object);
    let found =
        Api::<Terraform>::namespaced(client.clone(), &key.namespace).get_opt(&key.name).await;
    let found = found.map_err(Problem::api(reason::RECONCILIATION_FAILED, "read the object"))?;
    Ok(found.filter(|found| found.metadata.uid == object.metadata.uid))
}

/// The metadata of every Secret that `selection` matches, page by page.
pub(crate) async fn list_secrets(
    secrets: &Api<Secret>,
    selection: ListParams,
) -> Result<Vec<PartialObjectMeta<Secret>>, kube::Error> {
    let keep = |mut secret: PartialObjectMeta<Secret>| {
        secret.metadata.managed_fields = None;
        Some(secret)
    };
    paging::collect(selection, |page| async move { secrets.list_metadata(&page).await }, keep).await
}

pub(crate) fn post() -> PostParams {
    PostParams { field_manager: Some(COMPONENT.to_owned()), ..PostParams::default() }
}

pub(crate) fn patch() -> PatchParams {
    PatchParams { field_manager: Some(COMPONENT.to_owned()), ..PatchParams::default() }
}

/// Metadata for something that belongs to `object`. It has an owner reference only if `owned`.
pub(crate) fn child_metadata(
    object: &Terraform,
    name: String,
    owned: bool,
) -> kube::api::ObjectMeta {
    let labels = [
        (OWNER_UID, object.uid().unwrap_or_default()),
        (OWNER_NAME, label_value(&object.name_any())),
    ];
    kube::api::ObjectMeta {
        name: Some(name),
        namespace: object.namespace(),
        labels: Some(labels.map(|(label, value)| (label.to_owned(), value)).into()),
        annotations: Some([(OWNER_NAME.to_owned(), object.name_any())].into()),
        owner_references: owned.then(|| object.controller_owner_ref(&()).into_iter().collect()),
        ..Default::default()
    }
}
