//! HTTPS for the webhooks and the metrics, and telling the garden where the webhooks are.

mod certificates;
mod registration;
mod reviews;

use axum::Router;
pub use certificates::Certificates;
pub use registration::{Registration, WebhookAddress, was_admitted};
pub use reviews::{is_allowed, with_authorization};
use tokio::net::TcpListener;

pub async fn serve(
    listener: TcpListener,
    mut certificates: Certificates,
    routes: Router,
) -> std::io::Result<()> {
    nigari_operator::https::serve(listener, move || certificates.current().clone(), routes).await
}
