//! A person's tokens, sealed for their browser to keep.
//!
//! The key is in an HttpOnly cookie, so scripts cannot read the tokens, and any replica can. The
//! sealed text travels in bodies and WebSocket messages, since proxies allow headers only 4 KiB.

use std::{sync::Arc, time::Duration};

use axum::{
    body::{Body, to_bytes},
    extract::{Request, State},
    http::{Method, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jiff::Timestamp;
use ring::{
    aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    hkdf::{HKDF_SHA256, Salt},
    rand::{SystemRandom, generate},
};
use serde::{Deserialize, Serialize};

use crate::{
    MAX_BODY_BYTES,
    failure::{Failure, Result},
    identity::ConsoleState,
};

pub const MAX_TOKEN_BYTES: usize = 32_000;
/// Two tokens, in base64.
pub const MAX_SEALED_BYTES: usize = 3 * MAX_TOKEN_BYTES;
/// The format's version. Text of another version does not open.
const VERSION: &[u8] = b"nigari-login-v1";
/// Marks a POST whose body starts with a line of sealed text, and names the method that is meant.
const METHOD_HEADER: &str = "nigari-method";
/// Marks the answer to a request that was not begun, and may be sent again after a renewal.
const RENEW_HEADER: &str = "nigari-renew";
/// Only a renewal shows that the provider has ended someone's access.
const LONGEST_RENEWAL_GAP: Duration = Duration::from_mins(5);

/// Has no `Debug`.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Login {
    /// What the API server gets.
    pub token: String,
    pub refresh_token: Option<String>,
    pub renew_at: Option<Timestamp>,
    /// Unknown for a pasted token.
    pub expires_at: Option<Timestamp>,
}

impl Login {
    pub fn granted(
        token: String,
        refresh_token: Option<String>,
        asked_at: Timestamp,
        life: Duration,
    ) -> Self {
        // A request that is let through must reach the API server in time.
        let margin = (life / 10).clamp(Duration::from_secs(1), Duration::from_secs(10));
        let life = life.saturating_sub(margin);
        let renew_at = asked_at.checked_add((life / 2).min(LONGEST_RENEWAL_GAP)).ok();
        Self { token, refresh_token, renew_at, expires_at: asked_at.checked_add(life).ok() }
    }

    pub fn has_expired(&self) -> bool {
        self.expires_at.is_some_and(|at| at <= Timestamp::now())
    }
}

pub fn expired() -> Failure {
    Failure::new(401, "Your login has expired")
}

pub struct Key(LessSafeKey);

impl Key {
    /// With the client's secret in the key, a refresh token stays useless without that secret.
    pub fn derive(cookie: &str, client_secret: &str) -> Option<Self> {
        let secret = Salt::new(HKDF_SHA256, client_secret.as_bytes()).extract(cookie.as_bytes());
        Some(Self(LessSafeKey::new(UnboundKey::from(
            secret.expand(&[VERSION], &AES_256_GCM).ok()?,
        ))))
    }

    pub fn seal(&self, login: &Login) -> Option<String> {
        let nonce: [u8; NONCE_LEN] = generate(&SystemRandom::new()).ok()?.expose();
        let mut bytes = serde_json::to_vec(login).ok()?;
        let once = Nonce::assume_unique_for_key(nonce);
        self.0.seal_in_place_append_tag(once, Aad::empty(), &mut bytes).ok()?;
        Some(URL_SAFE_NO_PAD.encode([&nonce[..], &bytes].concat()))
    }

    pub fn open(&self, sealed: &[u8]) -> Option<Login> {
        let mut bytes = URL_SAFE_NO_PAD.decode(sealed).ok()?;
        let (nonce, rest) = bytes.split_first_chunk_mut()?;
        let once = Nonce::assume_unique_for_key(*nonce);
        serde_json::from_slice(self.0.open_in_place(once, Aad::empty(), rest).ok()?).ok()
    }
}

/// Turns a request that carries sealed text into the one that is meant, with its [`Login`] as an
/// extension. Text that does not open counts as none.
pub async fn unpack(
    State(console): State<Arc<ConsoleState>>,
    request: Request,
    next: Next,
) -> Result<Response> {
    let meant = request.headers().get(METHOD_HEADER).filter(|_| request.method() == Method::POST);
    let Some(method) = meant.and_then(|it| Method::from_bytes(it.as_bytes()).ok()) else {
        return Ok(next.run(request).await);
    };
    let (mut parts, body) = request.into_parts();
    let body = to_bytes(body, MAX_SEALED_BYTES + MAX_BODY_BYTES).await;
    let body = body.map_err(|_| Failure::new(413, "The request is too long"))?;
    let mut lines = body.splitn(2, |byte| *byte == b'\n');
    let sealed = lines.next().unwrap_or_default();
    if let Some(login) = console.key(&parts.headers).and_then(|key| key.open(sealed)) {
        let is_logout = method == Method::DELETE && parts.uri.path() == "/api/session";
        if login.has_expired() && !is_logout {
            return Ok(([(RENEW_HEADER, "true")], expired()).into_response());
        }
        parts.extensions.insert(login);
    }
    parts.method = method;
    parts.headers.remove(header::CONTENT_LENGTH);
    let body = Body::from(lines.next().unwrap_or_default().to_vec());
    Ok(next.run(Request::from_parts(parts, body)).await)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_login_fits_and_opens_only_with_its_cookie_and_the_clients_secret() {
        let token = "t".repeat(MAX_TOKEN_BYTES);
        let login =
            Login::granted(token.clone(), Some(token.clone()), Timestamp::now(), Duration::MAX);
        let sealed = Key::derive("cookie", "secret").unwrap().seal(&login).unwrap();
        assert!(sealed.len() <= MAX_SEALED_BYTES);
        let open = |cookie, secret, text: &str| {
            Key::derive(cookie, secret).unwrap().open(text.as_bytes()).map(|it| it.token)
        };
        assert_eq!(open("cookie", "secret", &sealed), Some(token));
        assert_eq!(open("other", "secret", &sealed), None);
        assert_eq!(open("cookie", "other", &sealed), None);
        assert_eq!(open("cookie", "secret", &sealed[4..]), None);
        assert_eq!(open("cookie", "secret", ""), None);
    }
}
