//! One namespace cannot reach another's runs.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use nigari_pki::{Authority, Identity, RunnerNames};
use nigari_protocol::client::Client;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    time::timeout,
};

use crate::{
    site::{Site, held},
    support::{
        LIMIT, assert_has, command, eventually,
        flux::source_ref,
        kubectl,
        space::{Space, ready},
        tools,
    },
};

/// Calls the site's runner `app` through a port forward.
async fn describe_as(
    site: &Site,
    identity: &Identity,
) -> Result<(), nigari_protocol::client::Error> {
    let mut forward = command(tools().await.path("kubectl").unwrap());
    let mut forward = forward
        .args(["--namespace", &site.name, "port-forward", "app-tf-runner", ":30000"])
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(forward.stdout.take().unwrap()).lines();
    let announced = timeout(LIMIT, lines.next_line()).await.unwrap().unwrap().unwrap();
    let address: SocketAddr = announced.split(' ').nth(2).unwrap().parse().unwrap();
    let name =
        RunnerNames { namespace: &site.name, domain: &site.env.cluster_domain }.by_hostname("app");
    Client::connect(address, &name, Arc::new(identity.client_config().unwrap()))
        .await?
        .describe()
        .await
        .map(drop)
}

#[tokio::test]
async fn one_namespaces_certificate_and_account_open_nothing_of_anothers() {
    let site = Site::empty().await;
    let neighbour = Space::create(site.client.clone()).await;
    site.install("", &[&neighbour.name]).await;
    site.publish(&neighbour).await;
    let app = site.app("app", held()).await;
    neighbour
        .stack("app", source_ref("GitRepository", "infra"), json!({ "approvePlan": "auto" }))
        .await
        .until_ready()
        .await;
    site.until_applying("app").await;

    let theirs = neighbour.secret("terraform-runner.tls").await.unwrap();
    assert_eq!(theirs.keys().collect::<Vec<_>>(), ["ca.crt", "tls.crt", "tls.key"]);
    let [authority, certificate, key] =
        ["ca.crt", "tls.crt", "tls.key"].map(|name| theirs[name].clone());
    assert!(describe_as(&site, &Identity { authority, certificate, key }).await.is_err());
    let refused = async || {
        site.kubectl("logs app-tf-runner")
            .await
            .ok()
            .filter(|log| log.contains("extended key usage"))
    };
    eventually("the runner has said why it refused", refused).await;

    let trust = Space { name: "nigari-trust".into(), ..neighbour.clone() };
    let keys = trust.secret("nigari-authority").await.unwrap();
    let authority = Authority::load(&keys["ca.crt"], &keys["ca.key"]).unwrap();
    describe_as(
        &site,
        &authority.issue_manager(Timestamp::now(), Duration::from_hours(1)).unwrap(),
    )
    .await
    .unwrap();

    let account = format!("--as system:serviceaccount:{}:tf-runner", neighbour.name);
    let as_neighbour = async |namespace: &str, line: &str| {
        kubectl(&site.env.kubeconfig, &format!("{account} --namespace {namespace} {line}"), "")
            .await
    };
    as_neighbour(&neighbour.name, "get secret tfstate-default-app").await.unwrap();
    for (namespace, line) in [
        (site.name.as_str(), "get secret tfstate-default-app"),
        (&site.name, "get secret terraform-runner.tls"),
        (&site.name, "exec app-tf-runner -- true"),
        ("nigari-trust", "get secret nigari-authority"),
    ] {
        assert_has(&as_neighbour(namespace, line).await.unwrap_err(), "Forbidden");
    }

    let intruder = trust.stack("app", source_ref("GitRepository", "infra"), json!({})).await;
    assert_has(&intruder.until_stalled("AccessDenied").await, "holds the certificate authority");
    site.let_finish("app").await;
    assert_eq!(ready(&app.until_ready().await).reason, "TerraformAppliedSucceed");
}
