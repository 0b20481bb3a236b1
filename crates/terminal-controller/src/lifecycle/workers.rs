//! The limits on how much is done at once.

use nigari_base::shares::KeyedSemaphores;
use tokio::sync::Semaphore;

use crate::config::Config;

pub struct Workers {
    all: Semaphore,
    namespaces: KeyedSemaphores,
    pub expiries: Semaphore,
}

impl Workers {
    pub fn new(config: &Config) -> Self {
        let (terminal, heartbeat) =
            (&config.controllers.terminal, &config.controllers.terminal_heartbeat);
        Self {
            all: Semaphore::new(terminal.max_concurrent_reconciles.into()),
            namespaces: KeyedSemaphores::new(
                terminal.max_concurrent_reconciles_per_namespace.into(),
            ),
            expiries: Semaphore::new(heartbeat.max_concurrent_reconciles.into()),
        }
    }

    /// Waits for a worker, which is held until the result is dropped. The namespace's limit is
    /// taken first, so a namespace that waits for it blocks no other.
    pub async fn turn(&self, namespace: &str) -> impl Sized {
        (self.namespaces.of(namespace).acquire_owned().await, self.all.acquire().await)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn one_namespace_cannot_take_every_worker() {
        let workers = Workers::new(&crate::config::from_yaml(
            "controllers: {terminal: {maxConcurrentReconciles: 2, maxConcurrentReconcilesPerNamespace: 1}}",
        ));
        let first = workers.turn("busy").await;
        assert!(workers.turn("busy").now_or_never().is_none());
        let _second = workers.turn("other").await;
        assert!(workers.turn("third").now_or_never().is_none());
        drop(first);
        assert!(workers.turn("busy").now_or_never().is_some());
    }
}
