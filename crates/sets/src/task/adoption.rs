//! Finds the objects that a set may adopt, and that have run its latest revision.

use std::{
    collections::{BTreeSet, HashSet},
    time::Duration,
};

use kube::{api::ListParams, core::DeserializeGuard};
use nigari_api::{Reason, Terraform, TerraformSet, set::Pin};
use nigari_kube_ext::{key::Key, paging, problem::Problem, scope::ClusterScope};
use tokio::time::Instant;

use crate::model::Renders;

const LIFE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Adoptable {
    found: HashSet<Key>,
    /// The generation and revision that they were found for, and when.
    looked: Option<(Option<i64>, String, Instant)>,
}

impl Adoptable {
    /// They matter only while a stage has no revision.
    pub async fn find(
        &mut self,
        cluster: &ClusterScope,
        set: &TerraformSet,
        latest: &Pin,
        renders: &Renders,
    ) -> Result<&HashSet<Key>, Problem> {
        let pinned =
            set.status.iter().flat_map(|it| &it.stages).filter(|it| it.pin.is_some()).count();
        let is_needed = set.spec.adopt == Some(true) && pinned < set.spec.stages().len();
        let Some(Ok(render)) = renders.get(&latest.id).filter(|_| is_needed) else {
            *self = Self::default();
            return Ok(&self.found);
        };
        let generation = set.metadata.generation;
        if self
            .looked
            .as_ref()
            .is_none_or(|it| (it.0, &it.1) != (generation, &latest.id) || it.2.elapsed() > LIFE)
        {
            let home = Key::of(set).namespace;
            let may_look = |it: &&String| {
                **it == home
                    || (cluster.namespace.is_none() && set.spec.service_account_name.is_some())
            };
            let keep = |object: DeserializeGuard<Terraform>| {
                let object = object.0.ok()?;
                let revision = object.status.as_ref()?.last_attempted_revision.as_ref()?;
                latest.is_reported_as(revision).then(|| Key::of(&object))
            };
            let mut found = HashSet::new();
            for namespace in BTreeSet::from_iter(
                render.members.iter().map(|it| &it.member.key.namespace).filter(may_look),
            ) {
                let api = &cluster.api::<DeserializeGuard<Terraform>>(namespace);
                let listed = paging::collect(
                    ListParams::default(),
                    |page| async move { api.list(&page).await },
                    keep,
                )
                .await;
                found.extend(listed.map_err(Problem::api(
                    Reason::ReconciliationFailed,
                    "list the objects to adopt",
                ))?);
            }
            *self = Self { found, looked: Some((generation, latest.id.clone(), Instant::now())) };
        }
        Ok(&self.found)
    }
}
