//! `nigari cluster port-forward`.

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use super::bench::Bench;
use crate::support::{assert_has, eventually};

/// For a cluster on which Nigari is installed.
pub async fn survives_its_pod(bench: &Bench) {
    let cluster = bench.cluster().await;
    cluster.kubectl("expose deployment nigari-manager -n flux-system --name health --port 80 --target-port healthz").await;
    assert_has(
        &bench.attempt("nigari cluster port-forward -n flux-system health 81").await.unwrap_err(),
        "it has 80",
    );
    let mut forward =
        bench.command("nigari cluster port-forward -n flux-system svc/health :80").spawn().unwrap();
    let line = BufReader::new(forward.stdout.take().unwrap()).lines().next_line().await.unwrap();
    let Some(line) = line else {
        let mut complaint = String::new();
        forward.stderr.take().unwrap().read_to_string(&mut complaint).await.unwrap();
        panic!("{complaint}")
    };
    let url = format!("http://{}/healthz", line.split(' ').nth(1).unwrap());
    let get = async || {
        reqwest::Client::builder()
            .no_proxy()
            .build()
            .unwrap()
            .get(&url)
            .send()
            .await
            .unwrap()
            .text()
            .await
            .unwrap()
    };
    assert_eq!(get().await, "ok\n");
    cluster.kubectl("scale deployment nigari-manager -n flux-system --replicas 0").await;
    eventually("the pod is gone", async || {
        cluster
            .kubectl("get pods -n flux-system -l app.kubernetes.io/component=manager -o name")
            .await
            .is_empty()
            .then_some(())
    })
    .await;
    let (answer, _) = tokio::join!(
        get(),
        cluster.kubectl("scale deployment nigari-manager -n flux-system --replicas 1")
    );
    assert_eq!(answer, "ok\n");
}
