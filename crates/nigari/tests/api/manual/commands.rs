//! The commands that need no nodes, as their pages have them.

use std::{
    fs::{self, File},
    path::PathBuf,
};

use k8s_openapi::api::core::v1::Secret;
use rustix::process::{Signal, kill_process_group};
use serde_json::json;
use tokio::{io::AsyncWriteExt, process::Child, time::timeout};

use crate::{
    support::{
        LIMIT, assert_has, eventually,
        manual::{Reader, between},
        space::{Stack, condition},
    },
    world::{LEDGER, Scratch, World, signal, text},
};

/// Starts the page's `nigari dev`, and waits until it has shown `text`. Returns its kubeconfig.
async fn dev(reader: &mut Reader, scratch: &Scratch, start: &str, text: &str) -> (Child, PathBuf) {
    let screen = File::create(scratch.path("screen")).unwrap();
    let dev = reader.prepare(start).stdout(screen.try_clone().unwrap()).stderr(screen).spawn();
    let shown = async || Some(scratch.read("screen")).filter(|shown| shown.contains(text));
    let shown = eventually(&format!("`{start}` shows {text:?}"), shown).await;
    (dev.unwrap(), between(&shown, "export KUBECONFIG='", "'").next().unwrap().into())
}

async fn stop(mut dev: Child) {
    signal(&dev, Signal::INT);
    assert!(timeout(LIMIT, dev.wait()).await.unwrap().unwrap().success());
}

#[tokio::test]
async fn trying_it_locally() {
    let scratch = Scratch::new().await;
    scratch.write("infra/main.tf", LEDGER);
    scratch.commit(&[("prod/main.tf", &LEDGER.replace("\"one\"", "\"from-git\""))]).await;
    let mut reader = Reader::at(&scratch.path("")).await;
    reader.export("SCRATCH", scratch.path(""));
    reader.turn_to("dev.md");
    reader.run("export PATH").await;

    let (mut asking, kubeconfig) = dev(&mut reader, &scratch, "nigari dev ./", "[yes/no]").await;
    assert!(kubeconfig.starts_with(scratch.path(".local/share/nigari/dev")), "{kubeconfig:?}");
    asking.stdin.as_mut().unwrap().write_all(b"yes\n").await.unwrap();
    eventually("it has applied", async || scratch.read("screen").find("\nOutputs:")).await;
    stop(asking).await;
    assert_eq!(reader.improvise("tofu -chdir=infra state list").await, "terraform_data.entry\n");

    scratch.write("infra/terraform.tfvars", "text = \"two\"");
    assert_has(&reader.run("nigari dev ./infra --approve").await, "text = \"two\"");
    assert_eq!(scratch.ledger(), ["apply one", "destroy one", "apply two"]);

    let remote = format!("[url \"{}\"]\ninsteadOf = git@example.com:team/infra.git", scratch.url());
    scratch.write(".gitconfig", &remote);
    let (mut asking, kubeconfig) = dev(&mut reader, &scratch, "nigari dev git@", "[yes/no]").await;
    asking.stdin.as_mut().unwrap().write_all(b"yes\n").await.unwrap();
    eventually("it has applied", async || scratch.read("screen").find("\nOutputs:")).await;
    reader.export("KUBECONFIG", kubeconfig);
    reader.with("NAME", "prod").run("kubectl get secret").await;
    stop(asking).await;
    assert_has(&reader.improvise("tofu output").await, "from-git");

    let (bare, kubeconfig) = dev(&mut reader, &scratch, "nigari dev", "export KUBECONFIG").await;
    reader.export("KUBECONFIG", kubeconfig);
    assert_has(&reader.improvise("kubectl get terraforms,terminals").await, "No resources");
    stop(bare).await;
}

#[tokio::test]
async fn the_tasks_of_an_object() {
    let world = World::start().await;
    let backend = json!({ "secretSuffix": "app", "inClusterConfig": true });
    let spec = json!({ "backendConfig": backend, "retryInterval": "1s" });
    let network = world.named("network", spec).await;
    let mut reader = Reader::at(&world.scratch.path("")).await;
    reader.install("kubectl").await;
    fs::copy(&world.kubeconfig, world.scratch.path("kubeconfig")).unwrap();
    reader.export("KUBECONFIG", "kubeconfig");
    reader
        .improvise(&format!("kubectl config set-context --current --namespace {}", world.name))
        .await;

    approving_and_state(&mut reader, &world, &network).await;
    history(&mut reader).await;
    replacing_and_importing(&mut reader, &world, &network).await;
    troubleshooting(&mut reader, &world, &network).await;
}

async fn approving_and_state(reader: &mut Reader, world: &World, network: &Stack) {
    reader.turn_to("terraform.md");
    let plan = network.until_pending(None).await;
    reader.with("plan-main-b8e362c206", &plan).run("kubectl patch").await;
    network.until_reason("TerraformAppliedSucceed").await;
    network.edit(json!({ "approvePlan": "auto", "vars": text("two") })).await;
    network.until_ready().await;

    world.delete::<Secret>("tfstate-default-app").await;
    reader.run("kubectl annotate --overwrite terraform network reconcile").await;
    let message = network.until_stalled("StateChanged").await;
    let token = message.rsplit('=').next().unwrap();
    reader.with("TOKEN", token).run("kubectl annotate").await;
    network.until_ready().await;
    assert_eq!(world.scratch.ledger(), ["apply one", "destroy one", "apply two", "apply two"]);

    network.runs().await;
}

async fn history(reader: &mut Reader) {
    reader.turn_to("run.md");
    let table = reader.run("kubectl get runs").await;
    let columns = |text: &str| {
        let heading = text.lines().find(|line| line.starts_with("NAME")).unwrap();
        heading.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    assert_eq!(columns(&table), columns(reader.page()));
    assert_has(&table, "Approved");
}

async fn replacing_and_importing(reader: &mut Reader, world: &World, network: &Stack) {
    reader.turn_to("commands.md");
    let gateway = "resource \"terraform_data\" \"gateway\" { for_each = toset([\"a\", \"b\"]) }";
    network.until_ready_at(&world.scratch.commit(&[("gateway.tf", gateway)]).await).await;
    let shown = reader.with("aws_instance", "terraform_data").run("nigari replace").await;
    assert_has(&shown, "1 to add, 0 to change, 1 to destroy");
    network.until_ready().await;

    network.approve("").await;
    world.scratch.commit(&[("logs.tf", "resource \"terraform_data\" \"logs\" {}")]).await;
    network.until_pending(None).await;
    let shown = reader.with("aws_s3_bucket", "terraform_data").run("nigari import").await;
    assert_has(&shown, "1 to import, 0 to add");
    reader.improvise("nigari approve network --wait").await;
    assert_has(&reader.improvise("nigari state pull network").await, "team-logs");
}

async fn troubleshooting(reader: &mut Reader, world: &World, network: &Stack) {
    reader.turn_to("troubleshooting.md");
    network.runs().await;
    world.lock_as_stranger().await;
    world.scratch.write("hold", "");
    network.edit(json!({ "approvePlan": "auto", "vars": text("three") })).await;
    network.until("it is locked", |it| condition(it, "StateLocked").is_some()).await;
    reader.with("ID", "theirs").run("nigari force-unlock").await;

    let is_applying = async || world.scratch.read("ledger").find("apply three");
    eventually("the apply has begun", is_applying).await;
    for runner in world.runners() {
        let _ = kill_process_group(runner, Signal::KILL);
    }
    world.scratch.remove("hold");
    let status = network.until("the apply is cut off", |it| it.cut_off_run.is_some()).await;
    let run = status.cut_off_run.as_ref().unwrap();
    assert_has(&condition(&status, "UntrackedResources").unwrap().message, run);
    reader.with("RUN", run).run("kubectl annotate").await;
    network.until("the warning has gone", |it| condition(it, "UntrackedResources").is_none()).await;
}
