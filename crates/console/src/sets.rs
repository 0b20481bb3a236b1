//! Sets: their list, one's grid, and promoting a stage.

use axum::{Json, extract::Query, http::StatusCode};
use kube::{Api, api::ListParams};
use nigari_api::{
    TerraformSet,
    names::is_name,
    set::{PromotionSpec, StageStatus},
    vouching::SKIP_VERB,
};
use nigari_client::sets::Grid;
use nigari_kube_ext::errors::is_status;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    failure::{Failure, Result},
    identity::{At, User},
    object::may,
    summary::id,
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Scope {
    /// Every namespace, if it is empty.
    namespace: String,
}

/// The move that the user saw.
#[derive(Deserialize)]
pub struct Asked {
    stage: String,
    revision: String,
    from: Option<String>,
    reason: Option<String>,
    skip: Option<bool>,
}

/// The spec is left out, since its template may hold secrets.
fn summary(set: &TerraformSet) -> Value {
    let status = set.status.clone().unwrap_or_default();
    let previous = Vec::from_iter(status.stages.iter().map(StageStatus::previous));
    json!({ "id": id(set), "previous": previous, "status": status })
}

/// A user who may not list the whole cluster gets the sets of their own namespace, and is told so.
pub async fn list(user: User, Query(Scope { namespace }): Query<Scope>) -> Result<Json<Value>> {
    let mut only = Some(namespace).filter(|it| !it.is_empty());
    if only.as_deref().is_some_and(|it| !is_name(it)) {
        return Err(Failure::new(400, "That is no namespace's name"));
    }
    let list = async |only: &Option<String>| {
        let api = only
            .as_ref()
            .map_or_else(|| Api::<TerraformSet>::all(user.0.client.clone()), |it| user.api(it));
        api.list(&ListParams::default()).await
    };
    let mut listed = list(&only).await;
    if only.is_none()
        && user.0.namespace.is_some()
        && listed.as_ref().is_err_and(|it| is_status(it, 403))
    {
        only.clone_from(&user.0.namespace);
        listed = list(&only).await;
    }
    match listed {
        Err(error) if is_status(&error, 404) => Err(Failure::new(
            404,
            "This cluster has no TerraformSet kind. `nigari crds --apply` adds it",
        )),
        listed => Ok(Json(
            json!({ "namespace": only, "sets": Vec::from_iter(listed?.iter().map(summary)) }),
        )),
    }
}

pub async fn grid(user: User, at: At) -> Result<Json<Value>> {
    let set = user.api::<TerraformSet>(&at.namespace).get(&at.name).await?;
    let (promote, skip) = tokio::try_join!(
        may(&user, &at.namespace, ["create", "nigari.dev", "promotions", "", ""]),
        may(&user, &at.namespace, [SKIP_VERB, "nigari.dev", "terraformsets", "", &at.name]),
    )?;
    let (grid, rights) = (
        Grid::of(&user.0.client, &set).await?,
        json!({ "promote": promote, "skip": promote && skip }),
    );
    Ok(Json(json!({ "set": summary(&set), "grid": grid, "rights": rights })))
}

pub async fn promote(user: User, at: At, Json(asked): Json<Asked>) -> Result<StatusCode> {
    let (set, Asked { stage, revision, from, reason, skip }) =
        (user.api::<TerraformSet>(&at.namespace).get(&at.name).await?, asked);
    let spec = PromotionSpec { stage, revision, from, reason, skip, ..PromotionSpec::default() };
    nigari_client::sets::promote(&user.0.client, &set, spec).await?;
    Ok(StatusCode::NO_CONTENT)
}
