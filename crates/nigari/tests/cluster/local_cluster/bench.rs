//! One test's home directory, with the module in `infra/tofu`.

use std::{fs, path::PathBuf};

use nigari_testbed::{NODE_IMAGE, TestEnv};
use serde_json::Value;
use tempfile::TempDir;
use tokio::{process::Command, sync::MutexGuard};

use crate::{
    site::TURN,
    support::{
        NIGARI, at_home, attempt, command, manual::Reader, output, plane::Plane, tools, write_files,
    },
};

const KIND_NETWORK: &str = "KIND_EXPERIMENTAL_DOCKER_NETWORK";
const USERS_KUBECONFIG: &str = "# The user's own.\napiVersion: v1\nkind: Config\n";

pub struct Bench {
    pub env: TestEnv,
    pub name: String,
    /// The Docker network of its nodes.
    pub network: String,
    home: TempDir,
    volumes: String,
    _turn: MutexGuard<'static, ()>,
}

/// A value for `node_shapes`: a control plane, and this many workers.
pub fn shapes(workers: usize) -> String {
    let node = |name: &str, role| {
        format!("{{name = \"{name}\", role = \"{role}\", memory = \"2Gi\", cpu = 1.5}}")
    };
    let all = std::iter::once(node("main", "control-plane"))
        .chain((0..workers).map(|it| node(&format!("w{it}"), "runner")));
    format!("node_shapes = [{}]\n", all.collect::<Vec<_>>().join(", "))
}

impl Bench {
    pub async fn new(variables: &str) -> Self {
        let turn = TURN.lock().await;
        tools().await;
        let (env, home) = (TestEnv::from_env().unwrap(), tempfile::tempdir().unwrap());
        let name = format!("test-{}", nigari_base::digest::random_hex(3).unwrap());
        let network = nigari_testbed::NAME.to_owned();
        let mut bench = Self { env, name, network, home, volumes: String::new(), _turn: turn };
        bench.volumes = bench.run("docker volume ls --quiet").await;
        bench.write(".kube/config", USERS_KUBECONFIG);
        bench.set(variables);
        bench
    }

    pub fn set(&self, variables: &str) {
        let fixed = format!("cluster_name = \"{}\"\nnode_image = \"{NODE_IMAGE}\"\n", self.name);
        self.write("infra/tofu/tofu.tfvars", &format!("{fixed}{variables}"));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        write_files(self.home.path(), &[(name, text)]);
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// What is in the shared directory.
    pub fn shared(&self) -> Vec<String> {
        let entries = fs::read_dir(self.path("infra/data/shared")).unwrap();
        let mut names: Vec<_> =
            entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// `NAME` in the line stands for the cluster's.
    pub fn command(&self, line: &str) -> Command {
        let line = line.replace("NAME", &self.name);
        let mut words = line.split_whitespace();
        let mut command =
            command(words.next().map(|it| if it == "nigari" { NIGARI } else { it }).unwrap());
        at_home(&mut command, self.home.path()).args(words).env(KIND_NETWORK, &self.network);
        command
    }

    /// For whom the module's defaults give this cluster, with one node.
    pub async fn reader(&self) -> Reader {
        let mut reader = Reader::at(self.home.path()).await;
        reader.export(KIND_NETWORK, &self.network);
        reader.export("TF_VAR_cluster_name", &self.name);
        reader.export("TF_VAR_node_image", NODE_IMAGE);
        reader.export("TF_VAR_node_shapes", shapes(0).trim_start_matches("node_shapes = "));
        reader
    }

    /// Leads `command` to a container engine that is not there.
    pub fn cut_off<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let socket = format!("unix://{}", self.path("absent.sock").display());
        command.env("DOCKER_HOST", &socket).env("CONTAINER_HOST", &socket)
    }

    pub async fn attempt(&self, line: &str) -> Result<String, String> {
        attempt(&mut self.command(line), "").await
    }

    pub async fn run(&self, line: &str) -> String {
        self.attempt(line).await.unwrap_or_else(|complaint| panic!("{line}: {complaint}"))
    }

    pub fn tofu_command(&self, line: &str) -> Command {
        let (verb, rest) = line.split_once(' ').unwrap_or((line, ""));
        let approve = if ["apply", "destroy"].contains(&verb) { "-auto-approve" } else { "" };
        self.command(&format!("tofu -chdir=infra/tofu {verb} -no-color {approve} {rest}"))
    }

    /// All that OpenTofu said, on one line because it wraps its messages.
    pub async fn try_tofu(&self, line: &str) -> Result<String, String> {
        let ended = output(&mut self.tofu_command(line), "").await;
        let said = String::from_utf8([ended.stdout, ended.stderr].concat()).unwrap();
        let said = said.split_whitespace().collect::<Vec<_>>().join(" ");
        if ended.status.success() { Ok(said) } else { Err(said) }
    }

    pub async fn tofu(&self, line: &str) -> String {
        self.try_tofu(line).await.unwrap_or_else(|complaint| panic!("{line}: {complaint}"))
    }

    pub async fn status(&self) -> Value {
        serde_json::from_str(&self.run("nigari cluster status --output json").await).unwrap()
    }

    pub async fn cluster(&self) -> Plane {
        Plane::at(&self.path("infra/tofu/kubeconfig")).await
    }

    /// Runs a script on the node whose name ends so.
    pub async fn on_node(&self, node: &str, script: &str) -> String {
        attempt(&mut self.command(&format!("docker exec -i NAME-{node} sh -e")), script)
            .await
            .unwrap()
    }

    /// Runs the script that the cluster's provisioner is configured with, for the volume `pvc`.
    pub async fn provision(&self, node: &str, script: &str) {
        let config = self
            .cluster()
            .await
            .get("/api/v1/namespaces/local-path-storage/configmaps/local-path-config")
            .await;
        let places: Value =
            serde_json::from_str(config["data"]["config.json"].as_str().unwrap()).unwrap();
        let place = places["nodePathMap"][0]["paths"][0].as_str().unwrap();
        self.on_node(
            node,
            &format!("VOL_DIR={place}/pvc\n{}", config["data"][script].as_str().unwrap()),
        )
        .await;
    }

    pub async fn containers(&self) -> String {
        self.run("docker ps --all --quiet --filter label=io.x-k8s.kind.cluster=NAME").await
    }

    pub async fn assert_nothing_is_left(&self) {
        assert_eq!(self.containers().await, "");
        assert_eq!(self.run("docker volume ls --quiet").await, self.volumes);
        let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap();
        assert!(!mounts.contains(self.home.path().to_str().unwrap()), "{mounts}");
        assert_eq!(self.read(".kube/config"), USERS_KUBECONFIG);
        assert!(!self.path("infra/tofu/kubeconfig").exists());
    }

    pub async fn assert_destroyed(&self) {
        self.assert_nothing_is_left().await;
        assert_eq!(self.run("tofu -chdir=infra/tofu state list").await, "");
        assert_eq!(self.status().await["condition"], "Absent");
    }
}
