//! HTTPS for the webhooks and the metrics, and telling the garden where the webhooks are.

mod certificates;
mod registration;

use axum::Router;
pub use certificates::Certificates;
pub use registration::{Registration, WebhookAddress, was_admitted};
use tokio::net::TcpListener;

pub async fn serve(
    listener: TcpListener,
    mut certificates: Certificates,
    routes: Router,
) -> std::io::Result<()> {
    nigari_base::https::serve(listener, move || certificates.current().clone(), routes).await
}
