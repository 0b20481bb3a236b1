//! Deleting an object.

use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{Namespace, Secret},
};
use kube::api::Patch;
use nigari_api::{Run, Terraform};
use serde_json::json;

use crate::{
    support::{assert_has, eventually},
    world::World,
};

#[tokio::test]
async fn deletion_destroys_without_approval_and_leaves_only_state() {
    let world = World::start().await;
    let app = world.app(json!({ "destroyResourcesOnDeletion": true, "writeOutputsToSecret": { "name": "out" } })).await;
    app.approve(&app.until_pending(None).await).await;
    app.until_ready().await;
    app.delete().await;
    app.until_gone().await;
    assert_eq!(world.scratch.ledger(), ["apply one", "destroy one"]);
    assert_eq!(world.list::<Secret>("nigari.dev/terraform").await, []);
    assert!(world.secret("tfstate-default-app").await.is_some());
    world.until_event("TerraformDestroySucceed").await;
    world.until_none::<Run>("").await;
}

#[tokio::test]
async fn by_default_deletion_destroys_nothing_even_if_suspended() {
    let world = World::start().await;
    let app = world.app(json!({ "approvePlan": "auto" })).await;
    app.until_ready().await;
    app.edit(json!({ "suspend": true })).await;
    app.delete().await;
    app.until_gone().await;
    assert_eq!(world.scratch.ledger(), ["apply one"]);
    assert_has(&world.until_event("ResourcesOrphaned").await, "1 resources stay");
}

#[tokio::test]
async fn an_object_that_never_applied_goes_without_a_run() {
    let world = World::start().await;
    let app = world.app(json!({ "destroyResourcesOnDeletion": true, "path": "absent" })).await;
    app.until_stalled("ArtifactFailed").await;
    app.delete().await;
    app.until_gone().await;
}

#[tokio::test]
async fn destroy_uses_the_last_applied_source_and_inputs_when_the_live_ones_are_gone() {
    let mut world = World::start().await;
    let module = crate::world::LEDGER.replace("{ default = \"one\" }", "{}");
    world.scratch.commit(&[("main.tf", &module)]).await;
    world.put::<Secret>("keys", json!({ "stringData": { "text": "kept" } })).await;
    let from = json!([{ "kind": "Secret", "name": "keys" }]);
    let app = world
        .app(json!({ "approvePlan": "auto", "destroyResourcesOnDeletion": true, "varsFrom": from }))
        .await;
    app.until_ready().await;

    world.kill_manager().await;
    std::fs::remove_dir_all(world.scratch.path("repo")).unwrap();
    world.delete::<Secret>("keys").await;
    app.delete().await;
    world.start_manager("").await;
    app.until_gone().await;
    assert_eq!(world.scratch.ledger(), ["apply kept", "destroy kept"]);
}

#[tokio::test]
async fn a_source_too_large_to_store_is_fetched_at_the_applied_commit_for_the_destroy() {
    let world = World::start().await;
    let noise = nigari_base::digest::random_hex(3 << 20).unwrap();
    world.scratch.commit(&[("app/main.tf", crate::world::LEDGER), ("app/noise", &noise)]).await;
    let app = world
        .app(json!({ "approvePlan": "auto", "destroyResourcesOnDeletion": true, "path": "app" }))
        .await;
    assert_eq!(app.until_ready().await.destroy_bundle.unwrap().source_digest, None);
    world.scratch.git("rm -r --quiet app").await;
    world.scratch.commit(&[]).await;
    app.until_stalled("ArtifactFailed").await;
    app.delete().await;
    app.until_gone().await;
    assert_eq!(world.scratch.ledger(), ["apply one", "destroy one"]);
}

#[tokio::test]
async fn a_deletion_that_cannot_destroy_says_how_to_orphan() {
    let world = World::start().await;
    let app = world.app(json!({ "approvePlan": "auto", "destroyResourcesOnDeletion": true })).await;
    app.until_ready().await;
    app.edit(json!({ "planOnly": true })).await;
    app.delete().await;
    assert_has(
        &app.until_stalled("DeletionBlocked").await,
        "set spec.destroyResourcesOnDeletion to false",
    );
    app.edit(json!({ "destroyResourcesOnDeletion": false })).await;
    app.until_gone().await;
    assert_eq!(world.scratch.ledger(), ["apply one"]);
}

#[tokio::test]
async fn deletion_in_mid_apply_lets_the_apply_finish_and_then_destroys() {
    let world = World::start().await;
    world.scratch.write("hold", "");
    let app = world.app(json!({ "approvePlan": "auto", "destroyResourcesOnDeletion": true })).await;
    world.scratch.until_ledger(&["apply one"]).await;
    world.api::<Terraform>().delete("app", &kube::api::DeleteParams::foreground()).await.unwrap();
    app.until("the deletion is seen", |status| status.active_run.is_some()).await;
    world.scratch.remove("hold");
    app.until_gone().await;
    assert_eq!(world.scratch.ledger(), ["apply one", "destroy one"]);
}

#[tokio::test]
async fn removing_the_finalizer_by_force_leaves_no_runner_behind() {
    let world = World::start().await;
    world.scratch.write("hold", "");
    let app = world.app(json!({ "approvePlan": "auto" })).await;
    world.scratch.until_ledger(&["apply one"]).await;
    app.delete().await;
    world.merge::<Terraform>("app", json!({ "metadata": { "finalizers": null } })).await;
    world.until_none::<Run>("").await;
    let unlocked = async || (!world.is_locked().await).then_some(());
    eventually("the interrupted engine has unlocked", unlocked).await;
}

#[tokio::test]
async fn destroy_gets_the_variables_of_an_optional_secret_that_has_gone() {
    let world = World::start().await;
    let module = crate::world::LEDGER.replace("{ default = \"one\" }", "{}");
    world.scratch.commit(&[("main.tf", &module)]).await;
    world.put::<Secret>("keys", json!({ "stringData": { "text": "kept" } })).await;
    let from = json!([{ "kind": "Secret", "name": "keys", "optional": true }]);
    let app = world
        .app(json!({ "approvePlan": "auto", "destroyResourcesOnDeletion": true, "varsFrom": from }))
        .await;
    app.until_ready().await;
    world.delete::<Secret>("keys").await;
    app.delete().await;
    app.until_gone().await;
    assert_eq!(world.scratch.ledger(), ["apply kept", "destroy kept"]);
}

#[tokio::test]
async fn only_a_state_that_is_empty_is_removed_on_request() {
    let world = World::start().await;
    for (name, destroys) in [("app", true), ("orphan", false)] {
        let spec = json!({ "destroyResourcesOnDeletion": destroys, "tfstate": { "removeEmptyState": true } });
        let app = world.automatic(name, spec).await;
        app.until_ready().await;
        app.delete().await;
        app.until_gone().await;
        assert_eq!(world.secret(&format!("tfstate-default-{name}")).await.is_none(), destroys);
    }
    assert_eq!(world.list::<Lease>("").await, []);
}

#[tokio::test]
async fn a_state_is_not_removed_on_a_runners_word_that_it_is_empty() {
    let mut world = World::start().await;
    let app = world.automatic("app", json!({ "tfstate": { "removeEmptyState": true } })).await;
    app.until_ready().await;
    let state = world.secret("tfstate-default-app").await.unwrap();
    world.kill_manager().await;
    // Status has the count that the last runner reported.
    let lie = Patch::Merge(json!({ "status": { "state": { "resources": 0 } } }));
    world.api::<Terraform>().patch_status("app", &Default::default(), &lie).await.unwrap();
    app.delete().await;
    world.start_manager("").await;
    app.until_gone().await;
    assert_eq!(world.secret("tfstate-default-app").await, Some(state));
}

#[tokio::test]
async fn in_a_terminating_namespace_a_destroy_says_why_it_cannot_run() {
    let world = World::start().await;
    let app = world.automatic("app", json!({ "destroyResourcesOnDeletion": true })).await;
    app.until_ready().await;
    let namespaces = kube::Api::<Namespace>::all(world.client.clone());
    namespaces.delete(&world.name, &Default::default()).await.unwrap();
    let message = app.until_stalled("NamespaceTerminating").await;
    assert_has(&message, "set spec.destroyResourcesOnDeletion to false");
    app.edit(json!({ "destroyResourcesOnDeletion": false })).await;
    app.until_gone().await;
    assert_eq!(world.scratch.ledger(), ["apply one"]);
}

#[tokio::test]
async fn orphaning_does_not_claim_to_save_what_is_being_destroyed() {
    let module = r#"resource "terraform_data" "it" {
      provisioner "local-exec" {
        when    = destroy
        command = "touch $SCRATCH/begun; while [ ! -e $SCRATCH/go ]; do sleep 0.05; done"
      }
    }"#;
    let world = World::with(module, "").await;
    let app = world.automatic("app", json!({ "destroyResourcesOnDeletion": true })).await;
    app.until_ready().await;
    world.exits(0, "delete app").await;
    eventually("the destroy has begun", async || {
        world.scratch.path("begun").exists().then_some(())
    })
    .await;
    assert_has(&world.exits(1, "delete app --orphan").await, "nigari cancel app");
    world.scratch.write("go", "");
    app.until_gone().await;
}
