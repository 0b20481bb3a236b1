//! Carrying out one job. `stages` has the order, and the other files each add a step to it.

mod artifacts;
mod default_engine;
mod directory;
mod extras;
mod files;
mod in_cluster;
mod init;
mod kept;
mod mirror;
mod outside;
mod plan_archive;
mod prepared;
mod recovery;
mod remedies;
mod secrets;
mod stages;
mod state_checks;
mod state_server;
mod step;
mod terragrunt;

use std::sync::{Arc, OnceLock};

pub(crate) use default_engine::DefaultEngine;
pub(crate) use files::JobFiles;
use nigari_protocol::{Artifact, Failure, Finished, Job, Stage, Trace, event::Kind};

use self::{prepared::PreparedJob, stages::run_stages};
use crate::journal::Journal;

/// Messages go into conditions, so they are cut here.
const MAX_MESSAGE_BYTES: usize = 8000;

/// A job that has been started.
pub(crate) struct Execution {
    pub journal: Arc<Journal>,
    /// Set once the source is unpacked.
    prepared: OnceLock<PreparedJob>,
    /// Set once a step has ended.
    step: OnceLock<step::Left>,
}

impl Execution {
    /// Runs `job` in the background. Its end is always recorded as a `Finished` event.
    pub fn start(
        journal: Journal,
        job: Job,
        files: JobFiles,
        engine: Arc<DefaultEngine>,
    ) -> Arc<Self> {
        let execution = Arc::new(Self {
            journal: Arc::new(journal),
            prepared: OnceLock::new(),
            step: OnceLock::new(),
        });
        tokio::spawn(execution.clone().execute(job, files, engine));
        execution
    }

    async fn execute(self: Arc<Self>, job: Job, files: JobFiles, engine: Arc<DefaultEngine>) {
        let (journal, mut finished) = (&self.journal, Finished::default());
        if let Some(step) = &job.step {
            match step::run(journal, &job, step, files).await {
                Ok(left) => {
                    finished.step_failure.clone_from(&self.step.get_or_init(|| left).failure)
                }
                Err(failure) => finished.failure = Some(failure),
            }
            return journal.record(Kind::Finished(finished));
        }
        let warning = remedies::stray_line_breaks(&job, &files.variables);
        journal.record(Kind::Entered(Stage::Unpack.into()));
        warning.iter().for_each(|line| journal.record(Kind::Log(format!("warning: {line}"))));
        let outcome = match PreparedJob::set_up(journal, job, files, &engine).await {
            Ok(prepared) => {
                run_stages(journal, self.prepared.get_or_init(|| prepared), &mut finished).await
            }
            Err(failure) => Err(failure),
        };
        self.prepared.get().and_then(|it| it.unit.as_ref()).inspect(|unit| unit.stop());
        if let Some(in_cluster) = self.prepared.get().and_then(|it| it.in_cluster.as_ref()) {
            in_cluster.tidy().await;
        }
        finished.failure = outcome.err().map(|mut failure| {
            let mut decoded = &[][..];
            if let Some(PreparedJob { job, directory, .. }) = self.prepared.get() {
                failure.message = directory.with_listed_names(&failure.message, job);
                decoded = &job.variable_files;
            }
            remedies::add(&mut failure, warning.as_deref(), decoded);
            failure.message.truncate(failure.message.floor_char_boundary(MAX_MESSAGE_BYTES));
            failure
        });
        finished.trace = Some(journal.trace()).filter(|trace| *trace != Trace::default());
        journal.record(Kind::Finished(finished));
    }

    /// `None` if the run has no such artifact now.
    pub async fn artifact(&self, form: Artifact) -> Option<Result<Vec<u8>, Failure>> {
        match (self.step.get(), form) {
            (Some(left), Artifact::StepResult) => return Some(Ok(left.result.clone())),
            (Some(left), Artifact::StepChanges) => return Some(Ok(left.changes.clone())),
            _ => {}
        }
        let (prepared, journal) = (self.prepared.get()?, &self.journal);
        match form {
            Artifact::Unspecified | Artifact::StepResult | Artifact::StepChanges => None,
            Artifact::Outputs => prepared.outputs.get().cloned().map(Ok),
            Artifact::Units => prepared.units.get().cloned().map(Ok),
            Artifact::UnwrittenState => prepared.unwritten_state.get().cloned().map(Ok),
            _ if journal.is_at_gate() || (journal.is_finished() && form != Artifact::Plan) => {
                Some(prepared.plan_as(journal, form).await)
            }
            _ => None,
        }
    }

    /// Whether this runner holds the only copy of a state.
    pub fn has_unwritten_state(&self) -> bool {
        self.prepared.get().is_some_and(|it| it.unwritten_state.get().is_some())
    }

    /// Stops the run, and removes its files.
    pub async fn clear(&self) {
        self.journal.stop().await;
        self.journal.set_trace(&Trace::default());
        if let Some(prepared) = self.prepared.get() {
            prepared.clear(&self.journal, self.journal.has_succeeded()).await;
        }
    }
}
