//! The licences of what the binary is built from.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, Result, ensure};
use nigari_testbed::{
    process::{STEP_LIMIT, command, show},
    progress,
};
use nigari_tools::tools::Tools;
use serde::Deserialize;

use crate::workspace::{WEB, metadata, root};

const NOTICE_FILES: [&str; 5] = ["LICENSE", "LICENCE", "COPYING", "NOTICE", "UNLICENSE"];
const PREAMBLE: &str = "Nigari is built with the packages below. The binary also links the GNU C Library \
                        statically, under LGPL-2.1-or-later; `cargo xtask dist` relinks it from source.\n";

#[derive(Deserialize)]
pub struct NpmPackage {
    #[serde(default)]
    pub version: String,
    #[serde(default)]
    pub license: String,
    #[serde(default)]
    dev: bool,
}

/// The npm packages that are not dev dependencies, by directory.
pub fn npm_packages() -> Result<BTreeMap<String, NpmPackage>> {
    #[derive(Deserialize)]
    struct Lock {
        packages: BTreeMap<String, NpmPackage>,
    }
    let lock = fs::read(root().join(WEB).join("package-lock.json"))?;
    let Lock { mut packages } = serde_json::from_slice(&lock)?;
    packages.retain(|dir, package| !dir.is_empty() && !package.dev);
    Ok(packages)
}

pub async fn check(tools: &Tools) -> Result<()> {
    progress("Licences");
    let mut deny = command(tools.path("cargo-deny")?);
    show(deny.current_dir(root()).args(["check", "licenses"]), STEP_LIMIT).await?;
    let allowed = fs::read_to_string(root().join("deny.toml"))?;
    for (dir, NpmPackage { license, .. }) in npm_packages()? {
        ensure!(
            allowed.contains(&format!("{license:?}")),
            "{dir} has the licence {license:?}, which deny.toml does not allow"
        );
    }
    Ok(())
}

/// Each licence text once, below the packages that have it.
pub async fn notices() -> Result<String> {
    let mut npm = command("npm");
    show(npm.current_dir(root().join(WEB)).args(["ci", "--prefer-offline"]), STEP_LIMIT).await?;
    let mut by_text = BTreeMap::<String, String>::new();
    let mut add = |title: String, dir: &Path| -> Result<()> {
        let text = texts_in(dir).with_context(|| format!("failed to read {}", dir.display()))?;
        by_text.entry(text).or_default().push_str(&title);
        Ok(())
    };
    for package in metadata().await?.packages.iter().filter(|package| package.source.is_some()) {
        let licence = package.license.as_deref().unwrap_or("see below");
        let title = format!("{} {} ({licence})\n", package.name, package.version);
        add(title, &package.manifest_path.with_file_name(""))?;
    }
    for (dir, NpmPackage { version, license, .. }) in npm_packages()? {
        let installed = root().join(WEB).join(&dir);
        // The bundler has a package for each platform.
        if installed.exists() {
            let name = dir.trim_start_matches("node_modules/");
            add(format!("{name} {version} ({license})\n"), &installed)?;
        }
    }
    let rule = "=".repeat(80);
    let sections = by_text.iter().map(|(text, titles)| format!("\n{rule}\n{titles}{rule}\n{text}"));
    Ok(PREAMBLE.to_owned() + &String::from_iter(sections))
}

fn texts_in(dir: &Path) -> Result<String> {
    let mut texts = BTreeMap::new();
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_uppercase();
        if NOTICE_FILES.iter().any(|start| name.starts_with(start)) && entry.path().is_file() {
            texts.insert(name, format!("\n{}", String::from_utf8_lossy(&fs::read(entry.path())?)));
        }
    }
    Ok(texts.into_values().collect())
}
