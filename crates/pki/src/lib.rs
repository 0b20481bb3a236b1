//! The certificate authority, leaf certificates and TLS configuration.
//!
//! One authority signs two kinds of leaf. A namespace's certificate is server-only, for that
//! namespace's runner names. The manager's is client-only. So a namespace's key can neither call a
//! runner nor impersonate another namespace's.

mod authority;
mod tls;

pub use authority::{Authority, Identity, RunnerNames};
pub use tls::{certificates_in, https_config, provider};

/// Why a certificate could not be made or used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Making or signing a certificate failed.
    #[error("failed to issue a certificate")]
    Issue(#[source] rcgen::Error),
    /// The stored authority is damaged.
    #[error("failed to load the certificate authority")]
    Load(#[source] rcgen::Error),
    /// A PEM text is damaged.
    #[error("failed to parse the {what}")]
    Parse {
        /// Which text.
        what: &'static str,
        /// The parser's error.
        source: rustls::pki_types::pem::Error,
    },
    /// The certificates do not make a usable configuration.
    #[error("failed to configure TLS")]
    Configure(#[source] Box<dyn std::error::Error + Send + Sync>),
    /// A validity date is out of range.
    #[error("the certificate's validity period is too long")]
    Validity,
}

#[cfg(test)]
mod tests;
