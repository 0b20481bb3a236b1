//! Noticing and repairing changes that were made by hand.

use nigari_api::terraform::TerraformStatus;
use serde_json::{Value, json};

use crate::{
    support::{
        assert_has, eventually,
        space::{Stack, condition, ready},
    },
    world::World,
};

/// An applied object that manages the file `managed`, and then gets `spec`.
async fn settled(world: &World, spec: Value) -> Stack {
    let file = world.scratch.path("managed");
    let module = format!(
        "resource \"local_file\" \"it\" {{\n  filename = {file:?}\n  content = \"wanted\"\n}}\n"
    );
    world.scratch.commit(&[("main.tf", &module)]).await;
    let app = world.app(json!({ "approvePlan": "auto", "interval": "1s" })).await;
    app.until_ready().await;
    app.edit(spec).await;
    app.until_reason("NoDrift").await;
    app
}

#[tokio::test]
async fn drift_is_repaired() {
    let world = World::start().await;
    let app = settled(&world, json!({})).await;
    world.scratch.write("managed", "edited");
    let status = app
        .until("it is repaired", |status| status.last_applied_by_drift_detection_at.is_some())
        .await;
    assert!(status.last_drift_detected_at.is_some());
    assert_eq!(world.scratch.read("managed"), "wanted");
    assert_has(&world.until_event("DriftDetected").await, "create local_file.it");
    world.until_metric("nigari_drift_detected_total 1").await;
}

#[tokio::test]
async fn a_clean_drift_check_stays_ready_and_leaves_no_run() {
    let world = World::start().await;
    let app = settled(&world, json!({})).await;
    let before = app.get().await.status.unwrap();
    let checked = before.last_run.clone().unwrap().name;
    let during = app.until("the next check runs", |status| status.active_run.is_some()).await;
    assert_eq!(ready(&during), ready(&before));
    let runs = world.api::<nigari_api::Run>();
    eventually("the Run is gone", async || {
        runs.get_opt(&checked).await.unwrap().is_none().then_some(())
    })
    .await;
    assert_eq!(during.last_plan_at, before.last_plan_at);
}

#[tokio::test]
async fn under_manual_approval_a_drift_plan_waits_under_an_id_of_its_own() {
    let world = World::start().await;
    let app = settled(&world, json!({ "approvePlan": "" })).await;
    let applied = app.get().await.status.unwrap().plan.last_applied.unwrap();
    world.scratch.write("managed", "edited");
    let plan = app.until_pending(None).await;
    assert!(plan.starts_with(&format!("{applied}-")), "{plan}");
    assert_eq!(world.scratch.read("managed"), "edited");
    world
        .until_metric(&format!("nigari_drifted{{namespace=\"{}\",name=\"app\"}} 1", world.name))
        .await;

    app.approve(&plan).await;
    assert!(app.until_ready().await.last_applied_by_drift_detection_at.is_some());
    assert_eq!(world.scratch.read("managed"), "wanted");
}

#[tokio::test]
async fn with_approval_disabled_drift_is_only_reported() {
    let world = World::start().await;
    let app = settled(&world, json!({ "approvePlan": "disable" })).await;
    world.scratch.write("managed", "edited");
    let status = app.until_reason("DriftDetected").await;
    assert_eq!((ready(&status).status.as_str(), &status.plan.pending), ("False", &None));
    assert_eq!(world.scratch.read("managed"), "edited");
}

#[tokio::test]
async fn a_resource_that_never_converges_is_named_and_repaired_less_and_less_often() {
    let restless = "resource \"terraform_data\" \"restless\" { input = timestamp() }";
    let world = World::with(restless, "").await;
    let app = world.app(json!({ "approvePlan": "auto", "interval": "1s" })).await;
    let repaired = async |times| {
        let has = |it: &TerraformStatus| {
            it.active_run.is_none()
                && it.recurring_drift.as_ref().is_some_and(|it| it.applies == times)
        };
        app.until("it was repaired again", has).await
    };
    let (fourth, fifth) = (repaired(4).await, repaired(5).await);
    assert_has(
        &condition(&fourth, "NotConverging").unwrap().message,
        "update terraform_data.restless",
    );
    let finished = |status: TerraformStatus| status.last_run.unwrap().finished_at.0;
    // A check comes at least half of its interval after a run, and this one's has become 8 seconds.
    assert!(finished(fifth).duration_since(finished(fourth)).as_secs() >= 4);

    world.scratch.commit(&[("main.tf", &restless.replace("timestamp()", "1"))]).await;
    app.until("it has converged", |it| condition(it, "NotConverging").is_none()).await;
}
