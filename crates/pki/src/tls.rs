//! TLS configuration from certificates.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    client::{WebPkiServerVerifier, danger::ServerCertVerifier},
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::WebPkiClientVerifier,
    version::TLS13,
};

use crate::{Authority, Error, Identity, RunnerNames};

impl Identity {
    /// A runner's configuration. It accepts only client certificates from its authority.
    pub fn server_config(&self) -> Result<ServerConfig, Error> {
        let clients = WebPkiClientVerifier::builder_with_provider(self.roots()?, provider())
            .build()
            .map_err(unusable)?;
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])
            .map_err(unusable)?
            .with_client_cert_verifier(clients)
            .with_single_cert(vec![self.leaf()?], self.private_key()?)
            .map_err(unusable)?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(config)
    }

    /// A client's configuration. It accepts only server certificates from its authority.
    pub fn client_config(&self) -> Result<ClientConfig, Error> {
        let mut config = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])
            .map_err(unusable)?
            .with_root_certificates(self.roots()?)
            .with_client_auth_cert(vec![self.leaf()?], self.private_key()?)
            .map_err(unusable)?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(config)
    }

    /// Whether a runner with this identity would still be accepted under both its names at `until`.
    pub fn serves(&self, authority: &Authority, names: RunnerNames<'_>, until: Timestamp) -> bool {
        let check = || {
            self.server_config()?;
            let servers = WebPkiServerVerifier::builder_with_provider(self.roots()?, provider())
                .build()
                .map_err(unusable)?;
            let until =
                UnixTime::since_unix_epoch(Duration::from_secs(until.as_second().unsigned_abs()));
            for name in [names.under_pods("any"), names.by_hostname("any")] {
                let name = ServerName::try_from(name).map_err(unusable)?;
                servers
                    .verify_server_cert(&self.leaf()?, &[], &name, &[], until)
                    .map_err(unusable)?;
            }
            Ok::<(), Error>(())
        };
        self.authority == authority.certificate() && check().is_ok()
    }

    fn roots(&self) -> Result<Arc<RootCertStore>, Error> {
        let mut roots = RootCertStore::empty();
        roots.add(parse("authority's certificate", &self.authority)?).map_err(unusable)?;
        Ok(Arc::new(roots))
    }

    fn leaf(&self) -> Result<CertificateDer<'static>, Error> {
        parse("certificate", &self.certificate)
    }

    fn private_key(&self) -> Result<PrivateKeyDer<'static>, Error> {
        parse("private key", &self.key)
    }
}

/// An HTTPS server's configuration, from a PEM chain and key. It asks clients for no certificate.
pub fn https_config(chain: &str, key: &str) -> Result<ServerConfig, Error> {
    let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).collect::<Result<_, _>>();
    let chain = chain.map_err(|source| Error::Parse { what: "certificate", source })?;
    ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(unusable)?
        .with_no_client_auth()
        .with_single_cert(chain, parse("private key", key)?)
        .map_err(unusable)
}

/// The certificates in a PEM file, without any key or other text that it holds.
pub fn certificates_in(file: &[u8]) -> Result<String, Error> {
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    let blocks = CertificateDer::pem_slice_iter(file).map(|found| {
        let found = found.map_err(|source| Error::Parse { what: "certificate", source })?;
        Ok(pem::encode_config(&pem::Pem::new("CERTIFICATE", found.to_vec()), config))
    });
    blocks.collect()
}

fn parse<T: PemObject>(what: &'static str, pem: &str) -> Result<T, Error> {
    T::from_pem_slice(pem.as_bytes()).map_err(|source| Error::Parse { what, source })
}

/// The crypto provider for every TLS connection.
#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but builds far faster than aws-lc"
)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn unusable(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::Configure(Box::new(error))
}
