//! The console, in real Chromium.

mod honesty;
mod inbox;
mod journey;
mod places;
mod reading;
mod trouble;

use serde_json::json;

use crate::{
    support::{
        assert_has,
        browser::{Browser, ENTER, console},
    },
    world::{VIEW, World, shared_kubeconfig, text},
};

const MARKUP: &str = "<img src=x onerror=alert(1)><b>bold</b>";

/// Logs in to a shared console with a pasted token, and arrives at `address`.
async fn log_in(browser: &Browser, address: &str, token: &str) {
    browser.visit(address).await;
    browser.fill("token", &format!("{token}{ENTER}")).await;
    browser.until("Log out").await;
}

fn module(version: &str) -> String {
    format!(
        r#"
variable "password" {{
  default   = "hunter2"
  sensitive = true
}}
resource "terraform_data" "gateway" {{
  input            = {{ note = "{MARKUP} {version}", password = "${{var.password}}{version}" }}
  triggers_replace = "{version}"
  provisioner "local-exec" {{
    command = "cat $SCRATCH/said; while [ -e $SCRATCH/hold ]; do sleep 0.05; done"
  }}
}}
output "version" {{ value = "{version}" }}
output "password" {{
  value     = var.password
  sensitive = true
}}
"#
    )
}

#[tokio::test]
async fn a_commits_plan_appears_is_approved_and_is_applied_with_live_logs() {
    let Some(browser) = Browser::start().await else { return };
    let world = World::with(&module("one"), "").await;
    world.scratch.write("said", &format!("{MARKUP} is printed\n"));
    let guard = json!({ "holdActions": ["replace"] });
    let app = world.automatic("app", json!({ "guard": guard, "enableInventory": true })).await;
    app.until_ready().await;
    let (_console, url) = console(&world.kubeconfig, &format!("-n {}", world.name)).await;
    browser.visit(&url).await;
    browser.until("1 object · none waiting").await;
    assert_eq!(browser.evaluate("(window.isSameLoad = true) && location.search").await, "");

    world.scratch.write("hold", "");
    world.scratch.commit(&[("main.tf", &module("two"))]).await;
    browser.until("1 waiting for a person").await;
    browser.click("Needs approval").await;
    let plan = browser.until("forces replacement").await;
    for shown in
        ["Forced by triggers_replace", "known after apply", "sensitive", "holdActions", MARKUP]
    {
        assert_has(&plan, shown);
    }
    browser.click("Show as text").await;
    assert!(!(plan + &browser.until("must be replaced").await).contains("hunter2"));
    browser.audit("plan-text").await;

    browser.click("Approve this plan").await;
    browser.click("Approve and apply").await;
    assert_has(&browser.until(&format!("{MARKUP} is printed")).await, "Applying");
    assert_eq!(browser.evaluate("document.querySelectorAll('main img, main b').length").await, 0);
    world.scratch.remove("hold");
    browser.until("Apply complete!").await;
    browser.until("Approved by").await;

    browser.click("Overview").await;
    let overview = browser.until("two").await;
    assert!(
        overview.contains("sensitive")
            && overview.contains("terraform_data.gateway")
            && !overview.contains("hunter2")
    );
    browser.click("Suspend").await;
    browser.click("Resume").await;
    browser.until("It then plans what has changed, and applies that.").await;
    browser.click("Go on").await;
    browser.click("Reconcile").await;
    app.until("the request is handled", |status| status.last_handled_reconcile_at.is_some()).await;

    world.scratch.write("hold", "");
    world.scratch.commit(&[("main.tf", &module("three"))]).await;
    for step in ["Plan", "Approve this plan", "Approve and apply"] {
        browser.click(step).await;
    }
    browser.until("Executing").await;
    browser.click("Cancel run").await;
    browser.click("Interrupt it").await;
    browser.until("Cancelled by admin").await;
    assert_eq!(browser.evaluate("window.isSameLoad").await, true);
    browser.finish("run").await;
}

#[tokio::test]
async fn a_viewer_cannot_approve_or_see_another_namespace_and_a_stale_approval_is_refused() {
    let Some(browser) = Browser::start().await else { return };
    let (world, other) =
        (World::start().await, World::without_manager(shared_kubeconfig().await).await);
    other.named("theirs", json!({})).await;
    let app = world.app(json!({})).await;
    let first = app.until_pending(None).await;
    let (_console, url) = console(&world.kubeconfig, "--shared").await;
    let page = format!("{url}objects/{}/app/plan", world.name);
    let digest = app.get().await.status.unwrap().plan.saved.unwrap().digest;
    let approve = async |digest: &str| {
        let path = format!("objects/{}/app/approve", world.name);
        browser.status_of_post(&path, json!({ "id": first, "digest": digest })).await
    };

    browser.visit(&page).await;
    browser.until("Log in to Nigari").await;
    browser.audit("login").await;
    assert_eq!(approve(&digest).await, 401);
    browser.fill("token", &format!("wrong{ENTER}")).await;
    browser.until("does not accept this token").await;
    browser.visit(&page).await;
    browser.fill("token", &(world.account("viewer", &[VIEW]).await + ENTER)).await;
    assert_has(&browser.until("terraform_data.entry").await, "need the right to create approvals");
    assert_eq!(
        (approve(&digest).await, browser.evaluate("document.cookie").await),
        (json!(403), json!(""))
    );
    browser.press("gf").await;
    browser.fill("namespace", &format!("{}{ENTER}", other.name)).await;
    assert!(!browser.until(&format!("You can list: {}", world.name)).await.contains("theirs"));
    browser.visit(&format!("{url}objects/{}/theirs", other.name)).await;
    browser.until("You may not see this").await;

    browser.click("Log out").await;
    browser
        .fill("token", &(world.account("approver", &[VIEW, "create approvals"]).await + ENTER))
        .await;
    browser.until("approver").await;
    assert_eq!(approve("that of an earlier object's plan").await, 409);
    browser.visit(&page).await;
    browser.click("Approve this plan").await;
    app.edit(json!({ "vars": text("two") })).await;
    let second = app.until_pending(Some(&first)).await;
    browser.click("Approve and apply").await;
    browser.until(&format!("{first} has been superseded by {second}")).await;
    app.reconcile().await;
    assert_eq!(world.scratch.ledger(), [""; 0]);

    for step in ["Close", "Show the new plan", "Approve this plan", "Approve and apply"] {
        browser.click(step).await;
    }
    browser.until(&format!("Approved by system:serviceaccount:{}:approver", world.name)).await;
    assert_eq!(world.scratch.ledger(), ["apply two"]);
    browser.finish("approver").await;
}

#[tokio::test]
async fn a_large_fleet_is_searched_walked_by_keyboard_and_drawn() {
    let Some(browser) = Browser::start().await else { return };
    let world = World::without_manager(shared_kubeconfig().await).await;
    let create = async |number: usize| {
        let after = Vec::from_iter((number % 100 == 7).then(|| json!({ "name": "item-000" })));
        world
            .named(
                &format!("item-{number:03}"),
                json!({ "suspend": number > 0, "dependsOn": after }),
            )
            .await
    };
    futures::future::join_all((0..150).map(create)).await;
    let (_console, url) = console(&world.kubeconfig, &format!("-n {}", world.name)).await;
    browser.visit(&url).await;
    browser.until("150 objects · none").await;
    assert!(browser.evaluate("document.querySelectorAll('.row').length").await.as_u64() < Some(60));
    browser.click("149Suspended").await;
    browser.press(&format!("/item-14{ENTER}")).await;
    browser.until("item-149").await;
    assert_eq!(browser.evaluate("location.search").await, "?state=suspended&q=item-14");
    browser.press("jjk").await;
    browser.until_true("document.activeElement.href.endsWith('item-140')").await;
    browser.press(ENTER).await;
    browser.until("Overview").await;

    browser.press("gd").await;
    browser.until_true("document.querySelectorAll('.node.suspended').length == 2 && document.querySelectorAll('.edges path').length == 2").await;
    world.delete::<nigari_api::Terraform>("item-000").await;
    browser.until_true("document.querySelector('.graph').textContent.includes('Not found')").await;
    browser.finish("graph").await;
}

#[tokio::test]
async fn the_local_console_needs_its_token_and_its_own_origin() {
    let world = World::without_manager(shared_kubeconfig().await).await;
    let app = world.app(json!({})).await;
    assert_has(&world.exits(1, "console --listen 0.0.0.0:0").await, "not on loopback");
    let (_console, url) = console(&world.kubeconfig, "").await;
    let (origin, token) = url.split_once("/?token=").unwrap();
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    let policy = http.get(origin).send().await.unwrap().headers()["content-security-policy"]
        .to_str()
        .unwrap()
        .to_owned();
    assert!(
        policy.starts_with("default-src 'none'; script-src 'self';") && !policy.contains("unsafe"),
        "{policy}"
    );

    let (suspend, foreign) =
        (format!("{origin}/api/objects/{}/app/suspend", world.name), "http://127.0.0.1:1");
    let socket = || {
        let headers = [
            ("connection", "upgrade"),
            ("upgrade", "websocket"),
            ("sec-websocket-version", "13"),
            ("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA=="),
        ];
        headers.iter().fold(http.get(format!("{origin}/api/fleet")), |it, (name, value)| {
            it.header(*name, *value)
        })
    };
    for (request, from, token, status) in [
        (http.post(&suspend), origin, "wrong", 401),
        (http.post(&suspend), foreign, token, 403),
        (socket(), origin, "wrong", 401),
        (socket(), foreign, token, 403),
        (socket(), origin, token, 101),
        (
            http.get(format!("{origin}/api/objects/{}/..%2F..%2Fsecrets/plan", world.name)),
            origin,
            token,
            400,
        ),
    ] {
        assert_eq!(
            request.header("origin", from).bearer_auth(token).send().await.unwrap().status(),
            status
        );
    }
    assert_eq!(app.get().await.spec.suspend, None);
}
