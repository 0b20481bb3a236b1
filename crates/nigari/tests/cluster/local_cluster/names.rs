//! Reaching a Service by its name.

use serde_json::{Value, json};

use super::bench::Bench;

/// Answers every request with its pod's name.
const SERVER: &str = r#"
    my $listener = IO::Socket::IP->new(LocalHost => $ENV{ANY}, LocalPort => 8080, V6Only => 0, Listen => 9);
    while (my $peer = $listener->accept) {
        while (<$peer>) { last if /^\r$/ }
        print $peer "HTTP/1.0 200 OK\r\n\r\n$ENV{HOSTNAME}";
    }"#;

/// A pod on the worker asks a pod on the control plane, over each of these IP versions.
pub async fn a_service_answers_across_nodes(bench: &Bench, versions: &[u8]) {
    let (cluster, namespace) = (bench.cluster().await, "/api/v1/namespaces/default");
    let account = format!("{namespace}/serviceaccounts/default");
    cluster.until(&account, "exists", Value::is_object).await;
    let start = async |name: &str, node: &str, command: &[&str]| {
        let container =
            json!({ "name": name, "image": bench.env.foreign_image, "command": command });
        let node = format!("{}-{node}", bench.name);
        let spec = json!({ "nodeName": node, "restartPolicy": "Never", "containers": [container] });
        let pod = json!({ "metadata": { "name": name, "labels": { "app": name } }, "spec": spec });
        cluster.post(&format!("{namespace}/pods"), pod).await;
    };

    let any = if versions.contains(&6) { "ANY=::" } else { "ANY=0.0.0.0" };
    start("server", "control-plane", &["env", any, "perl", "-MIO::Socket::IP", "-e", SERVER]).await;
    let ports = json!([{ "port": 80, "targetPort": 8080 }]);
    let spec = json!({ "selector": { "app": "server" }, "ports": ports, "ipFamilyPolicy": "PreferDualStack" });
    let service = json!({ "metadata": { "name": "greeter" }, "spec": spec });
    cluster.post(&format!("{namespace}/services"), service).await;

    // DNS, the server and the Service's rules all come up in their own time.
    let ask = |version| {
        format!("until curl -{version} -fs -m 2 greeter.default.svc; do sleep 0.2; done;")
    };
    start("client", "worker", &["sh", "-c", &String::from_iter(versions.iter().map(ask))]).await;
    let client = format!("{namespace}/pods/client");
    cluster.until(&client, "has its answers", |it| it["status"]["phase"] == "Succeeded").await;
    assert_eq!(cluster.kubectl("logs client").await, "server".repeat(versions.len()));
}
