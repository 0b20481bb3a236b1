//! Any cluster, spoken to in JSON.

use std::path::{Path, PathBuf};

use kube::{Client, Config, client::Body, core::Status};
use nigari_kube_ext::cluster::{client, configure};
use nigari_tools::control_plane::ControlPlane;
use serde_json::{Value, json};

use super::{attempt, command, eventually, kubectl, program};

/// Installs Nigari's CRDs in a new control plane.
pub async fn with_crds(plane: ControlPlane) -> ControlPlane {
    let mut crds = command(program());
    crds.args(["crds", "--apply"]).env("KUBECONFIG", plane.kubeconfig());
    attempt(&mut crds, "").await.unwrap();
    plane
}

#[derive(Clone)]
pub struct Plane {
    pub kubeconfig: PathBuf,
    pub config: Config,
    pub client: Client,
}

impl Plane {
    /// A client belongs to the runtime that made it, so each test makes its own.
    pub async fn at(kubeconfig: &Path) -> Self {
        let config = configure(Some(kubeconfig)).await.unwrap();
        Self { kubeconfig: kubeconfig.to_owned(), client: client(config.clone()).unwrap(), config }
    }

    fn changed(&self, change: impl FnOnce(&mut Config)) -> Self {
        let mut config = self.config.clone();
        change(&mut config);
        Self { client: client(config.clone()).unwrap(), config, ..self.clone() }
    }

    pub fn as_user(&self, user: &str, groups: &[&str]) -> Self {
        self.changed(|config| {
            config.auth_info.impersonate = Some(user.to_owned());
            config.auth_info.impersonate_groups =
                Some(groups.iter().map(|it| it.to_string()).collect());
        })
    }

    pub fn with_token(&self, token: &str) -> Self {
        self.changed(|config| {
            config.auth_info = Default::default();
            config.auth_info.token = Some(token.into());
        })
    }

    pub async fn send(&self, method: &str, path: &str, body: &Value) -> Result<Value, Box<Status>> {
        let kind =
            if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let bytes = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request =
            axum::http::Request::builder().method(method).uri(path).header("content-type", kind);
        let response = self.client.send(request.body(Body::from(bytes)).unwrap()).await.unwrap();
        let is_success = response.status().is_success();
        let answer = response.into_body().collect_bytes().await.unwrap();
        match is_success {
            true => Ok(serde_json::from_slice(&answer).unwrap()),
            false => Err(Box::new(serde_json::from_slice(&answer).unwrap_or_else(|_| {
                Status::failure(&String::from_utf8_lossy(&answer), "Unknown").with_code(404)
            }))),
        }
    }

    pub async fn post(&self, path: &str, body: Value) -> Value {
        self.send("POST", path, &body).await.unwrap()
    }

    pub async fn patch(&self, path: &str, body: Value) -> Value {
        self.send("PATCH", path, &body).await.unwrap()
    }

    pub async fn delete(&self, path: &str) {
        self.send("DELETE", path, &Value::Null).await.unwrap();
    }

    /// Null if there is nothing at `path`.
    pub async fn get(&self, path: &str) -> Value {
        match self.send("GET", path, &Value::Null).await {
            Err(status) if status.code == 404 => Value::Null,
            answer => answer.unwrap(),
        }
    }

    /// Waits until what is at `path` passes `test`.
    pub async fn until(&self, path: &str, what: &str, test: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("{path} {what}"), async || Some(self.get(path).await).filter(&test))
            .await
    }

    pub async fn until_gone(&self, path: &str) {
        self.until(path, "is gone", Value::is_null).await;
    }

    pub async fn apply(&self, manifests: &str) {
        kubectl(&self.kubeconfig, "apply --server-side --force-conflicts -f -", manifests)
            .await
            .unwrap();
    }

    pub async fn kubectl(&self, line: &str) -> String {
        kubectl(&self.kubeconfig, line, "").await.unwrap()
    }

    pub async fn token(&self, namespace: &str, account: &str) -> String {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        self.post(&path, json!({ "spec": {} })).await["status"]["token"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    /// Whether this identity has a right, written as `VERB RESOURCE[/SUBRESOURCE] [NAMESPACE [NAME]]`.
    pub async fn may(&self, right: &str) -> bool {
        let words: Vec<_> = right.split(' ').collect();
        let (resource, subresource) = words[1].split_once('/').unwrap_or((words[1], ""));
        let question = json!({ "spec": { "resourceAttributes": {
            "verb": words[0], "resource": resource, "subresource": subresource,
            "namespace": words.get(2), "name": words.get(3),
        } } });
        let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
        self.post(path, question).await["status"]["allowed"] == true
    }

    /// This cluster's kubeconfig, for the account with `token`.
    pub async fn kubeconfig_for(&self, token: &str) -> Value {
        let mut file: Value =
            serde_json::from_str(&self.kubectl("config view --raw -o json").await).unwrap();
        file["users"][0]["user"] = json!({ "token": token });
        file
    }

    /// The objects made for the Terminal with this identifier, as sorted `KIND NAME` with `ID` for it.
    pub async fn made_for(&self, identifier: &str) -> Vec<String> {
        let rbac = "/apis/rbac.authorization.k8s.io/v1";
        let core =
            ["namespaces", "pods", "secrets", "serviceaccounts"].map(|it| format!("/api/v1/{it}"));
        let roles =
            ["clusterrolebindings", "rolebindings", "roles"].map(|it| format!("{rbac}/{it}"));
        let mut found = Vec::new();
        for path in core.iter().chain(&roles) {
            let label = "terminal.dashboard.gardener.cloud%2Fidentifier";
            let list = self.get(&format!("{path}?labelSelector={label}%3D{identifier}")).await;
            let kind = list["kind"].as_str().unwrap().trim_end_matches("List");
            for item in list["items"].as_array().unwrap() {
                let name = item["metadata"]["name"].as_str().unwrap().replace(identifier, "ID");
                found.push(format!("{kind} {name}"));
            }
        }
        found.sort();
        found
    }

    pub async fn until_nothing_made_for(&self, identifier: &str) {
        let is_clean = async || self.made_for(identifier).await.is_empty().then_some(());
        eventually("the Terminal's objects are gone", is_clean).await;
    }
}
