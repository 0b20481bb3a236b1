//! Turns for work whose memory or processor time a tenant chooses: large inputs and plans,
//! templates, and guards.
//!
//! A namespace has one turn at a time, and the manager two, which bounds the memory of all passes
//! and runs together. No turn is held while waiting for a tenant's runner or server.

use std::{io, sync::Arc};

use nigari_base::{shares::KeyedSemaphores, spool::Spool};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const TURNS: usize = 2;
/// Work on fewer bytes than this needs no turn.
const LARGE_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub(crate) struct HeavyWork {
    namespaces: Arc<KeyedSemaphores>,
    all: Arc<Semaphore>,
}

/// One piece of work's turn, which is taken when it is first needed and held until it is dropped.
pub(crate) struct Turn {
    work: HeavyWork,
    namespace: String,
    held: Mutex<Option<[Option<OwnedSemaphorePermit>; 2]>>,
}

impl HeavyWork {
    pub fn new() -> Self {
        Self { namespaces: Arc::new(KeyedSemaphores::new(1)), all: Arc::new(Semaphore::new(TURNS)) }
    }

    pub fn turn(&self, namespace: &str) -> Turn {
        Turn { work: self.clone(), namespace: namespace.to_owned(), held: Mutex::default() }
    }
}

impl Turn {
    /// The namespace's permit comes first, so that each has at most one waiter for the manager's.
    async fn permits(&self) -> [Option<OwnedSemaphorePermit>; 2] {
        let own = self.work.namespaces.of(&self.namespace).acquire_owned().await;
        [own.ok(), self.work.all.clone().acquire_owned().await.ok()]
    }

    pub fn is_held(&self) -> bool {
        self.held.lock().is_some()
    }

    pub async fn take(&self) {
        if !self.is_held() {
            let permits = self.permits().await;
            *self.held.lock() = Some(permits);
        }
    }

    /// For work that has ended with `bytes` in memory.
    pub fn give_back_unless_for(&self, bytes: u64) {
        self.held.lock().take_if(|_| bytes <= LARGE_BYTES);
    }

    /// Call this before holding `bytes` in memory.
    pub async fn take_for(&self, bytes: u64) {
        if bytes > LARGE_BYTES {
            self.take().await;
        }
    }

    pub async fn read(&self, spool: &Spool) -> io::Result<Vec<u8>> {
        self.take_for(spool.size()).await;
        spool.read()
    }

    /// Holds the turn only for `work`, unless it is held already.
    pub async fn during<T>(&self, work: impl Future<Output = T>) -> T {
        let _permits = if self.is_held() { None } else { Some(self.permits().await) };
        work.await
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn one_namespaces_large_work_holds_up_only_its_own_large_work() {
        let work = HeavyWork::new();
        let (first, second, other) = (work.turn("busy"), work.turn("busy"), work.turn("quiet"));
        first.take().await;
        assert!(first.during(async {}).now_or_never().is_some());
        assert!(second.take_for(LARGE_BYTES).now_or_never().is_some());
        assert!(second.take_for(LARGE_BYTES + 1).now_or_never().is_none());
        assert!(other.take().now_or_never().is_some());
        assert!(work.turn("third").take().now_or_never().is_none());
        drop(first);
        assert!(second.take().now_or_never().is_some());
    }
}
