//! The images to install Nigari from.

use std::path::PathBuf;

use anyhow::{Context, Result};
use nigari_testbed::{
    images::{BuildContext, TARGETS},
    process::{LONG_LIMIT, command, quiet, show},
    progress,
};
use nigari_tools::tools::OPENTOFU_VERSION;

use crate::workspace::root;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The manager image's name, with your registry if you will push it. The others' are this
    /// with "-runner" and "-shell" added
    #[arg(long, default_value = "nigari")]
    repository: String,
    /// The tag of every image
    #[arg(long, default_value = env!("CARGO_PKG_VERSION"))]
    tag: String,
    /// An image with apt-get or apk, or with git, ssh and CA roots already in it [default: the
    /// Dockerfile's]
    #[arg(long)]
    base_image: Option<String>,
    /// The OpenTofu release to download into the runner image
    #[arg(long, default_value = OPENTOFU_VERSION)]
    engine_version: String,
    /// The SHA-256 that the release's archive must have [default: the one that OpenTofu signed]
    #[arg(long)]
    engine_sha256: Option<String>,
    /// A tofu executable to use instead of a download
    #[arg(long, conflicts_with_all = ["engine_version", "engine_sha256"])]
    engine: Option<PathBuf>,
}

pub async fn build(args: &Args) -> Result<()> {
    // Check Docker before the build, which takes minutes.
    quiet(command("docker").arg("version")).await.context("images need a running Docker")?;
    progress("Building the static binary");
    let context = BuildContext::stage(root(), "release", root(), args.engine.as_deref()).await?;
    let key = root().join("crates/terraform-controller/src/downloads/keys/opentofu.asc");
    std::fs::copy(key, root().join("target/image/engine/opentofu.asc"))
        .context("failed to stage OpenTofu's signing key")?;

    let mut arguments = vec![("ENGINE_VERSION", args.engine_version.as_str())];
    arguments.extend(args.base_image.as_deref().map(|image| ("BASE_IMAGE", image)));
    arguments.extend(args.engine_sha256.as_deref().map(|sum| ("ENGINE_SHA256", sum)));
    for (target, suffix) in TARGETS {
        let name = format!("{}{suffix}:{}", args.repository, args.tag);
        progress(&format!("Building {name}"));
        show(&mut context.build(command("docker"), target, &name, &arguments), LONG_LIMIT).await?;
    }
    Ok(())
}
