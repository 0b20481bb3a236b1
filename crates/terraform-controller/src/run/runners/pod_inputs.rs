//! What a runner pod reads once, at its start. A pod that was started earlier may stand in for a
//! new one only while none of that has changed.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{
    ConfigMap, DownwardAPIVolumeFile, ObjectFieldSelector, PodSpec, Secret, ServiceAccount, Volume,
};
use kube::{Api, Client, ResourceExt};
use nigari_api::names::is_name;

use super::pod_spec::COPIER;
use crate::trust::RUNNER_SECRET;

const READS_AT_ONCE: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Input {
    Secret(String),
    ConfigMap(String),
    /// Admission turns its annotations into a cloud identity.
    Account(String),
}

/// The Secrets and ConfigMaps behind the pod's environment.
pub(super) fn of_environment(pod: &PodSpec) -> BTreeSet<Input> {
    let mut inputs = BTreeSet::new();
    for container in &pod.containers {
        for from in container.env.iter().flatten().filter_map(|it| it.value_from.as_ref()) {
            inputs.extend(from.secret_key_ref.iter().map(|it| Input::Secret(it.name.clone())));
            inputs
                .extend(from.config_map_key_ref.iter().map(|it| Input::ConfigMap(it.name.clone())));
        }
        for from in container.env_from.iter().flatten() {
            inputs.extend(from.secret_ref.iter().map(|it| Input::Secret(it.name.clone())));
            inputs.extend(from.config_map_ref.iter().map(|it| Input::ConfigMap(it.name.clone())));
        }
    }
    inputs
}

/// All that a spare would read. `None` if it may also get what cannot be checked, such as the
/// credentials that an init container fetches, if it can tell that it is not its run's own pod, or
/// if it could evict another pod only to wait.
pub(super) fn of_spare(pod: &PodSpec) -> Option<BTreeSet<Input>> {
    let [runner] = &pod.containers[..] else { return None };
    let names_its_pod = runner.env.iter().flatten().any(|it| {
        let field = it.value_from.as_ref().and_then(|from| from.field_ref.as_ref());
        (it.name != "POD_NAME" && field.is_some_and(differs_in_a_spare))
            || it.value.as_ref().is_some_and(|value| value.contains("$(POD_NAME)"))
    });
    let may_preempt = pod.priority > Some(0) && pod.preemption_policy.as_deref() != Some("Never");
    if names_its_pod
        || may_preempt
        || pod.init_containers.iter().flatten().any(|it| it.name != COPIER)
    {
        return None;
    }
    let mut inputs = of_environment(pod);
    for volume in pod.volumes.iter().flatten() {
        inputs.extend(of_volume(volume)?);
    }
    // The runner reads these two again whenever it needs them.
    inputs.remove(&Input::Secret(RUNNER_SECRET.to_owned()));
    inputs.remove(&Input::ConfigMap("kube-root-ca.crt".to_owned()));
    inputs.extend(pod.service_account_name.clone().map(Input::Account));
    Some(inputs)
}

fn of_volume(volume: &Volume) -> Option<Vec<Input>> {
    let is_alike = |files: &Option<Vec<DownwardAPIVolumeFile>>| {
        !files.iter().flatten().filter_map(|it| it.field_ref.as_ref()).any(differs_in_a_spare)
    };
    match volume {
        Volume { empty_dir: Some(_), .. } | Volume { image: Some(_), .. } => Some(Vec::new()),
        Volume { secret: Some(it), .. } => Some(vec![Input::Secret(it.secret_name.clone()?)]),
        Volume { config_map: Some(it), .. } => Some(vec![Input::ConfigMap(it.name.clone())]),
        Volume { downward_api: Some(it), .. } => is_alike(&it.items).then(Vec::new),
        Volume { projected: Some(projected), .. } => {
            let mut inputs = Vec::new();
            for source in projected.sources.iter().flatten() {
                source.downward_api.iter().all(|it| is_alike(&it.items)).then_some(())?;
                inputs.extend(source.secret.iter().map(|it| Input::Secret(it.name.clone())));
                inputs.extend(source.config_map.iter().map(|it| Input::ConfigMap(it.name.clone())));
            }
            Some(inputs)
        }
        _ => None,
    }
}

fn differs_in_a_spare(field: &ObjectFieldSelector) -> bool {
    let path = field.field_path.as_str();
    path == "metadata.name"
        || path.starts_with("metadata.labels")
        || path.starts_with("metadata.annotations")
}

/// Each with its resourceVersion, unless it does not exist.
pub(super) async fn versions(
    client: &Client,
    namespace: &str,
    inputs: Vec<Input>,
) -> kube::Result<Vec<(Input, Option<String>)>> {
    let read = |input: Input| async move {
        let version = match &input {
            Input::Secret(name) => version::<Secret>(client, namespace, name).await,
            Input::ConfigMap(name) => version::<ConfigMap>(client, namespace, name).await,
            Input::Account(name) => version::<ServiceAccount>(client, namespace, name).await,
        };
        Ok((input, version?))
    };
    stream::iter(inputs).map(read).buffered(READS_AT_ONCE).try_collect().await
}

async fn version<K>(client: &Client, namespace: &str, name: &str) -> kube::Result<Option<String>>
where
    K: kube::Resource<Scope = k8s_openapi::NamespaceResourceScope, DynamicType = ()>,
    K: Clone + serde::de::DeserializeOwned + std::fmt::Debug,
{
    if !is_name(name) {
        return Ok(None);
    }
    let found = Api::<K>::namespaced(client.clone(), namespace).get_metadata_opt(name).await?;
    Ok(found.and_then(|it| it.resource_version()))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn inputs(mut pod: Value, environment: Value) -> Option<Vec<Input>> {
        let runner = json!({ "name": "tf-runner", "env": environment });
        pod["containers"] =
            [vec![runner], pod["containers"].as_array().cloned().unwrap_or_default()]
                .concat()
                .into();
        of_spare(&serde_json::from_value(pod).unwrap()).map(Vec::from_iter)
    }

    #[test]
    fn a_spare_depends_on_its_account_and_on_each_secret_and_map_that_it_starts_with() {
        let token = json!({ "serviceAccountToken": { "path": "token" } });
        let volumes = json!([
            { "name": "a", "secret": { "secretName": RUNNER_SECRET } },
            { "name": "b", "projected": { "sources": [token, { "configMap": { "name": "files" } }] } },
        ]);
        let key = json!([{ "name": "KEY", "valueFrom": { "secretKeyRef": { "name": "cloud", "key": "a" } } }]);
        assert_eq!(
            inputs(json!({ "serviceAccountName": "runner", "volumes": volumes }), key).unwrap(),
            [
                Input::Secret("cloud".into()),
                Input::ConfigMap("files".into()),
                Input::Account("runner".into())
            ]
        );
    }

    #[test]
    fn a_pod_that_starts_with_what_cannot_be_checked_or_names_itself_gets_no_pool() {
        let label =
            json!({ "fieldRef": { "fieldPath": "metadata.labels['nigari.dev/terraform']" } });
        for (pod, environment) in [
            (json!({ "initContainers": [{ "name": "vault-agent-init" }] }), json!([])),
            (json!({ "priority": 1000 }), json!([])),
            (json!({ "containers": [{ "name": "proxy" }] }), json!([])),
            (json!({ "volumes": [{ "name": "a", "csi": { "driver": "secrets" } }] }), json!([])),
            (
                json!({ "volumes": [{ "name": "a", "persistentVolumeClaim": { "claimName": "a" } }] }),
                json!([]),
            ),
            (
                json!({ "volumes": [{ "name": "a", "downwardAPI": { "items": [label] } }] }),
                json!([]),
            ),
            (json!({}), json!([{ "name": "TF_VAR_name", "valueFrom": label }])),
            (json!({}), json!([{ "name": "TF_VAR_name", "value": "$(POD_NAME)" }])),
        ] {
            assert_eq!(inputs(pod.clone(), environment.clone()), None, "{pod} {environment}");
        }
    }
}
