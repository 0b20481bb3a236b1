//! Started runners that wait for runs.

use k8s_openapi::api::core::v1::{Pod, ResourceQuota, ServiceAccount};
use kube::{ResourceExt, api::Patch};
use nigari_api::Run;
use serde_json::{Value, json};

use crate::{
    pods::{IN_PODS, stack, world},
    support::eventually,
    world::{LEDGER, World},
};

const SPARES: &str = "nigari.dev/spare";

async fn until_spares(world: &World, count: usize) -> Vec<String> {
    world.until_metric(&format!("nigari_spare_runners {count}")).await;
    eventually(&format!("there are {count} spares"), async || {
        let names = Vec::from_iter(world.list::<Pod>(SPARES).await.iter().map(Pod::name_any));
        (names.len() == count).then_some(names)
    })
    .await
}

/// Creates an object, and returns the pod that its run gets.
async fn pod_for(world: &World, name: &str, spec: Value) -> Pod {
    stack(world, name, spec).await;
    let own = format!("nigari.dev/terraform={name}");
    eventually("it has a pod", async || world.list::<Pod>(&own).await.pop()).await
}

/// Waits until each run has recorded its pod, so that the next manager launches none.
async fn restart(world: &mut World, flags: &str) {
    let has_pod = |run: &Run| run.status.as_ref().is_some_and(|it| it.runner.is_some());
    let are_recorded = async || world.list::<Run>("").await.iter().all(has_pod).then_some(());
    eventually("each pod is recorded", are_recorded).await;
    world.kill_manager().await;
    world.start_manager(flags).await;
}

#[tokio::test]
async fn a_run_takes_a_spare_only_if_a_new_pod_would_be_the_same() {
    let mut world = world().await;
    world.start_manager(&format!("{IN_PODS} --runner-pool-size=1 --concurrent=9")).await;
    world.put_secret("cloud", json!({ "TOKEN": "first-token" })).await;
    let template = json!({ "spec": { "envFrom": [{ "secretRef": { "name": "cloud" } }] } });
    let spec = json!({ "runnerPodTemplate": template });
    let first = pod_for(&world, "first", spec.clone()).await;

    let spare = until_spares(&world, 1).await.remove(0);
    let taken = pod_for(&world, "second", spec.clone()).await;
    assert_eq!((taken.name_any(), &*taken.owner_references()[0].name), (spare, "second"));
    let marks = |pod: &Pod| {
        json!([Vec::from_iter(pod.labels().keys()), Vec::from_iter(pod.annotations().keys())])
    };
    assert_eq!((marks(&taken), taken.owner_references().len()), (marks(&first), 1));

    let stale = until_spares(&world, 1).await;
    world.put_secret("cloud", json!({ "TOKEN": "second-token" })).await;
    for name in ["first", "second"] {
        let own = format!("nigari.dev/terraform={name}");
        eventually("its run has begun again", async || {
            let pod = world.list::<Pod>(&own).await.pop()?;
            assert_ne!(pod.name_any(), stale[0], "it has the old token");
            (![first.uid(), taken.uid()].contains(&pod.uid())).then_some(())
        })
        .await;
    }

    until_spares(&world, 1).await;
    let role = json!({ "metadata": { "annotations": { "eks.amazonaws.com/role-arn": "other" } } });
    world.merge::<ServiceAccount>("tf-runner", role).await;
    assert_eq!(pod_for(&world, "third", spec).await.name_any(), "third-tf-runner");
    until_spares(&world, 1).await;
    assert_eq!(pod_for(&world, "plain", json!({})).await.name_any(), "plain-tf-runner");
}

#[tokio::test]
async fn spares_stay_within_the_share_go_when_idle_and_are_swept_after_a_restart() {
    let mut world = world().await;
    world.start_manager(&format!("{IN_PODS} --concurrent-per-namespace=2")).await;
    pod_for(&world, "first", json!({})).await;
    until_spares(&world, 1).await;
    let other = json!({ "runnerTerminationGracePeriodSeconds": 1 });
    pod_for(&world, "second", other).await;
    until_spares(&world, 0).await;

    restart(&mut world, IN_PODS).await;
    pod_for(&world, "third", json!({})).await;
    let spare = until_spares(&world, 1).await.remove(0);
    // It has the last of the four slots, and is given to the run that takes that slot.
    assert_eq!(pod_for(&world, "fourth", json!({})).await.name_any(), spare);
    until_spares(&world, 0).await;

    restart(&mut world, &format!("{IN_PODS} --concurrent=9")).await;
    pod_for(&world, "fifth", json!({})).await;
    until_spares(&world, 1).await;
    restart(&mut world, &format!("{IN_PODS} --concurrent=9 --runner-pool-idle-timeout=10s")).await;
    until_spares(&world, 0).await;
    pod_for(&world, "sixth", json!({})).await;
    until_spares(&world, 1).await;
    until_spares(&world, 0).await;
}

#[tokio::test]
async fn a_spare_makes_room_for_a_run_that_is_over_quota_or_fits_on_no_node() {
    let mut world = world().await;
    world.start_manager(&format!("{IN_PODS} --concurrent=9 --quota-retry-enabled=false")).await;
    let first = pod_for(&world, "first", json!({})).await;
    until_spares(&world, 1).await;

    world.fill_quota("pods").await;
    let other = json!({ "runnerTerminationGracePeriodSeconds": 1 });
    let release = async {
        until_spares(&world, 0).await;
        world.delete::<ResourceQuota>("full").await;
    };
    let (_, ()) = tokio::join!(pod_for(&world, "second", other), release);

    pod_for(&world, "third", json!({})).await;
    until_spares(&world, 1).await;
    let full =
        json!({ "type": "PodScheduled", "status": "False", "message": "1 Insufficient cpu" });
    let status = Patch::Merge(json!({ "status": { "conditions": [full] } }));
    world.api::<Pod>().patch_status(&first.name_any(), &Default::default(), &status).await.unwrap();
    until_spares(&world, 0).await;
    assert_eq!(world.list::<Run>("nigari.dev/result").await, []);
}

#[tokio::test]
async fn a_dependants_runner_starts_while_its_dependency_applies_and_serves_only_that_run() {
    let world = World::with(LEDGER, "").await;
    world.scratch.write("hold", "");
    world.automatic("network", json!({})).await;
    let app = world.automatic("app", json!({ "dependsOn": [{ "name": "network" }] })).await;
    world.until_metric("nigari_spare_runners 2").await;
    let spares = world.spares();

    world.scratch.remove("hold");
    app.until_ready().await;
    app.runs().await;
    world.until_metric("nigari_runner_launches_total{from=\"pool\"} 1").await;
    assert_eq!(world.scratch.ledger(), ["apply one"; 2]);
    let is_alive = |pid: &&_| crate::world::processes().iter().any(|it| it.0 == **pid);
    eventually("the one that has served has gone", async || {
        (spares.iter().filter(is_alive).count() == 1).then_some(())
    })
    .await;
}
