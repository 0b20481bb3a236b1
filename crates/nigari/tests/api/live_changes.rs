//! People edit, commit, retry and suspend at any moment.

use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use nigari_api::Terraform;
use nigari_store::backups::{BackupKind, Backups};
use serde_json::json;

use crate::{
    support::{assert_has, eventually, space::ready},
    world::{LEDGER, World, text},
};

#[tokio::test]
async fn a_destroy_waits_for_dependants_that_have_resources() {
    let world = World::start().await;
    let base = world.automatic("base", json!({ "vars": text("base") })).await;
    let spec = json!({ "dependsOn": [{ "name": "base" }], "vars": text("top") });
    let top = world.automatic("top", spec).await;
    top.until_ready().await;

    base.edit(json!({ "destroy": true })).await;
    let status = base.until_reason("DestroyBlockedByDependants").await;
    assert_has(&ready(&status).message, &format!("{}/top", world.name));
    top.edit(json!({ "destroy": true })).await;
    world.scratch.until_ledger(&["apply base", "apply top", "destroy top", "destroy base"]).await;
}

/// No plan of it ends before the next commit has been seen: it waits for two more to be made.
const OUTRUN: &str = r#"
terraform {
  required_providers {
    external = { source = "hashicorp/external" }
  }
}
data "external" "slow" {
  program = ["sh", "-c", <<-EOT
    until=$(( $(wc -l <$SCRATCH/commits) + 2 ))
    while [ -e $SCRATCH/commits ] && [ $(wc -l <$SCRATCH/commits) -lt $until ]; do sleep 0.1; done
    echo {}
  EOT
  ]
}
"#;

#[tokio::test]
async fn runs_finish_and_plans_can_be_approved_at_any_rate_of_commits() {
    let world = World::with(&format!("{LEDGER}{OUTRUN}"), "").await;
    world.scratch.write("commits", "");
    let commits = async {
        let mut pace = tokio::time::interval(Duration::from_secs(1));
        for count in 1.. {
            pace.tick().await;
            world.scratch.commit(&[("README.md", &count.to_string())]).await;
            world.scratch.write("commits", &"\n".repeat(count));
        }
    };
    let work = async {
        world.automatic("base", json!({ "vars": text("base") })).await;
        world
            .automatic("top", json!({ "dependsOn": [{ "name": "base" }], "vars": text("top") }))
            .await;
        let manual = world.named("manual", json!({ "vars": text("manual") })).await;
        let waits = manual
            .until("a plan outlasts a commit", |it| {
                ready(it).message.contains("is planned after it")
            })
            .await;
        manual.approve(&waits.plan.pending.unwrap()).await;
        for line in ["apply manual", "apply base", "apply top"] {
            eventually(line, async || world.scratch.read("ledger").find(line)).await;
        }
    };
    tokio::select! {
        () = commits => {}
        () = work => {}
    }
    assert_eq!(world.scratch.ledger().len(), 3);
}

#[tokio::test]
async fn the_outputs_secret_follows_the_spec() {
    let module = format!("{LEDGER}\noutput \"nothing\" {{ value = null }}\n");
    let world = World::with(&module, "").await;
    let target = |name: &str| json!({ "writeOutputsToSecret": { "name": name } });
    let listed = json!({ "name": "x", "outputs": ["text", "nothing"], "labels": { "kept": "1", "dropped": "1" } });
    let a = world.named("a", json!({ "approvePlan": "auto", "retryInterval": "1s", "vars": text("a"), "writeOutputsToSecret": listed })).await;
    let b = world.automatic("y", json!({ "retryInterval": "1s", "vars": text("b") })).await;
    tokio::join!(a.until_ready(), b.until_ready());
    assert_eq!(json!(world.secret("x").await), json!({ "text": "a" }));

    world.merge::<Secret>("x", json!({ "metadata": { "labels": { "theirs": "1" } } })).await;
    a.edit(json!({ "writeOutputsToSecret": { "labels": { "dropped": null } } })).await;
    a.until_ready().await;
    let secret = world.api::<Secret>().get("x").await.unwrap();
    assert_eq!(
        ["kept", "theirs", "dropped"].map(|it| secret.labels().contains_key(it)),
        [true, true, false]
    );

    tokio::join!(a.edit(target("y")), b.edit(target("x")));
    tokio::join!(a.until_ready(), b.until_ready());
    assert_eq!(
        [&world.secret("x").await.unwrap()["text"], &world.secret("y").await.unwrap()["text"]],
        ["b", "a"]
    );

    a.edit(json!({ "writeOutputsToSecret": null })).await;
    a.until_ready().await;
    assert_eq!(world.secret("y").await, None);
}

#[tokio::test]
async fn retries_never_push_out_the_backup_from_before_the_trouble() {
    let world = World::start().await;
    let app = world.automatic("app", json!({ "retryInterval": "1s" })).await;
    let good = app.until_ready().await.state.unwrap().serial;
    let failing = r#"resource "terraform_data" "bad" {
      provisioner "local-exec" { command = "exit 1" }
    }"#;
    world.scratch.commit(&[("main.tf", failing)]).await;
    app.until("it has failed often", |it| it.reconciliation_failures >= Some(6)).await;
    let kept = Backups::of(&world.client, &world.name, "app").list().await.unwrap();
    assert_eq!((kept[0].kind, kept[0].serial), (BackupKind::BeforeApply, good));
    assert!(kept.len() <= 4, "{kept:?}");
}

#[tokio::test]
async fn the_approval_of_a_suspended_object_is_named_and_can_be_withdrawn() {
    let world = World::start().await;
    let app = world.app(json!({})).await;
    let plan = app.until_pending(None).await;
    world.exits(0, "suspend app").await;
    world.exits(0, "approve app").await;
    let status = app.until_reason("Suspended").await;
    let approver = status.plan.approved_by.clone().unwrap();
    assert_has(
        &ready(&status).message,
        &format!("approved by {approver}, and is applied after `nigari resume app -n "),
    );

    assert_has(&world.exits(0, "withdraw app").await, &approver);
    assert_eq!(app.until_reason("TerraformPlannedWithChanges").await.plan.approved_by, None);
    assert_has(&world.exits(1, "withdraw app").await, "is not approved");
    assert_eq!(world.exits(0, "resume app").await.trim(), format!("Resumed {}/app.", world.name));
    assert_eq!(app.reconcile().await.plan.pending.as_ref(), Some(&plan));

    app.edit(json!({ "suspend": true, "approvePlan": plan })).await;
    app.until_reason("Suspended").await;
    assert_has(&world.exits(0, "resume app").await, &format!("It now applies {plan} (1 to add"));
    world.scratch.until_ledger(&["apply one"]).await;
}

#[tokio::test]
async fn forgets_moves_and_outputs_are_counted() {
    let before = "resource \"terraform_data\" \"a\" {}\nresource \"terraform_data\" \"b\" {}\n";
    let after = r#"
        resource "terraform_data" "c" {}
        moved {
          from = terraform_data.a
          to   = terraform_data.c
        }
        removed {
          from = terraform_data.b
          lifecycle { destroy = false }
        }"#;
    let world = World::with(before, "").await;
    let app = world.automatic("app", json!({})).await;
    app.until_ready().await;
    for (file, counts) in [
        (("main.tf", after), "0 to destroy, 1 to forget, 1 to move)"),
        (("outputs.tf", "output \"a\" { value = 1 }"), "0 to destroy, 1 output to change)"),
    ] {
        let status = app.until_ready_at(&world.scratch.commit(&[file]).await).await;
        assert_has(&ready(&status).message, counts);
    }
}

#[tokio::test]
async fn the_first_plan_that_an_upgrade_changes_waits_for_a_person() {
    let world = World::start().await;
    let app = world.automatic("app", json!({ "vars": text("spec") })).await;
    app.until_ready().await;
    app.runs().await;
    // Earlier releases recorded no place, and let a committed file win over the spec.
    let earlier = kube::api::Patch::Merge(json!({ "status": { "state": { "place": null } } }));
    world.api::<Terraform>().patch_status("app", &Default::default(), &earlier).await.unwrap();
    let extra = "resource \"terraform_data\" \"extra\" {}";
    world.scratch.commit(&[("prod.auto.tfvars", "text = \"file\""), ("extra.tf", extra)]).await;
    app.until_pending(None).await;
    assert_has(&ready(&app.get().await.status.unwrap()).message, "the first since an upgrade");

    world.exits(0, "approve app --wait").await;
    app.until_ready_at(&world.scratch.commit(&[("extra.tf", "")]).await).await;
}
