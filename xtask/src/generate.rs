//! Files that are generated from the code and committed.

use std::{collections::BTreeMap, fs};

use anyhow::{Context, Result, ensure};
use nigari_testbed::{
    process::{LONG_LIMIT, command, quiet, show},
    progress,
};
use nigari_tools::tools::{Set, Tools};
use serde_json::Value;

use crate::{
    reference,
    workspace::{cargo, metadata, root},
};

const CRDS: &str = "charts/nigari/files/crds.yaml";
const KNOWN_VALUES: &str = "charts/nigari/files/known-values.yaml";
const FIELDS: &str = "docs/reference/fields.md";
const COMMANDS: &str = "docs/reference/commands.md";
/// Each is a template of the chart, and a base of the kustomize overlays.
const TERMINAL_PARTS: [&str; 5] = ["account", "garden", "people", "runtime", "shells"];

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
        (KNOWN_VALUES.to_owned(), known_values()?),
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

/// The keys of each section of the values in which the schema lets unknown ones pass.
fn known_values() -> Result<String> {
    let schema = fs::read_to_string(root().join("charts/nigari/values.schema.json"))?;
    let schema: Value = serde_json::from_str(&schema)?;
    let (mut lines, mut sections) = (BTreeMap::new(), vec![(String::new(), &schema)]);
    while let Some((prefix, section)) = sections.pop() {
        let is_open = section["additionalProperties"] != false;
        let Some(keys) = section["properties"].as_object().filter(|_| is_open) else { continue };
        sections.extend(keys.iter().map(|(key, inner)| (format!("{prefix}{key}."), inner)));
        let mut names = Vec::from_iter(keys.keys().map(String::as_str));
        names.sort_unstable();
        lines.insert(prefix.clone(), format!("{prefix:?}: [{}]\n", names.join(", ")));
    }
    let head =
        "# `cargo xtask generate` makes this from values.schema.json, which templates cannot read.";
    Ok(format!("{head}\n{}", String::from_iter(lines.into_values())))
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
