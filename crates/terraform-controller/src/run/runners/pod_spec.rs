//! The objects that make up a runner in a cluster, as pure functions.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use k8s_openapi::{
    api::{
        core::v1::{
            Capabilities, Container, ContainerPort, EmptyDirVolumeSource, EnvVar, EnvVarSource,
            ImageVolumeSource, LocalObjectReference, ObjectFieldSelector, Pod, PodSecurityContext,
            PodSpec, SeccompProfile, SecretVolumeSource, SecurityContext, Service, ServicePort,
            ServiceSpec, Volume, VolumeMount,
        },
        policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec},
    },
    apimachinery::pkg::{
        apis::meta::v1::{LabelSelector, OwnerReference},
        util::intstr::IntOrString,
    },
};
use kube::{ResourceExt, api::ObjectMeta};
use nigari_api::{
    Run, Terraform,
    names::{label_value, pod_name, revision_hash},
    run::RunnerRecord,
    terraform::{RunnerPodMetadata, RunnerPodSpec},
};
use nigari_kube_ext::{key::Key, objects::child_metadata};
use serde::Serialize;

use super::delivery::Delivery;
use crate::{
    settings::PodSettings,
    trust::{RUNNER_SECRET, TRUSTED_FILE},
};

/// Label: the UID of the pod's latest run.
pub(crate) const RUN_LABEL: &str = "nigari.dev/run-uid";
/// Annotation: the name of that run.
pub(crate) const RUN_ANNOTATION: &str = "nigari.dev/run";
/// Label on a pod that is kept for its object's next run: a hash of what it was made from.
pub(crate) const KEEP_LABEL: &str = "nigari.dev/kept-for";
/// Annotation on a step's pod: the namespace of its run, whose replica of the manager looks after it.
pub(super) const LENT_TO: &str = "nigari.dev/lent-to";
pub(super) const CONTAINER: &str = "tf-runner";
/// The init container that copies the binary.
pub(super) const COPIER: &str = "nigari";
pub(super) const BINARY_VOLUME: &str = "nigari-bin";
/// What the cluster autoscaler looks for.
pub(super) const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
pub(super) const SERVICE: &str = "tf-runner";
pub(super) const PORT_NAME: &str = "grpc";

const USER: i64 = 65532;
const HOME: &str = "/home/runner";
const BINARY_DIR: &str = "/nigari/bin";
/// Where Nigari's own images have it.
const INSTALLED_BINARY: &str = "/usr/local/bin/nigari";
/// A runner pod has its TLS Secret mounted under this directory, by the Secret's name.
pub const TLS_ROOT: &str = "/nigari/tls";
const SELECTOR: [(&str, &str); 2] =
    [("app.kubernetes.io/created-by", "tofu-controller"), ("app.kubernetes.io/name", "tf-runner")];
/// Leaves room in a file name for the lock file beside the directory.
const MAX_DIRECTORY_NAME: usize = 240;

pub(super) fn directory(object: &Key) -> PathBuf {
    let name = format!("{}-{}", object.namespace, object.name);
    PathBuf::from("/tmp").join(if name.len() > MAX_DIRECTORY_NAME {
        label_value(&name)
    } else {
        name
    })
}

/// What an object says about its pod. Objects with equal templates share a pool.
#[derive(Clone, Default, Serialize)]
pub(super) struct Template {
    pub namespace: String,
    pub service_account: Option<String>,
    pub grace_seconds: Option<i64>,
    pub is_kept: bool,
    /// If set, the pod gets no token, and pulls images with these Secrets.
    pub anonymous: Option<Vec<LocalObjectReference>>,
    pub metadata: RunnerPodMetadata,
    pub overrides: RunnerPodSpec,
}

impl Template {
    pub fn of(object: &Terraform) -> Self {
        let given = object.spec.runner_pod_template.clone().unwrap_or_default();
        Self {
            namespace: Key::of(object).namespace,
            service_account: object.spec.service_account_name.clone(),
            grace_seconds: object.spec.runner_termination_grace_period_seconds,
            is_kept: object.spec.always_cleanup_runner_pod == Some(false),
            anonymous: None,
            metadata: given.metadata.unwrap_or_default(),
            overrides: given.spec.unwrap_or_default(),
        }
    }

    pub fn image<'a>(&'a self, settings: &'a PodSettings) -> &'a str {
        self.overrides.image.as_deref().filter(|it| !it.is_empty()).unwrap_or(&settings.image)
    }

    fn labels(&self, instance: &str) -> BTreeMap<String, String> {
        let mut labels = strings(SELECTOR);
        labels.extend(strings([
            ("app.kubernetes.io/instance", instance),
            ("infra.contrib.fluxcd.io/terraform", &self.namespace),
            ("tf.weave.works/tls-secret-name", RUNNER_SECRET),
        ]));
        let given = self.metadata.labels.clone().into_iter().flatten();
        labels.extend(given.filter(|(label, _)| !label.starts_with("nigari.dev/")));
        labels
    }
}

/// The metadata of the pod that serves `run`.
pub(super) fn run_metadata(template: &Template, object: &Terraform, run: &Run) -> ObjectMeta {
    let mut metadata = child_metadata(object, pod_name(&object.name_any(), "-tf-runner"), true);
    let hash = revision_hash(&run.spec.revision);
    let short_hash: String = hash.chars().filter(char::is_ascii_alphanumeric).take(8).collect();
    let mut labels = template.labels(format!("tf-runner-{short_hash}").trim_end_matches('-'));
    labels.insert(RUN_LABEL.to_owned(), run.uid().unwrap_or_default());
    metadata.labels.get_or_insert_default().extend(labels);
    let mut annotations = template.metadata.annotations.clone().unwrap_or_default();
    annotations.extend(metadata.annotations.unwrap_or_default());
    annotations.insert(RUN_ANNOTATION.to_owned(), run.name_any());
    ObjectMeta { annotations: Some(annotations), ..metadata }
}

/// For a pod that is only rehearsed.
pub(super) fn trial_metadata(template: &Template) -> ObjectMeta {
    ObjectMeta {
        generate_name: Some("tf-runner-".to_owned()),
        labels: Some(template.labels("tf-runner")),
        annotations: template.metadata.annotations.clone(),
        ..ObjectMeta::default()
    }
}

/// A pod for a pool. It exits after `unused_limit` without a run.
pub(super) fn spare_pod(
    template: &Template,
    mut spec: PodSpec,
    name: &str,
    owner: Option<OwnerReference>,
    unused_limit: Duration,
) -> Pod {
    let mut labels = template.labels("tf-runner");
    // NetworkPolicies select runners by this.
    labels.insert(RUN_LABEL.to_owned(), String::new());
    let mut annotations = template.metadata.annotations.clone().unwrap_or_default();
    annotations.insert(SAFE_TO_EVICT.to_owned(), "true".to_owned());
    let metadata = ObjectMeta {
        name: Some(name.to_owned()),
        labels: Some(labels),
        annotations: Some(annotations),
        // `kubectl drain` refuses to evict a pod without a controller.
        owner_references: owner.map(|it| vec![OwnerReference { controller: Some(true), ..it }]),
        ..ObjectMeta::default()
    };
    spec.hostname = Some(name.to_owned());
    for runner in &mut spec.containers {
        runner.args.get_or_insert_default().push(unused_limit_flag(unused_limit));
    }
    Pod { metadata, spec: Some(spec), status: None }
}

pub(super) fn unused_limit_flag(limit: Duration) -> String {
    format!("--unused-limit={}ms", limit.as_millis())
}

/// The spec of a runner pod, without its host name.
pub(super) fn runner_spec(
    template: &Template,
    delivery: Delivery,
    settings: &PodSettings,
) -> PodSpec {
    let overrides = template.overrides.clone();
    let copier = (delivery == Delivery::InitContainer).then(|| binary_copier(settings, &overrides));
    let init_containers = appended(Vec::from_iter(copier), &overrides.init_containers);
    PodSpec {
        // A restarted container could apply a plan a second time.
        restart_policy: Some("Never".to_owned()),
        service_account_name: template.service_account.clone(),
        automount_service_account_token: template.anonymous.as_ref().map(|_| false),
        image_pull_secrets: template.anonymous.clone(),
        termination_grace_period_seconds: template.grace_seconds,
        subdomain: settings.subdomain.then(|| SERVICE.to_owned()),
        // The pause container then reaps provisioners' orphans, which would pile up in a kept pod.
        share_process_namespace: template.is_kept.then_some(true),
        security_context: Some(PodSecurityContext {
            seccomp_profile: default_seccomp(),
            ..Default::default()
        }),
        init_containers: Some(init_containers).filter(|all| !all.is_empty()),
        containers: vec![runner_container(template, delivery, settings)],
        volumes: Some(appended(volumes(delivery, settings), &overrides.volumes)),
        node_selector: overrides.node_selector,
        affinity: overrides.affinity.or_else(own_architecture),
        tolerations: overrides.tolerations,
        host_aliases: overrides.host_aliases,
        priority_class_name: overrides.priority_class_name,
        ..PodSpec::default()
    }
}

fn binary_copier(settings: &PodSettings, overrides: &RunnerPodSpec) -> Container {
    Container {
        name: COPIER.to_owned(),
        image: Some(settings.nigari_image.clone()),
        image_pull_policy: Some("IfNotPresent".to_owned()),
        command: Some(
            ["nigari", "copy-self", &format!("{BINARY_DIR}/nigari")].map(str::to_owned).into(),
        ),
        // A quota may demand these. They add nothing to the pod's total.
        resources: overrides.resources.clone(),
        security_context: Some(overrides.security_context.clone().unwrap_or_else(hardened)),
        volume_mounts: Some(vec![mount(BINARY_VOLUME, BINARY_DIR, false)]),
        termination_message_policy: Some("FallbackToLogsOnError".to_owned()),
        ..Container::default()
    }
}

fn runner_container(template: &Template, delivery: Delivery, settings: &PodSettings) -> Container {
    let overrides = &template.overrides;
    let program = match delivery {
        Delivery::InImage => INSTALLED_BINARY.to_owned(),
        Delivery::ImageVolume => format!("{BINARY_DIR}{INSTALLED_BINARY}"),
        Delivery::InitContainer => format!("{BINARY_DIR}/nigari"),
    };
    let (port, size) = (settings.port.to_string(), settings.max_message_mib.to_string());
    let arguments = [
        "--grpc-port",
        &port,
        "--tls-secret-name",
        RUNNER_SECRET,
        "--grpc-max-message-size",
        &size,
    ];
    let mut mounts = vec![
        mount("temp", "/tmp", false),
        mount("home", HOME, false),
        mount("nigari-tls", &format!("{TLS_ROOT}/{RUNNER_SECRET}"), true),
    ];
    mounts.extend((delivery != Delivery::InImage).then(|| mount(BINARY_VOLUME, BINARY_DIR, true)));
    Container {
        name: CONTAINER.to_owned(),
        image: Some(template.image(settings).to_owned()),
        image_pull_policy: Some("IfNotPresent".to_owned()),
        command: Some(vec![program, "runner".to_owned()]),
        args: Some(arguments.map(str::to_owned).into()),
        ports: Some(vec![ContainerPort {
            name: Some(PORT_NAME.to_owned()),
            container_port: settings.port.into(),
            ..ContainerPort::default()
        }]),
        env: Some(environment(settings, overrides)),
        env_from: overrides.env_from.clone(),
        resources: overrides.resources.clone(),
        security_context: Some(overrides.security_context.clone().unwrap_or_else(hardened)),
        volume_mounts: Some(appended(mounts, &overrides.volume_mounts)),
        termination_message_policy: Some("FallbackToLogsOnError".to_owned()),
        ..Container::default()
    }
}

fn environment(settings: &PodSettings, overrides: &RunnerPodSpec) -> Vec<EnvVar> {
    let literal = |name: &str, value: &str| EnvVar {
        name: name.into(),
        value: Some(value.into()),
        value_from: None,
    };
    let of_pod = |name: &str, field: &str| {
        let field_ref = Some(ObjectFieldSelector { field_path: field.into(), api_version: None });
        EnvVar {
            name: name.into(),
            value: None,
            value_from: Some(EnvVarSource { field_ref, ..Default::default() }),
        }
    };
    let mut built_in =
        vec![of_pod("POD_NAME", "metadata.name"), of_pod("POD_NAMESPACE", "metadata.namespace")];
    built_in.push(literal("HOME", HOME));
    built_in.extend(settings.proxies.iter().map(|(name, value)| literal(name, value)));
    let is_given = |name: &str| overrides.env.iter().flatten().any(|theirs| theirs.name == name);
    if settings.authorities.is_some() && !is_given("SSL_CERT_FILE") {
        let file = format!("{TLS_ROOT}/{RUNNER_SECRET}/{TRUSTED_FILE}");
        // Git, which fetches modules, does not read the first.
        built_in.extend(["SSL_CERT_FILE", "GIT_SSL_CAINFO"].map(|name| literal(name, &file)));
    }
    built_in.retain(|ours| !is_given(&ours.name));
    appended(built_in, &overrides.env)
}

fn volumes(delivery: Delivery, settings: &PodSettings) -> Vec<Volume> {
    let scratch = |name: &str| Volume {
        name: name.into(),
        empty_dir: Some(EmptyDirVolumeSource::default()),
        ..Default::default()
    };
    let secret = Some(SecretVolumeSource {
        secret_name: Some(RUNNER_SECRET.to_owned()),
        ..Default::default()
    });
    let image = Some(ImageVolumeSource {
        reference: Some(settings.nigari_image.clone()),
        pull_policy: Some("IfNotPresent".to_owned()),
    });
    let binary = match delivery {
        Delivery::InImage => None,
        Delivery::ImageVolume => {
            Some(Volume { name: BINARY_VOLUME.into(), image, ..Default::default() })
        }
        Delivery::InitContainer => Some(scratch(BINARY_VOLUME)),
    };
    let tls = Volume { name: "nigari-tls".into(), secret, ..Default::default() };
    [scratch("temp"), scratch("home"), tls].into_iter().chain(binary).collect()
}

fn mount(volume: &str, path: &str, read_only: bool) -> VolumeMount {
    VolumeMount {
        name: volume.into(),
        mount_path: path.into(),
        read_only: read_only.then_some(true),
        ..Default::default()
    }
}

/// In a mixed cluster, the manager's is the one architecture that our images are known to have.
fn own_architecture() -> Option<k8s_openapi::api::core::v1::Affinity> {
    let name = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let rule =
        serde_json::json!({ "key": "kubernetes.io/arch", "operator": "In", "values": [name] });
    let terms =
        serde_json::json!([{ "weight": 100, "preference": { "matchExpressions": [rule] } }]);
    let affinity = serde_json::json!({ "nodeAffinity": { "preferredDuringSchedulingIgnoredDuringExecution": terms } });
    serde_json::from_value(affinity).ok()
}

fn hardened() -> SecurityContext {
    SecurityContext {
        run_as_user: Some(USER),
        run_as_non_root: Some(true),
        read_only_root_filesystem: Some(true),
        allow_privilege_escalation: Some(false),
        capabilities: Some(Capabilities { drop: Some(vec!["ALL".to_owned()]), add: None }),
        seccomp_profile: default_seccomp(),
        ..SecurityContext::default()
    }
}

fn default_seccomp() -> Option<SeccompProfile> {
    Some(SeccompProfile { type_: "RuntimeDefault".to_owned(), localhost_profile: None })
}

pub(super) fn headless_service(settings: &PodSettings) -> Service {
    let port = ServicePort {
        name: Some(PORT_NAME.to_owned()),
        port: settings.port.into(),
        ..Default::default()
    };
    Service {
        metadata: ObjectMeta {
            name: Some(SERVICE.to_owned()),
            labels: Some(strings(SELECTOR)),
            ..Default::default()
        },
        spec: Some(ServiceSpec {
            cluster_ip: Some("None".to_owned()),
            ip_family_policy: Some("PreferDualStack".to_owned()),
            selector: Some(strings(SELECTOR)),
            ports: Some(vec![port]),
            // A runner that is terminating still has a result to hand over.
            publish_not_ready_addresses: Some(true),
            ..ServiceSpec::default()
        }),
        status: None,
    }
}

/// Refuses every eviction of one run's pod. `maxUnavailable` would need an owner that can scale.
pub(super) fn disruption_budget(run: &Run, runner: &RunnerRecord) -> PodDisruptionBudget {
    let owner = OwnerReference {
        api_version: "v1".to_owned(),
        kind: "Pod".to_owned(),
        name: runner.name.clone(),
        uid: runner.pod_uid.clone().unwrap_or_default(),
        ..OwnerReference::default()
    };
    let match_labels = Some(strings([(RUN_LABEL, &run.uid().unwrap_or_default())]));
    PodDisruptionBudget {
        metadata: ObjectMeta {
            name: Some(budget_name(run)),
            owner_references: Some(vec![owner]),
            ..Default::default()
        },
        spec: Some(PodDisruptionBudgetSpec {
            min_available: Some(IntOrString::Int(1)),
            selector: Some(LabelSelector { match_labels, match_expressions: None }),
            ..PodDisruptionBudgetSpec::default()
        }),
        status: None,
    }
}

pub(super) fn budget_name(run: &Run) -> String {
    format!("tf-runner-{}", run.uid().unwrap_or_default())
}

fn appended<T: Clone>(ours: impl Into<Vec<T>>, theirs: &Option<Vec<T>>) -> Vec<T> {
    [ours.into(), theirs.clone().unwrap_or_default()].concat()
}

fn strings<const N: usize>(pairs: [(&str, &str); N]) -> BTreeMap<String, String> {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}
