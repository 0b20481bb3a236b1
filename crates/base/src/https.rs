//! Accepting TLS connections, with a certificate that may change at any time.

use std::{error::Error, io, net::SocketAddr, sync::Arc, time::Duration};

use axum::{Router, serve::Listener};
use rustls::ServerConfig;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(5);
/// Handshakes run concurrently, so that a stalled client does not block others.
const HANDSHAKES_AT_ONCE: usize = 256;

/// Why a handshake has failed.
pub type Refusal = Box<dyn Error + Send + Sync>;

/// Accepts only the connections whose handshake succeeds.
pub struct TlsListener {
    listener: TcpListener,
    config: Box<dyn FnMut() -> Result<Arc<ServerConfig>, Refusal> + Send>,
    on_refusal: fn(SocketAddr, Refusal),
    handshakes: JoinSet<(Result<TlsStream<TcpStream>, Refusal>, SocketAddr)>,
}

impl TlsListener {
    /// `config` is called for each connection, and `on_refusal` for each failed handshake.
    pub fn new(
        listener: TcpListener,
        config: impl FnMut() -> Result<Arc<ServerConfig>, Refusal> + Send + 'static,
        on_refusal: fn(SocketAddr, Refusal),
    ) -> Self {
        Self { listener, config: Box::new(config), on_refusal, handshakes: JoinSet::new() }
    }
}

/// Serves `routes` until it is dropped. `tls` is called for each connection.
pub async fn serve(
    listener: TcpListener,
    mut tls: impl FnMut() -> Arc<ServerConfig> + Send + 'static,
    routes: Router,
) -> io::Result<()> {
    axum::serve(TlsListener::new(listener, move || Ok(tls()), |_, _| ()), routes).await
}

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let has_room = self.handshakes.len() < HANDSHAKES_AT_ONCE;
            tokio::select! {
                Some(done) = self.handshakes.join_next() => match done {
                    Ok((Ok(stream), peer)) => return (stream, peer),
                    Ok((Err(refusal), peer)) => (self.on_refusal)(peer, refusal),
                    Err(_) => {}
                },
                (stream, peer) = Listener::accept(&mut self.listener), if has_room => {
                    let _ = stream.set_nodelay(true);
                    let config = (self.config)();
                    let handshake = async move {
                        Ok(timeout(HANDSHAKE_LIMIT, TlsAcceptor::from(config?).accept(stream)).await??)
                    };
                    self.handshakes.spawn(async move { (handshake.await, peer) });
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}
