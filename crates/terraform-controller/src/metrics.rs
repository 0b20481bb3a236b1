//! The controller's Prometheus metrics.

use std::time::Duration;

use nigari_api::{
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
    /// These two have a series for an object only while it has a pending plan, or has drifted.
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

    pub fn track(&self, key: &Key, status: &TerraformStatus) {
        let pending = status.plan.pending.is_some();
        let reported =
            status.last_run.as_ref().is_some_and(|last| last.result == RunResult::Drifted);
        let drifted = reported || (pending && status.plan.is_drift_detection_plan == Some(true));
        let labels = [("namespace", key.namespace.clone()), ("name", key.name.clone())];
        for (family, holds) in [(&self.pending, pending), (&self.drifted, drifted)] {
            if holds {
                family.get_or_create(&labels).set(1);
            } else {
                family.remove(&labels);
            }
        }
    }

    pub fn forget(&self, key: &Key) {
        self.track(key, &TerraformStatus::default());
        self.passes.remove(&flux_labels(key));
    }
}

fn flux_labels(key: &Key) -> Labels<3> {
    [
        ("kind", "Terraform".to_owned()),
        ("name", key.name.clone()),
        ("namespace", key.namespace.clone()),
    ]
}
