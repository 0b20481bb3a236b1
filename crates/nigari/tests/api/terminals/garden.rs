//! A garden with a manager, and one test's project in it.

use std::{
    fs::{self, File},
    ops::Deref,
    path::PathBuf,
    process::{Child, Command},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use kube::core::Status;
use nigari_tools::control_plane::ControlPlane;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::gardener::{self, STORE};
use crate::support::{NIGARI, attempt, command, eventually, plane::Plane, tools};

pub const HEARTBEAT: &str = "dashboard.gardener.cloud/last-heartbeat-at";
pub const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
pub const LEDGER: &str = "/api/v1/namespaces/terminal-system/configmaps";
/// Ports of the system's choosing, and an election that a restart does not wait long for.
const LOCAL: &str = "
server:
  healthProbes: {bindAddress: 127.0.0.1, port: 0}
  metrics: {bindAddress: 127.0.0.1, port: 0}
leaderElection: {leaseDuration: 31s, renewDeadline: 30s, retryPeriod: 300ms}
";
const SHARED_CONFIG: &str = "
honourCleanupProjectMembership: true
honourKubeconfigSecretRefHostCluster: true
honourKubeconfigSecretRefTargetCluster: true
allowedAPIServerURLs: ['https://api.garden.example']
controllers: {serviceAccount: {allowedServiceAccountNames: [dashboard-webterminal]}}
";

/// A control plane in a directory that is kept for a look at its logs.
pub async fn control_plane(name: &str) -> ControlPlane {
    let dir = home(name).join("plane");
    let _ = fs::remove_dir_all(home(name));
    fs::create_dir_all(home(name)).unwrap();
    ControlPlane::start(&dir, &tools().await, &|_| ()).await.unwrap()
}

pub fn home(name: &str) -> PathBuf {
    crate::support::kept_dir(&format!("terminals-{name}"))
}

/// The binary, run as terminal-controller-manager is.
pub struct Manager {
    process: Child,
    dir: PathBuf,
}

impl Manager {
    /// With the rights that the chart gives it.
    pub async fn installed(name: &str, garden: &Plane, config: &str) -> Self {
        let mut export = command(NIGARI);
        export.args([
            "install",
            "--export",
            "--terminals",
            "--set=terminals.deployment=garden",
            "-f-",
        ]);
        let values = format!("terminals:\n  config:{}", config.replace('\n', "\n    "));
        garden.apply(&attempt(&mut export, &values).await.unwrap()).await;
        let manager =
            Self::start(name, garden, "nigari-terminals", config, "--apply-terminal-crd").await;
        manager.until_logged("starting the controllers").await;
        // The API server takes a moment to load a webhook configuration.
        let probe = json!({ "metadata": { "name": "probe" } });
        let is_checked = async || {
            let path = format!("{}?dryRun=All", terminals("default"));
            let denial = garden.send("POST", &path, &typed(probe.clone())).await.err()?;
            denial.message.contains("spec.target.namespace: Required").then_some(())
        };
        eventually("the webhooks are called", is_checked).await;
        manager
    }

    pub async fn start(
        name: &str,
        garden: &Plane,
        account: &str,
        config: &str,
        flags: &str,
    ) -> Self {
        let link = home(name).join("manager");
        let _ = std::os::unix::fs::symlink(NIGARI, &link);
        let mut manager = Command::new(link);
        manager.arg("-config-file=config.yaml").args(flags.split_whitespace());
        Self::spawn(manager, name, garden, account, config).await
    }

    /// As gardener-operator starts it, by the image's entrypoint.
    pub async fn by_entrypoint(name: &str, garden: &Plane, account: &str, config: &str) -> Self {
        let mut manager = Command::new(NIGARI);
        manager.args(["manager", "--config-file=config.yaml"]);
        Self::spawn(manager, name, garden, account, config).await
    }

    async fn spawn(
        mut manager: Command,
        name: &str,
        garden: &Plane,
        account: &str,
        config: &str,
    ) -> Self {
        let dir = home(name);
        let kubeconfig =
            garden.kubeconfig_for(&garden.token("terminal-system", account).await).await;
        fs::write(dir.join("kubeconfig"), kubeconfig.to_string()).unwrap();
        fs::write(dir.join("config.yaml"), format!("{LOCAL}{config}")).unwrap();
        manager.current_dir(&dir).env("KUBECONFIG", "kubeconfig");
        manager.args(["--zap-devel=false", "--webhook-addr=127.0.0.1:0"]);
        manager.args(["--webhook-server-cert-dir=certs", "--metrics-server-cert-dir=certs"]);
        manager.stderr(File::create(dir.join("log")).unwrap());
        Self { process: manager.spawn().unwrap(), dir }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.join("log")).unwrap()
    }

    pub async fn until_logged(&self, message: &str) -> Value {
        eventually(message, async || {
            let log = self.log();
            let mut lines =
                log.lines().map(|line| serde_json::from_str::<Value>(line).expect(line));
            lines.find(|line| line["message"].as_str().unwrap().contains(message))
        })
        .await
    }

    pub async fn address(&self, what: &str) -> String {
        self.until_logged(&format!("serving terminal {what}")).await["address"]
            .as_str()
            .unwrap()
            .into()
    }

    pub async fn metrics(&self, token: &str) -> (u16, String) {
        let client = reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true);
        let url = format!("https://{}/metrics", self.address("metrics").await);
        let response = client.build().unwrap().get(url).bearer_auth(token).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    /// As the kubelet stops it, so that it gives up the Lease.
    pub fn stop(&mut self) {
        let pid = rustix::process::Pid::from_child(&self.process);
        rustix::process::kill_process(pid, rustix::process::Signal::TERM).unwrap();
        assert!(self.process.wait().unwrap().success());
    }
}

impl Drop for Manager {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        if std::thread::panicking() {
            eprintln!("manager:\n{}", self.log());
        }
    }
}

/// The garden that tests share, with Gardener's API. Its manager ends soon after it does.
pub async fn shared_garden() -> Plane {
    static GARDEN: OnceCell<(ControlPlane, Manager)> = OnceCell::const_new();
    let start = async || {
        let plane = control_plane("garden").await;
        let garden = Plane::at(plane.kubeconfig()).await;
        gardener::install(&garden).await;
        let manager = Manager::installed("garden", &garden, SHARED_CONFIG).await;
        (plane, manager)
    };
    Plane::at(GARDEN.get_or_init(start).await.0.kubeconfig()).await
}

/// A second cluster that tests share.
pub async fn shared_shoot() -> Plane {
    static SHOOT: OnceCell<ControlPlane> = OnceCell::const_new();
    Plane::at(SHOOT.get_or_init(|| control_plane("shoot")).await.kubeconfig()).await
}

pub fn terminals(namespace: &str) -> String {
    format!("/apis/dashboard.gardener.cloud/v1alpha1/namespaces/{namespace}/terminals")
}

pub fn typed(mut terminal: Value) -> Value {
    terminal["apiVersion"] = "dashboard.gardener.cloud/v1alpha1".into();
    terminal["kind"] = "Terminal".into();
    terminal
}

pub fn merged(mut base: Value, change: Value) -> Value {
    json_patch::merge(&mut base, &change);
    base
}

pub fn binding(kind: &str, role: &str) -> Value {
    let role =
        json!({ "apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role });
    json!({ "bindingKind": kind, "roleRef": role })
}

pub fn decoded(encoded: &Value) -> String {
    String::from_utf8(STANDARD.decode(encoded.as_str().unwrap()).unwrap()).unwrap()
}

/// A namespace with the accounts `host` and `target`, which administer the garden.
pub struct Project {
    pub garden: Plane,
    pub name: String,
}

impl Deref for Project {
    type Target = Plane;

    fn deref(&self) -> &Plane {
        &self.garden
    }
}

impl Project {
    pub async fn shared() -> Self {
        Self::create(&shared_garden().await).await
    }

    pub async fn create(garden: &Plane) -> Self {
        let name = format!("garden-{}", nigari_base::digest::random_hex(4).unwrap());
        garden.post("/api/v1/namespaces", json!({ "metadata": { "name": name } })).await;
        let project = Self { garden: garden.clone(), name };
        project.add_account("host").await;
        project.add_account("target").await;
        project
    }

    pub fn core(&self, rest: &str) -> String {
        format!("/api/v1/namespaces/{}/{rest}", self.name)
    }

    pub async fn add_account(&self, name: &str) {
        self.post(&self.core("serviceaccounts"), json!({ "metadata": { "name": name } })).await;
        self.make_admin(json!({ "kind": "ServiceAccount", "name": name, "namespace": self.name }))
            .await;
    }

    /// Returns the binding's path.
    pub async fn make_admin(&self, subject: Value) -> String {
        let role = &binding("", "cluster-admin")["roleRef"];
        let body = json!({ "metadata": { "generateName": "test-" }, "roleRef": role, "subjects": [subject] });
        let made = self.post(&format!("{RBAC}/clusterrolebindings"), body).await;
        format!("{RBAC}/clusterrolebindings/{}", made["metadata"]["name"].as_str().unwrap())
    }

    /// A user who may handle Terminals here, and has these rules too.
    pub async fn user(&self, name: &str, rules: Value) -> Plane {
        let name = format!("{name}@{}", self.name);
        let mut rules = rules.as_array().unwrap().clone();
        rules.push(json!({ "apiGroups": ["dashboard.gardener.cloud"], "resources": ["terminals"], "verbs": ["*"] }));
        let (metadata, rbac) =
            (json!({ "name": name }), format!("{RBAC}/namespaces/{}", self.name));
        self.post(&format!("{rbac}/roles"), json!({ "metadata": metadata, "rules": rules })).await;
        let (role, subjects) =
            (json!({ "kind": "Role", "name": name }), json!([{ "kind": "User", "name": name }]));
        self.post(
            &format!("{rbac}/rolebindings"),
            json!({ "metadata": metadata, "roleRef": role, "subjects": subjects }),
        )
        .await;
        let user = self.as_user(&name, &[]);
        let path = terminals(&self.name);
        eventually("the user has the rights", async || {
            user.send("GET", &path, &Value::Null).await.ok()
        })
        .await;
        user
    }

    pub fn account(&self, name: &str) -> Value {
        json!({ "serviceAccountRef": { "name": name, "namespace": self.name } })
    }

    /// Makes a Shoot that stands for `cluster`. Returns the credential, as a change to a spec's.
    pub async fn add_shoot(&self, name: &str, cluster: &Plane) -> Value {
        let spec = json!({ "testKubeconfig": fs::read_to_string(&cluster.kubeconfig).unwrap() });
        let shoot = json!({ "apiVersion": "stand-in.example/v1beta1", "kind": "Shoot", "metadata": { "name": name }, "spec": spec });
        self.post(&format!("{STORE}/namespaces/{}/shoots", self.name), shoot).await;
        json!({ "serviceAccountRef": null, "shootRef": { "name": name, "namespace": self.name } })
    }

    /// Makes this a Gardener Project. Returns its path.
    pub async fn add_project(&self, members: Value) -> String {
        let spec = json!({ "namespace": self.name, "members": members });
        let project = json!({ "apiVersion": "stand-in.example/v1beta1", "kind": "Project", "metadata": { "name": self.name }, "spec": spec });
        self.post(&format!("{STORE}/projects"), project).await;
        format!("{STORE}/projects/{}", self.name)
    }

    /// A valid Terminal that may view this namespace, with `change` merged into its spec.
    pub fn manifest(&self, change: Value) -> Value {
        let spec = json!({
            "host": {
                "credentials": self.account("host"),
                "namespace": self.name,
                "pod": { "container": { "image": "shell:1" } },
            },
            "target": {
                "credentials": self.account("target"),
                "namespace": self.name,
                "kubeconfigContextNamespace": "default",
                "authorization": { "roleBindings": [binding("RoleBinding", "view")] },
            },
        });
        typed(json!({ "metadata": { "generateName": "term-" }, "spec": merged(spec, change) }))
    }

    /// Asks admission, and stores nothing.
    pub async fn rehearse(&self, user: &Plane, manifest: &Value) -> Result<Value, Box<Status>> {
        user.send("POST", &format!("{}?dryRun=All", terminals(&self.name)), manifest).await
    }

    pub async fn submit(&self, user: &Plane, manifest: Value) -> Shell {
        Shell::of(user, &user.post(&terminals(&self.name), manifest).await)
    }

    /// Returns once its objects exist.
    pub async fn open(&self, change: Value) -> Shell {
        let shell = self.submit(self, self.manifest(change)).await;
        shell.until_state("Succeeded").await;
        shell
    }

    pub async fn events(&self, reason: &str) -> Vec<String> {
        let list = self.get(&self.core(&format!("events?fieldSelector=reason%3D{reason}"))).await;
        let message = |event: &Value| event["message"].as_str().unwrap().to_owned();
        list["items"].as_array().unwrap().iter().map(message).collect()
    }

    pub async fn until_event(&self, reason: &str, part: &str) {
        let has =
            async || self.events(reason).await.iter().any(|it| it.contains(part)).then_some(());
        eventually(&format!("a {reason} event says {part:?}"), has).await;
    }
}

/// One Terminal, as one user sees it.
pub struct Shell {
    pub user: Plane,
    pub path: String,
    pub id: String,
    pub record: String,
    pub created: Value,
}

impl Shell {
    pub fn of(user: &Plane, created: &Value) -> Self {
        let text = |pointer| created.pointer(pointer).unwrap().as_str().unwrap();
        Self {
            user: user.clone(),
            path: format!("{}/{}", terminals(text("/metadata/namespace")), text("/metadata/name")),
            id: text("/spec/identifier").to_owned(),
            record: format!("{LEDGER}/terminal-record-{}", text("/metadata/uid")),
            created: created.clone(),
        }
    }

    /// The path of one of its core objects on the host, such as `secrets/term-token-`.
    pub fn on_host(&self, start: &str) -> String {
        let namespace = self.created["spec"]["host"]["namespace"].as_str().unwrap();
        format!("/api/v1/namespaces/{namespace}/{start}{}", self.id)
    }

    pub async fn token(&self, host: &Plane) -> String {
        decoded(&host.get(&self.on_host("secrets/term-token-")).await["data"]["token"])
    }

    pub async fn until_state(&self, state: &str) -> Value {
        self.user
            .until(&self.path, state, |it| it["status"]["lastOperation"]["state"] == state)
            .await
    }

    /// Returns the status.
    pub async fn until_ready_reason(&self, reason: &str) -> Value {
        let has = |it: &Value| it["status"]["conditions"][0]["reason"] == reason;
        self.user.until(&self.path, reason, has).await["status"].take()
    }

    pub async fn annotate(&self, user: &Plane, annotations: Value) -> Result<Value, Box<Status>> {
        user.send("PATCH", &self.path, &json!({ "metadata": { "annotations": annotations } })).await
    }

    pub async fn beat(&self) -> Result<Value, Box<Status>> {
        self.annotate(&self.user, json!({ "dashboard.gardener.cloud/operation": "keepalive" }))
            .await
    }

    pub async fn close(&self) {
        self.user.delete(&self.path).await;
        self.until_gone().await;
    }

    pub async fn until_gone(&self) {
        self.user.until_gone(&self.path).await;
    }
}

#[track_caller]
pub fn assert_denied(answer: Result<Value, Box<Status>>, reason: &str) {
    let Err(status) = answer else { panic!("expected a denial with {reason:?}") };
    crate::support::assert_has(&status.message, reason);
    assert_eq!(status.code, 403, "{}", status.message);
}
