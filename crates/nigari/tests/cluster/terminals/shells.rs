//! `nigari terminal`, on a cluster that has nothing but the chart.

use std::net::Ipv4Addr;

use rustix::process::Signal;
use serde_json::Value;

use super::relay::Relay;
use crate::{
    site::Site,
    support::{
        NIGARI, assert_has, attempt, command, eventually, kubectl, output, plane::Plane,
        screen::Screen,
    },
};

pub const TERMINALS: &str =
    "/apis/dashboard.gardener.cloud/v1alpha1/namespaces/terminals/terminals";

pub async fn only_terminal(cluster: &Plane) -> (String, String) {
    let list = cluster.get(TERMINALS).await;
    let [terminal] = list["items"].as_array().unwrap().as_slice() else { panic!("{list}") };
    let text = |pointer| terminal.pointer(pointer).unwrap().as_str().unwrap().to_owned();
    (text("/metadata/name"), text("/spec/identifier"))
}

/// Waits until the API server reaches the webhooks, which takes the Service's routes too.
pub async fn until_admitting(garden: &Plane) {
    let probe = r#"{"apiVersion": "dashboard.gardener.cloud/v1alpha1", "kind": "Terminal", "metadata": {"name": "probe"}}"#;
    eventually("the webhooks answer", async || {
        let answer = kubectl(&garden.kubeconfig, "create --dry-run=server -f -", probe).await;
        answer.err().filter(|denial| denial.contains("Required value: set this field"))
    })
    .await;
}

#[tokio::test]
async fn a_shell_has_exactly_its_rights_and_lasts_as_long_as_its_heartbeats() {
    let values =
        "terminals.enabled=true terminals.config.controllers.terminalHeartbeat.timeToLive=12s";
    let site = Site::installed(values).await;
    let cluster = Plane::at(&site.env.kubeconfig).await;
    until_admitting(&cluster).await;
    let relay = Relay::to(&cluster, Ipv4Addr::LOCALHOST.into()).await;
    let here = &site.name;
    cluster.kubectl(&format!("create configmap visible -n {here}")).await;

    let mut screen =
        Screen::run(&format!("open -t {here} --heartbeat 1s --keep --server {}", relay.address));
    screen.until(&format!("127.0.0.1/{here}")).await;
    assert!(screen.is_raw());
    assert_has(&screen.ask("kubectl get pods").await, &format!("No resources found in {here}"));
    assert_has(&screen.ask("k get configmaps").await, "visible");
    for refused in ["get secrets", "get pods -n kube-system", "delete configmap visible"] {
        assert_has(&screen.ask(&format!("k {refused}")).await, "Forbidden");
    }
    screen.resize(33, 111);
    screen.ask("until [[ $(stty size) == '33 111' ]]; do sleep 0.1; done").await;
    screen.press("echo began-$((1 + 1)); sleep 1000\r");
    screen.until("began-2").await;
    screen.press("\x03");
    screen.until("^C").await;
    screen.ask("kept=yes").await;
    relay.cut();
    screen.until("Reconnected").await;
    assert_has(&screen.ask("echo is-$kept").await, "is-yes");

    let (name, id) = only_terminal(&cluster).await;
    let exec = format!("exec -n terminals term-{id} -c terminal --");
    assert_has(&cluster.kubectl(&format!("{exec} k get configmaps")).await, "visible");
    let inside =
        cluster.with_token(&cluster.kubectl(&format!("{exec} cat /mnt/.auth/token")).await);
    assert!(inside.may(&format!("list pods {here}")).await);
    screen.paste_a_megabyte().await;
    screen.until("127.0.0.1").await;
    screen.press("\r~.");
    assert_eq!((screen.exit_code().await, screen.is_raw()), (Some(0), false));

    let mut screen = Screen::run(&format!("attach {name} --heartbeat 1s"));
    screen.until("Type exit").await;
    eventually("it is attached", async || screen.is_raw().then_some(())).await;
    assert_has(&screen.ask("echo is-$kept").await, "is-yes");
    screen.signal(Signal::KILL);
    cluster.until_gone(&format!("{TERMINALS}/{name}")).await;
    cluster.until_nothing_made_for(&id).await;
    let is_refused = async || {
        inside.send("GET", "/version", &Value::Null).await.err().filter(|it| it.code == 401)
    };
    eventually("the token is refused", is_refused).await;

    for (signal, code) in [(None, 7), (Some(Signal::TERM), 130)] {
        let mut screen = Screen::run("open --heartbeat 1s");
        screen.until("kind-nigari-testbed/default").await;
        match signal {
            Some(signal) => screen.signal(signal),
            None => screen.press("exit 7\r"),
        }
        assert_eq!((screen.exit_code().await, screen.is_raw()), (Some(code), false));
        assert!(!screen.text().contains("The connection dropped"));
        assert_eq!(cluster.get(TERMINALS).await["items"], serde_json::json!([]));
    }

    let open = |line: &str| {
        let mut nigari = command(NIGARI);
        nigari.args(["terminal", "open", "--heartbeat=1s"]).args(line.split(' '));
        nigari
    };
    let piped = output(open("-- bash -c").arg("tr a-z A-Z; exit 3"), "quiet").await;
    assert_eq!((piped.status.code(), piped.stdout), (Some(3), b"QUIET".into()));

    // On a terminal, a command is recorded as a shell is.
    let mut screen = Screen::run("open --heartbeat 1s -- bash");
    screen.until("kind-nigari-testbed/default").await;
    screen.press("echo inner-$((1 + 1)); exit 5\r");
    assert_eq!(screen.exit_code().await, Some(5));
    eventually("it is in a recording", async || {
        attempt(command(NIGARI).args(["recordings", "list", "--text=inner-2"]), "")
            .await
            .unwrap()
            .contains("inner-2")
            .then_some(())
    })
    .await;

    let scratch = tempfile::tempdir().unwrap();
    for (example, group, answer) in [
        ("control-plane", "control-plane-operators", "no"),
        ("cluster", "cluster-operators", "yes"),
    ] {
        let read = |suffix| {
            let path = format!(
                "{}/../../examples/terminals/{example}{suffix}",
                env!("CARGO_MANIFEST_DIR")
            );
            let image = concat!("nigari-shell:", env!("CARGO_PKG_VERSION"));
            std::fs::read_to_string(path).unwrap().replace(image, &site.env.shell_image)
        };
        cluster.apply(&read("-setup.yaml")).await;
        let file = scratch.path().join(example);
        std::fs::write(&file, read(".yaml")).unwrap();
        let mut open =
            open(&format!("-f {} --as ann --as-group {group} -- bash -c", file.display()));
        let asked =
            attempt(open.arg("k auth can-i create pods; k auth can-i list nodes; true"), "").await;
        assert_eq!(asked.unwrap(), format!("yes\n{answer}\n"));
    }
    attempt(command(NIGARI).arg("uninstall"), "").await.unwrap();
}
