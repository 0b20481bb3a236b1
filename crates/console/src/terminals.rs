//! Listing, opening and closing Terminals, and reading their recordings.

use axum::{Json, http::StatusCode};
use kube::{ResourceExt, api::ListParams};
use nigari_api::{
    recording::Recording,
    terminal::{CREATED_BY, READY, Side, Terminal},
};
use nigari_client::terminals::{Description, create};
use nigari_kube_ext::{conditions::find, errors::is_status};
use serde_json::{Value, json};

use crate::{
    failure::{Failure, Result},
    identity::{At, User},
};

fn listed(terminal: &Terminal) -> Value {
    let ready = terminal.status.as_ref().and_then(|status| find(&status.conditions, READY));
    json!({
        "name": terminal.name_any(),
        "user": terminal.annotations().get(CREATED_BY),
        "target": terminal.spec.namespace(Side::Target),
        "createdAt": terminal.creation_timestamp(),
        "ready": ready.is_some_and(|it| it.status == "True"),
        "message": ready.map(|it| &it.message),
    })
}

pub async fn list(user: User, at: At) -> Result<Json<Vec<Value>>> {
    match user.api::<Terminal>(&at.namespace).list(&ListParams::default()).await {
        Err(error) if is_status(&error, 404) => Err(Failure::new(
            404,
            "Terminals are not installed. `nigari install --terminals` adds them",
        )),
        found => Ok(Json(
            found?
                .iter()
                .filter(|it| it.metadata.deletion_timestamp.is_none())
                .map(listed)
                .collect(),
        )),
    }
}

pub async fn open(user: User, at: At, Json(description): Json<Description>) -> Result<Json<Value>> {
    let manifest = description.manifest(&user.0, &at.namespace).await?;
    Ok(Json(listed(&create(&user.api(&at.namespace), &manifest).await?)))
}

pub async fn close(user: User, at: At) -> Result<StatusCode> {
    user.api::<Terminal>(&at.namespace).delete_opt(&at.name, &Default::default()).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn recordings(user: User, at: At) -> Result<Json<Vec<Value>>> {
    match nigari_store::recordings::list(&user.0.client, Some(&at.namespace)).await {
        Err(failure) if failure.is(&[404]) => Ok(Json(Vec::new())),
        found => Ok(Json(
            found?.iter().map(|it| json!({ "name": it.name_any(), "spec": it.spec })).collect(),
        )),
    }
}

pub async fn recording(user: User, at: At) -> Result<Json<Value>> {
    let recording = user.api::<Recording>(&at.namespace).get(&at.name).await?;
    let file = nigari_store::recordings::asciicast(&user.0.client, &recording).await?;
    Ok(Json(json!({ "spec": recording.spec, "asciicast": file })))
}
