//! The module as it comes.

use serde_json::json;

use super::{bench::Bench, registry};
use crate::support::{assert_has, eventually, output};

#[tokio::test]
async fn the_default_cluster_shares_files_trusts_its_registry_and_is_wiped_on_destroy() {
    let bench = Bench::new("").await;
    let init = output(&mut bench.command("nigari cluster init"), "").await;
    assert!(init.status.success(), "{}", String::from_utf8_lossy(&init.stderr));
    assert_has(&String::from_utf8_lossy(&init.stdout), "tofu -chdir=infra/tofu apply\n");
    let lock = include_str!("../../../../../infra/tofu/.terraform.lock.hcl");
    assert_eq!(bench.read("infra/tofu/.terraform.lock.hcl"), lock);
    assert_eq!(bench.containers().await, "");

    let applied = bench.tofu("apply").await;
    assert!(!applied.contains("Warning") && !applied.contains("PRIVATE KEY"), "{applied}");
    assert_has(&applied, "phase_ready = \"The cluster is ready");
    let cluster = bench.cluster().await;
    let columns = r#"{range .items[*]}{.metadata.labels.nigari\.dev/role}={.status.conditions[?(@.type=="Ready")].status},{end}"#;
    let mut kubectl = bench.command("kubectl --kubeconfig infra/tofu/kubeconfig get nodes -o");
    let nodes =
        crate::support::attempt(kubectl.arg(format!("jsonpath={columns}")), "").await.unwrap();
    assert_eq!(nodes, "control-plane=True,gitlab=True,gitlab=True,gitlab=True,runner=True,");
    assert_has(&bench.tofu("plan -detailed-exitcode").await, "No changes");
    let status = bench.status().await;
    assert_eq!([&status["condition"], &status["domain"]], ["Ready", "local.example.net"]);
    assert_eq!(status["preserveStatefulData"], false);

    bench.write("outside/precious", "kept");
    let script = format!(
        "cd /var/local/shared; mkdir -m 700 private; echo hello >private/file; chown -R 999 private; ln -s {} link",
        bench.path("outside").display()
    );
    bench.on_node("worker", &script).await;
    assert_eq!(bench.on_node("worker4", "cat /var/local/shared/private/file").await, "hello\n");
    bench.provision("worker2", "setup").await;
    assert_eq!(bench.shared(), ["link", "private", "pvc"]);
    assert_eq!(bench.on_node("worker", "stat -c %a /var/local/shared/pvc").await, "777\n");
    bench.provision("worker3", "teardown").await;
    assert_eq!(bench.shared(), ["link", "private"]);

    // The certificate fits both names, but the nodes trust it only for the first.
    for (host, reason, part) in
        [("registry", "Pulled", "Successfully"), ("other", "Failed", "x509")]
    {
        let name = format!("{host}.local.example.net");
        registry::serve(&bench, "worker4", &name).await;
        let spec = json!({ "nodeSelector": { "nigari.dev/role": "runner" }, "containers": [{ "name": "a", "image": format!("{name}/empty:1") }] });
        cluster
            .post(
                "/api/v1/namespaces/default/pods",
                json!({ "metadata": { "name": host }, "spec": spec }),
            )
            .await;
        let events =
            format!("get events --field-selector involvedObject.name={host},reason={reason}");
        eventually(&events, async || cluster.kubectl(&events).await.contains(part).then_some(()))
            .await;
    }

    let shared = bench.path("infra/data/shared").display().to_string();
    assert_has(
        &bench.attempt("nigari cluster destroy --preserve-data").await.unwrap_err(),
        "the state says to wipe",
    );
    let advice = bench.run("nigari cluster destroy").await;
    assert_has(&advice, &format!("everything in {shared}:\n    link\n    private\n"));
    assert_has(&advice, "tofu -chdir=infra/tofu destroy\n");
    assert!(
        !bench.tofu("plan -destroy -var preserve_stateful_data=true").await.contains("This wipes")
    );
    let destroyed = bench.tofu("destroy").await;
    assert_has(&destroyed, &format!("This wipes {shared}"));
    assert!(!destroyed.contains("PRIVATE KEY") && !destroyed.contains("client-key-data"));
    bench.assert_destroyed().await;
    assert_eq!((bench.shared(), bench.read("outside/precious")), (vec![], "kept".into()));
}
