//! A manager's lifecycle: serve probes, become the leader, run the controllers, and stop.

use std::{
    future::{pending, ready},
    io,
    pin::pin,
};

use kube::Client;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::{
    lease::{Candidate, Lost},
    probes::{Readiness, serve_health, serve_metrics},
};

/// The endpoints and leader election that run beside the controllers.
pub struct Process {
    /// For the readiness probe.
    pub client: Client,
    /// Where to serve `/healthz` and `/readyz`, if anywhere.
    pub health: Option<TcpListener>,
    /// Where to serve `/metrics`, if anywhere.
    pub metrics: Option<TcpListener>,
    /// The controllers' metrics.
    pub registry: Registry,
    /// What `/readyz` reports.
    pub readiness: Readiness,
    /// `None` if leader election is off.
    pub candidate: Option<Candidate>,
    /// Whether a leader gives its Lease up when it is asked to stop.
    pub release_on_stop: bool,
}

/// Why a manager stopped without being asked to.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It has lost the leader Lease.
    #[error("stopped leading")]
    LeaseLost(#[source] Lost),
    /// An HTTP endpoint failed.
    #[error("failed to serve probes or metrics")]
    Serve(#[source] io::Error),
    /// The work ended, which it never should.
    #[error("a controller stopped by itself")]
    Ended,
}

impl Process {
    /// Runs `work` for as long as this process leads and `stop` has not fired, then drops it.
    pub async fn run(
        self,
        work: impl Future<Output = ()>,
        stop: &CancellationToken,
    ) -> Result<(), Error> {
        self.run_once_able(ready(()), work, stop).await
    }

    /// Like [`Self::run`], but asks for the Lease only once `able` has resolved.
    pub async fn run_once_able(
        self,
        able: impl Future<Output = ()>,
        work: impl Future<Output = ()>,
        stop: &CancellationToken,
    ) -> Result<(), Error> {
        let Self { client, health, metrics, registry, readiness, mut candidate, release_on_stop } =
            self;
        let endpoints = async {
            tokio::select! {
                served = when(health, |listener| serve_health(listener, readiness, client)) => served,
                served = when(metrics, |listener| serve_metrics(listener, registry)) => served,
            }
        };
        let lead = async {
            able.await;
            if let Some(candidate) = &mut candidate {
                tracing::info!("waiting for the leader Lease");
                candidate.acquire().await;
            }
            tracing::info!("starting the controllers");
            let work = pin!(work);
            tokio::select! {
                // First, so that a process which wakes from a long pause learns this before it
                // acts.
                biased;
                lost = when(candidate.as_mut(), Candidate::hold) => Error::LeaseLost(lost),
                () = work => Error::Ended,
            }
        };
        tokio::select! {
            error = lead => return Err(error),
            served = endpoints => return served.map_err(Error::Serve),
            () = stop.cancelled() => {}
        }
        if let Some(candidate) = candidate.filter(|_| release_on_stop) {
            candidate.release().await;
        }
        Ok(())
    }
}

/// Awaits `then(value)`. Never resolves if `value` is `None`.
pub async fn when<T, F: Future>(value: Option<T>, then: impl FnOnce(T) -> F) -> F::Output {
    match value {
        Some(value) => then(value).await,
        None => pending().await,
    }
}
