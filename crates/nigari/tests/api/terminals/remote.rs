//! Terminals whose host or target is another cluster.

use nigari_tools::control_plane::ControlPlane;
use serde_json::{Value, json};
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    time::timeout,
};

use super::{
    garden::{Project, Shell, binding, control_plane, decoded, home, shared_shoot},
    gardener::STORE,
};
use crate::support::{LIMIT, assert_has, eventually, plane::Plane, tools};

async fn hibernate(project: &Project, shoot: &str, sleeps: bool) {
    let path = format!("{STORE}/namespaces/{}/shoots/{shoot}", project.name);
    project.patch(&path, json!({ "status": { "hibernated": sleeps } })).await;
}

pub async fn add_secret(project: &Project, kubeconfig: &str) -> Value {
    let secret =
        json!({ "metadata": { "generateName": "far-" }, "stringData": { "value": kubeconfig } });
    let name = project.post(&project.core("secrets"), secret).await["metadata"]["name"].take();
    let reference = json!({ "name": name, "namespace": project.name, "key": "value" });
    json!({ "serviceAccountRef": null, "kubeconfigSecretRef": reference })
}

async fn pass_on(mut near: TcpStream, server: String) {
    let mut far = TcpStream::connect(server).await.unwrap();
    let _ = copy_bidirectional(&mut near, &mut far).await;
}

async fn remove_by_force(shell: &Shell) {
    shell.user.patch(&shell.path, json!({ "metadata": { "finalizers": null } })).await;
    shell.close().await;
}

#[tokio::test]
async fn objects_land_on_their_side_and_access_is_revoked_although_the_host_is_down() {
    let (project, target, plane) =
        tokio::join!(Project::shared(), shared_shoot(), control_plane("host"));
    let host = Plane::at(plane.kubeconfig()).await;
    let by_secret =
        add_secret(&project, &std::fs::read_to_string(plane.kubeconfig()).unwrap()).await;
    let shell = project
        .open(json!({
            "host": { "credentials": by_secret, "namespace": "default" },
            "target": {
                "credentials": project.add_shoot("work", &target).await,
                "temporaryNamespace": true,
                "authorization": { "roleBindings": [binding("ClusterRoleBinding", "cluster-admin")] },
            },
        }))
        .await;
    let on_target =
        ["ClusterRoleBinding term-access-ID", "Namespace term-ID", "ServiceAccount term-access-ID"];
    assert_eq!(target.made_for(&shell.id).await, on_target);
    assert_eq!(host.made_for(&shell.id).await.len(), 6);
    assert_eq!(project.made_for(&shell.id).await, [""; 0]);
    let file =
        decoded(&host.get(&shell.on_host("secrets/term-kubeconfig-")).await["data"]["kubeconfig"]);
    assert_has(&file, target.config.cluster_url.to_string().trim_end_matches('/'));
    let inside = target.with_token(&shell.token(&host).await);
    eventually("the shell administers", async || inside.may("delete nodes").await.then_some(()))
        .await;

    plane.stop().await.unwrap();
    shell.until_ready_reason("PodUnknown").await;
    shell.close().await;
    project.until_event("DeleteError", "will be removed later: on the host").await;
    let is_refused = async || inside.send("GET", "/api/v1/nodes", &Value::Null).await.err();
    eventually("the token is refused", is_refused).await;
    target.until_nothing_made_for(&shell.id).await;
    let record = project.get(&shell.record).await["data"]["record.json"].take();
    assert_eq!(
        serde_json::from_str::<Value>(record.as_str().unwrap()).unwrap()["sides"],
        json!(["host"])
    );

    let plane =
        ControlPlane::start(&home("host").join("plane"), &tools().await, &|_| ()).await.unwrap();
    // Another test may have taken its port in the meantime.
    let secret = project
        .core(&format!("secrets/{}", by_secret["kubeconfigSecretRef"]["name"].as_str().unwrap()));
    project.patch(&secret, json!({ "stringData": { "value": std::fs::read_to_string(plane.kubeconfig()).unwrap() } })).await;
    Plane::at(plane.kubeconfig()).await.until_nothing_made_for(&shell.id).await;
    project.until_gone(&shell.record).await;
}

#[tokio::test]
async fn a_terminal_that_vanishes_while_its_objects_are_made_leaves_none() {
    let (project, other, target) =
        tokio::join!(Project::shared(), Project::shared(), shared_shoot());
    let witnesses = [other.open(json!({})).await, other.open(json!({})).await];
    let server = target.config.cluster_url.authority().unwrap().to_string();
    let relay = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let direct = std::fs::read_to_string(&target.kubeconfig).unwrap();
    let relayed = direct.replace(&server, &relay.local_addr().unwrap().to_string());
    let change = json!({ "target": {
        "credentials": add_secret(&project, &relayed).await,
        "namespace": "default",
        "authorization": { "roleBindings": [binding("ClusterRoleBinding", "cluster-admin")] },
    } });
    let shell = project.submit(&project, project.manifest(change)).await;

    // The pass stands still at its first request to the target. Every later one goes through.
    let (held, _) = timeout(LIMIT, relay.accept()).await.unwrap().unwrap();
    let behind = server.clone();
    tokio::spawn(async move {
        while let Ok((near, _)) = relay.accept().await {
            tokio::spawn(pass_on(near, behind.clone()));
        }
    });
    remove_by_force(&shell).await;
    // The sweep that takes the second of these begins when the one before it has ended.
    for witness in &witnesses {
        remove_by_force(witness).await;
        other.until_gone(&witness.record).await;
    }
    tokio::spawn(pass_on(held, server));

    eventually("the pass has ended", async || {
        let endings = [project.events("Reconciled").await, project.events("ReconcileError").await];
        endings.concat().pop()
    })
    .await;
    project.until_gone(&shell.record).await;
    assert_eq!(target.made_for(&shell.id).await, [""; 0]);
    assert_eq!(project.made_for(&shell.id).await, [""; 0]);
}

#[tokio::test]
async fn a_sleeping_shoot_is_waited_for_both_to_make_and_to_remove() {
    let (project, target) = tokio::join!(Project::shared(), shared_shoot());
    let credentials = project.add_shoot("sleepy", &target).await;
    hibernate(&project, "sleepy", true).await;
    let change = json!({ "target": { "credentials": credentials, "namespace": "default" } });
    let shell = project.submit(&project, project.manifest(change)).await;
    let status = shell.until_ready_reason("Hibernated").await;
    assert_eq!(
        [&status["lastOperation"]["state"], &status["lastError"]],
        [&json!("Processing"), &Value::Null]
    );
    project.until_event("Hibernated", "sleepy is hibernated").await;
    hibernate(&project, "sleepy", false).await;
    shell.until_state("Succeeded").await;

    hibernate(&project, "sleepy", true).await;
    project.delete(&shell.path).await;
    shell.until_ready_reason("Hibernated").await;
    assert_eq!(project.made_for(&shell.id).await, [""; 0]);
    assert_eq!(project.get(&shell.path).await["metadata"]["finalizers"], json!(["terminal"]));
    assert_eq!(target.made_for(&shell.id).await.len(), 2);
    hibernate(&project, "sleepy", false).await;
    shell.until_gone().await;
    assert_eq!(target.made_for(&shell.id).await, [""; 0]);
}

#[tokio::test]
async fn a_kubeconfig_that_runs_a_command_is_refused_and_nothing_runs() {
    let (project, target) = tokio::join!(Project::shared(), shared_shoot());
    let scratch = tempfile::tempdir().unwrap();
    let proof = scratch.path().join("ran");
    let mut file = target.kubeconfig_for("").await;
    let exec = json!({ "apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [proof] });
    file["users"][0]["user"] = json!({ "exec": exec });
    let change =
        json!({ "target": { "credentials": add_secret(&project, &file.to_string()).await } });
    let shell = project.submit(&project, project.manifest(change)).await;
    let failed = shell.until_state("Error").await;
    assert_has(failed["status"]["lastError"]["description"].as_str().unwrap(), "sets exec");
    shell.close().await;
    assert!(!proof.exists());
}
