//! An object's past: the versions of its state, and its Events.

use axum::{Json, extract::Query};
use k8s_openapi::api::core::v1::Event;
use kube::{ResourceExt, api::ListParams};
use nigari_api::{Terraform, names::TRUST_NAMESPACE};
use nigari_base::files::blocking;
use nigari_client::state::{Difference, Listing, Versions};
use nigari_kube_ext::paging;
use nigari_store::state_secret::unpack_state_within;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::{
    failure::{Failure, Result},
    identity::{At, User},
};

/// A parsed state takes several times its size, and everyone shares the console's memory.
const MAX_COMPARED_BYTES: u64 = 32 << 20;
static COMPARING: Mutex<()> = Mutex::const_new(());

#[derive(Deserialize)]
pub struct Pair {
    from: String,
    to: String,
}

/// Without the archive: the console has no key to its states.
fn versions_for<'a>(user: &'a User, at: &'a At) -> Versions<'a> {
    Versions {
        client: &user.0.client,
        namespace: &at.namespace,
        trust_namespace: TRUST_NAMESPACE,
        archive: None,
        archive_keys: None,
    }
}

pub async fn versions(user: User, at: At) -> Result<Json<Listing>> {
    Ok(Json(versions_for(&user, &at).list(&at.name).await?))
}

/// It has addresses and the names of attributes, and no value.
pub async fn differences(
    user: User,
    at: At,
    Query(pair): Query<Pair>,
) -> Result<Json<Vec<Difference>>> {
    let (alone, versions) = (COMPARING.lock().await, versions_for(&user, &at));
    let from = versions.packed(&at.name, &pair.from).await?;
    let to = versions.packed(&at.name, &pair.to).await?;
    let compare = move || {
        // This goes on if the browser disconnects, so it takes the lock along.
        let _alone = alone;
        let (from, to) = (text(&at, &pair.from, &from)?, text(&at, &pair.to, &to)?);
        Ok(Json(nigari_client::state::differences(&from, &to)?))
    };
    blocking(|| Ok(compare())).await.map_err(anyhow::Error::from)?
}

fn text(at: &At, version: &str, packed: &[u8]) -> Result<String> {
    unpack_state_within(packed, MAX_COMPARED_BYTES).map_err(|error| {
        let remedy = format!("run `nigari state diff -n {} {}`", at.namespace, at.name);
        Failure::new(422, format!("The console cannot compare {version}: {error}; {remedy}"))
    })
}

pub async fn events(user: User, at: At) -> Result<Json<Vec<Value>>> {
    let object = user.api::<Terraform>(&at.namespace).get_metadata(&at.name).await?;
    let own = format!("involvedObject.uid={}", object.uid().unwrap_or_default());
    let row = |event: Event| {
        let latest = event.series.as_ref().and_then(|it| it.last_observed_time.as_ref());
        let at = (latest.or(event.event_time.as_ref()).map(|it| it.0))
            .or(event.last_timestamp.as_ref().map(|it| it.0))
            .or(event.creation_timestamp().map(|it| it.0));
        let is_warning = event.type_.as_deref() == Some("Warning");
        let Event { reason, message, .. } = event;
        Some(json!({ "at": at, "reason": reason, "message": message, "isWarning": is_warning }))
    };
    let api = &user.api::<Event>(&at.namespace);
    let list = |page| async move { api.list(&page).await };
    Ok(Json(paging::collect(ListParams::default().fields(&own), list, row).await?))
}
