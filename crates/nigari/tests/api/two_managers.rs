//! Two managers that both believe they lead, one of which may be far behind.

use std::fs;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::json;

use crate::{
    late_requests::Route,
    pods::{self, IN_PODS, RUNNERS, until_pod},
    state_store::archive::with_archive_directory,
    support::{assert_has, eventually, space::Stack},
    world::{World, shared_kubeconfig, text},
};

#[tokio::test]
async fn each_plan_is_applied_once() {
    let mut world = World::start().await;
    world.start_manager("").await;
    world.until_logged(1, "starting the controllers").await;
    let (app, mut plan, mut expected) = (world.app(json!({})).await, None, Vec::new());
    for (before, value) in [(None, "one"), (Some("one"), "two"), (Some("two"), "three")] {
        app.edit(json!({ "vars": text(value) })).await;
        plan = Some(app.until_pending(plan.as_deref()).await);
        app.approve(plan.as_deref().unwrap()).await;
        app.until_reason("TerraformAppliedSucceed").await;
        expected.extend(before.map(|before| format!("destroy {before}")));
        expected.push(format!("apply {value}"));
    }
    assert_eq!(world.scratch.ledger(), expected);
    assert_eq!(app.results().await, ["Planned", "Applied"].repeat(3));
    until_no_runner(&world).await;
}

#[tokio::test]
async fn a_run_that_is_closed_late_keeps_its_result() {
    let (mut world, route, app) = applying().await;
    // The Run is read before its runner is dismissed and again after it, and then the object is.
    let mut reads = 0;
    let closing = route.requests.hold(move |request| {
        reads += usize::from(request.starts_with("GET") && request.contains("/runs/"));
        reads >= 2 && request.ends_with("/terraforms/app")
    });
    world.scratch.remove("hold");
    closing.until_reached().await;
    overtake(&mut world, &app, "").await;
    drop(closing);
    until_caught_up(&app).await;
    assert_eq!(app.results().await, ["Applied", "Applied"]);
}

#[tokio::test]
async fn outputs_that_come_late_do_not_replace_newer_ones() {
    let (mut world, route, app) = applying().await;
    let writing = route.requests.hold(|request| request.ends_with("/secrets/app"));
    world.scratch.remove("hold");
    writing.until_reached().await;
    overtake(&mut world, &app, "").await;
    drop(writing);
    until_caught_up(&app).await;
    assert_eq!(world.secret("app").await.unwrap()["text"], "two");
}

#[tokio::test]
async fn a_runner_that_starts_after_its_run_is_closed_is_removed() {
    let (mut world, route) = with_routed_manager().await;
    let launching =
        route.requests.hold(|request| request.ends_with("/secrets/terraform-runner.tls"));
    let app = world.automatic("app", json!({})).await;
    launching.until_reached().await;
    let looking = route.requests.hold(|request| request.ends_with("/terraforms/app"));
    world.start_manager("").await;
    app.until_ready().await;
    assert_eq!(app.results().await, ["Applied"]);

    drop(launching);
    eventually("the late runner has started", async || world.runners().pop()).await;
    drop(looking);
    until_no_runner(&world).await;
    assert_eq!(world.scratch.ledger(), ["apply one"]);
}

#[tokio::test]
async fn outputs_that_the_other_manager_has_just_written_fail_no_run() {
    let (mut world, route, app) = applying().await;
    let mut is_read = false;
    let creating = route.requests.hold(move |request| {
        is_read |= request.ends_with("/secrets/app");
        is_read && request.starts_with("POST") && request.ends_with("/secrets")
    });
    world.scratch.remove("hold");
    creating.until_reached().await;
    let other = Route::open(&world).await;
    let mut is_read = false;
    let recording = other.requests.hold(move |request| {
        is_read |= request.ends_with("/secrets/app");
        is_read && request.ends_with("/terraforms/app/status")
    });
    world.start_manager(&other.flag).await;
    recording.until_reached().await;
    drop(creating);
    assert_eq!(app.results().await, ["Applied"]);
}

#[tokio::test]
async fn a_late_sweep_leaves_the_source_that_a_new_plan_needs() {
    let (mut world, route) = with_routed_manager().await;
    let app = world.app(json!({})).await;
    let first = app.until_pending(None).await;
    app.runs().await;
    let sweeping =
        route.requests.hold(|it| it.starts_with("DELETE") && it.contains("/nigari-bundle-"));
    app.edit(json!({ "vars": text("two") })).await;
    sweeping.until_reached().await;
    world.start_manager("").await;
    let second = app.until_pending(Some(&first)).await;
    app.runs().await;
    world.kill_manager().await;

    drop(sweeping);
    app.approve(&second).await;
    let is_over = async || Some(app.results().await).filter(|results| results.len() > 2);
    assert_eq!(eventually("the apply is over", is_over).await, ["Planned", "Planned", "Applied"]);
}

#[tokio::test]
async fn a_state_that_is_archived_late_does_not_become_the_latest() {
    let mut world = World::without_manager(shared_kubeconfig().await).await;
    let archive = with_archive_directory(&world);
    world.start_manager(&archive).await;
    world.scratch.write("hold", "");
    let app = world.automatic("app", json!({})).await;
    world.scratch.until_ledger(&["apply one"]).await;
    // The runner keeps its own way to the API server, so only the manager's reading is held.
    world.kill_manager().await;
    let route = Route::open(&world).await;
    let reading = route.answers.hold(|request| request.ends_with("/secrets/tfstate-default-app"));
    world.start_manager(&format!("{archive} {}", route.flag)).await;
    world.scratch.remove("hold");
    reading.until_reached().await;
    overtake(&mut world, &app, &archive).await;
    drop(reading);
    until_caught_up(&app).await;

    let dir = world.scratch.path(&format!("bucket/v1/states/{}/app", world.name));
    let all_three = async || {
        let entries = fs::read_dir(&dir).ok()?.map(|it| it.unwrap().file_name().into_string());
        // A draft's name has a `#`.
        let names = Vec::from_iter(entries.flatten().filter(|name| !name.contains('#')));
        names.iter().max().filter(|_| names.len() >= 3).cloned()
    };
    let serial = app.get().await.status.unwrap().state.unwrap().serial;
    assert_has(&eventually("both have archived", all_three).await, &format!("_{serial}_1_"));
}

#[tokio::test]
async fn a_late_launch_leaves_the_pod_of_a_later_run() {
    let mut world = pods::world().await;
    let route = Route::open(&world).await;
    let launching =
        route.requests.hold(|request| request.ends_with("/secrets/terraform-runner.tls"));
    world.start_manager(&format!("{IN_PODS} {}", route.flag)).await;
    let app = pods::stack(&world, "app", json!({})).await;
    launching.until_reached().await;
    // Its next pass would stop the launch.
    let mut is_first = true;
    let looking = route
        .requests
        .hold(move |request| request.ends_with("/terraforms/app") && std::mem::take(&mut is_first));
    world.start_manager(IN_PODS).await;
    let first = until_pod(&world).await;
    app.edit(json!({ "vars": text("two") })).await;
    looking.until_reached().await;
    let is_later = async || Some(until_pod(&world).await).filter(|it| it.uid() != first.uid());
    let later = eventually("the next run has a pod", is_later).await;

    drop(launching);
    let is_over = async || world.http(0, "/metrics").await.1.contains("\nnigari_runs_queued 0\n");
    eventually("the launch is over", async || is_over().await.then_some(())).await;
    let left = world.list::<Pod>(RUNNERS).await;
    assert_eq!(Vec::from_iter(left.iter().map(Pod::uid)), [later.uid()]);
}

#[tokio::test]
async fn a_late_release_leaves_a_kept_pod_that_has_a_later_run() {
    let mut world = pods::world().await;
    let route = Route::open(&world).await;
    world.start_manager(&format!("{IN_PODS} {}", route.flag)).await;
    let app = pods::stack(&world, "app", json!({ "alwaysCleanupRunnerPod": false })).await;
    let kept = until_pod(&world).await;
    let removing = route.requests.hold(|it| it.starts_with("DELETE") && it.contains("/pods/"));
    app.edit(json!({ "suspend": true })).await;
    removing.until_reached().await;
    // As another manager does when it gives the pod its next run.
    let later = json!({ "metadata": { "labels": { "nigari.dev/run-uid": "later" } } });
    world.merge::<Pod>(&kept.name_any(), later).await;
    drop(removing);
    assert_eq!(app.results().await, ["Cancelled"]);
    assert_eq!(world.list::<Pod>(RUNNERS).await.pop().and_then(|it| it.uid()), kept.uid());
}

async fn with_routed_manager() -> (World, Route) {
    let mut world = World::without_manager(shared_kubeconfig().await).await;
    let route = Route::open(&world).await;
    world.start_manager(&route.flag).await;
    (world, route)
}

/// A world whose only manager takes the route, and whose first apply waits for `hold` to go.
async fn applying() -> (World, Route, Stack) {
    let (world, route) = with_routed_manager().await;
    world.scratch.write("hold", "");
    let app = world.automatic("app", json!({})).await;
    world.scratch.until_ledger(&["apply one"]).await;
    (world, route, app)
}

/// A second manager finishes the first run, applies a second change, and goes.
async fn overtake(world: &mut World, app: &Stack, flags: &str) {
    world.start_manager(flags).await;
    assert_eq!(app.results().await, ["Applied"]);
    app.edit(json!({ "vars": text("two") })).await;
    world.scratch.until_ledger(&["apply one", "destroy one", "apply two"]).await;
    assert_eq!(app.results().await, ["Applied", "Applied"]);
    if flags.contains("--archive-url") {
        world.until_metric("nigari_archive_waiting 0").await;
    }
    world.kill_manager().await;
}

/// An object's passes take turns, so the late one has ended by then. The missing dependency
/// prevents a new run, which would repair the outputs.
async fn until_caught_up(app: &Stack) {
    app.edit(json!({ "dependsOn": [{ "name": "absent" }] })).await;
    app.until_reason("DependencyNotReady").await;
}

/// A manager that was behind removes its own runner after the other has closed the run.
async fn until_no_runner(world: &World) {
    eventually("no runner is left", async || world.runners().is_empty().then_some(())).await;
}
