//! The marker in a pull request's comment. A unit test in `pull-requests` opens the fixture.

use std::fs;

use k8s_openapi::api::core::v1::ConfigMap;
use nigari_api::names::TRUST_NAMESPACE;
use serde_json::json;

use super::{apply_crds, earlier_world, fixture};
use crate::{
    review::gitea::Gitea,
    support::{NIGARI, assert_has, space::Space},
    world::{LEDGER, World},
};

const FLAGS: &str = "--branch-planner --polling-interval=1s";

/// Pushes a change to the pull request's branch, and returns the commit.
async fn push(world: &World, gitea: &Gitea, text: &str) -> String {
    world.scratch.commit(&[("main.tf", &LEDGER.replace("\"one\"", &format!("{text:?}")))]).await;
    gitea.push(&world.scratch, "acme", "topic").await
}

#[tokio::test]
#[ignore = "needs an earlier binary: cargo xtask specimens PATH"]
async fn the_earlier_binarys_comment_is_edited_and_no_second_one_is_made() {
    let (_plane, mut world) = earlier_world("comment").await;
    let gitea = Gitea::start(&world.scratch).await;
    world.put_secret("branch-planner-token", json!({ "token": gitea.token })).await;
    let forges = json!([{ "host": "127.0.0.1", "kind": "gitea", "url": gitea.url }]).to_string();
    let data = json!({ "resources": format!("- namespace: {}", world.name), "forges": forges });
    world.put::<ConfigMap>("branch-planner", json!({ "data": data })).await;
    world.start_manager(FLAGS).await;
    let source = json!({ "git": { "url": gitea.git_url() } });
    world.stack("app", source, json!({ "approvePlan": "auto" })).await.until_ready().await;

    let planned = "success: 1 to add, 0 to change, 1 to destroy";
    let commit = push(&world, &gitea, "two").await;
    gitea.open("writer", "topic").await;
    gitea.until_status(&commit, planned).await;
    world.kill_manager().await;
    let earlier = gitea.reports(1).await.remove(0);
    let trust = Space { client: world.client.clone(), name: TRUST_NAMESPACE.into() };
    let specimen = json!({
        "key": trust.secret("nigari-fingerprint-key").await.unwrap()["key"],
        "forge": gitea.url,
        "repository": gitea.git_url(),
        "id": earlier["id"].to_string(),
        "body": earlier["body"],
    });
    fs::write(fixture("v1-comment.json"), format!("{specimen:#}\n")).unwrap();

    world.program = NIGARI.into();
    apply_crds(&world, "").await;
    world.start_manager(FLAGS).await;
    gitea.until_status(&push(&world, &gitea, "three").await, planned).await;
    let [only] = &gitea.reports(1).await[..] else { panic!("expected one comment") };
    assert_eq!(only["id"], earlier["id"]);
    assert_has(only["body"].as_str().unwrap(), "three");
}
