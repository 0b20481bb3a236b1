//! A SOCKS5 proxy on loopback, which holds another program to the egress rule.
//!
//! `git` follows redirects and looks up names by itself. Through this, each of its connections is
//! checked.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

use crate::egress::{Egress, Refusal};

// From RFC 1928.
const VERSION: u8 = 5;
const CONNECT: u8 = 1;
const IPV4: u8 = 1;
const NAME: u8 = 3;
const IPV6: u8 = 4;

/// Why the relay made no connection.
#[derive(Debug)]
pub enum Failure {
    /// The rule refused it.
    Refused(Refusal),
    /// The host did not accept it.
    Unreachable(io::Error),
}

/// Serves until it is dropped.
pub struct Relay {
    port: u16,
    failure: Arc<Mutex<Option<Failure>>>,
    _serving: AbortOnDropHandle<()>,
}

impl Relay {
    /// Listens on a free port.
    pub async fn start(egress: Egress) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (port, failure) = (listener.local_addr()?.port(), Arc::new(Mutex::new(None)));
        let noted = Arc::clone(&failure);
        let serving = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(serve(client, egress.clone(), noted.clone()));
            }
        });
        Ok(Self { port, failure, _serving: AbortOnDropHandle::new(serving) })
    }

    /// Its URL. With `socks5h`, a client sends names and does not look them up.
    pub fn url(&self) -> String {
        format!("socks5h://127.0.0.1:{}", self.port)
    }

    /// Why the latest connection failed, if one has.
    pub fn take_failure(&self) -> Option<Failure> {
        self.failure.lock().take()
    }
}

async fn serve(
    mut client: TcpStream,
    egress: Egress,
    failure: Arc<Mutex<Option<Failure>>>,
) -> io::Result<()> {
    let authority = destination(&mut client).await?;
    let connect = async {
        let addresses = egress.resolve(&authority).await.map_err(Failure::Refused)?;
        TcpStream::connect(&addresses[..]).await.map_err(Failure::Unreachable)
    };
    let mut server = match connect.await {
        Ok(server) => server,
        Err(why) => {
            *failure.lock() = Some(why);
            return Ok(());
        }
    };
    client.write_all(&[VERSION, 0, 0, IPV4, 0, 0, 0, 0, 0, 0]).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    copy_bidirectional(&mut client, &mut server).await.map(drop)
}

/// Agrees on no authentication, and reads the `HOST:PORT` that the client asks for.
async fn destination(client: &mut TcpStream) -> io::Result<String> {
    let _version = client.read_u8().await?;
    let _methods = counted(client).await?;
    client.write_all(&[VERSION, 0]).await?;
    let host = match client.read_u32().await?.to_be_bytes() {
        [VERSION, CONNECT, _, IPV4] => Ipv4Addr::from(client.read_u32().await?).to_string(),
        [VERSION, CONNECT, _, IPV6] => Ipv6Addr::from(client.read_u128().await?).to_string(),
        [VERSION, CONNECT, _, NAME] => String::from_utf8_lossy(&counted(client).await?).into(),
        _ => return Err(io::ErrorKind::Unsupported.into()),
    };
    Ok(format!("{host}:{}", client.read_u16().await?))
}

async fn counted(client: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut bytes).await.map(|_| bytes)
}
