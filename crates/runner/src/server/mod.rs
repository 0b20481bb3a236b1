//! The gRPC server inside a runner pod or process.

mod listener;
mod service;
mod upload;

use std::{fs::File, io, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use nigari_base::process::when;
use nigari_protocol::runner_server::RunnerServer;
use tokio::{net::TcpListener, time::timeout};
use tokio_util::sync::CancellationToken;

use self::service::Service;

/// How long a runner that must stop waits for the manager to collect its result.
const COLLECTION_LIMIT: Duration = Duration::from_secs(20);
/// How long open calls have to finish before the process exits.
const DRAIN_LIMIT: Duration = Duration::from_secs(1);
const KEEP_ALIVE: Duration = Duration::from_secs(30);

/// How a runner is set up.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The directory with the certificates. It is read anew for each connection, so they can
    /// rotate.
    pub tls_dir: PathBuf,
    /// The program to run. Without it, `terraform` or else `tofu` from `PATH`.
    pub engine: Option<PathBuf>,
    /// A file for the engine's [`nigari_protocol::Trace`], which can be read after the runner died.
    pub trace_file: Option<PathBuf>,
    /// The largest message to accept, in bytes.
    pub max_message_bytes: usize,
    /// The runner exits after this long without a call or a running engine.
    pub idle_limit: Duration,
    /// For a runner that waits in a pool: it exits if it has had no job after this long.
    pub unused_limit: Option<Duration>,
}

/// Why a runner could not serve.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The port is taken or not allowed.
    #[error("failed to listen on {address}")]
    Listen {
        /// The address.
        address: SocketAddr,
        /// The system's error.
        source: io::Error,
    },
    /// A certificate file is missing.
    #[error("failed to read {path}; mount the namespace's TLS Secret there")]
    ReadCertificate {
        /// The file.
        path: PathBuf,
        /// The system's error.
        source: io::Error,
    },
    /// The system gave no random bytes.
    #[error("failed to choose an instance id")]
    Instance(#[source] io::Error),
    /// The server stopped by itself.
    #[error("failed to serve")]
    Serve(#[source] tonic::transport::Error),
}

/// Binds `address`. The unspecified IPv6 address takes IPv4 too, and falls back to it alone.
pub async fn listen(address: SocketAddr) -> Result<TcpListener, Error> {
    nigari_base::probes::listen(address).await.map_err(|source| Error::Listen { address, source })
}

/// Serves until the manager lets the runner go, nobody calls for the idle limit, or `stop` fires.
///
/// Whichever it is, an engine at work gets one interrupt and is waited for. `abandoned` stops the
/// runner too, and says that no manager will come for the result.
pub async fn serve(
    listener: TcpListener,
    settings: Settings,
    stop: CancellationToken,
    abandoned: CancellationToken,
) -> Result<(), Error> {
    listener::identity(&settings.tls_dir)?;
    let trace_file = settings.trace_file.and_then(|path| {
        let complain =
            |error: &io::Error| tracing::warn!("cannot write {}: {error}", path.display());
        File::create(&path).inspect_err(complain).ok()
    });
    let service = Arc::new(Service::new(settings.engine, trace_file).map_err(Error::Instance)?);
    let closing = CancellationToken::new();
    let server = tonic::transport::Server::builder()
        .http2_keepalive_interval(Some(KEEP_ALIVE))
        .serve_with_incoming_shutdown(
            RunnerServer::from_arc(service.clone())
                .max_decoding_message_size(settings.max_message_bytes),
            listener::connections(listener, settings.tls_dir),
            closing.cancelled(),
        );

    let unused = when(settings.unused_limit, async |limit| {
        // A spare has time for this, which also reads the engine into the page cache.
        service.engine.commands().await;
        service.unused_for(limit).await;
    });
    let life = async {
        tokio::select! {
            () = unused => drop(service.wind_down().await),
            () = service.dismissed() => {}
            () = service.idle_for(settings.idle_limit) => {
                tracing::warn!("nobody has called for {:?}; exiting", settings.idle_limit);
                service.wind_down().await;
            }
            () = abandoned.cancelled() => drop(service.wind_down().await),
            () = stop.cancelled() => {
                let has_result = service.wind_down().await;
                let limit =
                    if service.has_unwritten_state() { settings.idle_limit } else { COLLECTION_LIMIT };
                let collected = abandoned.run_until_cancelled(service.dismissed());
                if has_result && timeout(limit, collected).await.is_err() {
                    tracing::warn!("exiting with a result that the manager has not collected");
                }
            }
        }
        closing.cancel();
        tokio::time::sleep(DRAIN_LIMIT).await;
    };
    tokio::select! {
        served = server => served.map_err(Error::Serve),
        () = life => Ok(()),
    }
}
