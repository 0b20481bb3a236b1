//! `kind_cluster`.
//!
//! A refresh reports problems in two attributes. `completed = false`: a node is gone, so the
//! cluster must be replaced. `in_sync = false`: a node is stopped, a limit is not set, or the
//! kubeconfig is missing, which an update fixes.

use std::fs;

use anyhow::{Context, Result, anyhow, bail};
use base64::{Engine, engine::general_purpose::STANDARD};
use futures::future::try_join_all;
use nigari_tools::ContainerEngine;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{Apply, Plan, Resource, cluster_config as config, known};
use crate::{
    nodes::{
        CONTROL_PLANE, Node, Nodes, check_engine,
        creation::{self, Note},
        engine, kind,
        limits::{self, Limits},
        removal,
    },
    plugin::{
        schema::Block,
        value::{UNKNOWN, is_known, items, text},
    },
    process::{STEP_LIMIT, run},
};

pub struct Cluster;

fn strings(list: &Value) -> Vec<String> {
    items(list).iter().map(|item| text(item).to_owned()).collect()
}

#[tonic::async_trait]
impl Resource for Cluster {
    fn schema(&self) -> Block {
        config::schema()
    }

    fn validate(&self, given: &Value) -> Result<()> {
        config::validate(given)
    }

    fn import(&self, id: &str) -> Result<Value> {
        config::check_name(id)?;
        Ok(json!({ "name": id, "imported": true }))
    }

    async fn read(&self, mut state: Value) -> Result<Value> {
        check_engine(&state).await?;
        let nodes = Nodes::of(text(&state["name"])).await?;
        let mut volumes = engine::existing_volumes(&strings(&state["volumes"])).await?;
        // With volumes left, it stays in state so that the next apply or destroy removes them.
        if nodes.is_empty() && volumes.is_empty() {
            return Ok(Value::Null);
        }
        Note::discard(&nodes.cluster);
        let mut expected = strings(&state["containers"]);
        if state["imported"] != true {
            expected.extend(config::nodes(&state).into_iter().map(|(name, _)| name));
        }
        let is_whole = expected.iter().all(|name| nodes.named(name).is_some());
        let has_kubeconfig =
            known(&state["kubeconfig_path"]).is_some_and(|it| fs::exists(it).unwrap_or(false));
        let mut in_sync = nodes.all.iter().all(|node| node.is_running) && has_kubeconfig;
        if state["enforce_limits"] == true {
            in_sync &=
                limits_of(&state, &nodes).await?.iter().all(|(node, limits)| limits.hold_for(node));
        }
        if is_whole {
            describe(&mut state, &nodes).await;
        }
        volumes.extend(nodes.volumes());
        volumes.sort();
        volumes.dedup();
        state["engine"] = ContainerEngine::chosen().await?.program().into();
        state["volumes"] = volumes.into();
        state["completed"] = is_whole.into();
        state["in_sync"] = in_sync.into();
        Ok(state)
    }

    async fn plan(&self, plan: &mut Plan) -> Result<()> {
        if plan.next.is_null() {
            return Ok(());
        }
        if plan.next["kubeconfig_path"].is_null() && is_known(&plan.next["name"]) {
            let file =
                std::env::current_dir()?.join(format!("{}-config", text(&plan.next["name"])));
            plan.next["kubeconfig_path"] = file.display().to_string().into();
        }
        for (name, value) in [("completed", true), ("in_sync", true), ("imported", false)] {
            plan.next[name] = value.into();
        }
        // Plan the number of Ready nodes, so that a node that is not Ready shows as a change.
        let is_certain = waits(&plan.next)
            && plan.next["kind_config"][0]["node"] != UNKNOWN
            && plan.next["kind_config"] != UNKNOWN;
        if is_certain {
            plan.next["ready_nodes"] = config::nodes(&plan.next).len().into();
        }
        if plan.prior.is_null() {
            return Ok(());
        }
        plan.replace_if_changed(&["name", "completed"]);
        // An import from Podman finds the image under its full name.
        let image = |state: &Value| engine::full_name(text(&state["node_image"]));
        if image(&plan.prior) != image(&plan.next) {
            plan.replace.push("node_image");
        }
        let mut reason = match plan.prior["completed"] == false {
            true => Some("a node is gone, and kind cannot add one".to_owned()),
            false => None,
        };
        if plan.prior["imported"] == true && is_known(&plan.next["kind_config"]) {
            let found = Nodes::of(text(&plan.prior["name"])).await?;
            if let Some(difference) = config::difference(&plan.next, &found) {
                plan.replace.push("imported");
                reason = Some(difference);
            }
        } else if config::for_kind(&plan.prior) != config::for_kind(&plan.next) {
            plan.replace.push("kind_config");
        }
        if !plan.replace.is_empty() {
            let reason =
                reason.unwrap_or(format!("{} cannot change in place", plan.replace.join(" and ")));
            plan.warnings.push((
                format!("This replaces the cluster {}", text(&plan.prior["name"])),
                format!(
                    "That is because {reason}. Its Kubernetes objects are lost. Replacing it \
                     deletes nothing in the directories that it mounts."
                ),
            ));
        } else if plan.next != plan.prior && !is_certain {
            plan.next["ready_nodes"] = Value::Null;
        }
        Ok(())
    }

    async fn apply(&self, apply: &mut Apply) -> Result<()> {
        if !apply.prior.is_null() {
            check_engine(&apply.prior).await?;
        }
        if apply.next["engine"] == UNKNOWN {
            apply.next["engine"] = ContainerEngine::chosen().await?.program().into();
        }
        match (apply.prior.is_null(), apply.next.is_null()) {
            (true, _) => create(apply).await,
            (false, false) => {
                let was_enforced = apply.prior["enforce_limits"] == true;
                bounded(&apply.next, "update", &apply.stop, converge(&apply.next, was_enforced))
                    .await?;
                finish(&mut apply.next, &apply.stop, "update").await
            }
            (false, true) => {
                let limit = config::limit(&apply.prior, "delete")?;
                timeout(limit, remove(&apply.prior)).await.context("timeouts.delete has passed")?
            }
        }
    }
}

async fn remove(state: &Value) -> Result<()> {
    let [name, image, kubeconfig] =
        ["name", "node_image", "kubeconfig_path"].map(|it| known(&state[it]).unwrap_or_default());
    removal::remove(name, &strings(&state["volumes"]), image, kubeconfig).await
}

async fn bounded<T>(
    state: &Value,
    verb: &str,
    stop: &tokio_util::sync::CancellationToken,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    match stop.run_until_cancelled(timeout(config::limit(state, verb)?, work)).await {
        Some(Ok(outcome)) => outcome,
        Some(Err(_)) => bail!("timeouts.{verb} has passed"),
        None => bail!("interrupted"),
    }
}

async fn create(apply: &mut Apply) -> Result<()> {
    let Apply { next, kept, stop, .. } = apply;
    let name = text(&next["name"]).to_owned();
    if !is_known(&next["kubeconfig_path"]) {
        next["kubeconfig_path"] =
            std::path::absolute(format!("{name}-config"))?.display().to_string().into();
    }
    let kubeconfig = text(&next["kubeconfig_path"]).to_owned();
    let note = Note::begin(&name, &kubeconfig).await?;
    let made = async {
        let (image, limit) = (known(&next["node_image"]), config::limit(next, "create")?);
        let start = async {
            creation::create(&name, config::for_kind(next), image, &kubeconfig, limit).await?;
            converge(next, false).await
        };
        bounded(next, "create", stop, start).await?;
        finish(next, stop, "create").await
    };
    let Err(error) = made.await else {
        note.end();
        return Ok(());
    };
    let outcome = match remove(next).await {
        Ok(()) => error.context("nothing is left of the cluster"),
        Err(second) => {
            // OpenTofu marks it as tainted, so the next apply or destroy tries again.
            *kept = json!({ "name": name, "kubeconfig_path": kubeconfig, "completed": false, "engine": next["engine"] });
            anyhow!("{error:#}. Removing its nodes failed too: {second:#}")
        }
    };
    note.end();
    Err(outcome)
}

/// Starts stopped nodes, applies their limits, and exports the kubeconfig.
async fn converge(state: &Value, was_enforced: bool) -> Result<()> {
    let name = text(&state["name"]);
    for node in Nodes::of(name).await?.all.iter().filter(|node| !node.is_running) {
        // It is either paused or stopped.
        if engine::call(&["unpause", &node.id], "").await.is_err() {
            engine::call(&["start", &node.id], "").await?;
        }
    }
    let nodes = Nodes::of(name).await?;
    if was_enforced || state["enforce_limits"] == true {
        let limits = limits_of(state, &nodes).await?;
        try_join_all(limits.iter().map(|(node, limits)| limits.impose(node))).await?;
    }
    let path = text(&state["kubeconfig_path"]);
    let mut export = kind(name, &["export", "kubeconfig"], path).await?;
    run(export.arg(format!("--kubeconfig={path}")), "", STEP_LIMIT).await.map(drop)
}

/// Whether to wait for Ready nodes. With the default CNI disabled, none can be Ready yet.
fn waits(state: &Value) -> bool {
    let has_network = matches!(
        state["kind_config"][0]["networking"][0]["disable_default_cni"],
        Value::Null | Value::Bool(false)
    );
    state["wait_for_ready"] == true && has_network
}

/// Waits for the nodes if asked to, and fills in the unknown attributes.
async fn finish(
    state: &mut Value,
    stop: &tokio_util::sync::CancellationToken,
    verb: &str,
) -> Result<()> {
    let nodes = Nodes::of(text(&state["name"])).await?;
    if waits(state) {
        let mut obstacle = String::new();
        let ready = async {
            nodes.until_ready(&mut obstacle).await;
            Ok(())
        };
        bounded(state, verb, stop, ready).await.with_context(|| obstacle.clone())?;
    }
    let mut found = json!({ "name": state["name"], "volumes": nodes.volumes(), "kubeconfig_path": state["kubeconfig_path"] });
    found["volumes"]
        .as_array_mut()
        .into_iter()
        .for_each(|names| names.sort_by_key(Value::to_string));
    describe(&mut found, &nodes).await;
    for (name, value) in state.as_object_mut().into_iter().flatten().filter(|(_, it)| !is_known(it))
    {
        *value = found[name].take();
    }
    Ok(())
}

/// Fills in the attributes that are read from the nodes. A stopped cluster keeps its credentials.
async fn describe(state: &mut Value, nodes: &Nodes) {
    let Some(first) = nodes.all.iter().find(|node| node.role == CONTROL_PLANE) else { return };
    if state["node_image"].is_null() {
        state["node_image"] = first.image.as_str().into();
    }
    if state["id"].is_null() {
        state["id"] = format!("{}-{}", nodes.cluster, first.image).into();
    }
    state["instance"] = first.id.as_str().into();
    state["containers"] = nodes.all.iter().map(|node| node.name.as_str()).collect();
    let (readiness, kubeconfig) = tokio::join!(nodes.readiness(), nodes.kubeconfig());
    state["ready_nodes"] = readiness.map_or(0, |all| all.values().filter(|it| **it).count()).into();
    let Ok(kubeconfig) = kubeconfig else { return };
    let file: Value = serde_saphyr::from_str(&kubeconfig).unwrap_or_default();
    let (cluster, user) = (&file["clusters"][0]["cluster"], &file["users"][0]["user"]);
    for (name, encoded) in [
        ("cluster_ca_certificate", &cluster["certificate-authority-data"]),
        ("client_certificate", &user["client-certificate-data"]),
        ("client_key", &user["client-key-data"]),
    ] {
        state[name] =
            String::from_utf8_lossy(&STANDARD.decode(text(encoded)).unwrap_or_default()).into();
    }
    state["endpoint"] = cluster["server"].clone();
    state["kubeconfig"] = kubeconfig.into();
}

async fn limits_of<'a>(state: &Value, nodes: &'a Nodes) -> Result<Vec<(&'a Node, Limits)>> {
    let (capacity, is_enforced) = (engine::capacity().await?, state["enforce_limits"] == true);
    let of = |(name, block): (String, &Value)| {
        let memory = limits::bytes(text(&block["memory"])).filter(|_| is_enforced);
        let cpus = limits::number(&block["cpu"]).filter(|_| is_enforced);
        Some((nodes.named(&name)?, Limits::new(memory, cpus, capacity)))
    };
    Ok(config::nodes(state).into_iter().filter_map(of).collect())
}
