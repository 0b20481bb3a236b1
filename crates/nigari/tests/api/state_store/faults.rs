//! Kills between slices, a full etcd, a runner that comes back, and a deleted namespace.

use std::{fs, path::Path};

use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, api::ListParams};
use nigari_api::names::{ACCEPT_STATE, CHECKED_RUN};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::json;

use super::{STATE, advice, commit_ballast, lose_namespace, slices, versions};
use crate::{
    support::{assert_has, attempt, eventually, plane::with_crds},
    terminals::garden::control_plane,
    world::{LEDGER, World, processes, text},
};

/// Raises or clears the alarm with which the etcd behind `kubeconfig` refuses every write.
pub async fn set_etcd_full(kubeconfig: &Path, is_full: bool) {
    let dir = kubeconfig.parent().unwrap().to_str().unwrap();
    let mut lines = processes().into_iter().map(|it| it.1);
    let line = lines
        .find(|it| it.contains("--listen-client-urls") && it.contains(&format!("{dir}/")))
        .unwrap();
    let flag =
        |name: &str| line.split(' ').find_map(|it| it.strip_prefix(&format!("--{name}="))).unwrap();
    let read = |name| fs::read(flag(name)).unwrap();
    let client = reqwest::Client::builder()
        .no_proxy()
        .http2_prior_knowledge()
        .tls_certs_only([reqwest::Certificate::from_pem(&read("trusted-ca-file")).unwrap()])
        .identity(
            reqwest::Identity::from_pem(&[read("cert-file"), read("key-file")].concat()).unwrap(),
        );
    // A gRPC frame with an AlarmRequest: the action, any member, and NOSPACE.
    let frame = vec![0, 0, 0, 0, 6, 0x08, if is_full { 1 } else { 2 }, 0x10, 1, 0x18, 1];
    let url = format!("{}/etcdserverpb.Maintenance/Alarm", flag("listen-client-urls"));
    let call =
        client.build().unwrap().post(url).header("content-type", "application/grpc").body(frame);
    assert!(!call.send().await.unwrap().bytes().await.unwrap().is_empty());
}

/// Stops a runner with its engine, and makes it look as if it had exited.
pub fn feign_death(world: &World, runner: Pid) -> bool {
    let homes =
        fs::read_dir(world.scratch.path("data/runners")).unwrap().flatten().map(|it| it.path());
    let is_its = |home: &_| {
        fs::read_to_string(Path::join(home, "pid"))
            .is_ok_and(|it| it == runner.as_raw_pid().to_string())
    };
    let is_stopped = kill_process_group(runner, Signal::STOP).is_ok();
    homes
        .filter(|home| is_its(home.as_path()))
        .for_each(|home| drop(fs::remove_file(home.join("log"))));
    is_stopped
}

#[tokio::test]
async fn a_kill_between_slices_leaves_the_old_state_whole_and_the_next_write_tidies_up() {
    let world = World::start().await;
    let app = world.automatic("app", json!({ "vars": text("small"), "retryInterval": "1s" })).await;
    commit_ballast(&world, 6).await;
    app.until_ready_at(&world.scratch.revision().await).await;
    app.runs().await;
    let before = world.exits(0, "state pull app").await;
    app.edit(json!({ "vars": text("large") })).await;
    eventually("a slice is stored", async || {
        let all = world.api::<Secret>().list_metadata(&Default::default()).await.unwrap();
        all.iter().any(|it| it.labels().contains_key("nigari.dev/state-slice")).then_some(())
    })
    .await;
    kill_process_group(world.runners()[0], Signal::KILL).unwrap();
    app.until_pending(None).await;
    assert_eq!(world.exits(0, "state pull app").await, before);
    assert_ne!(slices(&world).await.len(), 0);

    let run = app.get().await.status.unwrap().cut_off_run.unwrap();
    app.edit(json!({ "vars": text("small") })).await;
    app.annotate(CHECKED_RUN, &run).await;
    let more = "resource \"terraform_data\" \"more\" {}";
    app.until_ready_at(&world.scratch.commit(&[("more.tf", more)]).await).await;
    assert_eq!(slices(&world).await.len(), 0);
}

#[tokio::test]
async fn a_save_waits_for_a_full_etcd_and_for_an_api_server_that_is_away() {
    let mut plane = with_crds(control_plane("full").await).await;
    let mut world = World::without_manager(plane.kubeconfig()).await;
    world.start_manager("").await;
    let noise = commit_ballast(&world, 1).await;
    world.scratch.write("hold", "");
    let app = world.app(json!({ "approvePlan": "auto" })).await;
    world.scratch.until_ledger(&["apply one"]).await;
    set_etcd_full(plane.kubeconfig(), true).await;
    world.scratch.remove("hold");
    world
        .until_logged(
            0,
            "Waiting to read or write the state: etcdserver: mvcc: database space exceeded",
        )
        .await;
    set_etcd_full(plane.kubeconfig(), false).await;
    plane.restart_api_server().await.unwrap();

    app.until_reason("TerraformAppliedSucceed").await;
    assert!(world.exits(0, "state pull app").await.contains(&noise));
    assert_eq!(
        (app.results().await, world.scratch.ledger()),
        (vec!["Applied".into()], vec!["apply one".into()])
    );
    assert!(!world.is_locked().await);
}

#[tokio::test]
async fn a_runner_that_comes_back_from_the_dead_has_lost_its_lock_and_cannot_write() {
    let mut world = World::start().await;
    world.scratch.write("hold", "");
    let app = world.app(json!({ "approvePlan": "auto", "retryInterval": "1h" })).await;
    world.scratch.until_ledger(&["apply one"]).await;
    let (zombie, before) = (world.runners()[0], world.secret(STATE).await);
    // In this order, since a stopped process group is hung up on when its parent ends.
    world.kill_manager().await;
    assert!(feign_death(&world, zombie));
    world.start_manager("").await;
    assert_has(&world.until_event("ForceUnlock").await, "Released lock");
    assert!(!world.is_locked().await);
    assert_eq!(app.results().await, ["Failed"]);

    world.scratch.remove("hold");
    kill_process_group(zombie, Signal::CONT).unwrap();
    eventually("its engine was refused, and has saved the state to a file", async || {
        let work = fs::read_dir(world.scratch.path(&format!("data/work/{}", world.name))).unwrap();
        work.flatten().find(|it| it.file_name().to_string_lossy().starts_with("errored-"))
    })
    .await;
    assert_eq!(world.secret(STATE).await, before);
    assert!(!world.is_locked().await);
}

#[tokio::test]
async fn a_run_whose_lock_has_passed_to_someone_else_writes_nothing_and_is_rescued() {
    let world = World::start().await;
    world.scratch.write("hold", "");
    let app = world.app(json!({ "approvePlan": "auto" })).await;
    world.scratch.until_ledger(&["apply one"]).await;
    let (theirs, before) = (world.lock_as_stranger().await, world.secret(STATE).await);
    world.scratch.remove("hold");
    assert_has(&app.until_stalled("StateNotWritten").await, "It was rescued");
    app.runs().await;
    assert_eq!(world.secret(STATE).await, before);
    assert_eq!(world.api().get(crate::world::LOCK).await.ok(), Some(theirs));
}

#[tokio::test]
async fn an_object_whose_namespace_was_deleted_stops_until_an_administrator_restores_its_state() {
    let world =
        World::with(LEDGER, "--state-retention=1s --cert-rotation-check-frequency=1s").await;
    let spec = json!({ "approvePlan": "auto" });
    world.app(spec.clone()).await.until_ready().await;
    lose_namespace(&world).await;
    assert_eq!(versions(&world, "").await[0]["kind"], "Kept", "it does not expire");

    let app = world.app(spec).await;
    let message = app.until_stalled("StateChanged").await;
    assert_has(&message, "an earlier object of this name had 1 resources");
    app.runs().await;
    let tenant = world.account("tenant", &["* *"]).await;
    let file =
        crate::support::plane::Plane::at(&world.kubeconfig).await.kubeconfig_for(&tenant).await;
    world.scratch.write("tenant", &file.to_string());
    let refusal =
        attempt(world.cli(advice(&message)).env("KUBECONFIG", world.scratch.path("tenant")), "")
            .await;
    assert_has(&refusal.unwrap_err(), "only an administrator");

    assert_has(&world.exits(0, advice(&message)).await, "+ terraform_data.entry");
    app.until_reason("TerraformPlannedNoChanges").await;
    assert_eq!(world.scratch.ledger(), ["apply one"]);

    app.delete().await;
    eventually("the copy has expired", async || {
        versions(&world, "").await.is_empty().then_some(())
    })
    .await;
}

#[tokio::test]
async fn what_a_first_apply_had_built_when_its_namespace_went_is_not_built_again() {
    let world = World::start().await;
    world.scratch.write("hold", "");
    let spec = json!({ "approvePlan": "auto" });
    world.app(spec.clone()).await;
    world.scratch.until_ledger(&["apply one"]).await;
    let finish = async {
        eventually("the state has gone", async || {
            world.secret(STATE).await.is_none().then_some(())
        })
        .await;
        world.scratch.remove("hold");
    };
    tokio::join!(lose_namespace(&world), finish);

    let app = world.app(spec).await;
    let message = app.until_stalled("StateChanged").await;
    assert_has(
        &world.exits(0, &format!("{} --dry-run", advice(&message))).await,
        "+ terraform_data.entry",
    );
    assert_eq!(world.scratch.ledger(), ["apply one"]);
}

#[tokio::test]
async fn what_an_apply_has_saved_outlives_both_its_runner_and_its_namespace() {
    // The engine saves when a resource is done and 20 seconds have passed since the first was.
    let module = r#"
      resource "terraform_data" "first" {}
      resource "terraform_data" "saved" {
        input = terraform_data.first.id
        provisioner "local-exec" { command = "sleep 21" }
      }
      resource "terraform_data" "endless" {
        input = terraform_data.saved.id
        provisioner "local-exec" { command = "sleep 600" }
      }"#;
    let world = World::with(module, "").await;
    let spec = json!({ "approvePlan": "auto" });
    world.app(spec.clone()).await;
    let copies = format!("nigari.dev/kept-state={}", world.name);
    let trust = kube::Api::<Secret>::namespaced(world.client.clone(), "nigari-trust");
    eventually("the save is copied", async || {
        trust.list_metadata(&ListParams::default().labels(&copies)).await.unwrap().items.pop()
    })
    .await;
    world.delete::<Secret>(STATE).await;
    kill_process_group(world.runners()[0], Signal::KILL).unwrap();
    lose_namespace(&world).await;

    let message = world.app(spec).await.until_stalled("StateChanged").await;
    let shown = world.exits(0, &format!("{} --dry-run", advice(&message))).await;
    assert_has(&shown, "+ terraform_data.saved");
}

#[tokio::test]
async fn a_namesake_that_starts_from_nothing_does_not_erase_the_copy_and_a_destroy_does() {
    let world = World::start().await;
    let app = world.app(json!({ "approvePlan": "auto" })).await;
    app.until_ready().await;
    app.delete().await;
    app.until_gone().await;
    world.delete::<Secret>(STATE).await;

    let spec =
        json!({ "approvePlan": "auto", "vars": text("two"), "destroyResourcesOnDeletion": true });
    let app = world.app(spec).await;
    let message = app.until_stalled("StateChanged").await;
    app.annotate(ACCEPT_STATE, message.rsplit('=').next().unwrap()).await;
    app.until_ready().await;
    app.delete().await;
    app.until_gone().await;
    let mut left = versions(&world, "").await;
    left.retain(|it| it["id"].as_str().unwrap().starts_with("kept"));
    assert_eq!((left.len(), &left[0]["kind"]), (1, &json!("Expiring")));
    let id = left[0]["id"].as_str().unwrap();
    assert_has(&world.exits(0, &format!("state pull app --version {id}")).await, "\"one\"");
}
