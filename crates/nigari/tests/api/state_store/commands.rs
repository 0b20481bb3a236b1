//! The commands for a bad day, and their page.

use std::fs;

use serde_json::{Value, json};

use super::versions;
use crate::{
    support::{assert_has, manual::Reader},
    world::{World, text},
};

#[tokio::test]
async fn a_pushed_file_is_checked_shown_first_and_keeps_what_it_replaces() {
    let world = World::start().await;
    let app = world.automatic("app", json!({})).await;
    app.until_ready().await;
    app.edit(json!({ "suspend": true })).await;
    app.runs().await;
    let pulled = world.exits(0, "state pull app").await;
    let mut state: Value = serde_json::from_str(&pulled.replace("\"one\"", "\"hunter2\"")).unwrap();
    let push = async |code, bytes: &[u8], options: &str| {
        fs::write(world.scratch.path("file"), bytes).unwrap();
        world
            .exits(
                code,
                &format!("state push app {} {options}", world.scratch.path("file").display()),
            )
            .await
    };
    assert_has(&push(1, state.to_string().as_bytes(), "--force").await, "raise the file's");
    assert_has(&push(1, b"{\"hunter2", "").await, "no state in JSON, at line 1");
    assert_has(&push(1, b"{}", "").await, "with a lineage and a serial");
    state["serial"] = 99.into();
    let foreign = state.to_string().replace(state["lineage"].as_str().unwrap(), "other");
    assert_has(&push(1, foreign.as_bytes(), "").await, "another lineage");

    // As PowerShell's `>` saves it.
    let saved = format!("\u{feff}{state:#}\n").replace('\n', "\r\n");
    let saved = Vec::from_iter(saved.encode_utf16().flat_map(u16::to_le_bytes));
    let shown = push(0, &saved, "--dry-run").await;
    assert_has(&shown, "~ terraform_data.entry (input, output, triggers_replace)");
    assert!(!shown.contains("hunter2"));
    assert_eq!(world.exits(0, "state pull app").await, pulled);

    push(0, &saved, "").await;
    let mut all = versions(&world, "").await.into_iter();
    let replaced = all.find(|it| it["kind"] == "BeforeRestore").unwrap();
    let earlier = format!("state pull app --version {}", replaced["id"].as_str().unwrap());
    assert_eq!(world.exits(0, &earlier).await, pulled);
    app.edit(json!({ "suspend": false, "vars": text("hunter2") })).await;
    app.until_reason("TerraformPlannedNoChanges").await;
}

#[tokio::test]
async fn the_page_on_state() {
    let mut world = World::without_manager(crate::world::shared_kubeconfig().await).await;
    let mut reader = Reader::at(&world.scratch.path("")).await;
    reader.install("kubectl").await;
    fs::copy(&world.kubeconfig, world.scratch.path("kubeconfig")).unwrap();
    reader.export("KUBECONFIG", "kubeconfig");
    reader
        .improvise(&format!(
            "mkdir bucket; kubectl config set-context --current --namespace {}",
            world.name
        ))
        .await;
    reader.turn_to("state.md");
    reader.run("openssl rand").await;
    reader.with("flux-system", &world.name).run("kubectl -n flux-system create secret").await;
    let [bucket, keys] = ["bucket", "keys"].map(|it| world.scratch.path(it).display().to_string());
    world.start_manager(&format!("--archive-url={bucket} --archive-key-file={keys}")).await;
    let network = world.automatic("network", json!({})).await;
    network.until_ready().await;
    network.edit(json!({ "vars": text("two") })).await;
    network.until_ready().await;
    network.runs().await;

    let listed = reader.run("nigari state versions").await;
    let backup = listed.split_whitespace().find(|word| word.starts_with("network-state-")).unwrap();
    let example = "network-state-7-1f0c2b9e";
    assert_has(
        &reader.with(example, backup).run("nigari state diff").await,
        "~ terraform_data.entry",
    );
    reader.with(example, backup).run("nigari state restore").await;
    let redone = ["apply one", "destroy one", "apply two", "destroy one", "apply two"];
    world.scratch.until_ledger(&redone).await;
    network.until_ready().await;
    network.runs().await;
    reader.run("nigari state pull").await;
    reader.improvise(r#"sed -i -E 's/"serial": ?[0-9]+/"serial":99/' network.tfstate"#).await;
    reader.run("nigari state push").await;
    network.until("it has read that", |it| it.state.as_ref().unwrap().serial == 99).await;
    network.runs().await;

    world.until_metric("nigari_archive_waiting 0").await;
    reader.with("s3://acme-nigari/prod", &bucket).run("export NIGARI_ARCHIVE_URL").await;
    assert_has(&reader.run("nigari runs").await, "Applied");
    assert_has(&reader.run("nigari logs").await, "Plan: 0 to add");
    assert_has(&reader.run("nigari restore --dry-run").await, "is there");
    assert_has(&reader.run("nigari restore").await, "1 objects are restored");
}
