//! An apply that is cut off builds nothing twice.

use nigari_api::terraform::TerraformStatus;
use serde_json::json;

use crate::{
    support::{
        assert_has, output,
        space::{Stack, condition, ready},
    },
    world::{World, text},
};

/// `second` runs the command in the file `fault`, once. `first` is complete by then, and unsaved.
const MODULE: &str = r#"
variable "text" { default = "one" }

resource "terraform_data" "first" {
  triggers_replace = var.text
  lifecycle { ignore_changes = [input] }
  provisioner "local-exec" { command = "echo first >>$SCRATCH/ledger" }
}
resource "terraform_data" "second" {
  triggers_replace = terraform_data.first.id
  provisioner "local-exec" {
    command = "echo second >>$SCRATCH/ledger; if mv $SCRATCH/fault $SCRATCH/dealt; then . $SCRATCH/dealt; fi"
  }
}
"#;
const KILL_ENGINE: &str = "kill -9 $PPID";
/// A runner leads its process group.
const KILL_RUNNER: &str = "kill -9 0";

fn doubts(status: &TerraformStatus) -> Vec<(&str, bool)> {
    status.in_doubt.iter().map(|doubt| (doubt.address.as_str(), doubt.finished)).collect()
}

async fn until_held(app: &Stack) -> TerraformStatus {
    app.until_pending(None).await;
    let status = app.get().await.status.unwrap();
    assert_has(&ready(&status).message, "an apply that was cut off may have created already");
    status
}

#[tokio::test]
async fn creates_that_were_cut_off_wait_for_a_person_who_imports_them() {
    let world = World::with(&MODULE.replace("triggers_replace = var.text", ""), "").await;
    world.scratch.write("fault", KILL_ENGINE);
    let app = world.app(json!({ "force": true, "retryInterval": "1s" })).await;
    let status = until_held(&app).await;
    assert_eq!(doubts(&status), [("terraform_data.first", true), ("terraform_data.second", false)]);
    let id = status.in_doubt[0].id.clone().unwrap();
    assert_has(
        &world.exits(3, "recover app").await,
        &format!("terraform_data.first (finished, id {id})"),
    );

    // What is not imported is still not created unasked.
    let shown = world.exits(0, "recover app --import").await;
    assert_has(&shown, "1 to import, 1 to add");
    assert_eq!(world.scratch.ledger(), ["first", "second"]);
    world.exits(0, "approve app --wait").await;
    assert_eq!(world.scratch.ledger(), ["first", "second", "second"]);
    assert_has(&world.exits(0, "state pull app").await, &id);
    let status = app.until_ready().await;
    assert!(status.in_doubt.is_empty() && condition(&status, "UntrackedResources").is_none());
}

#[tokio::test]
async fn a_replacement_whose_runner_is_lost_waits_until_a_person_says_that_nothing_exists() {
    let world = World::with(MODULE, "").await;
    let app = world.automatic("app", json!({ "retryInterval": "1s" })).await;
    app.until_ready().await;
    world.scratch.write("fault", KILL_RUNNER);
    app.edit(json!({ "vars": text("two") })).await;
    assert_eq!(until_held(&app).await.in_doubt.len(), 2);
    assert_eq!(world.scratch.ledger().len(), 4);

    world.exits(0, "recover app --create").await;
    assert_eq!(app.until_ready().await.in_doubt, []);
    assert_eq!(world.scratch.ledger().len(), 6);
}

#[tokio::test]
async fn an_import_takes_the_place_of_what_the_cut_off_apply_had_replaced() {
    let module = MODULE.replace("[input]", "[triggers_replace]");
    let world = World::with(&module, "").await;
    let app = world.automatic("app", json!({ "retryInterval": "1s" })).await;
    app.until_ready().await;
    world.scratch.write("fault", KILL_ENGINE);
    output(&mut world.cli("replace app terraform_data.first"), "").await;
    // Its provider cannot tell that the predecessors have gone, so the next plan is empty.
    let status = app.until_reason("TerraformPlannedNoChanges").await;
    assert_eq!(doubts(&status), [("terraform_data.first", true), ("terraform_data.second", false)]);
    let id = status.in_doubt[0].id.clone().unwrap();

    assert_has(&world.exits(0, "recover app --import").await, "1 to import");
    world.exits(0, "approve app --wait").await;
    assert_has(&world.exits(0, "state pull app").await, &id);
    assert_eq!(world.scratch.ledger(), ["first", "second", "first", "second", "second"]);
}

#[tokio::test]
async fn an_engine_that_something_else_interrupts_counts_as_cut_off() {
    let world = World::with(MODULE, "").await;
    world.scratch.write("fault", "kill $PPID; while :; do sleep 0.1; done");
    let app = world.automatic("app", json!({ "retryInterval": "1s" })).await;
    assert_eq!(doubts(&until_held(&app).await), [("terraform_data.second", false)]);

    // The state has it, as tainted.
    world.exits(0, "recover app --import").await;
    assert_eq!(app.until_ready().await.in_doubt, []);
    assert_eq!(world.scratch.ledger(), ["first", "second"]);
}

#[tokio::test]
async fn a_cut_during_a_delete_heals_by_itself() {
    let module = r#"
        variable "text" { default = "one" }
        resource "terraform_data" "it" {
          count = var.text == "one" ? 1 : 0
          provisioner "local-exec" {
            when    = destroy
            command = "if mv $SCRATCH/fault $SCRATCH/dealt; then . $SCRATCH/dealt; fi"
          }
        }"#;
    let world = World::with(module, "").await;
    let app = world.automatic("app", json!({ "retryInterval": "1s" })).await;
    app.until_ready().await;
    world.scratch.write("fault", KILL_RUNNER);
    app.edit(json!({ "vars": text("none") })).await;
    let status = app.until_ready().await;
    assert_eq!((status.state.unwrap().resources, status.cut_off_run), (0, None));
    world.until_event("RunnerLost").await;
}
