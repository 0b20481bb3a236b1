//! One test's turn on the cluster: a fresh namespace, and Nigari installed with the test's values.

use std::ops::Deref;

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, api::ListParams};
use nigari_kube_ext::cluster::connect;
use nigari_testbed::TestEnv;
use serde_json::Value;
use tokio::sync::{Mutex, MutexGuard, OnceCell};

use crate::support::{
    NIGARI, attempt, command, eventually,
    flux::{self, Artifact, Flux, source_ref},
    kubectl,
    space::{Space, Stack},
    tools,
};

pub const RUNNERS: &str = "app.kubernetes.io/name=tf-runner,!nigari.dev/spare";
pub const SPARES: &str = "nigari.dev/spare";
pub const MANAGER_NAMESPACE: &str = "flux-system";

/// With `hold`, the apply stays unfinished until the file `/tmp/go` appears in its pod.
const MODULE: &str = r#"
variable "hold" { default = false }
variable "command" { default = "true" }

resource "terraform_data" "it" {
  triggers_replace = var.command
  provisioner "local-exec" {
    command = "touch /tmp/applying; while ${var.hold} && [ ! -e /tmp/go ]; do sleep 0.1; done; ${var.command}"
  }
}

output "directory" { value = path.cwd }
"#;

/// Two cores cannot run two of these tests at once.
pub static TURN: Mutex<()> = Mutex::const_new(());

pub struct Site {
    pub space: Space,
    pub env: TestEnv,
    pub flux: Flux,
    _turn: MutexGuard<'static, ()>,
}

impl Deref for Site {
    type Target = Space;

    fn deref(&self) -> &Space {
        &self.space
    }
}

impl Site {
    pub async fn installed(values: &str) -> Self {
        let site = Self::empty().await;
        site.install(values, &[]).await;
        site
    }

    pub async fn empty() -> Self {
        static FLUX_CRDS: OnceCell<()> = OnceCell::const_new();
        let turn = TURN.lock().await;
        let env = TestEnv::from_env().unwrap();
        tools().await;
        FLUX_CRDS.get_or_init(|| flux::install_crds(&env.kubeconfig)).await;
        let space = Space::create(connect(Some(&env.kubeconfig)).await.unwrap()).await;
        let site = Self { flux: Flux::serve(env.host_ip).await, space, env, _turn: turn };
        // Earlier tests' objects would compete for the two cores. At first there is no such kind.
        let _ = kubectl(
            &site.env.kubeconfig,
            "delete terraforms --all --all-namespaces --wait=false",
            "",
        )
        .await;
        let spares = format!("delete pods --all-namespaces --selector={SPARES} --wait=false");
        kubectl(&site.env.kubeconfig, &spares, "").await.unwrap();
        // A failed test may have left a node drained.
        site.kubectl("uncordon --selector kubernetes.io/os=linux").await.unwrap();
        site.publish(&site).await;
        site
    }

    pub async fn publish(&self, space: &Space) {
        self.flux
            .publish(space, "GitRepository", "infra", &Artifact::of(&[("main.tf", MODULE)]))
            .await;
    }

    /// The flags, for `helm` and `nigari install` alike, that fit the chart to this cluster.
    pub fn values(&self, values: &str, more_namespaces: &[&str]) -> Vec<String> {
        let (manager, tag) = self.env.manager_image.rsplit_once(':').unwrap();
        let (runner, _) = self.env.runner_image.rsplit_once(':').unwrap();
        let (shell, _) = self.env.shell_image.rsplit_once(':').unwrap();
        let namespaces = [&[self.name.as_str()], more_namespaces].concat().join(",");
        let line = format!(
            "image.repository={manager} image.tag={tag} runner.image.repository={runner} runner.image.tag={tag} \
             terminals.shells.image.repository={shell} terminals.shells.image.tag={tag} \
             clusterDomain={} runner.serviceAccount.allowedNamespaces={{{namespaces}}} {values}",
            self.env.cluster_domain
        );
        line.split_whitespace().map(|value| format!("--set={value}")).collect()
    }

    pub async fn install(&self, values: &str, more_namespaces: &[&str]) {
        attempt(command(NIGARI).arg("install").args(self.values(values, more_namespaces)), "")
            .await
            .unwrap();
        self.until_no_old_manager().await;
    }

    /// A manager that is on its way out still has the old values.
    pub async fn until_no_old_manager(&self) {
        let pods = Api::<Pod>::namespaced(self.client.clone(), MANAGER_NAMESPACE);
        eventually("the old manager has gone", async || {
            let mut pods = pods.list(&ListParams::default()).await.unwrap().items;
            pods.retain(|pod| pod.name_any().starts_with("nigari-manager"));
            pods.iter().all(|pod| pod.metadata.deletion_timestamp.is_none()).then_some(())
        })
        .await;
    }

    pub async fn app(&self, name: &str, spec: Value) -> Stack {
        let mut defaults = source_ref("GitRepository", "infra");
        defaults["approvePlan"] = "auto".into();
        self.stack(name, defaults, spec).await
    }

    /// Runs kubectl in this site's namespace.
    pub async fn kubectl(&self, line: &str) -> Result<String, String> {
        kubectl(&self.env.kubeconfig, &format!("--namespace {} {line}", self.name), "").await
    }

    async fn pod_of(&self, name: &str) -> Option<Pod> {
        let pods = self.list::<Pod>(&format!("nigari.dev/terraform={name}")).await;
        pods.into_iter().max_by_key(|pod| pod.creation_timestamp())
    }

    /// The pod of an object whose apply is being held.
    pub async fn until_applying(&self, name: &str) -> Pod {
        eventually("the apply has begun", async || {
            let pod = self.pod_of(name).await?;
            self.kubectl(&format!("exec {} -- ls /tmp/applying", pod.name_any())).await.ok()?;
            self.pod_of(name).await
        })
        .await
    }

    pub async fn let_finish(&self, name: &str) {
        let pod = self.pod_of(name).await.unwrap().name_any();
        // The pod may be gone before kubectl hears of the exit. The caller waits for the result.
        let _ = self.kubectl(&format!("exec {pod} -- touch /tmp/go")).await;
    }

    /// The name of a spare, once as many as `count` are up.
    pub async fn until_spares(&self, count: usize) -> String {
        eventually("the pool is full", async || {
            let mut spares = self.list::<Pod>(SPARES).await;
            spares.retain(|pod| {
                pod.status.as_ref().is_some_and(|it| it.phase.as_deref() == Some("Running"))
            });
            spares.get(count - 1).map(Pod::name_any)
        })
        .await
    }
}

pub fn held() -> Value {
    serde_json::json!({ "vars": [{ "name": "hold", "value": true }] })
}
