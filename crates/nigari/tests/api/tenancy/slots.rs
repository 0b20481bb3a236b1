//! Runs that cannot go on give their slot back, and failures show in status.

use k8s_openapi::api::{
    core::v1::{ResourceQuota, ServiceAccount},
    rbac::v1::RoleBinding,
};
use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};

use crate::{
    support::{assert_has, plane::Plane, space::ready},
    world::{LEDGER, World, shared_kubeconfig, text},
};

const ONE_SLOT: &str = "--concurrent=1 --idle-slot-timeout=2s";

#[tokio::test]
async fn a_silent_runner_gives_its_slot_back_and_its_apply_counts_once() {
    let world = World::with(LEDGER, ONE_SLOT).await;
    world.scratch.write("hold", "");
    let silent = world.automatic("silent", json!({})).await;
    world.scratch.until_ledger(&["apply one"]).await;
    let runner = world.runners()[0];
    kill_process(runner, Signal::STOP).unwrap();

    world.named("other", json!({})).await.until_pending(None).await;
    kill_process(runner, Signal::CONT).unwrap();
    world.scratch.remove("hold");
    silent.until_ready().await;
    assert_eq!(silent.results().await, ["Applied"]);
    assert_eq!(world.scratch.ledger(), ["apply one"]);
}

#[tokio::test]
async fn a_claim_that_keeps_failing_ends_its_run_and_keeps_its_approval() {
    let world = World::with(LEDGER, ONE_SLOT).await;
    let app = world.automatic("app", json!({})).await;
    app.until_ready().await;
    app.edit(json!({ "approvePlan": "", "vars": text("two"), "retryInterval": "1h" })).await;
    let plan = app.until_pending(None).await;
    world.fill_quota("secrets").await;

    app.approve(&plan).await;
    let failed = app.until("its run has failed", |it| it.reconciliation_failures.is_some()).await;
    assert_has(&ready(&failed).message, "Nothing was applied. Failed to back up the state");
    assert_eq!(failed.plan.pending, Some(plan));
    world.until_metric("nigari_runs_active 0").await;

    world.delete::<ResourceQuota>("full").await;
    app.reconcile().await;
    app.until_ready().await;
    assert_eq!(world.scratch.ledger(), ["apply one", "destroy one", "apply two"]);
}

#[tokio::test]
async fn a_read_that_keeps_failing_shows_in_status_until_it_works_again() {
    let mut world = World::without_manager(shared_kubeconfig().await).await;
    let (admin, name) = (Plane::at(&world.kubeconfig).await, world.name.clone());
    let rule = |resources: Value, verbs: Value| json!({ "apiGroups": ["*"], "resources": resources, "verbs": verbs });
    let kinds = [
        "terraforms",
        "terraforms/status",
        "runs",
        "runs/status",
        "planviews",
        "approvals",
        "configmaps",
        "pods",
        "events",
        "leases",
        "namespaces",
        "customresourcedefinitions",
    ];
    let mut own_secrets = rule(json!(["secrets"]), json!(["get"]));
    own_secrets["resourceNames"] = json!(["nigari-authority", "nigari-fingerprint-key"]);
    let rules = [
        rule(json!(kinds), json!(["*"])),
        rule(json!(["*"]), json!(["list", "watch", "create"])),
        own_secrets,
    ];
    let subjects = json!([{ "kind": "ServiceAccount", "name": "manager", "namespace": name }]);
    let bound = |role: &str| json!({ "metadata": { "name": name }, "subjects": subjects, "roleRef": { "kind": "ClusterRole", "name": role } });
    let rbac = "/apis/rbac.authorization.k8s.io/v1";
    admin
        .post(
            &format!("{rbac}/clusterroles"),
            json!({ "metadata": { "name": name }, "rules": rules }),
        )
        .await;
    admin.post(&format!("{rbac}/clusterrolebindings"), bound(&name)).await;
    world.put::<ServiceAccount>("manager", json!({})).await;
    world.put::<RoleBinding>("everything", bound("cluster-admin")).await;
    let kubeconfig = admin.kubeconfig_for(&admin.token(&name, "manager").await).await;
    world.scratch.write("kubeconfig", &kubeconfig.to_string());
    world.kubeconfig = world.scratch.path("kubeconfig");
    world.start_manager("").await;
    let app = world.automatic("app", json!({})).await;
    app.until_ready().await;

    world.delete::<RoleBinding>("everything").await;
    let revision = world.scratch.commit(&[("more.tf", "")]).await;
    let status = app.until_reason("ReconciliationFailed").await;
    assert_has(&ready(&status).message, "Failed to read Secret app");
    world.put::<RoleBinding>("everything", bound("cluster-admin")).await;
    app.until_ready_at(&revision).await;
}

#[tokio::test]
async fn a_flood_of_output_keeps_its_start_and_its_error_and_marks_the_cut() {
    let module = r#"resource "terraform_data" "loud" {
      provisioner "local-exec" { command = "echo first words; seq -f %01000g 6000; echo last words; exit 3" }
    }"#;
    let world = World::with(module, "--log-level=info").await;
    let app = world.automatic("app", json!({ "retryInterval": "1h" })).await;
    app.until_reason("TFExecApplyFailed").await;
    app.runs().await;
    let log = world.exits(0, "logs app").await;
    let parts = [
        "(local-exec): first words",
        " lines are not kept)",
        "(local-exec): last words",
        "local-exec provisioner error",
    ];
    let positions = parts.map(|part| log.find(part));
    assert!(positions[0].is_some() && positions.is_sorted(), "{positions:?}");
}
