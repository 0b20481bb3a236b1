//! A run's task: waits for a slot, gets a runner, and follows it until the run ends.

use std::{
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use nigari_api::{
    Reason, Run, Terraform,
    run::{Phase, RunStatus, RunnerRecord},
};
use nigari_kube_ext::{
    events::{EventKind, Notice},
    key::Key,
    problem::Problem,
};
use nigari_protocol::Trace;
use nigari_tofu::redact::Redactor;
use prometheus_client::metrics::gauge::Gauge;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

use super::{
    Assignment, RunHandle, RunServices, masking,
    queue::Ticket,
    runners::{Launch, RunnerState},
};
use crate::model::{BoundGuards, End, Obstacle, Progress, RunInputs};

const FIRST_RETRY: Duration = Duration::from_millis(10);
const SLOWEST_RETRY: Duration = Duration::from_secs(1);
/// A starting runner refuses connections for a moment, so nothing is reported for this long.
const QUIET_PERIOD: Duration = Duration::from_secs(4);
/// A silent runner may still be applying. After this long, its own time limits have stopped it.
const APPLY_SILENCE_LIMIT: Duration = Duration::from_hours(26);

pub(super) struct Task<'a> {
    pub services: &'a Arc<RunServices>,
    pub object: Terraform,
    pub run: Run,
    pub inputs: Option<RunInputs>,
    pub redactor: Redactor,
    pub guards: BoundGuards,
    pub handle: &'a RunHandle,
    /// This task's copy of the `Run`'s status.
    pub record: RunStatus,
    /// The position of the next event.
    pub position: u64,
    pub last_contact: Instant,
    /// When to copy the end of the log into the `Run`, if it has new lines.
    pub tail_due: Option<Instant>,
    /// The engine's latest known trace.
    pub trace: Option<Trace>,
    /// Downloads that are being sent to the runner.
    pub supplies: JoinSet<()>,
}

/// Adds one to a gauge until it is dropped.
struct Counted<'a>(&'a Gauge);

impl<'a> Counted<'a> {
    fn new(gauge: &'a Gauge) -> Self {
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
    assignment: Assignment,
    handle: Arc<RunHandle>,
) {
    let Assignment { object, run, inputs, guards } = assignment;
    let record = run.status.clone().unwrap_or_default();
    let mut task = Task {
        services: &services,
        redactor: inputs.as_ref().map(masking::redactor).unwrap_or_default(),
        object,
        run,
        inputs,
        guards,
        tail_due: None,
        handle: &handle,
        record,
        position: 0,
        trace: None,
        supplies: JoinSet::new(),
        last_contact: Instant::now(),
    };
    let is_claimed = task.is_claimed();
    task.handle.progress.send_modify(|progress| progress.may_have_applied = is_claimed);
    let end = match task.get_runner().await {
        Ok((_slot, runner)) => {
            let _active = Counted::new(&services.metrics.active);
            task.follow_runner(runner).await
        }
        Err(end) => end,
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
    /// A runner that an earlier manager started is followed at once, with or without a free slot.
    async fn get_runner(&mut self) -> Result<(Ticket, RunnerRecord), End> {
        if let Some(runner) = self.record.runner.clone() {
            return Ok((self.services.queue.admit(&Key::of(&self.run).namespace), runner));
        }
        if self.inputs.is_none() {
            return Err(End::NotStarted);
        }
        let _queued = Counted::new(&self.services.metrics.queued);
        self.enter(Phase::Queued, Timestamp::now());
        let mut has_announced_quota = false;
        loop {
            let slot = self.wait_for_slot().await?;
            let launching = Timestamp::now();
            self.catch_up().await.map_err(End::Failed)?;
            if let Some(runner) = self.record.runner.clone() {
                return Ok((slot, runner));
            }
            match self
                .services
                .runners
                .launch(&self.object, &self.run)
                .await
                .map_err(End::Failed)?
            {
                Launch::Started(runner) => {
                    self.record.runner = Some(runner.clone());
                    self.enter(Phase::Starting, launching);
                    self.set_obstacle(None);
                    self.save_or_log().await;
                    return Ok((slot, runner));
                }
                // The slot is given back, so that one namespace's quota holds up no other.
                Launch::OverQuota(why) => {
                    drop(slot);
                    let Some((delay, jitter)) = self.services.settings.behaviour.quota_retry else {
                        return Err(End::Failed(Problem::transient(Reason::OverQuota, why)));
                    };
                    let message = format!("Queued: {why}");
                    if !std::mem::replace(&mut has_announced_quota, true) {
                        let notice = Notice {
                            kind: EventKind::Warning,
                            reason: Reason::OverQuota,
                            message: message.clone(),
                        };
                        self.services.announcer.announce(&self.object, &notice).await;
                    }
                    self.set_obstacle(Some(Obstacle::Delay(message)));
                    let chance = RandomState::new().hash_one(()) as f64 / u64::MAX as f64;
                    self.unless_cancelled(sleep(delay.mul_f64(1.0 + jitter * chance))).await?;
                }
            }
        }
    }

    async fn wait_for_slot(&mut self) -> Result<Ticket, End> {
        let namespace = Key::of(&self.run).namespace;
        let ticket = self.services.queue.join(&namespace, self.run.spec.trigger);
        if let Some(obstacle) = ticket.obstacle() {
            self.set_obstacle(Some(Obstacle::Delay(format!("Queued: {obstacle}"))));
            self.save_or_log().await;
            self.unless_cancelled(ticket.called()).await?;
        }
        Ok(ticket)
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
                    RunnerState::Pending { why, serious } => (why, serious),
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
            if silence > QUIET_PERIOD {
                let kind = if serious { Obstacle::Trouble } else { Obstacle::Delay };
                self.set_obstacle(Some(kind(format!("Waiting for the runner: {why}"))));
            }
            pause = (pause * 3 / 2).min(SLOWEST_RETRY).min(FIRST_RETRY + silence / 4);
            sleep(pause).await;
        }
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
