//! Changes to the runner pod.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Affinity, Container, EnvFromSource, EnvVar, HostAlias, ResourceRequirements, SecurityContext,
    Toleration, Volume, VolumeMount,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// Changes to the runner pod.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunnerPodTemplate {
    /// Labels and annotations.
    pub metadata: Option<RunnerPodMetadata>,
    /// Changes to the pod and its container.
    pub spec: Option<RunnerPodSpec>,
}

/// Labels and annotations for the runner pod.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunnerPodMetadata {
    /// Labels, which override the built-in ones outside `nigari.dev/`.
    pub labels: Option<BTreeMap<String, String>>,
    /// Annotations.
    pub annotations: Option<BTreeMap<String, String>>,
}

/// Changes to the runner pod and its container.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunnerPodSpec {
    /// Any image with `tofu` or `terraform` on its PATH.
    pub image: Option<String>,
    /// Environment variables, which override the built-in ones by name.
    pub env: Option<Vec<EnvVar>>,
    /// Secrets and ConfigMaps whose keys become environment variables.
    pub env_from: Option<Vec<EnvFromSource>>,
    /// The container's requests and limits.
    pub resources: Option<ResourceRequirements>,
    /// Replaces the container's security context.
    pub security_context: Option<SecurityContext>,
    /// More volumes.
    pub volumes: Option<Vec<Volume>>,
    /// More mounts in the container.
    pub volume_mounts: Option<Vec<VolumeMount>>,
    /// Containers that run before the runner.
    pub init_containers: Option<Vec<Container>>,
    /// The pod's node selector.
    pub node_selector: Option<BTreeMap<String, String>>,
    /// The pod's affinity.
    pub affinity: Option<Affinity>,
    /// The pod's tolerations.
    pub tolerations: Option<Vec<Toleration>>,
    /// Entries for the pod's hosts file.
    pub host_aliases: Option<Vec<HostAlias>>,
    /// The pod's priority class.
    pub priority_class_name: Option<String>,
}

/// What to tell someone whose runner has run out of memory under `limit`.
pub fn memory_advice(limit: Option<&str>) -> String {
    const FIELD: &str = "spec.runnerPodTemplate.spec.resources";
    const FOR_PLANS: &str = "or its namesake in spec.plan, if plans have their own template";
    match limit {
        Some(limit) => format!("Its limit is {limit}: raise {FIELD}.limits.memory, {FOR_PLANS}"),
        None => format!(
            "It has no limit, so its node was full: set {FIELD}.requests.memory, {FOR_PLANS}"
        ),
    }
}
