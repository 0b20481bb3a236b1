//! The kind cluster: one control-plane node and two workers.

use std::{
    fs::File,
    net::IpAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    NAME, REPOSITORY, cache,
    engine::Engine,
    node_image::NODE,
    process::{STEP_LIMIT, quiet, read},
    progress,
};

/// Not `cluster.local`, so that code which assumes the default fails.
pub const DOMAIN: &str = "nigari.test";
const READY_LIMIT: &str = "--timeout=3m";
const NODE_LOGS: [&str; 2] = ["/var/log/containerd.log", "/var/log/kubelet.log"];

/// A running cluster. It lasts as long as its engine's keeper.
#[derive(Debug, Serialize, Deserialize)]
pub struct Cluster {
    pub engine: Engine,
    pub kubeconfig: PathBuf,
    /// The gateway address of the nodes' network.
    pub host_ip: IpAddr,
}

impl Cluster {
    /// Returns once every node is ready and cluster DNS answers.
    pub async fn create(engine: Engine, run_dir: &Path) -> Result<Self> {
        progress("Creating the cluster");
        quiet(engine.docker().args(["network", "create", NAME])).await?;
        let format = "--format={{(index .IPAM.Config 0).Gateway}}";
        let gateway = quiet(engine.docker().args(["network", "inspect", format, NAME])).await?;
        let host_ip = gateway.trim().parse().context("the nodes' network has no gateway")?;
        let cluster = Self { engine, kubeconfig: run_dir.join("kubeconfig"), host_ip };
        match cluster.bring_up(run_dir).await {
            Ok(()) => Ok(cluster),
            Err(error) => {
                cluster.show_node_logs().await;
                Err(error)
            }
        }
    }

    async fn bring_up(&self, run_dir: &Path) -> Result<()> {
        let config = run_dir.join("kind.json");
        cache::write(&config, &kind_config().to_string())?;
        let mut kind = self.command("kind")?;
        kind.args(["create", "cluster", "--retain", "--name", NAME, "--image", NODE, "--config"])
            .arg(config)
            .env("KIND_EXPERIMENTAL_PROVIDER", "docker")
            .env("KIND_EXPERIMENTAL_DOCKER_NETWORK", NAME);
        quiet(&mut kind).await?;

        let corefile = include_str!("Corefile").replace("@DOMAIN@", DOMAIN);
        let config = json!({"data": {"Corefile": corefile}}).to_string();
        self.kubectl(&["patch", "configmap/coredns", "--patch", &config]).await?;
        // On the control-plane node, draining a worker never interrupts DNS.
        let placement = json!({"spec": {"replicas": 1, "template": {"spec": {
            "nodeSelector": {"node-role.kubernetes.io/control-plane": ""},
        }}}});
        self.kubectl(&["patch", "deployment/coredns", "--patch", &placement.to_string()]).await?;
        self.kubectl(&["wait", "--for=condition=Ready", "nodes", "--all", READY_LIMIT]).await?;
        self.kubectl(&["rollout", "status", "daemonset/kube-proxy", READY_LIMIT]).await?;
        self.kubectl(&["rollout", "status", "deployment/coredns", READY_LIMIT]).await
    }

    /// Copies images from the engine to every node, by way of the file `archive`.
    pub async fn load(&self, images: &[&str], archive: &Path) -> Result<()> {
        quiet(self.engine.docker().args(["save", "--output"]).arg(archive).args(images)).await?;
        let import = async |node: String| {
            let mut ctr = self.engine.docker();
            ctr.args(["exec", "--interactive", &node, "ctr", "--namespace=k8s.io"])
                .args(["images", "import", "-"])
                .stdin(File::open(archive).context("failed to open the saved images")?);
            read(&mut ctr, STEP_LIMIT).await
        };
        let [first, second, third] = nodes().map(import);
        tokio::try_join!(first, second, third).map(drop)
    }

    /// A command that reaches the cluster as its admin.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Result<Command> {
        let mut command = self.engine.inside(program)?;
        // Clients cache what they discover under the home directory, by a port that is random.
        let discovery = self.kubeconfig.with_file_name("discovery");
        command.env("KUBECONFIG", &self.kubeconfig).env("KUBECACHEDIR", discovery);
        Ok(command)
    }

    async fn kubectl(&self, args: &[&str]) -> Result<()> {
        quiet(self.command("kubectl")?.arg("--namespace=kube-system").args(args)).await.map(drop)
    }

    /// Prints the end of each node's logs, before the nodes are removed.
    async fn show_node_logs(&self) {
        for node in nodes() {
            let mut tail = self.engine.docker();
            tail.args(["exec", &node, "tail", "--lines=15"]).args(NODE_LOGS);
            let mut console = self.engine.docker();
            console.args(["logs", "--tail=15", &node]);
            eprintln!("--- {node}");
            for mut command in [console, tail] {
                let _ = crate::process::show(&mut command, STEP_LIMIT).await;
            }
        }
    }
}

/// The containers that kind makes from [`kind_config`].
fn nodes() -> [String; 3] {
    ["control-plane", "worker", "worker2"].map(|role| format!("{NAME}-{role}"))
}

fn kind_config() -> Value {
    // With a single replica, leader election only risks losing the lease on a busy machine.
    let no_leader_election = json!({"extraArgs": {"leader-elect": "false"}});
    let kubeadm = json!({
        "kind": "ClusterConfiguration",
        "imageRepository": REPOSITORY,
        "networking": {"dnsDomain": DOMAIN},
        "controllerManager": no_leader_election,
        "scheduler": no_leader_election,
    });
    json!({
        "apiVersion": "kind.x-k8s.io/v1alpha4",
        "kind": "Cluster",
        // The nodes' runtime lacks them, so runner pods must fall back from them.
        "featureGates": {"ImageVolume": true},
        // The node image's entrypoint sets this network up.
        "networking": {"disableDefaultCNI": true, "podSubnet": "10.244.0.0/16"},
        "kubeadmConfigPatches": [kubeadm.to_string()],
        "nodes": [{"role": "control-plane"}, {"role": "worker"}, {"role": "worker"}],
    })
}
