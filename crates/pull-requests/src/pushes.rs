//! The forges' webhooks.
//!
//! A delivery only triggers a poll, and nothing else in it is trusted. Any manager may receive it,
//! so it is recorded in a ConfigMap that every shard's leader watches.

use std::{
    collections::BTreeMap,
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::Bytes,
    extract::{DefaultBodyLimit, State},
    http::{HeaderMap, StatusCode},
    routing::post,
};
use base64::{Engine, engine::general_purpose::STANDARD};
use futures::{Stream, StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
    runtime::{WatchStreamExt, watcher::watch_object},
};
use ring::hmac;
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::Mutex};
use tower::limit::GlobalConcurrencyLimitLayer;

use crate::{Error, Result, Settings, SourceAccess, config::Config, forge::SecretRef, short_hash};

const CONFIG_MAP: &str = "nigari-pushes";
const KEY: &str = "webhookSecret";
const MAX_BODY_BYTES: usize = 5 << 20;
const AT_ONCE: usize = 16;
const DELIVERY_LIMIT: Duration = Duration::from_secs(20);
/// Secrets are cached for this long, so that unauthenticated requests cannot flood the API server.
const SECRET_LIFE: Duration = Duration::from_secs(5);
/// Where each forge names the repository.
const NAMES: [&str; 5] = [
    "/project/path_with_namespace",
    "/repository/full_name",
    "/resource/repository/name",
    "/resource/pullRequest/repository/name",
    "/repository/name",
];

/// An event in a repository. Only the last part of its name is kept, which every form of its URL
/// has. Another repository with that name gets one needless poll.
#[derive(Clone, Debug, PartialEq)]
pub struct Push(String);

impl Push {
    fn to(path: &str) -> Self {
        let name = path.rsplit('/').next().unwrap_or(path);
        Self(short_hash(
            &percent_encoding::percent_decode_str(name).decode_utf8_lossy().to_lowercase(),
        ))
    }

    pub(crate) fn is_to(&self, git_url: &str) -> bool {
        nigari_source::location_of(git_url).is_ok_and(|location| Self::to(&location) == *self)
    }
}

struct Receiver {
    client: Client,
    settings: Settings,
    secrets: Mutex<Option<(Instant, Result<Vec<String>>)>>,
}

/// Receives webhook deliveries, at any path.
pub async fn serve_pushes(
    listener: TcpListener,
    client: Client,
    settings: Settings,
) -> io::Result<()> {
    let receiver = Arc::new(Receiver { client, settings, secrets: Mutex::default() });
    let bounded = axum::middleware::from_fn(async |request, next: axum::middleware::Next| {
        tokio::time::timeout(DELIVERY_LIMIT, next.run(request))
            .await
            .map_err(|_| StatusCode::REQUEST_TIMEOUT)
    });
    let routes = Router::new().fallback(post(deliver)).layer(DefaultBodyLimit::max(MAX_BODY_BYTES));
    axum::serve(
        listener,
        routes.layer(bounded).layer(GlobalConcurrencyLimitLayer::new(AT_ONCE)).with_state(receiver),
    )
    .await
}

async fn deliver(
    State(receiver): State<Arc<Receiver>>,
    headers: HeaderMap,
    body: Bytes,
) -> (StatusCode, &'static str) {
    let unavailable = |error: Error| {
        tracing::warn!("a webhook was not taken. {error}");
        (StatusCode::SERVICE_UNAVAILABLE, "The manager's log says why.\n")
    };
    match receiver.secrets().await {
        Ok(secrets) if secrets.iter().any(|secret| is_signed(secret, &headers, &body)) => {}
        Ok(_) => {
            return (StatusCode::UNAUTHORIZED, "The signature does not match webhookSecret.\n");
        }
        Err(error) => return unavailable(error),
    }
    let Ok(event) = serde_json::from_slice::<Value>(&body) else {
        return (StatusCode::UNSUPPORTED_MEDIA_TYPE, "Set the webhook's content type to JSON.\n");
    };
    let Some(Push(id)) = NAMES.iter().find_map(|at| event.pointer(at)?.as_str()).map(Push::to)
    else {
        return (StatusCode::OK, "It names no repository.\n");
    };
    let note = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": CONFIG_MAP }, "data": { &id: Timestamp::now() } });
    // Each repository has its own field manager, so applying its key leaves the others alone.
    let noted = notes(&receiver.client, &receiver.settings)
        .patch(CONFIG_MAP, &PatchParams::apply(&id).force(), &Patch::Apply(note))
        .await;
    noted
        .map_err(Error::api("note the push"))
        .map_or_else(unavailable, |_| (StatusCode::ACCEPTED, ""))
}

impl Receiver {
    async fn secrets(&self) -> Result<Vec<String>> {
        let mut known = self.secrets.lock().await;
        if let Some((_, secrets)) = known.as_ref().filter(|(read, _)| read.elapsed() < SECRET_LIFE)
        {
            return secrets.clone();
        }
        let read = async {
            let config = Config::read(&self.client, &self.settings).await?;
            let mut secrets = Vec::new();
            for name in std::collections::BTreeSet::from_iter(
                config.forges.iter().map(|it| &it.secret_name),
            ) {
                // One forge's missing Secret is no reason to refuse another's deliveries.
                let data =
                    SecretRef::new(&self.client, &config.secret_namespace, name).read().await;
                secrets.extend(data.ok().and_then(|mut data| data.remove(KEY)));
            }
            Some(secrets)
                .filter(|it| !it.is_empty())
                .ok_or(Error::new(format!("No Secret of the planner has the key {KEY}")))
        };
        known.insert((Instant::now(), read.await)).1.clone()
    }
}

fn is_signed(secret: &str, headers: &HeaderMap, body: &[u8]) -> bool {
    let header = |name: &str| headers.get(name)?.to_str().ok();
    let key = |bytes: &[u8]| hmac::Key::new(hmac::HMAC_SHA256, bytes);
    let own = key(secret.as_bytes());
    // Compares HMACs, so that the comparison takes constant time.
    let is_secret = |given: &[u8]| {
        hmac::verify(&own, given, hmac::sign(&own, secret.as_bytes()).as_ref()).is_ok()
    };

    let of_body = ["x-hub-signature-256", "x-hub-signature"]
        .iter()
        .find_map(|name| hex::decode(header(name)?.strip_prefix("sha256=")?).ok());
    let standard = || {
        let key = key(&STANDARD.decode(secret.strip_prefix("whsec_")?).ok()?);
        let signed = [
            format!("{}.{}.", header("webhook-id")?, header("webhook-timestamp")?).as_bytes(),
            body,
        ]
        .concat();
        let mut signatures = header("webhook-signature")?
            .split(' ')
            .filter_map(|it| STANDARD.decode(it.strip_prefix("v1,")?).ok());
        Some(signatures.any(|signature| hmac::verify(&key, &signed, &signature).is_ok()))
    };
    let basic =
        header("authorization").and_then(|it| STANDARD.decode(it.strip_prefix("Basic ")?).ok());
    of_body.is_some_and(|signature| hmac::verify(&own, body, &signature).is_ok())
        || standard() == Some(true)
        || header("x-gitlab-token").is_some_and(|token| is_secret(token.as_bytes()))
        || basic
            .is_some_and(|pair| pair.splitn(2, |byte| *byte == b':').nth(1).is_some_and(is_secret))
}

fn notes(client: &Client, settings: &Settings) -> Api<ConfigMap> {
    Api::namespaced(client.clone(), &settings.namespace)
}

/// The pushes that any manager receives from now on. Each also refreshes matching `spec.git`
/// sources.
pub fn follow_pushes(
    client: &Client,
    settings: &Settings,
    controller: Arc<dyn SourceAccess>,
) -> impl Stream<Item = Push> + use<> {
    let mut seen = BTreeMap::new();
    watch_object(notes(client, settings), CONFIG_MAP).default_backoff().flat_map(move |update| {
        let noted = update.ok().flatten().and_then(|notes| notes.data).unwrap_or_default();
        let is_new = |(id, time): &(String, String)| {
            seen.insert(id.clone(), time.clone()).as_ref() != Some(time)
        };
        let pushes = Vec::from_iter(noted.into_iter().filter(is_new).map(|(id, _)| Push(id)));
        pushes.iter().for_each(|push| controller.refresh_git(&|url| push.is_to(url)));
        stream::iter(pushes)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_forges_signature_is_accepted_only_with_the_right_secret() {
        // The first two are the examples in GitHub's and the Standard Webhooks' documentation.
        let github = [(
            "x-hub-signature-256",
            "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17",
        )];
        let standard = [
            ("webhook-id", "msg_p5jXN8AQM9LWM0D4loKWxJek"),
            ("webhook-timestamp", "1614265330"),
            ("webhook-signature", "v1,AAAA v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="),
        ];
        let cases = [
            ("It's a Secret to Everybody", "Hello, World!", &github[..]),
            ("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", r#"{"test": 2432232314}"#, &standard),
            ("It's a Secret to Everybody", "Hello, World!", &[("x-hub-signature", github[0].1)]),
            ("plain", "", &[("x-gitlab-token", "plain")]),
            ("plain", "", &[("authorization", "Basic YW55OnBsYWlu")]),
        ];
        for (secret, body, headers) in cases {
            let headers = HeaderMap::from_iter(
                headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())),
            );
            assert!(is_signed(secret, &headers, body.as_bytes()), "{headers:?}");
            assert!(!is_signed(&format!("{secret}BBBB"), &headers, body.as_bytes()));
            assert!(body.is_empty() || !is_signed(secret, &headers, b"other"));
            assert!(!is_signed(secret, &HeaderMap::new(), body.as_bytes()));
        }
    }
}
