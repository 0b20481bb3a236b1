//! Installs Nigari as someone without a checkout does, runs its main job, and opens its console.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nigari_testbed::{
    process::{LONG_LIMIT, STEP_LIMIT, command, quiet, read, show},
    progress,
};
use tokio::time::{interval, timeout};

use crate::{
    dist::VERSION,
    workspace::{cargo, metadata, root},
};

const UNPUBLISHED: [&str; 3] = ["nigari-testbed", "nigari-testing", "xtask"];
const MODULE: &str = r#"
resource "terraform_data" "it" { input = "outside" }
output "place" { value = "built ${terraform_data.it.output}" }
"#;
const OUTPUT: &str = "built outside";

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
        ensure!(shown.contains(OUTPUT), "the module's output is not in:\n{shown}");

        let mut dev = command(&nigari);
        let mut dev = dev.current_dir(dir).args(["dev", "module", "--dir", "dev"]).spawn()?;
        let used = timeout(STEP_LIMIT, use_console(&dir.join("dev/console-url"))).await;
        let id = dev.id().context("`nigari dev` has ended")?;
        quiet(command("kill").arg(id.to_string())).await?;
        timeout(STEP_LIMIT, dev.wait()).await.context("`nigari dev` did not stop")??;
        used.context("the console did not start")?
    }
}

/// Loads the page and its script, and asks for the module's outputs as that does.
async fn use_console(address_file: &Path) -> Result<()> {
    let mut looks = interval(Duration::from_millis(100));
    while !address_file.exists() {
        looks.tick().await;
    }
    let address = fs::read_to_string(address_file)?;
    let (origin, token) = address.trim().split_once("/?token=").context("it has no token")?;
    for (path, wanted) in [
        ("/", "/assets/main.js"),
        ("/assets/main.js", "/api/"),
        ("/api/objects/default/module/outputs", OUTPUT),
    ] {
        let mut curl = command("curl");
        curl.args(["--fail", "--noproxy", "*", "--oauth2-bearer", token]);
        let answer = quiet(curl.arg(format!("{origin}{path}"))).await?;
        ensure!(answer.contains(wanted), "the console's {path} lacks {wanted:?}");
    }
    Ok(())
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
