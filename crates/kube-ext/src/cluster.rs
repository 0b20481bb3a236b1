//! Connecting to a cluster.

use std::{
    net::IpAddr,
    num::NonZeroU32,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use governor::{Quota, RateLimiter};
use k8s_openapi::api::{
    authentication::v1::{SelfSubjectReview, UserInfo},
    authorization::v1::{ResourceAttributes, SelfSubjectAccessReview},
};
use kube::{
    Api, Client, Config,
    client::Body,
    config::{InferConfigError, KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use tracing::Level;

/// The read timeout of every call. Watches reconnect just before it.
const READ_LIMIT: Duration = Duration::from_secs(295);

/// Why there is no client.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// There is neither a kubeconfig nor a pod's token.
    #[error("found no cluster; set KUBECONFIG, or run in a pod")]
    Infer(#[source] Box<InferConfigError>),
    /// The given kubeconfig is unusable.
    #[error("failed to use the kubeconfig")]
    Kubeconfig(#[source] KubeconfigError),
    /// Its credentials are unusable.
    #[error("failed to set up a Kubernetes client")]
    Client(#[source] kube::Error),
}

/// A client for this kubeconfig, or else for `KUBECONFIG`, `~/.kube/config` or the pod's cluster.
pub async fn connect(kubeconfig: Option<&Path>) -> Result<Client, Error> {
    client(configure(kubeconfig).await?)
}

/// The address and credentials that [`connect`] would use.
pub async fn configure(kubeconfig: Option<&Path>) -> Result<Config, Error> {
    match kubeconfig {
        Some(path) => {
            let file = Kubeconfig::read_from(path).map_err(Error::Kubeconfig)?;
            Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
                .await
                .map_err(Error::Kubeconfig)
        }
        None => Config::infer().await.map_err(|error| Error::Infer(Box::new(error))),
    }
}

/// As with kubectl, a proxy is never used for this machine.
pub fn spare_loopback(config: &mut Config) {
    let host = config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
    if host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback()) {
        config.proxy_url = None;
    }
}

/// A client with a read timeout, unless `config` has its own.
pub fn client(mut config: Config) -> Result<Client, Error> {
    spare_loopback(&mut config);
    config.read_timeout.get_or_insert(READ_LIMIT);
    let client = Client::try_from(config).map_err(Error::Client)?;
    Ok(if tracing::enabled!(Level::TRACE) { traced(client) } else { client })
}

/// Logs each call's method and path, and the time until its answer began. Never a body.
fn traced(inner: Client) -> Client {
    let namespace = inner.default_namespace().to_owned();
    let service = tower::service_fn(move |request: http::Request<Body>| {
        let inner = inner.clone();
        async move {
            let (began, call) =
                (Instant::now(), format!("{} {}", request.method(), request.uri().path()));
            let answer = inner.send(request).await;
            let status = answer.as_ref().ok().map(|it| it.status().as_u16());
            tracing::trace!(status, micros = began.elapsed().as_micros() as u64, "{call}");
            answer
        }
    });
    Client::new(service, namespace)
}

/// Whether the API server would allow the client's user this.
pub async fn is_allowed(client: &Client, attributes: ResourceAttributes) -> kube::Result<bool> {
    let mut review = SelfSubjectAccessReview::default();
    review.spec.resource_attributes = Some(attributes);
    let answer = Api::all(client.clone()).create(&Default::default(), &review).await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}

/// The client's user, as the API server has authenticated them.
pub async fn user_name(client: &Client) -> kube::Result<String> {
    Ok(user_info(client).await?.username.unwrap_or_default())
}

/// The same, with their groups.
pub async fn user_info(client: &Client) -> kube::Result<UserInfo> {
    let reviews = Api::<SelfSubjectReview>::all(client.clone());
    let review = reviews.create(&Default::default(), &SelfSubjectReview::default()).await?;
    Ok(review.status.and_then(|status| status.user_info).unwrap_or_default())
}

/// A client that sends one request for each `gap`, and up to `burst` at once after a pause.
pub fn paced(inner: Client, gap: Duration, burst: u16) -> Client {
    let Some(quota) = Quota::with_period(gap) else { return inner };
    let burst = NonZeroU32::new(burst.into()).unwrap_or(NonZeroU32::MIN);
    let limiter = Arc::new(tokio::sync::Mutex::new(RateLimiter::direct(quota.allow_burst(burst))));
    let namespace = inner.default_namespace().to_owned();
    let service = tower::service_fn(move |request| {
        let (inner, limiter) = (inner.clone(), limiter.clone());
        async move {
            // The lock is fair, so requests leave in the order in which they came.
            limiter.lock().await.until_ready().await;
            inner.send(request).await
        }
    });
    Client::new(service, namespace)
}
