//! A run's secret values, for masking text that does not pass through its runner.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Secret;
use nigari_api::{Reason, Terraform, names::is_name};
use nigari_kube_ext::{key::Key, problem::Problem, scope::ClusterScope};
use nigari_tofu::redact::{Redactor, leaves};

use crate::model::RunInputs;

/// Masks every secret input except the pod's environment, for which see [`secret_environment`].
pub(super) fn redactor(inputs: &RunInputs) -> Redactor {
    let recipe = &inputs.recipe;
    let variables = &recipe.variables;
    let values = inputs.secret_variables().filter_map(|name| variables.values.get(name));
    let files = recipe.files.mapped.iter().map(|it| &it.content).chain([&recipe.files.cli_config]);
    let files = files.filter_map(|content| String::from_utf8(content.0.clone()).ok());
    Redactor::new(
        values
            .flat_map(leaves)
            .chain(files)
            .chain(inputs.secret_texts())
            .chain(inputs.secret_settings()),
    )
}

/// The pod's environment variables that come from Secrets, with the values that those have now.
pub(super) async fn secret_environment(
    cluster: &ClusterScope,
    object: &Terraform,
) -> Result<BTreeMap<String, String>, Problem> {
    let template = object.spec.runner_pod_template.clone();
    let pod = template.and_then(|template| template.spec).unwrap_or_default();
    let mut environment = BTreeMap::new();
    for from in pod.env_from.into_iter().flatten() {
        let Some(secret) = from.secret_ref else { continue };
        let prefix = from.prefix.unwrap_or_default();
        let entries = read(cluster, object, &secret.name).await?.into_iter();
        environment.extend(entries.map(|(key, value)| (format!("{prefix}{key}"), value)));
    }
    for variable in pod.env.into_iter().flatten() {
        let Some(from) = variable.value_from.and_then(|it| it.secret_key_ref) else { continue };
        let value = read(cluster, object, &from.name).await?.remove(&from.key);
        environment.insert(variable.name, value.unwrap_or_default());
    }
    Ok(environment)
}

/// A missing Secret counts as empty. The kubelet reports it if it is required.
async fn read(
    cluster: &ClusterScope,
    object: &Terraform,
    name: &str,
) -> Result<BTreeMap<String, String>, Problem> {
    if !is_name(name) {
        return Ok(BTreeMap::new());
    }
    let secret = cluster.api::<Secret>(&Key::of(object).namespace).get_opt(name).await;
    let secret =
        secret.map_err(Problem::api(Reason::RunnerFailed, format!("read Secret {name}")))?;
    let data = secret.and_then(|secret| secret.data).unwrap_or_default().into_iter();
    Ok(data.map(|(key, value)| (key, String::from_utf8_lossy(&value.0).into_owned())).collect())
}
