//! Deletes the kept revisions of sets that are gone, once no member runs from them.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Secret;
use kube::{
    ResourceExt,
    api::{DeleteParams, ListParams},
};
use nigari_api::{
    Terraform, TerraformSet,
    names::{PLANNER, SET, label_value},
};
use nigari_base::sharding::Parts;
use nigari_kube_ext::{key::Key, objects::list_secrets, scope::ClusterScope};
use nigari_store::pinned::PINNED_LABEL;

/// The Secrets are listed before their users are, so none that is new is taken for unused.
pub(crate) async fn sweep(cluster: &ClusterScope, parts: Parts) -> kube::Result<()> {
    let mut by_set = BTreeMap::<(String, String), Vec<String>>::new();
    for secret in
        list_secrets(&cluster.watched(), ListParams::default().labels(PINNED_LABEL)).await?
    {
        let Key { namespace, name } = Key::of(&secret);
        if let Some(set) = secret.labels().get(SET).filter(|_| parts.has(&namespace)) {
            by_set.entry((namespace, set.clone())).or_default().push(name);
        }
    }
    for ((namespace, set), secrets) in by_set {
        let sets =
            cluster.api::<TerraformSet>(&namespace).list_metadata(&ListParams::default()).await?;
        let members =
            ListParams::default().labels(&format!("{SET}={set},{PLANNER}!=true")).limit(1);
        if sets.iter().any(|it| label_value(&it.name_any()) == set)
            || !cluster.watched::<Terraform>().list_metadata(&members).await?.items.is_empty()
        {
            continue;
        }
        for name in secrets {
            cluster.api::<Secret>(&namespace).delete_opt(&name, &DeleteParams::default()).await?;
        }
    }
    Ok(())
}
