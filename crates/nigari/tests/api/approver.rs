//! What the person who approves a plan is shown, and what guards see of it.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use k8s_openapi::ByteString;
use kube::api::{Patch, PatchParams};
use nigari_api::{Approval, PlanView, Terraform};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use crate::{
    support::{
        assert_has,
        browser::{Browser, console},
        space::{Stack, ready},
    },
    world::World,
};

const BEFORE: &str = r#"
resource "terraform_data" "left" {}
resource "terraform_data" "there" {}
resource "terraform_data" "subtle" {
  triggers_replace = {
    long   = "${join("", [for _ in range(900) : "a line\n"])}deny all\n"
    number = 12345678901234567890123
    nulled = "something"
    marked = "hunter2"
    typed  = "1"
    empty  = []
    "a.b"  = 1
  }
}
"#;

const AFTER: &str = r#"
removed {
  from = terraform_data.left
  lifecycle { destroy = false }
}
moved {
  from = terraform_data.there
  to   = terraform_data.subtle_too
}
resource "terraform_data" "subtle_too" { triggers_replace = 1 }
import {
  to = terraform_data.found
  id = "i-123"
}
resource "terraform_data" "found" {}
resource "terraform_data" "subtle" {
  triggers_replace = {
    long   = "${join("", [for _ in range(900) : "a line\n"])}allow all\n"
    number = 12345678901234567890124
    nulled = null
    marked = sensitive("hunter2")
    typed  = 1
    empty  = {}
    "a.b"  = 2
    added  = null
  }
}
"#;

fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}

async fn alter_saved_plan(world: &World, saved: Value) {
    let change = Patch::Merge(json!({ "status": { "plan": { "saved": saved } } }));
    world.api::<Terraform>().patch_status("app", &PatchParams::default(), &change).await.unwrap();
}

/// Waits for a plan other than `earlier`. Returns its id, and what status says of it.
async fn held(app: &Stack, earlier: Option<&str>) -> (String, String) {
    let id = app.until_pending(earlier).await;
    (id, ready(&app.until_reason("TerraformPlannedWithChanges").await).message.clone())
}

#[tokio::test]
async fn a_forget_is_held_as_a_delete_and_an_earlier_releases_verdict_does_not_count() {
    let mut world = World::with("resource \"terraform_data\" \"left\" {}", "").await;
    let guard = json!({ "holdActions": ["delete", "output"] });
    let app = world.app(json!({ "approvePlan": "auto", "guard": guard })).await;
    app.until_ready().await;
    let removed = "removed {\n from = terraform_data.left\n lifecycle { destroy = false }\n}\n";
    world.scratch.commit(&[("main.tf", removed)]).await;
    let (first, message) = held(&app, None).await;
    assert_has(&message, "0 to destroy, 1 to forget) awaits approval, held by holdActions");
    assert_has(&message, "forget terraform_data.left");

    // As if that release had found nothing in it, and it had waited for a window.
    world.kill_manager().await;
    let layers = json!([{ "policy": null, "guard": guard }]).to_string();
    alter_saved_plan(&world, json!({ "guard": sha256(layers.as_bytes()), "findings": null })).await;
    world.start_manager("").await;
    let (second, message) = held(&app, Some(&first)).await;
    assert_has(&message, "forget terraform_data.left");
    assert_has(&world.exits(0, "approve app --wait").await, "0 to destroy, 1 to forget.");

    world.scratch.commit(&[("main.tf", "output \"url\" { value = 1 }")]).await;
    let (_, message) = held(&app, Some(&second)).await;
    assert_has(&message, "1 output to change) awaits approval, held by holdActions");
    app.runs().await;
    let runs = world.exits(0, "runs app").await;
    assert_has(&runs, "+0 ~0 -0 forget:1");
    assert_has(&runs, "+0 ~0 -0 outputs:1");
}

#[tokio::test]
async fn the_console_shows_every_change_an_earlier_releases_view_and_what_a_resume_applies() {
    let Some(browser) = Browser::start().await else { return };
    let world = World::with(BEFORE, "").await;
    let guard = json!({ "holdActions": ["forget", "import", "move"] });
    let app = world.app(json!({ "approvePlan": "auto", "guard": guard })).await;
    app.until_ready().await;
    world.scratch.commit(&[("main.tf", AFTER)]).await;
    let (_console, url) = console(&world.kubeconfig, &format!("-n {}", world.name)).await;
    browser.visit(&url).await;
    let list = browser.until("1 to forget").await;
    assert!(list.contains("1 to import") && list.contains("1 to move"), "{list}");
    browser.click("Needs approval").await;
    let page = browser.until("forces replacement").await;
    for shown in [
        "import terraform_data.found",
        "move terraform_data.subtle_too",
        "Moved from terraform_data.there",
        "Imported from \"i-123\"",
        "It leaves the state, and is not destroyed",
        "a line\n−deny all\n+allow all",
        "12345678901234567890123→12345678901234567890124",
        "\"something\"→null",
        "+triggers_replace.added\tnull",
        "It becomes sensitive, and its value stays",
        "\"1\"→1",
        "[]→{}",
        "triggers_replace[\"a.b\"]\t1→2",
    ] {
        assert_has(&page, shown);
    }
    assert!(!page.contains("hunter2"));
    browser.click("Approve this plan").await;
    browser.until("2 to destroy, 1 to import, 1 to forget, 1 to move").await;

    browser.click("Close").await;
    browser.click("Suspend").await;
    browser.until("Resume").await;
    let id = app.get().await.status.unwrap().plan.pending.unwrap();
    let approve = async || {
        for step in ["Plan", "Approve this plan"] {
            browser.click(step).await;
        }
        browser.until("when someone resumes").await;
        browser.click("Approve").await;
        browser.until(&format!("Resume and apply {id}")).await;
    };
    approve().await;
    let unannounced = json!({ "method": "POST", "headers": { "content-type": "application/json", "authorization": format!("Bearer {}", url.split_once("token=").unwrap().1) }, "body": "{}" });
    let resume = format!("fetch('/api/objects/{}/app/resume', {unannounced})", world.name);
    assert_eq!(browser.evaluate(&format!("{resume}.then(it => it.status)")).await, 409);
    browser.click("Withdraw approval").await;
    browser.until_true("!document.body.innerText.includes('Resume and apply')").await;
    world.until_none::<Approval>("").await;

    let earlier = r#"{"entries":[{"address":"a.b","change":"update","attributes":[
        {"path":"n","before":{"known":"1"},"after":"unknown","forcesReplacement":false}
        ],"omitted":0}],"omitted":0,"text":"The engine's text"}"#;
    let mut packed = GzEncoder::new(Vec::new(), Compression::default());
    packed.write_all(earlier.as_bytes()).unwrap();
    let packed = packed.finish().unwrap();
    alter_saved_plan(&world, json!({ "viewDigest": sha256(&packed) })).await;
    world
        .merge::<PlanView>("app", json!({ "spec": { "format": 1, "data": ByteString(packed) } }))
        .await;
    browser.evaluate(&format!("location.assign('/objects/{}/app/plan')", world.name)).await;
    browser.until("The engine's text").await;
    browser.click("Show as a diff").await;
    assert_has(&browser.until("1→known after apply").await, "it may lack changes");

    approve().await;
    browser.click("Resume and apply").await;
    browser.until("1 to move, and is approved by").await;
    browser.click("Resume and apply").await;
    assert_eq!(app.until_ready().await.plan.last_applied, Some(id));
    browser.finish("resumed").await;
}
