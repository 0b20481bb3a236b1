//! A control plane, and the ways in which tests use it.

use std::{
    io::Write,
    process::Output,
    sync::{Arc, Weak},
    time::Duration,
};

use clap::{Args, Command, FromArgMatches};
use futures::TryStreamExt;
use k8s_openapi::api::apps::v1::Deployment;
use kube::{
    Api, Client, Config, ResourceExt,
    api::{Patch, PatchParams},
    config::Kubeconfig,
    runtime::{WatchStreamExt, watcher},
};
use nigari_install::Error;
use nigari_tools::{
    control_plane::ControlPlane,
    tools::{Set, Tools},
};
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};
use tokio::{sync::Mutex, time::timeout};

/// Allows for a machine that is compiling at the same time.
pub const STEP_LIMIT: Duration = Duration::from_mins(2);
pub const TERRAFORM_CRD: &str = "terraforms.infra.contrib.fluxcd.io";

pub struct Cluster {
    plane: ControlPlane,
    tools: Tools,
    _dir: TempDir,
}

/// Parses `line` as the command line would.
pub fn options<T: Args + FromArgMatches>(line: &str) -> T {
    let command = T::augment_args(Command::new("nigari").no_binary_name(true));
    T::from_arg_matches(&command.try_get_matches_from(line.split_whitespace()).unwrap()).unwrap()
}

pub async fn export(line: &str) -> Result<String, Error> {
    let options = options(&format!("--export {line}"));
    nigari_install::install(options, &|_| ()).await.map(Option::unwrap)
}

pub fn file(text: &str) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(text.as_bytes()).unwrap();
    file
}

pub fn terraform(namespace: &str) -> Value {
    json!({
        "apiVersion": "infra.contrib.fluxcd.io/v1alpha2",
        "kind": "Terraform",
        "metadata": { "name": "net", "namespace": namespace },
        "spec": { "interval": "1h", "sourceRef": { "kind": "GitRepository", "name": "infra" } },
    })
}

impl Cluster {
    /// A cluster without CRDs, for one test.
    pub async fn fresh() -> Self {
        let tools = Tools::ensure(Set::Test, &|_| ()).await.unwrap();
        let dir = TempDir::new().unwrap();
        let plane = ControlPlane::start(dir.path(), &tools, &|_| ()).await.unwrap();
        Self { plane, tools, _dir: dir }
    }

    /// The cluster that other running tests use too. Each keeps to namespaces of its own.
    pub async fn shared() -> Arc<Self> {
        static SHARED: Mutex<Weak<Cluster>> = Mutex::const_new(Weak::new());
        let mut shared = SHARED.lock().await;
        if let Some(cluster) = shared.upgrade() {
            return cluster;
        }
        let cluster = Arc::new(Self::fresh().await);
        nigari_install::apply_crds(&cluster.client(None).await).await.unwrap();
        *shared = Arc::downgrade(&cluster);
        cluster
    }

    /// A client for the admin, or for `user`.
    pub async fn client(&self, user: Option<&str>) -> Client {
        let file = Kubeconfig::read_from(self.plane.kubeconfig()).unwrap();
        let mut config = Config::from_custom_kubeconfig(file, &Default::default()).await.unwrap();
        config.auth_info.impersonate = user.map(str::to_owned);
        Client::try_from(config).unwrap()
    }

    /// Runs kubectl or Helm. Gives its output, or else its complaint.
    pub async fn attempt(&self, line: &str) -> Result<String, String> {
        let mut words = line.split_whitespace();
        let program = self.tools.path(words.next().unwrap()).unwrap();
        let mut command = tokio::process::Command::new(program);
        command.args(words).env("KUBECONFIG", self.plane.kubeconfig()).kill_on_drop(true);
        command.env("KUBECACHEDIR", self.plane.kubeconfig().with_file_name("kubectl-cache"));
        command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
        let Output { status, stdout, stderr } =
            timeout(STEP_LIMIT, command.output()).await.unwrap().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if status.success() { Ok(text(stdout)) } else { Err(text(stderr)) }
    }

    pub async fn run(&self, line: &str) -> String {
        self.attempt(line).await.unwrap_or_else(|complaint| panic!("{line}: {complaint}"))
    }

    /// kubectl fails if it looks for a condition before there is any.
    pub async fn until_established(&self) {
        for wanted in ["jsonpath={.status.conditions[0].status}=True", "condition=Established"] {
            self.run(&format!("kubectl wait --for={wanted} crd/{TERRAFORM_CRD}")).await;
        }
    }

    pub async fn apply(&self, manifests: impl ToString) {
        let file = file(&manifests.to_string());
        self.run(&format!("kubectl apply -f {}", file.path().display())).await;
    }

    /// An object, or null if there is none.
    pub async fn get(&self, what: &str) -> Value {
        let text = self.run(&format!("kubectl get {what} --ignore-not-found -o json")).await;
        if text.is_empty() { Value::Null } else { serde_json::from_str(&text).unwrap() }
    }

    /// Creates namespaces that enforce the `restricted` Pod Security level.
    pub async fn namespaces(&self, names: &[&str]) {
        let labels = json!({ "pod-security.kubernetes.io/enforce": "restricted" });
        let namespace = |name| {
            let metadata = json!({ "name": name, "labels": labels });
            json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": metadata }).to_string()
        };
        self.apply(names.iter().map(namespace).collect::<String>()).await;
    }

    /// Creates the pod that a Deployment or Job describes, as its controller would.
    pub async fn create_pod(&self, owner: &Value) {
        let mut pod = owner["spec"]["template"].clone();
        (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
        pod["metadata"]["name"] = owner["metadata"]["name"].clone();
        pod["metadata"]["namespace"] = owner["metadata"]["namespace"].clone();
        self.apply(pod).await;
    }

    /// Arguments that aim a command at `namespace` of this cluster.
    pub fn target(&self, namespace: &str) -> String {
        format!("--kubeconfig {} -n {namespace}", self.plane.kubeconfig().display())
    }

    /// Runs `nigari install`, with `NAMESPACE-trust`, while reporting each rollout as complete.
    pub async fn install(&self, namespace: &str, line: &str) {
        let target = self.target(namespace);
        let options = options(&format!("{target} --set trustNamespace={namespace}-trust {line}"));
        let api = &Api::<Deployment>::namespaced(self.client(None).await, namespace);
        let deployments = watcher(api.clone(), Default::default()).applied_objects();
        let roll_out = deployments.try_for_each(|deployment| async move {
            let count = deployment.spec.as_ref().unwrap().replicas;
            let status = Patch::Merge(json!({ "status": {
                "observedGeneration": deployment.metadata.generation, "replicas": count,
                "updatedReplicas": count, "readyReplicas": count, "availableReplicas": count,
            }}));
            api.patch_status(&deployment.name_any(), &PatchParams::default(), &status)
                .await
                .unwrap();
            Ok(())
        });
        tokio::select! {
            result = nigari_install::install(options, &|_| ()) => assert_eq!(result.unwrap(), None),
            ended = roll_out => panic!("the watch ended: {ended:?}"),
        }
    }

    pub async fn uninstall(&self, namespace: &str, line: &str) -> Result<(), Error> {
        let options = options(&format!("{} {line}", self.target(namespace)));
        nigari_install::uninstall(options, &|_| ()).await
    }
}
