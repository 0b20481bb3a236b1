//! The manager's flags for the Terraform controller.

use std::{io::Write, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use kube::config::Kubeconfig;
use nigari_terraform_controller::{PodSettings, ProcessSettings, RunnerMode, Settings};

use super::behaviour::{self, is_switched_on};
use crate::flags::{GoBool, duration};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// They share a Secret, which holds 1 MiB, with the runners' certificate.
const MAX_AUTHORITIES_KIB: usize = 1000;

#[derive(clap::Args)]
pub struct Flags {
    /// Where runners run. Processes have the manager's rights and no isolation
    #[arg(long, default_value = if is_switched_on("INSECURE_LOCAL_RUNNER") { "process" } else { "pod" })]
    runner_mode: Mode,
    /// How many runs may have a runner at once
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..))]
    concurrent: u16,
    /// If false, watch only the manager's own namespace
    #[arg(long, go_bool = "true")]
    watch_all_namespaces: bool,
    /// Let sourceRef, dependsOn and cliConfigSecretRef name another namespace [default: false]
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    allow_cross_namespace_refs: Option<bool>,
    /// The opposite, which counts only without that flag
    #[arg(long, go_bool = "true")]
    no_cross_namespace_refs: bool,
    /// A private directory for fetched sources and runner processes [default: under
    /// ~/.local/share/nigari, or /tmp in a pod]
    #[arg(long)]
    data_dir: Option<PathBuf>,
    /// The program that runner processes run [default: terraform, or else tofu, from PATH]
    #[arg(long)]
    engine: Option<PathBuf>,
    #[command(flatten)]
    behaviour: behaviour::Flags,
    #[command(flatten, next_help_heading = "Certificates")]
    certificates: Certificates,
    #[command(flatten, next_help_heading = "Runner pods")]
    pods: Pods,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Mode {
    Pod,
    Process,
}

#[derive(clap::Args)]
struct Certificates {
    /// The namespace that holds the certificate authority. Nothing may run in it
    #[arg(long, default_value = Settings::TRUST_NAMESPACE)]
    trust_namespace: String,
    /// How long a runner certificate lasts. It is renewed at half of that
    #[arg(long, default_value = "168h", value_parser = duration)]
    ca_cert_validity_duration: Duration,
    /// The time between checks of certificates, and sweeps for orphans
    #[arg(long, default_value = "30m", value_parser = duration)]
    cert_rotation_check_frequency: Duration,
    /// The cluster's DNS domain
    #[arg(long, default_value = Settings::CLUSTER_DOMAIN, value_parser = domain)]
    cluster_domain: String,
}

#[derive(clap::Args)]
struct Pods {
    /// The image for objects that name none [default: nigari-runner:VERSION]
    #[arg(long, env = "RUNNER_POD_IMAGE")]
    runner_image: Option<String>,
    /// The image that runner pods copy the nigari binary from [default: nigari:VERSION]
    #[arg(long, env = "NIGARI_IMAGE")]
    nigari_image: Option<String>,
    /// The port that runner pods listen on
    #[arg(long, default_value_t = 30000, value_parser = clap::value_parser!(u16).range(1..))]
    runner_grpc_port: u16,
    /// The largest message that a runner pod accepts, in MiB
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u32).range(1..=1024))]
    runner_grpc_max_message_size: u32,
    /// How long a runner that is not applying may be out of reach before its run fails
    #[arg(long, default_value = "120s", value_parser = duration)]
    runner_creation_timeout: Duration,
    /// Name runners NAME.tf-runner.NS.svc.DOMAIN, and not 1-2-3-4.NS.pod.DOMAIN
    #[arg(long, go_bool = "false")]
    use_pod_subdomain_resolution: bool,
    /// Dial a runner's IP address even if its name does not resolve. Its certificate must still fit
    /// the name
    #[arg(long, go_bool = "true")]
    runner_dns_fallback: bool,
}

impl Flags {
    pub fn check(&self) -> Result<()> {
        ensure!(
            self.certificates.cert_rotation_check_frequency * 4
                <= self.certificates.ca_cert_validity_duration,
            "--ca-cert-validity-duration must be at least four times --cert-rotation-check-frequency, \
             or a certificate could expire before it is renewed"
        );
        ensure!(
            self.engine.is_none() || self.runner_mode == Mode::Process,
            "--engine needs --runner-mode process; a pod runs the engine in its image"
        );
        ensure!(
            !self.pods.use_pod_subdomain_resolution || self.runner_mode == Mode::Pod,
            "--use-pod-subdomain-resolution needs --runner-mode pod"
        );
        self.behaviour.check()
    }

    pub fn label_selector(&self) -> Option<&str> {
        self.behaviour.label_selector()
    }

    pub fn archive(&self) -> &nigari_archive::flags::Access {
        &self.behaviour.archive
    }

    pub fn trust_namespace(&self) -> &str {
        &self.certificates.trust_namespace
    }

    pub fn settings(&self, namespace: &str) -> Result<Settings> {
        ensure!(
            namespace != self.certificates.trust_namespace,
            "--trust-namespace must not be the manager's own namespace"
        );
        // `connect` prefers a kubeconfig to a pod's token in the same way.
        let kubeconfig = Kubeconfig::read().ok();
        let data_dir = match (&self.data_dir, &kubeconfig) {
            (Some(dir), _) => std::path::absolute(dir)?,
            (None, Some(kubeconfig)) => {
                nigari_tools::data_dir()?.join("manager").join(cluster_hash(kubeconfig))
            }
            (None, None) => std::env::temp_dir().join("nigari-manager"),
        };
        let runner = match self.runner_mode {
            Mode::Pod => RunnerMode::Pod(self.pods.settings()?),
            Mode::Process => RunnerMode::Process(ProcessSettings {
                program: std::env::current_exe()
                    .context("failed to find this program, which runners are too")?,
                engine: self.engine.clone().map(engine_path).transpose()?,
                kubeconfig: kubeconfig
                    .map(|merged| share_kubeconfig(&merged, &data_dir))
                    .transpose()?,
                lifeline: None,
            }),
        };
        Ok(Settings {
            namespace: (!self.watch_all_namespaces).then(|| namespace.to_owned()),
            own_namespace: namespace.to_owned(),
            trust_namespace: self.certificates.trust_namespace.clone(),
            data_dir,
            concurrent_runs: self.concurrent.into(),
            allow_cross_namespace_refs: self
                .allow_cross_namespace_refs
                .unwrap_or(!self.no_cross_namespace_refs),
            cluster_domain: self.certificates.cluster_domain.clone(),
            certificate_validity: self.certificates.ca_cert_validity_duration,
            sweep_interval: self.certificates.cert_rotation_check_frequency,
            runner_creation_timeout: self.pods.runner_creation_timeout,
            runner,
            behaviour: self.behaviour.settings()?,
        })
    }
}

impl Pods {
    fn settings(&self) -> Result<PodSettings> {
        let proxies =
            ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"];
        Ok(PodSettings {
            image: self.runner_image.clone().unwrap_or(format!("nigari-runner:{VERSION}")),
            nigari_image: self.nigari_image.clone().unwrap_or(format!("nigari:{VERSION}")),
            port: self.runner_grpc_port,
            max_message_mib: self.runner_grpc_max_message_size,
            subdomain: self.use_pod_subdomain_resolution,
            dns_fallback: self.runner_dns_fallback,
            proxies: proxies
                .iter()
                .filter_map(|name| Some((name.to_string(), std::env::var(name).ok()?)))
                .collect(),
            authorities: own_authorities()?,
        })
    }
}

/// The certificates in `SSL_CERT_FILE`. Behind a proxy that opens TLS, runners need them too.
fn own_authorities() -> Result<Option<String>> {
    let Some(path) = std::env::var_os("SSL_CERT_FILE").filter(|it| !it.is_empty()) else {
        return Ok(None);
    };
    let read = || -> Result<String> { Ok(nigari_pki::certificates_in(&std::fs::read(&path)?)?) };
    let text =
        read().with_context(|| format!("failed to read SSL_CERT_FILE, {}", path.display()))?;
    ensure!(
        text.len() <= MAX_AUTHORITIES_KIB << 10,
        "SSL_CERT_FILE has over {MAX_AUTHORITIES_KIB} KiB of certificates, which is more than \
         runners can be given; leave some out"
    );
    Ok(Some(text).filter(|it| !it.is_empty()))
}

fn domain(text: &str) -> Result<String, String> {
    let domain = text.trim_end_matches('.').to_ascii_lowercase();
    nigari_api::names::is_name(&domain)
        .then_some(domain)
        .ok_or("write a DNS name, such as cluster.local".to_owned())
}

/// The engine runs in the module's directory, where a relative path would mean something else.
fn engine_path(given: PathBuf) -> std::io::Result<PathBuf> {
    if given.components().count() > 1 { std::path::absolute(given) } else { Ok(given) }
}

fn cluster_hash(kubeconfig: &Kubeconfig) -> String {
    nigari_tools::tools::short_hash(
        kubeconfig.current_context.as_deref().unwrap_or_default().as_bytes(),
    )
}

/// Runners get a copy, so that `kubectl config use-context` cannot send state to another cluster.
fn share_kubeconfig(merged: &Kubeconfig, data_dir: &std::path::Path) -> Result<PathBuf> {
    let path = data_dir.join("runner-kubeconfig");
    let write = || -> Result<()> {
        std::os::unix::fs::DirBuilderExt::mode(std::fs::DirBuilder::new().recursive(true), 0o700)
            .create(data_dir)?;
        let mut draft = tempfile::NamedTempFile::new_in(data_dir)?;
        draft.write_all(&serde_json::to_vec(merged)?)?;
        draft.persist(&path)?;
        Ok(())
    };
    write().with_context(|| format!("failed to write {}", path.display()))?;
    Ok(path)
}
