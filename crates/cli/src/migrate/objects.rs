//! Migration findings from an object's spec, and from its Secrets, ConfigMaps and runner pod.

use std::collections::BTreeSet;

use anyhow::Result;
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use kube::ResourceExt;
use nigari_api::{
    Terraform,
    names::is_name,
    terraform::{DataKind, ForceUnlock},
};
use nigari_store::state_secret::unpack_state;
use serde_json::Value;

use super::{Finding, Version, blocks, differs};
use crate::{
    context::{CommandContext, failed},
    plans::pending,
};

pub(super) fn of_spec(object: &Terraform) -> Vec<Finding> {
    let spec = &object.spec;
    let is = |flag: Option<bool>| flag == Some(true);
    let approval = spec.approve_plan.as_deref().unwrap_or_default();
    let applies = !is(spec.plan_only) && approval != "disable";
    let is_automatic = approval == "auto" || is(spec.force);
    let is_planless =
        spec.cloud.is_some() || spec.backend_config.as_ref().is_some_and(|it| is(it.disable));
    let checks = spec
        .health_checks
        .iter()
        .flatten()
        .flat_map(|check| [&check.url, &check.address])
        .flatten();
    let mut targets = checks.chain(spec.webhooks.iter().flatten().map(|hook| &hook.url));
    let is_local = |target: &String| {
        let host = target.split_once("://").map_or(target.as_str(), |(_, rest)| rest);
        ["localhost:", "localhost/", "127.", "[::1]", "169.254."]
            .iter()
            .any(|start| host.starts_with(start))
    };
    let cases = [
        (
            applies && is_automatic,
            differs("first-change", "Its first plan with changes will wait for `nigari approve`"),
        ),
        (
            pending(object).is_some(),
            differs(
                "pending-plan",
                "Its pending plan will be made again, and needs approval under a new id",
            ),
        ),
        (
            applies && !is_automatic && !is(spec.disable_drift_detection),
            differs("drift-plan", "Drift will give a plan to approve, and not a failure"),
        ),
        (
            is(spec.force) && is(spec.plan_only),
            differs("force", "planOnly will win over force, so nothing will be applied"),
        ),
        (is_planless, differs("saved-plans", "Its plans will be saved, and exactly those applied")),
        (
            is_planless && is(spec.destroy_resources_on_deletion),
            differs("destroys", "Deleting it will now destroy its resources"),
        ),
        (
            spec.vars.iter().flatten().any(|it| it.value_from.is_some()),
            differs("value-from", "Its vars[].valueFrom will be read"),
        ),
        (
            spec.tfstate.as_ref().is_some_and(|it| it.force_unlock == Some(ForceUnlock::Auto)),
            differs("force-unlock", "Only a lock whose holder is proven dead will be broken"),
        ),
        (
            spec.remediation.as_ref().is_some_and(|it| it.retries == Some(0)),
            differs("no-retries", "It will run once, where it never ran"),
        ),
        (
            spec.health_checks.as_ref().is_some_and(|it| !it.is_empty()),
            differs("health", "Its health checks will follow every run, and decide Ready"),
        ),
        (
            targets.any(is_local),
            blocks(
                "local-address",
                "A webhook or health check calls an address that needs --check-networks",
            ),
        ),
        (
            spec.branch_planner.is_some(),
            differs(
                "branch-planner",
                "Only writers' pull requests will be planned, and only if they affect it",
            ),
        ),
    ];
    let refusal = nigari_api::terraform::check_spec(&object.spec)
        .err()
        .map(|problem| blocks("invalid", problem.to_string()));
    cases
        .into_iter()
        .filter(|(holds, _)| *holds)
        .map(|(_, finding)| finding)
        .chain(refusal)
        .collect()
}

pub(super) async fn of_surroundings(
    context: &CommandContext,
    object: &Terraform,
    engine: Option<&Version>,
) -> Result<Vec<Finding>> {
    let (namespace, name, spec) =
        (object.namespace().unwrap_or_default(), object.name_any(), &object.spec);
    let mut found = inputs(context, object).await?;
    if let Some(target) = &spec.write_outputs_to_secret
        && let Some(secret) = secret(context, &namespace, &target.name).await?
        && !secret
            .owner_references()
            .iter()
            .any(|owner| Some(&owner.uid) == object.metadata.uid.as_ref())
    {
        found.push(blocks("foreign-outputs", format!("It does not own Secret {}, which will not be overwritten. Delete that, or name another", target.name)));
    }
    let pod = format!("{name}-tf-runner");
    if is_name(&pod)
        && context
            .api_in::<Pod>(&namespace)
            .get_metadata_opt(&pod)
            .await
            .map_err(failed("read its runner pod"))?
            .is_some_and(|pod| !pod.labels().contains_key("nigari.dev/run-uid"))
    {
        found.push(differs("runner", format!("It will wait until pod {pod} has stopped")));
    }
    let suffix = match &spec.backend_config {
        Some(config) => config.secret_suffix.clone().filter(|_| {
            config.disable != Some(true)
                && config.custom_configuration.as_ref().is_none_or(String::is_empty)
        }),
        None => Some(name),
    };
    if let Some((suffix, engine)) = suffix.zip(engine).filter(|_| spec.cloud.is_none()) {
        let state = secret(
            context,
            &namespace,
            &format!("tfstate-{}-{suffix}", spec.workspace.as_deref().unwrap_or("default")),
        )
        .await?;
        if let Some(written_by) = state.and_then(state_version).filter(|version| version > engine) {
            found.push(differs("newer-state", format!("Its state was written by {written_by}, and the engine is {engine}. Keep your runner image")));
        }
    }
    Ok(found)
}

async fn inputs(context: &CommandContext, object: &Terraform) -> Result<Vec<Finding>> {
    let (namespace, spec) = (object.namespace().unwrap_or_default(), &object.spec);
    let mut reads = Vec::from_iter(
        spec.vars_from
            .iter()
            .flatten()
            .map(|it| (it.kind, &it.name, it.vars_keys.clone(), it.optional, true)),
    );
    reads.extend(
        spec.backend_configs_from
            .iter()
            .flatten()
            .map(|it| (it.kind, &it.name, it.keys.clone(), it.optional, false)),
    );
    reads.extend(spec.file_mappings.iter().flatten().map(|it| {
        (
            DataKind::Secret,
            &it.secret_ref.name,
            Some(vec![it.secret_ref.key.clone().unwrap_or_default()]),
            None,
            false,
        )
    }));
    reads.extend(
        spec.read_inputs_from_secrets
            .iter()
            .flatten()
            .map(|it| (DataKind::Secret, &it.name, None, None, true)),
    );
    let mut found = Vec::new();
    for (kind, name, chosen, optional, is_typed) in reads {
        let Some(keys) = keys(context, &namespace, kind, name).await? else { continue };
        let chosen =
            chosen.filter(|chosen| !chosen.is_empty()).unwrap_or(Vec::from_iter(keys.clone()));
        for key in chosen.iter().filter_map(|item| item.split(':').next()) {
            if !keys.contains(key) {
                let finding = if optional == Some(true) { differs } else { blocks };
                found.push(finding(
                    "missing-key",
                    format!(
                        "{kind:?} {name} has no key {key:?}, which will no longer pass as empty"
                    ),
                ));
            } else if is_typed && keys.contains(&format!("{key}__type")) {
                found.push(differs(
                    "typed-input",
                    format!(
                        "Key {key} of {kind:?} {name} will arrive with its type, and not as text"
                    ),
                ));
            }
        }
    }
    Ok(found)
}

async fn keys(
    context: &CommandContext,
    namespace: &str,
    kind: DataKind,
    name: &str,
) -> Result<Option<BTreeSet<String>>> {
    if kind == DataKind::Secret || !is_name(name) {
        return Ok(secret(context, namespace, name)
            .await?
            .map(|it| it.data.unwrap_or_default().into_keys().collect()));
    }
    let map = context
        .api_in::<ConfigMap>(namespace)
        .get_opt(name)
        .await
        .map_err(failed(format!("read ConfigMap {name}")))?;
    Ok(map.map(|it| {
        it.data
            .unwrap_or_default()
            .into_keys()
            .chain(it.binary_data.unwrap_or_default().into_keys())
            .collect()
    }))
}

async fn secret(context: &CommandContext, namespace: &str, name: &str) -> Result<Option<Secret>> {
    if !is_name(name) {
        return Ok(None);
    }
    context.api_in(namespace).get_opt(name).await.map_err(failed(format!("read Secret {name}")))
}

fn state_version(secret: Secret) -> Option<Version> {
    let state: Value =
        serde_json::from_str(&unpack_state(&secret.data?.remove("tfstate")?.0).ok()?).ok()?;
    state["terraform_version"].as_str()?.parse().ok()
}
