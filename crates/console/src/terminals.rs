//! Listing, opening and closing Terminals.

use axum::{Json, http::StatusCode};
use kube::{ResourceExt, api::ListParams};
use nigari_api::terminal::{CREATED_BY, READY, Terminal};
use nigari_client::terminals::{Description, create, entry};
use nigari_kube_ext::{conditions::find, errors::is_status};
use serde_json::{Value, json};

use crate::{
    failure::{Failure, Result},
    identity::{At, User},
};

pub fn listed(terminal: &Terminal) -> Value {
    let ready = terminal.status.as_ref().and_then(|status| find(&status.conditions, READY));
    json!({
        "name": terminal.name_any(),
        "user": terminal.annotations().get(CREATED_BY),
        "target": terminal.spec.workplace(),
        "createdAt": terminal.creation_timestamp(),
        "roles": terminal.spec.target.roles(),
        "closing": entry::is_closing(terminal),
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
        found => Ok(Json(found?.iter().map(listed).collect())),
    }
}

pub async fn open(user: User, at: At, Json(description): Json<Description>) -> Result<Json<Value>> {
    let manifest = description.manifest(&user.0, &at.namespace).await?;
    Ok(Json(listed(&create(&user.api(&at.namespace), &manifest).await?)))
}

pub async fn close(user: User, at: At) -> Result<StatusCode> {
    entry::close(&user.api(&at.namespace), &at.name).await?;
    Ok(StatusCode::NO_CONTENT)
}
