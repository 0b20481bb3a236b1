//! Removing a cluster's containers and volumes, and nothing that they had mounted.

use std::{collections::BTreeSet, fs, time::Duration};

use anyhow::{Context, Result, bail};
use serde_json::Value;
use tokio::time::sleep;

use super::{Nodes, engine, kind, workspace};
use crate::process::{STEP_LIMIT, run};

/// The engine may still be creating a container that an interrupted kind asked for.
const SETTLE: Duration = Duration::from_millis(500);
const ROUNDS: u32 = 10;
/// Exits with an error unless no mount is left below /volume.
const UNMOUNT: &str = r#"
below() { cut -d ' ' -f 5 /proc/self/mountinfo | grep '^/volume/[^/]*/' | sort -r; }
below | while read -r path; do umount --lazy "$(printf %b "$(echo "$path" | sed 's/\\/\\0/g')")" || true; done
[ -z "$(below)" ]"#;

/// `volumes` and `image` come from state, in case the nodes are already gone.
pub async fn remove(
    cluster: &str,
    volumes: &[String],
    image: &str,
    kubeconfig: &str,
) -> Result<()> {
    let (mut volumes, mut image) = (BTreeSet::from_iter(volumes.to_vec()), image.to_owned());
    for round in 0.. {
        let nodes = Nodes::of(cluster).await?;
        if nodes.is_empty() && round > 0 {
            break;
        } else if round == ROUNDS {
            bail!("the containers of cluster {cluster} keep coming back");
        }
        volumes.extend(nodes.volumes());
        image = nodes.members().next().map_or(image, |node| node.image.clone());
        if !nodes.is_empty() {
            // Without their volumes, which may still have the host's directories mounted in them.
            let ids: Vec<_> = nodes.all.iter().map(|node| node.id.as_str()).collect();
            engine::remove(&ids).await?;
        }
        sleep(SETTLE).await;
    }
    // Without an image, nothing could look for mounts in them.
    if !image.is_empty() {
        volumes.extend(engine::volumes_made_for(cluster).await?);
    }
    remove_volumes(&engine::existing_volumes(&Vec::from_iter(volumes)).await?, &image).await?;
    let _ = fs::remove_dir_all(workspace(cluster)?);
    remove_from_kubeconfig(cluster, kubeconfig).await
}

async fn remove_volumes(volumes: &[String], image: &str) -> Result<()> {
    if volumes.is_empty() {
        return Ok(());
    }
    let names: Vec<_> = volumes.iter().map(String::as_str).collect();
    let paths = engine::call(
        &[&["volume", "inspect", "--format={{.Mountpoint}}"], &names[..]].concat(),
        "",
    )
    .await?;
    let mounts = |options: &str| -> Vec<String> {
        let mount = |(index, path)| format!("--volume={path}:/volume/{index}{options}");
        paths.lines().enumerate().map(mount).collect()
    };
    let helper = async |flags: Vec<String>, script| {
        engine::helper(image, &flags.iter().map(String::as_str).collect::<Vec<_>>(), script).await
    };
    // Look for mounts first: an engine without shared mounts has none, and would refuse `:rshared`.
    let found =
        helper(mounts(""), "grep -c ' /volume/[^/ ]*/' /proc/self/mountinfo || true").await?;
    if found.trim() != "0" {
        let flags = [mounts(":rshared"), vec!["--privileged".to_owned()]].concat();
        helper(flags, UNMOUNT)
            .await
            .context("failed to unmount the host's data from the nodes' volumes")?;
    }
    engine::call(&[&["volume", "rm"], &names[..]].concat(), "").await.map(drop)
}

/// Takes the cluster out of a kubeconfig, and deletes a file that holds nothing else.
async fn remove_from_kubeconfig(cluster: &str, kubeconfig: &str) -> Result<()> {
    if !fs::exists(kubeconfig).unwrap_or(false) {
        return Ok(());
    }
    // The nodes are gone, so this only edits the file.
    let mut kind = kind(cluster, &["delete", "cluster"], kubeconfig).await?;
    run(kind.arg(format!("--kubeconfig={kubeconfig}")), "", STEP_LIMIT).await?;
    let file: Value = serde_saphyr::from_str(&fs::read_to_string(kubeconfig)?).unwrap_or_default();
    if file.is_object()
        && ["clusters", "contexts", "users"].iter().all(|key| file[key][0].is_null())
    {
        fs::remove_file(kubeconfig).with_context(|| format!("failed to remove {kubeconfig}"))?;
    }
    Ok(())
}
