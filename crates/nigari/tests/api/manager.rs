//! The manager as a process: leadership, probes, the queue, and the CRDs that it depends on.

use std::net::Ipv4Addr;

use k8s_openapi::api::coordination::v1::Lease;
use nigari_tools::control_plane::ControlPlane;
use rustix::process::Signal;
use serde_json::json;
use tokio::time::timeout;

use crate::{
    support::{
        LIMIT, NIGARI, assert_has, attempt, command, eventually,
        flux::{self, Artifact, Flux, source_ref},
        kubectl,
        space::ready,
        tools, until_established,
    },
    world::{LEDGER, World, shared_kubeconfig, signal},
};

const ELECTION: &str = "--enable-leader-election --leader-election-lease-duration 12s \
                        --leader-election-renew-deadline 10s --leader-election-retry-period 200ms";

async fn leader(world: &World) -> Option<String> {
    world.api::<Lease>().get_opt("1953de50.contrib.fluxcd.io").await.unwrap()?.spec?.holder_identity
}

#[tokio::test]
async fn a_standby_waits_and_then_takes_over_a_run() {
    let mut world = World::without_manager(shared_kubeconfig().await).await;
    world.start_manager(ELECTION).await;
    world.until_logged(0, "starting the controllers").await;
    world.start_manager(ELECTION).await;
    eventually("the standby is ready", async || {
        (world.http(1, "/readyz").await.0 == 200).then_some(())
    })
    .await;
    world.scratch.write("hold", "");
    let app = world.app(json!({ "approvePlan": "auto" })).await;
    world.scratch.until_ledger(&["apply one"]).await;
    assert!(!world.log(1).contains("starting the controllers"));

    let first = leader(&world).await;
    signal(&world.managers[0], Signal::TERM);
    assert!(timeout(LIMIT, world.managers[0].wait()).await.unwrap().unwrap().success());
    assert_ne!(leader(&world).await, first, "a leader that stops releases the Lease");
    world.scratch.remove("hold");
    app.until_ready().await;
    assert_eq!(world.scratch.ledger(), ["apply one"]);
    world.until_metric("nigari_runs_total{trigger=\"Created\",result=\"Applied\"} 1").await;
    world.until_metric("nigari_run_phase_seconds_count{phase=\"Applying\"} 1").await;
}

#[tokio::test]
async fn a_leader_that_was_paused_past_its_lease_stops_on_waking() {
    let mut world = World::without_manager(shared_kubeconfig().await).await;
    world.start_manager(ELECTION).await;
    world.until_logged(0, "starting the controllers").await;
    signal(&world.managers[0], Signal::STOP);
    world.start_manager(ELECTION).await;
    world.until_logged(1, "starting the controllers").await;
    signal(&world.managers[0], Signal::CONT);
    assert!(!timeout(LIMIT, world.managers[0].wait()).await.unwrap().unwrap().success());
    assert_has(&world.log(0), "stopped leading");
}

#[tokio::test]
async fn runs_past_the_limit_queue_visibly() {
    let mut world = World::without_manager(shared_kubeconfig().await).await;
    world.start_manager("--concurrent 1").await;
    world.scratch.write("hold", "");
    world.app(json!({ "approvePlan": "auto" })).await;
    world.scratch.until_ledger(&["apply one"]).await;
    let next = world.named("next", json!({ "approvePlan": "auto" })).await;
    next.until("it queues", |status| {
        ready(status).message.starts_with("Queued at place 1 in its namespace, since the manager")
    })
    .await;
    world.until_metric("nigari_runs_queued 1").await;
    world.until_metric("nigari_runs_active 1").await;
    world.scratch.remove("hold");
    next.until_ready().await;
}

/// One story, because it needs a control plane of its own.
#[tokio::test]
async fn the_manager_follows_crds_as_they_come_and_stops_leading_when_the_cluster_goes() {
    let dir = tempfile::tempdir().unwrap();
    let plane = ControlPlane::start(dir.path(), &tools().await, &|_| ()).await.unwrap();
    let mut world = World::without_manager(plane.kubeconfig()).await;
    world.start_manager(ELECTION).await;
    let until_readiness = async |world: &World, text: &str| {
        eventually(text, async || world.http(0, "/readyz").await.1.contains(text).then_some(()))
            .await;
    };
    until_readiness(&world, "is not installed").await;
    assert_eq!(world.http(0, "/healthz").await.0, 200);

    let crds = attempt(command(NIGARI).arg("crds"), "").await.unwrap();
    kubectl(&world.kubeconfig, "apply -f -", &crds.replace(" activeRun:", " olderField:"))
        .await
        .unwrap();
    until_established(&world.kubeconfig, "crd --all", "").await;
    let app = world.app(json!({ "approvePlan": "auto" })).await;
    assert_has(&ready(&app.until_reason("SchemaOutdated").await).message, "lacks status.activeRun");
    until_readiness(&world, "lacks status.activeRun").await;
    assert_eq!(world.scratch.ledger(), [""; 0]);

    attempt(command(NIGARI).args(["crds", "--apply"]).env("KUBECONFIG", &world.kubeconfig), "")
        .await
        .unwrap();
    app.until_ready().await;
    assert_eq!(world.http(0, "/readyz").await, (200, "ok\n".to_owned()));

    let fluxed = world
        .stack("fluxed", source_ref("Bucket", "infra"), json!({ "approvePlan": "auto" }))
        .await;
    assert_has(&fluxed.until_stalled("ArtifactFailed").await, "with Flux installed");
    flux::install_crds(&world.kubeconfig).await;
    let flux = Flux::serve(Ipv4Addr::LOCALHOST.into()).await;
    flux.publish(&world, "Bucket", "infra", &Artifact::of(&[("main.tf", LEDGER)])).await;
    fluxed.until_ready().await;

    plane.stop().await.unwrap();
    assert!(!timeout(LIMIT, world.managers[0].wait()).await.unwrap().unwrap().success());
    assert_has(&world.log(0), "could not renew the leader Lease");
    assert!(
        world.log(0).lines().all(|line| serde_json::from_str::<serde_json::Value>(line).is_ok())
    );
}

#[tokio::test]
async fn flags_that_contradict_each_other_are_refused() {
    for (flags, cause) in [
        ("--ca-cert-validity-duration 1h", "at least four times"),
        ("--engine tofu", "--engine needs --runner-mode process"),
        ("--runner-creation-timeout soon", "write a duration"),
        ("--controllers terraforms", "terraform"),
    ] {
        let mut manager = command(NIGARI);
        manager.env("KUBECONFIG", "/absent").arg("manager").args(flags.split(' '));
        assert_has(&attempt(&mut manager, "").await.unwrap_err(), cause);
    }
}
