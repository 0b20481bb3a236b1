//! Following runs in the background, so that no pass waits for one.
//!
//! An attendant decides nothing. It starts or finds a run's runner, tells passes what it sees
//! through [`Progress`], and delivers the orders that passes leave there.

mod conversation;
mod egress;
mod health;
mod job;
mod masking;
mod queue;
mod record;
mod task;
mod webhooks;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
};

pub use egress::http_client;
use jiff::Timestamp;
use nigari_api::{
    Run, Terraform,
    run::{Creation, RunnerRecord},
};
use nigari_runner::{
    client::{self, Client},
    protocol::{Artifact, Finished, Gate, Trace},
};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use self::queue::Queue;
use crate::{
    Settings,
    context::{Context, Key},
    guards::{Guarding, Verdict},
    logs::Log,
    observe::Material,
    problem::Problem,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Progress {
    pub hindrance: Option<Hindrance>,
    /// The runner process that holds the run.
    pub instance: Option<String>,
    pub gate: Option<Gate>,
    /// On the plan that this run has made. It is set with `gate`.
    pub verdict: Verdict,
    pub end: Option<End>,
    /// Whether the run was claimed before this attendant came, which may have opened its gate.
    pub may_have_applied: bool,
    /// Whether a break-glass session is open.
    pub in_session: bool,
    /// What the engine was doing when the run ended, as far as that is known.
    pub trace: Option<Trace>,
    /// The latest creates that it was heard to begin.
    pub journal: Vec<Creation>,
    /// Whether that engine is proven to have ended. One whose runner is merely gone may be at work.
    pub is_dead: bool,
    pub runner: Option<RunnerRecord>,
    /// The result of the health checks, if any ran.
    pub health: Option<Result<(), Problem>>,
    /// Order: interrupt the run.
    pub cancelling: bool,
    /// Order: open the gate, if the runner is this process.
    pub approved_for: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Hindrance {
    /// Waiting for its turn, or for a slow start. Neither is a failure.
    Delay(String),
    Quota(String),
    Trouble(String),
}

#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "there is one for each run")]
pub(crate) enum End {
    Finished(Finished),
    /// The runner could not be started, or is gone.
    Failed(Problem),
    /// The stored plan is missing or was altered.
    PlanUnusable(String),
    /// The runner never got the run, and will not.
    NotStarted,
}

/// A run to attend.
pub(crate) struct Assignment {
    pub object: Terraform,
    pub run: Run,
    /// Absent if the run's inputs are no longer to be had.
    pub material: Option<Material>,
    pub guarding: Guarding,
}

/// What an attendant shares with passes.
#[derive(Default)]
struct Desk {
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

impl Desk {
    /// The latest connection, and the id of the run on it.
    fn connection(&self) -> MutexGuard<'_, Option<(Client, String)>> {
        self.client.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

type Attendant = (Arc<Desk>, AbortOnDropHandle<()>);

/// Every attendant, by the key of its `Run`.
pub(crate) struct Attendants {
    by_run: Mutex<HashMap<Key, Attendant>>,
    count: watch::Sender<usize>,
    queue: Queue,
}

impl Attendants {
    pub fn new(settings: &Settings) -> Self {
        Self {
            by_run: Mutex::default(),
            count: watch::Sender::new(0),
            queue: Queue::new(settings.concurrent_runs, settings.behaviour.runs_per_namespace),
        }
    }

    pub fn attend(&self, context: &Arc<Context>, assignment: Assignment) {
        let mut by_run = self.by_run();
        by_run.entry(Key::of(&assignment.run)).or_insert_with(|| {
            let desk =
                Arc::new(Desk { owner: assignment.object.metadata.uid.clone(), ..Desk::default() });
            (
                desk.clone(),
                AbortOnDropHandle::new(tokio::spawn(task::attend(
                    context.clone(),
                    assignment,
                    desk,
                ))),
            )
        });
        self.count.send_replace(by_run.len());
    }

    pub fn progress(&self, run: &Key) -> Option<Progress> {
        Some(self.desk(run)?.progress.borrow().clone())
    }

    pub fn cancel(&self, run: &Key) {
        self.order(run, |progress| progress.cancelling = true);
    }

    pub fn open_gate(&self, run: &Key, instance: &str) {
        self.order(run, |progress| progress.approved_for = Some(instance.to_owned()));
    }

    /// What `output -json` printed, once the run has succeeded.
    pub fn outputs(&self, run: &Key) -> Option<Vec<u8>> {
        self.desk(run)?.outputs.get().cloned()
    }

    pub fn unwritten_state(&self, run: &Key) -> Option<Vec<u8>> {
        self.desk(run)?.unwritten_state.get().cloned()
    }

    /// The name of a run of this object that is attended, and is not the active one.
    pub fn left_over(&self, object: &Terraform, active: Option<&str>) -> Option<String> {
        let by_run = self.by_run();
        let mut own = by_run.iter().filter(|(_, (desk, _))| desk.owner == object.metadata.uid);
        own.find(|(run, _)| Some(run.name.as_str()) != active).map(|(run, _)| run.name.clone())
    }

    pub fn log(&self, run: &Key) -> Option<String> {
        Some(self.desk(run)?.log.lock().unwrap_or_else(PoisonError::into_inner).text())
    }

    /// When a session's heartbeat last changed. Only this manager's clock counts.
    pub fn hear(&self, run: &Key, heartbeat: Option<&String>) -> Option<Timestamp> {
        let desk = self.desk(run)?;
        let mut latest = desk.heartbeat.lock().unwrap_or_else(PoisonError::into_inner);
        latest.take_if(|(earlier, _)| earlier.as_ref() != heartbeat);
        Some(latest.get_or_insert_with(|| (heartbeat.cloned(), Timestamp::now())).1)
    }

    pub async fn fetch(&self, run: &Key, artifact: Artifact) -> Result<Vec<u8>, client::Error> {
        let connection = self.desk(run).and_then(|desk| desk.connection().clone());
        let (client, id) =
            connection.ok_or_else(|| client::Error::Broken("there is none".to_owned()))?;
        client.fetch(&id, artifact).await
    }

    /// Stops attending, and tells the runner that its result is stored. Returns whether it heard.
    pub async fn dismiss(&self, run: &Key, keep_runner: bool) -> bool {
        let Some((desk, task)) = self.by_run().remove(run) else { return false };
        task.abort();
        let _ = task.await;
        let connection = desk.connection().take();
        let heard = match connection {
            Some((client, id)) => client.acknowledge(&id, keep_runner).await.is_ok(),
            None => false,
        };
        self.count.send_replace(self.by_run().len());
        heard
    }

    /// Stops attending one object's runs, and leaves their runners at work.
    pub fn abandon(&self, owner: Option<&String>) {
        let mut by_run = self.by_run();
        by_run.retain(|_, (desk, _)| desk.owner.as_ref() != owner);
        self.count.send_replace(by_run.len());
    }

    /// Stops attending every run, and leaves the runners at work.
    pub fn abandon_all(&self) {
        self.by_run().clear();
        self.count.send_replace(0);
    }

    pub async fn none_left(&self) {
        let _ = self.count.subscribe().wait_for(|count| *count == 0).await;
    }

    fn order(&self, run: &Key, order: impl FnOnce(&mut Progress)) {
        if let Some(desk) = self.desk(run) {
            desk.progress.send_modify(order);
        }
    }

    fn desk(&self, run: &Key) -> Option<Arc<Desk>> {
        self.by_run().get(run).map(|(desk, _)| desk.clone())
    }

    fn by_run(&self) -> MutexGuard<'_, HashMap<Key, Attendant>> {
        self.by_run.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
