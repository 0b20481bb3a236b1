//! An HTTPS server whose certificate may change while it runs.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use axum::{Router, serve::Listener};
use rustls::ServerConfig;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
/// Handshakes run side by side, so that a silent client holds nobody up.
const HANDSHAKES_AT_ONCE: usize = 256;

struct Https<F> {
    listener: TcpListener,
    tls: F,
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

/// Serves `routes` until it is dropped. `tls` is asked for each connection.
pub async fn serve(
    listener: TcpListener,
    tls: impl FnMut() -> Arc<ServerConfig> + Send + 'static,
    routes: Router,
) -> io::Result<()> {
    axum::serve(Https { listener, tls, handshakes: JoinSet::new() }, routes).await
}

impl<F: FnMut() -> Arc<ServerConfig> + Send + 'static> Listener for Https<F> {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let has_room = self.handshakes.len() < HANDSHAKES_AT_ONCE;
            tokio::select! {
                Some(done) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = done {
                        return connection;
                    }
                }
                (stream, peer) = Listener::accept(&mut self.listener), if has_room => {
                    let _ = stream.set_nodelay(true);
                    let acceptor = TlsAcceptor::from((self.tls)());
                    self.handshakes.spawn(async move {
                        let stream = timeout(HANDSHAKE_LIMIT, acceptor.accept(stream)).await;
                        Some((stream.ok()?.ok()?, peer))
                    });
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}
