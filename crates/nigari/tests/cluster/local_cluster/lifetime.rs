//! One directory of data, through everything that can happen to its cluster.

use nigari_testbed::NODE_IMAGE;
use serde_json::json;

use super::{
    bench::{Bench, shapes},
    names,
};
use crate::support::{assert_has, attempt, manual::Reader};

const PRESERVE: &str = "preserve_stateful_data = true\n";

#[tokio::test]
async fn data_outlives_adoption_mending_and_a_change_of_mode() {
    let bench = Bench::new(&shapes(1)).await;
    bench.write("infra/data/shared/precious", "kept");
    let assert_kept = || assert_eq!(bench.read("infra/data/shared/precious"), "kept");
    let mut reader = bench.reader().await;
    reader.turn_to("cluster.md");
    reader.run("export PATH").await;
    adopt(&bench, &mut reader).await;
    assert_kept();
    limits_change_in_place(&bench).await;

    bench.set(&(shapes(1) + PRESERVE));
    assert_has(&bench.tofu("plan").await, "because kind_config cannot change in place");
    bench.run("docker rm --force NAME-worker").await;
    assert_eq!(bench.status().await["condition"], "Incomplete");
    let applied = bench.tofu("apply").await;
    assert!(applied.contains("a node is gone") && !applied.contains("This wipes"), "{applied}");
    assert_kept();
    let mounts = bench.run("docker inspect --format={{.Mounts}} NAME-worker").await;
    assert!(mounts.contains("rslave") && !mounts.contains("rshared"), "{mounts}");
    for _ in 0..2 {
        bench.provision("control-plane", "setup").await;
        bench.provision("control-plane", "teardown").await;
    }
    assert_eq!(bench.shared(), [".preserved-pvc", ".preserved-pvc-2", "precious"]);

    a_stopped_cluster_starts_again(&bench).await;
    names::a_service_answers_across_nodes(&bench, &[4]).await;

    assert_has(&bench.attempt("nigari cluster destroy").await.unwrap_err(), "Pass --preserve-data");
    assert_has(&bench.run("nigari cluster destroy --preserve-data").await, "It keeps");
    // The state decides, although the variable has been forgotten.
    bench.set(&shapes(1));
    bench.tofu("destroy").await;
    bench.assert_destroyed().await;

    reader.run("nigari cluster init").await;
    reader.answer("tofu -chdir=infra/tofu apply", "yes\n").await;
    reader.run("export KUBECONFIG").await;
    assert_has(&reader.improvise("kubectl get nodes").await, &bench.name);
    assert_eq!(bench.on_node("worker", "cat /var/local/shared/precious").await, "kept");
    names::a_service_answers_across_nodes(&bench, &[4]).await;

    // kind removes volumes too, which reaches the host's data unless the provider has seen to it.
    bench.run("kind delete cluster --name NAME --kubeconfig unused").await;
    assert_kept();
    let status = bench.status().await;
    assert_eq!(status["condition"], "Orphaned");
    assert_has(status["next"][0].as_str().unwrap(), "tofu -chdir=infra/tofu apply");
    bench.set(&shapes(0));
    bench.tofu("apply").await;
    assert_eq!(bench.status().await["condition"], "Ready");

    bench.tofu("destroy -var preserve_stateful_data=true").await;
    bench.assert_destroyed().await;
    assert_kept();
}

/// The manual's steps, from a cluster and a state as tehcyx/kind and a wipe resource leave them.
async fn adopt(bench: &Bench, reader: &mut Reader) {
    let shared = bench.path("infra/data/shared");
    let mount = json!([{ "hostPath": shared, "containerPath": "/var/local/shared", "propagation": "Bidirectional" }]);
    let nodes =
        ["control-plane", "worker"].map(|role| json!({ "role": role, "extraMounts": mount }));
    let config =
        json!({ "kind": "Cluster", "apiVersion": "kind.x-k8s.io/v1alpha4", "nodes": nodes });
    let mut create = bench.command(&format!("kind create cluster --name NAME --image {NODE_IMAGE} --kubeconfig old/kubeconfig --config -"));
    attempt(&mut create, &config.to_string()).await.unwrap();
    bench.write(
        "old/main.tf",
        "resource \"terraform_data\" \"wipe\" {\n  provisioner \"local-exec\" {\n    when = destroy\n    \
         command = \"rm -r ../infra/data/shared\"\n  }\n}\n",
    );
    bench.run("tofu -chdir=old apply -auto-approve").await;
    let mut state: serde_json::Value =
        serde_json::from_str(&bench.read("old/terraform.tfstate")).unwrap();
    state["resources"].as_array_mut().unwrap().push(json!({
        "mode": "managed", "type": "kind_cluster", "name": "main",
        "provider": "provider[\"registry.example/tehcyx/kind\"]",
        "instances": [{ "schema_version": 0, "attributes": { "id": "old", "name": bench.name, "completed": true } }],
    }));
    bench.write("old/terraform.tfstate", &state.to_string());
    assert_has(&bench.attempt("nigari cluster init old").await.unwrap_err(), "Adopting a cluster");
    let before = bench.containers().await;

    reader.with("OLD", "old").run("mv").await;
    reader.run("nigari cluster init").await;
    reader.with("$EDITOR", "cat").run("$EDITOR").await;
    assert_eq!(bench.status().await["condition"], "Untracked");
    assert_has(&bench.try_tofu("plan").await.unwrap_err(), "was not made by this module");
    reader.with("cicd", &bench.name).with("DATA_ROOT", "infra/data").run("echo").await;
    assert_has(&bench.try_tofu("apply").await.unwrap_err(), "exists and is not in this state");
    reader.with("cicd", &bench.name).run("tofu -chdir=infra/tofu import").await;
    let applied = reader.answer("tofu -chdir=infra/tofu apply", "yes\n").await;
    assert!(!applied.contains("This replaces"), "{applied}");
    assert_has(&bench.tofu("plan -detailed-exitcode").await, "No changes");
    bench.run("tofu -chdir=old destroy -auto-approve").await;
    assert_eq!(bench.containers().await, before);
}

async fn limits_change_in_place(bench: &Bench) {
    let (before, cluster) = (bench.containers().await, bench.cluster().await);
    let limits =
        "docker inspect --format={{.HostConfig.Memory}},{{.HostConfig.NanoCpus}} NAME-worker";
    let node = format!("/api/v1/nodes/{}-worker", bench.name);
    assert_eq!(bench.run(limits).await, "0,0\n");
    bench.set(&(shapes(1) + "enforce_node_shapes = true"));
    bench.tofu("apply").await;
    assert_eq!(bench.run(limits).await, "2147483648,1500000000\n");
    let fits = json!(["1500m", "2Gi"]);
    let allocatable = |it: &serde_json::Value| {
        json!([it["status"]["allocatable"]["cpu"], it["status"]["allocatable"]["memory"]])
    };
    cluster.until(&node, "offers only its share", |it| allocatable(it) == fits).await;

    bench.run("docker update --cpus 1 NAME-worker").await;
    assert_has(
        &bench.try_tofu("plan -detailed-exitcode").await.unwrap_err(),
        "in_sync = false -> true",
    );
    bench.set(&shapes(1));
    bench.tofu("apply").await;
    cluster
        .until(&node, "offers all again", |it| {
            it["status"]["allocatable"]["cpu"] == it["status"]["capacity"]["cpu"]
        })
        .await;
    assert_eq!(bench.containers().await, before);
}

async fn a_stopped_cluster_starts_again(bench: &Bench) {
    let before = bench.containers().await;
    let refusal = attempt(bench.cut_off(&mut bench.tofu_command("plan")), "").await.unwrap_err();
    assert_has(&refusal, "cannot tell what exists");

    bench.run("docker kill NAME-control-plane").await;
    assert_eq!(bench.status().await["condition"], "Stopped");
    bench.tofu("apply").await;
    assert_eq!(
        (bench.status().await["condition"].take(), bench.containers().await),
        (json!("Ready"), before)
    );
}
