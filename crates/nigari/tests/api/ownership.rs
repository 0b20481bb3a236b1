//! Whose a state is: no object plans from nothing beside one, or applies to another's.

use nigari_api::names::APPROVE_PLAN;
use serde_json::{Value, json};

use crate::{
    support::{assert_has, space::ready},
    world::{World, text},
};

fn secret(suffix: &str) -> Value {
    json!({ "secretSuffix": suffix, "inClusterConfig": true })
}

fn with_local_backend(world: &World, setting: &str) -> String {
    let path = world.scratch.path("by-hand.tfstate");
    let path = if setting.is_empty() { String::new() } else { format!("{setting} = {path:?}") };
    format!("terraform {{\n  backend \"local\" {{ {path} }}\n}}\n")
}

#[tokio::test]
async fn a_module_with_a_backend_stops_until_the_spec_chooses_one() {
    let world = World::start().await;
    let earlier = world.automatic("earlier", json!({})).await;
    earlier.until_ready().await;
    let revision =
        world.scratch.commit(&[("backend.tf", &with_local_backend(&world, "path"))]).await;
    earlier.until_ready_at(&revision).await;

    let app = world.automatic("app", json!({})).await;
    let message = app.until_stalled("BackendAmbiguous").await;
    assert_has(&message, "backendConfig: {disable: true}");
    assert_has(&message, r#"backendConfig: {secretSuffix: "app", inClusterConfig: true}"#);
    assert_eq!(world.scratch.ledger(), ["apply one"]);
    app.edit(json!({ "backendConfig": { "disable": true } })).await;
    assert_has(&app.until_ready().await.state.unwrap().backend.0, "by-hand.tfstate");

    // The same file, reached by a copy of the manifest.
    let spec = json!({ "backendConfig": { "disable": true }, "vars": text("copy") });
    let message = world.automatic("copy", spec).await.until_stalled("StateInUse").await;
    assert_has(&message, &format!("belongs to {}/app", world.name));

    world.scratch.commit(&[("partial/main.tf", &with_local_backend(&world, ""))]).await;
    world.put_secret("backend", json!({ "path": "/nowhere" })).await;
    let from = json!([{ "kind": "Secret", "name": "backend" }]);
    let partial =
        world.automatic("partial", json!({ "path": "partial", "backendConfigsFrom": from })).await;
    partial.until_stalled("BackendAmbiguous").await;
    assert_eq!(world.scratch.ledger(), ["apply one", "apply one"]);

    let exported =
        world.exits(0, "create x --git https://example.com/x --backend module --export").await;
    assert_has(&exported, "disable: true");
}

#[tokio::test]
async fn the_second_object_on_a_state_stops_and_takes_over_once_the_first_has_gone() {
    let world = World::start().await;
    let first = world.automatic("eu-app", json!({ "workspace": "prod" })).await;
    first.until_ready().await;
    // The two names make one Secret.
    let second =
        world.automatic("app", json!({ "workspace": "prod-eu", "vars": text("two") })).await;
    assert_has(
        &second.until_stalled("StateInUse").await,
        &format!("belongs to {}/eu-app", world.name),
    );

    let spec = json!({ "workspace": "prod", "backendConfig": secret("eu-app"), "destroyResourcesOnDeletion": true });
    let copy = world.automatic("copy", spec).await;
    copy.until_stalled("StateInUse").await;
    copy.delete().await;
    copy.until_gone().await;
    assert_eq!(world.scratch.ledger(), ["apply one"]);

    first.delete().await;
    let plan = second.until_pending(None).await;
    assert_has(
        &ready(&second.get().await.status.unwrap()).message,
        "was another object's until now",
    );
    second.annotate(APPROVE_PLAN, &plan).await;
    second.until_ready().await;
    assert_eq!(world.scratch.ledger(), ["apply one", "destroy one", "apply two"]);
}

#[tokio::test]
async fn of_two_objects_that_start_on_one_state_at_once_only_one_applies() {
    let world = World::start().await;
    let spec = |name| json!({ "backendConfig": secret("both"), "vars": text(name), "retryInterval": "1s" });
    let stacks = tokio::join!(world.automatic("a", spec("a")), world.automatic("b", spec("b")));
    let mut reasons = Vec::new();
    for stack in [stacks.0, stacks.1] {
        let ends = ["StateInUse", "TerraformAppliedSucceed"];
        let ended =
            stack.until("it has applied or stopped", |it| ends.contains(&&*ready(it).reason)).await;
        reasons.push(ready(&ended).reason.clone());
    }
    assert_ne!(reasons[0], reasons[1]);
    assert_eq!(world.scratch.ledger().len(), 1);
}

#[tokio::test]
async fn an_object_that_is_deleted_before_it_has_read_its_state_destroys_all_the_same() {
    let world = World::start().await;
    let first = world.automatic("app", json!({})).await;
    first.until_ready().await;
    first.delete().await;
    first.until_gone().await;

    let never_ready =
        json!({ "destroyResourcesOnDeletion": true, "dependsOn": [{ "name": "missing" }] });
    let heir = world.automatic("app", never_ready).await;
    heir.until_reason("DependencyNotReady").await;
    heir.delete().await;
    heir.until_gone().await;
    assert_eq!(world.scratch.ledger(), ["apply one", "destroy one"]);

    // Without a state, a mistyped object still goes at once.
    let typo = world
        .automatic("typo", json!({ "destroyResourcesOnDeletion": true, "path": "nowhere" }))
        .await;
    typo.until_stalled("ArtifactFailed").await;
    typo.delete().await;
    typo.until_gone().await;
}
