//! A release's files.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use nigari_testbed::{
    images::{Arch, BuildContext, TARGETS, build_static},
    process::{command, quiet},
    progress,
};
use nigari_tools::tools::{Set, Tools};
use zip::{ZipWriter, write::SimpleFileOptions};

use crate::{
    licences, sbom,
    workspace::{files, metadata, root},
};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
const PROVIDER: &str = "terraform-provider-kind";
const PROVIDER_VERSION: &str = "1.0.0";
/// Each shell, and the name of its completion file.
const COMPLETIONS: [(&str, &str); 3] =
    [("bash", "nigari.bash"), ("zsh", "_nigari"), ("fish", "nigari.fish")];

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    /// The manager image's name in the chart and the manifests, as for `image`
    #[arg(long, default_value = "nigari")]
    pub repository: String,
    /// Fail unless this, with or without a leading "v", is the version
    #[arg(long)]
    tag: Option<String>,
    /// The cargo profile. `dev` is for a quick rehearsal
    #[arg(long, default_value = "release")]
    pub profile: String,
}

impl Args {
    pub async fn run(&self) -> Result<()> {
        self.check_tag()?;
        write_checksums(&self.write(&[Arch::HOST]).await?).await
    }

    pub fn check_tag(&self) -> Result<()> {
        let tag = self.tag.as_deref().unwrap_or(VERSION);
        ensure!(tag.trim_start_matches('v') == VERSION, "Cargo.toml has {VERSION}, and not {tag}");
        Ok(())
    }

    /// Returns the directory with the files. `arches` must include this machine's.
    pub async fn write(&self, arches: &[Arch]) -> Result<PathBuf> {
        let work = tempfile::tempdir()?;
        let out = metadata().await?.target_directory.join("dist");
        if out.exists() {
            fs::remove_dir_all(&out)?;
        }
        fs::create_dir_all(&out)?;
        let notices = licences::notices().await?;
        let values = chart(&self.repository, work.path(), &out).await?;
        for &arch in arches {
            progress(&format!("Building the static binary for {arch}"));
            let built = build_static(root(), &self.profile, "symbols", arch).await?;
            let binary = BuildContext::of(&built, arch, root(), work.path(), &[]).await?.binary();
            let name = format!("nigari-{VERSION}-linux-{}", arch.machine());
            archive(&binary, &notices, &work.path().join(&name), &out).await?;
            let bill = serde_json::to_string_pretty(&sbom::of(&binary, arch).await?)?;
            fs::write(out.join(format!("{name}.cdx.json")), bill)?;
            if arch == Arch::HOST {
                manifests(&binary, &values, &out).await?;
            }
        }
        provider(&out)?;
        Ok(out)
    }
}

pub async fn write_checksums(out: &Path) -> Result<()> {
    let mut names = Vec::from_iter(fs::read_dir(out)?.flatten().map(|entry| entry.file_name()));
    names.sort();
    let sums = quiet(command("sha256sum").current_dir(out).args(names)).await?;
    fs::write(out.join("SHA256SUMS"), &sums)?;
    progress(&format!("{} has:\n{sums}", out.display()));
    Ok(())
}

/// Fills `dir`, and packs it under its own name.
async fn archive(binary: &Path, notices: &str, dir: &Path, out: &Path) -> Result<()> {
    let name = dir.file_name().unwrap_or_default();
    fs::create_dir_all(dir.join("completions"))?;
    fs::copy(binary, dir.join("nigari"))?;
    copy(&["LICENSE", "README.md", "CHANGELOG.md", "docs", "examples"], dir).await?;
    fs::write(dir.join("THIRD-PARTY"), notices)?;
    for (shell, file) in COMPLETIONS {
        let script = quiet(command(binary).args(["completions", shell])).await?;
        fs::write(dir.join("completions").join(file), script)?;
    }
    let mut tar = command("tar");
    tar.current_dir(dir.join("..")).args([
        "--sort=name",
        "--owner=0",
        "--group=0",
        "--numeric-owner",
    ]);
    tar.args(["--mode=go=rX", "-czf"]).arg(out.join(name).with_added_extension("tar.gz")).arg(name);
    quiet(&mut tar).await.map(drop)
}

async fn manifests(binary: &Path, values: &str, out: &Path) -> Result<()> {
    let export = ["install", "--export", "--values", values];
    for (name, arguments) in [
        ("nigari.yaml", &export[..]),
        ("nigari-with-terminals.yaml", &[&export[..], &["--terminals"]].concat()),
        ("crds.yaml", &["crds", "--with-policy"]),
    ] {
        fs::write(out.join(name), quiet(command(binary).args(arguments)).await?)?;
    }
    Ok(())
}

/// The launcher, packed as a mirror of providers holds it. With the binary in it, the package's
/// hash would change with every release, and break the lock files.
fn provider(out: &Path) -> Result<()> {
    let plugins = root().join("infra/tofu/terraform.d/plugins/nigari.local/nigari/kind");
    let launcher = fs::read(plugins.join(PROVIDER_VERSION).join("linux_amd64").join(PROVIDER))?;
    for arch in Arch::ALL {
        let name = format!("{PROVIDER}_{PROVIDER_VERSION}_linux_{arch}.zip");
        let mut zip = ZipWriter::new(File::create(out.join(name))?);
        zip.start_file(PROVIDER, SimpleFileOptions::default().unix_permissions(0o755))?;
        zip.write_all(&launcher)?;
        zip.finish()?;
    }
    Ok(())
}

/// Packages the chart with these images as its defaults. Returns the path of those values.
async fn chart(repository: &str, work: &Path, out: &Path) -> Result<String> {
    copy(&["charts"], work).await?;
    let (chart, file) = (work.join("charts/nigari"), work.join("charts/nigari/values.yaml"));
    let mut values = fs::read_to_string(&file)?;
    for (_, suffix) in TARGETS {
        let usual = format!("repository: nigari{suffix}\n");
        ensure!(values.contains(&usual), "values.yaml has no line {usual:?}");
        values = values.replace(&usual, &format!("repository: {repository}{suffix}\n"));
    }
    fs::write(&file, values)?;
    let helm = Tools::ensure(Set::Helm, &progress).await?.path("helm")?;
    quiet(command(helm).arg("package").arg(chart).arg("--destination").arg(out)).await?;
    file.to_str().map(str::to_owned).context("the temporary directory's name is not UTF-8")
}

/// Leaves out what Git ignores, such as the state of an example that was tried.
async fn copy(from_root: &[&str], to: &Path) -> Result<()> {
    let mut copy = command("cp");
    copy.current_dir(root()).arg("--parents").args(files(from_root).await?);
    quiet(copy.arg(to)).await.map(drop)
}
