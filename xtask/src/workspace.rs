//! The workspace's files and cargo metadata.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nigari_testbed::{
    process,
    process::{command, quiet},
};
use serde::Deserialize;
use tokio::process::Command;

/// The console's front end, from the root.
pub const WEB: &str = "crates/console/web";

pub fn root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

/// cargo, run at the root.
pub fn cargo() -> Command {
    let mut cargo = process::cargo();
    cargo.current_dir(root());
    cargo
}

/// The files that match any of Git's `patterns` and are not ignored, relative to the root.
pub async fn files(patterns: &[&str]) -> Result<Vec<String>> {
    let mut git = command("git");
    git.current_dir(root()).args(["ls-files", "-z", "--cached", "--others", "--exclude-standard"]);
    let listed = quiet(git.arg("--").args(patterns)).await?;
    // Git still lists a deleted file until the deletion is staged.
    Ok(listed.split('\0').filter(|file| root().join(file).is_file()).map(str::to_owned).collect())
}

#[derive(Debug, Deserialize)]
pub struct Target {
    pub name: String,
    kind: Vec<String>,
    /// Whether a plain `cargo test` runs it.
    #[serde(rename = "test")]
    pub runs_by_default: bool,
}

#[derive(Deserialize)]
pub struct Package {
    pub name: String,
    pub version: String,
    pub license: Option<String>,
    pub manifest_path: PathBuf,
    /// Absent for the workspace's own.
    pub source: Option<String>,
    targets: Vec<Target>,
}

#[derive(Deserialize)]
pub struct Metadata {
    pub packages: Vec<Package>,
    pub target_directory: PathBuf,
}

/// The workspace, and what it needs on this platform.
pub async fn metadata() -> Result<Metadata> {
    let arguments = ["metadata", "--format-version=1", "--filter-platform=host-tuple"];
    let json = quiet(cargo().args(arguments)).await?;
    serde_json::from_str(&json).context("failed to read the metadata")
}

/// The integration test binaries of every package.
pub async fn test_binaries() -> Result<Vec<Target>> {
    let own = metadata().await?.packages.into_iter().filter(|package| package.source.is_none());
    Ok(own.flat_map(|package| package.targets).filter(|target| target.kind == ["test"]).collect())
}
