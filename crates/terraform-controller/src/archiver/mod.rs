//! Turning states, objects, Runs, logs and events into the archive's records.
//!
//! Each goes to an outbox on disk, so nothing here waits for the bucket. `upkeep` sends them.

mod failures;
mod outbox;
mod upkeep;

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    io,
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, ResourceExt, api::ObjectMeta};
use nigari_api::{
    Reason, Run, Terraform,
    names::{BREAK_GLASS, MEMBERSHIP, RECONCILE_REQUEST, RENAMED_TO, RESTORED_FROM, SHARE_STATE},
    terraform::TerraformStatus,
};
use nigari_archive::{
    Keys,
    layout::{Kind, Version},
    records::{ObjectRecord, StateRecord},
};
use nigari_base::{
    files::{blocking, gzip},
    sharding::Parts,
};
use nigari_kube_ext::{events::Notice, key::Key, problem::Problem};
use parking_lot::Mutex;
use prometheus_client::{
    metrics::{counter::Counter, gauge::Gauge},
    registry::Registry,
};
use serde_json::json;
use tokio::sync::{Notify, watch};

use self::{failures::Failures, outbox::Outbox};
use crate::settings::ArchiveSettings;

/// How much may wait on disk. History stops at half, so that it never keeps a state out.
const OUTBOX_BYTES: u64 = 2 << 30;
/// How long a new object waits for the first listing of the archive.
const LISTING_WAIT: Duration = Duration::from_secs(10);

pub(crate) struct Archiver {
    settings: ArchiveSettings,
    outbox: Arc<Outbox>,
    pushed: Notify,
    /// Each object's latest entry among the states, by its directory. `None` is its deletion.
    latest: Mutex<HashMap<String, (Timestamp, Option<Version>)>>,
    listing: watch::Sender<Listing>,
    /// A hash of each object's latest record.
    objects: Mutex<HashMap<Key, u64>>,
    hasher: RandomState,
    waiting: Gauge,
    failures: Failures,
    dropped: Counter,
}

/// For which namespaces the bucket's states have been listed since this replica took them over.
#[derive(Clone, Copy, Default)]
struct Listing {
    tried: Parts,
    /// For these, `latest` includes what the bucket has.
    done: Parts,
}

/// The archive has not been listed, so it is not known what it holds.
pub(crate) struct Unlisted;

fn states_of(object: &Key) -> String {
    Kind::States.directory(Some(&object.namespace), Some(&object.name))
}

/// The namespace in what [`states_of`] gives.
fn namespace_of(states: &str) -> &str {
    states.rsplit('/').nth(1).unwrap_or_default()
}

fn object_path(object: &Key) -> String {
    Kind::Objects.directory(Some(&object.namespace), Some(&object.name))
}

impl Archiver {
    pub fn new(
        settings: ArchiveSettings,
        dir: PathBuf,
        registry: &mut Registry,
    ) -> io::Result<Self> {
        let (waiting, failures, dropped) =
            (Gauge::default(), Failures::default(), Counter::default());
        let registry = registry.sub_registry_with_prefix("nigari_archive");
        registry.register(
            "waiting",
            "Records that are only on the manager's disk",
            waiting.clone(),
        );
        registry.register(
            "failing",
            "1 while the archive cannot be reached",
            failures.gauge.clone(),
        );
        registry.register("dropped", "Records that found no room on that disk", dropped.clone());
        Ok(Self {
            settings,
            outbox: Arc::new(Outbox::open(dir)?),
            pushed: Notify::new(),
            latest: Mutex::default(),
            listing: watch::Sender::default(),
            objects: Mutex::default(),
            hasher: RandomState::new(),
            waiting,
            failures,
            dropped,
        })
    }

    /// Forgets the other namespaces, since another replica adds to their records.
    pub fn keep_to(&self, parts: Parts) {
        self.listing.send_modify(|it| (it.tried, it.done) = (it.tried & parts, it.done & parts));
        self.latest.lock().retain(|states, _| parts.has(namespace_of(states)));
        self.objects.lock().retain(|object, _| parts.has(&object.namespace));
    }

    fn is_listed(&self, object: &Key) -> bool {
        self.listing.borrow().done.has(&object.namespace)
    }

    /// The latest version of the object's state that is known to be archived or on its way.
    pub fn known_state(&self, object: &Key) -> Option<Version> {
        self.latest.lock().get(&states_of(object))?.1.clone()
    }

    /// The same, unless the archive may have one that is not known.
    pub async fn latest_state(&self, object: &Key) -> Result<Option<Version>, Unlisted> {
        let mut listing = self.listing.subscribe();
        let tried = listing.wait_for(|it| it.tried.has(&object.namespace));
        let _ = tokio::time::timeout(LISTING_WAIT, tried).await.is_ok();
        self.is_listed(object).then(|| self.known_state(object)).ok_or(Unlisted)
    }

    /// The time for the object's next entry: after its latest, even if this machine's clock is behind.
    pub fn next_time(&self, object: &Key) -> Timestamp {
        let latest = self.latest.lock().get(&states_of(object)).map(|it| it.0);
        Timestamp::now().max(latest.map(|it| it + Duration::from_millis(1)).unwrap_or_default())
    }

    /// Entries are ordered by `as_of`, which is the `next_time` from before the state was read.
    pub async fn state(
        &self,
        object: &Key,
        version: Version,
        record: StateRecord,
        as_of: Timestamp,
    ) -> Result<(), Problem> {
        let seal = move |keys: &Keys, path: &str| keys.seal(path, record.to_bytes()?);
        self.add_to_states(object, Some(version), as_of, seal).await
    }

    /// For an object that goes. `is_over` lets its last state expire too.
    pub async fn forget(&self, object: &Key, is_over: bool) -> Result<(), Problem> {
        self.objects.lock().remove(object);
        self.push(object_path(object), OUTBOX_BYTES, |_, _| Ok(Vec::new())).await?;
        let may_have_state = self.known_state(object).is_some() || !self.is_listed(object);
        match is_over && may_have_state {
            true => {
                self.add_to_states(object, None, self.next_time(object), |_, _| Ok(b"\n".into()))
                    .await
            }
            false => Ok(()),
        }
    }

    async fn add_to_states(
        &self,
        object: &Key,
        version: Option<Version>,
        as_of: Timestamp,
        content: impl FnOnce(&Keys, &str) -> io::Result<Vec<u8>> + Send + 'static,
    ) -> Result<(), Problem> {
        let details = Version::details(version.as_ref());
        let path = Kind::States.record(&object.namespace, &object.name, as_of, &details);
        self.push(path, OUTBOX_BYTES, content).await?;
        let mut latest = self.latest.lock();
        if latest.get(&states_of(object)).is_none_or(|it| it.0 <= as_of) {
            latest.insert(states_of(object), (as_of, version));
        }
        Ok(())
    }

    /// Archives the object if it has changed. One that has not read its state yet is left out: it
    /// may be a namesake in a new cluster.
    pub async fn object(&self, client: &Client, object: &Terraform, status: &TerraformStatus) {
        let is_passing = object.metadata.deletion_timestamp.is_some()
            || object.spec.pull_request_commit().is_some();
        if status.state.is_none() || is_passing {
            return;
        }
        let (key, object) = (Key::of(object), lasting_parts(object, status));
        let hash = self.hasher.hash_one(json!(object).to_string());
        if self.objects.lock().get(&key) == Some(&hash) {
            return;
        }
        let archive = async {
            let home = Api::<Namespace>::all(client.clone()).get_metadata(&key.namespace).await;
            let home = home.map_err(Problem::api(Reason::StorageFailed, "read the namespace"))?;
            let record = ObjectRecord { object, namespace_labels: home.labels().clone() };
            let seal = move |keys: &Keys, path: &str| keys.seal(path, serde_json::to_vec(&record)?);
            self.push(object_path(&key), OUTBOX_BYTES, seal).await
        };
        match archive.await {
            Ok(()) => drop(self.objects.lock().insert(key, hash)),
            Err(problem) => tracing::error!(object = %key, "{problem}"),
        }
    }

    pub async fn run(&self, run: &Run) -> Result<(), Problem> {
        let (path, mut run) = (Kind::Runs.of_run(run), run.clone());
        (run.metadata.managed_fields, run.metadata.finalizers) = (None, None);
        self.push(path, OUTBOX_BYTES / 2, move |_, _| Ok(serde_json::to_vec(&run)?)).await
    }

    pub async fn log(&self, run: &Run, text: Vec<u8>) -> Result<(), Problem> {
        self.push(Kind::Logs.of_run(run), OUTBOX_BYTES / 2, move |_, _| gzip(&text)).await
    }

    pub async fn event(&self, object: &Terraform, notice: &Notice) {
        let (key, now) = (Key::of(object), Timestamp::now());
        let event = json!({
            "time": now,
            "namespace": key.namespace,
            "name": key.name,
            "uid": object.uid(),
            "type": format!("{:?}", notice.kind),
            "reason": notice.reason.as_ref(),
            "message": notice.message,
        });
        let path = Kind::Events.record(&key.namespace, &key.name, now, notice.reason.as_ref());
        if let Err(problem) =
            self.push(path, OUTBOX_BYTES / 2, move |_, _| Ok(format!("{event}\n").into())).await
        {
            tracing::error!(object = %key, "{problem}");
        }
    }

    async fn push(
        &self,
        path: String,
        limit: u64,
        content: impl FnOnce(&Keys, &str) -> io::Result<Vec<u8>> + Send + 'static,
    ) -> Result<(), Problem> {
        let (outbox, keys, action) = (
            self.outbox.clone(),
            self.settings.keys.clone(),
            format!("keep {path} for the archive"),
        );
        let pushed = blocking(move || outbox.push(&path, &content(&keys, &path)?, limit)).await;
        self.dropped.inc_by(pushed.is_err().into());
        self.waiting.set(self.outbox.count() as i64);
        self.pushed.notify_one();
        pushed.map_err(Problem::of(Reason::StorageFailed, action))
    }
}

/// What of an object means the same in another cluster. Requests and approvals do not.
fn lasting_parts(object: &Terraform, status: &TerraformStatus) -> Terraform {
    let ObjectMeta { name, namespace, uid, labels, mut annotations, .. } = object.metadata.clone();
    annotations.get_or_insert_default().retain(|name, _| {
        [SHARE_STATE, RESTORED_FROM, MEMBERSHIP, RENAMED_TO].contains(&name.as_str())
            || !(name.starts_with("nigari.dev/")
                || name == RECONCILE_REQUEST
                || name == BREAK_GLASS)
    });
    let status = TerraformStatus {
        state: status.state.clone(),
        in_doubt: status.in_doubt.clone(),
        more_in_doubt: status.more_in_doubt,
        cut_off_run: status.cut_off_run.clone(),
        ..TerraformStatus::default()
    };
    Terraform {
        metadata: ObjectMeta { name, namespace, uid, labels, annotations, ..ObjectMeta::default() },
        spec: object.spec.clone(),
        status: Some(status),
    }
}
