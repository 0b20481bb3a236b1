//! The manager's side of the protocol. Every call has a deadline, and a watch has keep-alives.

use std::{
    io::{self, Write},
    net::SocketAddr,
    path::Path,
    pin::Pin,
    sync::Arc,
    task,
    time::Duration,
};

use futures::{Stream, StreamExt, stream};
use hyper_util::rt::TokioIo;
use nigari_base::{
    errors::error_chain,
    spool::{Spool, SpoolWriter},
};
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::{io::AsyncRead, net::TcpStream, sync::oneshot, time::timeout};
use tokio_rustls::TlsConnector;
use tokio_util::io::ReaderStream;
use tonic::{
    Code, Response, Status, Streaming,
    transport::{Channel, Endpoint},
};

use crate::{
    Artifact, Description, Event, Job, StartPart, SupplyPart,
    limits::{
        CHUNK_BYTES, MAX_OUTPUTS_BYTES, MAX_PLAN_BYTES, MAX_PLAN_TEXT_BYTES, MAX_STATE_BYTES,
    },
    runner_client::RunnerClient,
    start_part::Part,
    supply_part,
};

const DIAL_LIMIT: Duration = Duration::from_secs(5);
const CALL_LIMIT: Duration = Duration::from_secs(20);
const TRANSFER_LIMIT: Duration = Duration::from_mins(10);
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// Why a call to a runner failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Connecting failed.
    #[error("failed to connect to {name} at {address}: {cause}")]
    Connect {
        /// The name that the certificate must fit.
        name: String,
        /// The address dialled.
        address: SocketAddr,
        /// What went wrong.
        cause: String,
    },
    /// The connection broke or went silent. Trying again is safe.
    #[error("lost the connection to the runner: {0}")]
    Broken(String),
    /// The runner rejected the call.
    #[error("the runner refused: {0}")]
    Refused(String),
    /// An artifact is past its limit.
    #[error("{0}")]
    TooLarge(String),
    /// A file on the manager's side cannot be read or written.
    #[error("failed to use a temporary file")]
    File(#[from] io::Error),
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        match status.code() {
            Code::OutOfRange => Self::TooLarge(status.message().to_owned()),
            Code::InvalidArgument
            | Code::FailedPrecondition
            | Code::NotFound
            | Code::Unimplemented => Self::Refused(status.message().to_owned()),
            _ => Self::Broken(
                std::error::Error::source(&status).map_or(status.message().to_owned(), error_chain),
            ),
        }
    }
}

/// The files that go with a job.
pub struct Files<'a> {
    /// The source's tar.gz.
    pub source: &'a Path,
    /// A JSON object of variables.
    pub variables: Spool,
    /// A plan archive, or nothing for a run that plans.
    pub plan: Spool,
}

/// A connection to one runner. Clones share it.
#[derive(Clone, Debug)]
pub struct Client(RunnerClient<Channel>);

impl Client {
    /// Dials `address`, and accepts only a certificate for `name`.
    pub async fn connect(
        address: SocketAddr,
        name: &str,
        tls: Arc<ClientConfig>,
    ) -> Result<Self, Error> {
        let failed = |cause: String| Error::Connect { name: name.to_owned(), address, cause };
        let server_name =
            ServerName::try_from(name.to_owned()).map_err(|error| failed(error.to_string()))?;
        let connector = tower::service_fn(move |_| {
            let (tls, server_name) = (TlsConnector::from(tls.clone()), server_name.clone());
            async move {
                let tcp = TcpStream::connect(address).await?;
                tcp.set_nodelay(true)?;
                tls.connect(server_name, tcp).await.map(TokioIo::new)
            }
        });
        // The connector adds TLS, so tonic is told of none.
        let channel = Endpoint::from_static("http://runner")
            .connect_timeout(DIAL_LIMIT)
            .http2_keep_alive_interval(KEEP_ALIVE)
            .keep_alive_timeout(KEEP_ALIVE)
            .connect_with_connector(connector)
            .await
            .map_err(|error| {
                failed(error_chain(std::error::Error::source(&error).unwrap_or(&error)))
            })?;
        Ok(Self(RunnerClient::new(channel)))
    }

    /// Which process this is, and which run it holds.
    pub async fn describe(&self) -> Result<Description, Error> {
        within(CALL_LIMIT, self.0.clone().describe(crate::Empty {})).await
    }

    /// Sends a job and its files. Does nothing if the runner already has that run.
    pub async fn start(&self, job: Job, files: Files<'_>) -> Result<(), Error> {
        let source = tokio::fs::File::open(files.source).await?;
        let source = ReaderStream::with_capacity(source, CHUNK_BYTES);
        let spooled = std::iter::once(Ok(Part::Job(job)))
            .chain(files.variables.pieces().map(|piece| piece.map(Part::Variables)))
            .chain(files.plan.pieces().map(|piece| piece.map(Part::Plan)));
        let parts = stream::iter(spooled)
            .chain(source.map(|piece| piece.map(|bytes| Part::Source(bytes.into()))));
        let (report, unreadable) = oneshot::channel();
        let mut report = Some(report);
        let parts = parts.then(move |read| {
            let read = read.map_err(|error| report.take().map(|report| report.send(error)));
            async move {
                match read {
                    Ok(part) => StartPart { part: Some(part) },
                    // Ending the stream here would look like a whole upload.
                    Err(_) => std::future::pending().await,
                }
            }
        });
        let mut client = self.0.clone();
        tokio::select! {
            started = within(TRANSFER_LIMIT, client.start(Parts(parts.boxed()))) => started.map(drop),
            Ok(error) = unreadable => Err(error.into()),
        }
    }

    /// The run's events from position `from` on.
    pub async fn watch(&self, run_id: &str, from: u64) -> Result<Streaming<Event>, Error> {
        within(
            CALL_LIMIT,
            self.0.clone().watch(crate::WatchRequest { run_id: run_id.into(), from }),
        )
        .await
    }

    /// Downloads an artifact, up to its limit.
    pub async fn fetch(&self, run_id: &str, artifact: Artifact) -> Result<Spool, Error> {
        let limit = match artifact {
            Artifact::StepResult => crate::MAX_STEP_RESULT_BYTES,
            Artifact::Plan | Artifact::PlanFile | Artifact::StepChanges => MAX_PLAN_BYTES,
            Artifact::PlanJson | Artifact::PlanText | Artifact::PlanDiff => MAX_PLAN_TEXT_BYTES,
            Artifact::UnwrittenState => MAX_STATE_BYTES,
            Artifact::Outputs | Artifact::Units | Artifact::Unspecified => MAX_OUTPUTS_BYTES,
        };
        let download = async {
            let request = crate::FetchRequest { run_id: run_id.into(), artifact: artifact.into() };
            let mut chunks = self.0.clone().fetch(request).await?.into_inner();
            let mut spool = SpoolWriter::default();
            while let Some(chunk) = chunks.message().await? {
                spool.write_all(&chunk.data)?;
                if spool.size() > limit {
                    return Err(Error::TooLarge(format!(
                        "it is larger than the limit of {} MiB",
                        limit >> 20
                    )));
                }
            }
            Ok(spool.finish())
        };
        timeout(TRANSFER_LIMIT, download).await.map_err(|_| timed_out(TRANSFER_LIMIT))?
    }

    /// Answers the `Wanted` event at `position` with a file, or with why there is none.
    pub async fn supply(
        &self,
        run_id: &str,
        position: u64,
        file: Result<impl AsyncRead + Send + 'static, String>,
    ) -> Result<(), Error> {
        use supply_part::Part::{Data, End};
        let pieces = match file {
            Ok(file) => ReaderStream::with_capacity(file, CHUNK_BYTES)
                .map(|read| {
                    read.map_or_else(|error| End(error.to_string()), |piece| Data(piece.into()))
                })
                .chain(stream::iter([End(String::new())]))
                .boxed(),
            Err(why) => stream::iter([End(why)]).boxed(),
        };
        let run_id = run_id.to_owned();
        let parts = pieces.map(move |part| SupplyPart {
            run_id: run_id.clone(),
            position,
            part: Some(part),
        });
        within(TRANSFER_LIMIT, self.0.clone().supply(Parts(parts.boxed()))).await.map(drop)
    }

    /// Opens the gate, if the runner is the process `instance`.
    pub async fn proceed(&self, run_id: &str, instance: &str) -> Result<(), Error> {
        let request = crate::ProceedRequest { run_id: run_id.into(), instance: instance.into() };
        within(CALL_LIMIT, self.0.clone().proceed(request)).await.map(drop)
    }

    /// What a break-glass session's shells have printed.
    pub async fn transcribe(
        &self,
        request: crate::TranscribeRequest,
    ) -> Result<crate::Transcript, Error> {
        within(CALL_LIMIT, self.0.clone().transcribe(request)).await
    }

    /// Asks the run to stop. It reports its end as any run does.
    pub async fn cancel(&self, run_id: &str) -> Result<(), Error> {
        within(CALL_LIMIT, self.0.clone().cancel(crate::RunRequest { run_id: run_id.into() }))
            .await
            .map(drop)
    }

    /// Lets the runner forget the run, and exit unless `keep` is set.
    pub async fn acknowledge(&self, run_id: &str, keep: bool) -> Result<(), Error> {
        let request = crate::AcknowledgeRequest { run_id: run_id.into(), keep };
        within(CALL_LIMIT, self.0.clone().acknowledge(request)).await.map(drop)
    }
}

/// Hides the trait object's lifetime, over which rustc fails to prove the call `Send`.
struct Parts<T>(stream::BoxStream<'static, T>);

impl<T> Stream for Parts<T> {
    type Item = T;

    fn poll_next(
        mut self: Pin<&mut Self>,
        context: &mut task::Context<'_>,
    ) -> task::Poll<Option<T>> {
        self.0.poll_next_unpin(context)
    }
}

async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> Result<T, Error> {
    Ok(timeout(limit, call).await.map_err(|_| timed_out(limit))??.into_inner())
}

fn timed_out(limit: Duration) -> Error {
    Error::Broken(format!("no answer within {}s", limit.as_secs()))
}
