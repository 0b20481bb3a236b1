//! Following runs in the background, so that no pass waits for one.
//!
//! A run's task decides nothing. It starts or finds a run's runner, tells passes what it sees
//! through [`Progress`], and delivers the orders that passes leave there.

mod checks;
mod conversation;
mod job;
mod masking;
mod queue;
mod record;
mod runners;
mod task;

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use jiff::Timestamp;
use kube::ResourceExt;
use nigari_api::{Run, Terraform, names::BREAK_GLASS_HEARTBEAT, run::Trigger};
use nigari_kube_ext::{key::Key, scope::ClusterScope};
use nigari_protocol::{Artifact, client, client::Client};
use nigari_store::logs::Log;
use parking_lot::{Mutex, MutexGuard};
pub(crate) use queue::Queue;
pub use runners::TLS_ROOT;
pub(crate) use runners::{KEEP_LABEL, RUN_ANNOTATION, RUN_LABEL, Runners, remove_pod};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    downloads::Downloads,
    events::Announcer,
    guards::Guards,
    metrics::Metrics,
    model::{BoundGuards, Progress, RunInputs},
    settings::Settings,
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
    pub downloads: Downloads,
    pub queue: Queue,
    pub waker: Waker,
    pub metrics: Metrics,
    pub announcer: Arc<Announcer>,
    /// Lines that applies print, each with its object's UID.
    pub apply_log: tokio::sync::broadcast::Sender<(String, String)>,
}

/// A run to follow.
pub(crate) struct Assignment {
    pub object: Terraform,
    pub run: Run,
    /// `None` if the inputs that the run began with are no longer available.
    pub inputs: Option<RunInputs>,
    pub guards: BoundGuards,
}

/// What a run's task shares with passes.
#[derive(Default)]
struct RunHandle {
    /// The UID of the run's object.
    owner: Option<String>,
    progress: watch::Sender<Progress>,
    client: Mutex<Option<(Client, String)>>,
    outputs: OnceLock<Vec<u8>>,
    unwritten_state: OnceLock<Vec<u8>>,
    log: Mutex<Log>,
    /// A session's latest heartbeat, and when it was first seen.
    heartbeat: Mutex<Option<(Option<String>, Timestamp)>>,
}

impl RunHandle {
    /// The latest connection, and the id of the run on it.
    fn connection(&self) -> MutexGuard<'_, Option<(Client, String)>> {
        self.client.lock()
    }
}

type RunTask = (Arc<RunHandle>, AbortOnDropHandle<()>);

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

    pub fn follow(&self, assignment: Assignment) {
        let mut by_run = self.by_run.lock();
        by_run.entry(Key::of(&assignment.run)).or_insert_with(|| {
            let handle = Arc::new(RunHandle {
                owner: assignment.object.metadata.uid.clone(),
                ..RunHandle::default()
            });
            (
                handle.clone(),
                AbortOnDropHandle::new(tokio::spawn(task::follow(
                    self.services.clone(),
                    assignment,
                    handle,
                ))),
            )
        });
        self.count.send_replace(by_run.len());
    }

    pub fn progress(&self, run: &Key) -> Option<Progress> {
        Some(self.handle(run)?.progress.borrow().clone())
    }

    pub fn cancel(&self, run: &Key) {
        self.order(run, |progress| progress.cancelling = true);
    }

    pub fn open_gate(&self, run: &Key, instance: &str) {
        self.order(run, |progress| progress.approved_for = Some(instance.to_owned()));
    }

    /// What `output -json` printed, once the run has succeeded.
    pub fn outputs(&self, run: &Key) -> Option<Vec<u8>> {
        self.handle(run)?.outputs.get().cloned()
    }

    pub fn unwritten_state(&self, run: &Key) -> Option<Vec<u8>> {
        self.handle(run)?.unwritten_state.get().cloned()
    }

    /// The name of a run of this object that has a task, and is not the active one.
    pub fn left_over(&self, object: &Terraform, active: Option<&str>) -> Option<String> {
        let by_run = self.by_run.lock();
        let mut own = by_run.iter().filter(|(_, (handle, _))| handle.owner == object.metadata.uid);
        own.find(|(run, _)| Some(run.name.as_str()) != active).map(|(run, _)| run.name.clone())
    }

    pub fn log(&self, run: &Key) -> Option<String> {
        Some(self.handle(run)?.log.lock().text())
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

    pub async fn fetch(&self, run: &Key, artifact: Artifact) -> Result<Vec<u8>, client::Error> {
        let connection = self.handle(run).and_then(|handle| handle.connection().clone());
        let (client, id) =
            connection.ok_or_else(|| client::Error::Broken("there is none".to_owned()))?;
        client.fetch(&id, artifact).await
    }

    /// Stops the run's task, and tells the runner that its result is stored. Returns whether the
    /// runner confirmed that.
    pub async fn stop_and_acknowledge(&self, run: &Key, keep_runner: bool) -> bool {
        let Some((handle, task)) = self.by_run.lock().remove(run) else { return false };
        task.abort();
        let _ = task.await;
        let connection = handle.connection().take();
        let heard = match connection {
            Some((client, id)) => client.acknowledge(&id, keep_runner).await.is_ok(),
            None => false,
        };
        self.count.send_replace(self.by_run.lock().len());
        heard
    }

    /// Stops the tasks of one object's runs, and leaves their runners running.
    pub fn abandon(&self, owner: Option<&String>) {
        let mut by_run = self.by_run.lock();
        by_run.retain(|_, (handle, _)| handle.owner.as_ref() != owner);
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
        self.by_run.lock().get(run).map(|(handle, _)| handle.clone())
    }
}
