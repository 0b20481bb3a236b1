//! What version 1 of the formats stored, opened by this release.
//!
//! An earlier binary made the files `fixtures/v1*`, in the ignored tests that `cargo xtask specimens` runs.

mod comment;
mod provider;
mod terminal;
mod trace;

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
};

use k8s_openapi::api::core::v1::Secret;
use nigari_kube_ext::cluster::connect;
use nigari_tools::control_plane::ControlPlane;
use serde_json::{Value, json};
use tokio::process::{Child, Command};

use crate::{
    support::{
        NIGARI, assert_has, attempt, command,
        git::git,
        kubectl,
        space::{Space, Stack},
        tools, write_files,
    },
    terminals::garden::control_plane,
    world::{Scratch, World, processes, shared_kubeconfig},
};

/// A saved plan and its fingerprint hold absolute paths, so this one never changes.
const HOME: &str = "/tmp/nigari-specimens";
const NAMESPACE: &str = "specimens";
const TRUST_NAMESPACE: &str = "specimens-trust";
const MODULE: &str = r#"
variable "text" {}
variable "password" {}

resource "terraform_data" "entry" {
  input            = var.text
  triggers_replace = [var.text, sha256(var.password)]

  provisioner "local-exec" {
    command = "echo 'apply ${self.input}' >>/tmp/nigari-specimens/ledger"
  }
  provisioner "local-exec" {
    when    = destroy
    command = "echo 'destroy ${self.input}' >>/tmp/nigari-specimens/ledger"
  }
}

output "text" { value = terraform_data.entry.output }
"#;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn read_objects(name: &str) -> Vec<Value> {
    serde_json::from_slice(&fs::read(fixture(name)).unwrap()).unwrap()
}

/// What `kubectl get` lists, in every namespace.
async fn listed(kubeconfig: &Path, what: &str) -> Vec<Value> {
    let line = format!("get {what} --all-namespaces --output json");
    let list: Value = serde_json::from_str(&kubectl(kubeconfig, &line, "").await.unwrap()).unwrap();
    list["items"].as_array().unwrap().clone()
}

fn write_objects(name: &str, objects: Vec<Value>) {
    let lines = Vec::from_iter(objects.into_iter().map(|mut object| {
        object["metadata"].as_object_mut().unwrap().remove("resourceVersion");
        object.to_string()
    }));
    fs::write(fixture(name), format!("[\n{}\n]\n", lines.join(",\n"))).unwrap();
}

fn home(name: &str) -> PathBuf {
    Path::new(HOME).join(name)
}

fn earlier_binary() -> PathBuf {
    env::var_os("NIGARI_EARLIER").expect("NIGARI_EARLIER is not set").into()
}

/// A control plane with the earlier binary's CRDs, and a world in it that starts that binary.
async fn earlier_world(name: &str) -> (ControlPlane, World) {
    let plane = control_plane(&format!("earlier-{name}")).await;
    let mut world = World::without_manager(plane.kubeconfig()).await;
    world.program = earlier_binary();
    apply_crds(&world, "").await;
    (plane, world)
}

async fn apply_crds(world: &World, flags: &str) {
    let mut crds = command(&world.program);
    crds.args(["crds", "--apply"]).args(flags.split_whitespace());
    attempt(crds.env("KUBECONFIG", &world.kubeconfig), "").await.unwrap();
}

/// The namespaces and the repository, with nothing in them yet.
struct Site {
    app: Stack,
    /// Keeps other checkouts' tests out of [`HOME`].
    _lock: File,
}

impl Site {
    async fn prepare(kubeconfig: &Path) -> Self {
        let lock = File::create(format!("{HOME}.lock")).unwrap();
        lock.lock().unwrap();
        let _ = fs::remove_dir_all(HOME);
        write_files(&home("repo"), &[("main.tf", MODULE)]);
        for line in ["init --quiet --initial-branch main", "add .", "commit --quiet --message one"]
        {
            git(&home("repo"), line).await;
        }
        fs::copy(kubeconfig, home("kubeconfig")).unwrap();
        for name in [NAMESPACE, TRUST_NAMESPACE] {
            kubectl(kubeconfig, &format!("create namespace {name}"), "").await.unwrap();
        }
        let space =
            Space { client: connect(Some(kubeconfig)).await.unwrap(), name: NAMESPACE.into() };
        Self { app: Stack { space, name: "app".into() }, _lock: lock }
    }

    async fn start_manager(&self, program: &Path) -> Child {
        let flags = format!(
            "manager --watch-all-namespaces=false --health-addr=127.0.0.1:0 \
             --metrics-addr=127.0.0.1:0 --runner-mode=process --data-dir={HOME}/data \
             --trust-namespace={TRUST_NAMESPACE} --engine"
        );
        let mut manager = Self::command(program, &flags);
        manager.arg(tools().await.path("tofu").unwrap()).env("RUNTIME_NAMESPACE", NAMESPACE);
        manager.stderr(File::create(home("manager.log")).unwrap()).spawn().unwrap()
    }

    fn command(program: &Path, line: &str) -> Command {
        let mut command = command(program);
        command.env("KUBECONFIG", home("kubeconfig")).args(line.split_whitespace());
        command
    }

    async fn cli(&self, line: &str) -> String {
        attempt(&mut Self::command(NIGARI.as_ref(), &format!("-n {NAMESPACE} {line}")), "")
            .await
            .unwrap()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        for (runner, _) in
            processes().into_iter().filter(|(_, line)| line.contains(&format!("{HOME}/data")))
        {
            let _ = rustix::process::kill_process(runner, rustix::process::Signal::KILL);
        }
    }
}

/// Writes `object` straight into etcd, since the API server would give it another UID.
async fn restore(kubeconfig: &Path, object: &Value) {
    let pki = kubeconfig.with_file_name("pki");
    let authority = format!("--etcd-cafile={}", pki.join("etcd-ca.crt").display());
    let (_, server) = processes().into_iter().find(|(_, line)| line.contains(&authority)).unwrap();
    let endpoint = server.split(' ').find_map(|flag| flag.strip_prefix("--etcd-servers=")).unwrap();

    let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap();
    let group =
        text("/apiVersion").rsplit_once('/').map_or(String::new(), |it| format!("{}/", it.0));
    let (kind, namespace) = (text("/kind").to_lowercase(), text("/metadata/namespace"));
    let key = format!("/registry/{group}{kind}s/{namespace}/{}", text("/metadata/name"));

    let mut put = command(tools().await.path("etcd").unwrap().with_file_name("etcdctl"));
    put.args([
        "--endpoints",
        endpoint,
        "--cacert=etcd-ca.crt",
        "--cert=etcd.crt",
        "--key=etcd.key",
    ]);
    attempt(put.current_dir(pki).args(["put", &key]), &object.to_string()).await.unwrap();
}

#[tokio::test]
async fn a_pending_plan_and_all_that_was_stored_beside_it_open_and_are_finished() {
    let kubeconfig = shared_kubeconfig().await;
    let site = Site::prepare(kubeconfig).await;
    for object in &read_objects("v1.json") {
        restore(kubeconfig, object).await;
    }
    let (app, stored) = (&site.app, site.app.get().await.status.unwrap());
    let (plan, last_run) = (stored.plan.pending.unwrap(), stored.last_run.unwrap().name);
    let _manager = site.start_manager(NIGARI.as_ref()).await;

    assert_has(&site.cli("show plan app").await, "\"two\" -> \"three\"");
    let view = nigari_store::views::plan_view(&app.space.client, &app.get().await).await;
    assert_eq!(view.unwrap().unwrap().entries[0].address, "terraform_data.entry");
    assert_has(&site.cli("runs app").await, &last_run);
    assert_has(&site.cli("logs app").await, "Plan: 1 to add");
    let backups = nigari_store::backups::Backups::of(&app.space.client, NAMESPACE, "app");
    let backup = backups.list().await.unwrap().remove(0).id;
    assert_has(&site.cli(&format!("state pull app --backup {backup}")).await, "\"one\"");

    app.approve(&plan).await;
    assert_eq!(app.until_ready().await.plan.last_applied, Some(plan));
    assert_eq!(app.space.secret("outputs").await.unwrap()["text"], "three");
    assert_eq!(fs::read_to_string(home("ledger")).unwrap(), "destroy two\napply three\n");

    // Without its source and its inputs, only what the earlier release kept can destroy this one.
    fs::remove_dir_all(home("repo")).unwrap();
    app.space.delete::<Secret>("inputs").await;
    let other = Stack { name: "other".into(), ..app.clone() };
    other.delete().await;
    other.until_gone().await;
    assert_has(&fs::read_to_string(home("ledger")).unwrap(), "destroy other\n");
}

#[tokio::test]
#[ignore = "needs an earlier binary: cargo xtask specimens PATH"]
async fn the_earlier_binary_writes_the_specimens() {
    let (dir, program) = (tempfile::tempdir().unwrap(), earlier_binary());
    let plane = ControlPlane::start(dir.path(), &tools().await, &|_| ()).await.unwrap();
    let site = Site::prepare(plane.kubeconfig()).await;
    attempt(&mut Site::command(&program, "crds --apply"), "").await.unwrap();
    let mut manager = site.start_manager(&program).await;

    let (space, text) = (&site.app.space, |it| json!([{ "name": "text", "value": it }]));
    space.put::<Secret>("inputs", json!({ "stringData": { "password": "a specimen" } })).await;
    let common = json!({
        "git": { "url": format!("file://{HOME}/repo") },
        "varsFrom": [{ "kind": "Secret", "name": "inputs" }],
        "destroyResourcesOnDeletion": true,
    });
    let other = json!({ "vars": text("other"), "approvePlan": "auto" });
    space.stack("other", common.clone(), other).await.until_ready().await;
    let spec = json!({ "vars": text("one"), "writeOutputsToSecret": { "name": "outputs" } });
    let app = space.stack("app", common, spec).await;
    for next in ["two", "three"] {
        app.approve(&app.until_pending(None).await).await;
        app.until_ready().await;
        app.edit(json!({ "vars": text(next) })).await;
    }
    app.until_pending(None).await;
    app.runs().await;
    manager.kill().await.unwrap();

    let mut objects = listed(plane.kubeconfig(), "terraforms,runs,planviews,secrets").await;
    // Certificates expire, and a manager makes new ones.
    objects.retain(|it| {
        it["type"] != "kubernetes.io/tls" && it["metadata"]["name"] != "nigari-authority"
    });
    write_objects("v1.json", objects);
}

/// A `dev` directory holds all of etcd's files, which is too much for a fixture.
#[tokio::test]
#[ignore = "needs an earlier binary: cargo xtask specimens PATH"]
async fn the_earlier_binarys_dev_directory_keeps_its_state_and_its_pending_plan() {
    let scratch = Scratch::new().await;
    let dev = async |program: &Path, line: &str, answer: &str| {
        let mut dev = scratch.command(program);
        dev.current_dir(scratch.path("")).env("XDG_DATA_HOME", scratch.path("data"));
        attempt(
            dev.args(["dev", "--dir", "dir", "module", "--once"]).args(line.split_whitespace()),
            answer,
        )
        .await
    };
    scratch.write("module/main.tf", crate::world::LEDGER);
    dev(&earlier_binary(), "--approve", "").await.unwrap();
    scratch.write("module/terraform.tfvars", "text = \"two\"");
    let planned = dev(&earlier_binary(), "", "no\n").await;
    assert_has(&planned.unwrap_err(), "was not applied");

    assert_has(&dev(NIGARI.as_ref(), "", "yes\n").await.unwrap(), "must be replaced");
    assert_eq!(scratch.ledger(), ["apply one", "destroy one", "apply two"]);
}

#[tokio::test]
#[ignore = "needs an earlier binary: cargo xtask specimens PATH"]
async fn the_earlier_binarys_cluster_module_is_replaced_whole() {
    let scratch = Scratch::new().await;
    let init = async |program: &Path| {
        let mut init = command(program);
        crate::support::at_home(&mut init, &scratch.path(""))
            .args(["cluster", "init", "--dir", "module"]);
        String::from_utf8(crate::support::output(&mut init, "").await.stderr).unwrap()
    };
    assert_has(&init(&earlier_binary()).await, "The module is in");
    let said = init(NIGARI.as_ref()).await;
    assert!(said.contains("The module is in") && !said.contains("Keeping your"), "{said}");
    assert_eq!(
        scratch.read("module/cluster.tf"),
        include_str!("../../../../infra/tofu/cluster.tf")
    );
}
