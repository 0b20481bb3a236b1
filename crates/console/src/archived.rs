//! An object's Runs and logs from the archive.
//!
//! The console reads the archive with its own credentials, so it first asks whether the user could
//! read the same in the cluster.

use std::sync::Arc;

use axum::{
    Json,
    extract::{Path, State},
};
use kube::ResourceExt;
use nigari_api::{
    Run, Terraform,
    names::{OWNER_UID, RESTORED_FROM, label_value},
};
use nigari_archive::layout::Kind;
use serde_json::Value;

use crate::{
    failure::{Failure, Result},
    identity::{At, ConsoleState, User},
    object::{may, run_row},
};

const MAX_RUNS: usize = 200;

/// Null if the console has no archive.
pub async fn runs(
    State(console): State<Arc<ConsoleState>>,
    user: User,
    at: At,
) -> Result<Json<Option<Vec<Value>>>> {
    let runs = own_runs(&console, &user, &at, None).await?;
    Ok(Json(console.archive.as_ref().map(|_| runs.into_iter().map(run_row).collect())))
}

pub async fn log(
    State(console): State<Arc<ConsoleState>>,
    user: User,
    at: At,
    Path((.., run)): Path<(String, String, String)>,
) -> Result<Json<Option<String>>> {
    require(&user, &at, ["get", "", "secrets", "", ""]).await?;
    match console.archive.as_ref().zip(own_runs(&console, &user, &at, Some(&run)).await?.pop()) {
        Some((archive, run)) => Ok(Json(archive.log(&run).await.map_err(unreadable)?)),
        None => Ok(Json(None)),
    }
}

/// Leaves out those of a namesake, whose namespace may have been someone else's.
async fn own_runs(
    console: &ConsoleState,
    user: &User,
    at: &At,
    name: Option<&str>,
) -> Result<Vec<Run>> {
    let Some(archive) = &console.archive else { return Ok(Vec::new()) };
    require(user, at, ["list", "nigari.dev", "runs", "", ""]).await?;
    let object = user.api::<Terraform>(&at.namespace).get_metadata(&at.name).await?;
    let earlier = object.annotations().get(RESTORED_FROM).into_iter().flat_map(|it| it.split(','));
    let uids = Vec::from_iter(earlier.chain(object.metadata.uid.as_deref()));
    let directory = Kind::Runs.directory(Some(&at.namespace), Some(&at.name));
    let is_wanted = |listed: &str| name.is_none_or(|name| label_value(name) == listed);
    let mut runs = archive.runs(&directory, MAX_RUNS, is_wanted).await.map_err(unreadable)?;
    runs.retain(|run| run.labels().get(OWNER_UID).is_some_and(|uid| uids.contains(&uid.as_str())));
    Ok(runs)
}

async fn require(user: &User, at: &At, right: [&str; 5]) -> Result<()> {
    let [verb, _, resource, ..] = right;
    let refusal = || {
        Failure::new(403, format!("You need the right to {verb} {resource} in {}", at.namespace))
    };
    may(user, &at.namespace, right).await?.then_some(()).ok_or_else(refusal)
}

/// The cause names the bucket, which is for the operator to know.
fn unreadable(error: nigari_archive::Error) -> Failure {
    nigari_base::output::say(&format!("warning: {error}"));
    Failure::new(502, "The archive cannot be read. The console's own output says why")
}
