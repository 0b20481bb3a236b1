//! The controllers' metrics. Clones share their values.

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

#[derive(Clone, Default)]
pub struct Metrics {
    pub terminals: Gauge,
    pub leftovers: Gauge,
    pub reconciles: Counter,
    pub access_reviews: Counter,
    pub denials: Counter,
    pub recordings: Family<[(&'static str, String); 1], Gauge>,
    pub recordings_limit: Gauge,
}

impl Metrics {
    pub fn register(&self, registry: &mut Registry) {
        let Self {
            terminals,
            leftovers,
            reconciles,
            access_reviews,
            denials,
            recordings,
            recordings_limit,
        } = self.clone();
        registry.register(
            "nigari_recordings_bytes",
            "What a namespace's recordings take",
            recordings,
        );
        registry.register("nigari_recordings_limit_bytes", "What they may take", recordings_limit);
        registry.register("nigari_terminals", "Terminals that exist", terminals);
        registry.register(
            "nigari_terminal_leftovers",
            "Deleted Terminals whose objects could not all be removed yet",
            leftovers,
        );
        registry.register(
            "nigari_terminal_reconciles",
            "Passes over a Terminal's objects",
            reconciles,
        );
        registry.register(
            "nigari_terminal_access_reviews",
            "SubjectAccessReviews that admission has made",
            access_reviews,
        );
        registry.register("nigari_terminal_denials", "Requests that admission denied", denials);
    }
}
