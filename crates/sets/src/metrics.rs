//! The controller's Prometheus metrics, which are read from each set's status when they are scraped.

use std::{collections::BTreeMap, fmt, sync::Arc};

use nigari_api::{
    Reason, TerraformSet,
    set::{StageStatus, TerraformSetStatus},
};
use nigari_kube_ext::key::Key;
use parking_lot::Mutex;
use prometheus_client::{
    collector::Collector, encoding::DescriptorEncoder, metrics::MetricType, registry::Registry,
};

type OfStage = fn(&TerraformSetStatus, &StageStatus) -> i64;
type OfSet = fn(&TerraformSetStatus) -> usize;

const OF_STAGES: [(&str, &str, OfStage); 4] = [
    ("nigari_set_members", "A stage's members", |_, stage| stage.members),
    ("nigari_set_members_ready", "Those that are ready at its revision", |_, stage| stage.ready),
    (
        "nigari_set_revisions_behind",
        "How many revisions the source is ahead of a stage",
        |set, stage| {
            let [latest, own] =
                [&set.latest, &stage.pin].map(|pin| pin.as_ref().map_or(0, |it| it.sequence));
            latest - own
        },
    ),
    (
        "nigari_set_awaiting_promotion",
        "Whether a stage waits for a person to promote",
        |_, stage| (stage.reason == Reason::AwaitingPromotion).into(),
    ),
];
const OF_SETS: [(&str, &str, OfSet); 2] = [
    ("nigari_set_errors", "Members that cannot be generated or written, up to 50", |it| {
        it.errors.len()
    }),
    ("nigari_set_members_gone", "Members that are no longer generated, up to 50", |it| {
        it.gone.len()
    }),
];

/// The sets that this replica serves.
#[derive(Clone, Debug, Default)]
pub struct Metrics(Arc<Mutex<BTreeMap<Key, Arc<TerraformSet>>>>);

/// Keeps one set's series until it is dropped.
pub(crate) struct Series(Metrics, Key);

impl Metrics {
    /// Adds them to `registry`.
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        registry.register_collector(Box::new(metrics.clone()));
        metrics
    }

    pub(crate) fn of(&self, set: Key) -> Series {
        Series(self.clone(), set)
    }
}

impl Series {
    pub fn update(&self, set: Arc<TerraformSet>) {
        self.0.0.lock().insert(self.1.clone(), set);
    }
}

impl Drop for Series {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let sets = self.0.lock().clone();
        let statuses = || sets.iter().filter_map(|(key, set)| Some((key, set.status.as_ref()?)));
        for (name, help, value) in OF_STAGES {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (key, status) in statuses() {
                for stage in &status.stages {
                    let labels = [
                        ("namespace", &*key.namespace),
                        ("name", &key.name),
                        ("stage", &stage.name),
                    ];
                    family.encode_family(&labels)?.encode_gauge(&value(status, stage))?;
                }
            }
        }
        for (name, help, value) in OF_SETS {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (key, status) in statuses() {
                let labels = [("namespace", &*key.namespace), ("name", &key.name)];
                family.encode_family(&labels)?.encode_gauge(&(value(status) as i64))?;
            }
        }
        Ok(())
    }
}
