//! Reading and writing `Terraform` objects and what belongs to them.

use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, ListParams, PartialObjectMeta, PatchParams, PostParams, Preconditions},
};
use nigari_api::{
    Reason, Terraform,
    names::{OWNER_NAME, OWNER_UID, TF_CONTROLLER, label_value},
};

use crate::{key::Key, paging, problem::Problem};

/// Gets the object again. `None` if it was deleted, even if another now has its name.
pub async fn reread(client: &Client, object: &Terraform) -> Result<Option<Terraform>, Problem> {
    let key = Key::of(object);
    let found =
        Api::<Terraform>::namespaced(client.clone(), &key.namespace).get_opt(&key.name).await;
    let found = found.map_err(Problem::api(Reason::ReconciliationFailed, "read the object"))?;
    Ok(found.filter(|found| found.metadata.uid == object.metadata.uid))
}

/// Whether the stored object's active run is still `run`. Another manager may have finished it.
pub async fn is_active(client: &Client, object: &Terraform, run: &str) -> kube::Result<bool> {
    let key = Key::of(object);
    let found = Api::<Terraform>::namespaced(client.clone(), &key.namespace);
    let active = found.get_opt(&key.name).await?.and_then(|it| it.status?.active_run);
    Ok(active.is_some_and(|active| active.name == run))
}

/// The metadata of every Secret that `selection` matches, page by page.
pub async fn list_secrets(
    secrets: &Api<Secret>,
    selection: ListParams,
) -> Result<Vec<PartialObjectMeta<Secret>>, kube::Error> {
    let keep = |mut secret: PartialObjectMeta<Secret>| {
        secret.metadata.managed_fields = None;
        Some(secret)
    };
    paging::collect(selection, |page| async move { secrets.list_metadata(&page).await }, keep).await
}

/// Parameters to create or replace with the Terraform controller's field manager.
pub fn post() -> PostParams {
    PostParams { field_manager: Some(TF_CONTROLLER.to_owned()), ..PostParams::default() }
}

/// Parameters to patch with the Terraform controller's field manager.
pub fn patch() -> PatchParams {
    PatchParams { field_manager: Some(TF_CONTROLLER.to_owned()), ..PatchParams::default() }
}

/// Parameters to delete `found` only as it was read. Any change since then is a conflict.
pub fn if_unchanged(found: &impl Resource) -> DeleteParams {
    let same = Preconditions { uid: found.uid(), resource_version: found.resource_version() };
    DeleteParams::default().preconditions(same)
}

/// Metadata for something that belongs to `object`. It has an owner reference only if `owned`.
pub fn child_metadata(object: &Terraform, name: String, owned: bool) -> kube::api::ObjectMeta {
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
