//! Git credentials, read from the Secret keys that Flux's `GitRepository` uses.

use std::{collections::BTreeMap, fmt, sync::Arc};

use crate::Error;

const KEYS: &str = "username, password, bearerToken, ca.crt, caFile, tls.crt, tls.key, identity \
                    and known_hosts";

/// The contents of a Git Secret. `Debug` shows none of them.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Credentials(pub(crate) Arc<Keys>);

/// Each value is trimmed of line endings and is not empty.
#[derive(Default, PartialEq, Eq, Hash)]
pub(crate) struct Keys {
    pub username: Option<String>,
    /// For HTTPS, or the passphrase of `identity`.
    pub password: Option<String>,
    pub bearer_token: Option<String>,
    pub authority: Option<String>,
    pub client_certificate: Option<String>,
    pub client_key: Option<String>,
    pub identity: Option<String>,
    pub known_hosts: Option<String>,
}

impl Credentials {
    /// Reads a Secret's data. Unknown keys are ignored, but at least one must be known.
    pub fn from_secret(data: &BTreeMap<String, Vec<u8>>) -> Result<Self, Error> {
        let keys = Keys {
            username: line(data, "username")?,
            password: line(data, "password")?,
            bearer_token: line(data, "bearerToken")?,
            authority: text(data, "ca.crt")?.or(text(data, "caFile")?),
            client_certificate: text(data, "tls.crt")?,
            client_key: text(data, "tls.key")?,
            identity: text(data, "identity")?,
            known_hosts: text(data, "known_hosts")?,
        };
        if keys == Keys::default() {
            return Err(Error::BadCredentials(format!("the Secret has none of the keys {KEYS}")));
        }
        if keys.client_certificate.is_some() != keys.client_key.is_some() {
            return Err(Error::BadCredentials("tls.crt and tls.key must both be set".into()));
        }
        Ok(Self(Arc::new(keys)))
    }

    /// Only the certificate authority, which is no secret.
    pub(crate) fn authority_alone(&self) -> Option<Self> {
        let authority = Some(self.0.authority.clone()?);
        Some(Self(Arc::new(Keys { authority, ..Keys::default() })))
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Credentials(<redacted>)")
    }
}

fn text(data: &BTreeMap<String, Vec<u8>>, key: &str) -> Result<Option<String>, Error> {
    let Some(bytes) = data.get(key) else { return Ok(None) };
    let text = str::from_utf8(bytes)
        .map_err(|_| Error::BadCredentials(format!("the key {key} is not UTF-8 text")))?;
    // OpenSSH rejects a key with CRLF line endings.
    let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    Ok(Some(text.replace("\r\n", "\n")).filter(|text| !text.is_empty()))
}

/// A value that goes into a header or a line-based protocol.
fn line(data: &BTreeMap<String, Vec<u8>>, key: &str) -> Result<Option<String>, Error> {
    match text(data, key)? {
        Some(text) if text.contains(['\r', '\n', '\0']) => {
            Err(Error::BadCredentials(format!("the key {key} must be a single line")))
        }
        text => Ok(text),
    }
}
