//! Request extractors: the user, and the object that a route names.
//!
//! On a cluster, the user's token is [sealed](crate::sealed). Locally it is sent as a header,
//! because every port of a host gets that host's cookies.

use std::{collections::HashMap, net::SocketAddr, sync::Arc};

use axum::{
    extract::{FromRequestParts, Path},
    http::{HeaderMap, header, request::Parts},
};
use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Client, Resource, config::AuthInfo};
use nigari_api::names::is_name;
use nigari_archive::Archive;
use nigari_base::digest::sha256;
use nigari_client::Connected;
use parking_lot::Mutex;
use serde::Deserialize;
use url::Url;

use crate::{
    Audience,
    failure::{Failure, Result},
    logouts::{LoginId, Logouts},
    refreshes::Refreshes,
    sealed::{Key, Login, MAX_TOKEN_BYTES},
};

pub const KEY_COOKIE: &str = "nigari-key";
/// The prefix of the WebSocket subprotocol that carries a token. A browser can set no header there.
const TOKEN_PROTOCOL: &str = "token.";
const MAX_CLIENTS: usize = 256;

pub struct ConsoleState {
    pub audience: Audience,
    pub archive: Option<Archive>,
    pub refreshes: Refreshes,
    pub logouts: Logouts,
    /// For [`Audience::One`].
    token: String,
    /// Clients by token hash, cached to reuse their connections.
    clients: Mutex<HashMap<String, Connected>>,
}

/// A connection with the rights of whoever has made the request.
#[derive(Clone)]
pub struct User(pub Connected, Arc<Mutex<Connected>>);

/// The names in a route.
#[derive(Clone, Deserialize)]
pub struct At {
    pub namespace: String,
    #[serde(default)]
    pub name: String,
}

pub fn random_secret() -> Result<String> {
    nigari_base::digest::random_hex(32)
        .map_err(|_| Failure::new(500, "The system has no randomness"))
}

pub fn cookie<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let pairs = headers
        .get_all(header::COOKIE)
        .iter()
        .filter_map(|it| it.to_str().ok())
        .flat_map(|it| it.split(';'));
    pairs
        .filter_map(|pair| pair.trim().split_once('='))
        .find(|(key, _)| *key == name)
        .map(|(_, value)| value)
}

fn text(headers: &HeaderMap, name: header::HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

pub fn login_id(headers: &HeaderMap) -> Option<LoginId> {
    LoginId::of(cookie(headers, KEY_COOKIE)?)
}

impl ConsoleState {
    pub fn new(audience: Audience, archive: Option<Archive>) -> anyhow::Result<Self> {
        let shared = match &audience {
            Audience::Many { cluster, logouts, .. } => {
                logouts.clone().map(|list| (cluster.client.clone(), list))
            }
            Audience::One(_) => None,
        };
        Ok(Self {
            logouts: Logouts::new(shared),
            audience,
            archive,
            token: nigari_base::digest::random_hex(32)?,
            refreshes: Refreshes::default(),
            clients: Mutex::default(),
        })
    }

    pub fn url(&self) -> Option<&Url> {
        match &self.audience {
            Audience::Many { url, .. } => url.as_ref(),
            Audience::One(_) => None,
        }
    }

    pub fn entrance(&self, address: SocketAddr) -> String {
        match &self.audience {
            Audience::One(_) => format!("http://{address}/?token={}", self.token),
            Audience::Many { .. } => {
                self.url().map_or(format!("http://{address}/"), Url::to_string)
            }
        }
    }

    /// The CSRF check. A request without `Origin` is not from a browser, and needs a bearer token.
    pub fn is_own_origin(&self, headers: &HeaderMap) -> bool {
        match (text(headers, header::ORIGIN), self.url()) {
            (None, _) => {
                text(headers, header::AUTHORIZATION).is_some_and(|it| it.starts_with("Bearer "))
            }
            (Some(origin), Some(url)) => origin == url.origin().ascii_serialization(),
            (Some(origin), None) => origin
                .split_once("://")
                .is_some_and(|(_, host)| Some(host) == text(headers, header::HOST)),
        }
    }

    /// The key to the sealed login of the browser that has sent these headers.
    pub fn key(&self, headers: &HeaderMap) -> Option<Key> {
        self.key_from(cookie(headers, KEY_COOKIE)?)
    }

    /// `None` once that login has ended.
    pub fn key_from(&self, cookie: &str) -> Option<Key> {
        let Audience::Many { oidc, .. } = &self.audience else { return None };
        let client_secret = oidc.as_ref().and_then(|it| it.client_secret.as_deref());
        LoginId::of(cookie).filter(|login| !self.logouts.has_ended(login))?;
        Key::derive(cookie, client_secret.unwrap_or_default())
    }

    /// A client that uses `token`. In a shared console, only the API server validates it.
    pub fn admit(&self, token: &str) -> Result<Connected> {
        let key = sha256(token.as_bytes());
        let is_plausible = (1..=MAX_TOKEN_BYTES).contains(&token.len())
            && token.bytes().all(|byte| byte.is_ascii_graphic());
        let cluster = match &self.audience {
            // Compare hashes, to avoid a timing leak.
            Audience::One(user) if key == sha256(self.token.as_bytes()) => return Ok(user.clone()),
            Audience::Many { cluster, .. } if is_plausible => cluster,
            _ => return Err(Failure::new(401, "The token is missing or not valid")),
        };
        let mut clients = self.clients.lock();
        if let Some(known) = clients.get(&key) {
            return Ok(known.clone());
        }
        if clients.len() >= MAX_CLIENTS {
            clients.clear();
        }
        let mut config = cluster.config.clone();
        config.auth_info = AuthInfo { token: Some(token.into()), ..AuthInfo::default() };
        let client =
            nigari_kube_ext::cluster::client(config.clone()).map_err(anyhow::Error::from)?;
        let user = Connected {
            client,
            config,
            namespace: None,
            context_namespace: None,
            cluster_name: cluster.cluster_name.clone(),
            egress: Some(cluster.egress.clone().unwrap_or_default()),
        };
        Ok(clients.entry(key).or_insert(user).clone())
    }
}

impl FromRequestParts<Arc<ConsoleState>> for User {
    type Rejection = Failure;

    async fn from_request_parts(
        Parts { headers, extensions, .. }: &mut Parts,
        console: &Arc<ConsoleState>,
    ) -> Result<Self> {
        let bearer = text(headers, header::AUTHORIZATION).and_then(|it| it.strip_prefix("Bearer "));
        let offered = text(headers, header::SEC_WEBSOCKET_PROTOCOL).unwrap_or_default();
        let offered = offered.split(',').find_map(|it| it.trim().strip_prefix(TOKEN_PROTOCOL));
        // The login comes first, since a proxy may add its own `Authorization` header.
        let token = extensions.get::<Login>().map(|login| login.token.as_str());
        console.admit(token.or(bearer).or(offered).unwrap_or_default()).map(Self::new)
    }
}

impl User {
    /// Each request of its client goes through the connection that is the latest by then.
    pub fn new(connection: Connected) -> Self {
        let latest = Arc::new(Mutex::new(connection.clone()));
        let shared = latest.clone();
        let service = tower::service_fn(move |request| {
            let client = shared.lock().client.clone();
            async move { client.send(request).await }
        });
        let client = Client::new(service, connection.client.default_namespace());
        Self(Connected { client, ..connection }, latest)
    }

    /// The namespace that the user with this name most likely works in.
    pub fn home<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        let of_account =
            name.strip_prefix("system:serviceaccount:").and_then(|rest| rest.split(':').next());
        self.0.namespace.as_deref().or(self.0.context_namespace.as_deref()).or(of_account)
    }

    pub fn switch_to(&self, connection: Connected) {
        *self.1.lock() = connection;
    }

    /// For code that makes its own client from the configuration, which holds one fixed token.
    pub fn latest(&self) -> Connected {
        self.1.lock().clone()
    }

    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(
        &self,
        namespace: &str,
    ) -> Api<K> {
        Api::namespaced(self.0.client.clone(), namespace)
    }
}

impl<S: Send + Sync> FromRequestParts<S> for At {
    type Rejection = Failure;

    /// Validates the names, which go into API request paths.
    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let found = Path::<Self>::from_request_parts(parts, state).await.ok().map(|path| path.0);
        let valid =
            found.filter(|at| is_name(&at.namespace) && (at.name.is_empty() || is_name(&at.name)));
        valid.ok_or(Failure::new(400, "A name has only lower-case letters, digits, '-' and '.'"))
    }
}
