//! Runs `kind create cluster`, so that a failure never leaves untracked nodes.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{Nodes, kind, removal, workspace};
use crate::{
    plugin::value::{items, text},
    process::run,
};

/// Containers created more than this long after a [`Note`] was written belong to someone else.
const CREATION_WINDOW: SignedDuration = SignedDuration::from_mins(30);
/// Directories under `/var` that a node image has files in, and that a guard would hide.
const IN_USE: [&str; 6] = ["/var", "/var/cache", "/var/lib", "/var/log", "/var/run", "/var/tmp"];

/// A locked marker file for a creation that has begun but is not yet in state. It remains if the
/// provider is killed.
pub struct Note {
    path: PathBuf,
    _lock: File,
}

impl Note {
    /// Removes the nodes of an interrupted creation. Fails if any other cluster has this name.
    pub async fn begin(cluster: &str, kubeconfig: &str) -> Result<Self> {
        let path = workspace(cluster)?.with_added_extension("creating");
        let open = || {
            fs::create_dir_all(path.parent().unwrap_or(&path))?;
            File::options().create(true).append(true).open(&path)
        };
        let lock = open().with_context(|| format!("failed to write {}", path.display()))?;
        ensure!(lock.try_lock().is_ok(), "another OpenTofu is creating {cluster}; let it finish");
        let began = fs::read_to_string(&path)?.parse::<Timestamp>().ok();
        let nodes = Nodes::of(cluster).await?;
        let is_covered = |began: Timestamp| {
            let covered = SignedDuration::from_secs(-5)..CREATION_WINDOW;
            nodes.all.iter().all(|node| covered.contains(&node.created.duration_since(began)))
        };
        if !nodes.is_empty() {
            if !began.is_some_and(is_covered) {
                let _ = fs::remove_file(&path);
                bail!(
                    "a cluster named {cluster} exists and is not in this state. Take it over with \
                     `tofu import kind_cluster.this {cluster}`, or choose another name"
                );
            }
            removal::remove(cluster, &[], "", kubeconfig).await?;
        }
        fs::write(&path, Timestamp::now().to_string())?;
        Ok(Self { path, _lock: lock })
    }

    /// Call this once the nodes are in state, or gone.
    pub fn end(self) {
        let _ = fs::remove_file(&self.path);
    }

    /// Removes a leftover note, for a cluster that is now in state.
    pub fn discard(cluster: &str) {
        let path = workspace(cluster).map(|dir| dir.with_added_extension("creating"));
        if let Ok(path) = path
            && File::open(&path).is_ok_and(|file| file.try_lock().is_ok())
        {
            let _ = fs::remove_file(path);
        }
    }
}

/// `config` is in kind's format. Failed nodes are kept, because kind's own cleanup could delete the
/// host's mounted data.
pub async fn create(
    cluster: &str,
    mut config: Value,
    image: Option<&str>,
    kubeconfig: &str,
    limit: Duration,
) -> Result<()> {
    for (index, node) in config["nodes"].as_array_mut().into_iter().flatten().enumerate() {
        add_guards(node, &workspace(cluster)?.join(index.to_string()))?;
    }
    let mut kind =
        kind(cluster, &["create", "cluster", "--retain", "--config=-"], kubeconfig).await?;
    kind.arg(format!("--kubeconfig={kubeconfig}"))
        .args(image.map(|image| format!("--image={image}")));
    run(&mut kind, &config.to_string(), limit).await.map(drop)
}

/// Mounts an empty, private directory on the parent of each `Bidirectional` mount under `/var`.
/// Otherwise that mount would propagate into the node's volume on the host, and removing the volume
/// would delete the host's data.
fn add_guards(node: &mut Value, dir: &Path) -> Result<()> {
    let mut mounts = items(&node["extraMounts"]).to_vec();
    for mount in
        items(&node["extraMounts"]).iter().filter(|it| it["propagation"] == "Bidirectional")
    {
        let inside = Path::new(text(&mount["containerPath"]));
        let Some(parent) = inside.parent().filter(|parent| parent.starts_with("/var")) else {
            continue;
        };
        let is_mounted =
            mounts.iter().any(|other| parent.starts_with(text(&other["containerPath"])));
        if is_mounted
            || IN_USE.iter().any(|used| parent == Path::new(used))
            || parent.starts_with("/var/lib")
        {
            continue;
        }
        let guard = dir.join(mounts.len().to_string());
        let mount_point = guard.join(inside.file_name().unwrap_or_default());
        let is_file = Path::new(text(&mount["hostPath"])).is_file();
        fs::create_dir_all(if is_file { &guard } else { &mount_point })
            .with_context(|| format!("failed to create {}", guard.display()))?;
        mounts.push(json!({ "hostPath": guard, "containerPath": parent }));
    }
    node["extraMounts"] = mounts.into();
    Ok(())
}
