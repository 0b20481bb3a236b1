//! A set's grid, in real Chromium.

use serde_json::json;

use super::{put_set, saying, two_stages, world_with};
use crate::support::{
    assert_has,
    browser::{Browser, console},
};

#[tokio::test]
async fn the_grid_shows_what_holds_a_stage_and_promotes_it() {
    let Some(browser) = Browser::start().await else { return };
    let files =
        [("envs/dev/app/main.tf", &*saying("dev")), ("envs/prod/app/main.tf", &saying("prod"))];
    let world = world_with(&files, "").await;
    put_set(&world, &two_stages(&world, json!({ "manual": true }))).await;
    let (_console, url) = console(&world.kubeconfig, &format!("-n {}", world.name)).await;
    browser.visit(&url).await;
    browser.click("Sets").await;
    browser.click(&format!("{}/platform", world.name)).await;
    assert_has(&browser.until("Needs promotion").await, "nigari promote platform prod");

    browser.click("Promote").await;
    browser.fill("reason", "<b>ship</b> it").await;
    browser.click("Move prod").await;
    assert_has(&browser.until("All 2 members are ready").await, "<b>ship</b> it");
    browser.until_true("document.querySelectorAll('.grid tbody a .badge.ready').length == 2").await;
    assert_eq!(world.scratch.ledger(), ["apply dev", "apply prod"]);
    browser.finish("set").await;
}
