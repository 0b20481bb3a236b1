//! Flux sources and Git refs.

use std::net::Ipv4Addr;

use k8s_openapi::api::core::v1::Secret;
use kube::api::Patch;
use serde_json::json;

use crate::{
    support::{
        assert_has, eventually,
        flux::{Artifact, Flux, source_ref},
        git,
        space::{Space, ready},
    },
    world::{LEDGER, World},
};

async fn flux() -> Flux {
    Flux::serve(Ipv4Addr::LOCALHOST.into()).await
}

#[tokio::test]
async fn every_kind_of_flux_source_is_applied() {
    let (world, flux) = (World::start().await, flux().await);
    let artifact = Artifact::of(&[("main.tf", LEDGER)]);
    for (kind, revision) in
        [("OCIRepository", format!("v1@{}", artifact.digest)), ("Bucket", artifact.digest.clone())]
    {
        let app = world
            .stack(
                &kind.to_lowercase(),
                source_ref(kind, "infra"),
                json!({ "approvePlan": "auto" }),
            )
            .await;
        assert_has(
            &app.until_stalled("ArtifactFailed").await,
            &format!("{kind} {}/infra does not exist", world.name),
        );
        flux.publish(
            &world,
            kind,
            "infra",
            &Artifact { revision: revision.clone(), ..artifact.clone() },
        )
        .await;
        app.until_ready_at(&revision).await;
    }
    assert_eq!(world.scratch.ledger(), ["apply one"; 2]);
}

#[tokio::test]
async fn a_revision_is_downloaded_once_for_all_its_objects() {
    let (world, flux) = (World::start().await, flux().await);
    let mut apps = Vec::new();
    for name in ["a", "b"] {
        apps.push(
            world
                .stack(name, source_ref("GitRepository", "infra"), json!({ "approvePlan": "auto" }))
                .await,
        );
    }
    for (count, text) in [(1, "\"one\""), (2, "\"two\"")] {
        let artifact = Artifact::of(&[("main.tf", &LEDGER.replace("\"one\"", text))]);
        flux.publish(&world, "GitRepository", "infra", &artifact).await;
        for app in &apps {
            app.until_ready_at(&artifact.revision).await;
        }
        assert_eq!(flux.downloads(), count);
    }
}

#[tokio::test]
async fn a_bad_artifact_is_named_and_a_good_one_mends_it() {
    let (world, flux) = (World::start().await, flux().await);
    let good = Artifact::of(&[("main.tf", LEDGER)]);
    let app = world
        .stack("app", source_ref("GitRepository", "infra"), json!({ "approvePlan": "auto" }))
        .await;
    let swapped = Artifact { digest: Artifact::from_bytes(b"other".into()).digest, ..good.clone() };
    let truncated = Artifact::from_bytes(good.bytes[..good.bytes.len() - 20].into());
    for (artifact, complaint) in
        [(swapped, "but its source announces"), (truncated, "corrupt or truncated")]
    {
        flux.publish(&world, "GitRepository", "infra", &artifact).await;
        let status = app.until(complaint, |status| ready(status).message.contains(complaint)).await;
        assert_eq!(ready(&status).reason, "ArtifactFailed");
    }
    assert_eq!(app.results().await, [""; 0]);
    flux.publish(&world, "GitRepository", "infra", &good).await;
    app.until_ready().await;
}

#[tokio::test]
async fn an_artifact_from_before_an_edit_of_its_source_is_not_used() {
    let (world, flux) = (World::start().await, flux().await);
    flux.publish(&world, "GitRepository", "infra", &Artifact::of(&[("main.tf", LEDGER)])).await;
    let edit = Patch::Merge(json!({ "spec": { "ref": { "branch": "next" } } }));
    Flux::api(&world, "GitRepository").patch("infra", &Default::default(), &edit).await.unwrap();
    let app = world
        .stack("app", source_ref("GitRepository", "infra"), json!({ "approvePlan": "auto" }))
        .await;
    eventually("the old artifact has arrived", async || (flux.downloads() == 1).then_some(()))
        .await;
    app.edit(json!({ "interval": "2h" })).await;
    app.until("it waits", |status| ready(status).message == "Fetching the source").await;

    let next = Artifact::of(&[("main.tf", &LEDGER.replace("\"one\"", "\"two\""))]);
    flux.announce(&world, "GitRepository", "infra", &next).await;
    app.until_ready_at(&next.revision).await;
    assert_eq!(world.scratch.ledger(), ["apply two"]);
}

#[tokio::test]
async fn a_source_in_another_namespace_needs_the_administrators_leave() {
    let (mut world, flux) = (World::start().await, flux().await);
    let other = Space::create(world.client.clone()).await;
    flux.publish(&other, "GitRepository", "infra", &Artifact::of(&[("main.tf", LEDGER)])).await;
    let reference = json!({ "sourceRef": { "kind": "GitRepository", "name": "infra", "namespace": other.name } });
    let app = world.stack("app", reference, json!({ "approvePlan": "auto" })).await;
    assert_has(&app.until_stalled("AccessDenied").await, "--allow-cross-namespace-refs");
    assert_eq!(flux.downloads(), 0);

    world.kill_manager().await;
    world.start_manager("--allow-cross-namespace-refs").await;
    app.until_ready().await;
}

#[tokio::test]
async fn a_branch_a_tag_and_a_commit_can_be_followed() {
    let world = World::start().await;
    let commit = world.scratch.git("rev-parse HEAD").await;
    world.scratch.git("tag v1").await;
    world.scratch.git("branch team/x").await;
    world.scratch.commit(&[("main.tf", "broken {")]).await;
    for (name, reference, revision) in
        [("branch", "team/x", "team/x@sha1"), ("tag", "v1", "v1@sha1"), ("commit", &commit, "sha1")]
    {
        let git = json!({ "url": world.scratch.url(), "ref": { name: reference } });
        let status = world
            .named(name, json!({ "approvePlan": "auto", "git": git }))
            .await
            .until_ready()
            .await;
        assert_eq!(status.last_applied_revision, Some(format!("{revision}:{commit}")));
    }
}

#[tokio::test]
async fn a_private_repository_reaches_only_the_object_with_its_credentials() {
    let world = World::start().await;
    let url =
        git::serve(world.scratch.path("repo"), Ipv4Addr::LOCALHOST.into(), Some("Bearer sesame"))
            .await;
    world.put::<Secret>("git", json!({ "stringData": { "bearerToken": "wrong" } })).await;
    let git = json!({ "url": url, "secretRef": { "name": "git" } });
    let owner = world.named("owner", json!({ "approvePlan": "auto", "git": git })).await;
    owner.until_reason("ArtifactFailed").await;
    world.put::<Secret>("git", json!({ "stringData": { "bearerToken": "sesame\n" } })).await;
    owner.until_ready().await;

    let stranger =
        world.named("stranger", json!({ "approvePlan": "auto", "git": { "url": url } })).await;
    assert_has(&ready(&stranger.until_reason("ArtifactFailed").await).message, "403");
    assert_eq!(world.scratch.ledger(), ["apply one"]);
}

#[tokio::test]
async fn an_irrelevant_revision_is_planned_and_not_applied_from_a_forwarded_host() {
    let mut world = World::without_manager(crate::world::shared_kubeconfig().await).await;
    let app = world
        .stack("app", source_ref("GitRepository", "infra"), json!({ "approvePlan": "auto" }))
        .await;
    assert_eq!(app.get().await.status.unwrap().observed_generation, Some(-1));

    // The artifacts are announced at one address, and served only at another.
    let mut forwarded = flux().await;
    let actual = std::mem::replace(&mut forwarded.address, (Ipv4Addr::LOCALHOST, 1).into());
    world.start_manager(&format!("SOURCE_CONTROLLER_LOCALHOST={actual}")).await;
    let artifacts =
        ["one", "two"].map(|text| Artifact::of(&[("main.tf", LEDGER), ("README", text)]));
    for artifact in &artifacts {
        forwarded.publish(&world, "GitRepository", "infra", artifact).await;
        app.until_ready_at(&artifact.revision).await;
    }
    let status = app.get().await.status.unwrap();
    let [first, second] = artifacts.map(|artifact| Some(artifact.revision));
    assert_eq!(
        [
            status.last_applied_revision,
            status.last_planned_revision,
            status.last_attempted_revision
        ],
        [first, second.clone(), second]
    );
}
