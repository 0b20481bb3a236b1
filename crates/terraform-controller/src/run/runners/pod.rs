//! Runners as pods.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::{
    core::v1::{ConfigMap, Pod, Secret, Service},
    policy::v1::PodDisruptionBudget,
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, ListParams, Patch, Preconditions, WatchEvent, WatchParams},
};
use nigari_api::{
    Reason, Run, Terraform,
    names::{OWNER_UID, dns_label, is_name, pod_name},
    run::RunnerRecord,
};
use nigari_base::{digest::sha256, errors::api_message};
use nigari_kube_ext::{
    errors::is_status,
    key::Key,
    objects::{patch, post},
    problem::Problem,
};
use serde_json::{Value, json};
use tokio::{net::lookup_host, time::timeout};

use super::{
    Launch, RunnerState, pod_spec,
    pod_spec::{KEEP_LABEL, RUN_LABEL, SERVICE},
    pod_state::runner_state,
};
use crate::{settings::PodSettings, trust::Trust};

/// How long `locate` waits for a starting pod to change.
const CHANGE_WAIT: Duration = Duration::from_secs(2);
const PROTECT_LIMIT: Duration = Duration::from_secs(15);
const DNS_LIMIT: Duration = Duration::from_secs(5);

pub(crate) struct Pods {
    pub client: Client,
    pub settings: PodSettings,
    pub trust: Arc<Trust>,
}

impl Pods {
    pub async fn launch(&self, object: &Terraform, run: &Run) -> Result<Launch, Problem> {
        let namespace = Key::of(object).namespace;
        self.trust.runner_identity(&namespace).await?;
        if self.settings.subdomain {
            self.ensure_service(&namespace)
                .await
                .map_err(Problem::api(Reason::RunnerFailed, "create the Service tf-runner"))?;
        }
        match self.reuse_or_create(object, run).await {
            Ok(pod) => Ok(Launch::Started(RunnerRecord {
                name: pod.name_any(),
                pod_uid: pod.uid(),
                instance: None,
                host: pod
                    .spec
                    .filter(|spec| spec.subdomain.is_none())
                    .and_then(|spec| spec.hostname),
            })),
            Err(error) if is_over_quota(&error) => Ok(Launch::OverQuota(api_message(&error))),
            Err(error) => {
                let permanent = is_status(&error, 422);
                Err(Problem {
                    permanent,
                    ..Problem::api(Reason::RunnerFailed, "create the runner pod")(error)
                })
            }
        }
    }

    async fn reuse_or_create(&self, object: &Terraform, run: &Run) -> Result<Pod, kube::Error> {
        let pods = self.api::<Pod>(object);
        let mut wanted = pod_spec::runner_pod(object, run, &self.settings);
        if object.spec.always_cleanup_runner_pod == Some(false) {
            let hash = self.origin_hash(object, &wanted).await?;
            wanted.labels_mut().insert(KEEP_LABEL.to_owned(), hash);
        }

        // A state lock names its holder's host, so give each pod a unique host name.
        wanted.spec.get_or_insert_default().hostname.get_or_insert(dns_label(&run.name_any()));

        let ours = ListParams::default()
            .labels(&format!("{OWNER_UID}={}", object.uid().unwrap_or_default()));
        for pod in pods
            .list(&ours)
            .await?
            .into_iter()
            .filter(|pod| pod.metadata.deletion_timestamp.is_none())
        {
            let alike = |label: &str| {
                pod.labels()
                    .get(label)
                    .is_some_and(|value| wanted.labels().get(label) == Some(value))
            };
            if alike(RUN_LABEL) {
                return Ok(pod);
            }
            if alike(KEEP_LABEL)
                && matches!(runner_state(&pod, self.trust.names("")), RunnerState::At { .. })
            {
                let metadata =
                    json!({ "labels": wanted.labels(), "annotations": wanted.annotations() });
                return pods
                    .patch(
                        &pod.name_any(),
                        &patch(),
                        &Patch::Merge(json!({ "metadata": metadata })),
                    )
                    .await;
            }
            remove_pod(&pods, &pod).await?;
        }

        if let Some(pod) = create_or_find(&pods, &wanted).await? {
            return Ok(pod);
        }
        // An earlier pod with the usual name may stay Terminating indefinitely, so use another
        // name.
        wanted.metadata.name = Some(pod_name(&run.name_any(), "-tf-runner"));
        match create_or_find(&pods, &wanted).await? {
            Some(pod) => Ok(pod),
            None => pods.create(&post(), &wanted).await,
        }
    }

    /// A hash that says whether a kept pod can be reused. Its environment is fixed at its start, so
    /// this includes the versions of the Secrets and ConfigMaps behind that.
    async fn origin_hash(&self, object: &Terraform, pod: &Pod) -> Result<String, kube::Error> {
        let container = pod.spec.iter().flat_map(|spec| &spec.containers);
        let single = container
            .clone()
            .flat_map(|runner| runner.env.iter().flatten())
            .filter_map(|env| env.value_from.as_ref());
        let whole = container.flat_map(|runner| runner.env_from.iter().flatten());
        let (mut secrets, mut maps) = (Vec::new(), Vec::new());
        for from in single {
            secrets.extend(from.secret_key_ref.iter().map(|key| &key.name));
            maps.extend(from.config_map_key_ref.iter().map(|key| &key.name));
        }
        for from in whole {
            secrets.extend(from.secret_ref.iter().map(|secret| &secret.name));
            maps.extend(from.config_map_ref.iter().map(|map| &map.name));
        }
        let mut versions = Vec::new();
        for name in secrets.into_iter().filter(|name| is_name(name)) {
            versions.push(
                self.api::<Secret>(object)
                    .get_metadata_opt(name)
                    .await?
                    .and_then(|it| it.resource_version()),
            );
        }
        for name in maps.into_iter().filter(|name| is_name(name)) {
            versions.push(
                self.api::<ConfigMap>(object)
                    .get_metadata_opt(name)
                    .await?
                    .and_then(|it| it.resource_version()),
            );
        }
        Ok(sha256(
            json!([pod.spec, object.spec.runner_pod_template, versions]).to_string().as_bytes(),
        )[..32]
            .to_owned())
    }

    async fn ensure_service(&self, namespace: &str) -> Result<(), kube::Error> {
        let services = Api::<Service>::namespaced(self.client.clone(), namespace);
        if services.get_metadata_opt(SERVICE).await?.is_some() {
            return Ok(());
        }
        created_or_present(
            services.create(&post(), &pod_spec::headless_service(&self.settings)).await,
        )
    }

    pub async fn locate(&self, object: &Key, runner: &RunnerRecord) -> RunnerState {
        let pods = Api::<Pod>::namespaced(self.client.clone(), &object.namespace);
        let found = if is_name(&runner.name) { pods.get_opt(&runner.name).await } else { Ok(None) };
        let pod = match found {
            Ok(Some(pod)) if pod.metadata.uid == runner.pod_uid => pod,
            Ok(_) => return RunnerState::Gone(format!("pod {} was deleted", runner.name)),
            Err(error) => {
                let why = format!("failed to read pod {}: {}", runner.name, api_message(&error));
                return RunnerState::Pending { why, serious: true };
            }
        };
        let names = self.trust.names(&object.namespace);
        let mut state = runner_state(&pod, names);
        if matches!(state, RunnerState::Pending { .. })
            && let Ok(Some(changed)) = timeout(CHANGE_WAIT, next_change(&pods, &pod)).await
        {
            state = runner_state(&changed, names);
        }
        match state {
            // Only the pod's IP is dialled, since its DNS name can still point at an earlier pod.
            // So with the fallback on, no lookup is needed.
            RunnerState::At { address, name } if !self.settings.dns_fallback => {
                confirmed_by_dns(address, name).await
            }
            state => state,
        }
    }

    pub async fn protect(&self, run: &Run, runner: &RunnerRecord) -> Result<(), Problem> {
        let (budgets, pods) = (self.api::<PodDisruptionBudget>(run), self.api::<Pod>(run));
        let protect = async {
            let mut marks = json!({ "annotations": eviction_annotations(true) });
            match budgets.create(&post(), &pod_spec::disruption_budget(run, runner)).await {
                // With a second owner, a foreground deletion of the object leaves the pod alone.
                Ok(budget) => {
                    let owners =
                        run.owner_references().iter().cloned().chain(budget.owner_ref(&()));
                    marks["ownerReferences"] = json!(owners.collect::<Vec<_>>());
                }
                refused => created_or_present(refused)?,
            }
            pods.patch_metadata(&runner.name, &patch(), &Patch::Merge(json!({ "metadata": marks })))
                .await
                .map(drop)
        };
        let action = "protect the runner pod from eviction";
        let protected = timeout(PROTECT_LIMIT, protect)
            .await
            .map_err(Problem::of(Reason::RunnerFailed, action))?;
        protected.map_err(Problem::api(Reason::RunnerFailed, action))
    }

    pub async fn release(&self, run: &Run, keep: bool) -> Result<(), Problem> {
        let pods = self.api::<Pod>(run);

        let release = async {
            let its_own = ListParams::default()
                .labels(&format!("{RUN_LABEL}={}", run.uid().unwrap_or_default()));
            for pod in pods.list_metadata(&its_own).await? {
                if !keep || !pod.labels().contains_key(KEEP_LABEL) {
                    remove_pod(&pods, &pod).await?;
                } else if pod.owner_references() != run.owner_references() {
                    let marks = json!({
                        "annotations": eviction_annotations(false),
                        "ownerReferences": run.owner_references(),
                    });
                    pods.patch_metadata(
                        &pod.name_any(),
                        &patch(),
                        &Patch::Merge(json!({ "metadata": marks })),
                    )
                    .await?;
                }
            }
            self.api::<PodDisruptionBudget>(run)
                .delete_opt(&pod_spec::budget_name(run), &DeleteParams::default())
                .await
        };
        release.await.map(drop).map_err(Problem::api(Reason::RunnerFailed, "remove the runner pod"))
    }

    fn api<K>(&self, object: &impl Resource) -> Api<K>
    where
        K: Resource<Scope = k8s_openapi::NamespaceResourceScope, DynamicType = ()>,
    {
        Api::namespaced(self.client.clone(), &Key::of(object).namespace)
    }
}

/// Creates the pod, or finds the one that another manager has just created for this run. `None` if
/// any other pod has its name.
async fn create_or_find(pods: &Api<Pod>, wanted: &Pod) -> Result<Option<Pod>, kube::Error> {
    match pods.create(&post(), wanted).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => {
            Ok(pods.get_opt(&wanted.name_any()).await?.filter(|pod| {
                pod.metadata.deletion_timestamp.is_none()
                    && pod.labels().get(RUN_LABEL) == wanted.labels().get(RUN_LABEL)
            }))
        }
        created => created.map(Some),
    }
}

/// Deletes exactly this pod, with its own grace period.
pub(crate) async fn remove_pod(pods: &Api<Pod>, pod: &impl Resource) -> Result<(), kube::Error> {
    let same = Preconditions { uid: pod.uid(), resource_version: None };
    match pods.delete_opt(&pod.name_any(), &DeleteParams::default().preconditions(same)).await {
        Err(error) if !is_status(&error, 409) => Err(error),
        _ => Ok(()),
    }
}

async fn next_change(pods: &Api<Pod>, pod: &Pod) -> Option<Pod> {
    let this_pod = WatchParams::default()
        .fields(&format!("metadata.name={}", pod.name_any()))
        .disable_bookmarks();
    match pods
        .watch(&this_pod, &pod.resource_version()?)
        .await
        .ok()?
        .boxed()
        .try_next()
        .await
        .ok()??
    {
        WatchEvent::Modified(pod) => Some(pod),
        _ => None,
    }
}

async fn confirmed_by_dns(address: SocketAddr, name: String) -> RunnerState {
    // The final dot keeps the resolver from trying its search domains.
    let complaint =
        match timeout(DNS_LIMIT, lookup_host((format!("{name}."), address.port()))).await {
            Ok(Ok(mut found)) => match found.any(|found| found == address) {
                true => return RunnerState::At { address, name },
                false => format!("does not point at the pod's address {}", address.ip()),
            },
            Ok(Err(_)) | Err(_) => "does not resolve".to_owned(),
        };
    let remedy = "Check --cluster-domain, use --use-pod-subdomain-resolution, \
                  or turn --runner-dns-fallback on";
    RunnerState::Pending { why: format!("the name {name} {complaint}. {remedy}"), serious: true }
}

/// What the cluster autoscaler and Karpenter look for.
fn eviction_annotations(protected: bool) -> Value {
    json!({
        "cluster-autoscaler.kubernetes.io/safe-to-evict": protected.then_some("false"),
        "karpenter.sh/do-not-disrupt": protected.then_some("true"),
    })
}

/// Also true while quota usage is being calculated, or its update conflicts. False for a pod that
/// the quota could never admit.
fn is_over_quota(error: &kube::Error) -> bool {
    let message = api_message(error);
    (is_status(error, 403)
        && (message.contains("exceeded quota") || message.contains("status unknown for quota")))
        || (is_status(error, 409) && message.contains("resourcequotas"))
}

fn created_or_present<T>(created: Result<T, kube::Error>) -> Result<(), kube::Error> {
    match created {
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
        created => created.map(drop),
    }
}
