//! The one list of pinned tools.

use Set::{Aws, Cluster, Dev, Helm, Helm3, Kubectl, Lint, Scanners, Terragrunt, Test};

/// The OpenTofu release that `nigari dev` and the tests use, which conda-forge must have.
pub const OPENTOFU_VERSION: &str = "1.11.5";
/// The one in the runner image. Its series must be one that OpenTofu supports.
pub const IMAGE_OPENTOFU_VERSION: &str = "1.12.6";
/// The Terragrunt release for all of these.
pub const TERRAGRUNT_VERSION: &str = "1.0.6";
/// That of the control plane, and of the shell image's kubectl.
pub const KUBERNETES_VERSION: &str = "1.34.3";

/// The tools that one job needs. Each set has a directory of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Set {
    /// OpenTofu, etcd, kube-apiserver, kube-controller-manager and kubectl.
    Dev,
    /// OpenTofu and kind.
    Cluster,
    /// Helm alone.
    Helm,
    /// Helm 3, which the chart must suit too.
    Helm3,
    /// kubectl alone.
    Kubectl,
    /// Terragrunt alone.
    Terragrunt,
    /// OpenTofu, Helm and the linters that do not come with Rust.
    Lint,
    /// All of the above but Helm 3, the parts of a kind node, Flux's CLI, Gitea, SeaweedFS, Terraform and some
    /// providers.
    Test,
    /// The AWS provider, and moto to mock AWS. At 2 GB they are kept apart from [`Set::Test`].
    Aws,
    /// checkov and OPA, which the examples of steps run.
    Scanners,
}

/// A conda-forge package.
pub(super) struct Pin {
    pub package: &'static str,
    pub version: &'static str,
    /// The executables that we use from its `bin` directory.
    pub programs: &'static [&'static str],
    /// [`Set::Test`] has every package but those of Helm 3 and the sets after it, listed here or not.
    sets: &'static [Set],
}

impl Pin {
    /// The package as a conda client wants it on its command line.
    pub fn spec(&self) -> String {
        format!("{}=={}", self.package, self.version)
    }
}

const fn pin(
    package: &'static str,
    version: &'static str,
    programs: &'static [&'static str],
    sets: &'static [Set],
) -> Pin {
    Pin { package, version, programs, sets }
}

#[rustfmt::skip]
const PINS: &[Pin] = &[
    pin("opentofu", OPENTOFU_VERSION, &["tofu"], &[Cluster, Dev, Lint]),
    pin("etcd", "3.4.16", &["etcd"], &[Dev]),
    pin("kubernetes-server", KUBERNETES_VERSION, &["kube-apiserver", "kube-controller-manager"], &[Dev]),
    pin("kubernetes-client", KUBERNETES_VERSION, &["kubectl"], &[Dev, Kubectl]),
    pin("kubernetes-helm", "4.2.0", &["helm"], &[Helm, Lint]),
    pin("kubernetes-helm", "3.19.0", &["helm"], &[Helm3]),
    pin("shellcheck", "0.11.0", &["shellcheck"], &[Lint]),
    pin("actionlint", "1.7.12", &["actionlint"], &[Lint]),
    pin("cargo-deny", "0.19.0", &["cargo-deny"], &[Lint]),
    pin("cargo-machete", "0.9.1", &["cargo-machete"], &[Lint]),
    pin("kubernetes-node", KUBERNETES_VERSION, &["kubelet", "kubeadm", "kube-proxy"], &[Test]),
    pin("kubernetes-kind", "0.31.0", &["kind"], &[Cluster]),
    pin("coredns", "1.8.4", &["coredns"], &[Test]),
    pin("cni-plugins", "1.3.0", &[], &[Test]),
    pin("flux", "2.8.8", &["flux"], &[Test]),
    pin("gitea", "1.25.5", &["gitea"], &[Test]),
    pin("seaweedfs", "4.18", &["weed"], &[Test]),
    pin("terraform", "1.15.5", &["terraform"], &[Test]),
    pin("terragrunt", TERRAGRUNT_VERSION, &["terragrunt"], &[Terragrunt]),
    pin("terraform-provider-external", "2.4.0", &[], &[Test]),
    pin("terraform-provider-local", "2.9.0", &[], &[Test]),
    pin("terraform-provider-null", "3.3.0", &[], &[Test]),
    pin("terraform-provider-random", "3.9.0", &[], &[Test]),
    pin("terraform-provider-time", "0.14.0", &[], &[Test]),
    pin("terraform-provider-aws", "6.46.0", &[], &[Aws]),
    pin("moto", "5.1.22", &["moto_server"], &[Aws]),
    pin("checkov", "3.2.489", &["checkov"], &[Scanners]),
    pin("opa", "1.17.0", &["opa"], &[Scanners]),
];

impl Set {
    pub(super) fn pins(self) -> impl Iterator<Item = &'static Pin> {
        PINS.iter().filter(move |pin| match self {
            Test => !matches!(pin.sets, [Aws | Helm3 | Scanners]),
            _ => pin.sets.contains(&self),
        })
    }

    pub(super) fn programs(self) -> impl Iterator<Item = &'static str> {
        self.pins().flat_map(|pin| pin.programs).copied()
    }

    pub(super) fn specs(self) -> Vec<String> {
        self.pins().map(Pin::spec).collect()
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Aws => "aws",
            Cluster => "cluster",
            Dev => "dev",
            Helm => "helm",
            Helm3 => "helm3",
            Kubectl => "kubectl",
            Lint => "lint",
            Scanners => "scanners",
            Terragrunt => "terragrunt",
            Test => "test",
        }
    }
}
