//! One object: its status and runs as they change, its plan, its outputs and its logs.

use std::collections::BTreeMap;

use axum::{Json, response::Response};
use futures::{StreamExt, TryFutureExt};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    ResourceExt,
    runtime::{
        WatchStreamExt,
        watcher::{self, Event, watch_object},
    },
};
use nigari_api::{
    Run, Terraform,
    attention::{needs, root_blocker},
    names::{SENSITIVE_OUTPUTS, is_name},
};
use nigari_base::text::shorten;
use nigari_kube_ext::cluster::is_allowed;
use nigari_store::{logs::run_log, views::plan_view};
use serde_json::{Value, json};

use crate::{
    failure::{Failure, Result},
    identity::{At, User},
    pulse,
    socket::{self, Outbox, Socket},
    summary::Summary,
};

const MAX_OUTPUT_BYTES: usize = 16 << 10;

pub async fn watch(at: At, socket: Socket) -> Response {
    socket::serve(socket, async move |user, outbox, _| {
        let (approve, withdraw, edit, enter) = tokio::try_join!(
            may(&user, &at.namespace, ["create", "nigari.dev", "approvals", "", ""]),
            may(&user, &at.namespace, ["delete", "nigari.dev", "approvals", "", ""]),
            may(
                &user,
                &at.namespace,
                ["patch", "infra.contrib.fluxcd.io", "terraforms", "", &at.name]
            ),
            may(&user, &at.namespace, ["create", "", "pods", "exec", ""]),
        )?;
        outbox
            .send(json!({ "rights": { "approve": approve, "withdraw": withdraw || edit, "edit": edit, "enter": enter && edit } }))
            .await;
        let work = async {
            tokio::try_join!(follow_object(&user, &at, &outbox), follow_runs(&user, &at, &outbox))
        };
        pulse::beside(&user, &outbox, work.map_ok(drop)).await
    })
}

/// Whether the API server would allow the user this.
pub async fn may(
    user: &User,
    namespace: &str,
    [verb, group, resource, subresource, name]: [&str; 5],
) -> Result<bool> {
    let attributes = json!({ "namespace": namespace, "verb": verb, "group": group, "resource": resource, "subresource": subresource, "name": name });
    Ok(is_allowed(&user.0.client, serde_json::from_value(attributes).unwrap_or_default()).await?)
}

async fn follow_object(user: &User, at: &At, outbox: &Outbox) -> Result<()> {
    let mut updates =
        watch_object(user.api::<Terraform>(&at.namespace), &at.name).default_backoff().boxed();
    while let Some(update) = updates.next().await {
        match update.map_err(Failure::from) {
            Ok(object) => outbox.send(json!({ "object": object.as_ref().map(details) })).await,
            Err(failure) if failure.status == 410 => {}
            Err(failure) => return Err(failure),
        }
    }
    Ok(())
}

/// The object as the browser gets it. Omits the rest of the spec, which may hold secrets.
fn details(object: &Terraform) -> Value {
    let spec = &object.spec;
    let flux = spec
        .source_ref
        .as_ref()
        .map(|it| format!("{} {}", json!(it.kind).as_str().unwrap_or_default(), it.name));
    let approved_by = object.status.as_ref().and_then(|status| status.plan.approved_by.as_deref());
    let status = object.status.clone().unwrap_or_default();
    let blocker = root_blocker(object).map(|root| {
        let id = format!("{}/{}", root.namespace, root.name);
        json!({ "id": id, "cause": root.cause, "why": root.to_string(), "command": root.command() })
    });
    json!({
        "summary": Summary::of(object),
        "needs": needs(object, &status),
        "blocker": blocker,
        "status": status,
        "source": spec.git.as_ref().map(|git| nigari_source::redact_url(&git.url)).or(flux),
        "path": spec.path,
        "workspace": spec.workspace,
        "interval": spec.interval,
        "approvePlan": if spec.force == Some(true) { Some("auto") } else { spec.approve_plan.as_deref() },
        "planOnly": spec.plan_only == Some(true),
        "suspended": spec.suspend == Some(true),
        "onResuming": nigari_client::approvals::on_resuming(object),
        "withdrawable": approved_by.is_some_and(nigari_api::approval::is_withdrawable),
        "deleted": object.metadata.deletion_timestamp.is_some(),
    })
}

pub fn run_row(run: Run) -> Value {
    let (name, created) = (run.name_any(), run.creation_timestamp());
    json!({ "name": name, "createdAt": created, "spec": run.spec, "status": run.status.unwrap_or_default() })
}

async fn follow_runs(user: &User, at: &At, outbox: &Outbox) -> Result<()> {
    let own = watcher::Config::default().fields(&format!("spec.terraform={}", at.name));
    let mut events =
        watcher::watcher(user.api::<Run>(&at.namespace), own).default_backoff().boxed();
    let mut runs = BTreeMap::new();
    while let Some(event) = events.next().await {
        let is_listing = matches!(event, Ok(Event::Init | Event::InitApply(_)) | Err(_));
        match event.map_err(Failure::from) {
            Ok(Event::Init) => runs.clear(),
            Ok(Event::InitApply(run) | Event::Apply(run)) => {
                runs.insert(run.name_any(), run_row(run));
            }
            Ok(Event::Delete(run)) => drop(runs.remove(&run.name_any())),
            Err(failure) if failure.is_final() => {
                outbox.send(json!({ "runsRefused": failure.message })).await;
                break;
            }
            Ok(Event::InitDone) | Err(_) => {}
        }
        if !is_listing {
            outbox.send(json!({ "runs": Vec::from_iter(runs.values()) })).await;
        }
    }
    Ok(())
}

pub async fn plan(user: User, at: At) -> Result<Json<Value>> {
    let object = user.api::<Terraform>(&at.namespace).get(&at.name).await?;
    let saved = object.status.as_ref().and_then(|status| status.plan.saved.as_ref());
    let saved = saved.ok_or(Failure::new(404, "No plan is pending"))?;
    Ok(Json(json!({ "saved": saved, "diff": plan_view(&user.0.client, &object).await? })))
}

/// Each key's value, or null for a sensitive one.
pub async fn outputs(user: User, at: At) -> Result<Json<BTreeMap<String, Option<String>>>> {
    let object = user.api::<Terraform>(&at.namespace).get(&at.name).await?;
    let names = object.status.unwrap_or_default().available_outputs;
    let target = object.spec.write_outputs_to_secret.filter(|it| is_name(&it.name));
    let target = target
        .ok_or(Failure::new(404, "Their values are kept only with spec.writeOutputsToSecret"))?;
    let secret = user.api::<Secret>(&at.namespace).get(&target.name).await?;
    // Without the annotation, every output counts as sensitive.
    let sensitive = secret.annotations().get(SENSITIVE_OUTPUTS);
    let data = secret.data.clone().unwrap_or_default();
    let values = data.iter().filter(|(key, _)| !is_type_of_another(key, &data, &names)).map(
        |(key, value)| {
            let is_plain = sensitive.is_some_and(|keys| keys.split(',').all(|it| it != key));
            (
                key.clone(),
                is_plain.then(|| shorten(&String::from_utf8_lossy(&value.0), MAX_OUTPUT_BYTES)),
            )
        },
    );
    Ok(Json(values.collect()))
}

/// The type of the output `KEY` is under `KEY__type`, but an output can have such a name too.
fn is_type_of_another<T>(key: &String, data: &BTreeMap<String, T>, outputs: &[String]) -> bool {
    !outputs.contains(key) && key.strip_suffix("__type").is_some_and(|it| data.contains_key(it))
}

pub async fn log(user: User, at: At) -> Result<Json<Option<String>>> {
    let run = user.api::<Run>(&at.namespace).get(&at.name).await?;
    Ok(Json(run_log(&user.0.client, &run).await?))
}
