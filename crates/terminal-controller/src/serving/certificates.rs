//! A server's certificate: supplied in a directory, or issued and renewed by the manager.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api,
    api::{ObjectMeta, PostParams},
};
use nigari_kube_ext::garden::failure::call;
use nigari_pki::{Authority, https_config};
use rustls::ServerConfig;

const AUTHORITY_SECRET: &str = "terminal-webhook-authority";
const VALIDITY: Duration = Duration::from_hours(24 * 7);
const RENEW_AFTER: SignedDuration = SignedDuration::from_hours(24);
const CERTIFICATE: &str = "tls.crt";
const KEY: &str = "tls.key";

pub struct Certificates {
    source: Source,
    config: Arc<ServerConfig>,
}

enum Source {
    Directory { dir: PathBuf, loaded: [String; 2] },
    Issued { authority: Box<Authority>, host: String, at: Timestamp },
}

impl Certificates {
    /// What `dir` holds, if it holds a certificate.
    pub fn supplied(dir: Option<&Path>) -> Result<Option<Self>> {
        let Some(dir) = dir.filter(|dir| dir.join(CERTIFICATE).exists()) else { return Ok(None) };
        let loaded = read(dir)?;
        let config = https_config(&loaded[0], &loaded[1])
            .with_context(|| format!("failed to use the certificate in {}", dir.display()))?;
        let source = Source::Directory { dir: dir.to_owned(), loaded };
        Ok(Some(Self { source, config: Arc::new(config) }))
    }

    pub fn issued(authority: Authority, host: &str) -> Result<Self> {
        let at = Timestamp::now();
        let config = issue(&authority, host, at)?;
        let source = Source::Issued { authority: Box::new(authority), host: host.to_owned(), at };
        Ok(Self { source, config })
    }

    /// The authority that all replicas share. Whichever starts first makes it.
    pub async fn shared_authority(secrets: &Api<Secret>) -> Result<Authority> {
        let fresh = Authority::generate_named("Nigari terminal webhooks", Timestamp::now())?;
        let entry = |name: &str, pem: &str| (name.to_owned(), ByteString(pem.into()));
        let secret = Secret {
            metadata: ObjectMeta { name: Some(AUTHORITY_SECRET.to_owned()), ..Default::default() },
            type_: Some("kubernetes.io/tls".to_owned()),
            data: Some(BTreeMap::from([
                entry(CERTIFICATE, fresh.certificate()),
                entry(KEY, &fresh.key()),
            ])),
            ..Secret::default()
        };
        let action = format!("create Secret {AUTHORITY_SECRET}");
        match call(action, secrets.create(&PostParams::default(), &secret)).await {
            Ok(_) => return Ok(fresh),
            Err(failure) if failure.is(&[409]) => {}
            Err(failure) => return Err(failure.into()),
        }
        let action = format!("read Secret {AUTHORITY_SECRET}");
        let data = call(action, secrets.get(AUTHORITY_SECRET)).await?.data.unwrap_or_default();
        let pem =
            |name| data.get(name).map(|it| String::from_utf8_lossy(&it.0)).unwrap_or_default();
        Authority::load(&pem(CERTIFICATE), &pem(KEY)).with_context(|| {
            format!("Secret {AUTHORITY_SECRET} is damaged; delete it, and restart every replica")
        })
    }

    /// For a new connection. A failed renewal leaves the last good certificate in use.
    pub(super) fn current(&mut self) -> &Arc<ServerConfig> {
        if let Err(error) = self.refresh(Timestamp::now()) {
            tracing::warn!("failed to renew a serving certificate: {error:#}");
        }
        &self.config
    }

    fn refresh(&mut self, now: Timestamp) -> Result<()> {
        match &mut self.source {
            Source::Directory { dir, loaded } => {
                let present = read(dir)?;
                if present != *loaded {
                    self.config = Arc::new(https_config(&present[0], &present[1])?);
                    *loaded = present;
                }
            }
            Source::Issued { authority, host, at } if now.duration_since(*at) > RENEW_AFTER => {
                self.config = issue(authority, host, now)?;
                *at = now;
            }
            Source::Issued { .. } => {}
        }
        Ok(())
    }
}

fn issue(authority: &Authority, host: &str, now: Timestamp) -> Result<Arc<ServerConfig>> {
    let leaf = authority.issue_server(&[host], now, VALIDITY)?;
    Ok(Arc::new(https_config(&leaf.certificate, &leaf.key)?))
}

fn read(dir: &Path) -> Result<[String; 2]> {
    let [certificate, key] = [CERTIFICATE, KEY].map(|name| {
        let path = dir.join(name);
        fs::read_to_string(&path).with_context(|| format!("failed to read {}", path.display()))
    });
    Ok([certificate?, key?])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_issued_certificate_is_replaced_long_before_it_expires() {
        let now = Timestamp::now();
        let mut certificates =
            Certificates::issued(Authority::generate(now).unwrap(), "a").unwrap();
        let first = certificates.config.clone();
        certificates.refresh(now + SignedDuration::from_hours(1)).unwrap();
        assert!(Arc::ptr_eq(&first, &certificates.config));
        certificates.refresh(now + VALIDITY / 2).unwrap();
        assert!(!Arc::ptr_eq(&first, &certificates.config));
    }
}
