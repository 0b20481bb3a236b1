//! The protocol's calls.

use std::{
    fs::File,
    io,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures::{StreamExt, stream, stream::BoxStream};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming};

use super::{Run, Upload, upload::receive_supplied};
use crate::{
    CHUNK_BYTES, PROTOCOL_VERSION,
    protocol::{
        self, Artifact, Cause, Chunk, Empty, Event, Job, StartPart, SupplyPart,
        runner_server::Runner, start_part::Part,
    },
    work,
};

type Answer<T> = Result<Response<T>, Status>;

pub(super) struct Service {
    instance: String,
    engine: Option<PathBuf>,
    trace_file: Option<Arc<File>>,
    slot: Mutex<Slot>,
    dismissed: CancellationToken,
}

struct Slot {
    run: Option<Arc<Run>>,
    owner: Option<String>,
    /// A late repeat of its Start must not run it again.
    acknowledged: Option<String>,
    stopping: bool,
    last_active: Instant,
}

impl Service {
    pub fn new(engine: Option<PathBuf>, trace_file: Option<File>) -> io::Result<Self> {
        let slot = Slot {
            run: None,
            owner: None,
            acknowledged: None,
            stopping: false,
            last_active: Instant::now(),
        };
        Ok(Self {
            instance: crate::random_hex(16)?,
            engine,
            trace_file: trace_file.map(Arc::new),
            slot: Mutex::new(slot),
            dismissed: CancellationToken::new(),
        })
    }

    /// Resolves when the manager has no more use for this runner.
    pub async fn dismissed(&self) {
        self.dismissed.cancelled().await;
    }

    /// Resolves when neither a call nor the engine has been active for `limit`.
    pub async fn idle_for(&self, limit: Duration) {
        loop {
            sleep(limit / 10).await;
            let mut slot = self.slot();
            let is_at_work = |run: &Arc<Run>| !run.is_at_gate() && !run.is_finished();
            if slot.run.as_ref().is_some_and(is_at_work) || slot.has_unwritten_state() {
                slot.last_active = Instant::now();
            } else if slot.last_active.elapsed() >= limit {
                return;
            }
        }
    }

    pub fn has_unwritten_state(&self) -> bool {
        self.slot().has_unwritten_state()
    }

    /// Refuses new runs and stops the present one. Returns whether a result awaits collection.
    pub async fn wind_down(&self) -> bool {
        let run = {
            let mut slot = self.slot();
            slot.stopping = true;
            slot.run.clone()
        };
        let Some(run) = run else { return false };
        run.stop().await;
        true
    }

    fn slot(&self) -> MutexGuard<'_, Slot> {
        self.slot.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn contacted(&self) -> MutexGuard<'_, Slot> {
        let mut slot = self.slot();
        slot.last_active = Instant::now();
        slot
    }

    fn run(&self, id: &str) -> Result<Arc<Run>, Status> {
        let run = self.contacted().run.clone().filter(|run| run.id == id);
        run.ok_or_else(|| Status::not_found(format!("it does not hold run {id}")))
    }
}

impl Slot {
    /// Whether the only copy of a state would go with this runner.
    fn has_unwritten_state(&self) -> bool {
        self.run.as_ref().is_some_and(|run| run.unwritten_state.get().is_some())
    }

    /// Whether `job` is new and may start.
    fn admits(&self, job: &Job) -> Result<bool, Status> {
        if self.owner.as_ref().is_some_and(|owner| *owner != job.owner) {
            return Err(Status::failed_precondition("it has served another object"));
        }
        match &self.run {
            Some(run) if run.id == job.run_id => Ok(false),
            Some(run) => Err(Status::failed_precondition(format!("it still holds run {}", run.id))),
            None if self.acknowledged.as_ref() == Some(&job.run_id) => Ok(false),
            None if self.stopping => Err(Status::failed_precondition("it is shutting down")),
            None => Ok(true),
        }
    }
}

#[tonic::async_trait]
impl Runner for Service {
    type WatchStream = BoxStream<'static, Result<Event, Status>>;
    type FetchStream = BoxStream<'static, Result<Chunk, Status>>;

    async fn describe(&self, _: Request<Empty>) -> Answer<protocol::Description> {
        let run_id = self.contacted().run.as_ref().map(|run| run.id.clone()).unwrap_or_default();
        Ok(Response::new(protocol::Description {
            protocol: PROTOCOL_VERSION,
            instance: self.instance.clone(),
            run_id,
        }))
    }

    async fn start(&self, request: Request<Streaming<StartPart>>) -> Answer<Empty> {
        let mut parts = request.into_inner();
        let Some(StartPart { part: Some(Part::Job(job)) }) = parts.message().await? else {
            return Err(Status::invalid_argument("the job must come first"));
        };
        let upload = Upload::receive(parts).await?;
        let mut slot = self.contacted();
        if slot.admits(&job)? {
            let mut run = Run::new(job.run_id.clone());
            run.is_quiet = job.has_switch("DISABLE_TF_LOGS");
            run.trace_file.clone_from(&self.trace_file);
            let run = Arc::new(run);
            slot.run = Some(run.clone());
            slot.owner = Some(job.owner.clone());
            tokio::spawn(work::execute(run, job, upload, self.engine.clone()));
        }
        Ok(Response::new(Empty {}))
    }

    async fn watch(&self, request: Request<protocol::WatchRequest>) -> Answer<Self::WatchStream> {
        let request = request.into_inner();
        Ok(Response::new(self.run(&request.run_id)?.events(request.from as usize).map(Ok).boxed()))
    }

    async fn fetch(&self, request: Request<protocol::FetchRequest>) -> Answer<Self::FetchStream> {
        let request = request.into_inner();
        let run = self.run(&request.run_id)?;
        let bytes = match (request.artifact(), run.workbench.get(), run.outputs.get()) {
            (Artifact::Outputs, _, Some(outputs)) => outputs.clone(),
            (Artifact::UnwrittenState, ..) => run
                .unwritten_state
                .get()
                .cloned()
                .ok_or(Status::failed_precondition("it has no such state"))?,
            (form, Some(workbench), _)
                if !matches!(form, Artifact::Outputs | Artifact::Unspecified)
                    && (run.is_at_gate() || (run.is_finished() && form != Artifact::Plan)) =>
            {
                workbench.plan_as(&run, form).await.map_err(|failure| match failure.cause() {
                    Cause::Invalid => Status::out_of_range(failure.message),
                    _ => Status::failed_precondition(failure.message),
                })?
            }
            _ => return Err(Status::failed_precondition("the run has no such artifact now")),
        };
        let chunks = (0..bytes.len()).step_by(CHUNK_BYTES).map(move |start| {
            Ok(Chunk { data: bytes[start..bytes.len().min(start + CHUNK_BYTES)].into() })
        });
        Ok(Response::new(stream::iter(chunks).boxed()))
    }

    async fn supply(&self, request: Request<Streaming<SupplyPart>>) -> Answer<Empty> {
        let mut parts = request.into_inner();
        let first = parts.message().await?.ok_or(Status::invalid_argument("expected a part"))?;
        let (run, position) = (self.run(&first.run_id)?, first.position as usize);
        match receive_supplied(first, parts).await {
            Ok(supplied) => run.supply(position, supplied),
            // After a broken connection, the manager supplies it again.
            Err(status)
                if matches!(
                    crate::client::Error::from(status.clone()),
                    crate::client::Error::Broken(_)
                ) =>
            {
                return Err(status);
            }
            Err(status) => run.supply(position, Err(status.message().to_owned())),
        }
        Ok(Response::new(Empty {}))
    }

    async fn proceed(&self, request: Request<protocol::ProceedRequest>) -> Answer<Empty> {
        let request = request.into_inner();
        let run = self.run(&request.run_id)?;
        if request.instance != self.instance {
            return Err(Status::failed_precondition(
                "the apply was claimed for another runner process",
            ));
        }
        if run.is_at_gate() {
            run.approved.cancel();
        } else if !run.approved.is_cancelled() && !run.is_finished() {
            return Err(Status::failed_precondition("the run has not reached the gate"));
        }
        Ok(Response::new(Empty {}))
    }

    async fn cancel(&self, request: Request<protocol::RunRequest>) -> Answer<Empty> {
        self.run(&request.get_ref().run_id)?.cancelled.cancel();
        Ok(Response::new(Empty {}))
    }

    async fn acknowledge(&self, request: Request<protocol::AcknowledgeRequest>) -> Answer<Empty> {
        let request = request.into_inner();
        let held = self.contacted().run.clone();
        if let Some(run) = held {
            if run.id != request.run_id {
                return Err(Status::failed_precondition(format!("it holds run {}", run.id)));
            }
            if !run.is_at_gate() && !run.is_finished() {
                return Err(Status::failed_precondition("the run is still at work"));
            }
            run.stop().await;
            run.set_trace(&protocol::Trace::default());
            if let Some(workbench) = run.workbench.get() {
                workbench.clear(&run, run.has_succeeded()).await;
            }
        }
        let mut slot = self.slot();
        slot.run.take_if(|run| run.id == request.run_id);
        slot.acknowledged = Some(request.run_id);
        slot.stopping |= !request.keep;
        if slot.stopping && slot.run.is_none() {
            self.dismissed.cancel();
        }
        Ok(Response::new(Empty {}))
    }
}
