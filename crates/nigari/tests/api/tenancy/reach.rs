//! What a tenant can have the manager fetch or delete.

use std::net::Ipv4Addr;

use kube::api::{Patch, PatchParams};
use nigari_api::{
    Terraform,
    names::{PLANNER, PRIMARY, PULL_REQUEST},
};
use serde_json::json;

use crate::{
    support::{
        assert_has,
        flux::{Artifact, Flux, source_ref},
        space::{Stack, ready},
    },
    world::{LEDGER, World},
};

#[tokio::test]
async fn neither_another_namespaces_artifact_nor_a_forbidden_address_is_fetched() {
    let world = World::with(LEDGER, "--check-networks=127.0.0.1/32").await;
    let (victim, flux) = (world.neighbour().await, Flux::serve(Ipv4Addr::LOCALHOST.into()).await);
    for space in [&victim, &world] {
        flux.publish(space, "GitRepository", "infra", &Artifact::of(&[("main.tf", LEDGER)])).await;
    }
    let theirs = Flux::api(&victim, "GitRepository").get("infra").await.unwrap();
    let forged = Patch::Merge(json!({ "status": theirs.data["status"] }));
    Flux::api(&world, "GitRepository")
        .patch_status("infra", &PatchParams::default(), &forged)
        .await
        .unwrap();
    let thief = world.stack("thief", source_ref("GitRepository", "infra"), json!({})).await;
    assert_has(&thief.until_stalled("AccessDenied").await, "not one that Flux gives that source");
    assert_eq!(flux.downloads(), 0);

    let forbidden = std::net::TcpListener::bind("127.0.0.2:0").unwrap();
    let url = format!("http://{}/infra.git", forbidden.local_addr().unwrap());
    let status =
        world.app(json!({ "git": { "url": url } })).await.until_reason("ArtifactFailed").await;
    assert_has(&ready(&status).message, "may not call (--check-networks)");
}

#[tokio::test]
async fn the_planner_deletes_only_what_a_planner_has_made() {
    let mut world = World::without_manager(crate::world::shared_kubeconfig().await).await;
    for (name, label, maker) in [
        ("app-pr-1", "true", "kubectl"),
        ("off-pr-1", "false", "branch-planner"),
        ("renamed", "true", "branch-planner"),
        ("stray-pr-1", "true", "branch-planner"),
    ] {
        let labels =
            json!({ PLANNER: label, PULL_REQUEST: "1", PRIMARY: name.trim_end_matches("-pr-1") });
        let object = json!({
            "apiVersion": "infra.contrib.fluxcd.io/v1alpha2",
            "kind": "Terraform",
            "metadata": { "name": name, "labels": labels },
            "spec": { "interval": "1h", "planOnly": true, "suspend": true, "git": { "url": world.scratch.url() } },
        });
        world
            .api::<Terraform>()
            .patch(name, &PatchParams::apply(maker), &Patch::Apply(object))
            .await
            .unwrap();
    }
    world.start_manager("--branch-planner --polling-interval=1s").await;
    Stack { space: world.space.clone(), name: "stray-pr-1".into() }.until_gone().await;
    let left = world.list::<Terraform>("").await;
    assert!(left.len() == 3 && left.iter().all(|it| it.metadata.deletion_timestamp.is_none()));
}
