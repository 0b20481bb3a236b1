//! One pass over one object: observe, decide, act, and write status.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::{
    Resource,
    api::ObjectMeta,
    core::{DeserializeGuard, Request},
};
use nigari_api::{Reason, Terraform, names::TERRAFORM_FINALIZER};
use nigari_kube_ext::{errors::is_status, key::Key, problem::Problem, scope::ClusterScope};
use parking_lot::Mutex;

use crate::{
    act::Actor,
    decide::{ERROR_RETRY, LONGEST_SLEEP, actions, actions_after_write, decide, next_pass},
    heavy::{HeavyWork, Turn},
    inputs::{InputReader, inputs_of},
    model::{Observed, RunInputs, Step},
    observe::Observer,
    run::RunTasks,
    schema::Schema,
    status::{StatusWriter, next_status},
    wake::Waker,
};

/// About how many times larger JSON is once it is parsed and copied for a pass.
const PARSED_FACTOR: u64 = 8;

/// Runs one pass over an object, by calling the other parts in turn.
pub(crate) struct Reconciler {
    pub cluster: ClusterScope,
    pub schema: Schema,
    pub waker: Waker,
    pub runs: Arc<RunTasks>,
    pub inputs: InputReader,
    pub observer: Observer,
    pub actor: Arc<Actor>,
    pub status: StatusWriter,
    pub heavy: HeavyWork,
    /// How many passes in a row have failed, for each object whose last one has.
    pub failures: Mutex<HashMap<Key, u32>>,
}

impl Reconciler {
    /// Takes one step, and any that it leads on to. Returns the time until the next pass, or `None`
    /// if the object has gone.
    ///
    /// Reads the object afresh: a cached copy could still show an approval that has been used.
    pub async fn pass(&self, key: &Key) -> Result<Option<Duration>, Problem> {
        let turn = self.heavy.turn(&key.namespace);
        let found = self.read(key, &turn).await;
        let (metadata, problem) =
            match found.map_err(Problem::api(Reason::ReconciliationFailed, "read the object"))? {
                None => return Ok(None),
                Some(DeserializeGuard(Ok(object))) => match self.schema.problem() {
                    None => return self.take_step_or_report(object, &turn).await.map(Some),
                    Some(problem) => (object.metadata, problem),
                },
                Some(DeserializeGuard(Err(invalid))) => {
                    let message =
                        format!("The object cannot be read: {}. Correct that value", invalid.error);
                    (invalid.metadata, Problem::permanent(Reason::InvalidSpec, message))
                }
            };
        self.status.refuse(&metadata, &problem).await.map(|()| Some(LONGEST_SLEEP))
    }

    async fn read(
        &self,
        key: &Key,
        turn: &Turn,
    ) -> kube::Result<Option<DeserializeGuard<Terraform>>> {
        let objects = Request::new(Terraform::url_path(&(), Some(&key.namespace)));
        let request =
            objects.get(&key.name, &Default::default()).map_err(kube::Error::BuildRequest)?;
        let text = match self.cluster.client.request_text(request).await {
            Err(error) if is_status(&error, 404) => return Ok(None),
            text => text?,
        };
        turn.take_for(text.len() as u64 * PARSED_FACTOR).await;
        serde_json::from_str(&text).map_err(kube::Error::SerdeError)
    }

    /// A pass that fails cannot build a status, so one that keeps failing sets only the conditions.
    async fn take_step_or_report(
        &self,
        object: Terraform,
        turn: &Turn,
    ) -> Result<Duration, Problem> {
        let (key, metadata) = (Key::of(&object), object.metadata.clone());
        let is_suspended = object.spec.suspend == Some(true);
        let outcome = self.take_steps(object, turn).await;
        let earlier = self.failures.lock().remove(&key).unwrap_or(0);
        if let Err(problem) = &outcome {
            self.failures.lock().insert(key, earlier + 1);
            // Ever more rarely, since each write starts another pass.
            if earlier.is_power_of_two() && !is_suspended {
                // If this fails too, the first problem is the one to log.
                let _ = self.status.refuse(&metadata, problem).await;
            }
        }
        outcome
    }

    async fn take_steps(&self, object: Terraform, turn: &Turn) -> Result<Duration, Problem> {
        let (mut seen, inputs) = self.look_at(object, turn).await?;
        loop {
            let step = decide(&seen, Timestamp::now());
            let taken = Box::pin(self.take_step(&mut seen, &step, inputs.as_ref(), turn)).await;
            if let Some(pause) = taken.inspect_err(|it| self.note_failure(&seen, &step, it))? {
                return Ok(pause);
            }
        }
    }

    /// Returns the time until the next pass, or brings `seen` up to date for the next step.
    async fn take_step(
        &self,
        seen: &mut Observed,
        step: &Step,
        inputs: Option<&RunInputs>,
        turn: &Turn,
    ) -> Result<Option<Duration>, Problem> {
        let mut acted = self.actor.act(seen, inputs, turn, actions(seen, step)).await;
        let created = match &mut acted {
            Ok(effects) if step.edits_object() => {
                // A webhook may have undone the edit.
                let is_edited = |it: &ObjectMeta| {
                    it.finalizers.iter().flatten().any(|it| it == TERRAFORM_FINALIZER)
                };
                let edited = effects.metadata.take().filter(is_edited);
                let Some(edited) = edited else { return Ok(Some(ERROR_RETRY)) };
                seen.object.metadata = edited;
                return Ok(None);
            }
            Ok(effects) => effects.run.take(),
            Err(problem) => {
                self.note_failure(seen, step, problem);
                None
            }
        };
        let has_failed = acted.is_err();
        let update = next_status(seen, step, acted, Timestamp::now());
        let Some(stored) = self.status.write(seen, &update).await? else {
            return Ok(Some(Duration::ZERO));
        };
        if let Some(archiver) = &self.actor.keeper.archiver {
            archiver.object(&self.cluster.client, &seen.object, &update.status).await;
        }
        let afterwards = actions_after_write(seen, step, &update.status);
        if let Some(problem) = self.actor.act(seen, None, turn, afterwards).await?.warning {
            tracing::warn!(object = %Key::of(&seen.object), "{problem}");
        }
        if has_failed {
            return Ok(Some(ERROR_RETRY));
        }
        let is_as_meant =
            stored.status.as_ref().is_some_and(|it| it.active_run == update.status.active_run)
                && (created.is_some() || *step != Step::CreateRun);
        if !step.leads_on() || !is_as_meant {
            return Ok(Some(next_pass(seen, step, Timestamp::now())));
        }
        seen.status = stored.status.clone().unwrap_or_default();
        (seen.object, seen.run) = (stored, created.or(seen.run.take()));
        if let Step::Claim { .. } = step {
            let holder = self.observer.holder(&seen.object, &seen.status, seen.progress.as_ref());
            seen.holder = holder.await?;
        }
        Ok(None)
    }

    fn note_failure(&self, seen: &Observed, step: &Step, problem: &Problem) {
        if let (Step::Claim { .. }, Some(run)) = (step, &seen.status.active_run) {
            self.runs.note_failed_claim(&Key::of(&seen.object).sibling(&run.name), problem);
        }
    }

    /// Also returns the files and values behind the observed inputs, which only acting needs.
    pub async fn look_at(
        &self,
        object: Terraform,
        turn: &Turn,
    ) -> Result<(Observed, Option<RunInputs>), Problem> {
        let (key, mut watched) = (Key::of(&object), inputs_of(&object));
        self.waker.depend_also(&key, &watched);
        self.runs.note_heartbeat(&object);
        let policy = self.observer.policy(&object, turn).await?;
        let gathered = self.inputs.read(&object, policy.as_ref().ok(), turn).await?;
        let seen = self.observer.observe(object, policy, &gathered, turn).await?;
        // A change to these before they are registered here is caught by the next retry.
        let awaited = seen.links.dependants.iter().chain(&seen.holder);
        watched.extend(awaited.map(|other| ("Terraform", other.clone())));
        self.waker.depend(&key, watched);
        Ok((seen, gathered.inputs.ok()))
    }

    /// Drops what is held in memory for an object that has gone.
    pub fn forget(&self, key: &Key) {
        self.inputs.forget(key);
        self.failures.lock().remove(key);
        self.status.metrics.forget(key);
        // A dependency's deletion may have been waiting for this.
        let watched = self.waker.depend(key, Vec::new());
        watched
            .iter()
            .filter(|(kind, _)| *kind == "Terraform")
            .for_each(|(_, it)| self.waker.wake(it));
    }
}
