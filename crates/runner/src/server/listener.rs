//! Mutual TLS in front of the server.

use std::{
    convert::Infallible,
    path::{Path, PathBuf},
    sync::Arc,
};

use axum::serve::Listener;
use futures::{Stream, stream};
use nigari_base::{errors::error_chain, https::TlsListener};
use nigari_pki::Identity;
use nigari_protocol::{AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::server::TlsStream;

use super::Error;

/// Reads the certificates. During a rotation they may not match: that handshake fails, and the
/// manager retries.
pub(super) fn identity(dir: &Path) -> Result<Identity, Error> {
    let read = |name: &str| {
        let path = dir.join(name);
        std::fs::read_to_string(&path).map_err(|source| Error::ReadCertificate { path, source })
    };
    Ok(Identity {
        authority: read(AUTHORITY_FILE)?,
        certificate: read(CERTIFICATE_FILE)?,
        key: read(KEY_FILE)?,
    })
}

/// The connections of clients that proved to be the manager.
pub(super) fn connections(
    listener: TcpListener,
    dir: PathBuf,
) -> impl Stream<Item = Result<TlsStream<TcpStream>, Infallible>> {
    let config = move || Ok(Arc::new(identity(&dir)?.server_config()?));
    let listener = TlsListener::new(listener, config, |peer, refusal| {
        tracing::warn!(%peer, "refused a connection: {}", error_chain(&*refusal));
    });
    stream::unfold(listener, async |mut listener| Some((Ok(listener.accept().await.0), listener)))
}
