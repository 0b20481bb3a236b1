//! What the testbed takes from Debian's packages: a root file system and container programs.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::{
    cache::{self, Cache},
    process::{command, quiet},
    progress,
};

/// The first release whose Docker asks only for the capabilities that it has, and whose etcd is
/// new enough for kubeadm's probes.
const SUITE: &str = "trixie";
/// What the Dockerfile would install, then what a node and kube-proxy need.
const BASE_PACKAGES: &str = "bash-completion,ca-certificates,curl,git,openssh-client,\
                             conntrack,ethtool,iproute2,iptables,libseccomp2,mount,procps";
/// Half of the base image, which every node would have to unpack.
const UNUSED: [&str; 7] = [
    "/usr/lib/*/gconv/*",
    "/usr/lib/*/perl/*",
    "/usr/share/doc/*",
    "/usr/share/info/*",
    "/usr/share/locale/*",
    "/usr/share/man/*",
    "/usr/share/perl/*",
];
const PROGRAM_PACKAGES: &str = "containerd,docker-cli,docker.io,etcd-server,runc";
/// These also run on Debian 12. Its runc does not, so the engine uses the machine's own.
const ENGINE_PROGRAMS: [&str; 7] = [
    "bin/containerd",
    "bin/containerd-shim-runc-v2",
    "bin/docker",
    "bin/docker-init",
    "bin/tini-static",
    "sbin/docker-proxy",
    "sbin/dockerd",
];
const NODE_PROGRAMS: [&str; 5] =
    ["bin/containerd", "bin/containerd-shim-runc-v2", "bin/ctr", "bin/etcd", "sbin/runc"];

/// A cache entry.
#[derive(Debug)]
pub struct Debian {
    /// Its name changes with its recipe.
    pub dir: PathBuf,
}

impl Debian {
    pub async fn ensure(cache: &Cache) -> Result<Self> {
        let dir = cache.entry("debian", &[include_str!("debian.rs")], fill).await?;
        Ok(Self { dir })
    }

    /// A root file system, as a tar archive.
    pub fn base(&self) -> PathBuf {
        self.dir.join("base.tar")
    }

    /// The directory with Docker and containerd, to run on this machine.
    pub fn engine_programs(&self) -> PathBuf {
        self.dir.join("engine")
    }

    /// The directory with containerd, runc and etcd, to run on [`Self::base`].
    pub fn node_programs(&self) -> PathBuf {
        self.dir.join("node")
    }
}

async fn fill(dir: &Path) -> Result<()> {
    progress("Fetching Debian's packages (first use only)");
    let debian = Debian { dir: dir.to_owned() };
    let mirror = configured_mirror().await;
    let mirror = mirror.as_deref();

    let mut base = vec!["--variant=essential".to_owned(), format!("--include={BASE_PACKAGES}")];
    base.extend(UNUSED.map(|pattern| format!("--dpkgopt=path-exclude={pattern}")));
    let base_archive = debian.base();
    let programs = ["--variant=extract".to_owned(), format!("--include={PROGRAM_PACKAGES}")];
    let archive = dir.join("programs.tar");
    tokio::try_join!(
        bootstrap(&base, &base_archive, mirror),
        bootstrap(&programs, &archive, mirror)
    )?;

    unpack(&archive, &ENGINE_PROGRAMS, &debian.engine_programs()).await?;
    unpack(&archive, &NODE_PROGRAMS, &debian.node_programs()).await?;
    std::fs::remove_file(&archive)
        .with_context(|| format!("failed to remove {}", archive.display()))
}

/// The mirror that apt uses here. On other systems mmdebstrap picks its default.
async fn configured_mirror() -> Option<String> {
    let query = ["indextargets", "--format", "$(REPO_URI)", "Label: Debian"];
    let mirrors = quiet(command("apt-get").args(query)).await.ok()?;
    mirrors.lines().next().map(str::to_owned)
}

async fn bootstrap(options: &[String], archive: &Path, mirror: Option<&str>) -> Result<()> {
    let mut mmdebstrap = command("mmdebstrap");
    // For other users it makes its own namespaces. As root it would leave mounts, processes and a
    // directory behind when killed.
    if let Some(dir) = archive.parent().filter(|_| rustix::process::geteuid().is_root()) {
        mmdebstrap = command("unshare");
        mmdebstrap.args(["--mount-proc", "--pid", "--kill-child", "mmdebstrap"]).env("TMPDIR", dir);
    }
    quiet(mmdebstrap.args(options).arg(SUITE).arg(archive).args(mirror)).await.map(drop)
}

async fn unpack(archive: &Path, programs: &[&str], into: &Path) -> Result<()> {
    cache::create_dir(into)?;
    let mut tar = command("tar");
    tar.args(["--extract", "--strip-components=3", "--file"]).arg(archive).current_dir(into);
    quiet(tar.args(programs.iter().map(|program| format!("./usr/{program}")))).await.map(drop)
}
