//! One set's grid, and promoting a stage.

use axum::{Json, http::StatusCode};
use nigari_api::{
    TerraformSet,
    set::{PromotionSpec, StageStatus},
    vouching::SKIP_VERB,
};
use nigari_client::sets::Grid;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    failure::Result,
    identity::{At, User},
    object::may,
    summary::id,
};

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
pub fn summary(set: &TerraformSet) -> Value {
    let status = set.status.clone().unwrap_or_default();
    let previous = Vec::from_iter(status.stages.iter().map(StageStatus::previous));
    json!({ "id": id(set), "previous": previous, "status": status })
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
