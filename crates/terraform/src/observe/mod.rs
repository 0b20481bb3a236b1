//! Reading everything that a decision needs into a plain struct.

mod backend;
mod data;
mod dependencies;
mod files;
mod flux_reads;
mod holder;
mod material;
mod policy;
mod revisions;
mod source;
mod validate;
mod values;
mod variables;

pub(crate) use backend::imports;
pub use dependencies::dependencies_of;
pub(crate) use dependencies::{Links, finalizer_of};
pub(crate) use flux_reads::FluxReads;
pub(crate) use holder::{held_since, is_same_state, may_apply};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use kube::{ResourceExt, api::PostParams};
pub(crate) use material::{Material, SourceFiles, module_of};
use nigari_api::{
    Run, Terraform,
    names::{BREAK_GLASS_HEARTBEAT, CANCEL, OWNER_UID, is_name},
    run::{OneOff, Trigger},
    terraform::{StateIdentity, TerraformStatus},
};
pub(crate) use policy::{Approval, Policy, is_inherited};
pub(crate) use revisions::Revisions;
pub use source::flux_resource;
pub(crate) use source::{FLUX_KINDS, forget as forget_source, origin_of};
pub(crate) use validate::duration;
pub use validate::{check_spec, is_address};
pub(crate) use variables::split_rename;

use crate::{
    approvals::{self, Approver},
    attend::{End, Progress},
    context::{Context, Key, post},
    problem::{
        Problem,
        reason::{PREDECESSOR_RUNNING, RECONCILIATION_FAILED},
    },
    report::state_identity,
    runners::RUN_LABEL,
    wake::Input,
};

/// One object and its surroundings, at one moment.
#[derive(Clone, Debug)]
pub(crate) struct Observed {
    pub object: Terraform,
    pub status: TerraformStatus,
    pub policy: Result<Policy, Problem>,
    pub inputs: Result<Inputs, Unavailable>,
    /// Whether the outputs Secret that the last run wrote has gone.
    pub outputs_missing: bool,
    /// The `Run` that status names as active, if it has been created.
    pub run: Option<Run>,
    /// What that run has done, if this manager attends it.
    pub progress: Option<Progress>,
    /// A run that is unfinished or attended, and that status no longer names.
    pub stray_run: Option<String>,
    pub links: Links,
    /// Present if the pending plan has an `Approval`.
    pub approver: Option<Approver>,
    /// What keeps a run from starting: a dependency, or tofu-controller's runner.
    pub hold: Option<Problem>,
    /// The object that holds the state which the run has come to, or which the last one was denied.
    pub holder: Option<Key>,
    /// For a deleted object: whether its state may have resources that status knows nothing of.
    pub has_unread_state: bool,
    /// The source's latest revision, if `inputs` are of an earlier one.
    pub deferred: Option<String>,
    /// When the heartbeat of the active break-glass session last changed.
    pub heartbeat_at: Option<Timestamp>,
    pub draining: bool,
    /// Known only for a deleted object that wants a destroy.
    pub namespace_terminating: bool,
    /// Random digits for a new name, so that deciding needs no randomness of its own.
    pub nonce: String,
}

/// What a run that started now would be given.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Inputs {
    pub revision: String,
    pub fingerprint: String,
    pub one_off: Option<OneOff>,
    /// Whether the fingerprint says all, so that a new revision by itself needs no run.
    pub is_conclusive: bool,
    pub needs_clone: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Unavailable {
    /// The source is on its way. Only Flux announces the revision beforehand.
    Fetching {
        revision: Option<String>,
    },
    Unusable(Problem),
    /// The object is suspended, or is going and has nothing to destroy.
    NotNeeded,
}

impl From<Problem> for Unavailable {
    fn from(problem: Problem) -> Self {
        Self::Unusable(problem)
    }
}

impl Observed {
    pub fn is_deleted(&self) -> bool {
        self.object.metadata.deletion_timestamp.is_some()
    }

    pub fn annotation(&self, name: &str) -> Option<&String> {
        self.object.annotations().get(name)
    }

    /// Whether someone has asked for this run to stop.
    pub fn is_cancelled(&self, run: &str) -> bool {
        self.annotation(CANCEL).is_some_and(|name| name == run)
    }

    pub fn is_suspended(&self) -> bool {
        self.object.spec.suspend == Some(true)
    }
}

/// Also returns the files and values behind `inputs`, which only acting needs.
pub(crate) async fn observe(
    context: &Context,
    object: Terraform,
) -> Result<(Observed, Option<Material>), Problem> {
    let key = Key::of(&object);
    let status = object.status.clone().unwrap_or_default();
    context.waker.depend(&key, inputs_of(&object));

    let policy = Policy::of(&object, &context.settings, *context.began.get_or_init(Timestamp::now))
        .and_then(|policy| {
            let mut others = dependencies::keys_of(&object).into_iter();
            others.try_for_each(|other| context.permit(&key, "Terraform", &other)).map(|()| policy)
        });
    let policy = match policy {
        Ok(policy) => match context.guards.binding(&context.client, &object).await {
            // A moment's trouble must not cancel a run, as a bad spec does.
            Err(problem) if !problem.permanent => return Err(problem),
            guarding => guarding.map(|guarding| policy.guarded_by(guarding)),
        },
        invalid => invalid,
    };
    let upstream = match policy {
        Ok(_) => dependencies::read(context, &object).await?,
        Err(_) => Vec::new(),
    };
    let deleted = object.metadata.deletion_timestamp.is_some();
    let idle = object.spec.suspend == Some(true)
        || (deleted && object.spec.destroy_resources_on_deletion != Some(true));
    let material = match &policy {
        Ok(policy) if !idle => material::gather(context, &object, policy, &upstream).await,
        _ => {
            source::forget(context, &key);
            context.revisions.forget(&key);
            Err(Unavailable::NotNeeded)
        }
    };

    let active = status.active_run.as_ref().map(|active| active.name.as_str());
    let run = match active {
        Some(name) => {
            let run = context.api::<Run>(&key.namespace).get_opt(name).await;
            run.map_err(Problem::api(RECONCILIATION_FAILED, format!("read Run {name}")))?
        }
        None => None,
    };
    let is_stray = |run: &kube::api::PartialObjectMeta<Run>| {
        run.labels().get(OWNER_UID) == object.metadata.uid.as_ref()
            && run.metadata.namespace == object.metadata.namespace
            && run.metadata.name.as_deref() != active
    };

    let revision = material.as_ref().ok().map(|material| material.inputs.revision.as_str());
    let deferred = context.revisions.deferred(&key).filter(|_| material.is_ok());
    let (links, mut hold) =
        dependencies::assess(context, &object, &upstream, revision, deferred.is_some()).await?;
    let progress = active.and_then(|name| context.attendants.progress(&key.sibling(name)));
    let holder = match state_in_question(&status, progress.as_ref()) {
        Some(state) => holder::find(context, &object, &state).await?,
        None => None,
    };
    // A change that comes before this is found when the wait is tried again.
    let awaited = links.dependants.iter().chain(&holder).map(|other| ("Terraform", other.clone()));
    context.waker.depend(&key, inputs_of(&object).into_iter().chain(awaited).collect());
    let wants_destroy = deleted && object.spec.destroy_resources_on_deletion == Some(true);
    let has_unread_state = wants_destroy
        && !status.may_have_resources()
        && holder::has_unread_state(context, &object, &status).await?;
    if status.last_run.is_none() && active.is_none() && hold.is_none() {
        hold = predecessor(context, &key).await?;
    }
    let session = status.active_run.as_ref().filter(|run| run.spec.trigger == Trigger::BreakGlass);
    let heartbeat = object.annotations().get(BREAK_GLASS_HEARTBEAT);

    let stray_run = context.unfinished_runs.find(is_stray).map(|run| run.name_any());
    let seen = Observed {
        approver: match &status.plan.saved {
            Some(plan) => approvals::find(&context.client, &object, plan).await?,
            None => None,
        },
        links,
        hold,
        heartbeat_at: session
            .and_then(|run| context.attendants.hear(&key.sibling(&run.name), heartbeat)),
        policy,
        inputs: material.as_ref().map(|material| material.inputs.clone()).map_err(Clone::clone),
        outputs_missing: outputs_missing(context, &object, &status).await?,
        progress,
        holder,
        has_unread_state,
        deferred,
        run,
        stray_run: stray_run.or_else(|| context.attendants.left_over(&object, active)),
        namespace_terminating: deleted && !idle && is_terminating(context, &key.namespace).await,
        draining: context.draining.is_cancelled(),
        nonce: nigari_runner::random_hex(4)
            .map_err(Problem::of(RECONCILIATION_FAILED, "choose a name"))?,
        status,
        object,
    };
    Ok((seen, material.ok()))
}

/// The state whose holder the next step depends on.
///
/// It is asked for before the claim and again after it. Of two objects that claim at once, the later
/// thus sees the earlier before its gate opens.
fn state_in_question(
    status: &TerraformStatus,
    progress: Option<&Progress>,
) -> Option<StateIdentity> {
    let Some(progress) = progress else { return status.contested_state.clone() };
    let state = match &progress.end {
        _ if progress.approved_for.is_some() => return None,
        Some(End::Finished(finished)) if progress.gate.is_none() && finished.failure.is_none() => {
            let known = status.state.as_ref().and_then(|state| state.place.as_ref());
            let is_held = |place| known == Some(place) && status.state_held_since.is_some();
            finished.state.as_ref().filter(|state| !is_held(&state.place))
        }
        _ => progress.gate.as_ref()?.state.as_ref(),
    };
    state.map(state_identity)
}

/// Rehearses creating something in it, which is what a runner would need.
async fn is_terminating(context: &Context, namespace: &str) -> bool {
    let mut probe = ConfigMap::default();
    probe.metadata.generate_name = Some("nigari-".to_owned());
    let answer =
        context.api(namespace).create(&PostParams { dry_run: true, ..post() }, &probe).await;
    answer.is_err_and(|error| nigari_operator::is_namespace_terminating(&error))
}

async fn outputs_missing(
    context: &Context,
    object: &Terraform,
    status: &TerraformStatus,
) -> Result<bool, Problem> {
    let written = status.active_run.is_none()
        && status.last_run.as_ref().is_some_and(|last| last.wrote_outputs == Some(true));
    let Some(target) = object
        .spec
        .write_outputs_to_secret
        .as_ref()
        .filter(|target| written && is_name(&target.name))
    else {
        return Ok(false);
    };
    let secret = context
        .api::<Secret>(&object.namespace().unwrap_or_default())
        .get_metadata_opt(&target.name)
        .await;
    Ok(secret
        .map_err(Problem::api(RECONCILIATION_FAILED, format!("read Secret {}", target.name)))?
        .is_none())
}

/// tofu-controller's runner may be in the middle of an apply, and nothing outside it can tell.
async fn predecessor(context: &Context, key: &Key) -> Result<Option<Problem>, Problem> {
    let name = format!("{}-tf-runner", key.name);
    if !is_name(&name) {
        return Ok(None);
    }
    let pod = context.api::<Pod>(&key.namespace).get_opt(&name).await;
    let pod = pod.map_err(Problem::api(RECONCILIATION_FAILED, format!("read pod {name}")))?;
    let may_be_at_work = |pod: &Pod| {
        let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
        !pod.labels().contains_key(RUN_LABEL) && !matches!(phase, Some("Succeeded" | "Failed"))
    };
    let message = format!(
        "tofu-controller's runner pod {name} has not stopped. Once its log shows that no apply is \
         under way, delete it"
    );
    Ok(pod.filter(may_be_at_work).map(|_| Problem::passing(PREDECESSOR_RUNNING, message)))
}

fn inputs_of(object: &Terraform) -> Vec<Input> {
    let (key, spec) = (Key::of(object), &object.spec);
    let credentials =
        spec.git.iter().filter_map(|git| git.secret_ref.as_ref()).map(|secret| &secret.name);
    let outputs = spec.write_outputs_to_secret.iter().map(|target| &target.name);
    let secrets = credentials.chain(outputs).map(|name| ("Secret", key.sibling(name)));
    let named = data::references(spec).into_iter().chain(data::of_pod(spec));
    let variables = named
        .map(|it| (data::kind_name(it.kind), key.sibling(it.name)))
        .chain(files::cli_config_of(object).map(|secret| ("Secret", secret)))
        .chain(dependencies::keys_of(object).into_iter().map(|other| ("Terraform", other)));
    let flux = spec.source_ref.iter().map(|reference| source::flux_input(&key, reference));
    // Its labels say which guards apply.
    let namespace = ("Namespace", Key { namespace: String::new(), name: key.namespace.clone() });
    secrets.chain(variables).chain(flux).chain([namespace]).collect()
}
