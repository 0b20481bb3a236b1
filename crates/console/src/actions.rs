//! Handlers that change a Terraform object or its approval.

use std::collections::BTreeMap;

use axum::{Json, http::StatusCode};
use kube::api::{Patch, PatchParams};
use nigari_api::{
    Terraform,
    names::{CHECKED_RUN, ONE_OFF, RECONCILE_REQUEST},
    run::OneOff,
};
use nigari_client::approvals::approve_with_reason;
use nigari_kube_ext::cluster::user_name;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    failure::{Failure, Result},
    identity::{At, User, random_secret},
};

/// The plan that the user saw. The digest is needed because a recreated object can repeat an id.
#[derive(Deserialize)]
pub struct SeenPlan {
    id: String,
    digest: String,
}

/// The approved plan that the user was told a resume would apply.
#[derive(Deserialize)]
pub struct Announced {
    plan: Option<String>,
}

/// The run that the user saw.
#[derive(Deserialize)]
pub struct SeenRun {
    id: String,
}

#[derive(Deserialize)]
pub struct Consent {
    #[serde(flatten)]
    plan: SeenPlan,
    reason: Option<String>,
}

/// What the user has found of the resources that the run `id` left in doubt.
#[derive(Deserialize)]
pub struct Found {
    id: String,
    /// The id of each that exists, by address. If there is none, a plan may create them all.
    import: BTreeMap<String, String>,
}

#[derive(Deserialize)]
pub struct Rejection {
    #[serde(flatten)]
    plan: SeenPlan,
    reason: String,
}

impl SeenPlan {
    async fn object(&self, user: &User, at: &At) -> Result<Terraform> {
        let object = user.api::<Terraform>(&at.namespace).get(&at.name).await?;
        let pending = object.status.as_ref().and_then(|status| status.plan.saved.as_ref());
        match pending.is_some_and(|plan| plan.id == self.id && plan.digest != self.digest) {
            true => Err(Failure::new(409, "Another plan has that id now; read it first")),
            false => Ok(object),
        }
    }
}

pub async fn approve(user: User, at: At, Json(consent): Json<Consent>) -> Result<StatusCode> {
    let Consent { plan, reason } = consent;
    let object = plan.object(&user, &at).await?;
    approve_with_reason(&user.0.client, &object, &plan.id, reason.as_deref()).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn reject(
    user: User,
    at: At,
    Json(Rejection { plan, reason }): Json<Rejection>,
) -> Result<StatusCode> {
    nigari_client::approvals::reject(
        &user.0.client,
        &plan.object(&user, &at).await?,
        &plan.id,
        &reason,
    )
    .await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn withdraw(user: User, at: At, Json(seen): Json<SeenPlan>) -> Result<StatusCode> {
    let object = user.api::<Terraform>(&at.namespace).get(&at.name).await?;
    let pending = object.status.as_ref().and_then(|status| status.plan.saved.as_ref());
    if pending.is_none_or(|plan| plan.digest != seen.digest) {
        return Err(Failure::new(409, format!("{} is no longer pending", seen.id)));
    }
    nigari_client::approvals::withdraw(&user.0.client, &object).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn reconcile(user: User, at: At) -> Result<StatusCode> {
    merge(
        &user,
        &at,
        json!({ "metadata": { "annotations": { RECONCILE_REQUEST: jiff::Timestamp::now() } } }),
    )
    .await
}

pub async fn suspend(user: User, at: At) -> Result<StatusCode> {
    merge(&user, &at, json!({ "spec": { "suspend": true } })).await
}

pub async fn resume(user: User, at: At, Json(seen): Json<Announced>) -> Result<StatusCode> {
    let object = user.api::<Terraform>(&at.namespace).get(&at.name).await?;
    let plan = object.status.unwrap_or_default().plan;
    if let Some((id, by)) = plan.pending.zip(plan.approved_by)
        && seen.plan.as_ref() != Some(&id)
    {
        let message = format!("{id} has just been approved by {by}, and resuming would apply it");
        return Err(Failure::new(409, message));
    }
    merge(&user, &at, json!({ "spec": { "suspend": false } })).await
}

pub async fn cancel(user: User, at: At, Json(seen): Json<SeenRun>) -> Result<StatusCode> {
    let object = user.api::<Terraform>(&at.namespace).get(&at.name).await?;
    let active = object.status.as_ref().and_then(|status| status.active_run.as_ref());
    if active.is_none_or(|run| run.name != seen.id) {
        return Err(Failure::new(409, "That run has ended already"));
    }
    nigari_client::runs::cancel(&user.0.client, &object, Some(&seen.id)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Settles the doubt after a cut-off apply: by a plan that imports what exists, or by saying that nothing does.
pub async fn recover(user: User, at: At, Json(found): Json<Found>) -> Result<StatusCode> {
    let object = user.api::<Terraform>(&at.namespace).get(&at.name).await?;
    let status = object.status.as_ref().filter(|it| it.cut_off_run.as_ref() == Some(&found.id));
    let status = status.ok_or(Failure::new(409, format!("{} is no longer in doubt", found.id)))?;
    let is_in_doubt = |address: &&String| status.in_doubt.iter().any(|it| it.address == **address);
    if let Some(other) = found.import.keys().find(|it| !is_in_doubt(it)) {
        return Err(Failure::new(409, format!("{other} is not in doubt")));
    }
    let annotations = if found.import.is_empty() {
        json!({ CHECKED_RUN: found.id })
    } else {
        let request = OneOff {
            id: random_secret()?[..8].to_owned(),
            uid: object.metadata.uid.clone().unwrap_or_default(),
            by: Some(user_name(&user.0.client).await?),
            replace: Vec::new(),
            import: found.import,
        };
        json!({ ONE_OFF: json!(request).to_string(), RECONCILE_REQUEST: jiff::Timestamp::now() })
    };
    merge(&user, &at, json!({ "metadata": { "annotations": annotations } })).await
}

async fn merge(user: &User, at: &At, change: Value) -> Result<StatusCode> {
    let params =
        PatchParams { field_manager: Some("nigari-console".to_owned()), ..PatchParams::default() };
    user.api::<Terraform>(&at.namespace).patch(&at.name, &params, &Patch::Merge(change)).await?;
    Ok(StatusCode::NO_CONTENT)
}
