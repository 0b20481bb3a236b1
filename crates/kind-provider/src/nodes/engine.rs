//! Commands of Docker or Podman. A failed query is always an error, never an empty result.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};
use nigari_tools::ContainerEngine::{self, Docker, Podman};
use serde::Deserialize;
use serde_json::Value;

use crate::process::{STEP_LIMIT, command, run};

/// A helper may have to pull its image, or delete very many files.
const HELPER_LIMIT: Duration = Duration::from_hours(1);
const INSPECT_ATTEMPTS: u32 = 3;

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Mount {
    /// Only a volume has one.
    pub name: Option<String>,
    pub source: String,
    pub destination: String,
    #[serde(default)]
    pub propagation: String,
}

/// The engine's total memory and CPUs.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Capacity {
    #[serde(rename = "MemTotal")]
    pub memory: u64,
    #[serde(rename = "NCPU")]
    pub cpus: f64,
}

pub async fn call(args: &[&str], input: &str) -> Result<String> {
    run(&mut command(ContainerEngine::chosen().await?.program(), args), input, STEP_LIMIT).await
}

pub async fn capacity() -> Result<Capacity> {
    // `docker info` succeeds without an engine.
    call(&["version"], "").await?;
    let format = match ContainerEngine::chosen().await? {
        Docker => "--format={{json .}}",
        Podman => r#"--format={"MemTotal": {{.Host.MemTotal}}, "NCPU": {{.Host.CPUs}} }"#,
    };
    Ok(serde_json::from_str(&call(&["info", format], "").await?)?)
}

/// Whether the engine is Docker Desktop's, which runs in a machine of its own, also on Linux.
pub async fn is_desktop() -> Result<bool> {
    Ok(ContainerEngine::chosen().await? == Docker
        && call(&["info", "--format={{.OperatingSystem}}"], "").await?.contains("Docker Desktop"))
}

/// An image's name as kind gives it to Podman, which assumes no registry.
pub fn full_name(image: &str) -> String {
    let (name, digest) = image.split_at(image.find('@').unwrap_or(image.len()));
    let name = match name.rsplit_once(':') {
        Some((name, tag)) if !digest.is_empty() && !tag.contains('/') => name,
        _ => name,
    };
    let registry = match name.split_once('/') {
        None => "docker.io/library/",
        Some((host, _)) if host.contains(['.', ':']) || host == "localhost" => "",
        Some(_) => "docker.io/",
    };
    format!("{registry}{name}{digest}")
}

/// The containers that `ps` lists with these flags.
pub async fn inspect(flags: &[&str]) -> Result<Vec<Value>> {
    let (engine, mut attempt) = (ContainerEngine::chosen().await?, 1);
    loop {
        let listed = call(&[&["ps", "--quiet"], flags].concat(), "").await;
        let listed =
            listed.with_context(|| format!("cannot tell what exists; is {engine} running?"))?;
        let ids: Vec<_> = listed.split_whitespace().collect();
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        match call(&[&["inspect"], &ids[..]].concat(), "").await {
            // One of them may have gone in between.
            Err(_) if attempt < INSPECT_ATTEMPTS => attempt += 1,
            answer => return Ok(serde_json::from_str(&answer?)?),
        }
    }
}

/// The running containers that mount exactly this directory.
pub async fn users_of(dir: &Path) -> Result<Vec<String>> {
    let real = dir.canonicalize()?;
    let mounts_it = |container: &Value| {
        let mounts = Vec::<Mount>::deserialize(&container["Mounts"]).unwrap_or_default();
        mounts
            .iter()
            .any(|mount| Path::new(&mount.source).canonicalize().is_ok_and(|it| it == real))
    };
    let name =
        |container: Value| Some(container["Name"].as_str()?.trim_start_matches('/').to_owned());
    Ok(inspect(&[]).await?.into_iter().filter(mounts_it).filter_map(name).collect())
}

/// Removes containers at once, and leaves their volumes.
pub async fn remove(ids: &[&str]) -> Result<()> {
    let start: &[_] = match ContainerEngine::chosen().await? {
        Docker => &["rm", "--force"],
        Podman => &["rm", "--force", "--time=0"],
    };
    call(&[start, ids].concat(), "").await.map(drop)
}

/// The volumes that kind has made for a cluster ahead of its containers, as it does with Podman.
pub async fn volumes_made_for(cluster: &str) -> Result<Vec<String>> {
    if ContainerEngine::chosen().await? == Docker {
        return Ok(Vec::new());
    }
    let all: Vec<Value> =
        serde_json::from_str(&call(&["volume", "ls", "--format=json"], "").await?)?;
    let names_a_node = |label: &String| {
        let role = label.trim_end_matches(char::is_numeric).strip_prefix(cluster);
        matches!(role, Some("-control-plane" | "-worker"))
    };
    let is_ours = |it: &&Value| {
        it["Labels"].as_object().is_some_and(|labels| labels.keys().any(names_a_node))
    };
    Ok(all.iter().filter(is_ours).filter_map(|it| Some(it["Name"].as_str()?.to_owned())).collect())
}

/// Those of these volumes that exist.
pub async fn existing_volumes(names: &[String]) -> Result<Vec<String>> {
    let all = call(&["volume", "ls", "--quiet"], "").await?;
    Ok(names.iter().filter(|name| all.lines().any(|it| it == *name)).cloned().collect())
}

/// Runs a shell script as root, in a container that has no network and is removed afterwards.
pub async fn helper(image: &str, flags: &[&str], script: &str) -> Result<String> {
    let start = [
        "run",
        "--rm",
        "--network=none",
        "--user=0",
        "--security-opt=label=disable",
        "--entrypoint=sh",
    ];
    let engine = ContainerEngine::chosen().await?;
    let image = if engine == Podman { full_name(image) } else { image.to_owned() };
    let args = [&start, flags, &["--", &image, "-c", script]].concat();
    run(&mut command(engine.program(), args), "", HELPER_LIMIT).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_name_has_a_registry_and_no_tag_beside_a_digest() {
        for (given, full) in [
            ("node:1", "docker.io/library/node:1"),
            ("kindest/node:v1", "docker.io/kindest/node:v1"),
            ("kindest/node:v1@sha256:ab", "docker.io/kindest/node@sha256:ab"),
            ("localhost/node", "localhost/node"),
            ("mirror:5000/node@sha256:ab", "mirror:5000/node@sha256:ab"),
        ] {
            assert_eq!([full_name(given), full_name(full)], [full, full]);
        }
    }
}
