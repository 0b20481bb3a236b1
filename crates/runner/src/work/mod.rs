//! Carrying out one run: unpack, init, check the state, plan, wait at the gate, apply.

pub mod address;
mod artifacts;
mod backend;
mod diff;
mod directory;
mod disclosure;
mod engine;
mod extras;
mod flow;
mod in_cluster;
mod init;
mod journal;
mod kept;
mod marked;
mod mirror;
mod outside;
mod plan_archive;
mod plan_text;
mod recovery;
mod redact;
mod remedies;
mod report;
mod state;
mod tracer;
mod workbench;

use std::{
    fs::DirBuilder,
    io,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

pub use backend::{describe_backend, kubernetes_backend};
pub use kept::kept_directory;
pub use marked::{marked_values, marked_variables};
pub use plan_archive::READABLE_PLAN;
pub use redact::{MASK, Redactor, Secrecy, leaves};
pub use state::acceptance_token;
pub(crate) use workbench::Workbench;

use self::state::State;
use crate::{
    protocol::{Cause, Changes, Failure, Finished, Gate, Job, Stage, Trace, event::Kind},
    server::{Run, Upload},
};

/// Messages go into conditions, so they are cut here.
const MAX_MESSAGE_BYTES: usize = 8000;
/// A state that was read this recently is not read again before the apply. The engine itself still
/// refuses a stale plan, only in words that cannot be told from other errors.
const FRESH_FOR: Duration = Duration::from_secs(3);

impl Failure {
    fn new(stage: Stage, cause: Cause, message: impl Into<String>) -> Self {
        Self { stage: stage.into(), cause: cause.into(), message: message.into() }
    }

    fn retryable(stage: Stage, message: impl Into<String>) -> Self {
        Self::new(stage, Cause::Unspecified, message)
    }

    fn cancelled(stage: Stage) -> Self {
        Self::new(stage, Cause::Cancelled, "the run was interrupted")
    }
}

impl Job {
    /// Whether one of tofu-controller's environment variables is `1`.
    pub(crate) fn has_switch(&self, name: &str) -> bool {
        self.environment.get(name).cloned().or(std::env::var(name).ok()).is_some_and(|it| it == "1")
    }
}

/// Creates `dir` and its parents, for this user alone.
pub fn private_dir(dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)
}

/// A directory that only this user can enter, and that goes when the value does.
pub fn private_temp_dir() -> io::Result<tempfile::TempDir> {
    tempfile::Builder::new()
        .prefix("nigari-")
        .permissions(PermissionsExt::from_mode(0o700))
        .tempdir()
}

/// Runs `job` to its end, which is always recorded as a `Finished` event.
pub(crate) async fn execute(run: Arc<Run>, job: Job, upload: Upload, engine: Option<PathBuf>) {
    let mut finished = Finished::default();
    let warning = remedies::stray_line_breaks(&job, &upload.variables);
    run.record(Kind::Entered(Stage::Unpack.into()));
    warning.iter().for_each(|line| run.record(Kind::Log(format!("warning: {line}"))));
    let outcome = match Workbench::set_up(&run, job, upload, engine).await {
        Ok(workbench) => stages(&run, run.workbench.get_or_init(|| workbench), &mut finished).await,
        Err(failure) => Err(failure),
    };
    if let Some(in_cluster) = run.workbench.get().and_then(|bench| bench.in_cluster.as_ref()) {
        in_cluster.tidy().await;
    }
    finished.failure = outcome.err().map(|mut failure| {
        remedies::add(&mut failure, warning.as_deref());
        failure.message.truncate(failure.message.floor_char_boundary(MAX_MESSAGE_BYTES));
        failure
    });
    finished.trace = Some(run.trace()).filter(|trace| *trace != Trace::default());
    run.record(Kind::Finished(finished));
}

/// What a run knows when it comes to the gate.
struct Planned {
    engine: String,
    state: State,
    read_at: Instant,
    changes: Option<Changes>,
}

async fn plan(
    run: &Run,
    bench: &Workbench,
    engine: String,
    is_released: bool,
    finished: &mut Finished,
) -> Result<Planned, Failure> {
    let job = bench.job();
    if !is_released {
        bench.break_lock(run).await?;
    }
    let (mut state, read_at) = (bench.read_state(run).await?, Instant::now());
    state::guard(&job.expected_state.clone().unwrap_or_default(), &state, job.destroy)?;
    if state.identity.resources == 0 && !state.has_outputs() {
        bench.ambiguous_backend().map_or(Ok(()), Err)?;
    }
    state.report_in(finished);
    if bench.make_room_for_imports(run, &state).await? {
        state = bench.read_state(run).await?;
        state.report_in(finished);
    }

    let changes = match &job.saved_plan {
        Some(saved) if saved.engine != engine => {
            let message =
                format!("the plan was made with {}, but the runner has {engine}", saved.engine);
            return Err(Failure::new(Stage::State, Cause::StalePlan, message));
        }
        Some(saved) => {
            state::unchanged_since_plan(&saved.state.clone().unwrap_or_default(), &state.identity)?;
            outside::restore(bench.directory.root()).map_err(directory::unwritable)?;
            Some(Changes::default())
        }
        None => {
            run.record(Kind::Entered(Stage::Plan.into()));
            bench.plan(run).await?
        }
    };
    Ok(Planned { engine, state, read_at, changes })
}

async fn stages(run: &Arc<Run>, bench: &Workbench, finished: &mut Finished) -> Result<(), Failure> {
    let job = bench.job();
    run.record(Kind::Entered(Stage::Init.into()));
    let is_released = match &bench.in_cluster {
        Some(in_cluster) => in_cluster.release(&job.unlock).await,
        None => false,
    };
    let warm = match bench.warm_engine() {
        Some(engine) => {
            run.record(Kind::Log("Using the directory that the last run initialised.".to_owned()));
            // The engine knows best when the module has outgrown it, and then asks for `init`.
            Some(plan(run, bench, engine.clone(), is_released, finished).await)
                .filter(|planned| !planned.as_ref().is_err_and(|it| it.message.contains("init")))
        }
        None => None,
    };
    let Planned { engine, mut state, read_at, changes } = match warm {
        Some(planned) => planned?,
        None => {
            // Settings that are meant for the module's backend make `init` fail in the default one.
            let engine = bench.initialise(run).await.map_err(|failure| {
                let may_be_why =
                    !job.backend_settings.is_empty() && failure.cause() != Cause::Cancelled;
                may_be_why.then(|| bench.ambiguous_backend()).flatten().unwrap_or(failure)
            })?;
            if !job.session_marker.is_empty() {
                return bench.hold_session(run).await;
            }
            plan(run, bench, engine, is_released, finished).await?
        }
    };

    if let Some(mut changes) = changes {
        let settled = match job.saved_plan {
            Some(_) => Vec::new(),
            None => journal::settled(&job.in_doubt, &state, &changes.creates),
        };
        changes.creates.truncate(journal::fitting(changes.creates.iter().map(String::len)));
        changes.replaces.retain(|address| changes.creates.contains(address));
        run.record(Kind::Gate(Gate {
            engine,
            state: Some(state.identity.clone()),
            changes: Some(changes),
            departures: run.departures(),
            settled,
        }));
        tokio::select! {
            biased;
            () = run.cancelled.cancelled() => return Err(Failure::cancelled(Stage::Plan)),
            () = run.approved.cancelled() => {}
        }
        run.record(Kind::Entered(Stage::Apply.into()));
        if read_at.elapsed() > FRESH_FOR {
            state::unchanged_since_plan(&state.identity, &bench.read_state(run).await?.identity)?;
        }
        state = apply(run, bench, &state, finished).await?;
    }

    finished.settled = journal::settled(&job.in_doubt, &state, &[]);
    if job.read_inventory {
        finished.inventory = bench.inventory(&state);
    }
    if job.read_outputs {
        let outputs = bench.outputs(run, &state).await?;
        run.outputs.get_or_init(|| outputs);
    }
    Ok(())
}

async fn apply(
    run: &Run,
    bench: &Workbench,
    planned: &State,
    finished: &mut Finished,
) -> Result<State, Failure> {
    finished.state = None;
    let report = bench.apply(run).await?;
    finished.applied = report.exit_code == Some(0);
    let unsaved =
        |state| report.was_cut_off().then(|| report.journal.unsaved(state, !report.has_crashed()));
    if let Some(unwritten) = bench.rescue_state(run, &planned.identity) {
        finished.journal = unsaved(None);
        (finished.state, finished.applied) = (Some(unwritten), false);
        let cause = bench.conclude(run, report).err().unwrap_or_default().message;
        return Err(Failure::new(Stage::Apply, Cause::StateUnwritten, cause));
    }
    // A failed or interrupted apply has changed the state too.
    let state = bench.read_state(run).await;
    finished.journal = unsaved(state.as_ref().ok());
    if let Ok(state) = &state {
        state.report_in(finished);
    }
    bench.conclude(run, report)?;
    state
}
