//! The metric `nigari_tasks`, which is read at each scrape.

use std::fmt;

use prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::MetricType};
use tokio::runtime::Handle;

#[derive(Debug)]
pub struct Tasks;

impl Collector for Tasks {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let alive = Handle::current().metrics().num_alive_tasks() as i64;
        encoder
            .encode_descriptor("nigari_tasks", "Asynchronous tasks", None, MetricType::Gauge)?
            .encode_gauge(&alive)
    }
}
