//! `kind_cluster`'s schema, which extends tehcyx/kind's, and its translation to kind's config.

use std::{collections::BTreeMap, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value, json};

use super::known;
use crate::{
    nodes::{CONTROL_PLANE, Nodes, limits},
    plugin::{
        schema::{BOOL, Block, MAP, NUMBER, STRING, STRINGS, Use::*},
        value::{is_known, items, text},
    },
};

/// A container's name is also its host name, and `-control-plane2` must fit.
const MAX_NAME_BYTES: usize = 48;
const DEFAULT_LIMIT: Duration = Duration::from_mins(20);

pub fn schema() -> Block {
    let block = Block::default;
    let mount = block().with(Optional, STRING, "host_path container_path propagation").with(
        Optional,
        BOOL,
        "read_only selinux_relabel",
    );
    let port = block().with(Optional, NUMBER, "container_port host_port").with(
        Optional,
        STRING,
        "listen_address protocol",
    );
    let node = block()
        .with(Optional, STRING, "role image memory")
        .with(Optional, NUMBER, "cpu")
        .with(Optional, MAP, "labels")
        .with(Optional, STRINGS, "kubeadm_config_patches")
        .list("extra_mounts", 0, mount)
        .list("extra_port_mappings", 0, port);
    let networking = block()
        .with(
            Optional,
            STRING,
            "ip_family api_server_address pod_subnet service_subnet kube_proxy_mode",
        )
        .with(Optional, NUMBER, "api_server_port")
        .with(Optional, BOOL, "disable_default_cni")
        .with(Optional, STRINGS, "dns_search");
    let config = block()
        .with(Required, STRING, "kind api_version")
        .with(Optional, STRINGS, "containerd_config_patches")
        .with(Optional, MAP, "runtime_config feature_gates")
        .list("node", 0, node)
        .list("networking", 1, networking);
    block()
        .with(Required, STRING, "name")
        .with(Defaulted, STRING, "node_image kubeconfig_path")
        .with(Optional, BOOL, "wait_for_ready enforce_limits")
        .with(Computed, STRING, "client_certificate cluster_ca_certificate")
        // Both hold the admin's key, which a destroy's plan would otherwise print.
        .with(Secret, STRING, "kubeconfig client_key")
        .with(Computed, STRING, "id endpoint instance engine")
        .with(Computed, BOOL, "completed in_sync imported")
        .with(Computed, NUMBER, "ready_nodes")
        .with(Computed, STRINGS, "containers volumes")
        .list("kind_config", 1, config)
        .single("timeouts", block().with(Optional, STRING, "create update delete"))
}

pub fn check_name(name: &str) -> Result<()> {
    ensure!(
        nigari_api::names::is_name(name) && name.len() <= MAX_NAME_BYTES,
        "the name {name:?} must be up to {MAX_NAME_BYTES} lower-case letters, digits, dashes and dots"
    );
    Ok(())
}

pub fn validate(config: &Value) -> Result<()> {
    known(&config["name"]).map_or(Ok(()), check_name)?;
    let one_of = |value: &Value, name: &str, choices: &[&str]| {
        let is_valid = known(&value[name]).is_none_or(|it| it.is_empty() || choices.contains(&it));
        ensure!(is_valid, "{name} is {}, and must be one of {}", value[name], choices.join(", "));
        Ok(())
    };
    for node in declared_nodes(config) {
        one_of(node, "role", &[CONTROL_PLANE, "worker"])?;
        ensure!(
            known(&node["memory"])
                .is_none_or(|size| limits::bytes(size).is_some_and(|it| it >= 256 << 20)),
            "memory is {}; write at least 256Mi, in Mi or Gi",
            node["memory"]
        );
        ensure!(
            limits::number(&node["cpu"]).is_none_or(|cpus| cpus >= 0.1),
            "cpu must be at least 0.1"
        );
        for mount in items(&node["extra_mounts"]) {
            one_of(mount, "propagation", &["None", "HostToContainer", "Bidirectional"])?;
        }
    }
    for gate in
        config["kind_config"][0]["feature_gates"].as_object().into_iter().flat_map(Map::values)
    {
        let is_flag = |text: &str| ["true", "false"].contains(&&*text.to_lowercase());
        ensure!(
            known(gate).is_none_or(is_flag),
            "a feature gate is {gate}, and must be true or false"
        );
    }
    ["create", "update", "delete"].iter().try_for_each(|verb| limit(config, verb).map(drop))
}

pub fn limit(state: &Value, verb: &str) -> Result<Duration> {
    let Some(given) = known(&state["timeouts"][verb]) else { return Ok(DEFAULT_LIMIT) };
    nigari_api::go_duration(given)
        .with_context(|| format!("timeouts.{verb} must be a duration, such as 10m"))
}

fn declared_nodes(state: &Value) -> &[Value] {
    items(&state["kind_config"][0]["node"])
}

/// Each node's block, under the name that kind gives its container.
pub fn nodes(state: &Value) -> Vec<(String, &Value)> {
    let declared = Some(declared_nodes(state)).filter(|nodes| !nodes.is_empty());
    let mut counts = BTreeMap::new();
    let named = |node| {
        let role = if Value::get(node, "role").is_some_and(|role| role == "worker") {
            "worker"
        } else {
            CONTROL_PLANE
        };
        let count = *counts.entry(role).and_modify(|count| *count += 1).or_insert(1);
        let number = if count == 1 { String::new() } else { count.to_string() };
        (format!("{}-{role}{number}", text(&state["name"])), node)
    };
    declared.unwrap_or(&[Value::Null]).iter().map(named).collect()
}

/// The config for `kind create cluster`. If it changes, the cluster must be replaced.
pub fn for_kind(state: &Value) -> Value {
    let given = &state["kind_config"][0];
    let mut config = translate(given);
    if !config.is_object() {
        config = json!({ "kind": "Cluster", "apiVersion": "kind.x-k8s.io/v1alpha4" });
    }
    config
}

fn translate(value: &Value) -> Value {
    let entries = |value: &Value| value.as_object().cloned().unwrap_or_default().into_iter();
    let field = |(name, value): (&String, &Value)| {
        let value = match name.as_str() {
            "memory" | "cpu" => return None,
            _ if !is_known(value) && !value.is_array() => value.clone(),
            "labels" => value.clone(),
            "networking" => networking(&value[0]),
            // HCL has no slash in a bare key.
            "runtime_config" => {
                entries(value).map(|(key, it)| (key.replace('_', "/"), it)).collect()
            }
            "feature_gates" => entries(value)
                .map(|(key, it)| (key, text(&it).eq_ignore_ascii_case("true")))
                .collect(),
            _ => translate(value),
        };
        // tehcyx/kind stores these zero values for unset attributes.
        let zeros = [json!(null), json!(""), json!(false), json!(0), json!([]), json!({})];
        (!zeros.contains(&value)).then(|| (camel_case(name), value))
    };
    match value {
        Value::Object(fields) => Value::Object(fields.iter().filter_map(field).collect()),
        Value::Array(items) => items.iter().map(translate).collect(),
        other => other.clone(),
    }
}

/// To kind, an empty `dnsSearch` means no domains, and an unset one the host's. tehcyx/kind cannot
/// tell the two apart, and sends the empty list with every block that sets anything.
fn networking(block: &Value) -> Value {
    let mut fields = translate(block);
    let is_used =
        fields.as_object().is_some_and(|it| !it.is_empty()) || block["dns_search"].is_array();
    if is_used && fields["dnsSearch"].is_null() {
        fields["dnsSearch"] = json!([]);
    }
    fields
}

fn camel_case(name: &str) -> String {
    match name {
        "node" => "nodes".to_owned(),
        "disable_default_cni" => "disableDefaultCNI".to_owned(),
        _ => {
            let capital = |word: &str| word[..1].to_uppercase() + &word[1..];
            let mut words = name.split('_');
            words.next().unwrap_or_default().to_owned() + &words.map(capital).collect::<String>()
        }
    }
}

/// How the containers differ from `state`, as far as the engine can tell.
pub fn difference(state: &Value, found: &Nodes) -> Option<String> {
    let wanted = nodes(state);
    if wanted.len() != found.members().count() {
        return Some(format!("it has {} nodes, and not {}", found.members().count(), wanted.len()));
    }
    wanted.iter().find_map(|(name, block)| {
        let Some(node) = found.named(name) else { return Some(format!("it has no node {name}")) };
        let lacks = |wanted: &&Value| {
            let source = std::path::absolute(text(&wanted["host_path"])).unwrap_or_default();
            let propagation = match text(&wanted["propagation"]) {
                "Bidirectional" => "rshared",
                "HostToContainer" => "rslave",
                _ => "rprivate",
            };
            let real = |path: &Path| path.canonicalize().unwrap_or(path.to_owned());
            !node.mounts.iter().any(|mount| {
                wanted["container_path"] == mount.destination
                    && real(Path::new(&mount.source)) == real(&source)
                    && mount.propagation == propagation
            })
        };
        let mount = items(&block["extra_mounts"]).iter().find(lacks)?;
        Some(format!(
            "{name} has another directory or propagation at {}",
            text(&mount["container_path"])
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_become_kinds_own_fields() {
        let node = json!({
            "role": "worker", "image": "", "memory": "1Gi", "cpu": 1, "labels": { "my_label": "" },
            "extra_port_mappings": [{ "container_port": 80, "host_port": 0 }], "extra_mounts": [],
        });
        let state = json!({ "name": "a", "kind_config": [{
            "kind": "Cluster",
            "node": [{}, node, node],
            "networking": [{ "disable_default_cni": true, "api_server_port": 6443 }],
            "runtime_config": { "api_alpha": "false" },
            "feature_gates": { "On": "True", "Off": "false" },
        }] });
        let node = json!({ "role": "worker", "labels": { "my_label": "" }, "extraPortMappings": [{ "containerPort": 80 }] });
        let expected = json!({
            "kind": "Cluster",
            "nodes": [{}, node, node],
            "networking": { "disableDefaultCNI": true, "apiServerPort": 6443, "dnsSearch": [] },
            "runtimeConfig": { "api/alpha": "false" },
            "featureGates": { "On": true, "Off": false },
        });
        assert_eq!(for_kind(&state), expected);
        let names: Vec<_> = nodes(&state).into_iter().map(|(name, _)| name).collect();
        assert_eq!(names, ["a-control-plane", "a-worker", "a-worker2"]);
    }

    #[test]
    fn an_empty_search_list_means_no_domains() {
        let sent = |blocks| {
            for_kind(&json!({ "kind_config": [{ "networking": blocks }] }))["networking"].take()
        };
        assert_eq!(sent(json!([{ "dns_search": [] }])), json!({ "dnsSearch": [] }));
        assert_eq!(sent(json!([{ "dns_search": ["a"] }])), json!({ "dnsSearch": ["a"] }));
        assert_eq!(sent(json!([{ "dns_search": null }])), Value::Null);
        assert_eq!(sent(json!([])), Value::Null);
    }
}
