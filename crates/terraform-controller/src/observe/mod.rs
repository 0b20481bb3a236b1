//! Reading everything that a decision needs into a plain struct. Nothing here changes anything.

mod dependencies;
mod holder;

use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Namespace, Pod, Secret};
use kube::{
    Api, ResourceExt,
    api::PartialObjectMeta,
    runtime::{reflector::Store, watcher::Event},
};
use nigari_api::{
    Reason, Run, Terraform,
    names::{OWNER_UID, is_name},
    terraform::{StateIdentity, TerraformStatus},
};
use nigari_base::digest::random_hex;
use nigari_kube_ext::{
    key::{Key, dependency_keys},
    problem::Problem,
    scope::ClusterScope,
};
use nigari_store::approvals;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{
    guards::Guards,
    heavy::Turn,
    inputs::Gathered,
    model::{BoundGuards, End, Observed, Policy, Progress, step_needs_pod},
    run::{RUN_LABEL, RunTasks},
    settings::Settings,
};

/// Reads everything about an object that a decision needs, apart from its inputs.
pub(crate) struct Observer {
    pub cluster: ClusterScope,
    pub settings: Arc<Settings>,
    pub guards: Arc<Guards>,
    pub runs: Arc<RunTasks>,
    pub unfinished_runs: Store<PartialObjectMeta<Run>>,
    /// When this manager first looked at an object.
    pub began: OnceLock<Timestamp>,
    /// The resourceVersion of the latest change that the watch of objects has reported.
    pub watched_version: Mutex<Option<String>>,
    /// Once cancelled, runs are interrupted and no new one starts.
    pub draining: CancellationToken,
}

impl Observer {
    /// The inner error is an invalid spec. The outer one is a failed read, which cancels no run.
    pub async fn policy(
        &self,
        object: &Terraform,
        turn: &Turn,
    ) -> Result<Result<Policy, Problem>, Problem> {
        let (key, began) = (Key::of(object), *self.began.get_or_init(Timestamp::now));
        let policy = Policy::of(object, &self.settings, began).and_then(|policy| {
            let permit = |other| self.cluster.permit(&key, "Terraform", &other);
            dependency_keys(object).into_iter().try_for_each(permit).map(|()| policy)
        });
        let Ok(policy) = policy else { return Ok(policy) };
        match self.guards.binding(&self.cluster.client, object, turn).await {
            Err(problem) if !problem.permanent => Err(problem),
            Ok(guards) if let Some(problem) = self.unrunnable_step(&guards) => Ok(Err(problem)),
            guards => Ok(guards.map(|guards| policy.guarded_by(guards))),
        }
    }

    fn unrunnable_step(&self, guards: &BoundGuards) -> Option<Problem> {
        self.settings.process()?;
        let layer = guards.layers.iter().find(|it| it.steps.iter().any(step_needs_pod))?;
        let message = format!(
            "Runner processes cannot honour a step's image or valueFrom in {}, so nothing runs. Remove that, or use --runner-mode pod",
            nigari_api::guard::origin(layer.policy.as_ref())
        );
        Some(Problem::permanent(Reason::UnsupportedField, message))
    }

    pub async fn observe(
        &self,
        object: Terraform,
        policy: Result<Policy, Problem>,
        gathered: &Gathered,
        turn: &Turn,
    ) -> Result<Observed, Problem> {
        let (cluster, key) = (&self.cluster, Key::of(&object));
        let status = object.status.clone().unwrap_or_default();
        let active = status.active_run.as_ref().map(|active| key.sibling(&active.name));
        let run = match &active {
            Some(run) if let Some(followed) = self.runs.run(run) => Some(followed),
            Some(Key { namespace, name }) => {
                let run = cluster.api::<Run>(namespace).get_opt(name).await;
                run.map_err(Problem::api(Reason::ReconciliationFailed, format!("read Run {name}")))?
            }
            None => None,
        };

        let Gathered { upstream, inputs, deferred } = gathered;
        let inputs = inputs.as_ref().map(|inputs| inputs.summary.clone()).map_err(Clone::clone);
        let revision = inputs.as_ref().ok().map(|inputs| inputs.revision.as_str());
        let (links, mut hold) =
            dependencies::assess(cluster, &object, upstream, revision, deferred.is_some()).await?;
        if status.last_run.is_none() && active.is_none() && hold.is_none() {
            hold = tofu_controller_runner(cluster, &key).await?;
        }
        let progress = active.as_ref().and_then(|run| self.runs.progress(run));
        let holder = self.holder(&object, &status, progress.as_ref()).await?;
        let is_deleted = object.metadata.deletion_timestamp.is_some();
        let has_unread_state = is_deleted
            && object.spec.destroy_resources_on_deletion == Some(true)
            && !status.may_have_resources()
            && holder::has_unread_state(cluster, turn, &object, &status).await?;

        Ok(Observed {
            approvals: match &status.plan.saved {
                Some(plan) => approvals::find(&cluster.client, &object, plan).await?,
                None => Default::default(),
            },
            heartbeat_at: active.as_ref().and_then(|run| self.runs.heartbeat_at(run)),
            outputs_missing: outputs_missing(cluster, &object, &status).await?,
            stray_run: self.stray_run(&object, active.as_ref().map(|run| run.name.as_str())),
            namespace_terminating: is_deleted && is_terminating(cluster, &key.namespace).await?,
            draining: self.draining.is_cancelled(),
            nonce: random_hex(4)
                .map_err(Problem::of(Reason::ReconciliationFailed, "choose a name"))?,
            deferred: deferred.clone(),
            links,
            hold,
            policy,
            inputs,
            progress,
            holder,
            has_unread_state,
            run,
            status,
            object,
        })
    }

    /// Takes in an event from the watch of objects.
    pub fn note_watched(&self, event: &Event<PartialObjectMeta<Terraform>>) {
        *self.watched_version.lock() = match event {
            // With a selector, the watch that reports a holder's change may be another one.
            _ if self.settings.behaviour.label_selector.is_some() => None,
            Event::Apply(object) | Event::Delete(object) => object.resource_version(),
            _ => None,
        };
    }

    /// The other object that owns the state which the next step depends on.
    pub async fn holder(
        &self,
        object: &Terraform,
        status: &TerraformStatus,
        progress: Option<&Progress>,
    ) -> Result<Option<Key>, Problem> {
        let Some(state) = state_to_check(status, progress) else { return Ok(None) };
        // A claim must see each claim before its own. Any other step must see what has woken it.
        let is_claimed = status.active_run.as_ref().is_some_and(|run| run.claim.is_some());
        let since = if is_claimed {
            object.resource_version()
        } else {
            self.watched_version.lock().clone()
        };
        holder::find(&self.cluster, object, &state, since).await
    }

    fn stray_run(&self, object: &Terraform, active: Option<&str>) -> Option<String> {
        let stored = self.unfinished_runs.find(|run| {
            run.labels().get(OWNER_UID) == object.metadata.uid.as_ref()
                && run.metadata.namespace == object.metadata.namespace
                && run.metadata.name.as_deref() != active
        });
        stored.map(|run| run.name_any()).or_else(|| self.runs.left_over(object, active))
    }
}

/// The state whose holder the next step depends on.
///
/// The holder is looked up before the claim and again after it. So if two objects claim at once,
/// the later sees the earlier before its gate opens.
fn state_to_check(status: &TerraformStatus, progress: Option<&Progress>) -> Option<StateIdentity> {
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
    state.map(|state| state.stored())
}

async fn is_terminating(cluster: &ClusterScope, namespace: &str) -> Result<bool, Problem> {
    let found = Api::<Namespace>::all(cluster.client.clone()).get_metadata(namespace).await;
    let found = found.map_err(Problem::api(Reason::ReconciliationFailed, "read the namespace"))?;
    Ok(found.metadata.deletion_timestamp.is_some())
}

async fn outputs_missing(
    cluster: &ClusterScope,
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
    let secret = cluster
        .api::<Secret>(&object.namespace().unwrap_or_default())
        .get_metadata_opt(&target.name)
        .await;
    Ok(secret
        .map_err(Problem::api(
            Reason::ReconciliationFailed,
            format!("read Secret {}", target.name),
        ))?
        .is_none())
}

/// Blocks runs while tofu-controller's runner pod is alive: it may be in the middle of an apply.
async fn tofu_controller_runner(
    cluster: &ClusterScope,
    key: &Key,
) -> Result<Option<Problem>, Problem> {
    let name = format!("{}-tf-runner", key.name);
    if !is_name(&name) {
        return Ok(None);
    }
    let pod = cluster.api::<Pod>(&key.namespace).get_opt(&name).await;
    let pod =
        pod.map_err(Problem::api(Reason::ReconciliationFailed, format!("read pod {name}")))?;
    let may_be_at_work = |pod: &Pod| {
        let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
        !pod.labels().contains_key(RUN_LABEL) && !matches!(phase, Some("Succeeded" | "Failed"))
    };
    let message = format!(
        "tofu-controller's runner pod {name} has not stopped. Once its log shows that no apply is \
         under way, delete it"
    );
    Ok(pod.filter(may_be_at_work).map(|_| Problem::transient(Reason::PredecessorRunning, message)))
}
