//! One test's namespace, manager, Git repository and scratch directory.

use std::{
    fs::{self, File},
    ops::Deref,
    path::{Path, PathBuf},
};

use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{ResourceQuota, Secret, ServiceAccount},
    rbac::v1::{Role, RoleBinding},
};
use kube::api::Patch;
use nigari_kube_ext::cluster::connect;
use nigari_tools::control_plane::ControlPlane;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{process::Child, sync::OnceCell};

use crate::support::{
    attempt, command, eventually, flux, git, kept_dir, output,
    plane::{Plane, with_crds},
    program,
    space::{Space, Stack},
    tools, write_files,
};

/// Writes `apply TEXT` or `destroy TEXT` to the ledger. While the file `hold` exists, an apply stays unfinished.
pub const LEDGER: &str = r#"
variable "text" { default = "one" }

resource "terraform_data" "entry" {
  input            = var.text
  triggers_replace = var.text

  provisioner "local-exec" {
    command = "echo 'apply ${self.input}' >>$SCRATCH/ledger; while [ -e $SCRATCH/hold ]; do sleep 0.05; done"
  }
  provisioner "local-exec" {
    when    = destroy
    command = "echo 'destroy ${self.input}' >>$SCRATCH/ledger"
  }
}

output "text" { value = terraform_data.entry.output }
"#;

/// What the chart's viewer role allows.
pub const VIEW: &str = "get,list,watch terraforms,runs,planviews,approvals";

pub const LOCK: &str = "lock-tfstate-default-app";

pub fn text(value: &str) -> Value {
    json!([{ "name": "text", "value": value }])
}

/// The kubeconfig of the control plane that tests share. It has Nigari's and Flux's CRDs.
pub async fn shared_kubeconfig() -> &'static Path {
    static PLANE: OnceCell<ControlPlane> = OnceCell::const_new();
    let start = async || {
        let dir = kept_dir("control-plane");
        let _ = fs::remove_dir_all(&dir);
        let mut plane =
            with_crds(ControlPlane::start(&dir, &tools().await, &|_| ()).await.unwrap()).await;
        flux::install_crds(plane.kubeconfig()).await;

        plane.rediscover().await.unwrap();
        plane
    };
    PLANE.get_or_init(start).await.kubeconfig()
}

pub struct World {
    pub space: Space,
    pub scratch: Scratch,
    pub kubeconfig: PathBuf,
    /// The binary that managers are started from.
    pub program: PathBuf,
    pub managers: Vec<Child>,
}

impl Deref for World {
    type Target = Space;

    fn deref(&self) -> &Space {
        &self.space
    }
}

impl World {
    /// A world whose repository holds [`LEDGER`], with a manager.
    pub async fn start() -> Self {
        let mut world = Self::without_manager(shared_kubeconfig().await).await;
        world.start_manager("").await;
        world
    }

    /// A world whose repository holds `module` in the ledger's place.
    pub async fn with(module: &str, flags: &str) -> Self {
        let mut world = Self::without_manager(shared_kubeconfig().await).await;
        world.scratch.commit(&[("main.tf", module)]).await;
        world.start_manager(flags).await;
        world
    }

    pub async fn put_secret(&self, name: &str, data: Value) {
        self.put::<Secret>(name, json!({ "stringData": data })).await;
    }

    /// An object under `auto`, whose outputs go to the Secret of its own name.
    pub async fn automatic(&self, name: &str, mut spec: Value) -> Stack {
        spec["approvePlan"] = "auto".into();
        spec["writeOutputsToSecret"] = json!({ "name": name });
        self.named(name, spec).await
    }

    /// Waits until the output `result` is `wanted`, in the Secret of this name.
    pub async fn until_result(&self, name: &str, wanted: Value) {
        eventually(&format!("the result is {wanted}"), async || {
            let found: Value =
                serde_json::from_str(self.secret(name).await?.get("result")?).unwrap();
            (found == wanted).then_some(())
        })
        .await;
    }

    /// The command line, in this world's namespace.
    pub fn cli(&self, line: &str) -> tokio::process::Command {
        let mut cli = command(program());
        cli.env("KUBECONFIG", &self.kubeconfig)
            .args(["-n", &self.name])
            .args(line.split_whitespace());
        cli
    }

    /// Runs it, expects this exit code, and returns all that it printed.
    pub async fn exits(&self, code: i32, line: &str) -> String {
        let ended = output(&mut self.cli(line), "").await;
        let said = String::from_utf8([ended.stdout, ended.stderr].concat()).unwrap();
        assert_eq!(ended.status.code(), Some(code), "{line}: {said}");
        said
    }

    /// An account with these rights in this namespace, each `VERB,... RESOURCE,...`. Returns its token.
    pub async fn account(&self, name: &str, rights: &[&str]) -> String {
        let rule = |right: &&str| {
            let (verbs, resources) = right.split_once(' ').unwrap();
            let [verbs, resources] = [verbs, resources].map(|list| Vec::from_iter(list.split(',')));
            json!({ "apiGroups": ["*"], "verbs": verbs, "resources": resources })
        };
        self.put::<ServiceAccount>(name, json!({})).await;
        self.put::<Role>(name, json!({ "rules": Vec::from_iter(rights.iter().map(rule)) })).await;
        let binding = json!({ "roleRef": { "kind": "Role", "name": name }, "subjects": [{ "kind": "ServiceAccount", "name": name, "namespace": self.name }] });
        self.put::<RoleBinding>(name, binding).await;
        let plane = Plane::at(&self.kubeconfig).await;
        let token = plane.token(&self.name, name).await;
        let objects =
            format!("/apis/infra.contrib.fluxcd.io/v1alpha2/namespaces/{}/terraforms", self.name);
        let user = plane.with_token(&token);
        eventually("the rights count", async || {
            user.send("GET", &objects, &Value::Null).await.ok()
        })
        .await;
        token
    }

    pub async fn without_manager(kubeconfig: &Path) -> Self {
        let scratch = Scratch::new().await;
        scratch.commit(&[("main.tf", LEDGER)]).await;
        let space = Space::create(connect(Some(kubeconfig)).await.unwrap()).await;
        Self {
            space,
            scratch,
            kubeconfig: kubeconfig.to_owned(),
            program: program(),
            managers: Vec::new(),
        }
    }

    /// Another namespace, with a repository of its own, for this world's manager to serve too.
    pub async fn neighbour(&self) -> Self {
        Self::without_manager(&self.kubeconfig).await
    }

    /// A spec under `auto`, whose applies use this world's ledger whichever manager runs them.
    pub fn with_own_ledger(&self, mut spec: Value) -> Value {
        spec["approvePlan"] = "auto".into();
        spec["runnerPodTemplate"] =
            json!({ "spec": { "env": [{ "name": "SCRATCH", "value": self.scratch.path("") }] } });
        spec
    }

    /// Starts one more manager, in process mode unless `flags` say otherwise.
    pub async fn start_manager(&mut self, flags: &str) {
        let log = File::create(self.scratch.path(&format!("manager-{}.log", self.managers.len())))
            .unwrap();
        self.managers.push(self.manager(flags).await.stderr(log).spawn().unwrap());
    }

    /// The command for such a manager.
    pub async fn manager(&self, flags: &str) -> tokio::process::Command {
        let mut manager = self.scratch.command(&self.program);
        manager.env("KUBECONFIG", &self.kubeconfig).env("RUNTIME_NAMESPACE", &self.name);
        // It would beat a test's `SSL_CERT_FILE`.
        manager.env_remove("GIT_SSL_CAINFO");
        // The tests' larger stack must not hide an overflow of the manager's.
        manager.env_remove("RUST_MIN_STACK");
        // Memory is measured with the allocator's settings of the manager's image.
        let mut image = include_str!("../../../../Dockerfile").lines();
        let tunables = image.find_map(|line| line.strip_prefix("ENV GLIBC_TUNABLES="));
        manager.env("GLIBC_TUNABLES", tunables.unwrap());
        manager.args(["manager", "--health-addr=127.0.0.1:0", "--metrics-addr=127.0.0.1:0"]);
        manager
            .arg("--data-dir")
            .arg(self.scratch.path("data"))
            .args(flags.split_whitespace().filter(|word| switch(word).is_none()))
            .envs(flags.split_whitespace().filter_map(switch));
        if !flags.contains("--watch-all-namespaces") {
            manager.arg("--watch-all-namespaces=false");
        }
        if !flags.contains("--log-level") {
            manager.arg("--log-level=debug");
        }
        if !flags.contains("--runner-mode") {
            manager.arg("--runner-mode=process");
        }
        if !flags.contains("--runner-mode") && !flags.contains("--engine") {
            manager.arg("--engine").arg(tools().await.path("tofu").unwrap());
        }
        manager
    }

    pub async fn kill_manager(&mut self) {
        self.managers.last_mut().unwrap().kill().await.unwrap();
    }

    pub fn log(&self, manager: usize) -> String {
        self.scratch.read(&format!("manager-{manager}.log"))
    }

    /// The address that a manager has logged with this message.
    pub async fn address(&self, manager: usize, announcement: &str) -> String {
        eventually(announcement, async || {
            let log = self.log(manager);
            let mut lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            Some(
                lines.find(|line| line["message"] == announcement)?["address"].as_str()?.to_owned(),
            )
        })
        .await
    }

    /// The status and body of one of a manager's HTTP endpoints.
    pub async fn http(&self, manager: usize, path: &str) -> (u16, String) {
        let announcement = if path == "/metrics" { "serving metrics" } else { "serving health" };
        let address = self.address(manager, announcement).await;
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let response = client.get(format!("http://{address}{path}")).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    pub async fn until_metric(&self, line: &str) {
        let manager = self.managers.len() - 1;
        eventually(line, async || {
            self.http(manager, "/metrics").await.1.lines().any(|it| it == line).then_some(())
        })
        .await;
    }

    /// An object named `app`, on this world's repository.
    pub async fn app(&self, spec: Value) -> Stack {
        self.named("app", spec).await
    }

    pub async fn named(&self, name: &str, spec: Value) -> Stack {
        self.stack(name, json!({ "git": { "url": self.scratch.url(), "interval": "1s" } }), spec)
            .await
    }

    /// Whether anyone holds the lock of `app`'s state.
    pub async fn is_locked(&self) -> bool {
        let lease = self.api::<Lease>().get_opt(LOCK).await.unwrap();
        lease.and_then(|lease| lease.spec?.holder_identity).is_some()
    }

    /// Takes that lock as `tofu` on another machine would, with the id `theirs`.
    pub async fn lock_as_stranger(&self) -> Lease {
        let info =
            json!({ "ID": "theirs", "Who": "someone@laptop", "Created": "2026-01-02T03:04:05Z" });
        let metadata = json!({ "annotations": { "app.terraform.io/lock-info": info.to_string() } });
        self.merge(LOCK, json!({ "metadata": metadata, "spec": { "holderIdentity": "theirs" } }))
            .await
    }

    /// Has the API server refuse every further object of this resource.
    pub async fn fill_quota(&self, resource: &str) {
        let none = json!({ resource: "0" });
        self.put::<ResourceQuota>("full", json!({ "spec": { "hard": none } })).await;
        let status = Patch::Merge(json!({ "status": { "hard": none, "used": none } }));
        self.api::<ResourceQuota>()
            .patch_status("full", &Default::default(), &status)
            .await
            .unwrap();
    }

    pub async fn until_logged(&self, manager: usize, text: &str) {
        eventually(text, async || self.log(manager).contains(text).then_some(())).await;
    }

    /// The runner processes that this world's managers have started and not yet released.
    pub fn runners(&self) -> Vec<Pid> {
        self.processes_in("data/runners")
    }

    /// The runner processes that wait in pools.
    pub fn spares(&self) -> Vec<Pid> {
        self.processes_in("data/spares")
    }

    fn processes_in(&self, dir: &str) -> Vec<Pid> {
        let homes = fs::read_dir(self.scratch.path(dir)).into_iter().flatten();
        homes
            .filter_map(|home| {
                Pid::from_raw(fs::read_to_string(home.ok()?.path().join("pid")).ok()?.parse().ok()?)
            })
            .collect()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        for manager in &mut self.managers {
            let _ = manager.start_kill();
        }
        for runner in [self.runners(), self.spares()].concat() {
            let _ = kill_process_group(runner, Signal::KILL);
        }
        if std::thread::panicking() {
            (0..self.managers.len())
                .for_each(|manager| eprintln!("manager {manager}:\n{}", self.log(manager)));
        }
    }
}

/// Reads `NAME=VALUE` among a manager's flags as an environment variable.
fn switch(word: &str) -> Option<(&str, &str)> {
    word.split_once('=').filter(|_| word.starts_with(|letter: char| letter.is_ascii_uppercase()))
}

/// Each process of this machine, with its arguments joined by spaces.
pub fn processes() -> Vec<(Pid, String)> {
    let read = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        Some((pid, fs::read_to_string(entry.path().join("cmdline")).ok()?.replace('\0', " ")))
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(read).collect()
}

fn group_of(process: Pid) -> Option<i32> {
    let status = fs::read_to_string(format!("/proc/{}/stat", process.as_raw_pid())).ok()?;
    status.rsplit_once(") ")?.1.split(' ').nth(2)?.parse().ok()
}

/// The processes that `runner` has started, at any depth.
pub fn started_by(runner: Pid) -> Vec<(Pid, String)> {
    let mut found = processes();
    found.retain(|(pid, _)| *pid != runner && group_of(*pid) == Some(runner.as_raw_pid()));
    found
}

/// The engine that `runner` has at work on a plan or an apply.
pub fn engine_of(runner: Pid) -> Option<Pid> {
    started_by(runner)
        .into_iter()
        .find(|(_, line)| line.contains(" -input=false -json"))
        .map(|it| it.0)
}

pub fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_raw(child.id().unwrap() as i32).unwrap(), signal).unwrap();
}

/// A directory with the ledger, and a Git repository in `repo`.
pub struct Scratch(TempDir);

impl Scratch {
    pub async fn new() -> Self {
        let scratch = Self(tempfile::tempdir().unwrap());
        let mirror = tools().await.provider_mirror().unwrap();
        scratch.write(
            "tofurc",
            &format!("provider_installation {{\n  filesystem_mirror {{ path = {mirror:?} }}\n}}\n"),
        );
        scratch
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        write_files(self.0.path(), &[(name, text)]);
    }

    /// A program that runs the shell's `line`, and then the engine. Returns the manager's flag.
    pub async fn wrap_engine(&self, line: &str) -> String {
        let tofu = tools().await.path("tofu").unwrap();
        self.write("wrapper", &format!("#!/bin/sh\n{line}\nexec {tofu:?} \"$@\"\n"));
        // Copied by a child: a file that this process has open for writing cannot be executed.
        let mut install = command("install");
        attempt(install.arg("-D").args([self.path("wrapper"), self.path("bin/tofu")]), "")
            .await
            .unwrap();
        format!("--engine={}", self.path("bin/tofu").display())
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    pub fn ledger(&self) -> Vec<String> {
        self.read("ledger").lines().map(str::to_owned).collect()
    }

    pub async fn until_ledger(&self, lines: &[&str]) {
        eventually(&format!("the ledger is {lines:?}"), async || {
            (self.ledger() == lines).then_some(())
        })
        .await;
    }

    pub fn url(&self) -> String {
        format!("file://{}", self.path("repo").display())
    }

    /// A command whose modules find the ledger, and providers without a network.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> tokio::process::Command {
        let mut command = command(program);
        command.env("SCRATCH", self.0.path()).env("TF_CLI_CONFIG_FILE", self.path("tofurc"));
        command
    }

    pub async fn git(&self, line: &str) -> String {
        git::git(&self.path("repo"), line).await
    }

    /// Returns the new revision.
    pub async fn commit(&self, files: &[(&str, &str)]) -> String {
        write_files(&self.path("repo"), files);
        git::commit_all(&self.path("repo")).await;
        self.revision().await
    }

    pub async fn revision(&self) -> String {
        format!("main@sha1:{}", self.git("rev-parse HEAD").await)
    }
}
