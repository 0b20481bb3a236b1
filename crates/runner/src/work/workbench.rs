//! The engine's commands, on an unpacked module.

use std::{
    io::Read,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    time::{Duration, SystemTime},
};

use flate2::{Compression, read::GzEncoder};
use tokio::time::sleep;

use super::{
    artifacts::Masking,
    backend,
    directory::{Directory, remove, replace, unwritable},
    engine::Engine,
    extras::quote,
    in_cluster::InCluster,
    kept::{Initialised, kept_directory},
    plan_archive::PLAN_FILE,
    redact::Redactor,
    report::Report,
    state::State,
};
use crate::{
    MAX_STATE_BYTES,
    protocol::{Cause, Changes, Failure, Job, Resource, Stage, StateIdentity, event::Kind},
    server::{Run, Upload},
};

/// It goes into status, and an object must stay well under 1.5 MiB.
const MAX_INVENTORY_BYTES: usize = 512 << 10;
const MARKER_POLL: Duration = Duration::from_millis(200);
/// An apply waits this long for the lock, so that someone's brief plan does not waste an approval.
pub(super) const LOCK_WAIT: &str = "-lock-timeout=60s";

/// Everything that a run works with. Its failures hold no secret value.
pub(crate) struct Workbench {
    pub(super) job: Job,
    pub(super) directory: Arc<Directory>,
    pub(super) engine: Engine,
    pub(super) in_cluster: Option<InCluster>,
    /// Never learns, so that a backend has the same description in every run.
    first_redactor: Redactor,
    /// The engine's, once the directory is initialised.
    pub(super) version: OnceLock<String>,
    pub(super) masking: Masking,
    /// Whatever is newer, the engine has written.
    pub(super) prepared_at: SystemTime,
}

impl Workbench {
    pub(super) async fn set_up(
        run: &Run,
        job: Job,
        upload: Upload,
        program: Option<PathBuf>,
    ) -> Result<Self, Failure> {
        let masking = Masking::new(&job, &upload.variables);
        let (directory, redactor) = Directory::prepare(&job, upload, run, program).await?;
        directory.departures.iter().for_each(|what| run.note_departure(what.clone()));
        let (directory, first_redactor) = (Arc::new(directory), redactor.clone());
        let engine = Engine::new(directory.clone(), job.environment.clone(), redactor);
        let in_cluster = job.state_lease.clone().map(InCluster::new);
        let version = directory.warm_engine.clone().map_or_else(OnceLock::new, OnceLock::from);
        Ok(Self {
            job,
            in_cluster,
            directory,
            engine,
            first_redactor,
            version,
            masking,
            prepared_at: SystemTime::now(),
        })
    }

    pub(super) fn job(&self) -> &Job {
        &self.job
    }

    /// The engine's version, if an earlier run has left the directory initialised.
    pub(super) fn warm_engine(&self) -> Option<&String> {
        self.directory.warm_engine.as_ref()
    }

    /// The lock may have gone by itself. If it has not, the plan says so.
    pub(super) async fn break_lock(&self, run: &Run) -> Result<(), Failure> {
        if !self.job.unlock.is_empty() {
            let arguments = ["force-unlock", "-no-color", "-force", &self.job.unlock];
            self.engine.run(run, Stage::State, &arguments).await?;
        }
        Ok(())
    }

    /// Leaves the directory to a person, until they remove the marker or the run is cancelled.
    pub(super) async fn hold_session(&self, run: &Run) -> Result<(), Failure> {
        let marker = Path::new(&self.job.session_marker);
        let mut script = format!("cd {}\n", quote(&self.directory.module().to_string_lossy()));
        for (name, value) in &self.directory.extras.environment {
            script += &format!("export {name}={}\n", quote(value));
        }
        if let Some(dir) = self.directory.program.parent().filter(|_| self.job.engine.is_some()) {
            script += &format!("export PATH={}:$PATH\n", quote(&dir.to_string_lossy()));
        }
        replace(marker, script.as_bytes()).map_err(unwritable)?;
        run.record(Kind::Entered(Stage::Session.into()));
        while marker.exists() && !run.cancelled.is_cancelled() {
            sleep(MARKER_POLL).await;
        }
        remove(marker).map_err(unwritable)
    }

    pub(super) fn inventory(&self, state: &State) -> Vec<Resource> {
        let mut size = 0;
        let fitting = state.inventory.iter().take_while(|it| {
            size +=
                it.name.len() + it.r#type.len() + it.id.len() + r#"{"n":"","t":"","id":""},"#.len();
            size <= MAX_INVENTORY_BYTES
        });
        let redactor = self.engine.redactor();
        fitting.map(|it| Resource { id: redactor.redact(&it.id), ..it.clone() }).collect()
    }

    pub(super) async fn read_state(&self, run: &Run) -> Result<State, Failure> {
        let workspace = self.workspace_in_use();
        let backend = self.directory.backend(&self.job.workspace)?;
        // The backend's variables can send it to another cluster.
        let is_redirected = std::env::vars_os()
            .any(|(name, _)| name.as_encoded_bytes().starts_with(b"KUBE_"))
            || self.job.environment.keys().any(|name| name.starts_with("KUBE_"));
        let stored = match self.in_cluster.as_ref().filter(|_| !is_redirected) {
            Some(in_cluster) => in_cluster.read(&backend).await,
            None => None,
        };
        let pulled = match stored {
            Some(stored) => stored,
            None => {
                self.engine.capture(run, Stage::State, &["state", "pull"], MAX_STATE_BYTES).await?
            }
        };
        let mut state = self.learn_from(&pulled, self.first_redactor.redact(&backend))?;
        let note = self.directory.backend_note();
        state.identity.place = backend::place(&note, &workspace, |name| self.engine.variable(name));
        Ok(state)
    }

    /// Why not to start from nothing in the default backend, if there is a reason.
    pub(super) fn ambiguous_backend(&self) -> Option<Failure> {
        backend::ambiguity(
            &self.job,
            self.directory.module(),
            &self.directory.backend_file.to_string_lossy(),
        )
    }

    fn learn_from(&self, pulled: &[u8], backend: String) -> Result<State, Failure> {
        let mut state = State::parse(pulled, backend)?;
        let secrets = self.masking.follows_secrets.then(|| self.secrets());
        let mut redactor = self.engine.redactor();
        redactor.learn(std::mem::take(&mut state.secrets));
        if let Some(secrets) = secrets {
            state.secret_traces = secrets.in_state(pulled, &mut redactor);
        }
        // As the journal has them.
        let masked =
            std::mem::take(&mut state.instances).into_iter().map(|(address, mut tracked)| {
                tracked.id = Some(tracked.id).filter(|id| !redactor.finds(id)).unwrap_or_default();
                (redactor.address(&address), tracked)
            });
        state.instances = masked.collect();
        Ok(state)
    }

    /// The plan's changes, or `None` if it has none.
    pub(super) async fn plan(&self, run: &Run) -> Result<Option<Changes>, Failure> {
        let out = format!("-out={}", self.directory.root().join(PLAN_FILE).display());
        let wait = format!("-lock-timeout={}s", self.job.lock_wait_seconds);
        let mut arguments =
            vec!["plan", "-input=false", "-json", "-detailed-exitcode", &wait, &out];
        arguments.extend(self.job.destroy.then_some("-destroy"));
        arguments.extend(self.job.plan_without_lock.then_some("-lock=false"));
        let targets = self.job.targets.iter().map(|address| format!("-target={address}"));
        let replaced = self.job.replace.iter().map(|address| format!("-replace={address}"));
        let addresses: Vec<_> = targets.chain(replaced).collect();
        arguments.extend(addresses.iter().map(String::as_str));
        let report = self.engine.run(run, Stage::Plan, &arguments).await?;
        if report.exit_code == Some(2) && self.job.has_switch("LOG_HUMAN_READABLE_PLAN") {
            self.plan_text(run)
                .await?
                .lines()
                .for_each(|line| run.record(Kind::Log(line.to_owned())));
        }
        match report.exit_code {
            Some(0) => Ok(None),
            // A Go program that crashes exits with 2 as well.
            Some(2) if self.directory.root().join(PLAN_FILE).exists() => Ok(Some(report.changes)),
            _ => Err(self.classify(run, &report).await),
        }
    }

    /// A plan's error may be the module's or a provider's. `validate` tells them apart.
    async fn classify(&self, run: &Run, report: &Report) -> Failure {
        let mut failure = report.failure(Stage::Plan);
        if failure.cause() == Cause::Unspecified && report.has_located_error() {
            let validation = self.engine.run(run, Stage::Plan, &["validate", "-no-color"]).await;
            if validation.is_ok_and(|validation| validation.shares_an_error_with(report)) {
                failure.set_cause(Cause::Invalid);
            }
        }
        failure
    }

    /// The report is for [`Self::conclude`], once the new state has been read.
    pub(super) async fn apply(&self, run: &Run) -> Result<Report, Failure> {
        let plan = self.directory.root().join(PLAN_FILE).display().to_string();
        let parallelism = format!("-parallelism={}", self.job.parallelism);
        let mut arguments = vec!["apply", "-input=false", "-json", LOCK_WAIT];
        arguments.extend((self.job.parallelism > 0).then_some(parallelism.as_str()));
        arguments.extend(self.job.refresh_before_apply.then_some("-refresh=true"));
        arguments.push(&plan);
        self.engine.run(run, Stage::Apply, &arguments).await
    }

    pub(super) fn conclude(&self, run: &Run, mut apply: Report) -> Result<(), Failure> {
        let held_back = apply.mask_again(&self.engine.redactor());
        held_back.into_iter().for_each(|line| run.record(Kind::Log(line)));
        apply.require_success(Stage::Apply)
    }

    /// Holds a state that the apply could not write ready for the manager, and describes it.
    pub(super) fn rescue_state(&self, run: &Run, planned: &StateIdentity) -> Option<StateIdentity> {
        let kept = self.directory.keep_errored_state(&run.id)?;
        run.record(Kind::Log(format!("The unwritten state is in {}.", kept.display())));
        let (text, mut packed) = (std::fs::read(kept).unwrap_or_default(), Vec::new());
        if !text.is_empty()
            && GzEncoder::new(&text[..], Compression::default()).read_to_end(&mut packed).is_ok()
        {
            run.unwritten_state.get_or_init(|| packed);
        }
        let read = self.learn_from(&text, planned.backend.clone());
        let found = read.map_or_else(|_| planned.clone(), |state| state.identity);
        // The guard must object to the older state, even if this one is encrypted or empty.
        let (serial, resources) = (found.serial.max(planned.serial + 1), found.resources.max(1));
        Some(StateIdentity { serial, resources, place: planned.place.clone(), ..found })
    }

    /// Removes the source, the variables and the plan. What `init` made may stay if it has served.
    pub async fn clear(&self, run: &Run, has_served: bool) {
        let (directory, job) = (self.directory.clone(), self.job.clone());
        let engine = self.version.get().filter(|_| job.warm && has_served).cloned();
        let initialised = engine.map(|engine| Initialised { engine, departures: run.departures() });
        let clear = move || {
            let kept = match directory.shelf.as_ref().zip(initialised) {
                Some((shelf, initialised)) => shelf.put(&job, initialised),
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
