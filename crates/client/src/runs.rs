//! Cancelling a run as the client's user.

use kube::Client;
use nigari_api::{
    Reason, Terraform,
    names::{CANCEL, CANCELLED_BY, ONE_OFF},
};
use nigari_kube_ext::{cluster::user_name, problem::Problem};
use serde_json::json;

use crate::approvals::{edit, not_allowed};

/// Interrupts `run` in the user's name, and withdraws any request to replace or import.
pub async fn cancel(client: &Client, object: &Terraform, run: Option<&str>) -> Result<(), Problem> {
    let user = user_name(client).await;
    let user = user.map_err(Problem::api(Reason::ReconciliationFailed, "ask who you are"))?;
    let by = run.map(|run| format!("{run}={user}"));
    let annotations = json!({ CANCEL: run, CANCELLED_BY: by, ONE_OFF: null });
    let edited = edit(client, object, json!({ "metadata": { "annotations": annotations } })).await;
    edited.map(drop).map_err(|error| not_allowed(error, "cancel the run"))
}
