//! What was approved is what is applied, once.

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::json;

use crate::{
    support::{assert_has, space::ready},
    world::{LEDGER, World, text},
};

const BLOBS: &str = "nigari.dev/blob";

#[tokio::test]
async fn a_manual_plan_waits_is_approved_and_applied() {
    let world = World::start().await;
    let app = world.app(json!({})).await;
    let plan = app.until_pending(None).await;
    assert_eq!(plan, format!("plan-main-{}", &world.scratch.revision().await[10..20]));
    assert_has(&world.until_event("TerraformPlanSucceed").await, &plan);
    world
        .until_metric(&format!(
            "nigari_plan_pending{{namespace=\"{}\",name=\"app\"}} 1",
            world.name
        ))
        .await;
    let shown = nigari_store::bundle::readable_plan(&world.client, &app.get().await)
        .await
        .unwrap()
        .unwrap();
    assert_has(&shown, "terraform_data.entry will be created");

    app.approve(&plan[..plan.len() - 1]).await;
    let status = app.reconcile().await;
    assert_eq!(ready(&status).status, "Unknown");
    assert_has(&ready(&status).message, &format!("Set spec.approvePlan to \"{plan}\""));
    assert_eq!(world.scratch.ledger(), [""; 0]);

    app.approve(&plan).await;
    let status = app.until_ready().await;
    assert_eq!((status.plan.pending, status.plan.last_applied), (None, Some(plan)));
    assert_eq!(world.scratch.ledger(), ["apply one"]);
    let runs = app.runs().await;
    assert_eq!(
        runs[1].status.as_ref().unwrap().approved_by.as_deref(),
        Some("approvePlan, set by tester")
    );
    assert_eq!(world.list::<Secret>(BLOBS).await, []);
    assert!(!world.http(0, "/metrics").await.1.contains("nigari_plan_pending{"));
}

#[tokio::test]
async fn an_approval_left_in_the_spec_does_not_apply_the_next_plan() {
    let world = World::start().await;
    let app = world.app(json!({})).await;
    let first = app.until_pending(None).await;
    app.approve(&first).await;
    app.until_ready().await;

    app.edit(json!({ "destroy": true })).await;
    let second = app.until_pending(Some(&first)).await;
    assert_eq!(app.reconcile().await.plan.is_destroy_plan, Some(true));
    assert_eq!(world.scratch.ledger(), ["apply one"]);

    app.approve(&second).await;
    assert_eq!(app.until_ready().await.state.unwrap().resources, 0);
    assert_eq!(world.scratch.ledger(), ["apply one", "destroy one"]);
}

#[tokio::test]
async fn an_approval_given_before_the_plan_exists_approves_nothing() {
    let world = World::start().await;
    let guess = format!("plan-main-{}", &world.scratch.revision().await[10..20]);
    let app = world.app(json!({ "approvePlan": guess })).await;
    assert!(app.until_pending(None).await.starts_with(&format!("{guess}-")));
    assert_eq!(world.scratch.ledger(), [""; 0]);
}

#[tokio::test]
async fn a_change_of_inputs_supersedes_the_pending_plan() {
    let world = World::start().await;
    world.put::<Secret>("keys", json!({ "stringData": { "text": "first" } })).await;
    let app = world.app(json!({ "varsFrom": [{ "kind": "Secret", "name": "keys" }] })).await;
    let first = app.until_pending(None).await;
    world.put::<Secret>("keys", json!({ "stringData": { "text": "second" } })).await;
    let second = app.until_pending(Some(&first)).await;
    world.scratch.commit(&[("extra.tf", "output \"more\" { value = 1 }")]).await;
    let third = app.until_pending(Some(&second)).await;

    for stale in [first, second] {
        app.approve(&stale).await;
        assert_eq!(app.reconcile().await.plan.pending.as_ref(), Some(&third));
    }
    assert_eq!(world.scratch.ledger(), [""; 0]);
    app.runs().await;
    assert_eq!(
        world.list::<Secret>(BLOBS).await.len(),
        2,
        "only the pending plan and its source are kept"
    );
    assert_has(&world.until_event("PlanSuperseded").await, "can no longer be approved");
}

#[tokio::test]
async fn an_approval_can_be_committed_to_the_modules_own_repository() {
    let world = World::start().await;
    let manifest =
        "apiVersion: infra.contrib.fluxcd.io/v1alpha2\nkind: Terraform\nspec:\n  interval: 1h\n";
    world.scratch.commit(&[("app.yaml", manifest)]).await;
    let app = world.app(json!({})).await;
    let plan = app.until_pending(None).await;
    let stored = app.get().await.status.unwrap().plan.saved;

    let approving =
        world.scratch.commit(&[("app.yaml", &format!("{manifest}  approvePlan: {plan}\n"))]).await;
    // A second object on the same fetch shows when the manager has seen that commit.
    let witness = world.named("witness", json!({ "approvePlan": "disable" })).await;
    witness
        .until("it has planned", |status| {
            status.last_attempted_revision.as_ref() == Some(&approving)
        })
        .await;
    assert_eq!(app.reconcile().await.plan.saved, stored);

    app.approve(&plan).await;
    assert_eq!(app.until_ready_at(&approving).await.plan.last_applied, Some(plan));
    assert_eq!(app.results().await, ["Planned", "Applied"]);
}

#[tokio::test]
async fn the_apply_gets_the_saved_plan_its_directory_its_files_and_its_ephemeral_variables() {
    let world = World::start().await;
    let module = r#"
        variable "pass" { ephemeral = true }
        data "external" "build" {
          program = ["sh", "-c", "od -An -N8 -tx8 /dev/urandom | tee built >>$SCRATCH/builds; echo {}"]
        }
        resource "terraform_data" "it" {
          input = path.cwd
          provisioner "local-exec" {
            command     = "cd ${self.input} && cat built >$SCRATCH/shipped && echo $PASS >$SCRATCH/ledger"
            environment = { PASS = var.pass }
          }
        }
    "#;
    world.scratch.commit(&[("main.tf", module)]).await;
    let app = world.app(json!({ "vars": [{ "name": "pass", "value": "sesame" }] })).await;
    let plan = app.until_pending(None).await;
    app.runs().await;
    assert!(!world.scratch.path(&format!("data/work/{}/app", world.name)).exists());

    app.approve(&plan).await;
    app.until_ready().await;
    assert_eq!(world.scratch.ledger(), ["sesame"]);
    assert_eq!(world.scratch.read("builds").lines().count(), 1, "it must not plan again");
    assert_eq!(world.scratch.read("shipped"), world.scratch.read("builds"));
}

#[tokio::test]
async fn a_stored_plan_that_was_swapped_is_not_applied() {
    let world = World::start().await;
    let app = world.app(json!({})).await;
    let plan = app.until_pending(None).await;
    app.runs().await;
    for blob in world.list::<Secret>(BLOBS).await {
        world.delete::<Secret>(&blob.name_any()).await;
        let forged = json!({ "metadata": { "labels": blob.labels() }, "stringData": { "format": "1", "slices": "1", "data": "x" } });
        world.put::<Secret>(&blob.name_any(), forged).await;
    }
    app.approve(&plan).await;
    let next = app.until_pending(Some(&plan)).await;
    assert_has(&world.until_event("PlanSuperseded").await, "does not match its hash");
    assert_eq!(world.scratch.ledger(), [""; 0]);

    app.approve(&next).await;
    app.until_ready().await;
}

#[tokio::test]
async fn a_plan_whose_state_has_moved_on_is_not_applied() {
    let world = World::start().await;
    let app = world.app(json!({})).await;
    let plan = app.until_pending(None).await;
    let same_state = json!({ "secretSuffix": "app", "inClusterConfig": true });
    let other = world.named(
        "other",
        json!({ "approvePlan": "auto", "backendConfig": same_state, "vars": text("other") }),
    );
    app.annotate("nigari.dev/share-state-with", "other").await;
    other.await.until_ready().await;

    app.approve(&plan).await;
    app.until_pending(Some(&plan)).await;
    assert_has(
        &world.until_event("PlanSuperseded").await,
        "the state has changed since the plan was made",
    );
    assert_eq!(world.scratch.ledger(), ["apply other"]);
}

#[tokio::test]
async fn a_plan_larger_than_a_secret_is_stored_and_a_large_source_is_fetched_again() {
    let world = World::start().await;
    let noise = nigari_base::digest::random_hex(3 << 20).unwrap();
    let writer = "data \"external\" \"big\" { program = [\"sh\", \"-c\", \"head -c 5000000 /dev/urandom >big; echo {}\"] }";
    let module =
        LEDGER.replace("echo 'apply", "test -s big && test -s noise && echo 'apply") + writer;
    world.scratch.commit(&[("main.tf", &module), ("noise", &noise)]).await;
    let app = world.app(json!({})).await;
    let plan = app.until_pending(None).await;
    assert_has(&ready(&app.get().await.status.unwrap()).message, "too large to store");
    assert_eq!(
        world
            .api::<Secret>()
            .list_metadata(&kube::api::ListParams::default().labels(BLOBS))
            .await
            .unwrap()
            .items
            .len(),
        6
    );
    app.approve(&plan).await;
    app.until_ready().await;
    assert_eq!(world.scratch.ledger(), ["apply one"]);
}

#[tokio::test]
async fn a_file_that_planning_wrote_outside_the_source_reaches_an_apply_that_lacks_it() {
    let module = r#"
        data "external" "build" {
          program = ["sh", "-c", <<-EOT
            mkdir -p $SCRATCH/built; echo bundle >$SCRATCH/built/app.zip
            echo "{\"path\": \"$SCRATCH/built/app.zip\"}"
          EOT
          ]
        }
        resource "terraform_data" "it" {
          provisioner "local-exec" { command = "cat ${data.external.build.result.path} >>$SCRATCH/ledger" }
        }"#;
    let world = World::with(module, "").await;
    let app = world.app(json!({})).await;
    let plan = app.until_pending(None).await;
    std::fs::remove_dir_all(world.scratch.path("built")).unwrap();
    app.approve(&plan).await;
    app.until_ready().await;
    assert_eq!(world.scratch.ledger(), ["bundle"]);
}
