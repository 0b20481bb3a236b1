//! Following runs in the background, so that no pass waits for one.
//!
//! A run's task decides nothing. It starts or finds a run's runner, tells passes what it sees
//! through [`Progress`], and delivers the orders that passes leave there.

mod checks;
mod conversation;
mod handing;
mod job;
mod masking;
mod queue;
mod record;
mod runners;
mod session;
mod steps;
mod task;
mod terragrunt;
mod waiting;
mod whole_log;

use std::{collections::HashMap, sync::Arc, time::SystemTime};

use jiff::Timestamp;
use kube::ResourceExt;
use nigari_api::{
    Reason, Run, Terraform,
    names::BREAK_GLASS_HEARTBEAT,
    run::{PhaseStart, Trigger},
};
use nigari_base::spool::Spool;
use nigari_kube_ext::{key::Key, problem::Problem, scope::ClusterScope};
use nigari_protocol::{Artifact, client::Client};
use nigari_store::logs::Log;
use parking_lot::{Mutex, MutexGuard};
pub(crate) use queue::Queue;
pub use runners::TLS_ROOT;
pub(crate) use runners::{KEEP_LABEL, RUN_ANNOTATION, RUN_LABEL, Runners, remove_pod};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use self::{job::Payload, whole_log::WholeLog};
use crate::{
    downloads::Downloads,
    events::Announcer,
    guards::Guards,
    heavy::HeavyWork,
    keeper::Keeper,
    metrics::Metrics,
    model::{BoundGuards, CopyOfSave, Progress, RunInputs, SourceFiles, is_read_only},
    settings::Settings,
    traces::Traces,
    trust::Trust,
    wake::Waker,
};

/// What the tasks of all runs work with.
pub(crate) struct RunServices {
    pub cluster: ClusterScope,
    pub settings: Arc<Settings>,
    pub trust: Arc<Trust>,
    pub runners: Arc<Runners>,
    pub guards: Arc<Guards>,
    pub downloads: Arc<Downloads>,
    pub sources: nigari_source::Sources,
    pub traces: Option<Traces>,
    pub queue: Queue,
    pub heavy: HeavyWork,
    pub keeper: Arc<Keeper>,
    pub recordings: Arc<nigari_recordings::RecordingStore>,
    pub waker: Waker,
    pub metrics: Metrics,
    pub announcer: Arc<Announcer>,
    /// Lines that applies print, each with its object's UID.
    pub apply_log: tokio::sync::broadcast::Sender<(String, String)>,
}

/// What a pass gives a run's task to work from.
struct Assignment {
    object: Terraform,
    /// `None` if the inputs that the run began with are no longer available.
    payload: Option<Payload>,
    guards: BoundGuards,
}

/// What a run's task shares with passes.
#[derive(Default)]
struct RunHandle {
    /// The UID of the run's object.
    owner: Option<String>,
    /// The `Run`, without its status.
    run: Option<Run>,
    phases: Mutex<Vec<PhaseStart>>,
    /// When its revision was fetched.
    source_at: Option<SystemTime>,
    progress: watch::Sender<Progress>,
    client: Mutex<Option<(Client, String)>>,
    /// Where a pass leaves what `Progress::awaits_inputs` asks for.
    assignment: Mutex<Option<Assignment>>,
    /// What has been fetched from the runner, or why that failed.
    artifacts: Mutex<HashMap<Artifact, Result<Spool, Problem>>>,
    /// Whether the runner has confirmed its dismissal, once that is known.
    is_acknowledged: watch::Sender<Option<bool>>,
    log: Mutex<Log>,
    /// Only where there is an archive.
    whole_log: Option<Mutex<WholeLog>>,
    /// A session's latest heartbeat, and when it was first seen.
    heartbeat: Mutex<Option<(Option<String>, Timestamp)>>,
}

impl RunHandle {
    /// The latest connection, and the id of the run on it.
    fn connection(&self) -> MutexGuard<'_, Option<(Client, String)>> {
        self.client.lock()
    }
}

struct RunTask {
    handle: Arc<RunHandle>,
    object: Key,
    /// Follows the run, or after `is_dismissed` tells its runner to go.
    work: AbortOnDropHandle<()>,
    is_dismissed: bool,
}

/// The task of every run that this manager follows, by the key of its `Run`.
pub(crate) struct RunTasks {
    by_run: Mutex<HashMap<Key, RunTask>>,
    count: watch::Sender<usize>,
    services: Arc<RunServices>,
}

impl RunTasks {
    pub fn new(services: RunServices) -> Self {
        Self {
            by_run: Mutex::default(),
            count: watch::Sender::new(0),
            services: Arc::new(services),
        }
    }

    /// Starts the run's task, or gives it its inputs again after it has waited.
    pub fn follow(
        &self,
        object: &Terraform,
        mut run: Run,
        inputs: Option<&RunInputs>,
        guards: BoundGuards,
    ) -> Result<(), Problem> {
        let mut object = object.clone();
        if is_read_only(&object.spec, &run.spec) {
            object.spec = object.spec.for_planning();
        }
        let object = &object;
        let payload = inputs.map(|inputs| Payload::new(&self.services, object, &run, inputs));
        let unwritable = Problem::of(Reason::RunnerFailed, "write a temporary file");
        let payload = payload.transpose().map_err(unwritable)?;
        let assignment = Assignment { object: object.clone(), payload, guards };
        let (mut by_run, key) = (self.by_run.lock(), Key::of(&run));
        if let Some(RunTask { handle, .. }) = by_run.get(&key) {
            handle.progress.send_if_modified(|progress| {
                *handle.assignment.lock() = progress.awaits_inputs.then_some(assignment);
                std::mem::take(&mut progress.awaits_inputs)
            });
            return Ok(());
        }
        let whole_log = self.services.keeper.archiver.as_ref().map(|_| Mutex::default());
        run.metadata.managed_fields = None;
        let handle = Arc::new(RunHandle {
            owner: object.uid(),
            run: Some(Run { status: None, ..run.clone() }),
            source_at: inputs.and_then(|it| match &it.source {
                SourceFiles::Fetched { snapshot, .. } => Some(snapshot.arrived_at),
                SourceFiles::Stored(_) => None,
            }),
            whole_log,
            ..RunHandle::default()
        });
        let work = task::follow(self.services.clone(), run, assignment, handle.clone());
        let work = AbortOnDropHandle::new(tokio::spawn(work));
        by_run.insert(key, RunTask { handle, object: Key::of(object), work, is_dismissed: false });
        self.count.send_replace(by_run.len());
        Ok(())
    }

    pub fn progress(&self, run: &Key) -> Option<Progress> {
        Some(self.handle(run)?.progress.borrow().clone())
    }

    /// The `Run` of a task, without its status.
    pub fn run(&self, run: &Key) -> Option<Run> {
        self.handle(run)?.run.clone()
    }

    pub fn phases(&self, run: &Key) -> Vec<PhaseStart> {
        self.handle(run).map(|handle| handle.phases.lock().clone()).unwrap_or_default()
    }

    pub fn source_at(&self, run: &Key) -> Option<SystemTime> {
        self.handle(run)?.source_at
    }

    pub fn traces(&self) -> Option<&Traces> {
        self.services.traces.as_ref()
    }

    pub fn note_failed_claim(&self, run: &Key, problem: &Problem) {
        self.order(run, |progress| progress.failed_claim = Some(problem.clone()));
    }

    pub fn note_copy(&self, run: &Key, has_worked: bool) {
        let copy = if has_worked { CopyOfSave::NotDue } else { CopyOfSave::Failed };
        self.order(run, |progress| progress.copy = copy);
    }

    /// Starts and removes the pools' runners. It never ends.
    pub async fn keep_pools(&self) {
        let RunServices { runners, queue, metrics, .. } = &*self.services;
        runners.keep_pools(queue, &metrics.spares).await;
    }

    pub fn cancel(&self, run: &Key) {
        self.order(run, |progress| progress.cancelling = true);
    }

    pub fn open_gate(&self, run: &Key, instance: &str) {
        self.order(run, |progress| progress.approved_for = Some(instance.to_owned()));
    }

    pub fn collect(&self, run: &Key, artifacts: Vec<Artifact>) {
        self.order(run, |progress| progress.collect = artifacts);
    }

    /// `None` if the run's task has not fetched it.
    pub fn artifact(&self, run: &Key, artifact: Artifact) -> Option<Result<Spool, Problem>> {
        self.handle(run)?.artifacts.lock().get(&artifact).cloned()
    }

    /// A form of the plan that an earlier step has had fetched.
    pub fn collected(&self, run: &Key, artifact: Artifact) -> Result<Spool, Problem> {
        let missing = || Problem::transient(Reason::StorageFailed, "The plan has not been fetched");
        self.artifact(run, artifact).ok_or_else(missing)?
    }

    /// The name of a run of this object that has a task, and is not the active one.
    pub fn left_over(&self, object: &Terraform, active: Option<&str>) -> Option<String> {
        let by_run = self.by_run.lock();
        let mut own = by_run.iter().filter(|(_, task)| task.handle.owner == object.metadata.uid);
        own.find(|(run, _)| Some(run.name.as_str()) != active).map(|(run, _)| run.name.clone())
    }

    pub fn log(&self, run: &Key) -> Option<String> {
        Some(self.handle(run)?.log.lock().text())
    }

    pub fn whole_log(&self, run: &Key) -> Option<Spool> {
        Some(self.handle(run)?.whole_log.as_ref()?.lock().finish())
    }

    /// Notes when the heartbeat of the object's break-glass session changes, by our own clock.
    pub fn note_heartbeat(&self, object: &Terraform) {
        let active = object.status.as_ref().and_then(|status| status.active_run.as_ref());
        let session = active.filter(|run| run.spec.trigger == Trigger::BreakGlass);
        if let Some(handle) =
            session.and_then(|run| self.handle(&Key::of(object).sibling(&run.name)))
        {
            let heartbeat = object.annotations().get(BREAK_GLASS_HEARTBEAT);
            let mut latest = handle.heartbeat.lock();
            latest.take_if(|(earlier, _)| earlier.as_ref() != heartbeat);
            latest.get_or_insert_with(|| (heartbeat.cloned(), Timestamp::now()));
        }
    }

    pub fn heartbeat_at(&self, run: &Key) -> Option<Timestamp> {
        Some(self.handle(run)?.heartbeat.lock().as_ref()?.1)
    }

    /// Stops the run's task, and tells its runner in the background that the result is stored.
    ///
    /// `None` until that has ended, which wakes the object. The next call forgets the run, and
    /// returns whether the runner has confirmed.
    pub fn dismiss(&self, run: &Key, keep_runner: bool) -> Option<bool> {
        let mut by_run = self.by_run.lock();
        let Some(task) = by_run.get_mut(run) else { return Some(false) };
        if !std::mem::replace(&mut task.is_dismissed, true) {
            task.work.abort();
            let (handle, object) = (task.handle.clone(), task.object.clone());
            let Some((client, id)) = handle.connection().take() else {
                by_run.remove(run);
                self.count.send_replace(by_run.len());
                return Some(false);
            };
            let waker = self.services.waker.clone();
            task.work = AbortOnDropHandle::new(tokio::spawn(async move {
                let answer = client.acknowledge(&id, keep_runner).await;
                handle.is_acknowledged.send_replace(Some(answer.is_ok()));
                waker.wake(&object);
            }));
        }
        let is_acknowledged = (*task.handle.is_acknowledged.borrow())?;
        by_run.remove(run);
        self.count.send_replace(by_run.len());
        Some(is_acknowledged)
    }

    /// Waits for the end of a dismissal. Returns false if none is under way.
    pub async fn until_dismissed(&self, run: &Key) -> bool {
        let answer = self
            .by_run
            .lock()
            .get(run)
            .filter(|task| task.is_dismissed)
            .map(|task| task.handle.is_acknowledged.subscribe());
        let Some(mut answer) = answer else { return false };
        answer.wait_for(Option::is_some).await.is_ok()
    }

    /// Stops the tasks of one object's runs, and leaves their runners running.
    pub fn abandon(&self, owner: Option<&String>) {
        let mut by_run = self.by_run.lock();
        by_run.retain(|_, task| task.handle.owner.as_ref() != owner);
        self.count.send_replace(by_run.len());
    }

    /// The same for every run in a namespace that has gone to another replica.
    pub fn abandon_unserved(&self) {
        let (mut by_run, shard) = (self.by_run.lock(), &self.services.settings.behaviour.shard);
        by_run.retain(|run, _| shard.serves(&run.namespace));
        self.count.send_replace(by_run.len());
    }

    /// Stops every run's task, and leaves the runners running.
    pub fn abandon_all(&self) {
        self.by_run.lock().clear();
        self.count.send_replace(0);
    }

    pub async fn none_left(&self) {
        let _ = self.count.subscribe().wait_for(|count| *count == 0).await;
    }

    fn order(&self, run: &Key, order: impl FnOnce(&mut Progress)) {
        if let Some(handle) = self.handle(run) {
            handle.progress.send_modify(order);
        }
    }

    fn handle(&self, run: &Key) -> Option<Arc<RunHandle>> {
        self.by_run.lock().get(run).map(|task| task.handle.clone())
    }
}
