//! Creates that a cluster carries out after their Terminal has been removed.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Json, Router,
    body::Bytes,
    http::{Method, StatusCode, Uri},
};
use jiff::Timestamp;
use nigari_pki::Authority;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::{
    garden::{Manager, Project, RBAC, Shell, binding, control_plane},
    remote::add_secret,
};
use crate::support::{eventually, https, plane::Plane};

const CONFIG: &str = "\nhonourKubeconfigSecretRefTargetCluster: true";

/// The cluster-wide bindings that a gateway has kept back, by name.
type Held = Arc<Mutex<BTreeMap<String, Value>>>;

/// Returns a kubeconfig that leads to `cluster` through a gateway. That keeps back the first create
/// of each cluster-wide binding. It answers one for the role `view` with a time-out, and others never.
async fn gateway(cluster: &Plane, held: Held) -> String {
    let (listener, now) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Timestamp::now());
    let mut file = cluster.kubeconfig_for("unused").await;
    let server = format!("https://{}", listener.local_addr().unwrap());
    file["clusters"][0]["cluster"] = json!({ "server": server, "insecure-skip-tls-verify": true });
    let cluster = cluster.clone();
    let pass_on = move |method: Method, uri: Uri, body: Bytes| async move {
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        let name = body["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        if method == Method::POST
            && body["kind"] == "ClusterRoleBinding"
            && held.lock().unwrap().insert(name, body.clone()).is_none()
        {
            if body["roleRef"]["name"] != "view" {
                std::future::pending::<()>().await;
            }
            return (StatusCode::GATEWAY_TIMEOUT, Json(json!({ "code": 504 })));
        }
        match cluster.send(method.as_str(), uri.path(), &body).await {
            Ok(answer) => (StatusCode::OK, Json(answer)),
            Err(status) => (StatusCode::from_u16(status.code).unwrap(), Json(json!(status))),
        }
    };
    let authority = Authority::generate(now).unwrap();
    let leaf = authority.issue_server(&["localhost"], now, Duration::from_hours(1)).unwrap();
    tokio::spawn(https::serve(
        listener,
        leaf.certificate,
        leaf.key,
        Router::new().fallback(pass_on),
    ));
    file.to_string()
}

#[tokio::test]
async fn a_binding_that_is_made_after_its_terminal_has_gone_is_removed_also_by_the_next_manager() {
    let plane = control_plane("stragglers").await;
    let garden = Plane::at(plane.kubeconfig()).await;
    let mut manager = Manager::installed("stragglers", &garden, CONFIG).await;
    let (project, held) = (Project::create(&garden).await, Held::default());
    let credentials = add_secret(&project, &gateway(&garden, held.clone()).await).await;
    let submit = async |role: &str| {
        let rights = json!({ "roleBindings": [binding("ClusterRoleBinding", role)] });
        let change = json!({ "target": { "credentials": credentials, "authorization": rights } });
        let shell = project.submit(&project, project.manifest(change)).await;
        let name = format!("term-access-{}", shell.id);
        let is_held = async || held.lock().unwrap().get(&name).cloned();
        (shell, eventually("its binding is in flight", is_held).await)
    };
    let arrives_late_and_goes = async |(shell, binding): &(Shell, Value)| {
        shell.until_gone().await;
        garden.until_nothing_made_for(&shell.id).await;
        garden.post(&format!("{RBAC}/clusterrolebindings"), binding.clone()).await;
        garden.until_nothing_made_for(&shell.id).await;
    };

    // A second try succeeds, and the first is still on its way.
    let timed_out = submit("view").await;
    timed_out.0.until_state("Succeeded").await;
    timed_out.0.close().await;
    arrives_late_and_goes(&timed_out).await;

    let (cut_off, forced) = (submit("cluster-admin").await, submit("cluster-admin").await);
    manager.stop();
    garden.delete(&cut_off.0.path).await;
    garden.delete(&forced.0.path).await;
    garden.patch(&forced.0.path, json!({ "metadata": { "finalizers": null } })).await;
    // As version 1 of the ledger has it.
    let record = garden.get(&forced.0.record).await["data"]["record.json"].take();
    let mut record: Value = serde_json::from_str(record.as_str().unwrap()).unwrap();
    record.as_object_mut().unwrap().remove("stragglers").unwrap();
    let metadata = json!({ "labels": { "nigari.dev/terminal-record": "1" } });
    let earlier = json!({ "metadata": metadata, "data": { "record.json": record.to_string() } });
    garden.patch(&forced.0.record, earlier).await;

    let _next = Manager::start("stragglers", &garden, "nigari-terminals", CONFIG, "").await;
    tokio::join!(
        arrives_late_and_goes(&cut_off),
        arrives_late_and_goes(&forced),
        arrives_late_and_goes(&timed_out)
    );
}
