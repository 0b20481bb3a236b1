//! The control plane, with its real processes.

#![cfg(test)]
#![cfg(target_os = "linux")]

use std::{
    env,
    fs::{self, File},
    io::{BufRead, BufReader, Read},
    net::TcpListener,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::OnceLock,
    time::{Duration, Instant},
};

use nigari_tools::{
    Error,
    control_plane::ControlPlane,
    tools::{Set, Tools},
};
use rustix::process::{Pid, Signal, getpgid, kill_process};
use tempfile::TempDir;

const LIMIT: Duration = Duration::from_secs(45);
const POLL: Duration = Duration::from_millis(50);
/// Names the directory in which [`owner_process`] runs a control plane.
const OWNER_DIR: &str = "NIGARI_TEST_OWNER_DIR";

async fn tools() -> Tools {
    Tools::ensure(Set::Test, &|step| eprintln!("{step}")).await.unwrap()
}

async fn start(dir: &Path) -> Result<ControlPlane, Error> {
    ControlPlane::start(dir, &tools().await, &|_| {}).await
}

async fn eventually(claim: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < LIMIT, "never true: {claim}");
        tokio::time::sleep(POLL).await;
    }
}

struct Kubectl {
    program: PathBuf,
    kubeconfig: PathBuf,
    cache: TempDir,
}

impl Kubectl {
    async fn new(kubeconfig: &Path) -> Self {
        let program = tools().await.path("kubectl").unwrap();
        Self { program, kubeconfig: kubeconfig.to_owned(), cache: TempDir::new().unwrap() }
    }

    fn command(&self, args: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.env("KUBECONFIG", &self.kubeconfig).env("KUBECACHEDIR", self.cache.path());
        // etcd takes every HTTP/2 client for gRPC.
        command.env("DISABLE_HTTP2", "1").args(args.split(' '));
        command
    }

    /// Standard output, or standard error on failure.
    fn run(&self, args: &str) -> Result<String, String> {
        let output = self.command(args).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap().trim().to_owned();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }

    fn create(&self, object: &serde_json::Value) -> String {
        let file = self.cache.path().join("object.json");
        fs::write(&file, object.to_string()).unwrap();
        self.run(&format!("create -f {} -o jsonpath={{.metadata.uid}}", file.display())).unwrap()
    }
}

/// The live processes whose command line mentions `dir`, each with that command line.
fn processes(dir: &Path) -> Vec<(Pid, String)> {
    let read = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        Some((pid, fs::read_to_string(entry.path().join("cmdline")).ok()?))
    };
    let all = fs::read_dir("/proc").unwrap().flatten().filter_map(read);
    all.filter(|(_, command)| command.contains(dir.to_str().unwrap())).collect()
}

fn process(dir: &Path, program: &str) -> (Pid, String) {
    let suffix = format!("/{program}\0");
    processes(dir).into_iter().find(|(_, command)| command.contains(&suffix)).unwrap()
}

fn port(dir: &Path) -> u16 {
    fs::read_to_string(dir.join("port")).unwrap().trim().parse().unwrap()
}

#[tokio::test]
async fn the_built_in_controllers_and_rbac_work() {
    let dir = TempDir::new().unwrap();
    let mut plane = start(dir.path()).await.unwrap();
    let kubectl = Kubectl::new(plane.kubeconfig()).await;
    let has = |args, part| kubectl.run(args).is_ok_and(|output| output.contains(part));

    kubectl.run("create namespace team").unwrap();
    eventually("the namespace has an account", || has("-n team get sa", "default")).await;
    kubectl.run("-n team create quota few --hard=secrets=1").unwrap();
    eventually("the quota is counted", || has("-n team get quota", "0/1")).await;
    eventually("roles are aggregated", || has("get clusterrole edit -o yaml", "secrets")).await;

    let token = kubectl.run("-n team create token default").unwrap();
    let as_account = format!("--user=account --token={token} -n team get secrets");
    kubectl.run("config set-credentials account").unwrap();
    let refusal = kubectl.run(&as_account).unwrap_err();
    assert!(refusal.contains(r#""system:serviceaccount:team:default" cannot list"#), "{refusal}");

    kubectl.create(&serde_json::json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "pets.nigari.test"},
        "spec": {
            "group": "nigari.test", "scope": "Namespaced",
            "names": {"kind": "Pet", "plural": "pets"},
            "versions": [{"name": "v1", "served": true, "storage": true,
                "schema": {"openAPIV3Schema": {"type": "object"}}}],
        },
    }));
    eventually("the new kind is served", || kubectl.run("get pets").is_ok()).await;
    plane.rediscover().await.unwrap();
    let uid = kubectl.run("create configmap owner -o jsonpath={.metadata.uid}").unwrap();
    kubectl.create(&serde_json::json!({
        "apiVersion": "nigari.test/v1", "kind": "Pet",
        "metadata": {"name": "owned", "ownerReferences": [
            {"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": uid},
        ]},
    }));
    kubectl.run("delete configmap owner").unwrap();
    // Shorter than the collector's own period for finding new kinds.
    kubectl.run("wait --for=delete pet/owned --timeout=15s").unwrap();
    kubectl.run("delete namespace team --timeout=45s").unwrap();
    plane.stop().await.unwrap();
}

#[tokio::test]
async fn other_users_can_neither_read_the_files_nor_talk_to_etcd() {
    let dir = TempDir::new().unwrap();
    fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o755)).unwrap();
    let plane = start(dir.path()).await.unwrap();
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(dir.path()), mode(plane.kubeconfig())), (0o700, 0o600));

    let pki = dir.path().join("pki").display().to_string();
    let kubectl = Kubectl::new(Path::new("/dev/null")).await;
    let (_, etcd) = process(dir.path(), "etcd");
    for flag in ["--listen-client-urls=", "--listen-peer-urls="] {
        let url = etcd.split('\0').find_map(|arg| arg.strip_prefix(flag)).unwrap();
        assert!(url.starts_with("https://127.0.0.1:"), "{url}");
        let version = |credentials: &str| {
            let trust = format!("--server={url} --certificate-authority={pki}/etcd-ca.crt");
            kubectl.run(&format!("{trust} {credentials} get --raw /version"))
        };
        let holder =
            |name| format!("--client-certificate={pki}/{name}.crt --client-key={pki}/{name}.key");
        assert!(version(&holder("etcd")).unwrap().contains("etcdserver"));
        // The client may notice the closed connection before the alert, so ask etcd for the reason.
        let refusals = || {
            let log = fs::read_to_string(dir.path().join("logs/etcd.log")).unwrap();
            log.lines().filter(|l| l.contains("rejected") && l.contains("certificate")).count()
        };
        for credentials in ["--token=none".to_owned(), holder("admin")] {
            let before = refusals();
            version(&credentials).unwrap_err();
            eventually("etcd refuses for want of a certificate", || refusals() > before).await;
        }
    }
    plane.stop().await.unwrap();
}

#[tokio::test]
async fn later_starts_find_the_objects_and_prefer_the_same_port() {
    let dir = TempDir::new().unwrap();
    let plane = start(dir.path()).await.unwrap();
    let copy = tempfile::NamedTempFile::new().unwrap();
    fs::copy(plane.kubeconfig(), &copy).unwrap();
    let old = Kubectl::new(copy.path()).await;
    old.run("create configmap kept").unwrap();
    assert!(matches!(start(dir.path()).await, Err(Error::InUse { .. })));

    let mut watch = old.command("get configmaps --watch");
    let mut watch = watch.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    watch.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let stopping = Instant::now();
    plane.stop().await.unwrap();
    assert!(stopping.elapsed() < Duration::from_secs(5), "an open watch delayed the stop");
    assert_eq!(processes(dir.path()), []);
    watch.wait().unwrap();

    let plane = start(dir.path()).await.unwrap();
    old.run("get configmap kept").unwrap();
    plane.stop().await.unwrap();

    // The port is taken and a key is lost, and still the objects are not stranded.
    let _squatter = TcpListener::bind(("127.0.0.1", port(dir.path()))).unwrap();
    fs::remove_file(dir.path().join("pki/admin.key")).unwrap();
    let plane = start(dir.path()).await.unwrap();
    Kubectl::new(plane.kubeconfig()).await.run("get configmap kept").unwrap();
    plane.stop().await.unwrap();
}

#[tokio::test]
async fn a_port_lost_after_it_was_chosen_is_replaced() {
    let dir = TempDir::new().unwrap();
    let chosen = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    fs::write(dir.path().join("port"), chosen.to_string()).unwrap();
    let tools = tools().await;
    let mut starting = Box::pin(ControlPlane::start(dir.path(), &tools, &|_| {}));
    // The first poll spawns the API server, which takes far longer to bind than we do.
    assert!(tokio::time::timeout(Duration::ZERO, &mut starting).await.is_err());
    let _squatter = TcpListener::bind(("127.0.0.1", chosen)).unwrap();
    starting.await.unwrap().stop().await.unwrap();
    assert_ne!(port(dir.path()), chosen);
}

#[tokio::test]
async fn a_newer_directory_is_refused() {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("format"), "2\n").unwrap();
    assert!(matches!(start(dir.path()).await, Err(Error::Format { found, .. }) if found == "2"));
}

#[tokio::test]
async fn a_dead_component_is_named_and_a_drop_ends_the_others() {
    let dir = TempDir::new().unwrap();
    let mut plane = start(dir.path()).await.unwrap();
    assert!(tokio::time::timeout(POLL, plane.exited()).await.is_err());
    kill_process(process(dir.path(), "etcd").0, Signal::KILL).unwrap();
    let error = tokio::time::timeout(LIMIT, plane.exited()).await.unwrap();
    let Error::Exited { component: "etcd", status, tail, .. } = &error else { panic!("{error}") };
    assert!(status.contains("SIGKILL") && !tail.is_empty(), "{error}");

    drop(plane);
    eventually("no child is left", || processes(dir.path()).is_empty()).await;
}

/// Holds a control plane in a static until its standard input closes.
#[tokio::test]
#[ignore = "not a test: other tests run it as a separate process"]
async fn owner_process() {
    static PLANE: OnceLock<ControlPlane> = OnceLock::new();
    let Some(dir) = env::var_os(OWNER_DIR) else { return };
    PLANE.set(start(Path::new(&dir)).await.unwrap()).unwrap();
    println!("\nlease {}", PLANE.get().unwrap().lease_path().display());
    std::io::stdin().read_line(&mut String::new()).unwrap();
}

/// Returns the process and its lease path, once its control plane serves.
fn spawn_owner(dir: &Path) -> (Child, PathBuf) {
    let mut owner = Command::new(env::current_exe().unwrap())
        .args(["owner_process", "--exact", "--ignored", "--nocapture"])
        .env(OWNER_DIR, dir)
        // Neither may have any effect.
        .envs([("HTTPS_PROXY", "http://127.0.0.1:1"), ("ETCD_NAME", "other")])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .process_group(0)
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(owner.stdout.as_mut().unwrap()).lines();
    let lease = lines.find_map(|line| Some(PathBuf::from(line.unwrap().strip_prefix("lease ")?)));
    (owner, lease.unwrap())
}

#[tokio::test]
async fn no_child_outlives_an_owner_that_exits_without_stopping() {
    let dir = TempDir::new().unwrap();
    tools().await;
    let (mut owner, _) = spawn_owner(dir.path());
    let children = processes(dir.path());
    assert_eq!(children.len(), 4);
    for (pid, command) in children {
        assert_ne!(getpgid(Some(pid)).unwrap(), Pid::from_child(&owner), "Ctrl-C hits {command}");
    }
    drop(owner.stdin.take());
    assert!(owner.wait().unwrap().success());
    eventually("no child is left", || processes(dir.path()).is_empty()).await;
}

#[tokio::test]
async fn after_a_sigkill_runners_finish_their_writes_before_the_next_start() {
    let dir = TempDir::new().unwrap();
    let tools = tools().await;
    let (mut owner, lease) = spawn_owner(dir.path());
    let runner = File::open(lease).unwrap();
    runner.lock_shared().unwrap();
    let orphans = processes(dir.path());
    owner.kill().unwrap();
    owner.wait().unwrap();

    let kubectl = Kubectl::new(&dir.path().join("kubeconfig")).await;
    let finish_runner = |step: &str| {
        if step.starts_with("Waiting for the previous control plane") {
            kubectl.run("create secret generic state").unwrap();
            runner.unlock().unwrap();
        }
    };
    let plane = ControlPlane::start(dir.path(), &tools, &finish_runner).await.unwrap();
    assert!(processes(dir.path()).iter().all(|process| !orphans.contains(process)));
    kubectl.run("get secret state").unwrap();
    plane.stop().await.unwrap();
}
