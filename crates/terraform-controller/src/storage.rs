//! What each namespace has stored in etcd, from the watches of Secrets and ConfigMaps, and how much
//! it may.

use std::{
    collections::{BTreeSet, HashMap},
    hash::{BuildHasher, RandomState},
};

use jiff::Timestamp;
use kube::{Resource, ResourceExt, runtime::watcher::Event};
use nigari_api::Reason;
use nigari_base::{sharding::Shard, shares::Share};
use nigari_kube_ext::problem::Problem;
use nigari_store::{
    backups::series_of,
    kept::KEPT_LABEL,
    usage::{Stored, stored_size},
};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::settings::Behaviour;

pub(crate) struct Storage {
    /// Indexed by `Stored`, as every such array here is.
    shares: [Share; 4],
    /// Only its namespaces are counted.
    shard: Shard,
    names: RandomState,
    /// Where the copies of states are, which count toward the namespace that they are from.
    trust_namespace: String,
    namespaces: Mutex<HashMap<String, Usage>>,
    /// The namespaces whose logs or backups have grown past their share.
    to_trim: Mutex<BTreeSet<String>>,
    overflowed: Notify,
}

#[derive(Default)]
struct Usage {
    totals: [u64; 4],
    /// By the hash of the kind and name, to keep this small.
    objects: HashMap<u64, Counted>,
}

struct Counted {
    bytes: u32,
    stored: Stored,
    is_secret: bool,
    /// For a backup: the hash of its series, and when it was made.
    series: Option<(u64, Timestamp)>,
    /// Set while its watch lists again, until the object is seen.
    is_unconfirmed: bool,
}

impl Storage {
    pub fn new(behaviour: &Behaviour, trust_namespace: &str) -> Self {
        let backups = behaviour.backup_budget;
        let budgets = [behaviour.plan_budget, behaviour.log_budget, backups, backups];
        Self {
            shares: budgets.map(|budget| behaviour.share(budget)),
            shard: behaviour.shard.clone(),
            names: RandomState::new(),
            trust_namespace: trust_namespace.to_owned(),
            namespaces: Mutex::default(),
            to_trim: Mutex::default(),
            overflowed: Notify::new(),
        }
    }

    pub fn limit(&self, namespace: &str, stored: Stored) -> u64 {
        self.shares[stored as usize].of(namespace)
    }

    pub fn used(&self, namespace: &str, stored: Stored) -> u64 {
        self.namespaces.lock().get(namespace).map_or(0, |usage| usage.totals[stored as usize])
    }

    /// The size of the rescued states and of each object's latest backup, which are never evicted.
    pub fn latest_backups(&self, namespace: &str) -> u64 {
        let (namespaces, mut latest) = (self.namespaces.lock(), HashMap::new());
        for counted in namespaces.get(namespace).iter().flat_map(|it| it.objects.values()) {
            let Some((series, made_at)) = counted.series else { continue };
            let (at, bytes) = latest.entry(series).or_insert((made_at, 0));
            if made_at > *at {
                (*at, *bytes) = (made_at, 0);
            }
            *bytes += if made_at == *at { u64::from(counted.bytes) } else { 0 };
        }
        latest.values().map(|(_, bytes)| bytes).sum()
    }

    pub fn namespaces(&self) -> Vec<String> {
        self.namespaces.lock().keys().cloned().collect()
    }

    /// Drops the namespaces that have gone to another replica.
    pub fn forget_unserved(&self) {
        self.namespaces.lock().retain(|namespace, _| self.shard.serves(namespace));
    }

    /// Refuses `bytes` more of plans, none of which is ever evicted. Pull requests and the revisions
    /// of sets stop at half of the share, so that they cannot keep a real plan from being stored.
    pub fn admit_plan(
        &self,
        namespace: &str,
        bytes: u64,
        is_secondary: bool,
    ) -> Result<(), Problem> {
        let limit = self.limit(namespace, Stored::Plans) >> u8::from(is_secondary);
        if self.used(namespace, Stored::Plans) + bytes <= limit {
            return Ok(());
        }
        let message = format!(
            "With {} KiB more, the namespace's plans would be past the {} KiB that {} may fill. Approve \
             its pending plans, delete their objects or close pull requests, or ask an administrator \
             to raise --plan-budget",
            bytes.div_ceil(1 << 10),
            limit >> 10,
            if is_secondary { "pull requests and sets" } else { "they" },
        );
        Err(Problem::transient(Reason::StorageFull, message))
    }

    /// Takes in an event from the watch of `kind`.
    pub fn note<K: Resource>(&self, kind: &str, event: &Event<K>) {
        let is_secret = match kind {
            "Secret" => true,
            "ConfigMap" => false,
            _ => return,
        };
        let mut namespaces = self.namespaces.lock();
        match event {
            Event::Init => {
                let all = namespaces.values_mut().flat_map(|usage| usage.objects.values_mut());
                all.filter(|it| it.is_secret == is_secret).for_each(|it| it.is_unconfirmed = true);
            }
            Event::InitDone => namespaces.retain(|_, Usage { totals, objects }| {
                let gone =
                    objects.extract_if(|_, it| it.is_secret == is_secret && it.is_unconfirmed);
                gone.for_each(|(_, it)| totals[it.stored as usize] -= u64::from(it.bytes));
                !objects.is_empty()
            }),
            Event::Apply(object) | Event::InitApply(object) | Event::Delete(object) => {
                let home = object.namespace().unwrap_or_default();
                let origin =
                    object.labels().get(KEPT_LABEL).filter(|_| home == self.trust_namespace);
                let namespace = origin.unwrap_or(&home).clone();
                if !self.shard.serves(&namespace) {
                    return;
                }
                let usage = namespaces.entry(namespace.clone()).or_default();
                let name = self.names.hash_one((is_secret, &home, &object.meta().name));
                if let Some(earlier) = usage.objects.remove(&name) {
                    usage.totals[earlier.stored as usize] -= u64::from(earlier.bytes);
                }
                if let Some(stored) =
                    Stored::of(object).filter(|_| !matches!(event, Event::Delete(_)))
                {
                    let bytes = stored_size(object) as u32;
                    let series = series_of(object).map(|(it, at)| (self.names.hash_one(it), at));
                    let counted =
                        Counted { bytes, stored, is_secret, series, is_unconfirmed: false };
                    usage.objects.insert(name, counted);
                    usage.totals[stored as usize] += u64::from(bytes);
                    if matches!(stored, Stored::Logs | Stored::Backups)
                        && usage.totals[stored as usize] > self.limit(&namespace, stored)
                    {
                        self.request_trim(namespace);
                    }
                } else if usage.objects.is_empty() {
                    namespaces.remove(&namespace);
                }
            }
        }
    }

    fn request_trim(&self, namespace: String) {
        self.to_trim.lock().insert(namespace);
        self.overflowed.notify_one();
    }

    /// Waits until a namespace needs trimming, and returns all that do.
    pub async fn overflowing(&self) -> BTreeSet<String> {
        self.overflowed.notified().await;
        std::mem::take(&mut self.to_trim.lock())
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Secret;
    use serde_json::json;

    use super::*;

    fn blob(name: &str) -> Secret {
        let (labels, annotations) =
            (json!({ "nigari.dev/blob": "" }), json!({ "nigari.dev/bytes": "1024" }));
        let metadata =
            json!({ "name": name, "namespace": "a", "labels": labels, "annotations": annotations });
        serde_json::from_value(json!({ "metadata": metadata })).unwrap()
    }

    #[test]
    fn only_an_objects_latest_backup_and_rescued_states_count_as_kept() {
        let storage = Storage::new(&Behaviour::default(), "trust");
        for (name, kind, year) in [
            ("old", "BeforeApply", 2001),
            ("new", "BeforeApply", 2003),
            ("new-1", "BeforeApply", 2003),
            ("saved", "Rescued", 2002),
        ] {
            let backup = json!({
                "id": name, "kind": kind, "lineage": "", "serial": 1, "digest": "",
                "madeAt": format!("{year}-01-01T00:00:00Z"),
            });
            let mut secret = blob(name);
            *secret.labels_mut() = [("nigari.dev/backup".into(), "app".into())].into();
            secret.annotations_mut().insert("nigari.dev/backup".into(), backup.to_string());
            storage.note("Secret", &Event::Apply(secret));
        }
        assert_eq!([storage.used("a", Stored::Backups), storage.latest_backups("a")], [8192, 6144]);
    }

    #[test]
    fn what_was_deleted_while_the_watch_was_down_stops_counting() {
        let storage =
            Storage::new(&Behaviour { plan_budget: 5000, ..Behaviour::default() }, "trust");
        for name in ["one", "two", "two"] {
            storage.note("Secret", &Event::Apply(blob(name)));
        }
        assert!(
            storage.admit_plan("a", 904, false).is_ok()
                && storage.admit_plan("b", 5000, false).is_ok()
        );
        assert!(
            storage.admit_plan("a", 905, false).is_err()
                && storage.admit_plan("b", 2501, true).is_err()
        );
        for event in [Event::Init, Event::InitApply(blob("one")), Event::InitDone] {
            storage.note("Secret", &event);
        }
        assert_eq!(storage.used("a", Stored::Plans), 2048);
        storage.note("Secret", &Event::Delete(blob("one")));
        assert!(storage.namespaces().is_empty());
    }
}
