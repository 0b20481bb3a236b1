//! The HTTP endpoints for the kubelet and for Prometheus.

use std::{collections::BTreeMap, io, net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use kube::Client;
use parking_lot::Mutex;
use prometheus_client::{encoding::text::encode, registry::Registry};
use tokio::{net::TcpListener, time::timeout};

const API_LIMIT: Duration = Duration::from_secs(3);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The reasons why this process is not ready, by topic. Clones share them.
#[derive(Clone, Default)]
pub struct Readiness(Arc<Mutex<BTreeMap<&'static str, String>>>);

impl Readiness {
    /// Sets the reason for `topic`, or clears it with `None`.
    pub fn report(&self, topic: &'static str, obstacle: Option<String>) {
        let mut obstacles = self.0.lock();
        match obstacle {
            Some(obstacle) => obstacles.insert(topic, obstacle),
            None => obstacles.remove(topic),
        };
    }

    async fn answer(self, client: Client) -> (StatusCode, String) {
        let unreachable = match timeout(API_LIMIT, client.apiserver_version()).await {
            Ok(answer) => answer.err().map(|error| crate::errors::api_message(&error)),
            Err(_) => Some(format!("no answer within {API_LIMIT:?}")),
        };
        self.report("API server", unreachable);
        let obstacles = self.0.lock();
        if obstacles.is_empty() {
            return (StatusCode::OK, "ok\n".to_owned());
        }
        (
            StatusCode::SERVICE_UNAVAILABLE,
            obstacles.iter().map(|(topic, why)| format!("{topic}: {why}\n")).collect(),
        )
    }
}

/// Listens on `address`. If `::` cannot be bound, falls back to `0.0.0.0`.
pub async fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    match TcpListener::bind(address).await {
        Err(_) if address.is_ipv6() && address.ip().is_unspecified() => {
            TcpListener::bind(SocketAddr::from(([0, 0, 0, 0], address.port()))).await
        }
        bound => bound,
    }
}

/// Serves `/readyz`, and `/healthz`.
///
/// An answer from `/healthz` shows that the runtime is not stuck. The process exits by itself when
/// a controller stops, and a restart would not mend what `/readyz` reports.
pub async fn serve_health(
    listener: TcpListener,
    readiness: Readiness,
    client: Client,
) -> io::Result<()> {
    let ready = get(move || readiness.answer(client));
    axum::serve(
        listener,
        Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", ready),
    )
    .await
}

/// Serves `/metrics`.
pub async fn serve_metrics(listener: TcpListener, registry: Registry) -> io::Result<()> {
    axum::serve(listener, metrics_route(registry)).await
}

/// `/metrics`, for a server with TLS and authentication of its own.
pub fn metrics_route(registry: Registry) -> Router {
    let registry = Arc::new(registry);
    let metrics = get(move || async move {
        let mut text = String::new();
        encode(&mut text, &registry).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
        Ok::<_, StatusCode>(([(CONTENT_TYPE, OPEN_METRICS)], text))
    });
    Router::new().route("/metrics", metrics)
}
