//! A job whose source is unpacked, and its steps: read the state, plan, apply and clean up.

use std::{
    path::Path,
    sync::{Arc, OnceLock},
    time::{Duration, SystemTime},
};

use nigari_base::{
    files::{blocking, gzip},
    text::shell_word,
};
use nigari_protocol::{
    Cause, Changes, Failure, Finished, Job, MAX_STATE_BYTES, Resource, Stage, StateIdentity,
    event::Kind, kept_directory,
};
use nigari_tofu::{
    backend, command::Command, engine::Engine, output::CommandOutput, redact::Redactor,
    state::State,
};
use tokio::time::sleep;

use super::{
    default_engine::DefaultEngine,
    directory::Directory,
    files::{JobFiles, remove, replace, unwritable},
    in_cluster::InCluster,
    kept::Initialised,
    plan_archive::PLAN_FILE,
    secrets::Masking,
    state_checks,
    state_server::{StateServer, is_served},
    terragrunt::Unit,
};
use crate::shells::Shells;
use crate::{engine::Executor, journal::Journal, masking::disclosure::trace};

/// It goes into status, and an object must stay well under 1.5 MiB.
const MAX_INVENTORY_BYTES: usize = 512 << 10;
/// In a plan that a runner which may only read has made from no state: that state's Secret, as JSON.
const FIRST_STATE_FILE: &str = ".nigari-run/first-state.json";
const MARKER_POLL: Duration = Duration::from_millis(200);

/// Everything that a run works with. Its failures hold no secret value.
pub(crate) struct PreparedJob {
    pub(super) job: Job,
    pub(super) directory: Arc<Directory>,
    pub(super) engine: Executor,
    pub(super) unit: Option<Unit>,
    pub(super) in_cluster: Option<Arc<InCluster>>,
    pub(super) state_server: Option<StateServer>,
    /// The redactor from the start of the run, so that a backend is masked alike in every run.
    first_redactor: Redactor,
    /// The engine's name and version, once it has reported them.
    pub(super) version: OnceLock<String>,
    pub(super) masking: Masking,
    /// Files that are newer than this were written by the engine.
    pub(super) prepared_at: SystemTime,
    pub(super) outputs: OnceLock<Vec<u8>>,
    /// What a discovery has found.
    pub(super) units: OnceLock<Vec<u8>>,
    /// The state that the engine could not write, gzipped.
    pub(super) unwritten_state: OnceLock<Vec<u8>>,
}

async fn reach_state(
    journal: &Arc<Journal>,
    job: &Job,
    directory: &Directory,
) -> Result<Option<InCluster>, String> {
    let Some(place) = job.state_lease.clone() else { return Ok(None) };
    if job.read_only && is_served(job) {
        return InCluster::from_manager(place, journal.clone()).await.map(Some);
    }
    let in_cluster = InCluster::new(place, journal.clone());
    if let Ok(first) = std::fs::read(directory.root().join(FIRST_STATE_FILE)) {
        let first =
            serde_json::from_slice(&first).map_err(|_| "the plan's first state cannot be read")?;
        if nigari_store::state_secret::lists_resources(nigari_store::state_file::value(&first)) {
            return Err(
                "the plan's first state has resources, which only an apply may write".to_owned()
            );
        }
        in_cluster.begin_with(&first).await.map_err(|it| it.1)?;
    }
    Ok(Some(in_cluster))
}

impl PreparedJob {
    pub(super) async fn set_up(
        journal: &Arc<Journal>,
        job: Job,
        upload: JobFiles,
        program: &DefaultEngine,
    ) -> Result<Self, Failure> {
        let masking = Masking::new(&job, &upload.variables);
        let (directory, mut redactor) = Directory::prepare(&job, upload, journal, program).await?;
        directory.upgrade_notes.iter().for_each(|what| journal.add_upgrade_note(what.clone()));
        let (directory, first_redactor) = (Arc::new(directory), redactor.clone());
        let in_cluster = match reach_state(journal, &job, &directory).await {
            Ok(in_cluster) => in_cluster.map(Arc::new),
            Err(why) => {
                return directory
                    .clear()
                    .map_err(unwritable)
                    .and(Err(Failure::retryable(Stage::State, why)));
            }
        };
        let state_server =
            match in_cluster.clone().filter(|_| is_served(&job) && !directory.is_in_place()) {
                Some(cluster) => {
                    let started =
                        StateServer::start(cluster, directory.extras.private.clone()).await;
                    Some(started.map_err(unwritable)?)
                }
                None => None,
            };
        redactor.learn(Vec::from_iter(state_server.iter().map(|it| it.secret.clone())));
        let unit = match Unit::of(journal, &job, &directory).await {
            Ok(unit) => unit,
            Err(failure) => return directory.clear().map_err(unwritable).and(Err(failure)),
        };
        let engine: Box<dyn Engine> = match &unit {
            Some(unit) => Box::new(unit.engine.clone()),
            None => Box::new(directory.engine(&job)),
        };
        let engine = Executor::new(engine, directory.lock().map_err(unwritable)?, redactor);
        let version = directory.warm_engine.clone().map_or_else(OnceLock::new, OnceLock::from);
        Ok(Self {
            job,
            in_cluster,
            state_server,
            directory,
            engine,
            first_redactor,
            version,
            masking,
            prepared_at: SystemTime::now(),
            outputs: OnceLock::new(),
            units: OnceLock::new(),
            unit,
            unwritten_state: OnceLock::new(),
        })
    }

    pub(super) fn job(&self) -> &Job {
        &self.job
    }

    /// Stores with the plan the empty state that only this runner has.
    pub(super) fn keep_first_state(&self) -> std::io::Result<()> {
        let first = self.in_cluster.as_ref().and_then(|it| it.handed()?.first_state());
        // A unit may have a backend of its own.
        let (first, path) = (
            first.filter(|_| !self.directory.has_own_backend()),
            self.directory.root().join(FIRST_STATE_FILE),
        );
        match first {
            Some(first) => replace(&path, &serde_json::to_vec(&first)?),
            // The module may have written one.
            None if path.symlink_metadata().is_ok() => std::fs::remove_file(path),
            None => Ok(()),
        }
    }

    /// Whether an earlier run has left the directory initialised.
    pub(super) fn is_warm(&self) -> bool {
        self.directory.warm_engine.is_some()
    }

    /// Runs `force-unlock` if the job names a lock. Its exit code is ignored: the lock may be gone
    /// already, and otherwise the plan reports it.
    pub(super) async fn break_lock(&self, journal: &Journal) -> Result<(), Failure> {
        if !self.job.unlock.is_empty() {
            self.engine.run(journal, Stage::State, Command::ForceUnlock(&self.job.unlock)).await?;
        }
        Ok(())
    }

    /// Holds a break-glass session open until its marker is removed or the run is cancelled.
    pub(super) async fn hold_session(&self, journal: &Journal) -> Result<(), Failure> {
        let marker = Path::new(&self.job.session_marker);
        let mut script = format!("cd {}\n", shell_word(&self.directory.module().to_string_lossy()));
        for (name, value) in &self.directory.extras.environment {
            script += &format!("export {name}={}\n", shell_word(value));
        }
        if let Some(dir) = self.directory.program.parent().filter(|_| self.job.engine.is_some()) {
            script += &format!("export PATH={}:$PATH\n", shell_word(&dir.to_string_lossy()));
        }
        script.extend(self.unit.as_ref().map(Unit::session_script));
        let shells = Shells::listen().map_err(unwritable)?;
        script += &shells.script().map_err(unwritable)?;
        replace(marker, script.as_bytes()).map_err(unwritable)?;
        journal.record(Kind::Entered(Stage::Session.into()));
        let removed = async {
            while marker.exists() {
                sleep(MARKER_POLL).await;
            }
        };
        let outcome = tokio::select! {
            error = shells.serve(marker, &journal.transcript) => Err(error),
            () = removed => Ok(()),
            () = journal.cancelled.cancelled() => Ok(()),
            () = journal.transcript.stopped.cancelled() => Ok(()),
        };
        drop(shells);
        let outcome = outcome.and(remove(marker));

        journal.transcript.close().await;
        outcome.map_err(unwritable)
    }

    pub(super) fn inventory(&self, state: &State) -> Vec<Resource> {
        let mut size = 0;
        let fitting = state.inventory.iter().take_while(|it| {
            size +=
                it.name.len() + it.r#type.len() + it.id.len() + r#"{"n":"","t":"","id":""},"#.len();
            if !it.address.is_empty() {
                size += it.address.len() + r#","address":"""#.len();
            }
            size <= MAX_INVENTORY_BYTES
        });
        let redactor = self.engine.redactor();
        fitting
            .map(|it| Resource {
                id: redactor.redact(&it.id),
                address: redactor.address(&it.address),
                ..it.clone()
            })
            .collect()
    }

    pub(super) async fn read_state(&self, journal: &Journal) -> Result<State, Failure> {
        let workspace = self.workspace_in_use();
        let backend = self.directory.backend(if self.unit.is_some() {
            &workspace
        } else {
            &self.job.workspace
        })?;
        let stored = match self.in_cluster.as_ref().filter(|_| self.state_server.is_some()) {
            Some(in_cluster) => in_cluster.read(&backend).await,
            None => None,
        };
        let pulled = match stored {
            Some(stored) => stored,
            None => {
                self.engine
                    .capture(journal, Stage::State, Command::PullState, MAX_STATE_BYTES)
                    .await?
            }
        };
        let mut state = self.learn_from(&pulled, self.first_redactor.redact(&backend))?;
        let note = self.directory.backend_note();
        state.identity.place = backend::place(&note, &workspace, |name| self.engine.variable(name));
        Ok(state)
    }

    /// Puts what the manager keeps of `state` into `finished`.
    pub(super) fn report(&self, state: &State, finished: &mut Finished) {
        state.report_in(finished);
        if self.unit.is_some() {
            finished.outputs_hash = trace(&self.job.trace_key, &state.outputs_digest);
        }
    }

    /// A failure if the module may have a state elsewhere than in the default backend.
    pub(super) fn ambiguous_backend(&self) -> Option<Failure> {
        let ours = self.directory.backend_file.to_string_lossy();
        state_checks::ambiguity(&self.job, self.directory.module(), &ours)
    }

    /// Parses a state, and adds its secret values to the redactor.
    fn learn_from(&self, pulled: &[u8], backend: String) -> Result<State, Failure> {
        let mut state = State::parse(pulled, backend)?;
        let secrets = self.masking.follows_secrets.then(|| self.secrets());
        let mut redactor = self.engine.redactor();
        redactor.learn(std::mem::take(&mut state.secrets));
        if let Some(secrets) = secrets {
            state.secret_traces = secrets.in_state(pulled, &mut redactor);
        }
        // Masked like the apply's `Creations`, so that the two can be compared.
        let masked =
            std::mem::take(&mut state.instances).into_iter().map(|(address, mut tracked)| {
                tracked.id = Some(tracked.id).filter(|id| !redactor.finds(id)).unwrap_or_default();
                (redactor.address(&address), tracked)
            });
        state.instances = masked.collect();
        Ok(state)
    }

    /// The plan's changes, or `None` if it has none.
    pub(super) async fn plan(&self, journal: &Journal) -> Result<Option<Changes>, Failure> {
        let aside = self.directory.set_plan_aside().map_err(unwritable)?;
        let command = Command::Plan {
            out: &aside.plan_file(),
            destroy: self.job.destroy,
            lock: !self.job.plan_without_lock,
            lock_wait_seconds: self.job.lock_wait_seconds,
            targets: &self.job.targets,
            replace: &self.job.replace,
        };
        let output = self.engine.run(journal, Stage::Plan, command).await?;
        drop(aside);
        if let Some(version) = &output.version {
            self.version.get_or_init(|| format!("{} {version}", self.engine.name()));
        }
        self.in_directory(Directory::note_plan).await?;
        if output.exit_code == Some(2) && self.job.has_switch("LOG_HUMAN_READABLE_PLAN") {
            self.plan_text(journal)
                .await?
                .lines()
                .for_each(|line| journal.record(Kind::Log(line.to_owned())));
        }
        match output.exit_code {
            Some(0) => Ok(None),
            // A Go program that crashes exits with 2 as well.
            Some(2) if self.directory.root().join(PLAN_FILE).exists() => Ok(Some(output.changes)),
            _ => Err(self.classify(journal, &output).await),
        }
    }

    /// A plan's error may be the module's or a provider's. `validate` tells them apart.
    async fn classify(&self, journal: &Journal, output: &CommandOutput) -> Failure {
        let mut failure = output.failure(Stage::Plan);
        if failure.cause() == Cause::Unspecified && output.has_located_error() {
            let validation = self.engine.run(journal, Stage::Plan, Command::Validate).await;
            if validation.is_ok_and(|validation| validation.shares_an_error_with(output)) {
                failure.set_cause(Cause::Invalid);
            }
        }
        failure
    }

    /// Applies the plan. Pass the output to [`Self::conclude`] once the new state has been read.
    pub(super) async fn apply(&self, journal: &Journal) -> Result<CommandOutput, Failure> {
        self.in_directory(Directory::check_plan).await?;
        let aside = self.directory.set_plan_aside().map_err(unwritable)?;
        let command = Command::Apply {
            plan: &aside.plan_file(),
            parallelism: self.job.parallelism,
            refresh: self.job.refresh_before_apply,
        };
        self.engine.run(journal, Stage::Apply, command).await
    }

    async fn in_directory(
        &self,
        work: fn(&Directory) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let directory = self.directory.clone();
        blocking(move || Ok(work(&directory))).await.map_err(unwritable)?
    }

    /// Logs the apply's held-back lines, masked with the new state's secrets, and checks its exit.
    pub(super) fn conclude(
        &self,
        journal: &Journal,
        mut apply: CommandOutput,
    ) -> Result<(), Failure> {
        let held_back = apply.mask_again(&self.engine.redactor());
        held_back.into_iter().for_each(|line| journal.record(Kind::Log(line)));
        apply.require_success(Stage::Apply)
    }

    /// Keeps a state that the apply could not write for the manager to fetch. Returns its identity.
    pub(super) fn rescue_state(
        &self,
        journal: &Journal,
        planned: &StateIdentity,
    ) -> Option<StateIdentity> {
        let kept = self.directory.keep_errored_state(&journal.id)?;
        journal.record(Kind::Log(format!("The unwritten state is in {}.", kept.display())));
        let text = std::fs::read(kept).unwrap_or_default();
        if !text.is_empty()
            && let Ok(packed) = gzip(&text)
        {
            self.unwritten_state.get_or_init(|| packed);
        }
        let read = self.learn_from(&text, planned.backend.clone());
        let found = read.map_or_else(|_| planned.clone(), |state| state.identity);
        // The next run must refuse the backend's older state, even if this one is encrypted or
        // empty.
        let (serial, resources) = (found.serial.max(planned.serial + 1), found.resources.max(1));
        Some(StateIdentity { serial, resources, place: planned.place.clone(), ..found })
    }

    /// Removes the source, the variables and the plan. After a success, a warm job caches what
    /// `init` made.
    pub async fn clear(&self, journal: &Journal, has_succeeded: bool) {
        let (directory, job) = (self.directory.clone(), self.job.clone());
        let engine = self.version.get().filter(|_| job.warm && has_succeeded).cloned();
        let initialised =
            engine.map(|engine| Initialised { engine, upgrade_notes: journal.upgrade_notes() });
        let clear = move || {
            let kept = match directory.init_cache.as_ref().zip(initialised) {
                Some((init_cache, initialised)) => init_cache.put(&job, initialised),
                None if job.warm => Ok(()),
                None => remove(&kept_directory(directory.root())),
            };
            directory.clear().and(kept)
        };
        if let Ok(Err(error)) = tokio::task::spawn_blocking(clear).await {
            tracing::warn!("failed to clear the working directory: {error}");
        }
    }
}
