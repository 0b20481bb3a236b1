//! The images to install Nigari from.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use nigari_testbed::{
    images::{Arch, BuildContext, TARGETS, build_static},
    process::{LONG_LIMIT, command, quiet, show},
    progress,
};
use nigari_tools::tools::{IMAGE_OPENTOFU_VERSION, KUBERNETES_VERSION, TERRAGRUNT_VERSION};

use crate::{cross, workspace::root};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The manager image's name, with your registry if you will push it. The others' are this
    /// with "-runner" and "-shell" added
    #[arg(long, default_value = "nigari")]
    repository: String,
    /// The tag of every image
    #[arg(long, default_value = env!("CARGO_PKG_VERSION"))]
    tag: String,
    /// amd64 or arm64
    #[arg(long, default_value_t = Arch::HOST)]
    arch: Arch,
    #[command(flatten)]
    contents: Contents,
}

#[derive(Debug, clap::Args)]
#[command(
    next_help_heading = "Contents (in an image's or a file's name, {arch} stands for amd64 or arm64)"
)]
pub struct Contents {
    /// An image with apt-get or apk, or with git, ssh and CA roots already in it [default: the
    /// Dockerfile's]
    #[arg(long)]
    base_image: Option<String>,
    /// The OpenTofu release to download into the runner image
    #[arg(long, default_value = IMAGE_OPENTOFU_VERSION)]
    engine_version: String,
    /// The SHA-256 that the release's archive must have [default: the one that OpenTofu signed]
    #[arg(long)]
    pub engine_sha256: Option<String>,
    /// A tofu executable to use instead of a download
    #[arg(long, conflicts_with_all = ["engine_version", "engine_sha256"])]
    engine: Option<String>,
    /// The Terragrunt release to download into the runner image. Gruntwork must have signed it
    #[arg(long, default_value = TERRAGRUNT_VERSION)]
    terragrunt_version: String,
    /// A terragrunt executable to use instead of a download
    #[arg(long, conflicts_with = "terragrunt_version")]
    terragrunt: Option<String>,
    /// A kubectl executable for the shell image, to use instead of a download
    #[arg(long)]
    kubectl: Option<String>,
}

impl Args {
    pub async fn run(&self) -> Result<()> {
        self.contents.check(self.arch).await?;
        self.contents.build(self.arch, "release", &self.repository, &self.tag).await.map(drop)
    }
}

fn for_arch(name: &str, arch: Arch) -> String {
    name.replace("{arch}", &arch.to_string())
}

impl Contents {
    /// Finds what is missing before the build, which takes minutes.
    pub async fn check(&self, arch: Arch) -> Result<()> {
        quiet(command("docker").arg("version")).await.context("images need a running Docker")?;
        for (name, path) in self.programs(arch) {
            fs::metadata(&path)
                .with_context(|| format!("there is no {name} at {}", path.display()))?;
        }
        cross::check(arch).await
    }

    /// Returns the images' names.
    pub async fn build(
        &self,
        arch: Arch,
        profile: &str,
        repository: &str,
        tag: &str,
    ) -> Result<Vec<String>> {
        progress(&format!("Building the static binary for {arch}"));
        let binary = build_static(root(), profile, "symbols", arch).await?;
        let programs = self.programs(arch);
        let programs = Vec::from_iter(programs.iter().map(|(name, path)| (*name, path.as_path())));
        let context = BuildContext::of(&binary, arch, root(), root(), &programs).await?;
        let keys = root().join("crates/terraform-controller/src/downloads/keys");
        for key in ["opentofu.asc", "gruntwork.asc"] {
            fs::copy(keys.join(key), context.programs().join(key))
                .with_context(|| format!("failed to stage {key}"))?;
        }

        let base = self.base_image.as_deref().map(|name| for_arch(name, arch));
        let mut arguments = vec![
            ("ENGINE_VERSION", self.engine_version.as_str()),
            ("TERRAGRUNT_VERSION", self.terragrunt_version.as_str()),
            ("KUBECTL_VERSION", KUBERNETES_VERSION),
        ];
        arguments.extend(base.as_deref().map(|image| ("BASE_IMAGE", image)));
        arguments.extend(self.engine_sha256.as_deref().map(|sum| ("ENGINE_SHA256", sum)));
        let mut names = Vec::new();
        for (target, suffix) in TARGETS {
            let name = format!("{repository}{suffix}:{tag}");
            progress(&format!("Building {name}"));
            let mut docker = context.build(command("docker"), target, &name, &arguments);
            // With attestations the image is a list itself, which `docker manifest` refuses.
            docker
                .arg(format!("--platform=linux/{arch}"))
                .env("BUILDX_NO_DEFAULT_ATTESTATIONS", "1");
            show(&mut docker, LONG_LIMIT).await?;
            names.push(name);
        }
        Ok(names)
    }

    fn programs(&self, arch: Arch) -> Vec<(&'static str, PathBuf)> {
        [("tofu", &self.engine), ("terragrunt", &self.terragrunt), ("kubectl", &self.kubectl)]
            .into_iter()
            .filter_map(|(name, path)| Some((name, for_arch(path.as_deref()?, arch).into())))
            .collect()
    }
}
