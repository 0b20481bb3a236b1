//! Recording what a shell prints.
//!
//! The container runtime already logs the pod's terminal, with a time for each line, whoever is
//! attached and whatever the image. Nothing inside the pod can change that log, and it survives a
//! restart of the manager. `follow` reads it, `tape` stores it, and `nigari_store::recordings`
//! reads it back.

mod follow;
mod tape;

pub(crate) use follow::run;
use jiff::Timestamp;
use k8s_openapi::{
    api::authorization::v1::SelfSubjectAccessReview, apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, PostParams},
};
use nigari_api::{
    names::pod_name,
    recording::{RECORDING_FORMAT, Recording, RecordingSpec},
    terminal::{CREATED_BY, Side, Terminal},
};
use nigari_kube_ext::garden::failure::{Failure, call, unless_gone};
use nigari_store::recordings::{list, usage};
use serde_json::json;

use crate::context::Context;

fn name_for(terminal: &Terminal) -> String {
    let uid = terminal.uid().unwrap_or_default();
    pod_name(&terminal.name_any(), &format!("-{}", uid.get(..8).unwrap_or(&uid)))
}

fn recordings(context: &Context, namespace: Option<String>) -> Api<Recording> {
    Api::namespaced(context.garden.client.clone(), &namespace.unwrap_or_default())
}

/// Checks that the log is readable and creates the `Recording`. This comes before the pod, so that
/// no shell starts unrecorded.
pub(crate) async fn prepare(
    context: &Context,
    terminal: &Terminal,
    host: &Client,
) -> Result<(), Failure> {
    let (spec, params) = (&terminal.spec, PostParams::default());
    let attributes = json!({
        "verb": "get", "resource": "pods", "subresource": "log",
        "namespace": spec.namespace(Side::Host), "name": spec.name(""),
    });
    let question = serde_json::from_value(json!({ "spec": { "resourceAttributes": attributes } }))
        .unwrap_or_default();
    let reviews = Api::<SelfSubjectAccessReview>::all(host.clone());
    let answer =
        call("ask for the host credential's rights", reviews.create(&params, &question)).await?;
    if !answer.status.is_some_and(|status| status.allowed) {
        return Err(Failure::Other(
            "shells are recorded, so the host's credential needs get on pods/log".into(),
        ));
    }
    match begin(context, terminal).await {
        Err(failure) if failure.is(&[404]) => Err(Failure::Other(
            "shells are recorded, but that CRD is missing; run `nigari crds --terminals --apply`"
                .into(),
        )),
        begun => begun.map(drop),
    }
}

/// The Terminal's `Recording`, which is made if it is missing.
async fn begin(context: &Context, terminal: &Terminal) -> Result<Recording, Failure> {
    let (api, name) = (recordings(context, terminal.namespace()), name_for(terminal));
    if let Some(recording) = call("read the Recording", api.get_opt(&name)).await? {
        return Ok(recording);
    }
    check_room(context, terminal).await?.map_err(Failure::Other)?;
    let started_at = terminal.creation_timestamp().unwrap_or(Time(Timestamp::now()));
    let spec = RecordingSpec {
        format: RECORDING_FORMAT,
        terminal: terminal.name_any(),
        terminal_uid: terminal.uid().unwrap_or_default(),
        user: terminal.annotations().get(CREATED_BY).cloned().unwrap_or_default(),
        target_namespace: terminal.spec.namespace(Side::Target).to_owned(),
        expires_at: Time(started_at.0 + context.config.recording.retention.0),
        started_at,
        truncated: None,
    };
    call("create the Recording", api.create(&PostParams::default(), &Recording::new(&name, spec)))
        .await
}

/// The inner error says that the namespace's share is full. Nothing is evicted, or a user could
/// erase a recording by making others.
async fn check_room(context: &Context, terminal: &Terminal) -> Result<Result<(), String>, Failure> {
    let (namespace, limit) =
        (terminal.namespace().unwrap_or_default(), context.config.recording.namespace_max_mib);
    let used: u64 = usage(&context.garden.client, Some(&namespace)).await?.values().sum();
    Ok((used < u64::from(limit) << 20).then_some(()).ok_or(format!(
        "the recordings of namespace {namespace} fill their {limit} MiB; an administrator must export \
         and delete some, or raise recording.namespaceMaxMiB"
    )))
}

async fn measure(context: &Context) -> Result<(), Failure> {
    let (used, metrics) = (usage(&context.garden.client, None).await?, &context.metrics);
    metrics.recordings.clear();
    for (namespace, bytes) in used {
        metrics.recordings.get_or_create(&[("namespace", namespace)]).set(bytes as i64);
    }
    metrics.recordings_limit.set(i64::from(context.config.recording.namespace_max_mib) << 20);
    Ok(())
}

/// Deletes expired recordings, even if recording has since been turned off.
pub(crate) async fn expire(context: &Context) {
    let mut ticks = tokio::time::interval(context.config.controllers.terminal.resync_period.0);
    loop {
        ticks.tick().await;
        match delete_expired(context).await.and(measure(context).await) {
            Err(failure) if context.config.recording.enabled || !failure.is(&[403, 404]) => {
                tracing::warn!("{failure}")
            }
            _ => {}
        }
    }
}

/// One that cannot be deleted holds up no other.
async fn delete_expired(context: &Context) -> Result<(), Failure> {
    let mut all = list(&context.garden.client, None).await?;
    all.retain(|it| it.spec.expires_at.0 <= Timestamp::now());
    let mut outcome = Ok(());
    for old in all {
        outcome = outcome.and(delete_unless_in_use(context, &old).await);
    }
    outcome
}

async fn delete_unless_in_use(context: &Context, old: &Recording) -> Result<(), Failure> {
    let namespace = old.namespace().unwrap_or_default();
    let terminals = Api::<Terminal>::namespaced(context.garden.client.clone(), &namespace);
    let terminal = call("read a Terminal", terminals.get_metadata_opt(&old.spec.terminal)).await?;
    if terminal.is_some_and(|it| it.metadata.uid.as_ref() == Some(&old.spec.terminal_uid)) {
        return Ok(());
    }
    let (api, params) = (recordings(context, old.namespace()), DeleteParams::default());
    unless_gone(call("delete a Recording", api.delete(&old.name_any(), &params)).await)
}
