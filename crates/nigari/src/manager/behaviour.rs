//! The manager's less common flags, and tofu-controller's environment switches.

use std::{env, num::NonZeroU16, path::PathBuf, time::Duration};

use clap::ValueEnum;
use nigari_terraform_controller::{
    AdoptionHold, ArchiveSettings, Behaviour, DownloadSettings, NamespaceShare, PoolSettings,
};

use crate::flags::{GoBool, duration};

#[derive(clap::Args)]
#[group(id = "behaviour")]
pub struct Flags {
    /// Also post each Event to this URL of Flux's notification controller
    #[arg(long, default_value = "", value_parser = address, hide_default_value = true)]
    events_addr: Address,
    /// Let objects ask for a shell in their runner
    #[arg(long, go_bool = "false")]
    allow_break_the_glass: bool,
    /// How long such a session outlives its last heartbeat
    #[arg(long, default_value = "1m", value_parser = duration)]
    break_glass_ttl: Duration,
    /// How long the recording of a break-glass session stays in the cluster
    #[arg(long, default_value = "720h", value_parser = duration)]
    break_glass_recording_retention: Duration,
    /// Which plan of an object from tofu-controller waits for approval even under auto
    #[arg(long, default_value = "first-change")]
    adoption_hold: Hold,
    /// The only networks that sources, downloads, webhooks and health checks may reach [default:
    /// all but loopback, link-local and cloud metadata addresses]
    #[arg(long, value_name = "CIDR", value_delimiter = ',')]
    check_networks: Vec<ipnet::IpNet>,
    /// Where HOST/ca.crt, HOST/tls.crt and HOST/tls.key are, for webhooks that need them
    #[arg(long, value_name = "DIR", default_value = "/etc/certs")]
    post_planning_cert_dir: PathBuf,
    /// How many MiB the stored logs of one namespace may take
    #[arg(long, default_value_t = 256)]
    log_budget: u32,
    /// How many MiB the backups of one namespace may take; with 0, none is made
    #[arg(long, default_value_t = 256)]
    backup_budget: u32,
    /// How long the copy of a state in the trust namespace outlives its deleted object
    #[arg(long, default_value = "720h", value_parser = duration)]
    state_retention: Duration,
    #[command(flatten)]
    pub archive: nigari_archive::flags::Access,
    /// How long the archive keeps Runs, logs, events and states that are no longer current
    #[arg(long, default_value = "2160h", value_parser = duration)]
    archive_retention: Duration,
    /// How many MiB the saved plans of one namespace may take
    #[arg(long, default_value_t = 512, value_parser = clap::value_parser!(u32).range(1..))]
    plan_budget: u32,
    /// How many MiB the sources of one namespace may take on the manager's disk
    #[arg(long, default_value_t = 4096, value_parser = clap::value_parser!(u32).range(1..))]
    source_budget: u32,
    /// Give one namespace more or less than the others, such as prod:weight=3,ceiling=8,storage=2
    #[arg(long, value_name = "NAME:KEY=NUMBER,...", value_parser = namespace_share)]
    namespace_share: Vec<(String, NamespaceShare)>,
    /// How long a run keeps its slot while its runner is silent, or its plan cannot be claimed
    #[arg(long, default_value = "2m", value_parser = duration)]
    idle_slot_timeout: Duration,
    /// How many started runners may wait for one namespace's next runs; with 0, none does
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u8).range(..=64))]
    runner_pool_size: u8,
    /// How long after its last run a pool is kept
    #[arg(long, default_value = "10m", value_parser = duration)]
    runner_pool_idle_timeout: Duration,
    /// How many runs of one namespace may have a runner at once [default: no limit]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    concurrent_per_namespace: Option<u16>,
    /// Serve only the objects with these labels, such as sharding.fluxcd.io/key=a
    #[arg(long, value_name = "SELECTOR")]
    watch_label_selector: Option<String>,
    /// How many MiB cached providers and engines may take; with 0, runners fetch their own providers
    #[arg(long, default_value_t = 2048)]
    download_cache: u32,
    /// The public registries whose providers are cached, each as HOST or HOST=URL [default:
    /// OpenTofu's and Terraform's]
    #[arg(long, value_name = "HOST", value_delimiter = ',', value_parser = registry)]
    provider_registries: Vec<(String, url::Url)>,
    /// Where OpenTofu's releases are, for spec.engine [default: its makers' own]
    #[arg(long, value_name = "URL", value_parser = directory)]
    tofu_mirror: Option<url::Url>,
    /// The same for Terraform
    #[arg(long, value_name = "URL", value_parser = directory)]
    terraform_mirror: Option<url::Url>,
    /// The same for Terragrunt
    #[arg(long, value_name = "URL", value_parser = directory)]
    terragrunt_mirror: Option<url::Url>,
    /// OpenPGP keys that may sign those releases besides their makers', as armoured text or a file
    #[arg(long, value_name = "KEYS", value_parser = keys, allow_hyphen_values = true)]
    mirror_keys: Option<String>,
    /// How long init may take
    #[arg(long, default_value = "30m", value_parser = duration)]
    runner_rpc_timeout: Duration,
    /// If false, a run whose pod is over quota fails, and does not wait
    #[arg(long, go_bool = "true")]
    quota_retry_enabled: bool,
    /// The time between tries while it waits
    #[arg(long, default_value = "2s", value_parser = duration)]
    quota_retry_delay: Duration,
    /// The largest share of that time that is added at random
    #[arg(long, default_value = "0.4", value_parser = factor)]
    quota_retry_jitter_factor: f64,
    #[arg(long, hide = true)]
    requeue_dependency: Option<String>,
    #[arg(long, hide = true)]
    http_retry: Option<String>,
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    use_priority_queue: Option<String>,
    #[arg(long, hide = true)]
    graceful_shutdown_timeout: Option<String>,
}

#[derive(Clone)]
struct Address(Option<url::Url>);

#[derive(Clone, Copy, ValueEnum)]
enum Hold {
    FirstChange,
    FirstPlan,
    None,
}

pub fn is_switched_on(variable: &str) -> bool {
    env::var_os(variable).is_some_and(|value| value == "1")
}

impl Flags {
    pub fn settings(&self) -> anyhow::Result<Behaviour> {
        for (flag, given, why) in [
            ("requeue-dependency", &self.requeue_dependency, "dependants wake at once"),
            ("http-retry", &self.http_retry, "a download is tried until it succeeds"),
            ("use-priority-queue", &self.use_priority_queue, "no pass waits behind a run"),
            (
                "graceful-shutdown-timeout",
                &self.graceful_shutdown_timeout,
                "runs go on without the manager",
            ),
        ] {
            if given.is_some() {
                tracing::warn!("--{flag} has no effect: {why}");
            }
        }
        let archive = self.archive.location.open()?.zip(self.archive.archive_key_file.clone());
        let retention = self.archive_retention;
        Ok(Behaviour {
            plans_pull_requests: false,
            console_url: None,
            state_retention: Some(self.state_retention),
            archive: archive.map(|(archive, keys)| ArchiveSettings { archive, keys, retention }),
            recording_retention: self.break_glass_recording_retention,
            session_ttl: self.allow_break_the_glass.then_some(self.break_glass_ttl),
            adoption_hold: match self.adoption_hold {
                Hold::FirstChange => AdoptionHold::FirstChange,
                Hold::FirstPlan => AdoptionHold::FirstPlan,
                Hold::None => AdoptionHold::None,
            },
            events_address: self.events_addr.0.clone(),
            check_networks: self.check_networks.clone(),
            webhook_certificates: (!is_switched_on("DISABLE_WEBHOOK_TLS_VERIFY"))
                .then(|| self.post_planning_cert_dir.clone()),
            quota_retry: self
                .quota_retry_enabled
                .then_some((self.quota_retry_delay, self.quota_retry_jitter_factor)),
            init_limit: self.runner_rpc_timeout,
            artifact_host: env::var("SOURCE_CONTROLLER_LOCALHOST")
                .ok()
                .filter(|host| !host.is_empty()),
            default_backend: !is_switched_on("DISABLE_TF_K8S_BACKEND"),
            log_budget: u64::from(self.log_budget) << 20,
            backup_budget: u64::from(self.backup_budget) << 20,
            plan_budget: u64::from(self.plan_budget) << 20,
            source_budget: u64::from(self.source_budget) << 20,
            namespaces: self.namespace_share.iter().cloned().collect(),
            idle_slot_limit: self.idle_slot_timeout,
            pools: PoolSettings {
                size: self.runner_pool_size.into(),
                idle_limit: self.runner_pool_idle_timeout,
            },
            runs_per_namespace: self.concurrent_per_namespace.map(usize::from),
            label_selector: self.label_selector().map(str::to_owned),
            shard: Default::default(),
            downloads: self.downloads(),
        })
    }

    pub fn check(&self) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.archive.location.archive_url.is_some() == self.archive.archive_key_file.is_some(),
            "--archive-url and --archive-key-file go together; make a key with `openssl rand -hex 32`"
        );
        let mut seen = std::collections::HashSet::new();
        match self.namespace_share.iter().find(|(name, _)| !seen.insert(name)) {
            Some((name, _)) => {
                anyhow::bail!("--namespace-share names {name} twice; join the two with a comma")
            }
            None => Ok(()),
        }
    }

    pub fn label_selector(&self) -> Option<&str> {
        self.watch_label_selector.as_deref().map(str::trim).filter(|it| !it.is_empty())
    }

    fn downloads(&self) -> DownloadSettings {
        let usual = DownloadSettings::default();
        let registries = Some(&self.provider_registries).filter(|given| !given.is_empty());
        DownloadSettings {
            budget: u64::from(self.download_cache) << 20,
            registries: registries
                .map_or(usual.registries, |given| given.iter().cloned().collect()),
            tofu_mirror: self.tofu_mirror.clone().unwrap_or(usual.tofu_mirror),
            terraform_mirror: self.terraform_mirror.clone().unwrap_or(usual.terraform_mirror),
            terragrunt_mirror: self.terragrunt_mirror.clone().unwrap_or(usual.terragrunt_mirror),
            mirror_keys: self.mirror_keys.clone().unwrap_or_default(),
        }
    }
}

fn namespace_share(text: &str) -> Result<(String, NamespaceShare), &'static str> {
    const USAGE: &str = "write a namespace, a colon, and any of weight=N, ceiling=N and storage=N with \
                         commas between them, each N from 1 to 65535";
    let named = text.split_once(':').filter(|(name, _)| nigari_api::names::is_name(name));
    let ((name, settings), mut share) = (named.ok_or(USAGE)?, NamespaceShare::default());
    for setting in settings.split(',') {
        let (key, number) = setting.split_once('=').ok_or(USAGE)?;
        let number = number.trim().parse::<NonZeroU16>().map_err(|_| USAGE)?.get();
        match key.trim() {
            "weight" => share.weight = number.into(),
            "ceiling" => share.ceiling = Some(number.into()),
            "storage" => share.storage = number.into(),
            _ => return Err(USAGE),
        }
    }
    Ok((name.to_owned(), share))
}

fn registry(text: &str) -> Result<(String, url::Url), &'static str> {
    let (host, place) = text
        .split_once('=')
        .map_or((text, format!("https://{text}")), |(host, url)| (host, url.to_owned()));
    let host = Some(host.to_ascii_lowercase()).filter(|host| nigari_api::names::is_name(host));
    Ok((host.ok_or("write a host's name, without a scheme or a port")?, directory(&place)?))
}

fn keys(given: &str) -> Result<String, String> {
    let text = if given.contains("-----BEGIN") {
        given.to_owned()
    } else {
        let read = std::fs::read(given).map_err(|error| format!("failed to read it: {error}"))?;
        String::from_utf8_lossy(&read).into_owned()
    };
    nigari_terraform_controller::check_mirror_keys(&text).map(|()| text)
}

fn directory(text: &str) -> Result<url::Url, &'static str> {
    address(&format!("{}/", text.trim_end_matches('/')))?.0.ok_or("write an http or https URL")
}

fn address(text: &str) -> Result<Address, &'static str> {
    match url::Url::parse(text) {
        _ if text.is_empty() => Ok(Address(None)),
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(Address(Some(url))),
        _ => Err("write an http or https URL"),
    }
}

fn factor(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|share| (0.0..=10.0).contains(share))
        .ok_or("write a number from 0 to 10")
}
