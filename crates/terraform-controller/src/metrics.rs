//! The controller's Prometheus metrics.

use std::time::Duration;

use nigari_api::{
    attention::{Attention, Need, is_drifted},
    run::{PhaseStart, RunResult, Trigger},
    terraform::TerraformStatus,
};
use nigari_kube_ext::key::Key;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

type Labels<const N: usize> = [(&'static str, String); N];

#[derive(Clone)]
pub(crate) struct Metrics {
    runs: Family<Labels<2>, Counter>,
    phases: Family<Labels<1>, Histogram>,
    passes: Family<Labels<3>, Histogram>,
    waits: Family<Labels<1>, Histogram>,
    drift_found: Counter,
    /// These three have a series for an object only while it would be 1.
    needs: Family<Labels<3>, Gauge>,
    pending: Family<Labels<2>, Gauge>,
    drifted: Family<Labels<2>, Gauge>,
    pub queued: Gauge,
    pub active: Gauge,
    pub spares: Gauge,
    launches: Family<Labels<1>, Counter>,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self {
            runs: Family::default(),
            phases: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.1, 3.0, 11))
            }),
            passes: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.01, 4.0, 6))
            }),
            waits: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.25, 4.0, 8))
            }),
            drift_found: Counter::default(),
            needs: Family::default(),
            pending: Family::default(),
            drifted: Family::default(),
            queued: Gauge::default(),
            active: Gauge::default(),
            spares: Gauge::default(),
            launches: Family::default(),
        };
        registry.register(
            "gotk_reconcile_duration_seconds",
            "Time of each pass over an object",
            metrics.passes.clone(),
        );
        let registry = registry.sub_registry_with_prefix("nigari");
        registry.register("runs", "Finished runs", metrics.runs.clone());
        registry.register(
            "run_phase_seconds",
            "Time that runs spent in each phase",
            metrics.phases.clone(),
        );
        registry.register(
            "runs_queued",
            "Runs that wait for a free slot or for quota",
            metrics.queued.clone(),
        );
        registry.register(
            "namespace_queue_wait_seconds",
            "Time that runs waited for a slot",
            metrics.waits.clone(),
        );
        registry.register("runs_active", "Runs that have a runner", metrics.active.clone());
        registry.register("spare_runners", "Started runners in pools", metrics.spares.clone());
        registry.register(
            "runner_launches",
            "Runners that runs have got, from a pool or new",
            metrics.launches.clone(),
        );
        registry.register(
            "drift_detected",
            "Times that drift was found",
            metrics.drift_found.clone(),
        );
        registry.register(
            "drifted",
            "1 for an object whose drift is not yet repaired",
            metrics.drifted.clone(),
        );
        registry.register(
            "plan_pending",
            "1 for an object whose plan awaits approval",
            metrics.pending.clone(),
        );
        registry.register(
            "needs_person",
            "1 for each thing that an object needs a person for",
            metrics.needs.clone(),
        );
        metrics
    }

    pub fn run_closed(&self, trigger: Trigger, result: RunResult, phases: &[PhaseStart]) {
        self.runs
            .get_or_create(&[
                ("trigger", format!("{trigger:?}")),
                ("result", format!("{result:?}")),
            ])
            .inc();
        for (phase, next) in phases.iter().zip(phases.iter().skip(1)) {
            let spent = Duration::try_from(next.started_at.0.duration_since(phase.started_at.0))
                .unwrap_or_default();
            self.phases
                .get_or_create(&[("phase", format!("{:?}", phase.name))])
                .observe(spent.as_secs_f64());
        }
    }

    pub fn launched(&self, was_spare: bool) {
        let from = if was_spare { "pool" } else { "new" };
        self.launches.get_or_create(&[("from", from.to_owned())]).inc();
    }

    pub fn passed(&self, key: &Key, spent: Duration) {
        self.passes.get_or_create(&flux_labels(key)).observe(spent.as_secs_f64());
    }

    pub fn waited(&self, namespace: &str, spent: Duration) {
        self.waits
            .get_or_create(&[("namespace", namespace.to_owned())])
            .observe(spent.as_secs_f64());
    }

    pub fn forget_namespace(&self, namespace: &str) {
        self.waits.remove(&[("namespace", namespace.to_owned())]);
    }

    pub fn drift_found(&self) {
        self.drift_found.inc();
    }

    pub fn track(&self, key: &Key, status: &TerraformStatus, needs: &[Attention]) {
        let labels = [("namespace", key.namespace.clone()), ("name", key.name.clone())];
        flag(&self.pending, &labels, needs.iter().any(|it| it.need == Need::Approval));
        flag(&self.drifted, &labels, is_drifted(status));
        self.track_needs(key, needs);
    }

    pub fn track_needs(&self, key: &Key, needs: &[Attention]) {
        for need in Need::all() {
            let labels = [
                ("namespace", key.namespace.clone()),
                ("name", key.name.clone()),
                ("need", need.as_ref().to_owned()),
            ];
            flag(&self.needs, &labels, needs.iter().any(|it| it.need == *need));
        }
    }

    pub fn forget(&self, key: &Key) {
        self.track(key, &TerraformStatus::default(), &[]);
        self.passes.remove(&flux_labels(key));
    }
}

fn flag<const N: usize>(family: &Family<Labels<N>, Gauge>, labels: &Labels<N>, holds: bool) {
    if holds {
        family.get_or_create(labels).set(1);
    } else {
        family.remove(labels);
    }
}

fn flux_labels(key: &Key) -> Labels<3> {
    [
        ("kind", "Terraform".to_owned()),
        ("name", key.name.clone()),
        ("namespace", key.namespace.clone()),
    ]
}
