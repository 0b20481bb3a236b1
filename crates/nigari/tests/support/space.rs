//! A namespace of one test's own, and the `Terraform` objects in it.

use std::{collections::BTreeMap, fmt::Debug};

use futures::StreamExt;
use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{Event, Namespace, Secret},
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams},
    runtime::{WatchStreamExt, watcher::watch_object},
};
use nigari_api::{
    Run, Terraform,
    names::{RECONCILE_REQUEST, RUN_RESULT},
    terraform::TerraformStatus,
};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{LIMIT, eventually};

pub trait Kind:
    Resource<Scope = NamespaceResourceScope, DynamicType = ()>
    + k8s_openapi::serde::de::DeserializeOwned
    + Clone
    + Debug
{
}
impl<K> Kind for K where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>
        + k8s_openapi::serde::de::DeserializeOwned
        + Clone
        + Debug
{
}

#[derive(Clone)]
pub struct Space {
    pub client: Client,
    pub name: String,
}

/// One `Terraform` object.
#[derive(Clone)]
pub struct Stack {
    pub space: Space,
    pub name: String,
}

impl Space {
    /// The namespace enforces the `restricted` Pod Security level.
    pub async fn create(client: Client) -> Self {
        let name = format!("test-{}", nigari_base::digest::random_hex(4).unwrap());
        let labels = json!({ "pod-security.kubernetes.io/enforce": "restricted" });
        let namespace: Namespace =
            serde_json::from_value(json!({ "metadata": { "name": name, "labels": labels } }))
                .unwrap();
        Api::all(client.clone()).create(&PostParams::default(), &namespace).await.unwrap();
        Self { client, name }
    }

    pub fn api<K: Kind>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.name)
    }

    pub async fn try_put<K: Kind>(&self, name: &str, mut body: Value) -> Result<K, kube::Error> {
        body["apiVersion"] = K::api_version(&()).into();
        body["metadata"]["name"] = name.into();
        body["kind"] = K::kind(&()).into();
        self.api().patch(name, &PatchParams::apply("test").force(), &Patch::Apply(body)).await
    }

    pub async fn put<K: Kind>(&self, name: &str, body: Value) -> K {
        self.try_put(name, body).await.unwrap()
    }

    pub async fn merge<K: Kind>(&self, name: &str, change: Value) -> K {
        let params = PatchParams { field_manager: Some("tester".into()), ..PatchParams::default() };
        self.api().patch(name, &params, &Patch::Merge(change)).await.unwrap()
    }

    pub async fn delete<K: Kind>(&self, name: &str) {
        self.api::<K>().delete(name, &DeleteParams::default()).await.unwrap();
    }

    pub async fn list<K: Kind>(&self, labels: &str) -> Vec<K> {
        self.api().list(&ListParams::default().labels(labels)).await.unwrap().items
    }

    pub async fn until_none<K: Kind>(&self, labels: &str) {
        let what = format!("no {} with labels {labels:?} is left", K::kind(&()));
        eventually(&what, async || self.list::<K>(labels).await.is_empty().then_some(())).await;
    }

    pub async fn secret(&self, name: &str) -> Option<BTreeMap<String, String>> {
        let data = self.api::<Secret>().get_opt(name).await.unwrap()?.data.unwrap_or_default();
        Some(
            data.into_iter()
                .map(|(key, value)| (key, String::from_utf8_lossy(&value.0).into_owned()))
                .collect(),
        )
    }

    pub async fn until_event(&self, reason: &str) -> String {
        eventually(&format!("there is a {reason} event"), async || {
            self.list::<Event>("")
                .await
                .into_iter()
                .find(|event| event.reason.as_deref() == Some(reason))?
                .message
        })
        .await
    }

    /// Creates an object from `spec` over `defaults`. Its outputs go to the Secret `outputs`, if asked.
    pub async fn stack(&self, name: &str, mut defaults: Value, spec: Value) -> Stack {
        let fields = defaults.as_object_mut().unwrap();
        fields.insert("interval".into(), "1h".into());
        fields.extend(spec.as_object().unwrap().clone());
        self.put::<Terraform>(name, json!({ "spec": defaults })).await;
        Stack { space: self.clone(), name: name.to_owned() }
    }
}

pub fn condition<'a>(status: &'a TerraformStatus, kind: &str) -> Option<&'a Condition> {
    nigari_kube_ext::conditions::find(&status.conditions, kind)
}

pub fn ready(status: &TerraformStatus) -> &Condition {
    condition(status, "Ready").unwrap()
}

impl Stack {
    pub async fn get(&self) -> Terraform {
        self.space.api().get(&self.name).await.unwrap()
    }

    pub async fn edit(&self, spec: Value) {
        self.space.merge::<Terraform>(&self.name, json!({ "spec": spec })).await;
    }

    pub async fn annotate(&self, name: &str, value: &str) {
        self.space
            .merge::<Terraform>(
                &self.name,
                json!({ "metadata": { "annotations": { name: value } } }),
            )
            .await;
    }

    pub async fn approve(&self, plan: &str) {
        self.edit(json!({ "approvePlan": plan })).await;
    }

    pub async fn delete(&self) {
        self.space.delete::<Terraform>(&self.name).await;
    }

    async fn watch<T>(&self, what: &str, test: impl Fn(Option<&Terraform>) -> Option<T>) -> T {
        let mut updates =
            Box::pin(watch_object(self.space.api::<Terraform>(), &self.name).default_backoff());
        let mut last = None;
        let wait = async {
            loop {
                if let Ok(update) = updates.next().await.unwrap() {
                    last = update.map(Box::new);
                    if let Some(value) = test(last.as_deref()) {
                        return value;
                    }
                }
            }
        };
        // On the heap, or a test with many waits overflows its stack.
        let found = timeout(LIMIT, Box::pin(wait)).await;
        found.unwrap_or_else(|_| {
            panic!("timed out waiting until {what}: {:#}", json!(last.map(|object| object.status)))
        })
    }

    /// Waits for a status that describes the present generation and passes `test`.
    pub async fn until(
        &self,
        what: &str,
        test: impl Fn(&TerraformStatus) -> bool,
    ) -> TerraformStatus {
        self.watch(what, |object| {
            let (generation, status) = (object?.metadata.generation, object?.status.as_ref()?);
            (status.observed_generation == generation && test(status)).then(|| status.clone())
        })
        .await
    }

    pub async fn until_reason(&self, reason: &str) -> TerraformStatus {
        self.until(&format!("Ready has reason {reason}"), |status| ready(status).reason == reason)
            .await
    }

    /// The message with which the object stalls.
    pub async fn until_stalled(&self, reason: &str) -> String {
        let stalled = |status: &TerraformStatus| {
            condition(status, "Stalled").is_some_and(|it| it.reason == reason)
        };
        let status = self.until(&format!("it stalls with {reason}"), stalled).await;
        assert_eq!(ready(&status).status, "False");
        assert!(condition(&status, "Reconciling").is_none());
        ready(&status).message.clone()
    }

    pub async fn until_ready(&self) -> TerraformStatus {
        self.until("it is ready", |status| ready(status).status == "True").await
    }

    pub async fn until_ready_at(&self, revision: &str) -> TerraformStatus {
        let settled = |status: &TerraformStatus| {
            ready(status).status == "True" && ready(status).message.ends_with(revision)
        };
        self.until(&format!("it is ready at {revision}"), settled).await
    }

    /// The id of a plan that awaits approval and is not `earlier`.
    pub async fn until_pending(&self, earlier: Option<&str>) -> String {
        let waits = |status: &TerraformStatus| {
            status.plan.pending.as_deref().is_some_and(|id| Some(id) != earlier)
                && ready(status).reason == "TerraformPlannedWithChanges"
        };
        self.until("a plan awaits approval", waits).await.plan.pending.unwrap()
    }

    pub async fn until_gone(&self) {
        self.watch("it is gone", |object| object.is_none().then_some(())).await;
    }

    /// Asks for a pass and waits for its answer. What has not happened by then is not going to.
    pub async fn reconcile(&self) -> TerraformStatus {
        let request = nigari_base::digest::random_hex(4).unwrap();
        self.annotate(RECONCILE_REQUEST, &request).await;
        self.until("the request is handled", |status| {
            status.last_handled_reconcile_at.as_ref() == Some(&request)
        })
        .await
    }

    /// The object's history, oldest first, once no run is open.
    pub async fn runs(&self) -> Vec<Run> {
        eventually("every run is closed", async || {
            let mut runs = self.space.list::<Run>("").await;
            runs.retain(|run| run.spec.terraform == self.name);
            runs.sort_by_key(|run| {
                run.status.as_ref().and_then(|status| status.finished_at.clone())
            });
            runs.iter().all(|run| run.labels().contains_key(RUN_RESULT)).then_some(runs)
        })
        .await
    }

    pub async fn results(&self) -> Vec<String> {
        self.runs().await.iter().map(|run| run.labels()[RUN_RESULT].clone()).collect()
    }
}
