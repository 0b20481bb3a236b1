//! The writes of a run's task to its `Run`.
//!
//! Two managers may follow one run. Each write is checked by resourceVersion, so the runner that is
//! recorded first stays the run's only one, and a closed `Run` stays as it is.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::Patch;
use nigari_api::{
    Reason, Run,
    run::{Phase, PhaseStart},
};
use nigari_kube_ext::{errors::is_status, key::Key, objects::patch, problem::Problem};
use nigari_protocol::Trace;
use serde_json::json;
use tokio::time::Instant;

use super::task::Task;

const MAX_JOURNAL: usize = 200;
/// A full journal must fit in the `Run`. A create that is left out is in doubt all the same.
const MAX_ENTRY_BYTES: usize = 4 << 10;
const TRIES: usize = 5;
/// How long phases and log lines wait to be written. A run that is over sooner writes them once.
const SAVE_DELAY: Duration = Duration::from_secs(1);

impl Task<'_> {
    /// Notes a phase, unless it is known. Events come a second time when a manager reattaches.
    pub fn enter(&mut self, phase: Phase, at: Timestamp) {
        if self.record.phases.iter().all(|earlier| earlier.name != phase) {
            self.record.phase = Some(phase);
            self.record.phases.push(PhaseStart { name: phase, started_at: MicroTime(at) });
            self.handle.phases.lock().clone_from(&self.record.phases);
            self.save_due.get_or_insert_with(|| Instant::now() + SAVE_DELAY);
        }
    }

    pub fn log(&mut self, line: &str) {
        tracing::debug!(run = %Key::of(&self.run), "{line}");
        self.handle.log.lock().push(line);
        self.handle.whole_log.iter().for_each(|log| log.lock().push(line));
        self.note_log_line();
    }

    /// Schedules a write of the log's tail. A periodic check writes none until it applies.
    fn note_log_line(&mut self) {
        if !self.run.spec.trigger.is_periodic() || self.record.phase == Some(Phase::Applying) {
            self.has_new_lines = true;
            self.save_due.get_or_insert_with(|| Instant::now() + SAVE_DELAY);
        }
    }

    /// Records started creates in the `Run`, in case both the runner and this manager are lost.
    pub fn note_creations(&mut self, trace: &Trace) {
        let (journal, latest) = (&mut self.record.journal, &trace.creations);
        journal.retain(|earlier| latest.iter().all(|it| it.address != earlier.address));
        let fitting = latest.iter().filter(|it| it.address.len() + it.id.len() <= MAX_ENTRY_BYTES);
        journal.extend(fitting.map(|it| it.stored()));
        journal.drain(..journal.len().saturating_sub(MAX_JOURNAL));
        if !latest.is_empty() {
            self.note_log_line();
        }
    }

    /// Writes what is only informational. If that fails, the next write includes it.
    pub async fn save_news(&mut self) {
        if let Err(problem) = self.save().await {
            tracing::warn!(run = %Key::of(&self.run), "{problem}");
        }
    }

    /// Takes over what another manager has recorded. The problem is permanent if the run is closed.
    pub async fn catch_up(&mut self) -> Result<(), Problem> {
        let key = Key::of(&self.run);
        let stored = self.services.cluster.api::<Run>(&key.namespace).get_opt(&key.name).await;
        let stored = stored.map_err(Problem::api(Reason::ReconciliationFailed, "read the Run"))?;
        let is_open = |run: &Run| {
            run.metadata.uid == self.run.metadata.uid
                && run.status.as_ref().is_none_or(|status| status.result.is_none())
        };
        let closed = || Problem::permanent(Reason::ReconciliationFailed, "The Run has been closed");
        let stored = stored.filter(is_open).ok_or_else(closed)?;
        self.run.metadata.resource_version = stored.metadata.resource_version;
        if let Some(theirs) = stored.status.and_then(|status| status.runner) {
            let ours = self.record.runner.as_ref();
            if theirs.instance.is_some() || ours.is_none_or(|ours| ours.pod_uid != theirs.pod_uid) {
                self.record.runner = Some(theirs);
            }
        }
        Ok(())
    }

    pub async fn save(&mut self) -> Result<(), Problem> {
        self.save_due = None;
        if std::mem::take(&mut self.has_new_lines) {
            self.record.log_tail = Some(self.handle.log.lock().tail());
        }
        let key = Key::of(&self.run);
        let runs = self.services.cluster.api::<Run>(&key.namespace);
        for _ in 0..TRIES {
            let metadata = json!({ "resourceVersion": self.run.metadata.resource_version });
            let change = Patch::Merge(json!({ "metadata": metadata, "status": self.record }));
            match runs.patch_status(&key.name, &patch(), &change).await {
                Err(error) if is_status(&error, 409) || is_status(&error, 404) => {
                    self.catch_up().await?
                }
                saved => {
                    let saved = saved
                        .map_err(Problem::api(Reason::ReconciliationFailed, "update the Run"))?;
                    self.run.metadata.resource_version = saved.metadata.resource_version;
                    return Ok(());
                }
            }
        }
        Err(Problem::transient(
            Reason::ReconciliationFailed,
            "Something else keeps changing the Run",
        ))
    }
}
