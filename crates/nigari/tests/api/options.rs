//! Options for plans and applies, and what is stored for other tools.

use std::io::Read;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::{
    support::{assert_has, plane::Plane, space::condition},
    world::{LEDGER, World, text},
};

const PLANS: &str = "infra.contrib.fluxcd.io/plan-name";

fn unpacked(slices: &[Secret]) -> Vec<u8> {
    let packed =
        Vec::from_iter(slices.iter().flat_map(|it| it.data.as_ref().unwrap()["tfplan"].0.clone()));
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut bytes).unwrap();
    bytes
}

#[tokio::test]
async fn targets_limit_applies_and_destroys_and_the_inventory_lists_the_state() {
    let world =
        World::with(&format!("{LEDGER}resource \"terraform_data\" \"other\" {{}}"), "").await;
    let spec = json!({ "targets": ["terraform_data.other"], "enableInventory": true, "parallelism": 1, "refreshBeforeApply": true, "force": true, "destroyResourcesOnDeletion": true });
    let app = world.app(spec).await;
    let entries = app.until_ready().await.inventory.unwrap().entries;
    assert_eq!(
        Vec::from_iter(entries.iter().map(|it| (&*it.t, &*it.n, it.id.len()))),
        [("terraform_data", "other", 36)]
    );
    assert_eq!(app.runs().await[0].status.clone().unwrap().approved_by.unwrap(), "force");

    app.edit(json!({ "targets": null, "enableInventory": false })).await;
    assert_eq!(app.until_ready().await.inventory, None);
    app.edit(json!({ "targets": ["terraform_data.entry"] })).await;
    app.delete().await;
    app.until_gone().await;
    assert_eq!(world.scratch.ledger(), ["apply one", "destroy one"]);
    let left = world
        .named("app", json!({ "approvePlan": "disable" }))
        .await
        .until_reason("DriftDetected")
        .await;
    assert_eq!(left.state.unwrap().resources, 1);
}

#[tokio::test]
async fn a_destroy_is_planned_and_approved_like_any_change() {
    let world = World::start().await;
    let app = world.automatic("app", json!({})).await;
    app.until_ready().await;
    app.edit(json!({ "approvePlan": "", "destroy": true })).await;
    app.approve(&app.until_pending(None).await).await;
    assert_eq!(app.until_ready().await.plan.is_destroy_plan, Some(true));
    assert_eq!((world.scratch.ledger().len(), world.secret("app").await), (2, None));
    world.until_event("TerraformDestroySucceed").await;
}

#[tokio::test]
async fn plans_are_copied_in_tofu_controllers_format() {
    let world = World::start().await;
    let app = world.app(json!({ "storeReadablePlan": "human", "workspace": "dev" })).await;
    let plan = app.until_pending(None).await;
    let human = world.api::<ConfigMap>().get("tfplan-dev-app").await.unwrap();
    assert_has(&human.data.as_ref().unwrap()["tfplan"], "terraform_data.entry will be created");
    let binary = world.api::<Secret>().get("tfplan-dev-app").await.unwrap();
    let bytes = unpacked(std::slice::from_ref(&binary));
    let hash = hex::encode(ring::digest::digest(&ring::digest::SHA256, &bytes));
    assert!(bytes.starts_with(b"PK"));
    assert_eq!(
        json!(binary.labels()),
        json!({ PLANS: "app", "infra.contrib.fluxcd.io/plan-workspace": "dev" })
    );
    assert_eq!(
        json!(binary.annotations()),
        json!({
            "savedPlan": plan, "encoding": "gzip", "infra.contrib.fluxcd.io/plan-hash": hash,
            "nigari.dev/bytes": json!(binary.data)["tfplan"].as_str().unwrap().len().to_string(),
            "infra.contrib.fluxcd.io/plan-full-name": "app", "infra.contrib.fluxcd.io/plan-full-workspace": "dev",
        })
    );

    // Random text, so that even the compressed plan needs two Secrets.
    let noise = nigari_base::digest::random_hex(400_000).unwrap();
    world
        .scratch
        .commit(&[(
            "big.tf",
            &format!("resource \"terraform_data\" \"big\" {{ input = {noise:?} }}"),
        )])
        .await;
    app.edit(json!({ "storeReadablePlan": "json", "approvePlan": "auto" })).await;
    let applied =
        app.until_ready_at(&world.scratch.revision().await).await.plan.last_applied.unwrap();
    let slices = world.list::<Secret>(&format!("{PLANS}=app.json")).await;
    assert_eq!(slices[1].name_any(), "tfplan-dev-app.json-1");
    assert_eq!(slices[1].annotations()["infra.contrib.fluxcd.io/plan-chunk"], "1");
    assert!(
        serde_json::from_slice::<Value>(&unpacked(&slices)).unwrap()["resource_changes"].is_array()
    );
    let spent = world.api::<Secret>().get("tfplan-dev-app").await.unwrap();
    assert_eq!((&spent.annotations()["savedPlan"], spent.data.as_ref()), (&applied, None));
    assert_eq!(world.list::<ConfigMap>(PLANS).await, []);

    app.delete().await;
    app.until_gone().await;
    assert_eq!(world.list::<Secret>(PLANS).await, []);
}

#[tokio::test]
async fn a_secret_under_the_plans_name_is_left_alone() {
    let world = World::start().await;
    world.put_secret("tfplan-default-app", json!({ "mine": "kept" })).await;
    world.automatic("app", json!({})).await.until_ready().await;
    assert_has(&world.until_event("StorageFailed").await, "already exists");
    assert_eq!(world.secret("tfplan-default-app").await.unwrap()["mine"], "kept");
}

#[tokio::test]
async fn a_lock_file_wins_unless_it_is_overridden() {
    let world = World::with("resource \"random_pet\" \"it\" {}", "").await;
    let lock = "provider \"registry.opentofu.org/hashicorp/random\" {\n  version = \"0.0.1\"\n}\n";
    world.scratch.commit(&[(".terraform.lock.hcl", lock)]).await;
    let app = world.automatic("app", json!({})).await;
    app.until_reason("TFExecInitFailed").await;
    app.edit(json!({ "overrideLockFile": true })).await;
    app.until_ready().await;
}

#[tokio::test]
async fn a_pending_plan_keeps_its_id_through_drift_checks_until_the_world_changes() {
    let world = World::with("", "").await;
    let file = world.scratch.path("managed");
    let module = format!(
        "{LEDGER}resource \"local_file\" \"it\" {{\n filename = {file:?}\n content = \"a\"\n}}\n"
    );
    world.scratch.commit(&[("main.tf", &module)]).await;
    let app = world.automatic("app", json!({})).await;
    app.until_ready().await;
    app.edit(json!({ "approvePlan": "", "vars": text("two"), "interval": "1s" })).await;
    let first = app.until_pending(None).await;
    let checked =
        app.until("it is checked", |it| it.last_run.as_ref().unwrap().plan.is_none()).await;
    assert_eq!(checked.plan.pending.as_ref(), Some(&first));

    world.scratch.remove("managed");
    let second = app.until_pending(Some(&first)).await;
    app.edit(json!({ "approvePlan": format!("re{second}") })).await;
    app.approve(&app.until_pending(Some(&second)).await).await;
    let status = app.until_ready().await;
    assert!(file.exists() && condition(&status, "Reconciling").is_none());
}

#[tokio::test]
async fn a_write_through_v1alpha1_drops_no_field() {
    let world = World::start().await;
    let app = world.app(json!({ "planOnly": true, "overrideLockFile": true })).await;
    let plan = app.until_pending(None).await;
    let plane = Plane::at(&world.kubeconfig).await;
    let path =
        format!("/apis/infra.contrib.fluxcd.io/v1alpha1/namespaces/{}/terraforms/app", world.name);
    let before = app.get().await.spec;
    plane.patch(&path, json!({ "spec": { "retryInterval": "1m" } })).await;
    plane
        .patch(&format!("{path}/status"), json!({ "status": { "reconciliationFailures": 0 } }))
        .await;
    let after = app.get().await;
    assert_eq!(
        (after.spec.git, after.spec.plan_only, after.spec.override_lock_file),
        (before.git, Some(true), Some(true))
    );
    assert_eq!(after.status.unwrap().plan.saved.unwrap().id, plan);
}

#[tokio::test]
async fn tofu_controllers_flags_and_switches_are_honoured() {
    let flags = "--kube-api-qps=200 --kube-api-burst=20 --no-cross-namespace-refs=false --http-retry=9 \
                 --use-priority-queue --runner-rpc-timeout=3s --leader-election-release-on-cancel=false \
                 --events-addr= DISABLE_TF_K8S_BACKEND=1";
    let world = World::with(LEDGER, flags).await;
    let elsewhere = json!({ "dependsOn": [{ "name": "a", "namespace": "default" }] });
    let app = world.app(elsewhere).await;
    assert_has(&app.until_stalled("InvalidSpec").await, "DISABLE_TF_K8S_BACKEND");
    app.edit(json!({ "backendConfig": { "secretSuffix": "s", "inClusterConfig": true } })).await;
    app.until_reason("DependencyNotReady").await;
    assert_has(&world.log(0), "--http-retry has no effect");
    assert_has(
        &world.http(0, "/metrics").await.1,
        "gotk_reconcile_duration_seconds_count{kind=\"Terraform\",name=\"app\"",
    );

    // It accepts the connection and never answers.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let module =
        format!("module \"m\" {{ source = \"http://{}/m.zip\" }}", silent.local_addr().unwrap());
    world.scratch.commit(&[("slow.tf", &module)]).await;
    app.edit(json!({ "dependsOn": null })).await;
    app.until("init is stopped", |it| {
        condition(it, "Ready").unwrap().message.contains("--runner-rpc-timeout")
    })
    .await;
}
