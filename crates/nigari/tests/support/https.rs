//! HTTPS for stand-ins.

use axum::Router;
use tokio::net::TcpListener;

pub async fn serve(listener: TcpListener, certificate: String, key: String, routes: Router) {
    let tls = std::sync::Arc::new(nigari_pki::https_config(&certificate, &key).unwrap());
    nigari_base::https::serve(listener, move || tls.clone(), routes).await.unwrap();
}
