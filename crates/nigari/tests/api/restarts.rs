//! Losing the manager, or a runner, in the middle of things.

use k8s_openapi::api::core::v1::Secret;
use nigari_api::names::CHECKED_RUN;
use rustix::process::{Signal, kill_process, kill_process_group};
use serde_json::json;

use crate::{
    support::{
        assert_has, eventually,
        space::{condition, ready},
    },
    world::{World, shared_kubeconfig},
};

#[tokio::test]
async fn an_apply_outlives_its_manager_and_is_recorded_once() {
    let mut world = World::start().await;
    world.scratch.write("hold", "");
    let app = world
        .app(json!({ "approvePlan": "auto", "writeOutputsToSecret": { "name": "out" } }))
        .await;
    world.scratch.until_ledger(&["apply one"]).await;
    world.kill_manager().await;
    world.scratch.remove("hold");
    eventually("the apply has ended unwatched", async || (!world.is_locked().await).then_some(()))
        .await;

    world.start_manager("").await;
    app.until_reason("TerraformAppliedSucceed").await;
    assert_eq!(world.secret("out").await.unwrap()["text"], "one");
    assert_eq!(app.results().await, ["Applied"]);
    assert_eq!(world.scratch.ledger(), ["apply one"]);
}

#[tokio::test]
async fn a_manager_that_is_killed_at_every_write_still_applies_exactly_once() {
    let mut world = World::start().await;
    let app = world.app(json!({ "destroyResourcesOnDeletion": true })).await;
    let mut seen = app.get().await.metadata.resource_version;
    loop {
        let object = eventually("the object changes", async || {
            Some(app.get().await).filter(|object| object.metadata.resource_version != seen)
        })
        .await;
        world.kill_manager().await;
        world.start_manager("").await;
        seen = object.metadata.resource_version;
        let status = object.status.unwrap();
        if status.plan.last_applied.is_some() {
            break;
        }
        if let Some(plan) = status.plan.pending {
            app.approve(&plan).await;
        }
    }
    app.until_ready().await;
    assert_eq!(app.results().await, ["Planned", "Applied"]);
    assert_eq!(world.scratch.ledger(), ["apply one"]);
    assert_eq!(world.runners(), []);
}

#[tokio::test]
async fn a_restart_neither_runs_nor_writes_for_a_settled_object() {
    let mut world = World::start().await;
    let app = world.app(json!({ "approvePlan": "auto" })).await;
    app.until_ready().await;
    app.runs().await;
    let before = app.get().await;
    world.kill_manager().await;
    world.start_manager("").await;
    world.named("witness", json!({ "planOnly": true })).await.until_pending(None).await;
    assert_eq!(app.get().await.metadata.resource_version, before.metadata.resource_version);
}

#[tokio::test]
async fn a_plan_whose_runner_was_killed_in_mid_apply_is_never_tried_again() {
    let world = World::start().await;
    let app = world.app(json!({ "retryInterval": "1s" })).await;
    let plan = app.until_pending(None).await;
    world.scratch.write("hold", "");
    app.approve(&plan).await;
    world.scratch.until_ledger(&["apply one"]).await;
    world.until_logged(0, "Creating...").await;
    kill_process_group(world.runners()[0], Signal::KILL).unwrap();
    world.scratch.remove("hold");
    assert_has(&world.until_event("RunnerLost").await, "missing from the state");

    app.until_pending(Some(&plan)).await;
    assert_eq!(world.scratch.ledger(), ["apply one"]);
    let status = app.get().await.status.unwrap();
    let warning = &condition(&status, "UntrackedResources").unwrap().message;
    assert_has(warning, "terraform_data.entry (in flight)");
    app.annotate(CHECKED_RUN, &status.cut_off_run.unwrap()).await;
    app.until("the warning has gone", |it| condition(it, "UntrackedResources").is_none()).await;
}

#[tokio::test]
async fn retries_that_ran_out_resume_at_the_interval_if_asked() {
    let outage = r#"resource "terraform_data" "it" {
      provisioner "local-exec" { command = "echo try >>$SCRATCH/ledger; test -e $SCRATCH/up" }
    }"#;
    let world = World::with(outage, "").await;
    let spec = json!({ "interval": "1s", "retryInterval": "1s", "remediation": { "retries": 1 } });
    let app = world.automatic("app", spec).await;
    app.until("it gives up", |it| condition(it, "Stalled").is_some()).await;
    assert_eq!(world.scratch.ledger().len(), 1);

    app.edit(json!({ "remediation": { "resumeAtInterval": true } })).await;
    world.scratch.until_ledger(&["try"; 3]).await;
    world.scratch.write("up", "");
    app.until_ready().await;
}

#[tokio::test]
async fn a_runner_that_is_told_to_stop_lets_the_engine_write_state_and_unlock() {
    let world = World::start().await;
    world.scratch.write("hold", "");
    let app = world.app(json!({ "approvePlan": "auto", "retryInterval": "1h" })).await;
    world.scratch.until_ledger(&["apply one"]).await;
    kill_process(world.runners()[0], Signal::TERM).unwrap();
    let status = app.until_reason("TFExecApplyFailed").await;
    assert_has(&ready(&status).message, "interrupted");
    assert_eq!((status.state.unwrap().resources, status.state_unverified), (1, None));
    assert!(!world.is_locked().await);
}

#[tokio::test]
async fn certificates_rotate_past_their_expiry_without_disturbing_a_run() {
    const FLAGS: &str = "--ca-cert-validity-duration 4s --cert-rotation-check-frequency 500ms";
    let mut world = World::without_manager(shared_kubeconfig().await).await;
    world.start_manager(FLAGS).await;
    world.scratch.write("hold", "");
    let app = world.app(json!({ "approvePlan": "auto" })).await;
    world.scratch.until_ledger(&["apply one"]).await;

    // Each renewal comes at half of the validity, so the runner's first certificate has expired.
    for _ in 0..4 {
        let before = world.secret("terraform-runner.tls").await.unwrap();
        world.kill_manager().await;
        world.start_manager(FLAGS).await;
        let renewed = async || {
            world
                .secret("terraform-runner.tls")
                .await
                .filter(|now| now["tls.crt"] != before["tls.crt"])
        };
        let after = eventually("the certificate is renewed", renewed).await;
        assert_eq!((&after["ca.crt"], after.len()), (&before["ca.crt"], 3));
    }
    world.scratch.remove("hold");
    app.until_ready().await;
    assert_eq!(app.results().await, ["Applied"]);
    let others = "!tfstate,!nigari.dev/log,!infra.contrib.fluxcd.io/plan-name";
    assert_eq!(world.list::<Secret>(others).await.len(), 1);

    app.delete().await;
    world.until_none::<Secret>("!tfstate").await;
}
