//! Asking for access, deciding on it, and opening a Terminal with it.

use axum::Json;
use jiff::Timestamp;
use k8s_openapi::api::authentication::v1::UserInfo;
use kube::ResourceExt;
use nigari_api::access::{AccessRequest, AccessRequestSpec, Verdict};
use nigari_client::{access, terminals::create};
use nigari_kube_ext::cluster::user_info;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    failure::Result,
    identity::{At, User},
    terminals,
};

#[derive(Deserialize)]
pub struct Deciding {
    /// That of the request on the screen.
    uid: String,
    verdict: Verdict,
    reason: Option<String>,
}

fn listed(request: &AccessRequest, me: &UserInfo) -> Value {
    let (spec, now) = (&request.spec, Timestamp::now());
    json!({
        "namespace": request.namespace(),
        "name": request.name_any(),
        "uid": request.uid(),
        "requester": spec.requester,
        "wish": spec.wish(),
        "duration": spec.duration,
        "reason": spec.reason,
        "createdAt": request.creation_timestamp(),
        "standing": request.standing(now),
        "isMine": spec.requester == me.username,
        "waitsForMe": request.waits_for(me, now),
        "isApprover": spec.terms.as_ref().is_some_and(|terms| terms.approvers.include(me)),
    })
}

pub async fn list(user: User, at: At) -> Result<Json<Vec<Value>>> {
    let me = user_info(&user.0.client).await?;
    Ok(Json(
        access::list(&user.api(&at.namespace)).await?.iter().map(|it| listed(it, &me)).collect(),
    ))
}

/// For the inbox.
pub async fn waiting(user: User) -> Result<Json<Vec<Value>>> {
    let me = user_info(&user.0.client).await?;
    let own = user.home(me.username.as_deref().unwrap_or_default());
    Ok(Json(
        access::waiting(&user.0.client, &me, own).await?.iter().map(|it| listed(it, &me)).collect(),
    ))
}

pub async fn ask(user: User, at: At, Json(spec): Json<AccessRequestSpec>) -> Result<Json<Value>> {
    Ok(Json(json!({ "name": access::ask(&user.api(&at.namespace), spec).await?.name_any() })))
}

pub async fn decide(
    user: User,
    at: At,
    Json(Deciding { uid, verdict, reason }): Json<Deciding>,
) -> Result<Json<Value>> {
    let decided = access::decide(&user.api(&at.namespace), &at.name, &uid, verdict, reason).await?;
    Ok(Json(json!(decided.standing(Timestamp::now()))))
}

pub async fn open(user: User, at: At) -> Result<Json<Value>> {
    let manifest = access::terminal(
        &access::find(&user.api(&at.namespace), &at.name).await?,
        &user.0.cluster_name,
    )?;
    Ok(Json(terminals::listed(&create(&user.api(&at.namespace), &manifest).await?)))
}
