//! Pages say what they cannot see or do.

use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use rustix::process::Signal;
use serde_json::json;

use super::log_in;
use crate::{
    support::{
        NIGARI, assert_has,
        browser::{Browser, ENTER, announced, console},
        command,
        space::Space,
    },
    world::{VIEW, World, shared_kubeconfig, signal},
};

const STALE: &str = "What you see may be out of date";

async fn grant(space: &Space, account: (&str, &str), verbs: &[&str]) {
    let rule = json!({ "apiGroups": ["*"], "resources": ["terraforms"], "verbs": verbs });
    let subject = json!({ "kind": "ServiceAccount", "namespace": account.0, "name": account.1 });
    let role = json!({ "kind": "Role", "name": "guest" });
    space.put::<Role>("guest", json!({ "rules": [rule] })).await;
    space.put::<RoleBinding>("guest", json!({ "roleRef": role, "subjects": [subject] })).await;
}

#[tokio::test]
async fn each_namespace_succeeds_or_fails_by_itself_and_is_remembered() {
    let Some(browser) = Browser::start().await else { return };
    let home = World::without_manager(shared_kubeconfig().await).await;
    let (watched, listed) = (home.neighbour().await, home.neighbour().await);
    watched.named("watched-app", json!({})).await;
    listed.named("listed-app", json!({})).await;
    grant(&watched, (&home.name, "guest"), &["list", "watch"]).await;
    grant(&listed, (&home.name, "guest"), &["list"]).await;
    let token = home.account("guest", &[VIEW]).await;
    home.delete::<RoleBinding>("guest").await;
    let (_console, url) = console(&home.kubeconfig, "--shared").await;
    log_in(&browser, &url, &token).await;
    assert_has(
        &browser.until("No objects can be listed yet").await,
        "may not list the whole cluster",
    );

    let names = format!("{} {} nowhere Not_A_Name{ENTER}", watched.name, listed.name);
    browser.evaluate("document.querySelector('.scope input').focus()").await;
    browser.press(&names).await;
    browser.until("watched-app").await;
    browser.visit(&url).await;
    for shown in [
        "watched-app",
        "listed-app",
        &format!(
            "right to watch terraforms in {}. Without it, the list is read every",
            listed.name
        ),
        "right to list terraforms in nowhere, or there is no such namespace",
        "Not_A_Name: That is no namespace's name",
    ] {
        browser.until(shown).await;
    }
    browser.audit("namespaces").await;
    browser.click("Forget nowhere").await;
    browser.until_true("!document.body.innerText.includes('nowhere')").await;
    browser.finish("namespaces").await;
}

#[tokio::test]
async fn a_viewer_is_told_which_right_each_thing_needs() {
    let Some(browser) = Browser::start().await else { return };
    let world = World::start().await;
    let app = world.automatic("app", json!({})).await;
    app.until_ready().await;
    app.runs().await;
    let (_console, url) = console(&world.kubeconfig, "--shared").await;
    let page = format!("{url}objects/{}/app", world.name);
    log_in(&browser, &page, &world.account("viewer", &[VIEW]).await).await;
    for (tab, right) in [
        ("Overview", "get secrets"),
        ("Runs", "get secrets"),
        ("State", "list secrets"),
        ("Activity", "list events"),
        ("Break glass", "patch terraforms and create pods/exec"),
    ] {
        browser.click(tab).await;
        browser
            .until_true(&format!(
                "document.querySelector('.tabs [aria-current]').innerText == '{tab}'"
            ))
            .await;
        let shown = browser.until(&format!("the right to {right} in {}", world.name)).await;
        assert_has(&shown, "To reconcile or suspend, you need the right to patch terraforms");
        assert!(!shown.contains("forbidden") && !shown.contains("Break the glass"), "{shown}");
    }
    browser.audit("refused").await;
    browser.finish("viewer").await;
}

#[tokio::test]
async fn a_connection_that_hangs_is_noticed_and_a_restarted_console_is_found_again() {
    let Some(browser) = Browser::start().await else { return };
    let world = World::without_manager(shared_kubeconfig().await).await;
    world.named("first", json!({ "dependsOn": [{ "name": "second" }] })).await;
    let start = async || {
        let mut console = command(NIGARI);
        console.env("KUBECONFIG", &world.kubeconfig).current_dir(world.scratch.path(""));
        let mut child = console.args(["console", "-n", &world.name]).spawn().unwrap();
        (announced(&mut child, "http://").await, child)
    };
    let (url, mut server) = start().await;
    browser.visit(&url.replace("/?", "/graph?")).await;
    browser.until("Not found").await;

    signal(&server, Signal::STOP);
    browser.until(&format!("The console's server does not answer. {STALE}")).await;
    browser.audit("lost").await;
    world.named("second", json!({})).await;
    signal(&server, Signal::CONT);
    let is_live = format!("!/Not found|{STALE}/.test(document.body.innerText)");
    browser.until_true(&is_live).await;

    server.kill().await.unwrap();
    browser.until(STALE).await;
    let (again, _server) = start().await;
    assert_eq!(again.split_once('?').unwrap().0, url.split_once('?').unwrap().0);
    browser.until("Open the address that").await;
    browser.evaluate(&format!("!!open('{again}')")).await;
    browser.until("second").await;
    browser.finish("restarted").await;
}
