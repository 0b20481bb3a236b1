//! kind's node image and the images inside it, built from packages.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nigari_tools::tools::Tools;
use tempfile::TempDir;

use crate::{
    NAME, REPOSITORY,
    cache::{self, Cache},
    debian::Debian,
    engine::Engine,
    process::{command, quiet},
    progress,
};

pub const NODE: &str = "nigari.test/node:latest";
/// Debian with all that the Dockerfile would otherwise download.
pub const BASE: &str = "nigari.test/base:latest";
/// See [`crate::TestEnv::foreign_image`]. It is on the nodes from the start.
pub const FOREIGN: &str = "nigari.test/foreign-runner:1";

const ENTRYPOINT: &str = include_str!("entrypoint.sh");
const NETWORK: &str = include_str!("network.sh");
const COREDNS_WRAPPER: &str = include_str!("coredns.sh");
const ETCD_WRAPPER: &str = include_str!("etcd.sh");
const SYSTEMCTL: &str = include_str!("systemctl.sh");
const STORAGE: &str = include_str!("storage.yaml");
/// kind insists on applying something. The entrypoint has set the network up.
const NO_NETWORK: &str = r#"{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "no-cni", "namespace": "kube-system"}}"#;
const CONTAINERD_CONFIG: &str = include_str!("containerd.toml");
const ARCHIVE: &str = "images.tar";
const BIN: &str = "usr/local/bin";
/// The older interface, which unlike nftables needs no further kernel modules for kube-proxy.
const LEGACY_IPTABLES: &str =
    "RUN for it in iptables ip6tables; do update-alternatives --set $it /usr/sbin/$it-legacy; done";

/// Puts [`NODE`] and [`BASE`] into the engine, from the cache if their inputs are unchanged.
pub async fn provide(engine: &Engine, cache: &Cache, debian: &Debian, tools: &Tools) -> Result<()> {
    let sources = format!("{} {}", debian.dir.display(), tools.dir().display());
    let inputs = [
        include_str!("mod.rs"),
        ENTRYPOINT,
        NETWORK,
        COREDNS_WRAPPER,
        ETCD_WRAPPER,
        SYSTEMCTL,
        STORAGE,
        CONTAINERD_CONFIG,
        &sources,
    ];
    let mut built = false;
    let entry = cache.entry("node", &inputs, async |dir: &Path| {
        progress("Building the node image (first use only)");
        built = true;
        let builder = Builder::new(engine, debian, tools, dir).await?;
        builder.node().await?;
        builder.save(&[NODE, BASE], &dir.join(ARCHIVE)).await
    });
    let archive = entry.await?.join(ARCHIVE);
    if !built {
        progress("Loading the node image");
        quiet(engine.docker().args(["load", "--input"]).arg(archive)).await?;
    }
    Ok(())
}

struct Builder<'a> {
    engine: &'a Engine,
    debian: &'a Debian,
    tools: &'a Tools,
    scratch: &'a Path,
    version: String,
    /// The images that kubeadm will ask for, one on a line.
    wanted: String,
}

impl<'a> Builder<'a> {
    async fn new(
        engine: &'a Engine,
        debian: &'a Debian,
        tools: &'a Tools,
        scratch: &'a Path,
    ) -> Result<Self> {
        let kubeadm = tools.path("kubeadm")?;
        let version = quiet(command(&kubeadm).args(["version", "--output=short"])).await?;
        let version = version.trim().to_owned();
        let mut list = command(&kubeadm);
        list.args(["config", "images", "list", "--image-repository", REPOSITORY]);
        let wanted = quiet(list.args(["--kubernetes-version", &version])).await?;
        // By this label the keeper finds all that is made from the base image.
        let label = format!("--change=LABEL {NAME}=true");
        quiet(engine.docker().args(["import", &label]).arg(debian.base()).arg(BASE)).await?;
        Ok(Self { engine, debian, tools, scratch, version, wanted })
    }

    async fn node(&self) -> Result<()> {
        let root = self.root(&["kubeadm", "kubectl", "kubelet"])?;
        for program in ["containerd", "containerd-shim-runc-v2", "ctr", "runc"] {
            root.program(&self.debian.node_programs().join(program))?;
        }
        let plugins = self.tools.cni_plugins();
        let plugins = plugins.context("the CNI plugins are missing; install micromamba")?;
        for plugin in ["host-local", "loopback", "ptp"] {
            cache::copy(&plugins.join(plugin), &root.file(&format!("opt/cni/bin/{plugin}"))?)?;
        }
        root.script("entrypoint", ENTRYPOINT)?;
        root.script("pod-network", NETWORK)?;
        root.script("systemctl", SYSTEMCTL)?;
        cache::write(&root.file("kind/manifests/default-cni.yaml")?, NO_NETWORK)?;
        cache::write(&root.file("kind/manifests/default-storage.yaml")?, STORAGE)?;
        cache::write(&root.file("kind/images/aliases")?, &self.aliases().await?)?;
        cache::write(&root.file("kind/version")?, &self.version)?;
        let config = CONTAINERD_CONFIG.replace("@PAUSE_IMAGE@", self.name("pause")?);
        cache::write(&root.file("etc/containerd/config.toml")?, &config)?;
        self.every_node_images(&root.file("kind/images/every-node.tar")?).await?;
        self.control_plane_images(&root.file("kind/images/control-plane.tar")?).await?;
        self.build(NODE, root, &[LEGACY_IPTABLES, r#"ENTRYPOINT ["entrypoint"]"#]).await
    }

    /// Each image's name here and kubeadm's usual name for it, for clusters that name no repository.
    async fn aliases(&self) -> Result<String> {
        let mut list = command(self.tools.path("kubeadm")?);
        let usual =
            quiet(list.args(["config", "images", "list", "--kubernetes-version", &self.version]))
                .await?;
        Ok(self
            .wanted
            .lines()
            .zip(usual.lines())
            .map(|(ours, usual)| format!("{ours} {usual}\n"))
            .collect())
    }

    async fn every_node_images(&self, archive: &Path) -> Result<()> {
        let (pause, proxy) = (self.name("pause")?, self.name("kube-proxy")?);
        self.build(pause, self.root(&[])?, &[r#"ENTRYPOINT ["sleep", "infinity"]"#]).await?;
        self.build(proxy, self.root(&["kube-proxy"])?, &[LEGACY_IPTABLES]).await?;

        let (dns, root) = (self.name("coredns")?, self.root(&[])?);
        root.wrapped(&self.tools.path("coredns")?, COREDNS_WRAPPER)?;
        self.build(dns, root, &[r#"ENTRYPOINT ["coredns"]"#]).await?;

        let foreign = self.root(&["terraform"])?;
        foreign
            .script("tf-runner", "#!/bin/sh\necho 'the old runner was started' >&2\nexit 1\n")?;
        let lines = [
            "RUN echo runner:x:65532:65532::/home/runner:/bin/sh >>/etc/passwd",
            "USER 65532:65532",
            r#"ENTRYPOINT ["tf-runner"]"#,
        ];
        self.build(FOREIGN, foreign, &lines).await?;
        self.save(&[pause, proxy, dns, FOREIGN], archive).await
    }

    async fn control_plane_images(&self, archive: &Path) -> Result<()> {
        let etcd = self.root(&[])?;
        etcd.wrapped(&self.debian.node_programs().join("etcd"), ETCD_WRAPPER)?;
        let mut images = vec![self.name("etcd")?];
        self.build(self.name("etcd")?, etcd, &[]).await?;

        for program in ["kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
            let (name, entrypoint) = (self.name(program)?, format!(r#"ENTRYPOINT ["{program}"]"#));
            self.build(name, self.root(&[program])?, &[&entrypoint]).await?;
            images.push(name);
        }
        self.save(&images, archive).await
    }

    fn name(&self, component: &str) -> Result<&str> {
        let name = self.wanted.lines().find(|name| name.contains(&format!("/{component}:")));
        name.with_context(|| format!("kubeadm names no image for {component}"))
    }

    /// A layer that starts with some of the pinned tools.
    fn root(&self, tools: &[&str]) -> Result<Root> {
        let root = Root(TempDir::new_in(self.scratch).context("failed to create a context")?);
        root.file(BIN)?;
        for tool in tools {
            root.program(&self.tools.path(tool)?)?;
        }
        Ok(root)
    }

    async fn build(&self, name: &str, root: Root, lines: &[&str]) -> Result<()> {
        let dockerfile = format!("FROM {BASE}\nCOPY root /\n{}\n", lines.join("\n"));
        cache::write(&root.0.path().join("Dockerfile"), &dockerfile)?;
        let mut docker = self.engine.docker();
        quiet(docker.args(["build", "--tag", name]).arg(root.0.path())).await.map(drop)
    }

    async fn save(&self, images: &[&str], archive: &Path) -> Result<()> {
        let mut docker = self.engine.docker();
        quiet(docker.args(["save", "--output"]).arg(archive).args(images)).await.map(drop)
    }
}

/// A build context whose `root` directory becomes one layer.
struct Root(TempDir);

impl Root {
    /// Where to put the image's file at `path`. Its directories are open to every user.
    fn file(&self, path: &str) -> Result<PathBuf> {
        let mut file = self.0.path().join("root");
        for part in path.split('/') {
            cache::create_dir(&file)?;
            cache::make_executable(&file)?;
            file.push(part);
        }
        Ok(file)
    }

    fn program(&self, source: &Path) -> Result<()> {
        let name = source.file_name().unwrap_or_default().display();
        let file = self.file(&format!("{BIN}/{name}"))?;
        cache::copy(source, &file)?;
        cache::make_executable(&file)
    }

    /// Puts `script` under the program's name, and the program in `/usr/libexec`.
    fn wrapped(&self, source: &Path, script: &str) -> Result<()> {
        let name = source.file_name().unwrap_or_default().to_string_lossy();
        cache::copy(source, &self.file(&format!("usr/libexec/{name}"))?)?;
        self.script(&name, script)
    }

    fn script(&self, name: &str, text: &str) -> Result<()> {
        let file = self.file(&format!("{BIN}/{name}"))?;
        cache::write(&file, text)?;
        cache::make_executable(&file)
    }
}
