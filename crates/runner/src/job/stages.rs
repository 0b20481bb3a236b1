//! The order of a run: init, check the state, plan, wait at the gate, apply.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use nigari_protocol::{Cause, Changes, Failure, Finished, Gate, Stage, event::Kind};
use nigari_tofu::{creations, state::State};

use super::{files::unwritable, outside, prepared::PreparedJob, state_checks};
use crate::journal::Journal;

/// A state that was read this recently is not read again before the apply. The engine itself still
/// refuses a stale plan, only in words that cannot be told from other errors.
const FRESH_FOR: Duration = Duration::from_secs(3);
/// What a run knows when it comes to the gate.
struct Planned {
    engine: String,
    state: State,
    read_at: Instant,
    changes: Option<Changes>,
}

pub(super) async fn run_stages(
    journal: &Arc<Journal>,
    prepared: &PreparedJob,
    finished: &mut Finished,
) -> Result<(), Failure> {
    let job = prepared.job();
    journal.record(Kind::Entered(Stage::Init.into()));
    if let Some(unit) = &prepared.unit {
        if unit.settings.discover {
            let units = prepared.discover_units(journal, unit).await?;
            prepared.units.get_or_init(|| units);
            return Ok(());
        }
        finished.excluded = !prepared.evaluate(journal, unit).await?;
        if finished.excluded {
            return Ok(());
        }
    }
    let is_released = match &prepared.in_cluster {
        Some(in_cluster) => in_cluster.release(&job.unlock).await,
        None => false,
    };
    let warm = match prepared.is_warm() {
        true => {
            journal
                .record(Kind::Log("Using the directory that the last run initialised.".to_owned()));
            // Plan without `init` first. If the module needs one, the engine's error says so.
            Some(plan(journal, prepared, is_released, finished).await)
                .filter(|planned| !planned.as_ref().is_err_and(|it| it.needs_init))
        }
        false => None,
    };
    let Planned { engine, mut state, read_at, changes } = match warm {
        Some(planned) => planned?,
        None => {
            prepared.enter(journal, Stage::Init).await?;
            let initialised = prepared.initialise(journal).await;
            // Settings that are meant for the module's backend make `init` fail in the default one.
            prepared.leave(journal, Stage::Init, initialised).await.map_err(|failure| {
                let may_be_wrong_backend =
                    !job.backend_settings.is_empty() && failure.cause() != Cause::Cancelled;
                may_be_wrong_backend
                    .then(|| prepared.ambiguous_backend())
                    .flatten()
                    .unwrap_or(failure)
            })?;
            if !job.session_marker.is_empty() {
                return prepared.hold_session(journal).await;
            }
            plan(journal, prepared, is_released, finished).await?
        }
    };

    if let Some(mut changes) = changes {
        state_checks::room(&state, &changes)?;
        let settled = match job.saved_plan {
            Some(_) => Vec::new(),
            None => creations::settled(&job.in_doubt, &state, &changes.creates),
        };
        changes.creates.truncate(creations::fitting(changes.creates.iter().map(String::len)));
        changes.replaces.retain(|address| changes.creates.contains(address));
        let (mocks, hooks) = prepared.mocks_and_hooks();
        let is_mocked = !mocks.is_empty();
        journal.record(Kind::Gate(Gate {
            mocks,
            hooks,
            engine,
            state: Some(state.identity.clone()),
            changes: Some(changes),
            upgrade_notes: journal.upgrade_notes(),
            settled,
        }));
        tokio::select! {
            biased;
            () = journal.cancelled.cancelled() => return Err(Failure::cancelled(Stage::Plan)),
            () = journal.approved.cancelled() => {}
        }
        if is_mocked {
            return Err(Failure::new(Stage::Plan, Cause::StalePlan, "it would apply mock outputs"));
        }
        journal.record(Kind::Entered(Stage::Apply.into()));
        if read_at.elapsed() > FRESH_FOR {
            state_checks::unchanged_since_plan(
                &state.identity,
                &prepared.read_state(journal).await?.identity,
            )?;
        }
        state = apply(journal, prepared, &state, finished).await?;
    }

    finished.settled = creations::settled(&job.in_doubt, &state, &[]);
    if job.read_inventory {
        finished.inventory = prepared.inventory(&state);
    }
    if job.read_outputs {
        let outputs = prepared.outputs(journal, &state).await?;
        prepared.outputs.get_or_init(|| outputs);
    }
    Ok(())
}

async fn plan(
    journal: &Arc<Journal>,
    prepared: &PreparedJob,
    is_released: bool,
    finished: &mut Finished,
) -> Result<Planned, Failure> {
    let job = prepared.job();
    if !is_released {
        prepared.break_lock(journal).await?;
    }
    let (mut state, read_at) = (prepared.read_state(journal).await?, Instant::now());
    state_checks::guard(&job.expected_state.clone().unwrap_or_default(), &state, job.destroy)?;
    if state.identity.resources == 0 && !state.has_outputs() {
        prepared.ambiguous_backend().map_or(Ok(()), Err)?;
    }
    prepared.report(&state, finished);
    if prepared.make_room_for_imports(journal, &state).await? {
        state = prepared.read_state(journal).await?;
        prepared.report(&state, finished);
    }

    let changes = match &job.saved_plan {
        Some(saved) => {
            let engine = prepared.engine_version(journal).await?;
            if saved.engine != engine {
                let message =
                    format!("the plan was made with {}, but the runner has {engine}", saved.engine);
                return Err(Failure::new(Stage::State, Cause::StalePlan, message));
            }
            state_checks::unchanged_since_plan(
                &saved.state.clone().unwrap_or_default(),
                &state.identity,
            )?;
            if job.plan_is_foreign
                && let Some(path) = outside::first_setting(
                    prepared.directory.root(),
                    std::env::home_dir().as_deref(),
                )
            {
                let message = format!(
                    "planning has written to {}, which could make this identity run its commands; \
                     have the module write to its own directory or to /tmp",
                    path.display()
                );
                return Err(Failure::new(Stage::Unpack, Cause::Invalid, message));
            }
            outside::restore(prepared.directory.root()).map_err(unwritable)?;
            Some(Changes::default())
        }
        None => {
            journal.record(Kind::Entered(Stage::Plan.into()));
            prepared.enter(journal, Stage::Plan).await?;
            prepared.leave(journal, Stage::Plan, prepared.plan(journal).await).await?
        }
    };
    Ok(Planned { engine: prepared.engine_version(journal).await?, state, read_at, changes })
}

async fn apply(
    journal: &Arc<Journal>,
    prepared: &PreparedJob,
    planned: &State,
    finished: &mut Finished,
) -> Result<State, Failure> {
    prepared.enter(journal, Stage::Apply).await?;
    finished.state = None;
    prepared.directory.forget_errored_state().map_err(unwritable)?;
    let output = prepared.apply(journal).await?;
    finished.applied = output.exit_code == Some(0);
    let unsaved = |state| {
        output.was_cut_off().then(|| output.creations.unsaved(state, !output.has_crashed()))
    };
    if let Some(unwritten) = prepared.rescue_state(journal, &planned.identity) {
        finished.journal = unsaved(None);
        (finished.state, finished.applied) = (Some(unwritten), false);
        let cause = prepared.conclude(journal, output).err().unwrap_or_default().message;
        return Err(Failure::new(Stage::Apply, Cause::StateUnwritten, cause));
    }
    // A failed or interrupted apply has changed the state too.
    let state = prepared.read_state(journal).await;
    finished.journal = unsaved(state.as_ref().ok());
    if let Ok(state) = &state {
        prepared.report(state, finished);
    }
    prepared.leave(journal, Stage::Apply, prepared.conclude(journal, output)).await?;
    state
}
