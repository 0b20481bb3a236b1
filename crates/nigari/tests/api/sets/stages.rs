//! Revisions on their way through the stages.

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use nigari_api::{Promotion, Terraform, TerraformSet};
use serde_json::json;

use super::{member, message, put_set, saying, two_stages, until_set, until_set_has, world_with};
use crate::{
    support::{
        assert_has, eventually,
        flux::{Artifact, Flux, source_ref},
        kubectl,
    },
    world::World,
};

async fn restart(world: &mut World) {
    world.kill_manager().await;
    world.start_manager("").await;
}

#[tokio::test]
async fn prod_keeps_its_revision_through_a_failure_a_force_push_and_a_restart() {
    let files =
        [("envs/dev/app/main.tf", &*saying("dev 1")), ("envs/prod/app/main.tf", &saying("prod 1"))];
    let mut world = world_with(&files, "").await;
    put_set(&world, &two_stages(&world, json!({ "soak": "1s" }))).await;
    let first = world.scratch.revision().await;
    until_set(&world, "Reconciled", &first).await;
    assert_eq!(world.scratch.ledger(), ["apply dev 1", "apply prod 1"]);

    // The repository is made anew, so the host no longer has prod's commit.
    std::fs::remove_dir_all(world.scratch.path("repo/.git")).unwrap();
    let broken =
        [("envs/dev/app/main.tf", "resource {"), ("envs/prod/app/main.tf", &saying("prod 2"))];
    let bad = world.scratch.commit(&broken).await;
    let status = until_set(&world, "MemberFailed", &bad).await;
    assert_has(message(&status), "dev-app has failed");
    restart(&mut world).await;
    let prod = member(&world, "prod-app");
    prod.reconcile().await;
    prod.until_ready_at(&first).await;
    assert_eq!(prod.runs().await.last().unwrap().spec.revision, first);

    let mended = world.scratch.commit(&[("envs/dev/app/main.tf", &saying("dev 2"))]).await;
    until_set(&world, "Reconciled", &mended).await;
    assert_eq!(
        world.scratch.ledger()[2..],
        ["destroy dev 1", "apply dev 2", "destroy prod 1", "apply prod 2"]
    );
    world
        .until_metric(&format!(
            "nigari_set_members_ready{{namespace=\"{}\",name=\"platform\",stage=\"prod\"}} 1",
            world.name
        ))
        .await;
    assert_has(&world.until_event("Promoted").await, "Moved to");

    // A new manager has looked at everything once it has read a commit, and at rest that writes nothing.
    let versions = async |world: &World| {
        let set = world.api::<TerraformSet>().get("platform").await.unwrap().resource_version();
        (
            set,
            Vec::from_iter(
                world.list::<Terraform>("").await.iter().map(|it| it.annotations().clone()),
            ),
        )
    };
    let before = versions(&world).await;
    restart(&mut world).await;
    let refusal = world.exits(1, &format!("promote platform prod --to {mended}")).await;
    assert_has(&refusal, "at that revision already");
    assert_eq!(versions(&world).await, before);
}

#[tokio::test]
async fn a_set_runs_what_flux_has_deleted_and_keeps_only_what_it_can_go_back_to() {
    let mut world = world_with(&[("README.md", "")], "").await;
    let flux = Flux::serve([127, 0, 0, 1].into()).await;
    let artifact = |text: &str| {
        let prod = saying(&format!("prod {text}"));
        Artifact::of(&[
            ("envs/dev/app/main.tf", &saying(&format!("dev {text}"))),
            ("envs/prod/app/main.tf", &prod),
        ])
    };
    let (first, second) = (artifact("1"), artifact("2"));
    flux.publish(&world, "GitRepository", "infra", &first).await;
    let mut spec = two_stages(&world, json!({ "manual": true }));
    spec.as_object_mut().unwrap().remove("git");
    spec["sourceRef"] = source_ref("GitRepository", "infra")["sourceRef"].take();
    put_set(&world, &spec).await;
    until_set(&world, "AwaitingPromotion", &first.revision).await;
    assert_eq!(world.list::<Terraform>("").await.len(), 1);

    let flux = Flux::serve([127, 0, 0, 1].into()).await;
    flux.announce(&world, "GitRepository", "infra", &second).await;
    until_set_has(&world, "AwaitingPromotion", &second.revision, &second.revision[10..20]).await;
    world.exits(0, "promote platform prod").await;
    until_set(&world, "Reconciled", &second.revision).await;
    restart(&mut world).await;
    world.exits(0, "promote platform dev --back --reason slow").await;
    member(&world, "dev-app").until_ready_at(&first.revision).await;
    assert_eq!(world.scratch.ledger().last().unwrap(), "apply dev 1");
    assert_has(
        message(&until_set(&world, "AwaitingPromotion", &second.revision).await),
        "It is paused",
    );

    // Each is offered in turn, and only the last is needed.
    let mut latest = String::new();
    for text in ["3", "4", "5"] {
        let next = Artifact { revision: second.revision.clone(), ..artifact(text) };
        flux.announce(&world, "GitRepository", "infra", &next).await;
        let is_new = async || {
            let set: TerraformSet = world.api().get("platform").await.unwrap();
            Some(set.status?.latest?.revision).filter(|it| *it != latest && *it != second.revision)
        };
        latest = eventually("other files under the same revision count as new", is_new).await;
    }
    let kept = async || (world.list::<Secret>("nigari.dev/pinned").await.len() == 3).then_some(());
    eventually("three revisions are kept", kept).await;
}

#[tokio::test]
async fn the_api_server_vouches_for_a_promoter_and_for_the_right_to_skip() {
    let files =
        [("envs/dev/app/main.tf", "resource {"), ("envs/prod/app/main.tf", &saying("urgent"))];
    let world = world_with(&files, "").await;
    let mut spec = two_stages(&world, json!({ "manual": true }));
    spec["template"]["spec"]["guard"] = json!({ "holdActions": ["create"] });
    put_set(&world, &spec).await;
    let revision = world.scratch.revision().await;
    until_set(&world, "MemberFailed", &revision).await;

    let reading = ["get,list,watch terraforms,terraformsets,promotions", "create promotions"];
    let ann = world.account("ann", &reading).await;
    let bob = world.account("bob", &[&reading[..], &["skip-stages terraformsets"]].concat()).await;
    let plane = crate::support::plane::Plane::at(&world.kubeconfig).await;
    for (name, token) in [("ann", &ann), ("bob", &bob)] {
        world.scratch.write(name, &plane.kubeconfig_for(token).await.to_string());
    }
    let promote = async |user: &str, code, flags: &str| {
        let kubeconfig = world.scratch.path(user);
        world
            .exits(
                code,
                &format!("promote platform prod --kubeconfig {} {flags}", kubeconfig.display()),
            )
            .await
    };
    assert_has(&promote("ann", 1, "").await, "no revision waits for prod");
    assert_has(
        &promote("ann", 1, &format!("--to {revision}")).await,
        "has not passed the stages before prod",
    );
    assert_has(&promote("ann", 1, "--skip --reason outage").await, "needs the verb skip-stages");
    let forged = json!({
        "apiVersion": "nigari.dev/v1alpha1", "kind": "Promotion", "metadata": { "name": "forged", "namespace": world.name },
        "spec": { "set": "platform", "stage": "prod", "revision": revision, "promoter": "bob" },
    });
    let refusal = kubectl(&world.scratch.path("ann"), "create -f -", &forged.to_string()).await;
    assert_has(&refusal.unwrap_err(), "must be your own name");

    promote("bob", 0, "--skip --reason outage").await;
    member(&world, "prod-app").until_pending(None).await;
    let bob = format!("system:serviceaccount:{}:bob", world.name);
    assert_has(&world.exits(0, "get sets").await, &format!("{bob} skipped the earlier stages"));
    assert_has(
        &world.exits(0, "describe set platform").await,
        "Skipped the earlier stages: outage",
    );
    let answers =
        world.list::<Promotion>("").await.into_iter().map(|it| it.status.unwrap().accepted);
    assert_eq!(answers.filter(|it| *it).count(), 1);
    assert_eq!(world.scratch.ledger(), [""; 0], "its guard holds the plan");
}

#[tokio::test]
async fn max_parallel_lets_one_member_run_at_a_time() {
    let module = saying("one");
    let files = ["dev/a", "prod/a", "prod/b", "prod/c"].map(|it| format!("envs/{it}/main.tf"));
    let world =
        world_with(&Vec::from_iter(files.iter().map(|it| (it.as_str(), module.as_str()))), "")
            .await;
    put_set(&world, &two_stages(&world, json!({ "maxParallel": 1 }))).await;
    until_set(&world, "Reconciled", &world.scratch.revision().await).await;
    let mut spans = Vec::new();
    for name in ["dev-a", "prod-a", "prod-b", "prod-c"] {
        let status = member(&world, name).runs().await.remove(0).status.unwrap();
        spans.extend([status.phases[0].started_at.0, status.finished_at.unwrap().0]);
    }
    assert!(spans.is_sorted(), "{spans:?}");
}

#[tokio::test]
async fn a_flux_artifact_is_kept_at_a_size_at_which_a_commit_is_not() {
    let world = world_with(&[("README.md", "")], "").await;
    let flux = Flux::serve([127, 0, 0, 1].into()).await;
    // It packs to a little over half of its 18 MiB.
    let noise = nigari_base::digest::random_hex(9 << 20).unwrap();
    let artifact = Artifact::of(&[("envs/dev/app/main.tf", &saying("dev")), ("noise", &noise)]);
    flux.publish(&world, "GitRepository", "infra", &artifact).await;
    let mut spec = two_stages(&world, json!({}));
    spec.as_object_mut().unwrap().remove("git");
    spec["sourceRef"] = source_ref("GitRepository", "infra")["sourceRef"].take();
    put_set(&world, &spec).await;
    member(&world, "dev-app").until_ready_at(&artifact.revision).await;
    let slices = world.list::<Secret>("nigari.dev/pinned").await;
    let kept =
        slices.iter().map(|it| it.data.as_ref().unwrap()["data"].0.len() as u64).sum::<u64>();
    assert!(kept > nigari_store::pinned::MAX_COMMIT_BYTES, "{kept}");
}
