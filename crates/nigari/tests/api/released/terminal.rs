//! A Terminal's record in the ledger, the objects that it stands for, and its recording.

use std::time::Duration;

use axum::{
    Router,
    http::{StatusCode, Uri},
};
use jiff::Timestamp;
use nigari_pki::Authority;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::{apply_crds, earlier_world, listed, read_objects, restore, write_objects};
use crate::{
    support::{NIGARI, assert_has, attempt, command, eventually, https, plane::Plane},
    terminals::garden::{LEDGER, Project, shared_garden},
    world::shared_kubeconfig,
};

const LEDGER_FIXTURE: &str = "v1-ledger.json";
const RECORDING_FIXTURE: &str = "v1-recording.json";
const NAMESPACE: &str = "specimens-terminal";
const PRINTED: [&str; 2] = ["$ echo héllo", "héllo"];

/// The accounts that the specimen's record names.
async fn project(garden: Plane) -> Project {
    garden.post("/api/v1/namespaces", json!({ "metadata": { "name": NAMESPACE } })).await;
    let project = Project { garden, name: NAMESPACE.into() };
    project.add_account("host").await;
    project.add_account("target").await;
    project
}

#[tokio::test]
async fn a_record_whose_terminal_is_gone_has_its_objects_removed_and_is_watched_for_more() {
    let project = project(shared_garden().await).await;
    let mut objects = read_objects(LEDGER_FIXTURE);
    let mut map = objects.pop().unwrap();
    let record: Value = serde_json::from_str(map["data"]["record.json"].as_str().unwrap()).unwrap();
    let id = record["spec"]["identifier"].as_str().unwrap();
    for mut object in objects {
        object["metadata"]["uid"].take();
        project.apply(&object.to_string()).await;
    }
    assert_has(&project.made_for(id).await.join("\n"), "RoleBinding term-access-ID");

    map["metadata"]["namespace"].take();
    let name = project.post(LEDGER, map).await["metadata"]["name"].take();
    // The end of any Terminal starts a sweep.
    project.open(json!({})).await.close().await;
    project.until_nothing_made_for(id).await;
    let is_watched = |it: &Value| it["metadata"]["labels"]["nigari.dev/terminal-watch"] == "2";
    project.until(&format!("{LEDGER}/{}", name.as_str().unwrap()), "is watched", is_watched).await;
}

#[tokio::test]
async fn a_recording_is_listed_and_replayed() {
    // No Terminal manager runs there, which would delete the recording once it has expired.
    let kubeconfig = shared_kubeconfig().await;
    for object in &read_objects(RECORDING_FIXTURE) {
        restore(kubeconfig, object).await;
    }
    let terminal = async |line: &str| {
        let mut cli = command(NIGARI);
        cli.env("KUBECONFIG", kubeconfig).args(["terminal", "-n", NAMESPACE]);
        attempt(cli.args(line.split(' ')), "").await.unwrap()
    };
    assert_has(&terminal("recordings").await, "specimen-");
    assert_eq!(Vec::from_iter(terminal("replay specimen").await.lines()), PRINTED);
    let mut verify = command(NIGARI);
    verify.env("KUBECONFIG", kubeconfig).args([
        "recordings",
        "verify",
        "-n",
        NAMESPACE,
        "specimen",
    ]);
    assert_has(&attempt(&mut verify, "").await.unwrap(), "unsigned");
}

/// Puts the pod on a node whose kubelet is a stand-in. It serves [`PRINTED`] as the container's log.
async fn give_a_log(plane: &Plane, pod: &str) {
    let (listener, now) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Timestamp::now());
    let status = json!({
        "addresses": [{ "type": "InternalIP", "address": "127.0.0.1" }],
        "daemonEndpoints": { "kubeletEndpoint": { "Port": listener.local_addr().unwrap().port() } },
    });
    let log = String::from_iter(PRINTED.map(|line| format!("{now} {line}\r\n")));
    let logs = move |uri: Uri| async move {
        match uri.query().is_some_and(|query| query.contains("previous=true")) {
            true => Err(StatusCode::BAD_REQUEST),
            false => Ok(log),
        }
    };
    let authority = Authority::generate(now).unwrap();
    let leaf = authority.issue_server(&["localhost"], now, Duration::from_hours(1)).unwrap();
    tokio::spawn(https::serve(listener, leaf.certificate, leaf.key, Router::new().fallback(logs)));

    plane.post("/api/v1/nodes", json!({ "metadata": { "name": "node" }, "status": status })).await;
    let metadata = json!({ "name": pod.rsplit('/').next() });
    let binding = json!({ "metadata": metadata, "target": { "name": "node" } });
    plane.post(&format!("{pod}/binding"), binding).await;
}

#[tokio::test]
#[ignore = "needs an earlier binary: cargo xtask specimens PATH"]
async fn the_earlier_binary_opens_and_records_a_terminal() {
    let (plane, mut world) = earlier_world("terminal").await;
    apply_crds(&world, "--terminals").await;
    world.scratch.write("terminals.yaml", "recording: {enabled: true}");
    let config = world.scratch.path("terminals.yaml");
    let flags = "--controllers=terraform,terminal --webhook-addr=127.0.0.1:0 --config-file";
    world.start_manager(&format!("{flags} {}", config.display())).await;

    let project = project(Plane::at(plane.kubeconfig()).await).await;
    let mut manifest = project.manifest(json!({}));
    manifest["metadata"] = json!({ "name": "specimen" });
    eventually("the webhooks are called", async || {
        project.rehearse(&project, &manifest).await.ok()?["spec"].get("identifier").cloned()
    })
    .await;
    let shell = project.submit(&project, manifest).await;
    shell.until_state("Succeeded").await;
    give_a_log(&project, &shell.on_host("pods/term-")).await;
    let parts = format!("/apis/nigari.dev/v1alpha1/namespaces/{NAMESPACE}/recordingparts");
    let is_whole = |list: &Value| list["items"][0]["spec"]["linesAtUntil"] == PRINTED.len();
    project.until(&parts, "has both lines", is_whole).await;
    world.kill_manager().await;

    let listed = async |what: &str| listed(plane.kubeconfig(), what).await;
    write_objects(RECORDING_FIXTURE, listed("recordings,recordingparts").await);
    // Its Secrets hold tokens, and its pod could not be deleted without its node.
    let made = "serviceaccounts,roles,rolebindings -l terminal.dashboard.gardener.cloud/identifier";
    let record = listed("configmaps -l nigari.dev/terminal-record=1").await;
    assert_eq!(record.len(), 1);
    write_objects(LEDGER_FIXTURE, [listed(made).await, record].concat());
}
