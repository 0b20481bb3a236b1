//! The HTTP client.

use reqwest::{Client, ClientBuilder};

/// Builds a client. Without system certificates, it trusts none, and plain HTTP still works.
pub fn http_client(adjust: impl Fn(ClientBuilder) -> ClientBuilder) -> reqwest::Result<Client> {
    adjust(Client::builder())
        .build()
        .or_else(|_| adjust(Client::builder().tls_certs_only([])).build())
}
