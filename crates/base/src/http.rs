//! The HTTP client.

use reqwest::{Client, ClientBuilder};

/// A client that can still use plain HTTP in an image without system certificates.
pub fn http_client(adjust: impl Fn(ClientBuilder) -> ClientBuilder) -> reqwest::Result<Client> {
    adjust(Client::builder())
        .build()
        .or_else(|_| adjust(Client::builder().tls_certs_only([])).build())
}
