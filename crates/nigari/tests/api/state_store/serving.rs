//! What other readers and writers of the state see.

use k8s_openapi::api::{coordination::v1::Lease, core::v1::Secret};
use kube::ResourceExt;
use serde_json::json;

use super::{STATE, bare, commit_ballast, slices};
use crate::{
    support::{assert_has, attempt, eventually, space::condition, tools},
    world::{LEDGER, LOCK, World, text},
};

/// A module that reads the output `text` from the state of `app`.
fn reader(world: &World) -> String {
    format!(
        r#"data "terraform_remote_state" "app" {{
          backend = "kubernetes"
          config  = {{ namespace = {:?}, secret_suffix = "app", config_path = {:?} }}
        }}
        output "result" {{ value = jsonencode(data.terraform_remote_state.app.outputs.text) }}"#,
        world.name, world.kubeconfig
    )
}

#[tokio::test]
async fn a_state_that_fits_is_the_engines_own_and_each_side_respects_the_others_lock() {
    let world = World::start().await;
    world.scratch.write("hold", "");
    let app = world.automatic("app", json!({ "retryInterval": "1s" })).await;
    world.scratch.until_ledger(&["apply one"]).await;
    attempt(&mut bare(&world, "init").await, "").await.unwrap();
    let refusal = attempt(&mut bare(&world, "plan").await, "").await.unwrap_err();
    assert_has(&refusal, "OperationTypeApply");
    world.scratch.remove("hold");
    app.until_ready().await;
    assert_has(&attempt(&mut bare(&world, "plan").await, "").await.unwrap(), "No changes");

    // What the engine itself makes for another workspace has the same shape.
    for line in ["workspace new own", "workspace select default"] {
        attempt(&mut bare(&world, line).await, "").await.unwrap();
    }
    let shape = async |name: &str, workspace: &str| {
        let secret = world.api::<Secret>().get(name).await.unwrap();
        let lease = world.api::<Lease>().get(&format!("lock-{name}")).await.unwrap();
        let keys = Vec::from_iter(secret.data.iter().flat_map(|data| data.keys()));
        let parts = json!([
            secret.type_,
            keys,
            secret.labels(),
            secret.annotations(),
            lease.labels(),
            lease.annotations(),
            lease.spec
        ]);
        parts.to_string().replace(workspace, "")
    };
    assert_eq!(shape(STATE, "default").await, shape("tfstate-own-app", "own").await);

    world.scratch.commit(&[("reader/main.tf", &reader(&world))]).await;
    world.automatic("reader", json!({ "path": "reader" })).await;
    world.until_result("reader", json!("one")).await;
    app.until_ready_at(&world.scratch.revision().await).await;

    world.scratch.write("hold", "");
    let by_hand =
        bare(&world, "apply -auto-approve -lock-timeout=60s -var=text=two").await.spawn().unwrap();
    world.scratch.until_ledger(&["apply one", "destroy one", "apply two"]).await;
    let theirs = world.api::<Lease>().get(LOCK).await.unwrap().spec;
    app.edit(json!({ "vars": text("two") })).await;
    app.until("it meets that lock", |it| condition(it, "StateLocked").is_some()).await;
    assert_eq!(world.api::<Lease>().get(LOCK).await.unwrap().spec, theirs);
    world.scratch.remove("hold");
    assert!(by_hand.wait_with_output().await.unwrap().status.success());
    app.until_reason("TerraformPlannedNoChanges").await;
}

#[tokio::test]
async fn a_large_state_is_sliced_fails_other_readers_and_is_plain_again_once_it_fits() {
    let world =
        World::with(&format!("{LEDGER}\noutput \"space\" {{ value = terraform.workspace }}"), "")
            .await;
    let noise = commit_ballast(&world, 2).await;
    let app = world.app(json!({})).await;
    app.approve(&app.until_pending(None).await).await;
    app.until_reason("TerraformAppliedSucceed").await;
    let count = slices(&world).await.len();
    assert!(count >= 3 && world.exits(0, "state pull app").await.contains(&noise));
    assert_has(&world.secret(STATE).await.unwrap()["tfstate"], "nigari state pull");
    assert_has(&attempt(&mut bare(&world, "init").await, "").await.unwrap_err(), "gzip");

    app.edit(json!({ "approvePlan": "auto", "vars": text("two") })).await;
    app.until_ready().await;
    assert_eq!(slices(&world).await.len(), count, "the earlier slices have gone");
    assert!(world.exits(0, "state pull app --version kept").await.contains(&noise));

    app.edit(json!({ "vars": text("small") })).await;
    app.until_ready().await;
    assert_eq!(slices(&world).await, []);
    attempt(&mut bare(&world, "init").await, "").await.unwrap();
    assert_eq!(attempt(&mut bare(&world, "output -raw text").await, "").await.unwrap(), "small");
    assert_eq!(world.scratch.ledger().len(), 5);
}

#[tokio::test]
async fn both_engines_keep_their_workspace_and_a_large_state() {
    for engine in ["tofu", "terraform"] {
        let module = format!(
            "{LEDGER}\noutput \"result\" {{ value = jsonencode([terraform.workspace, var.text]) }}"
        );
        let flags = format!("--engine={}", tools().await.path(engine).unwrap().display());
        let world = World::with(&module, &flags).await;
        let noise = commit_ballast(&world, 1).await;
        let app = world.automatic("app", json!({ "workspace": "blue" })).await;
        world.until_result("app", json!(["blue", "one"])).await;
        assert!(world.exits(0, "state pull app").await.contains(&noise), "{engine}");
        app.edit(json!({ "vars": text("small") })).await;
        world.until_result("app", json!(["blue", "small"])).await;
        assert_eq!(world.list::<Secret>("tfstateWorkspace=blue").await.len(), 1, "{engine}");
    }
}

#[tokio::test]
async fn only_the_runs_own_credential_is_served_and_it_is_never_shown() {
    let world = World::start().await;
    world.scratch.write("hold", "");
    let app = world.app(json!({ "approvePlan": "auto" })).await;
    world.scratch.until_ledger(&["apply one"]).await;
    let file = world.scratch.read(&format!("data/work/{}/.app.run/state.kubeconfig", world.name));
    let kubeconfig: serde_json::Value = serde_json::from_str(&file).unwrap();
    let server = kubeconfig["clusters"][0]["cluster"]["server"].as_str().unwrap();
    let (address, secret) = server.rsplit_once('/').unwrap();
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let path = format!("api/v1/namespaces/{}/secrets/{STATE}", world.name);
    let ask = async |base: &str| {
        Some(client.get(format!("{base}/{path}")).send().await.ok()?.status().as_u16())
    };
    assert_eq!(
        [ask(server).await, ask(address).await, ask(&format!("{server}0")).await],
        [200, 403, 403].map(Some)
    );
    world.scratch.remove("hold");
    app.until_ready().await;
    eventually("it has gone with the run", async || (ask(server).await != Some(200)).then_some(()))
        .await;
    assert!(!world.log(0).contains(secret));
}
