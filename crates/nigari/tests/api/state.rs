//! Where state is kept, and never planning from the wrong one.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    body::Bytes,
    http::{Method, StatusCode, Uri},
};
use k8s_openapi::api::core::v1::Secret;
use nigari_api::names::ACCEPT_STATE;
use serde_json::json;
use tokio::net::TcpListener;

use crate::{
    support::assert_has,
    world::{LEDGER, World},
};

#[tokio::test]
async fn a_workspace_has_its_own_state_under_tofu_controllers_name() {
    let world = World::start().await;
    let backend = json!({ "secretSuffix": "net", "inClusterConfig": true, "labels": { "example.com/team": "x" } });
    let app = world
        .app(json!({ "approvePlan": "auto", "workspace": "blue", "backendConfig": backend }))
        .await;
    let state = app.until_ready().await.state.unwrap();
    assert_eq!(state.backend.0, format!("backend kubernetes ({}/net), workspace blue", world.name));
    assert_eq!(
        world.list::<Secret>("example.com/team=x,tfstateWorkspace=blue").await[0]
            .metadata
            .name
            .as_deref(),
        Some("tfstate-blue-net")
    );
}

#[tokio::test]
async fn a_new_object_adopts_the_state_of_its_name() {
    let world = World::start().await;
    let app = world.app(json!({ "approvePlan": "auto" })).await;
    app.until_ready().await;
    app.delete().await;
    app.until_gone().await;
    world
        .app(json!({ "approvePlan": "auto" }))
        .await
        .until_reason("TerraformPlannedNoChanges")
        .await;
    assert_eq!(world.scratch.ledger(), ["apply one"]);
}

#[tokio::test]
async fn lost_state_stops_the_object_until_the_loss_is_accepted() {
    let world = World::start().await;
    let app = world.app(json!({ "approvePlan": "auto" })).await;
    app.until_ready().await;
    world.delete::<Secret>("tfstate-default-app").await;
    app.reconcile().await;
    let message = app.until_stalled("StateChanged").await;
    assert_has(&message, "The state is gone");
    assert_eq!(world.scratch.ledger(), ["apply one"]);

    app.annotate(ACCEPT_STATE, message.rsplit('=').next().unwrap()).await;
    app.until_ready().await;
    assert_eq!(world.scratch.ledger(), ["apply one", "apply one"]);

    world.delete::<Secret>("tfstate-default-app").await;
    app.reconcile().await;
    assert_ne!(app.until_stalled("StateChanged").await, message);
}

#[tokio::test]
async fn a_module_can_keep_its_own_backend_unless_that_would_lose_the_state() {
    let world = World::start().await;
    let own = format!(
        "{LEDGER}\nterraform {{\n  backend \"local\" {{ path = {:?} }}\n}}\n",
        world.scratch.path("own.tfstate")
    );
    world.scratch.commit(&[("own/main.tf", &own)]).await;
    let spec = |path: &str| json!({ "approvePlan": "auto", "backendConfig": { "disable": true }, "path": path });
    world.named("own", spec("own")).await.until_ready().await;
    assert_has(&world.scratch.read("own.tfstate"), "terraform_data");

    let doomed = world.named("doomed", spec("")).await;
    assert_has(&doomed.until_stalled("TFExecInitFailed").await, "removed after each run");
    assert_eq!(world.scratch.ledger(), ["apply one"]);
}

#[tokio::test]
async fn state_that_is_committed_beside_the_module_is_never_ignored() {
    let world = World::start().await;
    let state = r#"{"version":4,"serial":1,"lineage":"x","resources":[{"mode":"managed","instances":[{}]}]}"#;
    world.scratch.commit(&[("terraform.tfstate", state)]).await;
    let app = world.app(json!({ "approvePlan": "auto" })).await;
    assert_has(&app.until_stalled("ArtifactFailed").await, "holds a terraform.tfstate");
    assert_eq!(world.scratch.ledger(), [""; 0]);
}

#[tokio::test]
async fn putting_lost_state_back_by_hand_lets_the_object_go_on() {
    let world = World::start().await;
    let app = world.app(json!({ "approvePlan": "auto" })).await;
    app.until_ready().await;
    let backup = world.api::<Secret>().get("tfstate-default-app").await.unwrap().data;
    world.delete::<Secret>("tfstate-default-app").await;
    app.edit(json!({ "interval": "1s" })).await;
    app.until_stalled("StateChanged").await;
    world.merge::<Secret>("tfstate-default-app", json!({ "data": backup })).await;
    app.until_ready().await;
    assert_eq!(world.scratch.ledger(), ["apply one"]);
}

/// The calls of S3's API that the backend makes, for one bucket with path-style addresses.
async fn s3() -> (String, Arc<Mutex<HashMap<String, Bytes>>>) {
    let (objects, listener) =
        (Arc::<Mutex<HashMap<_, _>>>::default(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (stored, url) = (objects.clone(), format!("http://{}", listener.local_addr().unwrap()));
    let serve = move |method: Method, uri: Uri, body: Bytes| async move {
        let (mut stored, key) = (
            stored.lock().unwrap(),
            uri.path().trim_start_matches("/bucket").trim_start_matches('/'),
        );
        if method == Method::PUT {
            stored.insert(key.to_owned(), body);
            return Ok(Bytes::new());
        }
        if key.is_empty() {
            let keys = String::from_iter(
                stored.keys().map(|key| format!("<Contents><Key>{key}</Key></Contents>")),
            );
            return Ok(format!("<ListBucketResult>{keys}</ListBucketResult>").into());
        }
        stored
            .get(key)
            .cloned()
            .ok_or((StatusCode::NOT_FOUND, "<Error><Code>NoSuchKey</Code></Error>"))
    };
    tokio::spawn(axum::serve(listener, Router::new().fallback(serve)).into_future());
    (url, objects)
}

#[tokio::test]
async fn state_can_be_kept_in_s3_with_its_settings_from_a_secret() {
    let world = World::with(crate::world::LEDGER, "AWS_EC2_METADATA_DISABLED=true").await;
    let (url, objects) = s3().await;
    let mut settings = json!({ "bucket": "bucket", "key": "app", "region": "eu-west-1", "access_key": "identity", "secret_key": "password", "endpoints": format!("{{ s3 = {url:?} }}") });
    for switch in [
        "use_path_style",
        "skip_credentials_validation",
        "skip_requesting_account_id",
        "skip_metadata_api_check",
        "skip_s3_checksum",
    ] {
        settings[switch] = "true".into();
    }
    settings["workspace_key_prefix"] = "spaces".into();
    world.put_secret("s3", settings).await;
    let spec = json!({ "workspace": "dev", "backendConfig": { "customConfiguration": "backend \"s3\" {}" }, "backendConfigsFrom": [{ "kind": "Secret", "name": "s3" }] });
    let app = world.app(spec).await;
    app.approve(&app.until_pending(None).await).await;
    app.until_ready().await;
    assert_has(
        str::from_utf8(&objects.lock().unwrap()["spaces/dev/app"]).unwrap(),
        "terraform_data",
    );
}
