//! Refusing a spec that the schema admits, and that no run could honour.

use std::time::Duration;

use kube::ResourceExt;
use nigari_api::{
    Terraform,
    names::{ONE_OFF, is_name},
    run::OneOff,
    terraform::{HealthProtocol, TerraformSpec},
};

use super::{Policy, backend, data};
use crate::{
    context::Key,
    problem::{Problem, reason},
    state_secret::is_in_cluster,
};

const LONGEST_WAIT: Duration = Duration::from_hours(24 * 365 * 100);
const MAX_ADDRESS_BYTES: usize = 1024;
const MAX_ONE_OFF_BYTES: usize = 32 << 10;
const MAX_LISTED: usize = 64;

/// Why a manager with runner pods would refuse this object's spec, if it would.
pub fn check_spec(object: &Terraform) -> Result<(), Problem> {
    Policy::of_spec(&object.spec)?;
    backend::workspace(object.spec.workspace.as_deref())?;
    backend::render(&object.spec, &Key::of(object), None).map(drop)
}

fn invalid(message: String) -> Problem {
    Problem::permanent(reason::INVALID_SPEC, message)
}

pub(super) fn fields(spec: &TerraformSpec) -> Result<(), Problem> {
    names(spec)?;
    for (field, count) in [
        ("dependsOn", spec.depends_on.as_ref().map(Vec::len)),
        ("healthChecks", spec.health_checks.as_ref().map(Vec::len)),
        ("webhooks", spec.webhooks.as_ref().map(Vec::len)),
        (
            "changeDetection.include",
            spec.change_detection.as_ref().and_then(|it| Some(it.include.as_ref()?.len())),
        ),
        ("tfVarsFiles", spec.tf_vars_files.as_ref().map(Vec::len)),
    ] {
        if count > Some(MAX_LISTED) {
            return Err(invalid(format!(
                "spec.{field} has over {MAX_LISTED} entries; split the object"
            )));
        }
    }
    let writes = spec.write_outputs_to_secret.is_some()
        || spec.destroy_resources_on_deletion == Some(true)
        || spec.tfstate.is_some();
    if writes && spec.pull_request_commit().is_some() {
        let message = "spec.branchPlanner.commit marks a pull request's plan, which changes nothing. \
                       Remove it, or writeOutputsToSecret, destroyResourcesOnDeletion and tfstate";
        return Err(invalid(message.to_owned()));
    }
    if spec.parallelism.is_some_and(|count| count < 0) {
        return Err(invalid("spec.parallelism is negative; use 0 for the default".to_owned()));
    }
    if spec.tfstate.as_ref().is_some_and(|it| it.remove_empty_state == Some(true))
        && !is_in_cluster(spec)
    {
        let message = "spec.tfstate.removeEmptyState needs the default backend, or backendConfig.inClusterConfig; remove it";
        return Err(invalid(message.to_owned()));
    }
    for check in spec.health_checks.iter().flatten() {
        check
            .timeout
            .iter()
            .try_for_each(|text| duration("healthChecks[].timeout", text).map(drop))?;
        let (field, given) = match check.protocol {
            HealthProtocol::Tcp => ("address", &check.address),
            HealthProtocol::Http => ("url", &check.url),
        };
        if given.as_ref().is_none_or(String::is_empty) {
            return Err(invalid(format!("Health check {} has no {field}; add one", check.name)));
        }
    }
    let mut payloads =
        spec.webhooks.iter().flatten().filter_map(|hook| hook.payload_type.as_deref());
    match payloads.find(|kind| !["SpecAndPlan", "SpecOnly", "PlanOnly"].contains(kind)) {
        Some(kind) => Err(invalid(format!(
            "spec.webhooks[].payloadType is {kind:?}; use SpecAndPlan, SpecOnly or PlanOnly"
        ))),
        None => Ok(()),
    }
}

fn names(spec: &TerraformSpec) -> Result<(), Problem> {
    let mut all = Vec::from_iter(data::references(spec).iter().map(|it| (it.field, it.name, None)));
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
                return Err(invalid(format!(
                    "spec.{field}.{part} is {name:?}, but a name has only lower-case letters, digits, '-' and '.'"
                )));
            }
        }
    }
    Ok(())
}

/// The object's one-off request, unless it has been carried out, never could be, or is another's.
pub(super) fn one_off(object: &Terraform) -> Result<Option<OneOff>, Problem> {
    let is_moot = object.metadata.deletion_timestamp.is_some()
        || object.spec.destroy == Some(true)
        || object.spec.approve_plan.as_deref() == Some("disable");
    let Some(text) = object.annotations().get(ONE_OFF).filter(|_| !is_moot) else {
        return Ok(None);
    };
    let request = serde_json::from_str::<OneOff>(text).ok().filter(|request| {
        text.len() <= MAX_ONE_OFF_BYTES
            && request.replace.iter().chain(request.import.keys()).all(|it| is_address(it))
    });
    let request = request.ok_or(invalid(format!(
        "The annotation {ONE_OFF} is not valid; remove it, and use `nigari replace` or `nigari import`"
    )))?;
    let handled = object.status.as_ref().and_then(|status| status.last_handled_one_off.as_ref());
    Ok(Some(request)
        .filter(|it| Some(&it.uid) == object.metadata.uid.as_ref() && Some(&it.id) != handled))
}

/// Whether `text` is a resource's address, such as `module.a["b"].kind.name[0]`, and nothing more.
pub fn is_address(text: &str) -> bool {
    fn step(text: &str) -> Option<&str> {
        let rest = text
            .trim_start_matches(|letter: char| letter.is_alphanumeric() || "_-".contains(letter));
        let rest = Some(rest).filter(|rest| rest.len() < text.len())?;
        let Some(index) = rest.strip_prefix('[') else { return Some(rest) };
        let mut keys = serde_json::Deserializer::from_str(index).into_iter::<serde_json::Value>();
        let key = keys.next()?.ok()?;
        let is_plain = key.is_u64()
            || key.as_str().is_some_and(|key| !key.contains("${") && !key.contains("%{"));
        index[keys.byte_offset()..].strip_prefix(']').filter(|_| is_plain)
    }
    let mut rest = step(text).filter(|rest| !rest.is_empty() && text.len() <= MAX_ADDRESS_BYTES);
    while let Some(more) = rest.filter(|rest| !rest.is_empty()) {
        rest = more.strip_prefix('.').and_then(step);
    }
    rest.is_some()
}

pub(crate) fn duration(field: &str, text: &str) -> Result<Duration, Problem> {
    let parsed = text
        .parse::<kube::core::Duration>()
        .ok()
        .filter(|parsed| !text.is_empty() && !parsed.is_negative());
    parsed.map(Duration::from).filter(|wait| *wait <= LONGEST_WAIT).ok_or_else(|| {
        let message = format!(
            "spec.{field} is {text:?}, which is no duration; write one like 30s, 10m or 1h30m"
        );
        Problem::permanent(reason::INVALID_SPEC, message)
    })
}

pub(super) fn refuse_fields(
    fields: &[(&str, bool)],
    complaint: &str,
    alternative: &str,
) -> Result<(), Problem> {
    let set: Vec<String> =
        fields.iter().filter(|(_, set)| *set).map(|(field, _)| format!("spec.{field}")).collect();
    if set.is_empty() {
        return Ok(());
    }
    let message =
        format!("{complaint} {}, so nothing runs. Remove that, or {alternative}", set.join(", "));
    Err(Problem::permanent(reason::UNSUPPORTED_FIELD, message))
}

/// Of the pod template, a process can take only environment variables with literal values.
pub(super) fn pod_only_fields(spec: &TerraformSpec) -> [(&'static str, bool); 3] {
    let template = spec.runner_pod_template.clone().unwrap_or_default();
    let mut rest = template.spec.unwrap_or_default();
    rest.env.take_if(|env| env.iter().all(|variable| variable.value_from.is_none()));
    [
        (
            "runnerPodTemplate",
            rest != Default::default()
                || template.metadata.unwrap_or_default() != Default::default(),
        ),
        (
            "runnerTerminationGracePeriodSeconds",
            spec.runner_termination_grace_period_seconds.is_some_and(|grace| grace != 30),
        ),
        (
            "serviceAccountName",
            spec.service_account_name.as_ref().is_some_and(|name| name != "tf-runner"),
        ),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_holds_no_other_hcl() {
        for text in ["a.b", r#"module.a["b\"]"].kind.name[0]"#] {
            assert!(is_address(text), "{text}");
        }
        for text in ["", "a", "a.", "a.b\n}", "a.b[var.c]", r#"a.b["${c}"]"#, "a.b[0]c", "a.b[[0]]"]
        {
            assert!(!is_address(text), "{text}");
        }
    }

    #[test]
    fn fuzzed_addresses_stay_within_one_attribute() {
        nigari_fuzz::text(&["a.b", r#"module.a["b\"]"].kind.name[0]"#], |text| {
            if let (true, Ok(body)) = (is_address(text), hcl::parse(&format!("to = {text}\n"))) {
                assert_eq!(body.iter().count(), 1);
            }
            assert!(!is_address(text) || !text.contains("${"));
        });
    }
}
