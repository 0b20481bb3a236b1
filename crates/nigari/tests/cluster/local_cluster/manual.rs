//! The quick start, and then each page that needs a cluster, with its commands as it has them.

use serde_json::Value;

use super::{bench::Bench, forward};
use crate::{
    support::screen::Screen,
    support::{
        assert_has,
        browser::announced,
        eventually, git,
        manual::{Reader, between, checkout},
    },
};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[tokio::test]
async fn the_quick_start_and_the_pages_after_it() {
    let bench = Bench::new("").await;
    let mut reader = bench.reader().await;
    quick_start(&mut reader, &bench).await;
    forward::survives_its_pod(&bench).await;
    guards(&mut reader, &bench).await;
    terminals(&mut reader).await;
    console(&mut reader, &bench).await;
    installing(&mut reader, &bench).await;
    pull_requests(&mut reader, &bench).await;
    switching(&mut reader, &bench).await;

    let advice = reader.improvise("nigari cluster destroy").await;
    let line = advice.lines().find(|line| line.contains("tofu -chdir")).unwrap();
    reader.improvise(&format!("{line} -auto-approve")).await;
    bench.assert_destroyed().await;
}

/// The page's next `nigari terminal open`, once its prompt has shown this namespace.
async fn shell(reader: &mut Reader, start: &str, namespace: &str) -> Screen {
    let mut screen = Screen::of(reader.with("nigari", "setsid --ctty nigari").prepare(start));
    screen.until(&format!("/{namespace}")).await;
    screen
}

async fn leave(mut screen: Screen) {
    screen.press("exit 0\r");
    assert_eq!(screen.exit_code().await, Some(0));
}

async fn quick_start(reader: &mut Reader, bench: &Bench) {
    reader.turn_to("quickstart.md");
    reader.run("export PATH").await;
    assert_has(&reader.run("nigari cluster init").await, "  tofu -chdir=infra/tofu apply");
    reader.answer("tofu", "yes\n").await;
    reader.run("export KUBECONFIG").await;

    // The engine may be the developer's own, so the default names are given only on the node.
    let env = &bench.env;
    let images = [
        ("image", &env.manager_image, "nigari"),
        ("runner.image", &env.runner_image, "nigari-runner"),
        ("terminals.shells.image", &env.shell_image, "nigari-shell"),
    ];
    let values = images.map(|(key, image, _)| {
        let (repository, tag) = image.rsplit_once(':').unwrap();
        format!("--set={key}.repository={repository},{key}.tag={tag}")
    });
    reader.with("install", &format!("install {}", values.join(" "))).run("nigari install").await;
    for (_, image, name) in images {
        let names = format!("docker.io/library/{name}:{VERSION} example.com/team/{name}:{VERSION}");
        bench.on_node("control-plane", &format!("ctr -n k8s.io images tag {image} {names}")).await;
    }
    let mut screen = shell(reader, "nigari terminal open", "default").await;
    assert_has(&screen.ask("k get pods -A").await, "nigari-manager");
    leave(screen).await;

    let hello = std::fs::read_to_string(checkout().join("examples/hello/main.tf")).unwrap();
    bench.write("fork/examples/hello/main.tf", &hello);
    git::commit_all(&bench.path("fork")).await;
    let fork = git::serve(bench.path("fork"), env.host_ip, None).await;
    reader.with("https://example.com/your/fork-of-nigari.git", &fork).run("kubectl apply").await;
    reader.run("kubectl -n flux-system wait").await;
    assert_has(
        &reader.run("nigari -n flux-system logs").await,
        "Apply complete! Resources: 1 added",
    );
}

/// Shows that a manager is at work, with runners.
async fn reconcile(reader: &Reader) {
    reader.improvise("nigari -n flux-system reconcile hello --wait --timeout 2m").await;
    reader
        .improvise("kubectl -n flux-system wait --for=delete pod -l nigari.dev/terraform=hello")
        .await;
}

async fn guards(reader: &mut Reader, bench: &Bench) {
    reader.turn_to("guards.md");
    bench.write("main.tf", "resource \"terraform_data\" \"it\" {}");
    reader.run("tofu plan").await;
    reader.run("nigari policy test").await;

    reader.improvise("kubectl create namespace team").await;
    let cluster = bench.cluster().await;
    for (binding, group, verb) in
        [("approvers", "platform", "create approvals"), ("viewers", "developers", "get planviews")]
    {
        reader.run(&format!("kubectl -n team create rolebinding {binding}")).await;
        let question = format!("kubectl -n team auth can-i {verb} --as ann --as-group {group}");
        eventually(&question, async || {
            reader.improvise(&format!("{question} || true")).await.ends_with("yes\n").then_some(())
        })
        .await;
        assert!(!cluster.as_user("ann", &[group]).may("get secrets team").await);
    }
}

async fn terminals(reader: &mut Reader) {
    reader.turn_to("terminals.md");
    let recorded = "install --set terminals.config.recording.enabled=true";
    reader.with("install", recorded).run("nigari install").await;
    reader.improvise("kubectl create namespace shop").await;

    for (namespace, may_edit) in [("default", "no"), ("shop", "yes")] {
        let mut screen = shell(reader, "nigari terminal open", namespace).await;
        let shown = screen.ask("echo $(k auth can-i get pods),$(k auth can-i create pods)").await;
        assert_has(&shown, &format!("yes,{may_edit}"));
        leave(screen).await;
    }
    assert_has(&reader.run("nigari terminal open").await, "nigari-terminals");
}

async fn console(reader: &mut Reader, bench: &Bench) {
    reader.turn_to("console.md");
    let mut console = reader.prepare("nigari console").spawn().unwrap();
    let address = announced(&mut console, "http://127.0.0.1:").await;
    let (origin, token) = address.split_once("/?token=").unwrap();
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let answer = client.get(format!("{origin}/api/terminals/terminals")).bearer_auth(token).send();
    assert_eq!(answer.await.unwrap().status(), 200);

    let listed = reader.improvise("nigari terminal recordings").await;
    // That is the quick start's shell, which listed the pods.
    let oldest = "--sort-by .metadata.creationTimestamp -o jsonpath={.items[0].metadata.name}";
    let name = reader.improvise(&format!("kubectl -n terminals get recordings {oldest}")).await;
    assert_has(&listed, &name);
    assert_has(
        &reader.improvise(&format!("nigari terminal replay {name}")).await,
        "nigari-manager",
    );
    reader.improvise(&format!("nigari recordings export -n terminals {name} >shell.cast")).await;
    let cast = bench.read("shell.cast");
    let header: Value = serde_json::from_str(cast.lines().next().unwrap()).unwrap();
    assert_eq!(header["version"], 2);
    assert_has(&cast, "nigari-manager");
}

async fn installing(reader: &mut Reader, bench: &Bench) {
    reader.turn_to("install.md");
    reader.install("helm").await;
    bench.write("values.yaml", between(reader.page(), "```yaml\n", "```").next().unwrap());
    reader.improvise("kubectl create namespace team-a; kubectl create namespace team-b").await;
    reader.run("nigari uninstall").await;
    let managers = "kubectl get deployments -A -o jsonpath={..image}";
    assert!(!reader.improvise(managers).await.contains("nigari:"));

    let plain = "nigari install -f values.yaml --export";
    reader.pick(plain).run(plain).await;
    reconcile(reader).await;
    // Helm refuses objects that it has not made.
    let kinds = "deployments,networkpolicies,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings";
    reader
        .improvise(&format!("kubectl delete {kinds} -A -l app.kubernetes.io/instance=nigari"))
        .await;

    for way in ["helm upgrade --install", "nigari install -f"] {
        reader.pick(way).run(way).await;
        assert_has(&reader.improvise(managers).await, "example.com/team/nigari:");
        reconcile(reader).await;
    }
    reader.improvise("kubectl -n team-b get serviceaccount tf-runner").await;
}

async fn pull_requests(reader: &mut Reader, bench: &Bench) {
    reader.turn_to("pull-requests.md");
    bench.write("token", "sesame\n");
    reader.with("FILE", "token").run("kubectl").await;
    reader.run("nigari install").await;
    let images = reader.improvise("kubectl -n flux-system get deployments -o wide").await;
    assert_has(&images, "example.com/team/nigari:");
    // The fork is on no forge, which only a planner would remark on.
    let events = "kubectl -n flux-system get events --field-selector reason=PullRequestsNotPlanned";
    eventually(events, async || reader.improvise(events).await.find("terraform/hello")).await;
}

/// From a release with no objects, since the original's images cannot be had here.
async fn switching(reader: &mut Reader, bench: &Bench) {
    reader.turn_to("switching.md");
    bench.write("original/Chart.yaml", "{apiVersion: v2, name: tofu-controller, version: 0.16.5}");
    reader.improvise("helm uninstall nigari -n flux-system --wait").await;
    // With these, no run starts unless the cluster's DNS knows its runner.
    let values = "concurrency=7,usePodSubdomainResolution=true,runnerDnsFallback=false";
    let install = format!("helm install tofu-controller original -n flux-system --set {values}");
    reader.improvise(&install).await;

    reader.pick("nigari migrate check").run("nigari migrate check").await;
    reader.run("helm get values").await;
    reader.run("helm upgrade").await;
    let manager = "kubectl -n flux-system get deployment tofu-controller-nigari-manager -o yaml";
    let manager = reader.improvise(manager).await;
    for flag in ["concurrent=7", "use-pod-subdomain-resolution=true", "runner-dns-fallback=false"] {
        assert_has(&manager, &format!("--{flag}"));
    }
    reconcile(reader).await;
    assert_has(&reader.pick("nigari get -A").run("nigari get -A").await, "hello");
    reader.improvise("helm uninstall tofu-controller -n flux-system --wait").await;
}
