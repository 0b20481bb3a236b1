//! Credentials, and the short-lived tokens that some of them give.

use std::{collections::BTreeMap, time::Duration};

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use ring::{
    rand::SystemRandom,
    signature::{RSA_PKCS1_SHA256, RsaKeyPair},
};
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use serde_json::json;

use super::{
    http::answer,
    server::{Kind, Server},
    text,
};
use crate::{Error, Result};

const APP: [&str; 3] = ["githubAppID", "githubAppInstallationID", "githubAppPrivateKey"];
const OAUTH: [[&str; 3]; 2] = [
    ["gitlabOAuthClientID", "gitlabOAuthClientSecret", "gitlabOAuthRefreshToken"],
    ["oauthClientID", "oauthClientSecret", "oauthRefreshToken"],
];
/// A token is renewed this long before its end.
const MARGIN: Duration = Duration::from_mins(2);

/// The Secret that holds credentials.
#[derive(Clone)]
pub struct SecretRef {
    api: Api<Secret>,
    name: String,
}

/// What a Secret held. Has no `Debug`.
#[derive(Clone, PartialEq)]
pub struct Credentials {
    method: Method,
    pub(super) authority: Option<String>,
}

#[derive(Clone, PartialEq)]
enum Method {
    App {
        id: String,
        installation: u64,
        key: String,
    },
    /// The refresh token stays in the Secret, under this key, since each use may replace it.
    OAuth {
        id: String,
        secret: String,
        refresh_key: &'static str,
    },
    Token(String),
}

/// An `Authorization` header, and when to renew it.
#[derive(Clone)]
pub(super) struct Grant {
    pub header: String,
    pub renew_at: Timestamp,
}

impl SecretRef {
    /// Nothing is read yet.
    pub fn new(client: &Client, namespace: &str, name: &str) -> Self {
        Self { api: Api::namespaced(client.clone(), namespace), name: name.to_owned() }
    }

    /// Its values, without the blanks and line ends around them.
    pub async fn read(&self) -> Result<BTreeMap<String, String>> {
        let secret = self.api.get(&self.name).await.map_err(Error::api(format!("read {self}")))?;
        let values = secret.data.into_iter().flatten().filter_map(|(key, value)| {
            Some((key, nigari_base::text::decode(&value.0)?.trim().to_owned()))
        });
        Ok(values.filter(|(_, value)| !value.is_empty()).collect())
    }

    /// The first complete set of keys that a forge of this kind can use.
    pub async fn credentials(&self, kind: Kind) -> Result<Credentials> {
        let data = self.read().await?;
        let all = |[one, two, three]: [&str; 3]| {
            Some([data.get(one)?, data.get(two)?, data.get(three)?].map(String::clone))
        };
        let oauth = match kind {
            Kind::Gitlab => &OAUTH[..],
            Kind::Bitbucket | Kind::Gitea => &OAUTH[1..],
            Kind::Github | Kind::Azure => &[],
        };
        let method = if let Some([id, installation, key]) =
            all(APP).filter(|_| kind == Kind::Github)
        {
            let installation = installation
                .parse()
                .map_err(|_| Error::new(format!("{} in {self} is no number", APP[1])))?;
            Method::App { id, installation, key }
        } else if let Some(([id, secret, _], keys)) =
            oauth.iter().find_map(|keys| Some((all(*keys)?, keys)))
        {
            Method::OAuth { id, secret, refresh_key: keys[2] }
        } else {
            let token =
                data.get("token").filter(|token| token.bytes().all(|byte| byte.is_ascii_graphic()));
            let why = format!(
                "{self} has no complete credentials for {kind:?}; give it the key token, with one line"
            );
            Method::Token(token.ok_or(Error::new(why))?.clone())
        };
        Ok(Credentials { method, authority: data.get("ca.crt").cloned() })
    }
}

impl std::fmt::Display for SecretRef {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Secret {}/{}", self.api.namespace().unwrap_or_default(), self.name)
    }
}

impl Credentials {
    pub(super) fn expires(&self) -> bool {
        !matches!(self.method, Method::Token(_))
    }

    pub(super) async fn grant(
        &self,
        http: &reqwest::Client,
        server: &Server,
        from: &SecretRef,
    ) -> Result<Grant> {
        let bearer = |token: String, end: Timestamp| Grant {
            header: format!("Bearer {token}"),
            renew_at: end - MARGIN,
        };
        match &self.method {
            Method::Token(token) => {
                let header = match server.kind {
                    Kind::Azure => format!("Basic {}", STANDARD.encode(format!(":{token}"))),
                    Kind::Bitbucket if token.contains(':') => {
                        format!("Basic {}", STANDARD.encode(token))
                    }
                    _ => format!("Bearer {token}"),
                };
                Ok(Grant { header, renew_at: Timestamp::MAX })
            }
            Method::App { id, installation, key } => {
                let unusable = format!("{} in {from} is no RSA key in PEM", APP[2]);
                let jwt = app_jwt(id, key).ok_or(Error::new(unusable))?;
                let url =
                    format!("{}/app/installations/{installation}/access_tokens", server.api());
                let granted =
                    answer(http.post(url).bearer_auth(jwt), from).await?.successful()?.body;
                let end =
                    text(&granted["expires_at"]).parse().unwrap_or(Timestamp::now() + MARGIN * 2);
                Ok(bearer(text(&granted["token"]), end))
            }
            Method::OAuth { id, secret, refresh_key } => {
                let refresh = from.read().await?.remove(*refresh_key).unwrap_or_default();
                let mut form = vec![("grant_type", "refresh_token"), ("refresh_token", &refresh)];
                let request = match server.kind {
                    Kind::Bitbucket => http
                        .post(format!("{}/site/oauth2/access_token", server.url))
                        .basic_auth(id, Some(secret)),
                    kind => {
                        form.extend([("client_id", id.as_str()), ("client_secret", secret)]);
                        let path = if kind == Kind::Gitlab {
                            "oauth/token"
                        } else {
                            "login/oauth/access_token"
                        };
                        http.post(format!("{}/{path}", server.url))
                    }
                };
                let body = url::form_urlencoded::Serializer::new(String::new())
                    .extend_pairs(form)
                    .finish();
                let request =
                    request.header("content-type", "application/x-www-form-urlencoded").body(body);
                let granted = answer(request, from)
                    .await?
                    .successful()
                    .map_err(|error| Error {
                        message: format!("{refresh_key} in {from} gave no token: {error}"),
                        ..error
                    })?
                    .body;
                if let Some(next) =
                    granted["refresh_token"].as_str().filter(|next| *next != refresh)
                {
                    store_refresh_token(from, refresh_key, next).await?;
                }
                let life =
                    Duration::from_secs(granted["expires_in"].as_u64().unwrap_or(3600).min(86_400));
                Ok(bearer(text(&granted["access_token"]), Timestamp::now() + life))
            }
        }
    }
}

/// Retries, because the old refresh token is used up and the new one must not be lost.
async fn store_refresh_token(secret: &SecretRef, key: &str, token: &str) -> Result<()> {
    let (change, params) =
        (Patch::Merge(json!({ "stringData": { key: token } })), PatchParams::default());
    for pause in [1, 2, 4, 8, 16] {
        if secret.api.patch(&secret.name, &params, &change).await.is_ok() {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_secs(pause)).await;
    }
    let last = secret.api.patch(&secret.name, &params, &change).await;
    last.map(drop)
        .map_err(Error::api(format!("store the new {key} in {secret}, which now needs another")))
}

/// The JSON Web Token with which a GitHub App asks for an installation's token.
fn app_jwt(id: &str, pem: &str) -> Option<String> {
    let key = match PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok()? {
        PrivateKeyDer::Pkcs1(der) => RsaKeyPair::from_der(der.secret_pkcs1_der()),
        other => RsaKeyPair::from_pkcs8(other.secret_der()),
    };
    let (key, now) = (key.ok()?, Timestamp::now().as_second());
    // Dated back for clocks that differ, and within the ten minutes that GitHub allows.
    let parts = [
        json!({ "alg": "RS256", "typ": "JWT" }),
        json!({ "iat": now - 60, "exp": now + 480, "iss": id }),
    ];
    let signed = parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let mut signature = vec![0; key.public().modulus_len()];
    key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature).ok()?;
    Some(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)))
}
