//! Checks whether this machine can run the cluster.

use std::path::Path;

use anyhow::{Context, Result};
use nigari_base::{output::say, text::shell_word};
use nigari_tools::ContainerEngine;
use serde_json::Value;

use super::Module;
use crate::{
    nodes::{engine, limits},
    plugin::value::{items, text},
    process::{STEP_LIMIT, command, run, tool},
};

const GIB: f64 = (1_u64 << 30) as f64;
/// What kind recommends for a cluster of many nodes.
const INOTIFY: [(&str, u64); 2] = [("max_user_instances", 512), ("max_user_watches", 524_288)];
const FEW_NODES: usize = 2;
const DESKTOP_WARNING: &str = "Docker Desktop cannot propagate mounts, and will refuse to start the \
                               nodes. Set `propagate_mounts = false` in tofu.tfvars.";
const SETTINGS_EXPRESSION: &str = "jsonencode({nodes = local.nodes, root = local.paths.data_root, \
                        mode = local.data_mode.propagation, enforced = var.enforce_node_shapes})";

/// Returns warnings, each with its remedy. Fails if the module's variables are invalid.
pub async fn check(module: &Module) -> Result<Vec<String>> {
    let variables = module.var_file();
    let args: Vec<_> = ["console", "-no-color"].into_iter().chain(variables.as_deref()).collect();
    let answer =
        module.tofu(&args, SETTINGS_EXPRESSION).await.context("the variables are not valid")?;
    // The last line is an HCL string, which holds JSON.
    let quoted =
        answer.lines().last().unwrap_or_default().replace("$${", "${").replace("%%{", "%{");
    let wanted =
        serde_json::from_str::<String>(&quoted).and_then(|it| serde_json::from_str::<Value>(&it));
    let wanted = wanted.context("failed to read the module's variables")?;

    let (engine, mut warnings) = (ContainerEngine::chosen().await?, Vec::new());
    match engine::capacity().await {
        Ok(capacity) => warnings.extend(shortage(&wanted, engine, capacity)),
        Err(error) => {
            warnings.push(format!("{engine} does not answer. Install or start it. ({error:#})"))
        }
    }
    let kind =
        async { run(&mut command(tool("kind", &say).await?, ["version"]), "", STEP_LIMIT).await };
    if let Err(error) = kind.await {
        warnings.push(format!(
            "kind does not run. Install it, or micromamba to have it fetched. ({error:#})"
        ));
    }
    let mode = text(&wanted["mode"]);
    // An engine that does not answer has its warning already.
    if engine::is_desktop().await.unwrap_or(false) {
        warnings.extend((mode != "None").then(|| DESKTOP_WARNING.to_owned()));
        return Ok(warnings);
    }
    // Only Linux has these files. Elsewhere, what matters is in the engine's VM.
    if let Ok(mounts) = std::fs::read_to_string("/proc/self/mountinfo") {
        let real =
            Path::new(text(&wanted["root"])).ancestors().find_map(|dir| dir.canonicalize().ok());
        warnings.extend(propagation(&mounts, &real.unwrap_or_default(), mode));
    }
    warnings.extend(inotify(items(&wanted["nodes"]).len(), |name| {
        std::fs::read_to_string(format!("/proc/sys/fs/inotify/{name}")).ok()?.trim().parse().ok()
    }));
    Ok(warnings)
}

/// The nodes share the host's limits, which `limit` reads by name.
fn inotify(nodes: usize, limit: impl Fn(&str) -> Option<u64>) -> Option<String> {
    let low = INOTIFY.iter().filter(|(name, least)| limit(name).is_some_and(|it| it < *least));
    let settings = Vec::from_iter(low.map(|(name, least)| format!("fs.inotify.{name}={least}")));
    (nodes > FEW_NODES && !settings.is_empty()).then(|| {
        format!(
            "the inotify limits are low for {nodes} nodes, so pods may fail with \"too many open \
             files\". Run `sudo sysctl {}`, and keep that in /etc/sysctl.d/.",
            settings.join(" ")
        )
    })
}

fn shortage(wanted: &Value, engine: ContainerEngine, capacity: engine::Capacity) -> Option<String> {
    let nodes = items(&wanted["nodes"]);
    let memory: u64 = nodes.iter().filter_map(|node| limits::bytes(text(&node["memory"]))).sum();
    let cpus: f64 = nodes.iter().filter_map(|node| limits::number(&node["cpu"])).sum();
    let effect = match wanted["enforced"] == true {
        true => "The nodes will be promised more than there is",
        false => "The cluster will start, but cannot carry what its shapes suggest",
    };
    (memory > capacity.memory || cpus > capacity.cpus).then(|| {
        format!(
            "node_shapes add up to {:.1}Gi and {cpus} CPUs, and {engine} has {:.1}Gi and {}. {effect}. \
             Shrink node_shapes in tofu.tfvars, or give {engine} more.",
            memory as f64 / GIB,
            capacity.memory as f64 / GIB,
            capacity.cpus
        )
    })
}

fn propagation(mountinfo: &str, dir: &Path, mode: &str) -> Option<String> {
    let mounts = mountinfo.lines().filter_map(|line| {
        let fields: Vec<_> = line.split(" - ").next()?.split(' ').collect();
        Some((fields.get(4)?.replace(r"\040", " "), fields.get(6..)?.join(" ")))
    });
    // Of several mounts at one path, the last is the visible one.
    let (point, tags) =
        mounts.filter(|(point, _)| dir.starts_with(point)).max_by_key(|(point, _)| point.len())?;
    let is_enough = mode == "None"
        || tags.contains("shared:")
        || (mode != "Bidirectional" && tags.contains("master:"));
    (!is_enough).then(|| {
        format!(
            "data_root is on the mount {point}, which is not shared, so nodes cannot have \
             {mode} propagation. Run `sudo mount --make-rshared {}`, or set \
             `propagate_mounts = false` in tofu.tfvars.",
            shell_word(&point)
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_mount_decides_whether_data_can_propagate() {
        let mounts = "1 0 8:1 / / rw shared:1 - ext4 /dev/a rw\n\
                      2 1 8:2 / /my\\040disk rw - ext4 /dev/b rw\n\
                      3 1 8:3 / /slave rw master:1 - ext4 /dev/c rw";
        let check = |dir, mode| propagation(mounts, Path::new(dir), mode);
        assert_eq!(check("/home/data", "Bidirectional"), None);
        assert_eq!(check("/slave/data", "HostToContainer"), None);
        assert_eq!(check("/my disk/data", "None"), None);
        assert!(check("/slave/data", "Bidirectional").is_some());
        assert!(
            check("/my disk/data", "HostToContainer")
                .unwrap()
                .contains("--make-rshared '/my disk'")
        );
    }

    #[test]
    fn only_the_inotify_limits_that_are_low_for_many_nodes_are_to_be_raised() {
        let ubuntu = |name: &str| Some(if name.ends_with("instances") { 128 } else { 1 << 20 });
        assert!(
            inotify(5, ubuntu).unwrap().contains("`sudo sysctl fs.inotify.max_user_instances=512`")
        );
        assert_eq!(inotify(2, ubuntu), None);
        assert_eq!(inotify(5, |_| None), None);
    }
}
