//! Connections that can be cut.

use std::{
    collections::HashMap,
    fs,
    net::SocketAddr,
    path::PathBuf,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    task::{JoinHandle, JoinSet},
    time::{MissedTickBehavior, interval},
};

/// The connections of any number of relays.
#[derive(Clone, Default)]
pub struct Lines {
    open: Arc<Mutex<JoinSet<()>>>,
    is_down: Arc<AtomicBool>,
}

impl Lines {
    /// Returns a loopback address that leads to `target`, and the work of serving it.
    pub async fn relay(
        &self,
        target: SocketAddr,
    ) -> (SocketAddr, impl Future<Output = ()> + use<>) {
        let (lines, listener) = (self.clone(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let address = listener.local_addr().unwrap();
        let serve = async move {
            while let Ok((mut near, _)) = listener.accept().await {
                if lines.is_down.load(Ordering::Relaxed) {
                    continue;
                }
                lines.open.lock().unwrap().spawn(async move {
                    let Ok(mut far) = TcpStream::connect(target).await else { return };
                    let _ = (near.set_nodelay(true), far.set_nodelay(true));
                    let _ = copy_bidirectional(&mut near, &mut far).await;
                });
            }
        };
        (address, serve)
    }

    /// Returns whether there was any.
    pub fn cut(&self) -> bool {
        let mut open = std::mem::take(&mut *self.open.lock().unwrap());
        while open.try_join_next().is_some() {}
        !open.is_empty()
    }

    /// While they are down, each new connection is closed at once.
    pub fn set_down(&self, is_down: bool) {
        self.is_down.store(is_down, Ordering::Relaxed);
    }

    /// Puts a relay's address in the place of the one that each runner under `data` announces.
    pub async fn intercept_runners(self, data: PathBuf) {
        let (mut relays, mut ticks) = (HashMap::new(), interval(Duration::from_millis(10)));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let mut unused = std::mem::take(&mut relays);
            // In this order, so that a spare which a run takes meanwhile is not missed.
            let homes = ["spares", "runners"].map(|it| fs::read_dir(data.join(it)));
            for home in homes.into_iter().flatten().flatten().flatten() {
                let (file, draft) = (home.path().join("address"), home.path().join("relayed"));
                let announced = fs::read_to_string(&file).unwrap_or_default();
                let target = announced.strip_suffix('\n').and_then(|line| line.parse().ok());
                let Some(target) = target else { continue };
                relays.extend(unused.remove_entry(&target));
                if !relays.contains_key(&target) {
                    let (address, serve) = self.relay(target).await;
                    // The runner may be released at any moment.
                    let _ = fs::write(&draft, format!("{address}\n"))
                        .and_then(|()| fs::rename(draft, &file));
                    relays.insert(address, tokio::spawn(serve));
                }
            }
            unused.values().for_each(JoinHandle::abort);
        }
    }
}
