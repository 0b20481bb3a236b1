//! Recording what a shell prints.
//!
//! The container runtime already logs the pod's terminal, with a time for each line, whoever is
//! attached and whatever the image. Nothing inside the pod can change that log, and it survives a
//! restart of the manager. `follow` reads it, and `lines` finds what is new in it. The log has only
//! whole lines, so watchers get their output from `mirror`.

mod follow;
mod lines;
mod mirror;

pub(crate) use follow::run;
use jiff::Timestamp;
use k8s_openapi::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
};
use kube::{Api, Client, ResourceExt};
use nigari_api::{
    Reason,
    access::GRANTED_BY,
    recording::{GrantNote, Recording},
    terminal::{CREATED_BY, Credential, RECORD, Side, Terminal, TerminalStatus},
    vouching::ENTRY_POLICY,
};
use nigari_kube_ext::{
    cluster::is_allowed,
    garden::failure::{Failure, call},
};
use nigari_recordings::{
    Subject,
    reading::{list, usage},
};
use serde_json::json;
use tokio::sync::watch;

use crate::{config::Config, context::Context, grants::Grant};

/// Why a Terminal must end at once, if it must.
pub(crate) type Verdict = watch::Sender<Option<String>>;

/// Whether a Terminal is recorded.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    No,
    WherePossible,
    /// Its shell neither starts nor goes on without a recording.
    Required,
}

/// The first verdict stands.
pub(crate) fn give(verdict: &Verdict, why: String) {
    verdict.send_modify(|known| *known = known.take().or(Some(why)));
}

pub(crate) fn is_watched(names: &Option<Vec<String>>) -> bool {
    names.as_ref().is_some_and(|names| !names.is_empty())
}

fn need(terminal: &Terminal, config: &Config) -> Need {
    match config.recording.enabled {
        _ if terminal.annotations().contains_key(GRANTED_BY) => Need::Required,
        Some(true) => Need::Required,
        None if terminal.annotations().contains_key(RECORD) => Need::WherePossible,
        _ => Need::No,
    }
}

/// Begins the `Recording`, and names it in `status`. This comes before the pod, so that no shell
/// starts unrecorded.
pub(crate) async fn prepare(
    context: &Context,
    terminal: &Terminal,
    grant: Option<&Grant>,
    status: &mut TerminalStatus,
) -> Result<(), Failure> {
    let need = need(terminal, &context.config);
    status.recording_required = (need == Need::Required).then_some(true);
    let is_settled =
        status.recording.is_some() || (need == Need::WherePossible && status.pod_name.is_some());
    if need == Need::No || is_settled {
        return Ok(());
    }
    let host = context.reach(&terminal.spec, Side::Host).await?;
    let begin = async {
        check_log_access(terminal, &host.client).await?;
        if grant.is_some() {
            check_entry_policy(&context.garden.client).await?;
        }
        context.recordings.begin(subject(terminal, grant)).await
    };
    match begin.await {
        Ok(recording) => status.recording = Some(recording.name_any()),
        Err(failure) if need == Need::Required => {
            return Err(Failure::Other(format!("this shell must be recorded, but {failure}")));
        }
        Err(failure) => {
            context
                .announce(
                    terminal,
                    Reason::RecordingError,
                    format!("The shell is not recorded: {failure}"),
                )
                .await
        }
    }
    Ok(())
}

fn subject(terminal: &Terminal, grant: Option<&Grant>) -> Subject {
    let target = &terminal.spec.target;
    let cluster = match target.credentials.only() {
        Some(Credential::Shoot(it)) => format!("shoot:{}/{}", it.namespace, it.name),
        Some(Credential::Secret(it)) => format!("secret:{}/{}", it.namespace, it.name),
        _ => "local".to_owned(),
    };
    let note = |Grant { request, .. }: &Grant| GrantNote {
        request: request.name_any(),
        reason: request.spec.reason.clone(),
        approvers: request.spec.approvers(),
    };
    Subject {
        namespace: terminal.namespace().unwrap_or_default(),
        name: terminal.name_any(),
        uid: terminal.uid().unwrap_or_default(),
        user: terminal.annotations().get(CREATED_BY).cloned().unwrap_or_default(),
        target_namespace: terminal.spec.workplace().to_owned(),
        cluster,
        roles: target.roles(),
        grant: grant.map(note),
        is_break_glass: false,
    }
}

async fn check_log_access(terminal: &Terminal, host: &Client) -> Result<(), Failure> {
    let spec = &terminal.spec;
    let attributes = json!({
        "verb": "get", "resource": "pods", "subresource": "log",
        "namespace": spec.namespace(Side::Host), "name": spec.name(""),
    });
    let question = is_allowed(host, serde_json::from_value(attributes).unwrap_or_default());
    match call("ask for the host credential's rights", question).await? {
        true => Ok(()),
        false => Err(Failure::Other("the host's credential needs get on pods/log".into())),
    }
}

/// Without that policy, a shell's own roles could open an unrecorded way into its pod.
async fn check_entry_policy(garden: &Client) -> Result<(), Failure> {
    let policies = Api::<ValidatingAdmissionPolicy>::all(garden.clone());
    let bindings = Api::<ValidatingAdmissionPolicyBinding>::all(garden.clone());
    let read = async {
        tokio::try_join!(policies.get_metadata(ENTRY_POLICY), bindings.get_metadata(ENTRY_POLICY))
    };
    match call(format!("read the admission policy {ENTRY_POLICY}"), read).await {
        Err(failure) if failure.is(&[404]) => Err(Failure::Other(format!(
            "the admission policy {ENTRY_POLICY} is missing; run `nigari crds --terminals --apply`"
        ))),
        found => found.map(drop),
    }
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

/// Seals, archives and expires the recordings of Terminals that have gone, even if recording has
/// since been turned off.
pub(crate) async fn keep_tending(context: &Context) {
    let mut ticks = tokio::time::interval(context.config.controllers.terminal.resync_period.0);
    loop {
        ticks.tick().await;
        match tend_all(context).await.and(measure(context).await) {
            Err(failure)
                if context.config.recording.enabled == Some(true) || !failure.is(&[403, 404]) =>
            {
                tracing::warn!("{failure}")
            }
            _ => {}
        }
    }
}

/// One that fails holds up no other.
async fn tend_all(context: &Context) -> Result<(), Failure> {
    let mut all = list(&context.garden.client, None).await?;
    all.retain(|it| {
        it.spec.break_glass != Some(true) && context.recordings.needs_tending(it, Timestamp::now())
    });
    let mut outcome = Ok(());
    for recording in all {
        outcome = outcome.and(tend_unless_in_use(context, recording).await);
    }
    outcome
}

async fn tend_unless_in_use(context: &Context, recording: Recording) -> Result<(), Failure> {
    let terminals = Api::<Terminal>::namespaced(
        context.garden.client.clone(),
        &recording.namespace().unwrap_or_default(),
    );
    let terminal =
        call("read a Terminal", terminals.get_metadata_opt(&recording.spec.terminal)).await?;
    if terminal.is_some_and(|it| it.metadata.uid.as_ref() == Some(&recording.spec.terminal_uid)) {
        return Ok(());
    }
    context.recordings.tend(recording).await
}
