//! The port of a local console that was not given one.

use std::{io, net::SocketAddr, ops::Range};

use nigari_base::{digest::sha256, probes::listen};
use tokio::net::TcpListener;

/// Below those that systems hand out, and below Kubernetes' node ports.
const PORTS: Range<u16> = 20_000..30_000;

/// Prefers one port for each working directory and cluster, so that open pages find the console again
/// after a restart. If that is taken, any will do.
pub async fn listen_as_usual(mut address: SocketAddr, cluster: &str) -> io::Result<TcpListener> {
    let any = address;
    let hash = sha256(format!("{:?} {cluster}", std::env::current_dir().ok()).as_bytes());
    let offset = u16::from_str_radix(&hash[..4], 16).unwrap_or_default();
    address.set_port(PORTS.start + offset % (PORTS.end - PORTS.start));
    match listen(address).await {
        Ok(listener) => Ok(listener),
        Err(_) => listen(any).await,
    }
}
