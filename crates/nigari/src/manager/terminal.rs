//! The Terminal controllers' flags, and terminal-controller-manager's command line.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::ValueEnum;
use nigari_archive::flags::Access;
use nigari_base::{logs::TimeFormat, shutdown::Shutdown};
use nigari_kube_ext::cluster::configure;
use nigari_recordings::archived::Archived;
use nigari_terminal_controller::{
    Manager, Settings, WebhookAddress,
    config::{Config, Embedding},
};
use tracing::Level;

use super::{START_LIMIT, identity};
use crate::flags::{GoBool, endpoint, start_logs};

const CONFIG_FILE: &str = "/etc/terminal-controller-manager/config.yaml";

#[derive(clap::Args)]
#[group(id = "terminal-flags")]
pub struct Flags {
    /// The configuration file [default: none for `nigari manager`, and otherwise
    /// /etc/terminal-controller-manager/config.yaml]
    #[arg(long, value_name = "FILE")]
    config_file: Option<PathBuf>,
    /// Where to serve the admission webhooks [default: :9443]
    #[arg(long, value_name = "ADDRESS", value_parser = listen_address)]
    webhook_addr: Option<SocketAddr>,
    /// Keep the webhook configurations pointed at port 443 of this Service
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = WebhookAddress::service)]
    webhook_service: Option<WebhookAddress>,
    /// Keep them pointed at this https URL instead
    #[arg(long, value_name = "URL", value_parser = WebhookAddress::url)]
    #[arg(conflicts_with = "webhook_service")]
    webhook_url: Option<WebhookAddress>,
    /// The webhooks' tls.crt and tls.key. Without them, the manager makes its own [default:
    /// /tmp/k8s-webhook-server/serving-certs]
    #[arg(long, value_name = "DIR")]
    webhook_server_cert_dir: Option<PathBuf>,
    /// The same for the metrics [default: /tmp/k8s-metrics-server/serving-certs]
    #[arg(long, value_name = "DIR")]
    metrics_server_cert_dir: Option<PathBuf>,
    /// Create or update the Terminal CRD at the start
    #[arg(long)]
    apply_terminal_crd: bool,
}

/// terminal-controller-manager's command line.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    archive: Access,
    /// The garden's kubeconfig [default: KUBECONFIG, or the pod's cluster]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Log as text and from level debug, unless the flags below say otherwise
    #[arg(long, go_bool = "true")]
    zap_devel: bool,
    /// The log's format
    #[arg(long)]
    zap_encoder: Option<Encoder>,
    /// The least severe messages to log: debug, info, error, panic, or a number for debug
    #[arg(long, value_parser = level)]
    zap_log_level: Option<Level>,
    /// Errors name their causes in place of a stack trace, so this only logs a notice
    #[arg(long, value_parser = level)]
    zap_stacktrace_level: Option<Level>,
    /// How the log writes times
    #[arg(long, default_value = "rfc3339")]
    zap_time_encoding: TimeEncoding,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Encoder {
    Json,
    Console,
}

#[derive(Clone, Copy, ValueEnum)]
enum TimeEncoding {
    Epoch,
    Millis,
    #[value(alias = "nanos")]
    Nano,
    Iso8601,
    Rfc3339,
    Rfc3339nano,
}

impl Flags {
    pub fn are_given(&self) -> bool {
        let paths =
            [&self.config_file, &self.webhook_server_cert_dir, &self.metrics_server_cert_dir];
        paths.iter().any(|path| path.is_some())
            || self.webhook_addr.is_some()
            || self.webhook_service.is_some()
            || self.webhook_url.is_some()
            || self.apply_terminal_crd
    }

    /// `embedding` is for `nigari manager`, which needs no configuration file.
    pub async fn start(
        &self,
        garden: kube::Config,
        embedding: Option<Embedding<'_>>,
        archive: &Access,
    ) -> Result<Manager> {
        let file =
            self.config_file.as_deref().or(embedding.is_none().then_some(Path::new(CONFIG_FILE)));
        let mut settings = Settings::new(Config::load(file, embedding)?, identity()?);
        settings.webhook_listen = self.webhook_addr.unwrap_or(settings.webhook_listen);
        settings.webhook_address = self.webhook_service.clone().or(self.webhook_url.clone());
        settings.apply_crd = self.apply_terminal_crd;
        settings.archive = Archived::open(archive)?;
        let or_usual = |given: &Option<PathBuf>, server: &str| {
            given.clone().or(Some(format!("/tmp/k8s-{server}-server/serving-certs").into()))
        };
        settings.webhook_certificates = or_usual(&self.webhook_server_cert_dir, "webhook");
        settings.metrics_certificates = or_usual(&self.metrics_server_cert_dir, "metrics");
        let started = tokio::time::timeout(START_LIMIT * 2, Manager::new(garden, settings)).await;
        started.context("the API server did not answer")?
    }
}

pub async fn run(args: Args) -> Result<()> {
    let usual = if args.zap_devel {
        (Level::DEBUG, Encoder::Console)
    } else {
        (Level::INFO, Encoder::Json)
    };
    let time = match args.zap_time_encoding {
        TimeEncoding::Epoch => TimeFormat::Seconds,
        TimeEncoding::Millis => TimeFormat::Milliseconds,
        TimeEncoding::Nano => TimeFormat::Nanoseconds,
        TimeEncoding::Rfc3339 => TimeFormat::Calendar(0),
        TimeEncoding::Iso8601 => TimeFormat::Calendar(3),
        TimeEncoding::Rfc3339nano => TimeFormat::Calendar(9),
    };
    let is_json = args.zap_encoder.unwrap_or(usual.1) == Encoder::Json;
    start_logs(args.zap_log_level.unwrap_or(usual.0), is_json, time);
    if args.zap_stacktrace_level.is_some() {
        tracing::warn!("--zap-stacktrace-level has no effect: errors name their causes instead");
    }
    let stop = Shutdown::on_signals()?.requested;
    let garden = configure(args.kubeconfig.as_deref()).await?;
    match stop.run_until_cancelled(args.flags.start(garden, None, &args.archive)).await {
        Some(manager) => manager?.run(&stop).await,
        None => Ok(()),
    }
}

fn listen_address(text: &str) -> Result<SocketAddr, String> {
    endpoint(text)?.0.ok_or_else(|| "the webhooks cannot be turned off".to_owned())
}

fn level(text: &str) -> Result<Level, &'static str> {
    match text {
        "info" => Ok(Level::INFO),
        "error" | "panic" => Ok(Level::ERROR),
        _ if text == "debug" || text.parse::<u8>().is_ok_and(|depth| depth > 0) => Ok(Level::DEBUG),
        _ => Err("write debug, info, error, panic or a number above zero"),
    }
}
