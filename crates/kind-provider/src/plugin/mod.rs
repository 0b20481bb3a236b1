//! The provider process that OpenTofu starts: handshake, TLS and shutdown.

pub mod schema;
mod service;
pub mod value;

#[allow(missing_docs, clippy::all, reason = "generated")]
mod wire {
    include!(concat!(env!("OUT_DIR"), "/tfplugin6.rs"));
}

#[allow(missing_docs, clippy::all, reason = "generated")]
mod controller {
    include!(concat!(env!("OUT_DIR"), "/plugin.rs"));
}

use std::{env, io::Write, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use futures::{StreamExt, stream};
use rustix::process::getppid;
use tokio::{
    net::UnixListener,
    signal::unix::{SignalKind, signal},
    time::sleep,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, transport::Server};

use self::{
    controller::grpc_controller_server::{GrpcController, GrpcControllerServer},
    service::Service,
    wire::provider_server::ProviderServer,
};

/// Nothing portable tells a process that its parent has died.
const PARENT_POLL: Duration = Duration::from_millis(500);
/// Time for the reply to `Shutdown` to be sent.
const SHUTDOWN_GRACE: Duration = Duration::from_millis(20);

struct Exit(CancellationToken);

#[tonic::async_trait]
impl GrpcController for Exit {
    async fn shutdown(
        &self,
        _: Request<controller::Empty>,
    ) -> Result<Response<controller::Empty>, Status> {
        self.0.cancel();
        Ok(Response::new(Default::default()))
    }
}

/// Serves until OpenTofu asks it to stop, or dies. Work under way is undone or finished first.
pub async fn serve() -> Result<()> {
    ensure!(
        env::var_os("TF_PLUGIN_MAGIC_COOKIE").is_some(),
        "OpenTofu starts the provider by itself; see `nigari cluster init --help`"
    );
    // Ctrl-C reaches OpenTofu too, which then asks us to stop.
    let _ignored = [signal(SignalKind::interrupt())?, signal(SignalKind::hangup())?];
    let mut terminate = signal(SignalKind::terminate())?;
    // Only this user can enter the directory. That replaces checking OpenTofu's certificate, whose
    // curve, P-521, ring does not support.
    let dir = nigari_base::files::private_temp_dir()
        .context("failed to create a directory for the socket")?;
    let socket = dir.path().join("s");
    let listener =
        UnixListener::bind(&socket).context("failed to listen; is TMPDIR a long path?")?;
    let connections = stream::poll_fn(move |context| listener.poll_accept(context).map(Some))
        .map(|accepted| accepted.map(|(stream, _)| stream));

    let (service, exit) = (Arc::new(Service::default()), CancellationToken::new());
    let server = Server::builder()
        .add_service(ProviderServer::from_arc(service.clone()))
        .add_service(GrpcControllerServer::new(Exit(exit.clone())));
    let print_handshake = |certificate: &str| {
        writeln!(std::io::stdout(), "1|6|unix|{}|grpc|{certificate}", socket.display())
    };
    let served = async {
        if env::var_os("PLUGIN_CLIENT_CERT").is_none() {
            print_handshake("")?;
            return Ok(server.serve_with_incoming(connections).await?);
        }
        let (acceptor, certificate) = self_signed()?;
        print_handshake(&certificate)?;
        let secured = connections.then(|stream| async { acceptor.accept(stream?).await });
        anyhow::Ok(server.serve_with_incoming(Box::pin(secured)).await?)
    };
    let (parent, mut served) = (getppid(), Box::pin(served));
    let orphaned = async {
        while getppid() == parent {
            sleep(PARENT_POLL).await;
        }
    };
    let outcome = tokio::select! {
        outcome = &mut served => outcome,
        () = exit.cancelled() => Ok(()),
        () = orphaned => Ok(()),
        _ = terminate.recv() => Ok(()),
    };
    service.wind_down().await;
    sleep(SHUTDOWN_GRACE).await;
    outcome
}

/// OpenTofu trusts the one certificate that the handshake gives it.
fn self_signed() -> Result<(TlsAcceptor, String)> {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    let certificate = rcgen::CertificateParams::new(["localhost".to_owned()])?.self_signed(&key)?;
    let mut config = nigari_pki::https_config(&certificate.pem(), &key.serialize_pem())?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok((TlsAcceptor::from(Arc::new(config)), STANDARD_NO_PAD.encode(certificate.der())))
}
