//! Builds a run's `Job`, and sends it to the runner.

use std::{
    collections::HashMap,
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use hcl::Expression;
use kube::ResourceExt;
use nigari_api::{
    Reason, Run, Terraform,
    names::BREAK_GLASS_MARKER,
    run::{Creation, OneOff, Trigger},
    terraform::{BackendId, LockStatus},
};
use nigari_base::{
    digest::sha256,
    spool::{Spool, SpoolWriter},
};
use nigari_kube_ext::{key::Key, problem::Problem};
use nigari_protocol::{
    EngineRelease, ExpectedState, Job, SavedPlan, StateLease,
    client::{Client, Files},
};
use nigari_source::Origin;
use nigari_store::{bundle::Blobs, state_secret::StateSecret};
use serde_json::json;

use super::{
    RunServices,
    conversation::Disconnect,
    masking::{planning_variables, secret_environment},
    task::failed,
    terragrunt,
};
use crate::model::{self, End, Policy, RunInputs, SourceFiles, is_read_only, is_served};

/// A drift check waits this long for the lock, so that someone's apply does not make it fail.
const DRIFT_LOCK_WAIT: Duration = Duration::from_mins(5);

/// What a run sends to its runner. The variables, which can be large, are not held in memory.
#[derive(Clone)]
pub(super) struct Payload {
    pub job: Job,
    /// As JSON.
    pub variables: Spool,
    source: SourceFiles,
    pub history: Option<Origin>,
}

impl Payload {
    pub fn new(
        services: &RunServices,
        object: &Terraform,
        run: &Run,
        inputs: &RunInputs,
    ) -> io::Result<Self> {
        let mut variables = SpoolWriter::default();
        serde_json::to_writer(&mut variables, &inputs.recipe.variables.values)?;
        let (job, source) = (job(services, object, run, inputs), inputs.source.clone());
        Ok(Self { job, variables: variables.finish(), source, history: inputs.history.clone() })
    }

    /// The source's archive: the stored one with this `digest`, or else the run's own. A stored one
    /// is written into `scratch`.
    pub async fn source_file(
        &self,
        blobs: &Blobs<'_>,
        digest: Option<&String>,
        scratch: &Path,
    ) -> Result<PathBuf, Problem> {
        match (digest, &self.source) {
            (Some(digest), _) | (None, SourceFiles::Stored(digest)) => {
                let file = scratch.join("source.tar.gz");
                let written = tokio::fs::write(&file, blobs.get(digest).await?).await;
                written
                    .map(|()| file)
                    .map_err(Problem::of(Reason::RunnerFailed, "write a temporary file"))
            }
            (None, SourceFiles::Fetched { snapshot, .. }) => Ok(snapshot.archive().to_owned()),
        }
    }
}

pub(super) async fn start(
    services: &RunServices,
    client: &Client,
    object: &Terraform,
    run: &Run,
    payload: &Payload,
    changes: Spool,
) -> Result<(), Disconnect> {
    let saved = object
        .status
        .as_ref()
        .and_then(|status| status.plan.saved.as_ref())
        .filter(|_| run.spec.plan.is_some());
    let unreadable = |problem: Problem| match (problem.permanent, saved) {
        (false, _) => Disconnect::Retry(problem.message),
        (true, Some(_)) => Disconnect::End(End::PlanUnusable(problem.message)),
        (true, None) => Disconnect::End(End::Failed(problem)),
    };
    let unwritable = |error: std::io::Error| {
        Disconnect::End(failed(format!("Failed to write a temporary file: {error}")))
    };
    let blobs = Blobs::of(&services.cluster.client, object);
    let plan = match saved {
        Some(saved) => blobs.spool(&saved.digest).await.map_err(unreadable)?,
        None => changes.clone(),
    };

    // A plan whose source was too large to store gets the live one, whose fingerprint is the same.
    let scratch = nigari_base::files::private_temp_dir().map_err(unwritable)?;
    let stored = saved.and_then(|saved| saved.source_digest.as_ref());
    let source = payload.source_file(&blobs, stored, scratch.path()).await.map_err(unreadable)?;
    let mut expected_state = payload.job.expected_state.clone();
    if let Some(expected) = expected_state.as_mut().filter(|it| it.last_seen.is_none()) {
        let copy = services.keeper.earlier_copy(object).await;
        expected.copy = copy.map_err(|problem| Disconnect::Retry(problem.message))?;
    }

    let unread = |problem: Problem| match problem.permanent {
        true => Disconnect::End(End::Failed(problem)),
        false => Disconnect::Retry(problem.message),
    };
    let mut terragrunt = payload.job.terragrunt.clone();
    if let Some(unit) = &mut terragrunt {
        unit.parents = terragrunt::parents(services, object).await.map_err(unread)?;
    }
    let frozen = planning_variables(&services.cluster, object).await.map_err(unread)?;
    let job = Job {
        expected_state,
        terragrunt,
        changes: if changes.size() > 0 {
            changes.sha256().map_err(unwritable)?
        } else {
            String::new()
        },
        warm: payload.job.warm && changes.size() == 0,
        saved_plan: saved.map(|saved| SavedPlan {
            digest: saved.digest.clone(),
            engine: saved.engine.clone(),
            state: Some((&saved.state).into()),
        }),
        secret_environment: secret_environment(&services.cluster, object)
            .await
            .map_err(unread)?
            .into_keys()
            .collect(),
        secret_values: payload
            .job
            .secret_values
            .iter()
            .cloned()
            .chain(frozen.into_values())
            .collect(),
        ..payload.job.clone()
    };
    Ok(client
        .start(job, Files { source: &source, variables: payload.variables.clone(), plan })
        .await?)
}

fn job(services: &RunServices, object: &Terraform, run: &Run, inputs: &RunInputs) -> Job {
    let (spec, recipe, status) =
        (&object.spec, &inputs.recipe, object.status.clone().unwrap_or_default());
    let is_process = services.settings.process().is_some();
    let directory = services.runners.directory(&Key::of(object)).display().to_string();
    let lock_wait = Policy::of_spec(spec).map(|policy| policy.lock_wait).unwrap_or_default();
    // Such a run does not wait for the lock: it is to report at once who holds it.
    let probes_lock =
        status.lock.as_ref().is_some_and(LockStatus::is_in_doubt) && !spec.has_plan_identity();
    let read_only = is_read_only(spec, &run.spec);
    // A pull request's copy reads its original's state, which may change in any way.
    let is_pull_request = spec.pull_request_commit().is_some();
    let seconds = |wait: Duration| wait.as_secs().try_into().unwrap_or(u32::MAX);
    Job {
        run_id: run.uid().unwrap_or_default(),
        owner: object.uid().unwrap_or_default(),
        directory: directory.clone(),
        user_directory: services.runners.user_directory(object),
        module: recipe.module.clone(),
        backend: recipe.backend.clone(),
        workspace: recipe.workspace.clone(),
        destroy: run.spec.destroy,
        upgrade: spec.upgrade_on_init != Some(false),
        environment: environment(services, object),
        secret_variables: inputs.secret_variables().cloned().collect(),
        secret_values: inputs.secret_texts(),
        secret_settings: inputs.secret_settings(),
        secret_traces: status.secret_traces.clone(),
        trace_key: trace_key(services, object),
        terragrunt: recipe.terragrunt.as_ref().map(terragrunt::on_wire),
        backend_is_default: spec.backend_config.is_none()
            && spec.cloud.is_none()
            && status.last_applied_revision.is_none(),
        in_doubt: status
            .in_doubt
            .iter()
            .map(|doubt| doubt_on_wire(doubt, doubt.id.as_ref()))
            .collect(),
        recovered: status
            .in_doubt
            .iter()
            .filter_map(|doubt| {
                let id = run.spec.one_off.as_ref()?.import.get(&doubt.address)?;
                Some(doubt_on_wire(doubt, Some(id)))
            })
            .collect(),
        lock_wait_seconds: seconds(match run.spec.trigger {
            _ if probes_lock => Duration::ZERO,
            Trigger::DriftCheck => lock_wait.max(DRIFT_LOCK_WAIT),
            _ => lock_wait,
        }),
        state_lease: state_lease(services, object),
        plan_without_lock: is_pull_request
            || (!probes_lock
                && !spec.plan.as_ref().and_then(|plan| plan.lock).unwrap_or(!read_only)),
        read_only,
        plan_is_foreign: spec.has_plan_identity() && run.spec.plan.is_some(),
        trace_environment: services
            .traces
            .as_ref()
            .map(|it| it.environment(run))
            .unwrap_or_default(),
        unlock: run.spec.unlock.clone().unwrap_or_default(),
        targets: recipe.targets.clone(),
        replace: run.spec.one_off.iter().flat_map(|request| request.replace.clone()).collect(),
        imports: run.spec.one_off.as_ref().map(imports).unwrap_or_default(),
        variable_files: recipe.variable_files.clone(),
        files: mapped_on_wire(&recipe.files),
        private_home: is_process,
        backend_settings: recipe.files.backend_settings.clone(),
        cli_config: recipe.files.cli_config.0.clone(),
        parallelism: spec.parallelism.unwrap_or_default().unsigned_abs(),
        refresh_before_apply: spec.refresh_before_apply == Some(true),
        override_lock_file: spec.override_lock_file == Some(true),
        init_limit_seconds: seconds(services.settings.behaviour.init_limit).max(1),
        session_marker: match run.spec.trigger {
            Trigger::BreakGlass if is_process => format!("{directory}/.break-glass"),
            Trigger::BreakGlass => BREAK_GLASS_MARKER.to_owned(),
            _ => String::new(),
        },
        cached_registries: services.settings.behaviour.downloads.cached_registries(),
        engine: spec.engine.as_ref().map(|engine| EngineRelease {
            program: engine.program().to_owned(),
            version: engine.version.clone(),
            key: sha256(json!(engine).to_string().as_bytes()),
        }),
        // A warm run skips `init`, so versions must be pinned. A break-glass user may change any
        // file.
        warm: spec.always_cleanup_runner_pod == Some(false)
            && inputs.is_pinned
            && recipe.terragrunt.is_none()
            && run.spec.trigger != Trigger::BreakGlass,
        fingerprint: run.spec.fingerprint.clone(),
        read_inventory: spec.enable_inventory == Some(true),
        read_outputs: (spec.write_outputs_to_secret.is_some() || spec.health_checks.is_some())
            && !run.spec.destroy,
        expected_state: (!is_pull_request).then(|| ExpectedState {
            last_seen: status.state.as_ref().map(Into::into),
            not_empty: status.last_applied_revision.is_some()
                && status.plan.is_destroy_plan != Some(true),
            accepted: run.spec.accepted_state.clone().unwrap_or_default(),
            copy: None,
        }),
        ..Job::default()
    }
}

/// A pod has these already.
pub(super) fn environment(services: &RunServices, object: &Terraform) -> HashMap<String, String> {
    let template =
        object.spec.runner_pod_template.iter().filter(|_| services.settings.process().is_some());
    let variables = template.filter_map(|template| template.spec.as_ref()?.env.as_ref()).flatten();
    variables.map(|it| (it.name.clone(), it.value.clone().unwrap_or_default())).collect()
}

pub(super) fn mapped_on_wire(files: &model::Files) -> Vec<nigari_protocol::File> {
    let file = |it: &model::Mapped| nigari_protocol::File {
        path: it.path.clone(),
        in_home: it.in_home,
        content: it.content.0.clone(),
    };
    files.mapped.iter().map(file).collect()
}

pub(super) fn trace_key(services: &RunServices, object: &Terraform) -> String {
    services.trust.fingerprint_key.sign(&[b"traces", object.uid().unwrap_or_default().as_bytes()])
}

/// Where the state is, if that is in the object's own namespace.
pub(super) fn state_lease(services: &RunServices, object: &Terraform) -> Option<StateLease> {
    let remove = object.spec.tfstate.as_ref().is_some_and(|it| it.remove_empty_state == Some(true));
    // A runner that may only read is given this state, so what one has reported must not choose it.
    let secret = match object.spec.has_plan_identity() && is_served(&object.spec) {
        true => StateSecret::seen_as(object, None)?,
        false => StateSecret::of(object)?,
    };
    let StateSecret { namespace, suffix, workspace } = &secret;
    let backend = BackendId::new("kubernetes", &[namespace, suffix], workspace).0;
    let backend = if is_served(&object.spec) { backend } else { String::new() };
    let kubeconfig = services.settings.process().and_then(|process| process.kubeconfig.as_ref());
    let kubeconfig = kubeconfig.map(|path| path.display().to_string()).unwrap_or_default();
    Some(StateLease {
        secret: secret.name(),
        namespace: secret.namespace,
        kubeconfig,
        remove,
        backend,
    })
}

fn doubt_on_wire(doubt: &Creation, id: Option<&String>) -> nigari_protocol::Creation {
    nigari_protocol::Creation {
        address: doubt.address.clone(),
        finished: doubt.finished,
        id: id.cloned().unwrap_or_default(),
        replaces: doubt.replaces == Some(true),
        predecessor_destroyed: doubt.predecessor_destroyed == Some(true),
        tainted: doubt.tainted == Some(true),
    }
}

/// Import blocks, from addresses that have been checked.
fn imports(request: &OneOff) -> String {
    let block = |(address, id): (&String, &String)| {
        format!("import {{\n  to = {address}\n  id = {}\n}}\n", Expression::String(id.clone()))
    };
    request.import.iter().map(block).collect()
}
