//! A kind cluster's containers, as Docker or Podman reports them.

pub mod creation;
pub mod engine;
pub mod limits;
pub mod removal;

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use nigari_tools::ContainerEngine;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::sleep;

use self::engine::Mount;
use crate::{
    plugin::value::{items, text},
    process::{STEP_LIMIT, command, run, tool},
};

pub const CONTROL_PLANE: &str = "control-plane";
const BALANCER: &str = "external-load-balancer";
/// Polled, because a watch through `exec` would not survive an API server restart.
const READY_POLL: Duration = Duration::from_millis(500);
const WRITE: &str = r#"mkdir -p "$(dirname "$0")" && cat >"$0.new" && mv "$0.new" "$0""#;

#[derive(Clone, Debug)]
pub struct Node {
    pub id: String,
    pub name: String,
    pub role: String,
    pub image: String,
    pub is_running: bool,
    pub created: Timestamp,
    pub mounts: Vec<Mount>,
    /// In bytes and CPUs, and zero for no limit.
    pub memory: u64,
    pub cpus: f64,
}

pub struct Nodes {
    pub cluster: String,
    /// By name, with the load balancer if there is one.
    pub all: Vec<Node>,
}

/// The directory for the provider's files about a cluster.
fn workspace(cluster: &str) -> Result<PathBuf> {
    Ok(nigari_tools::data_dir()?.join("kind").join(cluster))
}

/// Builds a kind command for this cluster. It sets `KUBECONFIG`, so the user's own is not changed.
pub async fn kind(
    cluster: &str,
    args: &[&str],
    kubeconfig: &str,
) -> Result<tokio::process::Command> {
    let mut kind = command(tool("kind", &|_| ()).await?, args);
    kind.arg(format!("--name={cluster}")).env("KUBECONFIG", kubeconfig);
    kind.env(ContainerEngine::VARIABLE, ContainerEngine::chosen().await?.program());
    Ok(kind)
}

/// Fails if the cluster of this `kind_cluster` state is in the other engine. It would look gone, so
/// an apply would make a second one, and a destroy would wipe the data under it.
pub async fn check_engine(state: &Value) -> Result<()> {
    let (cluster, chosen) = (text(&state["name"]), ContainerEngine::chosen().await?);
    let recorded = match state["engine"].as_str() {
        Some(recorded) => recorded,
        None if chosen == ContainerEngine::Docker => return Ok(()),
        // An import may be from either engine, and an earlier state of ours is from Docker.
        None if Nodes::of(cluster).await?.is_empty() => ContainerEngine::Docker.program(),
        None => return Ok(()),
    };
    ensure!(
        recorded == chosen.program(),
        "the cluster {cluster} is not in {chosen}, which kind would now use. Run `export \
         {}={recorded}`. If it is gone for good, run `tofu state rm kind_cluster.this`",
        ContainerEngine::VARIABLE
    );
    Ok(())
}

impl Node {
    fn of(container: &Value) -> Result<Self> {
        let limit = |name: &str| container["HostConfig"][name].as_u64().unwrap_or_default();
        Ok(Self {
            id: text(&container["Id"]).to_owned(),
            name: text(&container["Name"]).trim_start_matches('/').to_owned(),
            role: text(&container["Config"]["Labels"]["io.x-k8s.kind.role"]).to_owned(),
            image: text(&container["Config"]["Image"]).to_owned(),
            is_running: container["State"]["Status"] == "running",
            created: text(&container["Created"]).parse()?,
            mounts: Vec::deserialize(&container["Mounts"])?,
            memory: limit("Memory"),
            cpus: limit("NanoCpus") as f64 / 1e9,
        })
    }

    pub async fn exec(&self, words: &[&str], input: &str) -> Result<String> {
        let answer =
            engine::call(&[&["exec", "--interactive", &self.id], words].concat(), input).await;
        answer.with_context(|| format!("on node {}", self.name))
    }

    pub async fn write(&self, path: &str, content: &str) -> Result<()> {
        self.exec(&["sh", "-c", WRITE, path], content).await.map(drop)
    }
}

impl Nodes {
    pub async fn of(cluster: &str) -> Result<Self> {
        let filter = format!("--filter=label=io.x-k8s.kind.cluster={cluster}");
        let containers = engine::inspect(&["--all", &filter]).await?;
        let mut all = containers.iter().map(Node::of).collect::<Result<Vec<_>>>()?;
        all.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(Self { cluster: cluster.to_owned(), all })
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// The Kubernetes nodes, without the load balancer.
    pub fn members(&self) -> impl Iterator<Item = &Node> {
        self.all.iter().filter(|node| node.role != BALANCER)
    }

    pub fn running(&self) -> impl Iterator<Item = &Node> {
        self.members().filter(|node| node.is_running)
    }

    pub fn named(&self, name: &str) -> Option<&Node> {
        self.all.iter().find(|node| node.name == name)
    }

    /// Each node's `/var`. Other volumes are the user's own.
    pub fn volumes(&self) -> Vec<String> {
        let mounts = self.all.iter().flat_map(|node| &node.mounts);
        mounts
            .filter(|mount| mount.destination == "/var")
            .filter_map(|mount| mount.name.clone())
            .collect()
    }

    pub fn control_plane(&self) -> Result<&Node> {
        let found = self.running().find(|node| node.role == CONTROL_PLANE);
        found.with_context(|| format!("cluster {} has no running control plane", self.cluster))
    }

    pub async fn kubectl(&self, args: &[&str]) -> Result<String> {
        let start = ["kubectl", "--kubeconfig=/etc/kubernetes/admin.conf", "--request-timeout=20s"];
        self.control_plane()?.exec(&[&start, args].concat(), "").await
    }

    /// For each Node object, whether it is Ready and its container is running.
    pub async fn readiness(&self) -> Result<BTreeMap<String, bool>> {
        let list: Value =
            serde_json::from_str(&self.kubectl(&["get", "nodes", "--output=json"]).await?)?;
        let verdict = |node: &Value| {
            let name = text(&node["metadata"]["name"]);
            let mut conditions = items(&node["status"]["conditions"]).iter();
            let is_ready = conditions.any(|it| it["type"] == "Ready" && it["status"] == "True");
            (name.to_owned(), is_ready && self.named(name).is_some_and(|node| node.is_running))
        };
        Ok(items(&list["items"]).iter().map(verdict).collect())
    }

    /// Waits without a timeout until all nodes are Ready. Keeps the current reason in `obstacle`.
    pub async fn until_ready(&self, obstacle: &mut String) {
        loop {
            *obstacle = match self.readiness().await {
                Ok(ready) => match self.members().find(|node| ready.get(&node.name) != Some(&true))
                {
                    Some(node) => format!("node {} is not Ready", node.name),
                    None => return,
                },
                Err(error) => format!("{error:#}"),
            };
            sleep(READY_POLL).await;
        }
    }

    pub async fn kubeconfig(&self) -> Result<String> {
        run(&mut kind(&self.cluster, &["get", "kubeconfig"], "/dev/null").await?, "", STEP_LIMIT)
            .await
    }
}
