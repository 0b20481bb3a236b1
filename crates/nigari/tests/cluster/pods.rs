//! Images, identities and kept pods.

use k8s_openapi::api::core::v1::{Pod, Secret, ServiceAccount};
use kube::ResourceExt;
use nigari_api::Terraform;
use serde_json::{Value, json};

use crate::{
    site::{RUNNERS, Site},
    support::{
        NIGARI, assert_has, attempt, command, eventually,
        flux::Artifact,
        origin::{Origin, PROVIDER_MODULE},
        screen::Screen,
        space::ready,
    },
};

fn template(spec: Value) -> Value {
    json!({ "runnerPodTemplate": { "spec": spec }, "retryInterval": "1h" })
}

#[tokio::test]
async fn a_foreign_image_with_only_terraform_works_unchanged() {
    let site = Site::installed("").await;
    let mut spec = template(json!({ "image": site.env.foreign_image }));
    spec["approvePlan"] = "".into();
    let app = site.app("app", spec).await;
    let plan = app.until_pending(None).await;
    assert_has(&app.get().await.status.unwrap().plan.saved.unwrap().engine, "terraform ");
    app.approve(&plan).await;
    app.until_reason("TerraformAppliedSucceed").await;
    // Its first pod had an image volume, which this cluster admits and cannot run.
    assert_eq!(app.results().await, ["Planned", "Applied"]);
    assert_has(&site.until_event("Failed").await, "mkdir");
}

#[tokio::test]
async fn a_pod_that_cannot_start_is_explained_and_mending_the_spec_is_enough() {
    let site = Site::installed("").await;
    let unpullable =
        site.app("unpullable", template(json!({ "image": "nigari.test/absent:1" }))).await;
    let unplaceable =
        site.app("unplaceable", template(json!({ "nodeSelector": { "pool": "absent" } }))).await;
    for (app, cause) in [(unplaceable, "cannot be scheduled"), (unpullable, "nigari.test/absent:1")]
    {
        let status = app.until(cause, |status| ready(status).message.contains(cause)).await;
        // An autoscaler may be making a node, so that is no fault yet.
        assert_eq!(
            ready(&status).status,
            if cause == "cannot be scheduled" { "Unknown" } else { "False" }
        );
        app.edit(json!({ "runnerPodTemplate": null })).await;
        app.until_reason("TerraformAppliedSucceed").await;
    }
}

#[tokio::test]
async fn a_service_account_without_rbac_serves_unless_state_is_in_the_cluster() {
    let site = Site::installed("").await;
    site.put::<ServiceAccount>("cloud", json!({})).await;
    let elsewhere =
        json!({ "customConfiguration": "backend \"local\" { path = \"/home/runner/state\" }" });
    let outputs = json!({ "name": "out" });
    let spec = json!({ "serviceAccountName": "cloud", "backendConfig": elsewhere, "writeOutputsToSecret": outputs });
    site.app("outside", spec).await.until_reason("TerraformAppliedSucceed").await;
    assert!(site.secret("out").await.is_some());

    let inside = site.app("inside", json!({ "serviceAccountName": "cloud" })).await;
    assert_has(
        &ready(&inside.until_reason("TFExecInitFailed").await).message,
        "cannot list resource \"secrets\"",
    );
}

#[tokio::test]
async fn a_spare_serves_one_run_with_the_present_secret_and_sees_nothing_of_the_last() {
    let site = Site::installed("runner.pool.size=1").await;
    site.put::<Secret>("cloud", json!({ "stringData": { "TOKEN": "first-token" } })).await;
    let apply = async |name: &str, token: &str| {
        let mut spec = template(json!({ "envFrom": [{ "secretRef": { "name": "cloud" } }] }));
        let check = format!("test $TOKEN = {token} && mkdir /tmp/used");
        spec["vars"] = json!([{ "name": "command", "value": check }]);
        let app = site.app(name, spec).await;
        app.until_reason("TerraformAppliedSucceed").await;
        let runner = app.runs().await.remove(0).status.unwrap().runner.unwrap().name;
        app.delete().await;
        app.until_gone().await;
        site.until_none::<Pod>(RUNNERS).await;
        runner
    };
    apply("first", "first-token").await;
    let spare = site.until_spares(1).await;
    let spec = site.api::<Pod>().get(&spare).await.unwrap().spec.unwrap();
    assert_eq!(spec.init_containers, None);
    assert_eq!(apply("second", "first-token").await, spare);

    site.until_spares(1).await;
    site.put::<Secret>("cloud", json!({ "stringData": { "TOKEN": "second-token" } })).await;
    assert_eq!(apply("third", "second-token").await, "third-tf-runner");
}

#[tokio::test]
async fn a_kept_pod_is_reused_until_its_environment_changes() {
    let site = Site::installed("").await;
    site.put::<Secret>("cloud", json!({ "stringData": { "TOKEN": "first-token" } })).await;
    let mut spec = template(json!({ "envFrom": [{ "secretRef": { "name": "cloud" } }] }));
    spec["alwaysCleanupRunnerPod"] = false.into();
    let app = site.app("app", spec).await;
    app.until_ready().await;
    app.reconcile().await;
    let pods = async || {
        app.runs()
            .await
            .into_iter()
            .map(|run| run.status.unwrap().runner.unwrap().pod_uid.unwrap())
            .collect::<Vec<_>>()
    };
    let kept = site.api::<Pod>().get("app-tf-runner").await.unwrap();
    assert_eq!(pods().await, [kept.uid().unwrap(), kept.uid().unwrap()]);
    assert!(!kept.annotations().contains_key("karpenter.sh/do-not-disrupt"));

    site.put::<Secret>("cloud", json!({ "stringData": { "TOKEN": "second-token" } })).await;
    app.edit(json!({ "vars": [{ "name": "command", "value": "echo got $TOKEN, ends in $(echo $TOKEN | cut -c4-); exit 1" }] })).await;
    assert_has(
        &ready(&app.until_reason("TFExecApplyFailed").await).message,
        "got (sensitive), ends in ond-token",
    );

    app.delete().await;
    site.until_none::<Pod>(RUNNERS).await;
}

#[tokio::test]
async fn a_shard_of_the_chart_supplies_a_pod_with_its_provider() {
    let site = Site::empty().await;
    let origin = Origin::start(site.env.host_ip).await;
    origin.publish_provider().await;
    site.install(&format!("shards={{a}} providerRegistries={{registry.test={}}}", origin.url), &[])
        .await;
    site.flux
        .publish(&site, "GitRepository", "infra", &Artifact::of(&[("main.tf", PROVIDER_MODULE)]))
        .await;
    let app = site.app("app", json!({ "suspend": true })).await;
    let moved = json!({ "metadata": { "labels": { "sharding.fluxcd.io/key": "a" } } });
    site.merge::<Terraform>("app", moved).await;
    app.edit(json!({ "suspend": false })).await;
    app.until_reason("TerraformAppliedSucceed").await;
    assert_eq!(origin.downloads(), 1);
    app.delete().await;
    app.until_gone().await;
}

#[tokio::test]
async fn uninstalling_keeps_objects_and_state_for_the_next_installation() {
    let site = Site::installed("").await;
    let app = site.app("app", json!({})).await;
    app.until_ready().await;
    app.edit(json!({ "approvePlan": "", "destroy": true })).await;
    let plan = app.until_pending(None).await;
    site.until_none::<Pod>(RUNNERS).await;

    attempt(command(NIGARI).args(["uninstall", "--force"]), "").await.unwrap();
    assert!(site.secret("tfstate-default-app").await.is_some());
    app.approve(&plan).await;
    site.install("", &[]).await;
    assert_eq!(app.until_ready().await.plan.last_applied, Some(plan));
}

#[tokio::test]
async fn break_glass_gives_a_shell_in_an_initialised_runner() {
    let site = Site::installed("allowBreakTheGlass=true").await;
    let app = site
        .app("app", json!({ "alwaysCleanupRunnerPod": false, "storeReadablePlan": "human" }))
        .await;
    app.until_ready().await;
    site.kubectl("get configmap tfplan-default-app").await.unwrap();
    let cli = async |line: &str, input| {
        attempt(command(NIGARI).args(["-n", &site.name]).args(line.split(' ')), input)
            .await
            .unwrap()
    };
    assert_has(&cli("logs --runner --name app", "").await, "Apply complete");
    assert_has(&cli("logs --name app --level info", "").await, "/app Applied plan-");
    assert_has(
        &attempt(command(NIGARI).arg("version"), "").await.unwrap(),
        &site.env.manager_image,
    );

    assert_has(&cli("break-glass app", "tofu state list; exit\n").await, "terraform_data.");
    let status = app.until("the session is over", |it| it.last_session.is_some()).await;
    assert_has(&status.last_session.unwrap().message, "kubernetes-admin");
    site.until_none::<Pod>(RUNNERS).await;
    assert_eq!(app.results().await, ["Applied", "SessionEnded"]);
    assert_has(&cli("recordings replay app", "").await, "tofu state list; exit");
    assert_has(&cli("recordings verify app", "").await, "whole");

    // With this label, a session is the only way into the pod.
    site.kubectl(&format!("label namespace {} nigari.dev/recorded-only=break-glass", site.name))
        .await
        .unwrap();
    let mut screen = Screen::nigari(&format!("break-glass app -n {}", site.name));
    screen.until("This session is recorded").await;
    eventually("it is joined", async || screen.is_raw().then_some(())).await;
    assert_has(&screen.ask("tofu state list").await, "terraform_data.");
    let pod = site.list::<Pod>(RUNNERS).await.remove(0).metadata.name.unwrap();
    assert_has(
        &site.kubectl(&format!("exec {pod} -- true")).await.unwrap_err(),
        "only through a recorded shell",
    );
    assert!(!site.kubectl(&format!("logs {pod}")).await.unwrap().contains("finished-42"));
    screen.press("exit 4\r");
    assert_eq!(screen.exit_code().await, Some(4));
}
