//! Starting the engine no more often than a run needs.

use serde_json::json;

use crate::world::{World, shared_kubeconfig, text};

const MODULE: &str = r#"
variable "text" { default = "one" }
resource "random_pet" "it" { prefix = var.text }
"#;
const LOCK_FILE: &str =
    r#"provider "registry.opentofu.org/hashicorp/random" { version = "3.9.0" }"#;

#[tokio::test]
async fn init_runs_again_only_when_the_kept_directory_no_longer_fits() {
    let world = World::with(MODULE, "").await;
    world.scratch.commit(&[(".terraform.lock.hcl", LOCK_FILE)]).await;
    let inits = || world.log(0).matches("has been successfully initialized").count();
    let app = world.app(json!({ "alwaysCleanupRunnerPod": false })).await;
    let mut plan = None;
    let mut carry_out = async || {
        plan = Some(app.until_pending(plan.as_deref()).await);
        app.approve(plan.as_deref().unwrap()).await;
        app.until_reason("TerraformAppliedSucceed").await;
        inits()
    };
    assert_eq!(carry_out().await, 1);
    app.edit(json!({ "vars": text("two") })).await;
    assert_eq!(carry_out().await, 1);

    let call = "module \"more\" { source = \"./more\" }";
    world
        .scratch
        .commit(&[("call.tf", call), ("more/main.tf", "resource \"terraform_data\" \"it\" {}")])
        .await;
    assert_eq!(carry_out().await, 2, "the engine asks for init");

    app.edit(json!({ "vars": text("three") })).await;
    let pending = app.until_pending(plan.as_deref()).await;
    app.runs().await;
    assert_eq!(inits(), 2);
    let kept = world.scratch.path(&format!("data/work/{}/.app.kept", world.name));
    std::fs::remove_dir_all(&kept).unwrap();
    app.approve(&pending).await;
    app.until_reason("TerraformAppliedSucceed").await;
    assert_eq!(inits(), 3, "a warm plan is applied by a cold runner");

    world.scratch.git("rm --quiet .terraform.lock.hcl").await;
    app.until_ready_at(&world.scratch.commit(&[]).await).await;
    app.reconcile().await;
    assert_eq!(inits(), 5, "floating versions are looked up each time");
    assert!(app.results().await.iter().all(|result| result != "Failed") && !kept.exists());
}

#[tokio::test]
async fn a_run_starts_the_engine_only_to_initialise_plan_and_apply() {
    let mut world = World::without_manager(shared_kubeconfig().await).await;
    let engine = world.scratch.wrap_engine("echo $1 >>$SCRATCH/commands").await;
    world.start_manager(&format!("{engine} --runner-pool-size=0")).await;
    world.app(json!({ "approvePlan": "auto" })).await.until_ready().await;
    assert_eq!(world.scratch.read("commands"), "init\nplan\napply\n");
}
