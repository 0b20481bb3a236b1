//! A TCP relay whose connections a test can cut.

use std::net::{IpAddr, SocketAddr};

use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
};

use crate::support::plane::Plane;

pub struct Relay {
    pub address: SocketAddr,
    cuts: watch::Sender<()>,
}

impl Relay {
    /// Listens on `ip`, and leads to the cluster's API server.
    pub async fn to(cluster: &Plane, ip: IpAddr) -> Self {
        Self::start(cluster.config.cluster_url.authority().unwrap().to_string(), ip).await
    }

    pub async fn start(server: String, ip: IpAddr) -> Self {
        let listener = TcpListener::bind((ip, 0)).await.unwrap();
        let relay = Self { address: listener.local_addr().unwrap(), cuts: watch::Sender::new(()) };
        let cuts = relay.cuts.clone();
        tokio::spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                let (mut cut, mut far) =
                    (cuts.subscribe(), TcpStream::connect(&server).await.unwrap());
                tokio::spawn(async move {
                    tokio::select! {
                        _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {}
                        _ = cut.changed() => {}
                    }
                });
            }
        });
        relay
    }

    pub fn cut(&self) {
        self.cuts.send_replace(());
    }
}
