//! Checks, answers and prunes a set's `Promotion` objects.

use std::sync::Arc;

use kube::{
    ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
};
use nigari_api::{
    Promotion, Reason, TerraformSet,
    set::{PromotionSpec, PromotionStatus},
    vouching::PROMOTER_POLICY,
};
use nigari_kube_ext::{errors::is_status, key::Key, problem::Problem, scope::ClusterScope};
use nigari_store::vouching::{self, NOBODY};
use serde_json::json;

use crate::inbox::{Inbox, Seen};

/// How many answered requests stay as a record.
const KEPT: usize = 100;

/// The oldest request without an answer that counts. Those before it that do not are refused.
pub(super) async fn next(
    cluster: &ClusterScope,
    inbox: &Inbox,
    set: &TerraformSet,
    seen: &Seen,
) -> Result<Option<Arc<Promotion>>, Problem> {
    let mut all = Vec::from_iter(seen.promotions.values());
    all.sort_by_key(|it| it.creation_timestamp());
    let (open, answered): (Vec<_>, Vec<_>) = all.into_iter().partition(|it| it.status.is_none());
    let api = cluster.api::<Promotion>(&Key::of(set).namespace);
    for old in answered.iter().rev().skip(KEPT) {
        let deleted = api.delete_opt(&old.name_any(), &DeleteParams::default()).await;
        deleted.map_err(Problem::api(Reason::ReconciliationFailed, "delete an old Promotion"))?;
    }
    for request in open {
        let spec =
            PromotionSpec { promoter: NOBODY.to_owned(), skip: None, ..request.spec.clone() };
        let refusal =
            match vouching::check(&api, &Promotion::new("rehearsal", spec), PROMOTER_POLICY).await?
            {
                Err(why) => format!("Its name cannot be checked: {why}"),
                Ok(())
                    if request.creation_timestamp()
                        < vouching::in_force_since(&cluster.client, PROMOTER_POLICY).await? =>
                {
                    "It was made before names were checked; promote again".to_owned()
                }
                Ok(()) if request.creation_timestamp() < set.creation_timestamp() => {
                    "It is older than the set; promote again".to_owned()
                }
                Ok(()) => return Ok(Some(request.clone())),
            };
        answer(cluster, inbox, request, PromotionStatus { accepted: false, message: refusal })
            .await?;
    }
    Ok(None)
}

/// A request that waited would be carried out when nobody expects it any more.
pub(super) async fn refuse_all(
    cluster: &ClusterScope,
    inbox: &Inbox,
    seen: &Seen,
    why: &str,
) -> Result<(), Problem> {
    for request in seen.promotions.values().filter(|it| it.status.is_none()) {
        answer(
            cluster,
            inbox,
            request,
            PromotionStatus { accepted: false, message: format!("The set is halted: {why}") },
        )
        .await?;
    }
    Ok(())
}

pub(super) async fn answer(
    cluster: &ClusterScope,
    inbox: &Inbox,
    request: &Promotion,
    status: PromotionStatus,
) -> Result<(), Problem> {
    let (key, patch) = (Key::of(request), Patch::Merge(json!({ "status": status })));
    match cluster.api(&key.namespace).patch_status(&key.name, &PatchParams::default(), &patch).await
    {
        Err(error) if is_status(&error, 404) => drop(inbox.seen.lock().promotions.remove(&key)),
        answered => {
            let answered = answered
                .map_err(Problem::api(Reason::ReconciliationFailed, "answer a Promotion"))?;
            inbox.seen.lock().put_promotion(answered);
        }
    }
    inbox.changed.notify_one();
    Ok(())
}
