//! Objects that need a person, and what their pages show.

use serde_json::json;

use crate::{
    support::{
        assert_has,
        browser::{Browser, console},
    },
    world::World,
};

const COUNTED: &str = r#"
resource "terraform_data" "disk" { count = 2 }
output "disk__type" { value = "ssd" }
output "sizes" { value = [1, 2] }
"#;

const FAILING: &str = r#"
resource "terraform_data" "it" {
  provisioner "local-exec" {
    command = "printf '\\033[32mgreen\\033[0m\\n'; seq 200; exit 1"
  }
}
"#;

/// Kills the engine once, after `first` is complete and before it is saved.
const CUT_OFF: &str = r#"
resource "terraform_data" "first" {}
resource "terraform_data" "second" {
  depends_on = [terraform_data.first]
  provisioner "local-exec" { command = "if mkdir $SCRATCH/dealt; then kill -9 $PPID; fi" }
}
"#;

#[tokio::test]
async fn what_needs_a_person_is_counted_and_leads_to_its_cause() {
    let Some(browser) = Browser::start().await else { return };
    let world = World::with(COUNTED, "").await;
    world.scratch.commit(&[("failing/main.tf", FAILING), ("cut/main.tf", CUT_OFF)]).await;
    let spec = json!({ "enableInventory": true, "destroyResourcesOnDeletion": true });
    let disks = world.automatic("disks", spec).await;
    world.automatic("failing", json!({ "path": "failing", "retryInterval": "1h" })).await;
    let cut = world.automatic("cut", json!({ "path": "cut", "retryInterval": "1s" })).await;
    world.automatic("mistyped", json!({ "dependsOn": [{ "name": "dsiks" }] })).await;
    world.automatic("near", json!({ "dependsOn": [{ "name": "failing" }] })).await;
    world.automatic("far-off", json!({ "dependsOn": [{ "name": "near" }] })).await;
    disks.until_ready().await;
    let (_console, url) = console(&world.kubeconfig, &format!("-n {}", world.name)).await;
    browser.visit(&url).await;

    browser.click("disks").await;
    let overview = browser.until("ssd").await;
    for shown in ["disk__type", "terraform_data.disk[0]", "terraform_data.disk[1]"] {
        assert_has(&overview, shown);
    }
    assert!(!overview.contains("sizes__type"), "{overview}");
    browser.audit("overview").await;
    browser.click("Suspend").await;
    browser.until("Resume").await;
    disks.delete().await;
    browser.until(&format!("nigari resume disks -n {}", world.name)).await;

    browser.press("gf").await;
    browser.until("4 waiting for a person").await;
    for shown in ["Stuck deleting", "Bad dependency", "dsiks does not exist", "In doubt"] {
        browser.until(shown).await;
    }
    browser.audit("needs").await;
    browser.click("far-off").await;
    browser.until(&format!("It waits, because {}/failing has failed", world.name)).await;
    browser.click("Go to").await;
    browser.click("Read the log").await;
    let is_in_view = "(log => (top => top > 0 && top < log.clientHeight)(log.querySelector('mark').offsetTop - log.scrollTop))";
    browser.until_true(&format!("{is_in_view}(document.querySelector('.log'))")).await;
    assert_eq!(
        browser.evaluate("document.querySelector('.log .ansi-green').innerText").await,
        "green"
    );
    assert!(!browser.text().await.contains('\x1b'));
    browser.audit("failure").await;

    cut.until_pending(None).await;
    browser.press("gi").await;
    browser.click("Settle").await;
    browser.click("Say what exists").await;
    assert_has(&browser.until("terraform_data.first (finished)").await, "second (in flight)");
    browser.audit("doubt").await;
    browser.click("Plan to import these").await;
    browser.until("1 to import").await;
    for step in ["Read the plan", "Approve this plan", "Approve and apply"] {
        browser.click(step).await;
    }
    assert!(cut.until_ready().await.in_doubt.is_empty());
    browser.finish("trouble").await;
}
