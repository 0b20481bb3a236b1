//! The guide, with its commands as it has them, on the example's files.

use std::fs;

use nigari_api::{Run, Terraform};

use super::{member, until_set, until_set_has};
use crate::{
    support::{
        assert_has, attempt, command,
        manual::{Reader, checkout},
    },
    world::{World, shared_kubeconfig},
};

const SERVICE: &str = "modules/service/main.tf";

/// The example's set, for this world's repository, with a soak that a test can wait for.
pub fn example_set(world: &World) -> String {
    let text = fs::read_to_string(checkout().join("examples/monorepo/set.yaml")).unwrap();
    assert_eq!(text.lines().count(), 30);
    let source = format!("{:?}, interval: 1s", world.scratch.url());
    text.replace("\"https://git.example.com/team/infra.git\"", &source)
        .replace("soak: 1h", "soak: 1s")
}

#[tokio::test]
async fn the_guide_takes_a_bad_commit_its_fix_and_a_rename_through_three_stages() {
    let mut world = World::without_manager(shared_kubeconfig().await).await;
    world.scratch.remove("repo/main.tf");
    let mut copy = command("cp");
    attempt(
        copy.arg("-r").arg(checkout().join("examples/monorepo/.")).arg(world.scratch.path("repo")),
        "",
    )
    .await
    .unwrap();
    let first = world.scratch.commit(&[]).await;
    world.start_manager("").await;
    world.scratch.write("home/set.yaml", &example_set(&world));
    let mut reader = Reader::at(&world.scratch.path("home")).await;
    reader.install("kubectl").await;
    reader.export("KUBECONFIG", &world.kubeconfig);
    reader.export("FLUX_SYSTEM_NAMESPACE", &world.name);

    reader.turn_to("monorepo.md");
    assert_has(&reader.run("nigari set render").await, "envs/prod/application      prod-database");
    reader.run("nigari set init").await;
    let inferred =
        reader.improvise("nigari set render first.yaml --root examples/monorepo -o table").await;
    assert_eq!(inferred.lines().count(), 10);
    reader.with("flux-system", &world.name).with("examples/monorepo/", "").run("kubectl").await;
    until_set(&world, "AwaitingPromotion", &first).await;
    let short = &first["main@sha1:".len()..][..10];
    assert_has(
        &reader.run("nigari get sets").await,
        &format!("network       {short} Ready   {short} Ready   -"),
    );
    reader.run("nigari promote").await;
    reader.with("flux-system", &world.name).run("kubectl").await;

    let service = world.scratch.read(&format!("repo/{SERVICE}"));
    let bad = world.scratch.commit(&[(SERVICE, "resource {")]).await;
    let status = until_set(&world, "MemberFailed", &bad).await;
    assert!(
        status.stages[1..]
            .iter()
            .all(|it| it.pin.as_ref().unwrap().revision == first && it.ready == 3)
    );
    assert_has(&reader.run("nigari describe").await, "dev-application: ");
    let mended =
        world.scratch.commit(&[(SERVICE, &service.replace("release = 1", "release = 2"))]).await;
    until_set(&world, "AwaitingPromotion", &mended).await;
    let prod = member(&world, "prod-application");
    assert_eq!(prod.results().await, ["Applied"]);
    for revision in [&mended, &first, &mended] {
        reader.run("nigari promote").await;
        prod.until_ready_at(revision).await;
    }

    for env in ["dev", "staging", "prod"] {
        world.scratch.git(&format!("mv envs/{env}/application envs/{env}/shop")).await;
    }
    let renamed = world.scratch.commit(&[]).await;
    until_set_has(&world, "MemberGone", &renamed, "dev-shop is not created").await;
    reader.run("nigari set rename").await;
    until_set(&world, "AwaitingPromotion", &renamed).await;
    reader.improvise("nigari promote platform prod").await;
    until_set(&world, "Reconciled", &renamed).await;
    assert_eq!(prod.results().await, ["Applied", "Applied", "Applied", "Applied", "NoChanges"]);
    assert_eq!(world.list::<Terraform>("").await.len(), 9);
    let runs = world.list::<Run>("").await;
    assert_eq!(runs.iter().filter(|it| !it.spec.terraform.ends_with("application")).count(), 6);
}
