//! Deletes the copies of revisions that a set no longer needs.

use std::collections::BTreeSet;

use kube::{
    ResourceExt,
    api::{DeleteParams, ListParams},
};
use nigari_api::{
    Reason,
    names::{SET, label_value},
    set::TerraformSetStatus,
};
use nigari_kube_ext::{key::Key, objects::list_secrets, problem::Problem, scope::ClusterScope};
use nigari_store::pinned::PINNED_LABEL;

use crate::model::Members;

/// The revisions of so many of each stage's latest moves are kept, for going back.
const MOVES_KEPT: usize = 3;

/// The digests that were needed at the last sweep.
#[derive(Default)]
pub(super) struct Copies(Option<BTreeSet<String>>);

impl Copies {
    pub async fn sweep(
        &mut self,
        cluster: &ClusterScope,
        set: &Key,
        status: &TerraformSetStatus,
        members: &Members,
    ) -> Result<(), Problem> {
        let mut recent = status.clone();
        recent.stages.iter_mut().for_each(|stage| stage.history.truncate(MOVES_KEPT));
        let pins = recent.pins().chain(members.values().map(|member| &member.membership.pin));
        let needed = BTreeSet::from_iter(pins.filter_map(|pin| pin.kept.as_deref()));
        let needed = BTreeSet::from_iter(needed.into_iter().map(label_value));
        if self.0.as_ref() == Some(&needed) {
            return Ok(());
        }
        let secrets = cluster.api(&set.namespace);
        let sweep = async {
            let ours = ListParams::default()
                .labels(&format!("{PINNED_LABEL},{SET}={}", label_value(&set.name)));
            for secret in list_secrets(&secrets, ours).await? {
                if secret.labels().get(PINNED_LABEL).is_some_and(|digest| !needed.contains(digest))
                {
                    secrets.delete_opt(&secret.name_any(), &DeleteParams::default()).await?;
                }
            }
            Ok(())
        };
        sweep.await.map_err(Problem::api(Reason::StorageFailed, "delete old revisions"))?;
        self.0 = Some(needed);
        Ok(())
    }
}
