//! The protocol's calls.

use std::{fs::File, io, path::PathBuf, sync::Arc, time::Duration};

use futures::{StreamExt, stream, stream::BoxStream};
use nigari_protocol::{
    CHUNK_BYTES, Cause, Chunk, Empty, Event, Job, PROTOCOL_VERSION, StartPart, SupplyPart,
    runner_server::Runner, start_part::Part,
};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming};

use super::upload::{receive_files, receive_supplied};
use crate::{
    job::{DefaultEngine, Execution},
    journal::Journal,
};

type Answer<T> = Result<Response<T>, Status>;

pub(super) struct Service {
    instance: String,
    pub engine: Arc<DefaultEngine>,
    trace_file: Option<Arc<File>>,
    slot: Mutex<Slot>,
    dismissed: CancellationToken,
}

/// The one run that the runner holds, and what decides whether it takes another.
struct Slot {
    run: Option<Arc<Execution>>,
    owner: Option<String>,
    /// The id of the last acknowledged run. A late repeat of its Start must not run it again.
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
            instance: nigari_base::digest::random_hex(16)?,
            engine: Arc::new(DefaultEngine::new(engine)),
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
            let mut slot = self.slot.lock();
            let is_at_work =
                |run: &Arc<Execution>| !run.journal.is_at_gate() && !run.journal.is_finished();
            if slot.run.as_ref().is_some_and(is_at_work) || slot.has_unwritten_state() {
                slot.last_active = Instant::now();
            } else if slot.last_active.elapsed() >= limit {
                return;
            }
        }
    }

    /// Resolves `limit` after the last call, unless the runner has had a job by then.
    pub async fn unused_for(&self, limit: Duration) {
        let left = || limit.checked_sub(self.slot.lock().last_active.elapsed());
        while let Some(left) = left() {
            sleep(left).await;
        }
        if self.slot.lock().owner.is_some() {
            std::future::pending().await
        }
    }

    pub fn has_unwritten_state(&self) -> bool {
        self.slot.lock().has_unwritten_state()
    }

    /// Refuses new runs and stops the present one. Returns whether a result awaits collection.
    pub async fn wind_down(&self) -> bool {
        let run = {
            let mut slot = self.slot.lock();
            slot.stopping = true;
            slot.run.clone()
        };
        let Some(run) = run else { return false };
        run.journal.stop().await;
        true
    }

    /// Locks the slot, and resets the idle timer.
    fn contacted(&self) -> MutexGuard<'_, Slot> {
        let mut slot = self.slot.lock();
        slot.last_active = Instant::now();
        slot
    }

    fn run(&self, id: &str) -> Result<Arc<Execution>, Status> {
        let run = self.contacted().run.clone().filter(|run| run.journal.id == id);
        run.ok_or_else(|| Status::not_found(format!("it does not hold run {id}")))
    }
}

impl Slot {
    fn has_unwritten_state(&self) -> bool {
        self.run.as_ref().is_some_and(|run| run.has_unwritten_state())
    }

    /// Whether `job` is new and may start.
    fn admits(&self, job: &Job) -> Result<bool, Status> {
        if self.owner.as_ref().is_some_and(|owner| *owner != job.owner) {
            return Err(Status::failed_precondition("it has served another object"));
        }
        match &self.run {
            Some(run) if run.journal.id == job.run_id => Ok(false),
            Some(run) => {
                Err(Status::failed_precondition(format!("it still holds run {}", run.journal.id)))
            }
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

    async fn describe(&self, _: Request<Empty>) -> Answer<nigari_protocol::Description> {
        let run_id =
            self.contacted().run.as_ref().map(|run| run.journal.id.clone()).unwrap_or_default();
        Ok(Response::new(nigari_protocol::Description {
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
        let upload = receive_files(parts).await?;
        let mut slot = self.contacted();
        if slot.admits(&job)? {
            let mut journal = Journal::new(job.run_id.clone());
            // Only the manager can mask what a step prints.
            journal.is_quiet = job.has_switch("DISABLE_TF_LOGS") || job.step.is_some();
            journal.trace_file.clone_from(&self.trace_file);
            slot.owner = Some(job.owner.clone());
            slot.run = Some(Execution::start(journal, job, upload, self.engine.clone()));
        }
        Ok(Response::new(Empty {}))
    }

    async fn watch(
        &self,
        request: Request<nigari_protocol::WatchRequest>,
    ) -> Answer<Self::WatchStream> {
        let request = request.into_inner();
        Ok(Response::new(
            self.run(&request.run_id)?.journal.events(request.from as usize).map(Ok).boxed(),
        ))
    }

    async fn fetch(
        &self,
        request: Request<nigari_protocol::FetchRequest>,
    ) -> Answer<Self::FetchStream> {
        let request = request.into_inner();
        let run = self.run(&request.run_id)?;
        let found = run.artifact(request.artifact()).await;
        let found = found.ok_or(Status::failed_precondition("the run has no such artifact now"))?;
        let bytes = found.map_err(|failure| match failure.cause() {
            Cause::Invalid => Status::out_of_range(failure.message),
            _ => Status::failed_precondition(failure.message),
        })?;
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
            Ok(supplied) => run.journal.supply(position, supplied),
            // After a broken connection, the manager supplies it again.
            Err(status)
                if matches!(
                    nigari_protocol::client::Error::from(status.clone()),
                    nigari_protocol::client::Error::Broken(_)
                ) =>
            {
                return Err(status);
            }
            Err(status) => run.journal.supply(position, Err(status.message().to_owned())),
        }
        Ok(Response::new(Empty {}))
    }

    async fn proceed(&self, request: Request<nigari_protocol::ProceedRequest>) -> Answer<Empty> {
        let request = request.into_inner();
        let run = self.run(&request.run_id)?;
        if request.instance != self.instance {
            return Err(Status::failed_precondition(
                "the apply was claimed for another runner process",
            ));
        }
        if run.journal.is_at_gate() {
            run.journal.approved.cancel();
        } else if !run.journal.approved.is_cancelled() && !run.journal.is_finished() {
            return Err(Status::failed_precondition("the run has not reached the gate"));
        }
        Ok(Response::new(Empty {}))
    }

    async fn transcribe(
        &self,
        request: Request<nigari_protocol::TranscribeRequest>,
    ) -> Answer<nigari_protocol::Transcript> {
        let run = self.run(&request.get_ref().run_id)?;
        Ok(Response::new(run.journal.transcript.answer(request.into_inner()).await))
    }

    async fn cancel(&self, request: Request<nigari_protocol::RunRequest>) -> Answer<Empty> {
        self.run(&request.get_ref().run_id)?.journal.cancelled.cancel();
        Ok(Response::new(Empty {}))
    }

    async fn acknowledge(
        &self,
        request: Request<nigari_protocol::AcknowledgeRequest>,
    ) -> Answer<Empty> {
        let request = request.into_inner();
        let held = self.contacted().run.clone();
        if let Some(run) = held {
            if run.journal.id != request.run_id {
                return Err(Status::failed_precondition(format!(
                    "it holds run {}",
                    run.journal.id
                )));
            }
            if !run.journal.is_at_gate() && !run.journal.is_finished() {
                return Err(Status::failed_precondition("the run is still at work"));
            }
            run.clear().await;
        }
        let mut slot = self.slot.lock();
        slot.run.take_if(|run| run.journal.id == request.run_id);
        slot.acknowledged = Some(request.run_id);
        slot.stopping |= !request.keep;
        if slot.stopping && slot.run.is_none() {
            self.dismissed.cancel();
        }
        Ok(Response::new(Empty {}))
    }
}
