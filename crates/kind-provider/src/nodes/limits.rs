//! Limits a node's memory and CPUs.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{
    Node,
    engine::{self, Capacity},
};

const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";

/// A size in Ki, Mi, Gi or Ti.
pub fn bytes(size: &str) -> Option<u64> {
    let mut units = ["Ki", "Mi", "Gi", "Ti"].into_iter().zip(1..);
    let size = units.find_map(|(unit, power)| {
        Some(size.strip_suffix(unit)?.parse::<f64>().ok()? * 1024_f64.powi(power))
    })?;
    (size.is_finite() && size >= 1.0).then_some(size as u64)
}

/// A number, which OpenTofu sends as text when it has no exact binary form.
pub fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}

/// A node's memory and CPU limits. Neither engine removes a limit, so "none" is its whole capacity.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    memory: u64,
    cpus: f64,
    engine: Capacity,
}

impl Limits {
    pub fn new(memory: Option<u64>, cpus: Option<f64>, engine: Capacity) -> Self {
        Self {
            memory: memory.map_or(engine.memory, |memory| memory.min(engine.memory)),
            cpus: cpus.map_or(engine.cpus, |cpus| cpus.min(engine.cpus)),
            engine,
        }
    }

    pub fn hold_for(&self, node: &Node) -> bool {
        let (memory, cpus) =
            (Some(node.memory).filter(|it| *it > 0), Some(node.cpus).filter(|it| *it > 0.0));
        let present = Self::new(memory, cpus, self.engine);
        present.memory == self.memory && (present.cpus - self.cpus).abs() < 0.001
    }

    pub async fn impose(&self, node: &Node) -> Result<()> {
        if self.hold_for(node) {
            return Ok(());
        }
        // The kubelet sees the whole machine, so reserve the rest, or the scheduler would overfill
        // the node. Do this first, so that the container's limits being set means that it was done.
        let mut config: Value = serde_saphyr::from_str(
            &node.exec(&["cat", KUBELET_CONFIG], "").await?,
        )
        .with_context(|| format!("failed to read the kubelet's configuration on {}", node.name))?;
        config["systemReserved"] = json!({
            "memory": (self.engine.memory - self.memory).to_string(),
            "cpu": format!("{:.0}m", (self.engine.cpus - self.cpus) * 1000.0),
        });
        node.write(KUBELET_CONFIG, &format!("{config:#}")).await?;
        node.exec(&["systemctl", "restart", "kubelet"], "").await?;
        let [memory, swap] =
            ["memory", "memory-swap"].map(|flag| format!("--{flag}={}", self.memory));
        let cpus = format!("--cpus={:.3}", self.cpus);
        engine::call(&["update", &memory, &swap, &cpus, &node.id], "").await.map(drop)
    }
}
