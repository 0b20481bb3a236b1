//! `kind_local_storage`: where kind's provisioner puts volumes, and how it makes and removes them.

use anyhow::Result;
use serde_json::{Value, json};

use super::{Apply, Resource, check_absolute};
use crate::{
    nodes::Nodes,
    plugin::{
        schema::{Block, STRING, Use},
        value::text,
    },
};

const NAMESPACE: &str = "--namespace=local-path-storage";
const CONFIG: &str = "configmap/local-path-config";

pub struct LocalStorage;

/// The keys of the provisioner's ConfigMap that are ours.
fn settings(state: &Value) -> Value {
    let everywhere =
        json!({ "node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": [state["path"]] });
    let mut data = json!({
        "config.json": json!({ "nodePathMap": [everywhere] }).to_string(),
        "setup": state["setup"],
        "teardown": state["teardown"],
    });
    if !state["helper_image"].is_null() {
        let container = json!({ "name": "helper-pod", "image": state["helper_image"], "imagePullPolicy": "IfNotPresent" });
        let spec = json!({
            "priorityClassName": "system-node-critical",
            "tolerations": [{ "operator": "Exists", "effect": "NoSchedule" }],
            "containers": [container],
        });
        let pod = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "helper-pod" }, "spec": spec });
        data["helperPod.yaml"] = pod.to_string().into();
    }
    data
}

#[tonic::async_trait]
impl Resource for LocalStorage {
    fn schema(&self) -> Block {
        Block::default().with(Use::Required, STRING, "cluster instance path setup teardown").with(
            Use::Optional,
            STRING,
            "helper_image",
        )
    }

    fn validate(&self, config: &Value) -> Result<()> {
        check_absolute(config, "path")
    }

    async fn read(&self, state: Value) -> Result<Value> {
        let nodes = Nodes::of(text(&state["cluster"])).await?;
        if nodes.is_empty() {
            return Ok(Value::Null);
        }
        // Keep the state if the cluster does not answer, so that a plan can still repair it.
        let Ok(found) = nodes.kubectl(&["get", NAMESPACE, CONFIG, "--output=json"]).await else {
            return Ok(state);
        };
        let (found, wanted): (Value, _) = (serde_json::from_str(&found)?, settings(&state));
        let holds =
            wanted.as_object().into_iter().flatten().all(|(key, it)| found["data"][key] == *it);
        Ok(if holds { state } else { Value::Null })
    }

    /// A removal leaves the settings, because existing volumes still need their teardown.
    async fn apply(&self, Apply { next, .. }: &mut Apply) -> Result<()> {
        if next.is_null() {
            return Ok(());
        }
        let nodes = Nodes::of(text(&next["cluster"])).await?;
        let patch = format!("--patch={}", json!({ "data": settings(next) }));
        nodes.kubectl(&["patch", NAMESPACE, CONFIG, "--type=merge", &patch]).await?;
        // Restart the provisioner, or it uses the old path until the kubelet syncs the ConfigMap.
        nodes
            .kubectl(&[
                "delete",
                "pods",
                NAMESPACE,
                "--selector=app=local-path-provisioner",
                "--now",
            ])
            .await
            .map(drop)
    }
}
