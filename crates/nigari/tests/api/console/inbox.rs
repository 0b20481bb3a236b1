//! Several plans from the inbox, by keyboard.

use serde_json::json;

use super::log_in;
use crate::{
    support::{
        assert_has,
        browser::{Browser, ENTER, TAB, console},
    },
    world::{VIEW, World, text},
};

/// Presses Tab until a control with this text has the focus, and then Enter.
async fn activate(browser: &Browser, text: &str) {
    browser.until(text).await;
    for _ in 0..60 {
        if browser.evaluate("document.activeElement.innerText").await == text {
            return browser.press(ENTER).await;
        }
        browser.press(TAB).await;
    }
    panic!("Tab does not reach {text:?}");
}

#[tokio::test]
async fn plans_are_shown_and_applied_in_dependency_order_and_wait_only_for_those_who_may_decide() {
    let Some(browser) = Browser::start().await else { return };
    let world = World::start().await;
    // The dependant's name comes first, and it gets a plan only once the base is applied.
    let base = world.named("base", json!({ "vars": text("base") })).await;
    world.app(json!({ "vars": text("app"), "dependsOn": [{ "name": "base" }] })).await;
    let other = world.named("other", json!({ "vars": text("other") })).await;
    let unticked = world.named("unticked", json!({})).await;
    for stack in [&base, &other, &unticked] {
        stack.until_pending(None).await;
    }
    let (_console, url) = console(&world.kubeconfig, "--shared").await;
    let inbox = format!("{url}inbox");
    log_in(&browser, &inbox, &world.account("viewer", &[VIEW]).await).await;
    assert_has(&browser.until("Waiting for others (3)").await, "No decision waits for you");
    browser.click("Log out").await;
    browser.until("Log in to Nigari").await;

    log_in(&browser, &inbox, &world.account("approver", &[VIEW, "create approvals"]).await).await;
    browser.until("Review 3 plans").await;
    browser.evaluate("document.querySelector('[aria-label$=unticked]').focus()").await;
    browser.press(" ").await;
    activate(&browser, "Review 2 plans").await;
    for name in ["base", "other", "app"] {
        browser.until(&format!("input\t\"{name}\"")).await;
        activate(&browser, "Approve this plan").await;
        activate(&browser, "Approve and apply").await;
    }
    browser.until("No plan is left to review").await;
    for stack in [base, other, crate::sets::member(&world, "app")] {
        stack.until_ready().await;
    }
    let mut ledger = world.scratch.ledger();
    ledger.retain(|line| line != "apply other");
    assert_eq!(ledger, ["apply base", "apply app"]);
    browser.finish("reviewed").await;
}
