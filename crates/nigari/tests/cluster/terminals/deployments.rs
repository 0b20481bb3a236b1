//! The virtual-garden form, and the kustomize overlays.

use nigari_tools::control_plane::ControlPlane;
use serde_json::json;

use super::{relay::Relay, shells::until_admitting};
use crate::{
    site::Site,
    support::{NIGARI, assert_has, attempt, command, kubectl, plane::Plane, tools},
};

const NODE_PORT: u16 = 30443;
const HOOKS: &str = "mutatingwebhookconfigurations,validatingwebhookconfigurations";

/// An overlay's manifests, with the testbed's images.
async fn overlay(site: &Site, name: &str) -> String {
    let line = format!("kustomize {}/../../deploy/terminals/{name}", env!("CARGO_MANIFEST_DIR"));
    let manifests = kubectl(&site.env.kubeconfig, &line, "").await.unwrap();
    manifests
        .replace(concat!("nigari:", env!("CARGO_PKG_VERSION")), &site.env.manager_image)
        .replace(concat!("nigari-shell:", env!("CARGO_PKG_VERSION")), &site.env.shell_image)
}

async fn remove(cluster: &Plane, manifests: &str) {
    let documents = manifests.split("---\n").filter(|it| !it.contains("\nkind: Namespace\n"));
    kubectl(&cluster.kubeconfig, "delete -f -", &documents.collect::<Vec<_>>().join("---\n"))
        .await
        .unwrap();
}

/// The Terminal is in the garden, and its shell runs on the testbed's cluster.
async fn open_from(garden: &Plane, site: &Site) -> String {
    until_admitting(garden).await;
    let mut open = command(NIGARI);
    open.env("KUBECONFIG", &garden.kubeconfig).args(["terminal", "open", "-n", "default"]);
    open.args([
        "--host=secret:testbed",
        "--image",
        &site.env.shell_image,
        "--",
        "k",
        "get",
        "services",
    ]);
    attempt(&mut open, "").await.unwrap()
}

#[tokio::test]
async fn the_manager_runs_in_one_cluster_for_the_terminals_of_another() {
    let site = Site::empty().await;
    let runtime = Plane::at(&site.env.kubeconfig).await;
    let dir = tempfile::tempdir().unwrap();
    let plane = ControlPlane::start(dir.path(), &tools().await, &|_| ()).await.unwrap();
    let garden = Plane::at(plane.kubeconfig()).await;
    let relay = Relay::to(&garden, site.env.host_ip).await;
    runtime.kubectl(&format!("delete {HOOKS} -l app.kubernetes.io/name=terminal")).await;
    let switches = ["Host", "Target"]
        .map(|side| format!("terminals.config.honourKubeconfigSecretRef{side}Cluster=true"))
        .join(" ");
    let install = async |cluster: &Plane, values: &str| {
        let mut install = command(NIGARI);
        install.env("KUBECONFIG", &cluster.kubeconfig).args(["install", "--terminals"]);
        attempt(install.args(site.values(&format!("{switches} {values}"), &[])), "").await.unwrap();
    };
    let connect = async || {
        let mut file =
            garden.kubeconfig_for(&garden.token("terminal-system", "nigari-terminals").await).await;
        file["clusters"][0]["cluster"]["server"] = format!("https://{}", relay.address).into();
        file["clusters"][0]["cluster"]["tls-server-name"] = "localhost".into();
        let metadata = json!({ "name": "garden-kubeconfig", "namespace": "terminal-system" });
        let data = json!({ "kubeconfig": file.to_string() });
        runtime.apply(&json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data }).to_string()).await;
    };

    // This garden is outside the cluster, so it reaches the webhooks by a node's port.
    runtime.apply("apiVersion: v1\nkind: Namespace\nmetadata: {name: terminal-system}").await;
    runtime
        .apply(&format!(
            "apiVersion: v1\nkind: Service\nmetadata: {{name: outside, namespace: terminal-system}}\n\
             spec: {{type: NodePort, selector: {{app.kubernetes.io/component: terminals}}, \
             ports: [{{port: 9443, nodePort: {NODE_PORT}}}]}}"
        ))
        .await;
    let node =
        runtime.kubectl("get nodes -o jsonpath={.items[0].status.addresses[0].address}").await;
    let url = format!("https://{node}:{NODE_PORT}");
    let mut testbed: serde_json::Value =
        serde_json::from_str(&runtime.kubectl("config view --raw -o json").await).unwrap();
    testbed["clusters"][0]["cluster"]["server"] = format!("https://{node}:6443").into();
    let secret = json!({ "metadata": { "name": "testbed" }, "stringData": { "kubeconfig": testbed.to_string() } });
    garden.post("/api/v1/namespaces/default/secrets", secret).await;

    install(&garden, "terminals.deployment=garden").await;
    connect().await;
    install(
        &runtime,
        &format!("terraform.enabled=false terminals.deployment=runtime terminals.webhookURL={url}"),
    )
    .await;
    assert_has(&open_from(&garden, &site).await, "kubernetes");
    let hooks = format!("get {HOOKS} -o jsonpath={{..clientConfig.url}}{{..uid}}");
    let registered = garden.kubectl(&hooks).await;
    assert_has(
        &registered,
        &format!("{url}/mutate-terminal {url}/admit-access {url}/validate-terminal"),
    );
    assert_eq!(runtime.kubectl(&hooks).await, "");
    for cluster in [&runtime, &garden] {
        attempt(command(NIGARI).arg("uninstall").env("KUBECONFIG", &cluster.kubeconfig), "")
            .await
            .unwrap();
    }
    garden.kubectl("delete leases --all -n terminal-system").await;

    garden.apply(&overlay(&site, "virtual-garden/garden").await).await;
    connect().await;
    let manifests = overlay(&site, "virtual-garden/runtime").await;
    let manifests = manifests.replace("https://nigari-terminals.terminal-system.svc", &url);
    runtime.apply(&manifests).await;
    runtime.kubectl("rollout status deployment/nigari-terminals -n terminal-system").await;
    until_admitting(&garden).await;
    assert_eq!(garden.kubectl(&hooks).await, registered, "they are updated in place");
    remove(&runtime, &manifests).await;
    runtime.kubectl("delete service/outside -n terminal-system").await;

    let manifests = overlay(&site, "single-cluster").await;
    runtime.apply(&manifests).await;
    runtime.kubectl("rollout status deployment/nigari-terminals -n terminal-system").await;
    until_admitting(&runtime).await;
    let listed =
        attempt(command(NIGARI).args(["terminal", "open", "--", "k", "get", "services"]), "").await;
    assert_has(&listed.unwrap(), "kubernetes");
    remove(&runtime, &manifests).await;
}
