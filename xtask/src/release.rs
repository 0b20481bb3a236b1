//! A whole release: the files and images for every processor, and their way into a registry.

use std::path::Path;

use anyhow::{Result, ensure};
use nigari_testbed::{
    images::{Arch, TARGETS},
    process::{LONG_LIMIT, command, quiet, show},
    progress,
};
use nigari_tools::tools::{Set, Tools};

use crate::{
    dist::{self, VERSION},
    image::Contents,
};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: dist::Args,
    /// Also push the images and the chart. Log in with `docker login` first
    #[arg(long)]
    push: bool,
    /// Push over plain HTTP
    #[arg(long, requires = "push")]
    plain_http: bool,
    #[command(flatten)]
    contents: Contents,
}

impl Args {
    pub async fn run(&self) -> Result<()> {
        let repository = &self.files.repository;
        self.files.check_tag()?;
        ensure!(
            !self.push || repository.contains('/'),
            "--push needs a --repository with its registry, such as example.com/team/nigari"
        );
        ensure!(
            self.contents.engine_sha256.is_none(),
            "--engine-sha256 fits one processor's archive; leave it out, or pass --engine"
        );
        for arch in Arch::ALL {
            self.contents.check(arch).await?;
        }
        let out = self.files.write(&Arch::ALL).await?;
        for arch in Arch::ALL {
            let tag = format!("{VERSION}-{arch}");
            let names = self.contents.build(arch, &self.files.profile, repository, &tag).await?;
            let archive = out.join(format!("nigari-{VERSION}-images-{arch}.tar"));
            quiet(command("docker").args(["save", "--output"]).arg(&archive).args(names)).await?;
            quiet(command("gzip").arg("--no-name").arg(archive)).await?;
        }
        dist::write_checksums(&out).await?;
        if self.push {
            self.push_images().await?;
            self.push_chart(&out).await?;
        }
        Ok(())
    }

    /// The version's own tag comes last, so that it never names an image that is not there.
    async fn push_images(&self) -> Result<()> {
        let insecure = self.plain_http.then_some("--insecure");
        for (_, suffix) in TARGETS {
            let name = format!("{}{suffix}:{VERSION}", self.files.repository);
            let parts = Arch::ALL.map(|arch| format!("{name}-{arch}"));
            progress(&format!("Pushing {name}"));
            for part in &parts {
                show(command("docker").args(["push", "--quiet", part]), LONG_LIMIT).await?;
            }
            // A push that failed has left its list on this machine.
            let _ = quiet(command("docker").args(["manifest", "rm", &name])).await;
            let mut create = command("docker");
            quiet(create.args(["manifest", "create"]).args(insecure).arg(&name).args(parts))
                .await?;
            let mut push = command("docker");
            quiet(push.args(["manifest", "push", "--purge"]).args(insecure).arg(&name)).await?;
        }
        Ok(())
    }

    async fn push_chart(&self, out: &Path) -> Result<()> {
        let (owner, _) = self.files.repository.rsplit_once('/').unwrap_or_default();
        progress(&format!("Pushing oci://{owner}/charts/nigari"));
        let mut helm = command(Tools::ensure(Set::Helm, &progress).await?.path("helm")?);
        helm.arg("push").arg(out.join(format!("nigari-{VERSION}.tgz")));
        helm.arg(format!("oci://{owner}/charts")).args(self.plain_http.then_some("--plain-http"));
        quiet(&mut helm).await.map(drop)
    }
}
