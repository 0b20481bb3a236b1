//! State locks that someone else holds, or that a dead runner left.

use k8s_openapi::api::coordination::v1::Lease;
use nigari_api::terraform::TerraformStatus;
use rustix::process::{Signal, kill_process, kill_process_group};
use serde_json::json;

use crate::{
    support::{
        assert_has, eventually,
        space::{condition, ready},
    },
    world::{LOCK, World, engine_of, text},
};

fn is_locked(status: &TerraformStatus) -> bool {
    condition(status, "StateLocked").is_some_and(|it| it.reason == "LockHeld")
        && status.active_run.is_none()
}

#[tokio::test]
async fn a_strangers_lock_is_reported_and_broken_only_by_its_id() {
    let world = World::start().await;
    let backend =
        json!({ "secretSuffix": "app", "inClusterConfig": true, "labels": { "team": "a" } });
    let app = world.automatic("app", json!({ "tfstate": { "forceUnlock": "auto", "lockTimeout": "1s" }, "backendConfig": backend })).await;
    app.until_ready().await;
    let lease = world.lock_as_stranger().await;
    assert_eq!(lease.metadata.labels.unwrap()["team"], "a");

    app.reconcile().await;
    let status = app.reconcile().await;
    assert_has(
        &condition(&status, "StateLocked").unwrap().message,
        "theirs is held by someone@laptop since 2026-01-02T03:04:05Z",
    );
    assert!(is_locked(&status) && status.lock.unwrap().pending.unwrap() == "theirs");

    app.edit(json!({ "plan": { "lock": false }, "approvePlan": "", "vars": text("two") })).await;
    let plan = app.until_pending(None).await;
    app.edit(json!({ "plan": null, "vars": text("three") })).await;
    app.until("the lock stops it", is_locked).await;
    assert_has(&world.exits(1, "force-unlock app").await, "may be alive");
    assert_has(&world.exits(1, "force-unlock app --lock-id other").await, "is theirs");
    world.exits(0, "force-unlock app --lock-id theirs").await;
    app.until_pending(Some(&plan)).await;
    assert_has(&world.until_event("ForceUnlock").await, "theirs");
    let status = app.get().await.status.unwrap();
    assert!(status.lock.is_none() && condition(&status, "StateLocked").is_none());
}

#[tokio::test]
async fn the_lock_of_a_runner_that_died_unwatched_is_released() {
    let mut world = World::start().await;
    world.scratch.write("hold", "");
    let app = world.automatic("app", json!({ "retryInterval": "1s" })).await;
    world.scratch.until_ledger(&["apply one"]).await;
    world.kill_manager().await;
    kill_process_group(world.runners()[0], Signal::KILL).unwrap();
    world.scratch.remove("hold");
    world.start_manager("").await;
    app.until_pending(None).await;
    assert_eq!(app.results().await, ["Failed", "Planned"]);
}

#[tokio::test]
async fn in_a_backend_of_the_users_own_the_next_run_releases_it() {
    let world = World::start().await;
    let backend = format!(
        "backend \"kubernetes\" {{\nnamespace = {:?}\nsecret_suffix = \"app\"\nconfig_path = {:?}\n}}",
        world.name, world.kubeconfig
    );
    world.scratch.write("hold", "");
    let spec =
        json!({ "retryInterval": "1s", "backendConfig": { "customConfiguration": backend } });
    let app = world.automatic("app", spec).await;
    world.scratch.until_ledger(&["apply one"]).await;
    world.until_logged(0, "Creating...").await;
    kill_process_group(world.runners()[0], Signal::KILL).unwrap();
    world.scratch.remove("hold");
    app.until_pending(None).await;
    let runs = app.runs().await;
    assert_eq!(app.results().await, ["Failed", "Failed", "Planned"]);
    assert!(runs[1].spec.unlock.is_none() && runs[2].spec.unlock.is_some());
}

#[tokio::test]
async fn the_lock_of_an_engine_that_was_killed_alone_is_released() {
    let world = World::start().await;
    world.scratch.write("hold", "");
    let app = world.automatic("app", json!({ "retryInterval": "1s" })).await;
    world.scratch.until_ledger(&["apply one"]).await;
    world.until_logged(0, "Creating...").await;
    kill_process(engine_of(world.runners()[0]).unwrap(), Signal::KILL).unwrap();
    world.scratch.remove("hold");
    assert_has(&world.until_event("ApplyCutOff").await, "terraform_data.entry (in flight)");
    app.until_pending(None).await;
    assert!(!world.is_locked().await);
}

#[tokio::test]
async fn a_drift_check_waits_for_a_strangers_lock_and_its_death_does_not_break_it() {
    let world = World::start().await;
    let options = json!({ "retryInterval": "1s", "tfstate": { "forceUnlock": "auto" } });
    let app = world.automatic("app", options).await;
    app.until_ready().await;
    app.edit(json!({ "interval": "2s" })).await;
    app.until("it rests", |it| it.active_run.is_none() && ready(it).reason == "NoDrift").await;
    world.lock_as_stranger().await;
    world.until_logged(0, "Acquiring state lock").await;
    assert_eq!(ready(&app.get().await.status.unwrap()).status, "True");

    kill_process_group(world.runners()[0], Signal::KILL).unwrap();
    assert_has(&world.until_event("RunnerLost").await, "its process has ended");
    app.until("it has found whose lock it is", is_locked).await;
    eventually("another run has met the lock", async || {
        app.get().await.status?.reconciliation_failures.filter(|failures| *failures > 2)
    })
    .await;
    let lease = world.api::<Lease>().get(LOCK).await.unwrap();
    assert_eq!(lease.spec.unwrap().holder_identity.unwrap(), "theirs");

    world.merge::<Lease>(LOCK, json!({ "spec": { "holderIdentity": null } })).await;
    app.until_ready().await;
    assert_eq!(world.scratch.ledger(), ["apply one"]);
}
