//! A state in this cluster and its lock, reached with the runner's own identity.

use std::{io::Read, path::Path, time::Duration};

use flate2::read::GzDecoder;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use nigari_base::errors::{api_message, error_chain};
use nigari_kube_ext::cluster;
use nigari_protocol::{MAX_STATE_BYTES, StateLease};
use nigari_store::state_lock::StateLock;
use serde::Deserialize;
use tokio::{sync::OnceCell, time::timeout};

const LIMIT: Duration = Duration::from_secs(15);
const STATE_VERSION: u64 = 4;

pub(super) struct InCluster {
    place: StateLease,
    client: OnceCell<Client>,
}

impl InCluster {
    pub fn new(place: StateLease) -> Self {
        Self { place, client: OnceCell::new() }
    }

    /// Returns whether this lock was released. `force-unlock` cannot release one that was taken to
    /// create the state, since it needs the state first.
    pub async fn release(&self, id: &str) -> bool {
        !id.is_empty() && self.ask(async |client| self.lock(client).release(id).await).await
    }

    /// Deletes the Lease if the job asks for that, and nobody holds it.
    pub async fn tidy(&self) {
        if self.place.remove {
            self.ask(async |client| self.lock(client).remove_if_free().await).await;
        }
    }

    /// What `state pull` would print, without the cost of starting the engine.
    ///
    /// `None` unless `backend` is the expected one, and its state is in one Secret, of format
    /// version 4, and not encrypted.
    pub async fn read(&self, backend: &str) -> Option<Vec<u8>> {
        #[derive(Deserialize)]
        struct Header {
            version: u64,
            encrypted_data: Option<serde::de::IgnoredAny>,
        }
        if backend != self.place.backend {
            return None;
        }
        let get = async |client| {
            Api::<Secret>::namespaced(client, &self.place.namespace)
                .get_opt(&self.place.secret)
                .await
        };
        let (packed, mut text) = (self.ask(get).await?.data?.remove("tfstate")?.0, Vec::new());
        GzDecoder::new(&packed[..]).take(MAX_STATE_BYTES).read_to_end(&mut text).ok()?;
        let header: Header = serde_json::from_slice(&text).ok()?;
        (header.version == STATE_VERSION && header.encrypted_data.is_none()).then_some(text)
    }

    fn lock(&self, client: Client) -> StateLock {
        StateLock::of(client, &self.place.namespace, &self.place.secret)
    }

    /// Calls the API server with a timeout. Logs a failure, and returns the default value for it.
    async fn ask<T: Default>(&self, work: impl AsyncFnOnce(Client) -> kube::Result<T>) -> T {
        let connect = async || {
            // A pod's own KUBECONFIG would be for the module, and so for another cluster.
            let config = match self.place.kubeconfig.as_str() {
                "" => kube::Config::incluster().map_err(|error| error_chain(&error))?,
                path => cluster::configure(Some(Path::new(path)))
                    .await
                    .map_err(|error| error_chain(&error))?,
            };
            cluster::client(config).map_err(|error| error_chain(&error))
        };
        let attempt = async {
            let client = self.client.get_or_try_init(connect).await?.clone();
            work(client).await.map_err(|error| api_message(&error))
        };
        let outcome = timeout(LIMIT, attempt).await.unwrap_or(Err("no answer in time".to_owned()));
        outcome
            .inspect_err(|why| tracing::warn!("failed to reach the state or its Lease: {why}"))
            .unwrap_or_default()
    }
}
