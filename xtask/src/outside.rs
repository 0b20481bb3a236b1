//! Installs Nigari as someone without a checkout does, and runs its main job.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use nigari_testbed::{
    process::{LONG_LIMIT, command, quiet, read, show},
    progress,
};

use crate::{
    dist::VERSION,
    workspace::{cargo, metadata, root},
};

const UNPUBLISHED: [&str; 3] = ["nigari-testbed", "nigari-testing", "xtask"];
const MODULE: &str = r#"
resource "terraform_data" "it" { input = "outside" }
output "place" { value = "built ${terraform_data.it.output}" }
"#;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The cargo profile to install with
    #[arg(long, default_value = "release")]
    profile: String,
}

impl Args {
    pub async fn run(&self) -> Result<()> {
        let work = tempfile::tempdir()?;
        progress("Installing the last commit from a Git URL");
        let url = format!("--git=file://{}", root().display());
        self.install_and_use(&work.path().join("git"), &[&url, "nigari"]).await?;

        progress("Installing from the crates' packages");
        let unpacked = unpack_packages(work.path()).await?;
        let path = format!("--path={}", unpacked.join(format!("nigari-{VERSION}")).display());
        let patches = format!("--config={}", unpacked.join("patches.toml").display());
        self.install_and_use(&work.path().join("package"), &[&path, &patches]).await
    }

    async fn install_and_use(&self, dir: &Path, source: &[&str]) -> Result<()> {
        fs::create_dir_all(dir.join("module"))?;
        fs::write(dir.join("module/main.tf"), MODULE)?;
        let mut install = cargo();
        install.current_dir(dir).args(["install", "--locked", "--profile", &self.profile]);
        // In the checkout's directory, cargo would take its crates for those of the Git URL.
        install.arg("--target-dir").arg(dir.join("target"));
        show(install.arg("--root").arg(dir).args(source), LONG_LIMIT).await?;

        let nigari = dir.join("bin/nigari");
        let version = quiet(command(&nigari).arg("--version")).await?;
        ensure!(version.trim() == format!("nigari {VERSION}"), "it calls itself {version}");
        let mut dev = command(&nigari);
        dev.current_dir(dir).args(["dev", "module", "--approve", "--once", "--dir", "dev"]);
        let shown = read(&mut dev, LONG_LIMIT).await?;
        ensure!(shown.contains("built outside"), "the module's output is not in:\n{shown}");
        Ok(())
    }
}

/// Returns a directory with each package's files, and `patches.toml`, which puts them in the
/// place of a registry's.
async fn unpack_packages(work: &Path) -> Result<PathBuf> {
    let mut package = cargo();
    package.args(["package", "--workspace", "--no-verify", "--quiet", "--target-dir"]).arg(work);
    quiet(package.args(UNPUBLISHED.map(|name| format!("--exclude={name}")))).await?;
    let unpacked = work.join("unpacked");
    fs::create_dir(&unpacked)?;
    let mut patches = "[patch.crates-io]\n".to_owned();
    for package in metadata().await?.packages.iter().filter(|it| it.source.is_none()) {
        let (name, dir) = (&package.name, format!("{}-{VERSION}", package.name));
        if UNPUBLISHED.contains(&name.as_str()) {
            continue;
        }
        let file = work.join("package").join(&dir).with_added_extension("crate");
        quiet(command("tar").current_dir(&unpacked).arg("-xzf").arg(file)).await?;
        if name != "nigari" {
            patches += &format!("{name} = {{ path = {:?} }}\n", unpacked.join(dir));
        }
    }
    fs::write(unpacked.join("patches.toml"), patches)?;
    Ok(unpacked)
}
