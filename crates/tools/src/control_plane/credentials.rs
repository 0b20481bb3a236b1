//! Certificates, keys and the admin kubeconfig.
//!
//! They are made once and kept, so that tokens and copies of the kubeconfig survive a restart. They
//! expire only in 4096, rcgen's default: anyone who can read them can read etcd's files too.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType,
    ExtendedKeyUsagePurpose::{self, ClientAuth, ServerAuth},
    IsCa, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde_json::json;

use crate::{Error, files};

pub(super) const CA: &str = "ca.crt";
pub(super) const SERVER_CERT: &str = "apiserver.crt";
pub(super) const SERVER_KEY: &str = "apiserver.key";
const ADMIN_CERT: &str = "admin.crt";
const ADMIN_KEY: &str = "admin.key";
/// etcd has its own authority, so that it accepts no Kubernetes credential.
pub(super) const ETCD_CA: &str = "etcd-ca.crt";
pub(super) const ETCD_CERT: &str = "etcd.crt";
pub(super) const ETCD_KEY: &str = "etcd.key";
pub(super) const TOKEN_KEY: &str = "service-account.key";
pub(super) const TOKEN_PUBLIC_KEY: &str = "service-account.pub";

type Authority = CertifiedIssuer<'static, KeyPair>;

/// A directory that holds all of the files named above.
#[derive(Debug)]
pub(super) struct Credentials {
    dir: PathBuf,
}

impl Credentials {
    /// Keeps the files in `dir` if they are all there, and replaces them all otherwise.
    pub fn ensure(dir: PathBuf) -> Result<Self, Error> {
        let fresh = generate().map_err(Error::Certificates)?;
        if !fresh.iter().all(|(name, _)| dir.join(name).is_file()) {
            files::remove_dir(&dir)?;
            files::restrict_dir(&dir)?;
            for (name, pem) in fresh {
                files::write_private(&dir.join(name), &pem)?;
            }
        }
        Ok(Self { dir })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    /// Writes a kubeconfig for `server` that refers to no other file.
    pub fn write_kubeconfig(&self, path: &Path, server: &str) -> Result<(), Error> {
        let inline = |name| {
            let path = self.path(name);
            fs::read(&path).map(|pem| STANDARD.encode(pem)).map_err(Error::io("read", &path))
        };
        let name = "nigari-dev";
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "contexts": [{"name": name, "context": {
                "cluster": name, "user": name, "namespace": "default",
            }}],
            "clusters": [{"name": name, "cluster": {
                "server": server,
                "certificate-authority-data": inline(CA)?,
            }}],
            "users": [{"name": name, "user": {
                "client-certificate-data": inline(ADMIN_CERT)?,
                "client-key-data": inline(ADMIN_KEY)?,
            }}],
        });
        files::write_private(path, &format!("{config:#}\n"))
    }

    /// A client that acts as the admin, trusts only our API server and ignores proxies.
    pub fn admin_client(&self) -> Result<reqwest::Client, Error> {
        let build = || -> Result<_, Box<dyn std::error::Error + Send + Sync>> {
            let mut roots = rustls::RootCertStore::empty();
            roots.add(CertificateDer::from_pem_file(self.path(CA))?)?;
            let chain = vec![CertificateDer::from_pem_file(self.path(ADMIN_CERT))?];
            #[expect(deprecated, reason = "post-quantum key exchange is no use on loopback")]
            let provider = Arc::new(rustls::crypto::ring::default_provider());
            let tls = rustls::ClientConfig::builder_with_provider(provider)
                .with_safe_default_protocol_versions()?
                .with_root_certificates(roots)
                .with_client_auth_cert(
                    chain,
                    PrivateKeyDer::from_pem_file(self.path(ADMIN_KEY))?,
                )?;
            Ok(reqwest::Client::builder().tls_backend_preconfigured(tls).no_proxy().build()?)
        };
        build().map_err(|source| Error::Credentials { dir: self.dir.clone(), source })
    }
}

fn generate() -> Result<[(&'static str, String); 10], rcgen::Error> {
    let (ca, etcd_ca) = (authority("nigari-dev-ca")?, authority("nigari-dev-etcd-ca")?);
    let (server_cert, server_key) = issue(&ca, "kube-apiserver", None, &[ServerAuth])?;
    let (admin_cert, admin_key) = issue(&ca, "admin", Some("system:masters"), &[ClientAuth])?;
    let (etcd_cert, etcd_key) = issue(&etcd_ca, "etcd", None, &[ServerAuth, ClientAuth])?;
    let token_key = new_key()?;
    Ok([
        (CA, ca.pem()),
        (SERVER_CERT, server_cert),
        (SERVER_KEY, server_key),
        (ADMIN_CERT, admin_cert),
        (ADMIN_KEY, admin_key),
        (ETCD_CA, etcd_ca.pem()),
        (ETCD_CERT, etcd_cert),
        (ETCD_KEY, etcd_key),
        (TOKEN_KEY, token_key.serialize_pem()),
        (TOKEN_PUBLIC_KEY, token_key.public_key_pem()),
    ])
}

fn new_key() -> Result<KeyPair, rcgen::Error> {
    // The API server opens a hundred connections to etcd as it starts. With rcgen's default of
    // P-384, their handshakes alone take three seconds.
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

fn authority(name: &str) -> Result<Authority, rcgen::Error> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    CertifiedIssuer::self_signed(params, new_key()?)
}

/// Returns a certificate for loopback and its key, as PEM.
fn issue(
    authority: &Authority,
    name: &str,
    group: Option<&str>,
    usages: &[ExtendedKeyUsagePurpose],
) -> Result<(String, String), rcgen::Error> {
    let mut params = CertificateParams::new(["127.0.0.1".to_owned(), "localhost".to_owned()])?;
    params.distinguished_name.push(DnType::CommonName, name);
    if let Some(group) = group {
        params.distinguished_name.push(DnType::OrganizationName, group);
    }
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = usages.to_vec();
    params.use_authority_key_identifier_extension = true;
    let key = new_key()?;
    Ok((params.signed_by(&key, authority)?.pem(), key.serialize_pem()))
}
