//! Two managers that both believe they lead, one of which may be far behind.

use serde_json::json;

use crate::{
    late_requests::Route,
    support::{eventually, space::Stack},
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
    let closing = route.hold(move |request| {
        reads += usize::from(request.starts_with("GET") && request.contains("/runs/"));
        reads >= 2 && request.ends_with("/terraforms/app")
    });
    world.scratch.remove("hold");
    closing.until_reached().await;
    overtake(&mut world, &app).await;
    drop(closing);
    until_caught_up(&app).await;
    assert_eq!(app.results().await, ["Applied", "Applied"]);
}

#[tokio::test]
async fn outputs_that_come_late_do_not_replace_newer_ones() {
    let (mut world, route, app) = applying().await;
    let writing = route.hold(|request| request.ends_with("/secrets/app"));
    world.scratch.remove("hold");
    writing.until_reached().await;
    overtake(&mut world, &app).await;
    drop(writing);
    until_caught_up(&app).await;
    assert_eq!(world.secret("app").await.unwrap()["text"], "two");
}

#[tokio::test]
async fn a_runner_that_starts_after_its_run_is_closed_is_removed() {
    let mut world = World::without_manager(shared_kubeconfig().await).await;
    let route = Route::with_manager(&mut world).await;
    let launching = route.hold(|request| request.ends_with("/secrets/terraform-runner.tls"));
    let app = world.automatic("app", json!({})).await;
    launching.until_reached().await;
    let looking = route.hold(|request| request.ends_with("/terraforms/app"));
    world.start_manager("").await;
    app.until_ready().await;
    assert_eq!(app.results().await, ["Applied"]);

    drop(launching);
    eventually("the late runner has started", async || world.runners().pop()).await;
    drop(looking);
    until_no_runner(&world).await;
    assert_eq!(world.scratch.ledger(), ["apply one"]);
}

/// A world whose only manager takes the route, and whose first apply waits for `hold` to go.
async fn applying() -> (World, Route, Stack) {
    let mut world = World::without_manager(shared_kubeconfig().await).await;
    let route = Route::with_manager(&mut world).await;
    world.scratch.write("hold", "");
    let app = world.automatic("app", json!({})).await;
    world.scratch.until_ledger(&["apply one"]).await;
    (world, route, app)
}

/// A second manager finishes the first run, applies a second change, and goes.
async fn overtake(world: &mut World, app: &Stack) {
    world.start_manager("").await;
    assert_eq!(app.results().await, ["Applied"]);
    app.edit(json!({ "vars": text("two") })).await;
    world.scratch.until_ledger(&["apply one", "destroy one", "apply two"]).await;
    assert_eq!(app.results().await, ["Applied", "Applied"]);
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
