//! Asking for access, deciding on it, and the Terminal that it gives.

use std::{collections::BTreeSet, pin::pin};

use anyhow::{Context, Result, bail};
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::authentication::v1::UserInfo;
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch, PatchParams, PostParams},
    runtime::{WatchStreamExt, watcher::watch_object},
};
use nigari_api::{
    access::{AccessRequest, AccessRequestSpec, Decision, GRANTED_BY, Phase, Verdict},
    terminal::{CLUSTER_NAME, Terminal},
};
use nigari_kube_ext::{errors::is_status, paging};
use serde_json::{Value, json};

use crate::{
    session::{CallFailed, Progress},
    terminals::USUAL_NAMESPACE,
};

/// For `map_err`. Admission's refusals are worded for people, and are passed on bare.
fn failed(action: &str) -> impl FnOnce(kube::Error) -> anyhow::Error {
    move |error| {
        let mut failure = CallFailed::of(action, &error);
        if let Some((_, words)) = failure.message.split_once("denied the request: ") {
            failure.message = words.split_once("Forbidden: ").map_or(words, |it| it.1).to_owned();
        } else if is_status(&error, 404) {
            failure.message +=
                ". `nigari install --terminals` sets a cluster up for access requests";
        }
        failure.into()
    }
}

/// The newest first. Where the kind is not installed, there are none.
pub async fn list(api: &Api<AccessRequest>) -> Result<Vec<AccessRequest>> {
    let page = |page| async move { api.list(&page).await };
    let mut all = match paging::collect(ListParams::default(), page, Some).await {
        Err(error) if is_status(&error, 404) => Vec::new(),
        listed => listed.map_err(failed("list AccessRequests"))?,
    };
    all.sort_by_key(|it| std::cmp::Reverse(it.creation_timestamp()));
    Ok(all)
}

/// The requests that wait for this user's approval, in every namespace. Somebody who may not list all
/// gets those of the usual namespace and of `own`.
pub async fn waiting(
    client: &Client,
    user: &UserInfo,
    own: Option<&str>,
) -> Result<Vec<AccessRequest>> {
    let readable = async |api| match list(&api).await {
        Err(error)
            if error.downcast_ref::<CallFailed>().is_some_and(|it| it.status == Some(403)) =>
        {
            Ok(None)
        }
        listed => listed.map(Some),
    };
    let mut all = readable(Api::all(client.clone())).await?;
    if all.is_none() {
        for namespace in BTreeSet::from([USUAL_NAMESPACE, own.unwrap_or(USUAL_NAMESPACE)]) {
            let found = readable(Api::namespaced(client.clone(), namespace)).await?;
            all.get_or_insert_default().extend(found.unwrap_or_default());
        }
    }
    Ok(all.into_iter().flatten().filter(|it| it.waits_for(user, Timestamp::now())).collect())
}

/// The request with this name.
pub async fn find(api: &Api<AccessRequest>, name: &str) -> Result<AccessRequest> {
    let found = api.get_opt(name).await.map_err(failed("read the AccessRequest"))?;
    let namespace = api.namespace().unwrap_or_default();
    found.with_context(|| {
        format!("namespace {namespace} has no request {name}; see `nigari access list`")
    })
}

/// Makes a request.
pub async fn ask(api: &Api<AccessRequest>, spec: AccessRequestSpec) -> Result<AccessRequest> {
    let mut request = AccessRequest::new("", spec);
    (request.metadata.name, request.metadata.generate_name) = (None, Some("access-".to_owned()));
    api.create(&PostParams::default(), &request).await.map_err(failed("ask for access"))
}

/// Adds the caller's decision to the request with this `uid`, and to no later one of its name.
pub async fn decide(
    api: &Api<AccessRequest>,
    name: &str,
    uid: &str,
    verdict: Verdict,
    reason: Option<String>,
) -> Result<AccessRequest> {
    let decision = Decision { verdict, reason, by: None, at: None };
    let change = serde_json::from_value(json!([
        { "op": "test", "path": "/metadata/uid", "value": uid },
        { "op": "add", "path": "/spec/decisions/-", "value": decision },
    ]))?;
    api.patch(name, &PatchParams::default(), &Patch::<()>::Json(change))
        .await
        .map_err(failed("decide"))
}

/// Waits until the request is granted. Fails if it ends first. It has no timeout.
pub async fn until_granted(
    api: &Api<AccessRequest>,
    name: &str,
    mut progress: Progress<'_>,
) -> Result<AccessRequest> {
    let mut changes = pin!(watch_object(api.clone(), name).default_backoff());
    loop {
        match changes.next().await.context("the watch has ended")? {
            Ok(request) => {
                let request =
                    request.with_context(|| format!("the request {name} has been deleted"))?;
                let standing = request.standing(Timestamp::now());
                match standing.phase {
                    Phase::Granted => return Ok(request),
                    Phase::Pending => progress.show(&standing.message),
                    _ => bail!("the request {name} is over. {}", standing.message),
                }
            }
            Err(error) => progress.show(&format!("Cannot watch the request: {error}")),
        }
    }
}

/// The manifest of a Terminal under this request.
pub fn terminal(request: &AccessRequest, cluster_name: &str) -> Result<Value> {
    let spec = request.spec.terminal("").context("the request was not admitted; make another")?;
    let is_here = spec.target.credentials.service_account_ref.is_some();
    let mut terminal = Terminal::new("", spec);
    (terminal.metadata.name, terminal.metadata.generate_name) = (None, Some("shell-".to_owned()));
    terminal.annotations_mut().insert(GRANTED_BY.to_owned(), request.name_any());
    terminal
        .annotations_mut()
        .extend(is_here.then(|| (CLUSTER_NAME.to_owned(), cluster_name.to_owned())));
    Ok(json!(terminal))
}
