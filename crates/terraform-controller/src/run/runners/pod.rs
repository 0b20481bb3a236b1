//! Runners as pods.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::{
    api::{
        core::v1::{Pod, PodSpec, Service},
        policy::v1::PodDisruptionBudget,
    },
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{
        DeleteParams, ListParams, ObjectMeta, Patch, PostParams, Preconditions, WatchEvent,
        WatchParams,
    },
};
use nigari_api::{
    Reason, Run, Terraform,
    names::{OWNER_UID, dns_label, is_name, pod_name},
    run::RunnerRecord,
};
use nigari_base::{digest::sha256, errors::api_message};
use nigari_kube_ext::{
    errors::{despite_conflicts, is_status},
    key::Key,
    objects::{if_unchanged, is_active, patch, post},
    problem::Problem,
};
use serde_json::{Value, json};
use tokio::{net::lookup_host, time::timeout};

use super::{
    Launch, RunnerState,
    delivery::{Delivery, Findings, is_own_image},
    pod_inputs, pod_spec,
    pod_spec::{KEEP_LABEL, RUN_LABEL, SAFE_TO_EVICT, SERVICE, Template},
    pod_state::{lacks_capacity, runner_state},
    pools::Pools,
};
use crate::{settings::PodSettings, trust::Trust};

/// How long `locate` waits for a starting pod to change.
const CHANGE_WAIT: Duration = Duration::from_secs(2);
const PROTECT_LIMIT: Duration = Duration::from_secs(15);
const DNS_LIMIT: Duration = Duration::from_secs(5);

pub(super) struct Pods {
    pub client: Client,
    pub settings: PodSettings,
    pub trust: Arc<Trust>,
    pub pools: Arc<Pools>,
    pub deliveries: Findings,
    /// The value of its spares' label. Managers that divide objects by label each have their own.
    pub spare_label: String,
}

impl Pods {
    pub async fn launch(
        &self,
        template: &Template,
        object: &Terraform,
        run: &Run,
        is_pooled: bool,
    ) -> Result<Launch, Problem> {
        let ours = ListParams::default()
            .labels(&format!("{OWNER_UID}={}", object.uid().unwrap_or_default()));
        let pods = self.api::<Pod>(object);
        self.prepare(&template.namespace).await?;
        let launch = || async {
            let mut earlier = pods.list(&ours).await?.items;
            earlier.retain(|pod| pod.metadata.deletion_timestamp.is_none());
            // If another manager has finished this run, such a pod may be applying a later one.
            if earlier.iter().any(|pod| pod.labels().get(RUN_LABEL) != run.metadata.uid.as_ref())
                && !is_active(&self.client, object, &run.name_any()).await?
            {
                return Ok(None);
            }
            let metadata = pod_spec::run_metadata(template, object, run);
            self.reuse_or_create(template, metadata, run, earlier, is_pooled).await.map(Some)
        };
        match despite_conflicts(launch).await {
            Ok(None) => Err(Problem::transient(Reason::RunnerFailed, "The run is over")),
            Ok(Some((pod, was_spare))) => {
                let (name, pod_uid, spec) =
                    (pod.name_any(), pod.uid(), pod.spec.unwrap_or_default());
                let host = spec.hostname.filter(|_| was_spare || spec.subdomain.is_none());
                let runner = RunnerRecord { name, pod_uid, instance: None, host };
                Ok(Launch::Started { runner, was_spare })
            }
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

    /// Makes what every runner of the namespace needs. Returns the Secret with its certificate.
    pub(super) async fn prepare(&self, namespace: &str) -> Result<Option<OwnerReference>, Problem> {
        let secret = self.trust.runner_identity(namespace).await?.secret;
        if self.settings.subdomain {
            self.ensure_service(namespace)
                .await
                .map_err(Problem::api(Reason::RunnerFailed, "create the Service tf-runner"))?;
        }
        Ok(secret)
    }

    /// `earlier` are the object's pods. Also returns whether the pod was a spare.
    async fn reuse_or_create(
        &self,
        template: &Template,
        mut metadata: ObjectMeta,
        run: &Run,
        earlier: Vec<Pod>,
        is_pooled: bool,
    ) -> Result<(Pod, bool), kube::Error> {
        let pods = self.api::<Pod>(run);
        if template.is_kept {
            let hash = self.origin_hash(template).await?;
            metadata.labels.get_or_insert_default().insert(KEEP_LABEL.to_owned(), hash);
        }
        for pod in earlier {
            let alike = |label: &str| {
                let wanted = metadata.labels.as_ref().and_then(|labels| labels.get(label));
                wanted.is_some() && pod.labels().get(label) == wanted
            };
            match Delivery::failed_in(&pod) {
                Some(delivery) if alike(RUN_LABEL) => {
                    self.deliveries.note(&template.namespace, delivery, false);
                }
                None if alike(RUN_LABEL) => return Ok((pod, false)),
                _ if alike(KEEP_LABEL)
                    && matches!(
                        runner_state(&pod, self.trust.names("")),
                        RunnerState::At { .. }
                    ) =>
                {
                    let marks = json!({
                        "resourceVersion": pod.resource_version(),
                        "labels": metadata.labels,
                        "annotations": metadata.annotations,
                    });
                    let change = Patch::Merge(json!({ "metadata": marks }));
                    return Ok((pods.patch(&pod.name_any(), &patch(), &change).await?, false));
                }
                _ => {}
            }
            remove_as_listed(&pods, &pod).await?;
        }
        if is_pooled && let Some(pod) = self.take_spare(template, &metadata).await? {
            return Ok((pod, true));
        }

        let mut spec = self.spec(template).await;
        // A state lock names its holder's host, so each pod gets a unique host name if it can.
        let host = if self.settings.subdomain { &run.spec.terraform } else { &run.name_any() };
        spec.hostname = Some(dns_label(host));
        let mut wanted = Pod { metadata, spec: Some(spec), status: None };
        if let Some(pod) = create_or_find(&pods, &wanted).await? {
            return Ok((pod, false));
        }
        // An earlier pod with the usual name may stay Terminating indefinitely, so use another
        // name.
        wanted.metadata.name = Some(pod_name(&run.name_any(), "-tf-runner"));
        match create_or_find(&pods, &wanted).await? {
            Some(pod) => Ok((pod, false)),
            None => Ok((pods.create(&post(), &wanted).await?, false)),
        }
    }

    /// The template's pod, with the quickest delivery of the binary that is not known to fail.
    pub(super) async fn spec(&self, template: &Template) -> PodSpec {
        let (namespace, settings) = (&template.namespace, &self.settings);
        let with = |delivery| pod_spec::runner_spec(template, delivery, settings);
        if is_own_image(template.image(settings), &settings.nigari_image)
            && self.deliveries.works(namespace, Delivery::InImage) != Some(false)
        {
            return with(Delivery::InImage);
        }
        let mut works = self.deliveries.works(namespace, Delivery::ImageVolume);
        if works.is_none() {
            let metadata = pod_spec::trial_metadata(template);
            let trial = Pod { metadata, spec: Some(with(Delivery::ImageVolume)), status: None };
            works = match self.rehearse(namespace, &trial).await {
                Ok(admitted) => Some(Delivery::of(&admitted) == Delivery::ImageVolume),
                Err(kube::Error::Api(status))
                    if status.code < 429 && !status.message.contains("quota") =>
                {
                    Some(false)
                }
                Err(_) => None,
            };
            works
                .into_iter()
                .for_each(|it| self.deliveries.note(namespace, Delivery::ImageVolume, it));
        }
        with(if works == Some(true) { Delivery::ImageVolume } else { Delivery::InitContainer })
    }

    /// The pod as admission would leave it.
    pub(super) async fn rehearse(&self, namespace: &str, pod: &Pod) -> kube::Result<Pod> {
        let pods = Api::<Pod>::namespaced(self.client.clone(), namespace);
        pods.create(&PostParams { dry_run: true, ..post() }, pod).await
    }

    /// A hash that says whether a kept pod can be reused. Its environment is fixed at its start, so
    /// this includes the versions of the Secrets and ConfigMaps behind that.
    async fn origin_hash(&self, template: &Template) -> Result<String, kube::Error> {
        // With this delivery, the spec names the manager's image too.
        let spec = pod_spec::runner_spec(template, Delivery::InitContainer, &self.settings);
        let inputs = Vec::from_iter(pod_inputs::of_environment(&spec));
        let versions = pod_inputs::versions(&self.client, &template.namespace, inputs).await?;
        let versions = Vec::from_iter(versions.into_iter().map(|it| it.1));
        Ok(sha256(json!([spec, template, versions]).to_string().as_bytes())[..32].to_owned())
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
        let state_of = |pod: &Pod| match Delivery::failed_in(pod) {
            Some(_) if runner.instance.is_none() => RunnerState::Unstartable,
            _ => runner_state(pod, names),
        };
        let mut state = state_of(&pod);
        if matches!(state, RunnerState::Pending { .. } | RunnerState::Unscheduled(_))
            && let Ok(Some(changed)) = timeout(CHANGE_WAIT, next_change(&pods, &pod)).await
        {
            state = state_of(&changed);
        }
        if lacks_capacity(&pod) {
            self.pools.drain(|_| true);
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
            let mut marks =
                json!({ "uid": runner.pod_uid, "annotations": eviction_annotations(true) });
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

        let release = || async {
            let its_own = ListParams::default()
                .labels(&format!("{RUN_LABEL}={}", run.uid().unwrap_or_default()));
            for pod in pods.list_metadata(&its_own).await? {
                if !keep || !pod.labels().contains_key(KEEP_LABEL) {
                    remove_as_listed(&pods, &pod).await?;
                } else if pod.owner_references() != run.owner_references() {
                    let marks = json!({
                        "resourceVersion": pod.resource_version(),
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
        despite_conflicts(release)
            .await
            .map(drop)
            .map_err(Problem::api(Reason::RunnerFailed, "remove the runner pod"))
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
    remove_if(pods, &pod.name_any(), Preconditions { uid: pod.uid(), resource_version: None }).await
}

/// A kept pod that has changed is a conflict, since another manager may have given it a later run.
async fn remove_as_listed(pods: &Api<Pod>, pod: &impl Resource) -> kube::Result<()> {
    if !pod.labels().contains_key(KEEP_LABEL) {
        return remove_pod(pods, pod).await;
    }
    pods.delete_opt(&pod.name_any(), &if_unchanged(pod)).await.map(drop)
}

pub(super) async fn remove_if(
    pods: &Api<Pod>,
    name: &str,
    same: Preconditions,
) -> kube::Result<()> {
    match pods.delete_opt(name, &DeleteParams::default().preconditions(same)).await {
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
        SAFE_TO_EVICT: protected.then_some("false"),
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
