//! The metrics for each namespace's runs and storage, which are read at each scrape.

use std::{fmt, sync::Arc};

use nigari_base::shares::Share;
use nigari_source::Sources;
use nigari_store::usage::Stored;
use prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::MetricType};

use crate::{downloads::Downloads, run::Queue, storage::Storage};

pub(crate) struct UsageMetrics {
    pub queue: Queue,
    pub storage: Arc<Storage>,
    pub sources: Sources,
    pub source_share: Share,
    pub downloads: Arc<Downloads>,
}

impl UsageMetrics {
    /// The namespace, the kind, the bytes in use and their limit.
    fn stored(&self) -> Vec<(String, &'static str, u64, u64)> {
        let mut rows = Vec::new();
        for namespace in self.storage.namespaces() {
            rows.extend(
                Stored::ALL.into_iter().zip(["plans", "logs", "backups", "kept-states"]).map(
                    |(stored, kind)| {
                        let used = self.storage.used(&namespace, stored);
                        (namespace.clone(), kind, used, self.storage.limit(&namespace, stored))
                    },
                ),
            );
            let (kept, limit) = (
                self.storage.latest_backups(&namespace),
                self.storage.limit(&namespace, Stored::Backups),
            );
            rows.push((namespace, "latest-backups", kept, limit));
        }
        for (namespace, used) in self.sources.usage() {
            let limit = self.source_share.of(&namespace);
            rows.push((namespace, "sources", used, limit));
        }
        let (downloads, limit) = self.downloads.usage();
        rows.extend(
            downloads.into_iter().map(|(namespace, used)| (namespace, "downloads", used, limit)),
        );
        rows
    }
}

impl Collector for UsageMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let (loads, stored) = (self.queue.loads(), self.stored());
        let runs = |count: fn(&(String, usize, usize)) -> usize| {
            Vec::from_iter(loads.iter().map(|it| (vec![("namespace", &*it.0)], count(it) as u64)))
        };
        let bytes = |count: fn(&(String, &str, u64, u64)) -> u64| {
            Vec::from_iter(
                stored.iter().map(|it| (vec![("namespace", &*it.0), ("kind", it.1)], count(it))),
            )
        };
        for (name, help, series) in [
            ("nigari_namespace_runs_queued", "Runs that wait for a slot", runs(|it| it.1)),
            ("nigari_namespace_runs_active", "Runs that hold a slot", runs(|it| it.2)),
            ("nigari_namespace_storage_bytes", "What is stored", bytes(|it| it.2)),
            ("nigari_namespace_storage_limit_bytes", "What may be stored", bytes(|it| it.3)),
        ] {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (labels, value) in series {
                family
                    .encode_family(&labels)?
                    .encode_gauge(&i64::try_from(value).unwrap_or(i64::MAX))?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for UsageMetrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("UsageMetrics")
    }
}
