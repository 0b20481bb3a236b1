//! Several managers, each for the objects with its label, or for its share of the namespaces.

use k8s_openapi::api::{coordination::v1::Lease, core::v1::ConfigMap};
use nigari_api::Terraform;
use nigari_base::sharding::Parts;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::{
    chaos::relay::Lines,
    support::{
        LIMIT, assert_has, eventually,
        plane::{Plane, with_crds},
        space::{Space, Stack, ready},
    },
    terminals::garden::control_plane,
    world::{World, shared_kubeconfig, signal, text},
};

const KEY: &str = "sharding.fluxcd.io/key";

async fn assign(world: &World, name: &str, shard: &str) {
    world.merge::<Terraform>(name, json!({ "metadata": { "labels": { KEY: shard } } })).await;
}

#[tokio::test]
async fn shards_lead_side_by_side_and_an_object_that_moves_takes_its_run_along() {
    let mut world = World::without_manager(shared_kubeconfig().await).await;
    for (index, shard) in ["a", "b"].into_iter().enumerate() {
        world
            .start_manager(&format!(
                "--enable-leader-election --watch-label-selector={KEY}={shard}"
            ))
            .await;
        world.until_logged(index, "starting the controllers").await;
    }
    world.scratch.write("hold", "");
    let (app, nobodys) =
        (world.automatic("app", json!({})).await, world.automatic("nobodys", json!({})).await);
    assign(&world, "app", "a").await;
    world.scratch.until_ledger(&["apply one"]).await;
    let dependant = world
        .automatic("dependant", json!({ "dependsOn": [{ "name": "app" }], "vars": text("two") }))
        .await;
    assign(&world, "dependant", "a").await;
    dependant.until_reason("DependencyNotReady").await;
    assert!(!world.log(1).contains("Creating..."));

    assign(&world, "app", "b").await;
    world.until_logged(1, "Creating...").await;
    let has_let_go =
        async || world.http(0, "/metrics").await.1.contains("nigari_runs_active 0").then_some(());
    eventually("the first shard has let go", has_let_go).await;
    world.scratch.remove("hold");
    dependant.until_ready().await;
    assert_eq!(app.results().await, ["Applied"]);
    assert_eq!(world.scratch.ledger(), ["apply one", "apply two"]);
    assert_eq!(nobodys.get().await.metadata.finalizers, None);
}

/// Replicas, and a namespace for each of two. The first keeps the first half of the parts.
struct Replicas {
    world: World,
    stays: Space,
    moves: Space,
}

impl Replicas {
    /// Returns the manager's number.
    async fn start(&mut self, mode: &str) -> usize {
        let [bucket, keys] = ["bucket", "keys"].map(|name| self.world.scratch.path(name));
        let flags = format!(
            "{mode} --watch-all-namespaces --allow-cross-namespace-refs --archive-url={} \
             --archive-key-file={} --branch-planner --leader-election-lease-duration=14s \
             --leader-election-renew-deadline=10s --leader-election-retry-period=500ms",
            bucket.display(),
            keys.display()
        );
        self.world.start_manager(&flags).await;
        self.world.managers.len() - 1
    }

    async fn metrics(&self, manager: usize) -> String {
        self.world.http(manager, "/metrics").await.1
    }

    async fn until_metrics(&self, manager: usize, lines: &[&str]) {
        eventually(&format!("manager {manager} has {lines:?}"), async || {
            let metrics = self.metrics(manager).await;
            lines.iter().all(|line| metrics.lines().any(|it| it == *line)).then_some(())
        })
        .await;
    }

    /// An object whose apply writes its name to the ledger.
    async fn create(&self, space: &Space, name: &str, more: Value) -> Stack {
        let git = json!({ "url": self.world.scratch.url() });
        space
            .stack(name, json!({ "git": git, "approvePlan": "auto", "vars": text(name) }), more)
            .await
    }

    /// An object in the namespace that moves, whose apply is under way until `hold` is removed.
    async fn begin_apply(&self, name: &str) -> Stack {
        self.world.scratch.write("hold", "");
        let stack = self.create(&self.moves, name, json!({})).await;
        let has_begun = async || self.world.scratch.read("ledger").contains(name).then_some(());
        eventually("its apply has begun", has_begun).await;
        stack
    }

    async fn finish_apply(&self, stack: &Stack) {
        self.world.scratch.remove("hold");
        stack.until_ready().await;
        assert_eq!(stack.results().await, ["Applied"]);
    }

    async fn stop(&mut self, manager: usize) {
        let manager = &mut self.world.managers[manager];
        signal(manager, Signal::TERM);
        assert!(timeout(LIMIT, manager.wait()).await.unwrap().unwrap().success());
    }
}

const WHOLE: &str = "nigari_shard_parts 128";
const HALF: &str = "nigari_shard_parts 64";
/// What a planner says about the story's unusable ConfigMap.
const PLANNING: &str = "No pull request is planned";
const FOLLOWING: &str = "nigari_runs_active 1";

async fn namespace_in(world: &World, parts: Parts) -> Space {
    eventually("a new namespace is in those parts", async || {
        Some(Space::create(world.client.clone()).await).filter(|it| parts.has(&it.name))
    })
    .await
}

/// One story, since a manager for all namespaces needs a control plane of its own.
#[tokio::test]
async fn replicas_divide_the_namespaces_and_take_over_with_nothing_applied_twice() {
    let plane = with_crds(control_plane("shards").await).await;
    let world = World::without_manager(plane.kubeconfig()).await;
    world.scratch.write("keys", &"5a".repeat(32));
    std::fs::create_dir(world.scratch.path("bucket")).unwrap();
    world.put::<ConfigMap>("branch-planner", json!({ "data": { "resources": "[" } })).await;
    let half = Parts::ALL.first(64);
    let (stays, moves) =
        (namespace_in(&world, half).await, namespace_in(&world, Parts::ALL - half).await);
    let mut replicas = Replicas { world, stays, moves };

    let first = Box::pin(a_replica_waits_for_a_sole_leader(&mut replicas)).await;
    let joiner =
        Box::pin(one_that_joins_takes_half_and_follows_its_runs(&mut replicas, first)).await;
    Box::pin(one_that_is_killed_is_taken_over(&mut replicas, first, joiner)).await;
    Box::pin(one_that_is_cut_off_stops_before_another_starts(&mut replicas, first)).await;
    assert_eq!(
        replicas.world.scratch.ledger(),
        ["apply handed-over", "apply dependant", "apply killed", "apply cut-off"]
    );
    assert_eq!(replicas.world.runners(), []);

    Box::pin(one_that_stops_hands_everything_over(&mut replicas, first)).await;
    for name in ["handed-over", "killed", "cut-off"] {
        let path = |kind: &str| {
            replicas.world.scratch.path(&format!("bucket/v1/{kind}/{}/{name}", replicas.moves.name))
        };
        assert!(path("objects").is_file(), "{name} is not archived");
        for kind in ["states", "runs", "logs"] {
            assert_ne!(std::fs::read_dir(path(kind)).unwrap().count(), 0, "{kind} of {name}");
        }
    }
}

async fn one_that_stops_hands_everything_over(replicas: &mut Replicas, first: usize) {
    let last = replicas.start("--auto-shard").await;
    replicas.until_metrics(last, &[HALF]).await;
    replicas.stop(first).await;
    replicas.until_metrics(last, &[WHOLE]).await;
    replicas.world.until_logged(last, PLANNING).await;

    replicas.stop(last).await;
    let lease = replicas.world.api::<Lease>().get("1953de50.contrib.fluxcd.io").await.unwrap();
    assert_eq!(lease.spec.unwrap().holder_identity, None, "the last replica releases the Lease");
}

async fn a_replica_waits_for_a_sole_leader(replicas: &mut Replicas) -> usize {
    let leader = replicas.start("--enable-leader-election").await;
    replicas.world.until_logged(leader, "starting the controllers").await;
    let first = replicas.start("--auto-shard").await;
    replicas.world.until_logged(first, "waiting for the leader Lease").await;
    let witness = replicas.create(&replicas.stays, "witness", json!({ "suspend": true })).await;
    witness.until("the leader has seen it", |_| true).await;
    assert!(!replicas.world.log(first).contains("starting the controllers"));
    replicas.stop(leader).await;
    replicas.until_metrics(first, &[WHOLE]).await;
    first
}

async fn one_that_joins_takes_half_and_follows_its_runs(
    replicas: &mut Replicas,
    first: usize,
) -> usize {
    let app = replicas.begin_apply("handed-over").await;
    let on_app = json!({ "dependsOn": [{ "name": app.name, "namespace": app.space.name }] });
    let dependant = replicas.create(&replicas.stays, "dependant", on_app).await;
    dependant.until_reason("DependencyNotReady").await;

    let joiner = replicas.start("--auto-shard").await;
    replicas.until_metrics(joiner, &[HALF, FOLLOWING, "nigari_shard_replicas 2"]).await;
    replicas.until_metrics(first, &[HALF, "nigari_runs_active 0"]).await;
    replicas.finish_apply(&app).await;
    dependant.until_ready().await;
    assert_eq!(dependant.results().await, ["Applied"]);

    // Objects, runs and what is stored all show in the metrics. The two namespaces have the same
    // source, which counts toward the one that it was fetched for.
    let (stays, moves) = (&replicas.stays.name, &replicas.moves.name);
    for (manager, own, other) in [(first, stays, moves), (joiner, moves, stays)] {
        let metrics = replicas.metrics(manager).await;
        assert_has(&metrics, own);
        let mut lines = metrics.lines().filter(|line| !line.contains("kind=\"sources\""));
        assert_eq!(lines.find(|line| line.contains(other)), None);
    }
    replicas.world.until_logged(first, PLANNING).await;
    assert!(!replicas.world.log(joiner).contains(PLANNING), "only one replica plans");
    joiner
}

async fn one_that_is_killed_is_taken_over(replicas: &mut Replicas, first: usize, other: usize) {
    let app = replicas.begin_apply("killed").await;
    let logs =
        format!("nigari_namespace_storage_bytes{{namespace=\"{}\",kind=\"logs\"}}", app.space.name);
    let metrics = replicas.metrics(other).await;
    let stored = metrics.lines().find(|it| it.starts_with(&logs) && !it.ends_with(" 0")).unwrap();
    replicas.world.managers[other].kill().await.unwrap();
    replicas.until_metrics(first, &[WHOLE, FOLLOWING, stored]).await;
    replicas.finish_apply(&app).await;
}

async fn one_that_is_cut_off_stops_before_another_starts(replicas: &mut Replicas, first: usize) {
    let (world, lines) = (&mut replicas.world, Lines::default());
    let server = Plane::at(&world.kubeconfig).await.config.cluster_url;
    let server = server.authority().unwrap().as_str();
    let (relayed, serve) = lines.relay(server.parse().unwrap()).await;
    let relay = tokio::spawn(serve);
    let direct = std::fs::read_to_string(&world.kubeconfig).unwrap();
    world.scratch.write("relayed", &direct.replace(server, &relayed.to_string()));
    let usual = std::mem::replace(&mut world.kubeconfig, world.scratch.path("relayed"));
    let other = replicas.start("--auto-shard").await;
    replicas.world.kubeconfig = usual;
    replicas.until_metrics(other, &[HALF]).await;
    // Runner processes use the latest manager's kubeconfig, and only that manager is to be cut off.
    replicas.world.scratch.write("data/runner-kubeconfig", &direct);
    let app = replicas.begin_apply("cut-off").await;

    relay.abort();
    assert!(relay.await.is_err() && lines.cut());
    replicas.until_metrics(first, &[WHOLE]).await;
    assert_has(&replicas.world.log(other), "could not renew the leader Lease");
    replicas.until_metrics(first, &[FOLLOWING]).await;
    replicas.finish_apply(&app).await;
}

#[tokio::test]
async fn flags_that_cannot_make_a_shard_stop_the_manager_with_their_names() {
    let mut world = World::without_manager(shared_kubeconfig().await).await;
    let cases = [
        ("--watch-label-selector=a==(", "--watch-label-selector"),
        ("--auto-shard --watch-all-namespaces=false", "leaves only one; remove either flag"),
        ("--auto-shard --controllers=terminal", "--auto-shard needs --controllers to include"),
    ];
    for (manager, (flags, complaint)) in cases.into_iter().enumerate() {
        world.start_manager(flags).await;
        assert!(!timeout(LIMIT, world.managers[manager].wait()).await.unwrap().unwrap().success());
        assert_has(&world.log(manager), complaint);
    }
}

#[tokio::test]
async fn an_approval_overtakes_changes_that_wait_for_the_namespaces_slot() {
    let world = World::with(crate::world::LEDGER, "--concurrent-per-namespace=1").await;
    let manual = world.named("manual", json!({ "vars": text("approved") })).await;
    let plan = manual.until_pending(None).await;
    world.scratch.write("hold", "");
    world.automatic("first", json!({})).await;
    world.scratch.until_ledger(&["apply one"]).await;
    let is_queued = |it: &nigari_api::terraform::TerraformStatus| {
        ready(it).message.contains("--concurrent-per-namespace")
    };
    world
        .automatic("second", json!({ "vars": text("changed") }))
        .await
        .until("it queues", is_queued)
        .await;
    manual.approve(&plan).await;
    manual.until("it queues", is_queued).await;
    world.scratch.remove("hold");
    world.scratch.until_ledger(&["apply one", "apply approved", "apply changed"]).await;
}
