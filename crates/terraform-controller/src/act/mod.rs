//! Performs the actions that `decide` has chosen. Nothing here writes the object's status.

mod copies;
mod history;
mod links;
mod outputs;
mod state;
mod store;

use std::sync::Arc;

pub(crate) use history::close;
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Resource,
    api::{ObjectMeta, PartialObjectMeta, Patch},
};
use nigari_api::{
    Reason, Run, Terraform,
    names::{DEPENDENCY_FINALIZER, RUN_FINALIZER, TERRAFORM_FINALIZER, TF_CONTROLLER},
    terraform::ActiveRun,
};
use nigari_kube_ext::{
    errors::is_status,
    events, finalizers,
    key::Key,
    objects::{child_metadata, patch, post},
    problem::Problem,
    scope::ClusterScope,
};
use nigari_protocol::Artifact;
use nigari_source::FingerprintKey;
use nigari_store::{approvals, bundle::Blobs, logs, views};
use serde_json::{Value, json};

use crate::{
    decide::Actions,
    events::Announcer,
    heavy::Turn,
    keeper::Keeper,
    metrics::Metrics,
    model::{Action, Effects, Observed, OnFailure, RunInputs},
    run::{RunTasks, Runners},
    settings::Settings,
    storage::Storage,
};

/// Performs a step's `Action`s on the cluster and on runs.
pub(crate) struct Actor {
    pub cluster: ClusterScope,
    pub settings: Arc<Settings>,
    pub runs: Arc<RunTasks>,
    pub runners: Arc<Runners>,
    pub fingerprint_key: FingerprintKey,
    pub metrics: Metrics,
    pub storage: Arc<Storage>,
    pub keeper: Arc<Keeper>,
    pub announcer: Arc<Announcer>,
}

impl Actor {
    pub async fn act(
        &self,
        seen: &Observed,
        inputs: Option<&RunInputs>,
        turn: &Turn,
        actions: Actions,
    ) -> Result<Effects, Problem> {
        let mut effects = Effects::default();
        for (action, on_failure) in actions {
            let Err(problem) = self.perform(seen, inputs, turn, action, &mut effects).await else {
                continue;
            };
            match on_failure {
                OnFailure::Retry => return Err(problem),
                OnFailure::Warn => drop(effects.warning.get_or_insert(problem)),
                OnFailure::FailRun => return Ok(Effects { run_failure: Some(problem), ..effects }),
            }
        }
        Ok(effects)
    }

    async fn perform(
        &self,
        seen: &Observed,
        inputs: Option<&RunInputs>,
        turn: &Turn,
        action: Action,
        effects: &mut Effects,
    ) -> Result<(), Problem> {
        let (cluster, client, object) = (&self.cluster, &self.cluster.client, &seen.object);
        let (key, active) = (Key::of(object), seen.status.active_run.as_ref());
        let run = key.sibling(active.map_or("", |run| &run.name));
        let delete_failed = |what| Problem::api(Reason::StorageFailed, format!("delete {what}"));
        match action {
            Action::AddFinalizer => {
                let metadata =
                    finalizers::edited(&object.metadata, |_| true, Some(TERRAFORM_FINALIZER));
                effects.metadata = edit_metadata(cluster, object, metadata).await?;
            }
            Action::RemoveFinalizer => {
                let keep = |name: &str| {
                    name != TERRAFORM_FINALIZER && !name.starts_with(DEPENDENCY_FINALIZER)
                };
                edit_metadata(cluster, object, finalizers::edited(&object.metadata, keep, None))
                    .await?;
            }
            Action::Link(wanted) => links::set(cluster, object, &wanted).await?,
            Action::Announce(notice) => {
                events::publish(client, TF_CONTROLLER, object.object_ref(&()), &notice).await;
                if let Some(archiver) = &self.keeper.archiver {
                    archiver.event(object, &notice).await;
                }
            }

            Action::CreateRun => {
                if let Some(active) = active {
                    effects.run = create_run(cluster, object, active).await?;
                }
            }
            Action::FollowRun { with_inputs } => {
                if let Some(run) = seen.run.clone() {
                    let inputs = inputs.filter(|_| with_inputs);
                    let guards =
                        seen.policy.as_ref().map(|it| it.guards.clone()).unwrap_or_default();
                    self.runs.follow(object, run, inputs, guards)?;
                }
            }
            Action::OpenGate { runner } => self.runs.open_gate(&run, &runner),
            Action::Collect(artifacts) => self.runs.collect(&run, artifacts),
            Action::CancelRun => self.runs.cancel(&run),
            Action::CloseRun(name) => close(self, &key.sibling(&name), Some(object)).await?,
            Action::StoreLog { is_apply } => {
                let text = self.runs.log(&run).filter(|text| !text.is_empty());
                if let Some((record, text)) = seen.run.as_ref().zip(text) {
                    let stored = logs::store(cluster, record, &text, is_apply).await;
                    if let Some((archiver, whole)) =
                        self.keeper.archiver.as_ref().zip(self.runs.whole_log(&run))
                    {
                        archiver.log(record, store::load(turn, Ok(whole)).await?).await?;
                    }
                    stored?;
                }
            }
            Action::ForgetRunner => self.runners.forget(&key)?,
            Action::ExpectRun => self.runners.expect_run(object),
            Action::NoteCopy => self.runs.note_copy(&run, effects.warning.is_none()),

            Action::StorePlan { plan, with_source } => {
                let source = inputs.filter(|_| with_source).map(|inputs| &inputs.source);
                let (saved, warning) = store::plan(self, turn, object, &run, *plan, source).await?;
                (effects.saved_plan, effects.warning) =
                    (Some(saved), effects.warning.take().or(warning));
            }
            Action::KeepForDestroy => {
                if let Some(inputs) = inputs {
                    effects.destroy_bundle = Some(store::for_destroy(self, object, inputs).await?);
                }
            }
            Action::SweepBundles => Blobs::of(client, object).sweep().await?,
            Action::DeleteBundles => Blobs::of(client, object).delete_all().await?,
            Action::DeleteView => {
                views::remove(client, object).await.map_err(delete_failed("the PlanView"))?
            }
            Action::DeleteApprovals(plan) => {
                approvals::remove(client, object, &plan)
                    .await
                    .map_err(delete_failed("used Approvals"))?;
            }
            Action::WriteCopies { plan, is_pending } => {
                copies::publish(self, turn, object, &run, &plan, is_pending).await?;
            }
            Action::DeleteCopies => copies::remove(cluster, object).await?,

            Action::WriteOutputs => {
                // A run that began before the spec asked for outputs has not read them.
                if let Some(printed) = self.runs.artifact(&run, Artifact::Outputs) {
                    let printed = store::load(turn, printed).await?;
                    let changed = outputs::write(cluster, object, &run.name, &printed).await?;
                    (effects.wrote_outputs, effects.changed_outputs) =
                        (changed.is_some(), changed == Some(true));
                }
            }
            Action::DeleteOutputs => outputs::delete(cluster, object).await?,
            Action::DeleteUnwanted => {
                outputs::delete_former(cluster, object).await?;
                copies::remove_unwanted(cluster, object).await?;
            }

            Action::BackUpState { planned, kind } => {
                state::back_up(self, turn, object, &planned, kind).await?
            }
            Action::RescueState => {
                effects.rescue = Some(state::rescue(self, turn, object, &run).await?)
            }
            Action::KeepRescuedState(state) => {
                if let Some(packed) = self.runs.artifact(&run, Artifact::UnwrittenState) {
                    let packed = store::load(turn, packed).await?;
                    self.keeper.keep_rescued(turn, object, &run.name, &state, packed).await?;
                }
            }
            Action::KeepState { known, is_exact } => {
                self.keeper.keep(turn, object, &known, is_exact).await?;
            }
            Action::ReleaseCopies { on_purpose } => self.keeper.release(object, on_purpose).await?,
            Action::ReleaseLock { secret, run, fence } => {
                effects.warning = state::release_lock(self, object, &secret, &run, fence).await?;
            }
            Action::DeleteEmptyState(known) => {
                state::remove_empty(self, turn, object, &known).await?
            }
        }
        Ok(())
    }
}

/// `None` if it exists already.
async fn create_run(
    cluster: &ClusterScope,
    object: &Terraform,
    active: &ActiveRun,
) -> Result<Option<Run>, Problem> {
    let mut metadata = child_metadata(object, active.name.clone(), true);
    metadata.finalizers = Some(vec![RUN_FINALIZER.to_owned()]);
    let run = Run { metadata, spec: active.spec.clone(), status: None };
    match cluster.api(&Key::of(object).namespace).create(&post(), &run).await {
        Err(error) if !is_status(&error, 409) => {
            Err(Problem::api(Reason::ReconciliationFailed, "create the Run")(error))
        }
        created => Ok(created.ok()),
    }
}

/// Patches `metadata`, and returns the result. `None` after a conflict, whose cause triggers another
/// pass.
async fn edit_metadata<K>(
    cluster: &ClusterScope,
    object: &K,
    metadata: Value,
) -> Result<Option<ObjectMeta>, Problem>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + std::fmt::Debug,
{
    let key = Key::of(object);
    let api: Api<PartialObjectMeta<K>> = cluster.api(&key.namespace);
    match api.patch(&key.name, &patch(), &Patch::Merge(json!({ "metadata": metadata }))).await {
        Err(error) if !is_status(&error, 409) && !is_status(&error, 404) => Err(Problem::api(
            Reason::ReconciliationFailed,
            format!("update {} {}", K::kind(&()), key.name),
        )(error)),
        edited => Ok(edited.ok().map(|it| it.metadata)),
    }
}
