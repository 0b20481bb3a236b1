//! The finalizers that an object keeps on its dependencies.

use std::collections::BTreeSet;

use kube::api::PartialObjectMeta;
use nigari_api::{Reason, Terraform, names::is_name};
use nigari_kube_ext::{
    finalizers,
    key::{Key, dependencies_of},
    objects::patch,
    problem::Problem,
    scope::ClusterScope,
};

use crate::model::finalizer_of;

/// Leaves `object`'s finalizer on exactly the dependencies in `wanted`.
pub(super) async fn set(
    cluster: &ClusterScope,
    object: &Terraform,
    wanted: &[Key],
) -> Result<(), Problem> {
    let key = Key::of(object);
    let recorded = object.status.iter().flat_map(|status| &status.dependencies);
    let recorded = recorded
        .filter_map(|text| text.split_once('/'))
        .map(|(namespace, name)| (namespace.to_owned(), name.to_owned()));
    let concerned = BTreeSet::from_iter(
        recorded.chain(dependencies_of(object)).map(|(namespace, name)| Key { namespace, name }),
    );
    for other in &concerned {
        if is_name(&other.name)
            && is_name(&other.namespace)
            && *other != key
            && cluster.permit(&key, "Terraform", other).is_ok()
        {
            let edited =
                edit(cluster, other, &finalizer_of(&key, other), wanted.contains(other)).await;
            edited.map_err(Problem::api(
                Reason::ReconciliationFailed,
                format!("update Terraform {other}"),
            ))?;
        }
    }
    Ok(())
}

async fn edit(
    cluster: &ClusterScope,
    key: &Key,
    finalizer: &str,
    is_wanted: bool,
) -> Result<(), kube::Error> {
    let api = cluster.api::<PartialObjectMeta<Terraform>>(&key.namespace);
    let Some(other) = api.get_opt(&key.name).await? else { return Ok(()) };
    finalizers::ensure(&api, &patch(), other.metadata, finalizer, is_wanted).await.map(drop)
}
