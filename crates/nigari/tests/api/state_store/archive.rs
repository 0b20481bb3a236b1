//! The archive: a lost cluster, a bucket that is down, history, and retention.

use std::fs;

use futures::{StreamExt, stream};
use nigari_api::{Run, Terraform};
use serde_json::{Value, json};

use super::{advice, bucket::Bucket, versions};
use crate::{
    support::{
        NIGARI, assert_has, attempt,
        browser::{Browser, console},
        command, eventually,
        plane::with_crds,
        space::{Space, Stack, ready},
    },
    terminals::garden::control_plane,
    world::{LEDGER, VIEW, World, shared_kubeconfig, text},
};

const OBJECTS: usize = 50;

fn flags(world: &World, url: &str) -> String {
    world.scratch.write("keys", &"5a".repeat(32));
    format!("--archive-url={url} --archive-key-file={}", world.scratch.path("keys").display())
}

/// A world whose archive is its directory `bucket`, and the flags for that.
async fn with_directory() -> (World, String) {
    let world = World::without_manager(shared_kubeconfig().await).await;
    let flags = with_archive_directory(&world);
    (world, flags)
}

pub fn with_archive_directory(world: &World) -> String {
    fs::create_dir(world.scratch.path("bucket")).unwrap();
    flags(world, world.scratch.path("bucket").to_str().unwrap())
}

/// The content of each of the object's records of one kind, in order.
fn records(world: &World, kind: &str) -> Vec<Vec<u8>> {
    let dir = fs::read_dir(world.scratch.path(&format!("bucket/v1/{kind}/{}/app", world.name)));
    let mut paths = Vec::from_iter(dir.into_iter().flatten().flatten().map(|it| it.path()));
    // A draft's name has a `#`.
    paths.retain(|path| !path.to_str().unwrap().contains('#'));
    paths.sort();
    paths.iter().filter_map(|path| fs::read(path).ok()).collect()
}

#[tokio::test]
async fn fifty_objects_come_back_in_a_new_cluster_with_nothing_to_change() {
    let new_cluster = async || with_crds(control_plane("lost").await).await;
    let (bucket, old) = tokio::join!(Bucket::start(), new_cluster());
    let mut world = World::without_manager(old.kubeconfig()).await;
    let archive = flags(&world, "s3://archive/prod");
    let manager = format!(
        "--log-level=info --watch-all-namespaces --concurrent=2 {archive} {}",
        bucket.environment
    );
    world.start_manager(&manager).await;
    let names = Vec::from_iter((0..OBJECTS).map(|number| format!("app-{number}")));
    let spec = |name: &str| json!({ "approvePlan": "auto", "vars": text(name) });
    // A few at a time, so that no wait is as long as all of their runs.
    stream::iter(&names)
        .for_each_concurrent(4, async |name| {
            let app = world.named(name, spec(name)).await;
            app.until_ready().await;
            app.runs().await;
        })
        .await;
    world.until_metric("nigari_archive_waiting 0").await;
    world.kill_manager().await;
    old.stop().await.unwrap();
    fs::remove_dir_all(world.scratch.path("data")).unwrap();

    let new = new_cluster().await;
    let client = nigari_kube_ext::cluster::connect(Some(new.kubeconfig())).await.unwrap();
    world.space = Space { client, name: world.name.clone() };
    world.start_manager(&manager).await;
    let run = async |line: &str| {
        let mut cli = command(NIGARI);
        cli.env("KUBECONFIG", &world.kubeconfig).envs(bucket.variables());
        attempt(cli.args(format!("{line} {archive}").split(' ')), "").await
    };
    assert_eq!(run("restore --dry-run").await.unwrap().matches("restore serial").count(), OBJECTS);
    assert!(world.list::<Terraform>("").await.is_empty());

    // Git is quicker than the administrator for one of them.
    crate::support::kubectl(&world.kubeconfig, &format!("create namespace {}", world.name), "")
        .await
        .unwrap();
    let early = world.named(&names[0], spec(&names[0])).await;
    assert_has(&early.until_stalled("StateChanged").await, "nigari state restore app-0 archived");
    early.runs().await;
    run("restore").await.unwrap();
    let mut left = names.clone();
    while !left.is_empty() {
        eventually("another has planned no change", async || {
            let mut all = world.list::<Terraform>("").await;
            all.retain(|it| {
                it.status.as_ref().is_some_and(|it| {
                    !it.conditions.is_empty() && ready(it).reason == "TerraformPlannedNoChanges"
                })
            });
            let is_done =
                |name: &mut String| all.iter().any(|it| it.metadata.name.as_ref() == Some(name));
            (left.extract_if(.., is_done).count() > 0).then_some(())
        })
        .await;
    }
    assert_eq!(world.scratch.ledger().len(), OBJECTS);
    assert_eq!(run("restore").await.unwrap().matches("restore serial").count(), 0);

    let app = Stack { space: world.space.clone(), name: names[1].clone() };
    app.edit(json!({ "vars": text("other") })).await;
    app.until_pending(None).await;
    assert_has(&ready(&app.get().await.status.unwrap()).message, "first change since its restore");
}

#[tokio::test]
async fn a_bucket_that_is_down_delays_no_run_and_gets_everything_later_even_after_a_restart() {
    let (mut world, flags) = with_directory().await;
    world.start_manager(&flags).await;
    let app = world.automatic("app", json!({ "vars": text("hunter2") })).await;
    app.until_ready().await;
    app.runs().await;
    world.until_metric("nigari_archive_waiting 0").await;
    let (root, aside) = (world.scratch.path("bucket/v1"), world.scratch.path("aside"));
    fs::rename(&root, &aside).unwrap();
    fs::write(&root, "").unwrap();

    app.edit(json!({ "vars": text("two") })).await;
    app.until_ready().await;
    app.runs().await;
    world.until_metric("nigari_archive_failing 1").await;
    world.kill_manager().await;
    world.start_manager(&flags).await;
    app.edit(json!({ "vars": text("three") })).await;
    app.until_ready().await;
    let new = world.automatic("new", json!({ "retryInterval": "1s" })).await;
    assert_has(&world.until_event("StateUnreadable").await, "has not answered this manager yet");

    fs::remove_file(&root).unwrap();
    fs::rename(&aside, &root).unwrap();
    new.until_ready().await;
    world.until_metric("nigari_archive_waiting 0").await;
    world.until_metric("nigari_archive_dropped_total 0").await;
    let mut archived = versions(&world, &flags).await;
    archived.retain(|it| it["kind"] == "Archived");
    archived.dedup_by_key(|it| it["serial"].clone());
    assert_eq!(
        (archived.len(), records(&world, "runs").len(), records(&world, "logs").len()),
        (3, 3, 3)
    );
    let events = records(&world, "events").concat();
    assert_eq!(String::from_utf8(events).unwrap().matches("TerraformAppliedSucceed").count(), 3);
    let first = format!("state pull app --version {} {flags}", archived[0]["id"].as_str().unwrap());
    assert_has(&world.exits(0, &first).await, "hunter2");
    let object = world.scratch.path(&format!("bucket/v1/objects/{}/app", world.name));
    for sealed in [&records(&world, "states")[0], &fs::read(object).unwrap()] {
        assert!(!String::from_utf8_lossy(sealed).contains(&world.name), "it is encrypted");
    }
    world.scratch.write("keys", &"00".repeat(32));
    assert_has(&world.exits(1, &first).await, "fits none of the keys");
}

#[tokio::test]
async fn an_archive_that_is_added_later_catches_up_and_keeps_the_latest_state_past_its_retention() {
    let (mut world, flags) = with_directory().await;
    world.start_manager("--backup-budget=0").await;
    let app = world.automatic("app", json!({})).await;
    app.until_ready().await;
    app.runs().await;
    world.kill_manager().await;
    world.start_manager(&flags).await;
    let counts = |world: &World| ["states", "runs", "logs"].map(|kind| records(world, kind).len());
    eventually("it has caught up", async || (counts(&world) == [1, 1, 1]).then_some(())).await;
    let is_kept = async || versions(&world, "").await.into_iter().find(|it| it["id"] == "kept");
    eventually("it has a copy in the trust namespace too", is_kept).await;

    world.kill_manager().await;
    world.start_manager(&format!("{flags} --archive-retention=1s --backup-budget=0")).await;
    app.edit(json!({ "vars": text("two") })).await;
    app.until_ready().await;
    app.runs().await;
    world.until_metric("nigari_archive_waiting 0").await;
    eventually("history has expired", async || (counts(&world) == [1, 0, 0]).then_some(())).await;

    super::lose_namespace(&world).await;
    let app = world.automatic("app", json!({ "vars": text("two") })).await;
    let message = app.until_stalled("StateChanged").await;
    app.runs().await;
    world.exits(0, &format!("{} {flags}", advice(&message))).await;
    app.until_reason("TerraformPlannedNoChanges").await;
    app.delete().await;
    eventually("a deleted object's state has too", async || {
        (counts(&world) == [0, 0, 0]).then_some(())
    })
    .await;
    assert_has(&world.exits(1, &format!("restore {flags}")).await, "has no object");
}

#[tokio::test]
async fn old_runs_and_whole_logs_are_read_from_the_archive_by_those_who_may() {
    let Some(browser) = Browser::start().await else { return };
    let (mut world, flags) = with_directory().await;
    world
        .scratch
        .commit(&[(
            "main.tf",
            &LEDGER.replace("ledger; while", "ledger; seq -f line-%0200g 2000; while"),
        )])
        .await;
    world.start_manager(&flags).await;
    let app = world.automatic("app", json!({})).await;
    app.until_ready().await;
    let run = app.runs().await.remove(0).metadata.name.unwrap();
    let (middle, url) = (format!("line-{:0200}", 500), flags.split(' ').next().unwrap());
    assert!(!world.exits(0, "logs app").await.contains(&middle));
    world.delete::<Run>(&run).await;
    world.until_metric("nigari_archive_waiting 0").await;
    assert_has(&world.exits(0, &format!("runs app --archived {url}")).await, &run);
    assert!(world.exits(0, &format!("logs --run {run} --archived {url}")).await.contains(&middle));

    let (_console, entrance) = console(&world.kubeconfig, url).await;
    browser.visit(&entrance).await;
    browser.until("app").await;
    browser
        .visit(&format!("{}objects/{}/app/runs", entrance.split('?').next().unwrap(), world.name))
        .await;
    browser.until(&middle).await;

    let (_shared, entrance) = console(&world.kubeconfig, &format!("--shared {url}")).await;
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let ask = async |token: &str, rest: &str| {
        let address = format!("{entrance}api/objects/{}/app/archived-runs{rest}", world.name);
        let answer = client.get(address).bearer_auth(token).send().await.unwrap();
        (
            answer.status().as_u16(),
            serde_json::from_str::<Value>(&answer.text().await.unwrap()).unwrap(),
        )
    };
    let (viewer, other) = (
        world.account("viewer", &[VIEW]).await,
        world.account("other", &["get,list terraforms"]).await,
    );
    assert_eq!(ask(&viewer, "").await.1[0]["name"], run);
    assert_eq!([ask(&viewer, &format!("/{run}/log")).await.0, ask(&other, "").await.0], [403, 403]);
    app.delete().await;
    app.until_gone().await;
    world.app(json!({ "suspend": true })).await;
    assert_eq!(ask(&viewer, "").await, (200, json!([])), "a namesake has another history");
}
