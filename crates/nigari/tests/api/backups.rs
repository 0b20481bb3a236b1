//! Backups, rescued state, and `nigari state`.

use k8s_openapi::api::{coordination::v1::Lease, core::v1::Secret};
use serde_json::{Value, json};

use crate::{
    support::{assert_has, eventually},
    world::{LEDGER, LOCK, World, text},
};

const STATE: &str = "tfstate-default-app";

async fn backups(world: &World) -> Vec<Value> {
    serde_json::from_str(&world.exits(0, "state backups app -o json").await).unwrap()
}

fn id(backup: &Value) -> &str {
    backup["id"].as_str().unwrap()
}

#[tokio::test]
async fn the_latest_five_backups_are_kept_and_one_replaces_lost_state() {
    let world = World::start().await;
    let app = world.automatic("app", json!({})).await;
    app.until_ready().await;
    assert_eq!(backups(&world).await.len(), 0, "an empty state needs no backup");
    for value in 1..=6 {
        app.edit(json!({ "vars": text(&format!("value-{value}")) })).await;
        app.until_ready().await;
    }
    let kept = backups(&world).await;
    assert_eq!(kept.len(), 5);
    let latest = id(&kept[4]);
    assert_eq!(world.exits(0, "state list app").await, "terraform_data.entry\n");
    assert_has(&world.exits(0, "state pull app").await, "value-6");
    assert_has(&world.exits(0, &format!("state pull app --backup {latest}")).await, "value-5");
    assert_has(&world.exits(1, "state restore app absent").await, "has no version absent");

    world.delete::<Secret>(STATE).await;
    app.reconcile().await;
    app.until_stalled("StateChanged").await;
    app.runs().await;
    world.lock_as_stranger().await;
    let restore = format!("state restore app {latest}");
    assert_has(&world.exits(1, &restore).await, "someone@laptop holds the state's lock");
    world.delete::<Lease>(LOCK).await;
    world.exits(0, &restore).await;
    app.until_reason("TerraformAppliedSucceed").await;
    assert_eq!(world.scratch.ledger()[13..], ["destroy value-5", "apply value-6"]);
}

#[tokio::test]
async fn backups_past_the_budget_go() {
    let world = World::with(LEDGER, "--backup-budget=1 --cert-rotation-check-frequency=1s").await;
    let noise = nigari_base::digest::random_hex(400 << 10).unwrap();
    let more = "resource \"terraform_data\" \"noise\" { triggers_replace = file(\"noise\") }";
    world.scratch.commit(&[("noise.tf", more), ("noise", &noise)]).await;
    let app = world.automatic("app", json!({})).await;
    for value in ["first", "second", "third", "fourth"] {
        app.edit(json!({ "vars": text(value) })).await;
        app.until_ready().await;
    }
    let trimmed = async || Some(backups(&world).await).filter(|kept| kept.len() == 2);
    let kept = eventually("two of three are left", trimmed).await;
    assert_has(
        &world.exits(0, &format!("state pull app --backup {}", id(&kept[1]))).await,
        "third",
    );
}

#[tokio::test]
async fn state_that_the_backend_refused_is_rescued_and_restored_and_nothing_is_made_twice() {
    let world = World::start().await;
    world.scratch.write("hold", "");
    let app = world.automatic("app", json!({ "retryInterval": "1s" })).await;
    world.scratch.until_ledger(&["apply one"]).await;
    world.merge::<Secret>(STATE, json!({ "immutable": true })).await;
    world.scratch.remove("hold");
    let message = app.until_stalled("StateNotWritten").await;
    assert_eq!(app.results().await, ["Failed"]);
    assert_eq!(world.runners(), []);

    app.reconcile().await;
    app.until_stalled("StateChanged").await;
    app.runs().await;
    world.delete::<Secret>(STATE).await;
    world.exits(0, message.split('`').nth(1).unwrap().trim_start_matches("nigari")).await;
    app.until_reason("TerraformPlannedNoChanges").await;
    assert_eq!(world.scratch.ledger(), ["apply one"]);

    app.delete().await;
    app.until_gone().await;
    assert_eq!(backups(&world).await[0]["kind"], "Rescued");
}

#[tokio::test]
async fn a_large_state_that_the_backend_refused_is_rescued_and_restored_whole() {
    let world = World::start().await;
    let noise = crate::state_store::commit_ballast(&world, 1).await;
    world.scratch.write("hold", "");
    let app = world.app(json!({ "approvePlan": "auto" })).await;
    world.scratch.until_ledger(&["apply one"]).await;
    world.merge::<Secret>(STATE, json!({ "immutable": true })).await;
    world.scratch.remove("hold");
    app.until_stalled("StateNotWritten").await;
    app.edit(json!({ "retryInterval": "1s" })).await;
    app.until_stalled("StateNotWritten").await;
    assert_eq!(app.results().await, ["Failed"]);

    let rescued = id(backups(&world).await.last().unwrap()).to_owned();
    assert!(world.exits(0, &format!("state pull app --backup {rescued}")).await.contains(&noise));
    world.delete::<Secret>(STATE).await;
    world.exits(0, &format!("state restore app {rescued}")).await;
    app.until_reason("TerraformPlannedNoChanges").await;
}
