//! Drains, deletions and quota.

use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{Pod, ResourceQuota},
    policy::v1::PodDisruptionBudget,
};
use kube::{ResourceExt, api::DeleteParams};
use nigari_api::{Run, Terraform};
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    time::timeout,
};

use crate::{
    site::{RUNNERS, Site, held},
    support::{LIMIT, assert_has, attempt, command, eventually, space::ready, tools},
};

#[tokio::test]
async fn a_drain_in_mid_apply_lets_the_apply_finish() {
    let site = Site::installed("").await;
    let app = site.app("app", held()).await;
    let pod = site.until_applying("app").await;
    assert_eq!(pod.annotations()["cluster-autoscaler.kubernetes.io/safe-to-evict"], "false");
    let node = pod.spec.unwrap().node_name.unwrap();

    let mut drain = command(tools().await.path("kubectl").unwrap());
    let mut drain = drain
        .args(["drain", &node, "--ignore-daemonsets", "--delete-emptydir-data"])
        .spawn()
        .unwrap();
    let mut complaints = BufReader::new(drain.stderr.take().unwrap()).lines();
    let mut heard = String::new();
    while !heard.contains("would violate the pod's disruption budget") {
        let line = timeout(LIMIT, complaints.next_line()).await.unwrap().unwrap();
        heard += &line.unwrap_or_else(|| panic!("the drain ended: {heard}"));
    }
    site.let_finish("app").await;
    assert!(timeout(LIMIT, drain.wait()).await.unwrap().unwrap().success());
    app.until_reason("TerraformAppliedSucceed").await;
    assert_eq!(app.results().await, ["Applied"]);
    site.until_none::<PodDisruptionBudget>("").await;
}

#[tokio::test]
async fn a_pod_that_is_deleted_in_mid_apply_writes_state_and_unlocks() {
    let site = Site::installed("").await;
    let mut spec = held();
    spec["retryInterval"] = "1h".into();
    spec["runnerTerminationGracePeriodSeconds"] = 3600.into();
    let app = site.app("app", spec).await;
    site.until_applying("app").await;
    site.delete::<Pod>("app-tf-runner").await;
    let status = app.until_reason("TFExecApplyFailed").await;
    assert_has(&ready(&status).message, "interrupted");
    assert_eq!(status.state.unwrap().resources, 1);
    assert_eq!(
        site.api::<Lease>()
            .get("lock-tfstate-default-app")
            .await
            .unwrap()
            .spec
            .unwrap()
            .holder_identity,
        None
    );
}

#[tokio::test]
async fn the_lock_of_a_killed_container_is_released_and_a_new_plan_is_made() {
    let site = Site::installed("").await;
    let mut spec = held();
    spec["approvePlan"] = "".into();
    let app = site.app("app", spec).await;
    let plan = app.until_pending(None).await;
    site.until_none::<Pod>(RUNNERS).await;
    app.approve(&plan).await;
    let pod = site.until_applying("app").await;
    let container = pod.status.unwrap().container_statuses.unwrap().remove(0).container_id.unwrap();
    // As the kernel does when memory runs out.
    let mut kill = command("docker");
    kill.args(["exec", &pod.spec.unwrap().node_name.unwrap()]);
    kill.args("ctr -n k8s.io task kill --all --signal KILL".split(' '));
    attempt(kill.arg(container.trim_start_matches("containerd://")), "").await.unwrap();

    assert_has(&site.until_event("RunnerLost").await, "exited with 137");
    assert_has(&site.until_event("ApplyCutOff").await, "terraform_data.it (in flight)");
    app.until_pending(Some(&plan)).await;
    site.until_event("ForceUnlock").await;
}

#[tokio::test]
async fn the_lock_of_a_pod_that_has_vanished_is_released() {
    let site = Site::installed("").await;
    let app = site.app("app", held()).await;
    let pod = site.until_applying("app").await;
    let on_node = async |action: &str| {
        let container =
            &pod.status.as_ref().unwrap().container_statuses.as_ref().unwrap()[0].container_id;
        let mut task = command("docker");
        task.args(["exec", pod.spec.as_ref().unwrap().node_name.as_ref().unwrap()]);
        task.args(format!("ctr -n k8s.io task {action}").split(' '));
        attempt(task.arg(container.as_ref().unwrap().trim_start_matches("containerd://")), "").await
    };
    // Stopped, the runner cannot unlock, and the pod goes before its container is seen to end.
    on_node("kill --all --signal STOP").await.unwrap();
    let by_force = kube::api::DeleteParams::default().grace_period(0);
    site.api::<Pod>().delete(pod.metadata.name.as_ref().unwrap(), &by_force).await.unwrap();
    // The kubelet may have been quicker.
    let _ = on_node("kill --all --signal KILL").await;

    assert_has(&site.until_event("ForceUnlock").await, "Released lock");
    app.until_pending(None).await;
}

#[tokio::test]
async fn an_upgrade_in_mid_apply_reattaches_and_supersedes_a_plan_of_the_old_engine() {
    let site = Site::installed("").await;
    let app = site.app("app", held()).await;
    let waiting = site.app("waiting", json!({ "approvePlan": "" })).await;
    let (plan, pod) = (waiting.until_pending(None).await, site.until_applying("app").await);

    let (image, tag) = site.env.foreign_image.rsplit_once(':').unwrap();
    site.install(&format!("runner.image.repository={image} runner.image.tag={tag}"), &[]).await;
    site.let_finish("app").await;
    app.until_reason("TerraformAppliedSucceed").await;
    let [run] = &app.runs().await[..] else { panic!("expected one run") };
    assert_eq!(run.status.clone().unwrap().runner.unwrap().pod_uid, pod.uid());

    waiting.approve(&plan).await;
    waiting.until_pending(Some(&plan)).await;
    assert_has(&site.until_event("PlanSuperseded").await, "was made with tofu");
}

#[tokio::test]
async fn a_foreground_deletion_does_not_interrupt_an_apply() {
    let site = Site::installed("").await;
    let app = site.app("app", held()).await;
    site.until_applying("app").await;
    site.api::<Terraform>().delete("app", &DeleteParams::foreground()).await.unwrap();
    let collected = async || site.list::<Run>("").await.pop()?.metadata.deletion_timestamp;
    eventually("the garbage collector has come for the children", collected).await;
    site.let_finish("app").await;
    app.until_gone().await;
    site.until_event("TerraformAppliedSucceed").await;
    site.until_none::<Pod>(RUNNERS).await;
}

#[tokio::test]
async fn a_pod_that_stays_terminating_holds_up_neither_the_next_run_nor_deletion() {
    let site = Site::installed("").await;
    let mut spec = held();
    spec["destroyResourcesOnDeletion"] = true.into();
    let app = site.app("app", spec).await;
    site.until_applying("app").await;
    site.merge::<Pod>(
        "app-tf-runner",
        json!({ "metadata": { "finalizers": ["example.com/stuck"] } }),
    )
    .await;
    site.let_finish("app").await;
    app.until_ready().await;
    assert_eq!(ready(&app.reconcile().await).reason, "TerraformPlannedNoChanges");
    app.delete().await;
    app.until_gone().await;
    site.until_event("TerraformDestroySucceed").await;
    let stuck =
        site.merge::<Pod>("app-tf-runner", json!({ "metadata": { "finalizers": null } })).await;
    assert!(stuck.metadata.deletion_timestamp.is_some());
}

#[tokio::test]
async fn twenty_objects_queue_visibly_for_a_quota_of_two_pods_and_all_finish() {
    let site = Site::installed("").await;
    site.put::<ResourceQuota>("two", json!({ "spec": { "hard": { "pods": "2" } } })).await;
    let mut apps = Vec::new();
    for index in 0..20 {
        apps.push(site.app(&format!("app-{index}"), json!({})).await);
    }
    eventually("an object says that it waits for quota", async || {
        let statuses =
            site.list::<Terraform>("").await.into_iter().filter_map(|object| object.status);
        statuses
            .flat_map(|status| status.conditions)
            .find(|it| it.message.starts_with("Queued:") && it.message.contains("exceeded quota"))
    })
    .await;
    for done in 1..=apps.len() {
        eventually("another has finished", async || {
            (site.list::<Run>("nigari.dev/result").await.len() >= done).then_some(())
        })
        .await;
    }
    for app in &apps {
        app.until_ready().await;
        assert_eq!(app.results().await, ["Applied"]);
    }
}
