//! Checks on a spec that its schema cannot express.

use std::time::Duration;

use super::{checks::HealthProtocol, references::references, spec::TerraformSpec};
use crate::names::is_name;

/// What is wrong with a spec, and how to correct it.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidSpec(pub String);

const LONGEST_WAIT: Duration = Duration::from_hours(24 * 365 * 100);
const MAX_LISTED: usize = 64;
/// A Terragrunt unit that depends on a stack depends on each of its units.
const MAX_DEPENDENCIES: usize = 500;

/// Runs every check that a manager with runner pods makes on a spec.
pub fn check_spec(spec: &TerraformSpec) -> Result<(), InvalidSpec> {
    check_fields(spec)?;
    workspace_name(spec.workspace.as_deref())?;
    check_backend(spec)
}

/// Refuses a Kubernetes `backendConfig` without `secretSuffix`. A default suffix would put the
/// state under another name than tofu-controller's.
pub fn check_backend(spec: &TerraformSpec) -> Result<(), InvalidSpec> {
    let is_empty = |text: &Option<String>| text.as_ref().is_none_or(String::is_empty);
    let lacks_suffix = spec.backend_config.as_ref().is_some_and(|config| {
        config.disable != Some(true)
            && is_empty(&config.custom_configuration)
            && is_empty(&config.secret_suffix)
    });
    if lacks_suffix && spec.cloud.is_none() {
        let message = "spec.backendConfig needs secretSuffix, customConfiguration or disable";
        return Err(InvalidSpec(message.to_owned()));
    }
    Ok(())
}

/// Checks all but the backend and the workspace.
pub fn check_fields(spec: &TerraformSpec) -> Result<(), InvalidSpec> {
    names(spec)?;
    durations(spec)?;
    super::terragrunt::check_terragrunt(spec)?;
    super::planning::check_planning(spec)?;
    let include = spec.change_detection.as_ref().and_then(|it| it.include.as_ref());
    for (field, count, most) in [
        ("dependsOn", spec.depends_on.as_ref().map(Vec::len), MAX_DEPENDENCIES),
        ("healthChecks", spec.health_checks.as_ref().map(Vec::len), MAX_LISTED),
        ("webhooks", spec.webhooks.as_ref().map(Vec::len), MAX_LISTED),
        ("changeDetection.include", include.map(Vec::len), MAX_LISTED),
        ("tfVarsFiles", spec.tf_vars_files.as_ref().map(Vec::len), MAX_LISTED),
    ] {
        if count > Some(most) {
            return Err(InvalidSpec(format!(
                "spec.{field} has over {most} entries; split the object"
            )));
        }
    }
    let writes = spec.write_outputs_to_secret.is_some()
        || spec.destroy_resources_on_deletion == Some(true)
        || spec.tfstate.is_some();
    if writes && spec.pull_request_commit().is_some() {
        let message = "spec.branchPlanner.commit marks a pull request's plan, which changes nothing. \
                       Remove it, or writeOutputsToSecret, destroyResourcesOnDeletion and tfstate";
        return Err(InvalidSpec(message.to_owned()));
    }
    let planner = spec.branch_planner.clone().unwrap_or_default();
    if (planner.commit.is_none() && (planner.base.is_some() || planner.outputs.is_some()))
        || (planner.base.is_some() && spec.git.is_none())
    {
        return Err(InvalidSpec("spec.branchPlanner.base and outputs are for the copies that the planner makes; remove them".to_owned()));
    }
    if spec.parallelism.is_some_and(|count| count < 0) {
        return Err(InvalidSpec("spec.parallelism is negative; use 0 for the default".to_owned()));
    }
    if spec.tfstate.as_ref().is_some_and(|it| it.remove_empty_state == Some(true))
        && !is_in_cluster(spec)
    {
        let message = "spec.tfstate.removeEmptyState needs the default backend, or backendConfig.inClusterConfig; remove it";
        return Err(InvalidSpec(message.to_owned()));
    }
    for check in spec.health_checks.iter().flatten() {
        check
            .timeout
            .iter()
            .try_for_each(|text| spec_duration("healthChecks[].timeout", text).map(drop))?;
        let (field, given) = match check.protocol {
            HealthProtocol::Tcp => ("address", &check.address),
            HealthProtocol::Http => ("url", &check.url),
        };
        if given.as_ref().is_none_or(String::is_empty) {
            return Err(InvalidSpec(format!(
                "Health check {} has no {field}; add one",
                check.name
            )));
        }
    }
    let mut payloads =
        spec.webhooks.iter().flatten().filter_map(|hook| hook.payload_type.as_deref());
    match payloads.find(|kind| !["SpecAndPlan", "SpecOnly", "PlanOnly"].contains(kind)) {
        Some(kind) => Err(InvalidSpec(format!(
            "spec.webhooks[].payloadType is {kind:?}; use SpecAndPlan, SpecOnly or PlanOnly"
        ))),
        None => Ok(()),
    }
}

fn names(spec: &TerraformSpec) -> Result<(), InvalidSpec> {
    let mut all = Vec::from_iter(references(spec).iter().map(|it| (it.field, it.name, None)));
    all.extend(spec.source_ref.iter().map(|it| ("sourceRef", &*it.name, it.namespace.as_deref())));
    all.extend(
        spec.git
            .iter()
            .flat_map(|git| &git.secret_ref)
            .map(|it| ("git.secretRef", &*it.name, None)),
    );
    all.extend(
        spec.write_outputs_to_secret.iter().map(|it| ("writeOutputsToSecret", &*it.name, None)),
    );
    all.extend(
        spec.depends_on
            .iter()
            .flatten()
            .map(|it| ("dependsOn[]", &*it.name, it.namespace.as_deref())),
    );
    all.extend(spec.cli_config_secret_ref.iter().map(|it| {
        ("cliConfigSecretRef", it.name.as_deref().unwrap_or_default(), it.namespace.as_deref())
    }));
    for (field, name, namespace) in all {
        for (part, name) in
            [("name", Some(name)), ("namespace", namespace.filter(|name| !name.is_empty()))]
        {
            if let Some(name) = name.filter(|name| !is_name(name)) {
                return Err(InvalidSpec(format!(
                    "spec.{field}.{part} is {name:?}, but a name has only lower-case letters, digits, '-' and '.'"
                )));
            }
        }
    }
    Ok(())
}

/// Parses the Go duration in `spec.FIELD`.
pub fn spec_duration(field: &str, text: &str) -> Result<Duration, InvalidSpec> {
    crate::go_duration(text).filter(|wait| *wait <= LONGEST_WAIT).ok_or_else(|| {
        let message = format!(
            "spec.{field} is {text:?}, which is no duration; write one like 30s, 10m or 1h30m"
        );
        InvalidSpec(message)
    })
}

/// The workspace's name, or `default`. Refuses one that is unsafe as a command-line argument.
pub fn workspace_name(given: Option<&str>) -> Result<String, InvalidSpec> {
    let name = given.filter(|name| !name.is_empty()).unwrap_or("default");
    let allowed = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
    if name.len() > 128 || name.starts_with(['-', '.']) || !name.chars().all(allowed) {
        let message = format!(
            "spec.workspace is {name:?}; use up to 128 letters, digits, and inner '-', '_' or '.'"
        );
        return Err(InvalidSpec(message));
    }
    Ok(name.to_owned())
}

fn durations(spec: &TerraformSpec) -> Result<(), InvalidSpec> {
    let resumes = spec.remediation.as_ref().is_some_and(|it| it.resume_at_interval == Some(true));
    if spec_duration("interval", &spec.interval)?.is_zero() && resumes {
        let message = "spec.remediation.resumeAtInterval needs a spec.interval above zero";
        return Err(InvalidSpec(message.to_owned()));
    }
    for (field, text) in [
        ("maxRetryInterval", spec.max_retry_interval.as_ref()),
        ("git.interval", spec.git.as_ref().and_then(|git| git.interval.as_ref())),
        ("retryInterval", spec.retry_interval.as_ref()),
        ("tfstate.lockTimeout", spec.tfstate.as_ref().and_then(|it| it.lock_timeout.as_ref())),
    ] {
        text.map(|text| spec_duration(field, text)).transpose()?;
    }
    Ok(())
}

/// Whether the spec itself puts the state in this cluster.
pub fn is_in_cluster(spec: &TerraformSpec) -> bool {
    spec.cloud.is_none()
        && spec.backend_config.as_ref().is_none_or(|config| {
            config.in_cluster_config == Some(true)
                && config.disable != Some(true)
                && config.custom_configuration.as_ref().is_none_or(String::is_empty)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_may_depend_on_500_others() {
        let check = |count| {
            let names = Vec::from_iter(
                (0..count).map(|it| serde_json::json!({ "name": format!("a{it}") })),
            );
            let spec = serde_json::json!({ "interval": "1h", "git": { "url": "https://example.com/a" }, "dependsOn": names });
            check_fields(&serde_json::from_value(spec).unwrap())
        };
        assert_eq!(check(500), Ok(()));
        assert!(check(501).unwrap_err().0.starts_with("spec.dependsOn has over 500"));
    }

    #[test]
    fn a_workspace_cannot_be_an_option() {
        assert!(workspace_name(Some("-state=/x")).unwrap_err().0.starts_with("spec.workspace is"));
    }
}
