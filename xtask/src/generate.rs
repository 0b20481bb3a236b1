//! Files that are generated from the code and committed.

use std::fs;

use anyhow::{Context, Result, ensure};
use nigari_testbed::{
    process::{LONG_LIMIT, command, quiet, show},
    progress,
};
use nigari_tools::tools::{Set, Tools};

use crate::{
    reference,
    workspace::{cargo, metadata, root},
};

const CRDS: &str = "charts/nigari/files/crds.yaml";
const FIELDS: &str = "docs/reference/fields.md";
const COMMANDS: &str = "docs/reference/commands.md";
/// Each is a template of the chart, and a base of the kustomize overlays.
const TERMINAL_PARTS: [&str; 4] = ["account", "garden", "runtime", "shells"];

/// Each file's path, and what it should hold.
async fn files() -> Result<Vec<(String, String)>> {
    show(cargo().args(["build", "--package=nigari"]), LONG_LIMIT).await?;
    let binary = metadata().await?.target_directory.join("debug/nigari");
    let crds = quiet(command(&binary).arg("crds")).await?;
    let terminal_crds = quiet(command(&binary).args(["crds", "--terminals"])).await?;
    let mut files = vec![
        (FIELDS.to_owned(), reference::fields(&format!("{crds}{terminal_crds}"))?),
        (COMMANDS.to_owned(), reference::commands(&binary).await?),
        (CRDS.to_owned(), crds),
    ];
    let helm = Tools::ensure(Set::Lint, &progress).await?.path("helm")?;
    for part in TERMINAL_PARTS {
        let mut template = command(&helm);
        template.current_dir(root()).args(["template", "nigari", "charts/nigari"]);
        template.args(["--namespace=default", "--set=terminals.enabled=true"]);
        let text =
            quiet(template.arg(format!("--show-only=templates/terminals-{part}.yaml"))).await?;
        let is_helms = |line: &&str| line.starts_with("# Source:") || line.ends_with("by: Helm");
        let lines: Vec<_> =
            text.lines().filter(|line| !is_helms(line) && !line.is_empty()).collect();
        let text =
            format!("# `cargo xtask generate` makes this from the chart.\n{}\n", lines.join("\n"));
        files.push((format!("deploy/terminals/base/{part}/generated.yaml"), text));
    }
    Ok(files)
}

fn is_fresh(path: &str, text: &str) -> bool {
    fs::read_to_string(root().join(path)).is_ok_and(|committed| committed == text)
}

pub async fn write() -> Result<()> {
    // The binary embeds the chart, so touching a file for nothing could cost a rebuild.
    for (path, text) in files().await?.iter().filter(|(path, text)| !is_fresh(path, text)) {
        fs::write(root().join(path), text).with_context(|| format!("failed to write {path}"))?;
    }
    Ok(())
}

pub async fn check() -> Result<()> {
    progress("Generated files");
    for (path, text) in files().await? {
        ensure!(is_fresh(&path, &text), "{path} is stale; run `cargo xtask generate`");
    }
    Ok(())
}
