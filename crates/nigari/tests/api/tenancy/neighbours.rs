//! Two namespaces and one manager, on a control plane of their own.

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use nigari_api::Terraform;
use nigari_base::digest::random_hex;
use rustix::process::Signal;
use serde_json::json;

use crate::{
    support::{
        assert_has, eventually,
        plane::with_crds,
        space::{Stack, condition, ready},
    },
    terminals::garden::control_plane,
    world::{World, signal, text},
};

const BACKUPS: &str = "nigari.dev/backup";
const NOISE: &str = r#"resource "terraform_data" "noise" { triggers_replace = file("noise") }"#;

/// One story, since a control plane is slow to start.
#[tokio::test]
async fn one_namespace_neither_starves_nor_evicts_another() {
    let mut plane = with_crds(control_plane("tenancy").await).await;
    let mut busy = World::without_manager(plane.kubeconfig()).await;
    let quiet = busy.neighbour().await;
    busy.start_manager("--watch-all-namespaces --concurrent=3 --backup-budget=1 --plan-budget=1")
        .await;

    let app = endless_applies_leave_a_slot_for_a_namespace_without_one(&busy, &quiet).await;
    backups_evict_only_their_own_namespaces_and_never_an_objects_latest(&busy, &quiet, &app).await;
    plans_past_the_share_are_refused_and_the_pending_ones_stay(&busy, &quiet).await;

    // The API server forgets its history, so the manager's watch must list again.
    signal(&busy.managers[0], Signal::STOP);
    plane.restart_api_server().await.unwrap();
    for object in quiet.list::<Terraform>("").await {
        let name = object.name_any();
        quiet.merge::<Terraform>(&name, json!({ "metadata": { "finalizers": null } })).await;
        quiet.delete::<Terraform>(&name).await;
    }
    plane.restart_api_server().await.unwrap();
    signal(&busy.managers[0], Signal::CONT);
    what_was_deleted_unseen_leaves_no_metric_and_no_source(&busy, &quiet).await;
}

async fn endless_applies_leave_a_slot_for_a_namespace_without_one(
    busy: &World,
    quiet: &World,
) -> Stack {
    busy.scratch.write("hold", "");
    let mut held = Vec::new();
    for number in 0..4 {
        held.push(busy.automatic(&format!("held-{number}"), json!({})).await);
        held[number].until("it has a run", |status| status.active_run.is_some()).await;
    }
    busy.scratch.until_ledger(&["apply one"; 2]).await;
    let app = quiet.app(quiet.with_own_ledger(json!({}))).await;
    app.until_ready().await;
    assert_eq!((busy.scratch.ledger().len(), quiet.scratch.ledger().len()), (2, 1));

    let mut places = Vec::new();
    for object in busy.list::<Terraform>("").await {
        places.extend(condition(&object.status.unwrap(), "Queued").map(|it| it.message.clone()));
    }
    places.sort();
    let cause = "in its namespace, since the manager runs at most 3 at once (--concurrent), and keeps 1 for namespaces without a run";
    assert_eq!(places, [1, 2].map(|place| format!("Queued at place {place} {cause}")));
    for (metric, value) in [("runs_queued", 2), ("runs_active", 2), ("queue_wait_seconds_count", 2)]
    {
        busy.until_metric(&format!(
            "nigari_namespace_{metric}{{namespace=\"{}\"}} {value}",
            busy.name
        ))
        .await;
    }
    let (metrics, alerts) = (
        busy.http(0, "/metrics").await.1,
        include_str!("../../../../../charts/nigari/files/alerts.yaml"),
    );
    let words = alerts.split(|it: char| !it.is_alphanumeric() && it != '_');
    words
        .filter(|it| it.starts_with("nigari_namespace_"))
        .for_each(|it| assert_has(&metrics, &format!("\n{it}{{")));

    busy.scratch.remove("hold");
    for stack in held {
        assert!(condition(&stack.until_ready().await, "Queued").is_none());
        stack.delete().await;
        stack.until_gone().await;
    }
    assert_eq!(busy.scratch.ledger().len(), 4);
    app
}

async fn backups_evict_only_their_own_namespaces_and_never_an_objects_latest(
    busy: &World,
    quiet: &World,
    app: &Stack,
) {
    let change = async |stack: &Stack, value: &str| {
        stack.edit(json!({ "vars": text(value) })).await;
        stack.until_ready().await;
    };
    change(app, "two").await;
    change(app, "three").await;

    busy.scratch.commit(&[("noise.tf", NOISE), ("noise", &random_hex(520 << 10).unwrap())]).await;
    let (large, second) =
        (busy.automatic("large", json!({})).await, busy.automatic("second", json!({})).await);
    tokio::join!(large.until_ready(), second.until_ready());
    change(&large, "two").await;
    change(&large, "three").await;
    let only_latest =
        async || <[Secret; 1]>::try_from(busy.list(&format!("{BACKUPS}=large")).await).ok();
    let [latest] = eventually("only its latest backup is left", only_latest).await;
    assert_has(
        &busy.exits(0, &format!("state pull large --backup {}", latest.name_any())).await,
        "two",
    );

    busy.until_metric(&format!(
        "nigari_namespace_storage_bytes{{namespace=\"{}\",kind=\"latest-backups\"}} {}",
        busy.name,
        nigari_store::usage::stored_size(&latest)
    ))
    .await;

    second.edit(json!({ "vars": text("refused"), "retryInterval": "1h" })).await;
    let failed = second
        .until("its run has failed", |it| {
            it.active_run.is_none() && ready(it).reason == "StorageFull"
        })
        .await;
    assert_has(&ready(&failed).message, "raise --backup-budget");
    assert!(!busy.scratch.ledger().contains(&"apply refused".to_owned()));
    assert_eq!(quiet.list::<Secret>(BACKUPS).await.len(), 2);
}

async fn plans_past_the_share_are_refused_and_the_pending_ones_stay(busy: &World, quiet: &World) {
    busy.scratch
        .commit(&[("plans/main.tf", NOISE), ("plans/noise", &random_hex(200 << 10).unwrap())])
        .await;
    let spec = json!({ "path": "plans", "retryInterval": "1s" });
    let first = busy.named("first", spec.clone()).await;
    let plan = first.until_pending(None).await;
    let refused = busy.named("refused", spec).await;
    assert_has(&ready(&refused.until_reason("StorageFull").await).message, "raise --plan-budget");
    quiet.named("manual", json!({})).await.until_pending(None).await;

    first.approve(&plan).await;
    first.until_ready().await;
    refused.until_pending(None).await;
}

async fn what_was_deleted_unseen_leaves_no_metric_and_no_source(busy: &World, quiet: &World) {
    // Its state and backups stay, since this control plane collects no garbage.
    let is_left_over = |line: &str| {
        line.contains(&quiet.name) && (!line.contains("storage") || line.contains("sources"))
    };
    let is_clean =
        async || (!busy.http(0, "/metrics").await.1.lines().any(is_left_over)).then_some(());
    eventually("nothing is held for the deleted objects", is_clean).await;
}
