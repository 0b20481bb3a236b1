//! A run's task: gets a runner, and follows it until the run ends.

use std::{sync::Arc, time::Duration};

use nigari_api::{
    Reason, Run, Terraform,
    run::{RunStatus, RunnerRecord, Trigger},
};
use nigari_base::spool::Spool;
use nigari_kube_ext::{key::Key, problem::Problem};
use nigari_protocol::Trace;
use prometheus_client::metrics::gauge::Gauge;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

use super::{
    Assignment, RunHandle, RunServices, job::Payload, queue::Ticket, runners::RunnerState, session,
};
use crate::model::{BoundGuards, CopyOfSave, End, Obstacle, Progress};

const FIRST_RETRY: Duration = Duration::from_millis(10);
const SLOWEST_RETRY: Duration = Duration::from_secs(1);
/// A starting runner refuses connections for a moment, so nothing is reported for this long.
const QUIET_PERIOD: Duration = Duration::from_secs(4);
/// A silent runner may still be applying. After this long, its own time limits have stopped it.
const APPLY_SILENCE_LIMIT: Duration = Duration::from_hours(26);
/// An apply that ends within this time of a save needs no copy of that one.
const COPY_DELAY: Duration = Duration::from_secs(2);
/// The least time between two copies of a state during one apply.
const COPY_INTERVAL: Duration = Duration::from_mins(1);

pub(super) struct Task<'a> {
    pub services: &'a Arc<RunServices>,
    pub object: Terraform,
    pub run: Run,
    pub payload: Option<Payload>,
    /// Whether the runner has had the job, which is never sent twice.
    pub is_delivered: bool,
    pub slot: Option<Ticket>,
    pub broken_fetches: usize,
    /// What the `beforeInit` steps have done to the source, once they have run.
    pub changes: Option<Spool>,
    /// When the run came to the gate, while that is shut.
    pub at_gate_since: Option<Instant>,
    pub guards: BoundGuards,
    pub handle: &'a RunHandle,
    /// This task's copy of the `Run`'s status.
    pub record: RunStatus,
    /// The position of the next event.
    pub position: u64,
    pub last_contact: Instant,
    /// When to write `record`, if it has changes that are only informational.
    pub save_due: Option<Instant>,
    pub has_new_lines: bool,
    /// When to ask for a copy of the state, if the apply has saved it.
    pub copy_due: Option<Instant>,
    pub last_copy: Option<Instant>,
    /// The engine's latest known trace.
    pub trace: Option<Trace>,
    /// Downloads that are being sent to the runner.
    pub supplies: JoinSet<()>,
    /// Held while a state is handed to the runner, so that it has one copy on disk at a time.
    pub handing: Arc<tokio::sync::Mutex<()>>,
}

/// Adds one to a gauge until it is dropped.
pub(super) struct Counted<'a>(&'a Gauge);

impl<'a> Counted<'a> {
    pub fn new(gauge: &'a Gauge) -> Self {
        gauge.inc();
        Self(gauge)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.dec();
    }
}

pub(super) async fn follow(
    services: Arc<RunServices>,
    run: Run,
    assignment: Assignment,
    handle: Arc<RunHandle>,
) {
    let Assignment { object, payload, guards } = assignment;
    let record = run.status.clone().unwrap_or_default();
    let mut task = Task {
        services: &services,
        object,
        run,
        payload,
        is_delivered: false,
        slot: None,
        broken_fetches: 0,
        changes: None,
        at_gate_since: None,
        guards,
        save_due: None,
        has_new_lines: false,
        copy_due: None,
        last_copy: None,
        handle: &handle,
        record,
        position: 0,
        trace: None,
        supplies: JoinSet::new(),
        handing: Arc::default(),
        last_contact: Instant::now(),
    };
    let is_claimed = task.is_claimed();
    let steps = task.record.review.clone().unwrap_or_default().steps;
    task.handle
        .progress
        .send_modify(|progress| (progress.may_have_applied, progress.steps) = (is_claimed, steps));
    let end = match task.run.spec.trigger {
        Trigger::BreakGlass => {
            let run = Box::new(task.run.clone());
            Box::pin(session::recorded(&services, &run, &handle, task.start_and_follow())).await
        }
        _ => task.start_and_follow().await,
    };
    let (trace, runner) = (task.trace.take(), task.record.runner.clone());
    task.publish(|progress| {
        progress.is_dead |= matches!(end, End::Finished(_)) && trace.is_some();
        (progress.trace, progress.runner) = (trace, runner);
        progress.journal.clone_from(&task.record.journal);
        (progress.end, progress.obstacle) = (Some(end), None);
    });
}

impl Task<'_> {
    async fn start_and_follow(&mut self) -> End {
        let (slot, runner) = match self.get_runner().await {
            Ok(given) => given,
            Err(end) => return end,
        };
        self.slot = Some(slot);
        let _active = Counted::new(&self.services.metrics.active);
        // On the heap, so that a task which only waits is small.
        Box::pin(self.follow_runner(runner)).await
    }

    async fn follow_runner(&mut self, runner: RunnerRecord) -> End {
        self.last_contact = Instant::now();
        let mut pause = FIRST_RETRY;
        loop {
            let runner = self.record.runner.as_ref().unwrap_or(&runner);
            let (why, serious) =
                match self.services.runners.locate(&self.object, &self.run, runner).await {
                    RunnerState::Ended(why, left) if self.has_reached_runner() => {
                        // The last reported trace may be of a command that has since released its
                        // lock.
                        let heard = self.trace.take().map(|trace| Trace { started: 0, ..trace });
                        left.iter().for_each(|trace| self.note_creations(trace));
                        self.trace = left.or(heard);
                        self.publish(|progress| progress.is_dead = true);
                        return lost(why);
                    }
                    RunnerState::Gone(why) if self.has_reached_runner() => return lost(why),
                    RunnerState::Gone(why) | RunnerState::Ended(why, _) => {
                        return failed(format!("The runner did not start: {why}"));
                    }
                    RunnerState::Unstartable => match self.launch().await {
                        Ok(None) => ("its pod is being replaced".to_owned(), false),
                        Ok(Some(why)) => {
                            return End::Failed(Problem::transient(Reason::OverQuota, why));
                        }
                        Err(end) => return end,
                    },
                    RunnerState::Pending { why, serious } => (why, serious),
                    RunnerState::Unscheduled(why) => (why, false),
                    RunnerState::At { address, name } => {
                        match self.connect_and_watch(address, &name).await {
                            Ok(end) => return end,
                            Err(why) => (why, true),
                        }
                    }
                };
            let (silence, progress) =
                (self.last_contact.elapsed(), self.handle.progress.borrow().clone());
            if progress.cancelling && !self.has_reached_runner() {
                return End::NotStarted;
            }
            let may_be_applying = progress.approved_for.is_some() || self.is_claimed();
            let limit = if may_be_applying {
                APPLY_SILENCE_LIMIT
            } else {
                self.services.settings.runner_creation_timeout
            };
            if silence > limit {
                return failed(format!(
                    "The runner did not answer within {}s: {why}",
                    limit.as_secs()
                ));
            }
            // It cannot be given up on, since it may be applying. But others need not wait for it.
            if may_be_applying && silence > self.services.settings.behaviour.idle_slot_limit {
                self.set_idle(true);
            }
            if silence > QUIET_PERIOD {
                let kind = if serious { Obstacle::Trouble } else { Obstacle::Delay };
                self.set_obstacle(Some(kind(format!("Waiting for the runner: {why}"))));
            }
            if self.save_due.is_some_and(|due| due <= Instant::now()) {
                self.save_news().await;
            }
            pause = (pause * 3 / 2).min(SLOWEST_RETRY).min(FIRST_RETRY + silence / 4);
            sleep(pause).await;
        }
    }

    /// Schedules a copy of the state. The apply's last save is copied when the run finishes.
    pub fn note_save(&mut self) {
        let earliest = self.last_copy.map(|last| last + COPY_INTERVAL);
        self.copy_due = self.copy_due.or(earliest.max(Some(Instant::now() + COPY_DELAY)));
    }

    pub fn ask_for_copy(&mut self) {
        (self.copy_due, self.last_copy) = (None, Some(Instant::now()));
        self.publish(|progress| progress.copy = CopyOfSave::Due);
    }

    pub fn set_idle(&mut self, is_idle: bool) {
        self.slot.iter_mut().for_each(|slot| slot.set_idle(is_idle));
    }

    fn has_reached_runner(&self) -> bool {
        self.record.runner.as_ref().is_some_and(|runner| runner.instance.is_some())
    }

    pub fn is_claimed(&self) -> bool {
        self.object
            .status
            .as_ref()
            .and_then(|status| status.active_run.as_ref())
            .is_some_and(|run| run.claim.is_some())
    }

    pub async fn unless_cancelled<T>(&self, wait: impl Future<Output = T>) -> Result<T, End> {
        let mut orders = self.handle.progress.subscribe();
        let cancelled = async { orders.wait_for(|progress| progress.cancelling).await.is_ok() };
        tokio::select! {
            value = wait => Ok(value),
            true = cancelled => Err(End::NotStarted),
        }
    }

    pub fn set_obstacle(&self, obstacle: Option<Obstacle>) {
        self.publish(|progress| progress.obstacle = obstacle);
    }

    /// Updates the run's `Progress`, and wakes the object if that changed anything.
    pub fn publish(&self, change: impl FnOnce(&mut Progress)) {
        let changed = self.handle.progress.send_if_modified(|progress| {
            let before = progress.clone();
            change(progress);
            *progress != before
        });
        if changed {
            self.services.waker.wake(&Key::of(&self.object));
        }
    }
}

pub(super) fn failed(message: String) -> End {
    End::Failed(Problem::transient(Reason::RunnerFailed, message))
}

pub(super) fn lost(why: String) -> End {
    End::Failed(Problem::transient(Reason::RunnerLost, format!("The runner is gone: {why}")))
}
