//! The arguments of `nigari install` and `nigari uninstall`.

use std::{path::PathBuf, time::Duration};

use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use nigari_api::names::namespace;

use crate::Error;

/// What to install, and where.
#[derive(Clone, Debug, clap::Args)]
pub struct InstallOptions {
    #[command(flatten)]
    pub(crate) target: Target,
    /// A file of chart values, or - for standard input. Later files win
    #[arg(short = 'f', long, value_name = "FILE")]
    pub(crate) values: Vec<PathBuf>,
    /// A chart value, in Helm's syntax. Wins over files
    #[arg(long, value_name = "KEY=VALUE")]
    pub(crate) set: Vec<String>,
    /// Also install terminals. Short for --set terminals.enabled=true
    #[arg(long)]
    pub(crate) terminals: bool,
    /// First copy the images from this machine's Docker or Podman onto the nodes of a kind cluster
    #[arg(long, conflicts_with = "export")]
    pub(crate) load_images: bool,
    /// kind's name for that cluster [default: the context's, without its kind-]
    #[arg(long, value_name = "NAME", requires = "load_images")]
    pub(crate) kind_cluster: Option<String>,
    /// Print the manifests, CRDs included, and touch no cluster
    #[arg(long)]
    pub(crate) export: bool,
    /// Fail unless this is the release that would be installed, which is always this program's
    #[arg(long = "version", value_name = "VERSION", value_parser = own_version)]
    pub expected_version: Option<String>,
}

/// What to uninstall.
#[derive(Clone, Debug, clap::Args)]
pub struct UninstallOptions {
    #[command(flatten)]
    pub(crate) target: Target,
    /// Go ahead while runners are at work, although they may then lose state
    #[arg(long)]
    pub(crate) force: bool,
}

// Where the release is.
#[derive(Clone, Debug, clap::Args)]
pub(crate) struct Target {
    /// The manager's namespace
    #[arg(short, long, default_value = "flux-system", value_parser = namespace)]
    pub namespace: String,
    /// The kubeconfig to use in place of KUBECONFIG or ~/.kube/config
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long)]
    pub context: Option<String>,
    /// How long to wait for the manager to start or stop
    #[arg(long, default_value = "3m", value_name = "DURATION", value_parser = duration)]
    pub timeout: Duration,
}

impl Target {
    pub fn read(&self) -> Result<Kubeconfig, Error> {
        let file = self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from);
        file.map_err(Error::Kubeconfig)
    }

    pub async fn connect(&self) -> Result<Client, Error> {
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        let config = Config::from_custom_kubeconfig(self.read()?, &options);
        let mut config = config.await.map_err(Error::Kubeconfig)?;
        nigari_kube_ext::cluster::spare_loopback(&mut config);
        Client::try_from(config).map_err(Error::api("set up a client from the kubeconfig"))
    }
}

fn own_version(text: &str) -> Result<String, &'static str> {
    let is_own = text.trim_start_matches('v') == env!("CARGO_PKG_VERSION");
    let complaint = concat!(
        "this program installs only ",
        env!("CARGO_PKG_VERSION"),
        "; use that release's own"
    );
    is_own.then(|| text.to_owned()).ok_or(complaint)
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    nigari_api::go_duration(text)
        .filter(|span| !span.is_zero())
        .ok_or("expected a positive duration, such as 90s or 5m")
}
