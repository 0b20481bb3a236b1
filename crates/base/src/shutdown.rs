//! Turning signals into cancellation.

use std::io;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Requests to stop, by SIGINT, SIGTERM or SIGHUP.
#[derive(Clone, Default)]
pub struct Shutdown {
    /// Fires on the first signal.
    pub requested: CancellationToken,
    /// Fires on the second.
    pub insisted: CancellationToken,
}

impl Shutdown {
    /// Installs the handlers. Those signals then no longer end the process by themselves.
    pub fn on_signals() -> io::Result<Self> {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut hang_up = signal(SignalKind::hangup())?;
        let shutdown = Self::default();
        let tokens = [shutdown.requested.clone(), shutdown.insisted.clone()];
        tokio::spawn(async move {
            for token in tokens {
                tokio::select! {
                    _ = interrupt.recv() => {}
                    _ = terminate.recv() => {}
                    _ = hang_up.recv() => {}
                }
                token.cancel();
            }
        });
        Ok(shutdown)
    }
}
