//! `nigari runner`.

use std::{
    fs::File,
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use nigari_base::shutdown::Shutdown;
use nigari_runner::{server, server::Settings};

use crate::flags::{Logging, duration};

const ADDRESS_CHECK: Duration = Duration::from_secs(1);
/// The kubelet puts this file's content into the status of a container that has exited.
const TERMINATION_LOG: &str = "/dev/termination-log";

#[derive(clap::Args)]
pub struct Args {
    /// The address to listen on
    #[arg(long, default_value = "::")]
    grpc_host: IpAddr,
    /// The port to listen on; 0 picks a free one
    #[arg(long, default_value_t = 30000)]
    grpc_port: u16,
    /// The largest message to accept, in MiB. Sources and plans are streamed, so it does not limit
    /// them
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..=1024))]
    grpc_max_message_size: u16,
    /// The TLS Secret that is mounted under /nigari/tls
    #[arg(long, required_unless_present = "tls_dir", conflicts_with = "tls_dir")]
    tls_secret_name: Option<String>,
    /// A directory with ca.crt, tls.crt and tls.key
    #[arg(long)]
    tls_dir: Option<PathBuf>,
    /// The program to run [default: terraform, or else tofu, from PATH]
    #[arg(long)]
    engine: Option<PathBuf>,
    /// Exit when no engine is at work and nobody has called for this long
    #[arg(long, default_value = "24h", value_parser = duration)]
    idle_limit: Duration,
    /// Exit if no job has come this long after the start
    #[arg(long, value_parser = duration)]
    unused_limit: Option<Duration>,
    /// Write the address to this file once it is bound, and stop when the file is removed
    #[arg(long)]
    address_file: Option<PathBuf>,
    /// Stop when standard input ends, and hold a shared lock on this file until then
    #[arg(long)]
    lifeline: Option<PathBuf>,
    #[command(flatten)]
    logging: Logging,
}

pub async fn run(args: Args) -> Result<()> {
    args.logging.start();
    if std::env::var_os("ENABLE_SENSITIVE_TF_LOGS").is_some() {
        tracing::warn!("ENABLE_SENSITIVE_TF_LOGS has no effect: secret values are never logged");
    }
    let signals = Shutdown::on_signals()?;
    let orphaned = signals.insisted.child_token();
    let _lease = match &args.lifeline {
        Some(path) => {
            let orphaned = orphaned.clone();
            std::thread::spawn(move || {
                let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
                orphaned.cancel();
            });
            let lease = File::open(path).and_then(|file| file.lock_shared().map(|()| file));
            Some(lease.with_context(|| format!("failed to lock {}", path.display()))?)
        }
        None => None,
    };

    let listener = server::listen(SocketAddr::new(args.grpc_host, args.grpc_port)).await?;
    let address = listener.local_addr()?;
    if let Some(file) = &args.address_file {
        std::fs::write(file, format!("{address}\n"))
            .with_context(|| format!("failed to write {}", file.display()))?;
        let (file, orphaned) = (file.clone(), orphaned.clone());
        tokio::spawn(async move {
            while file.try_exists().unwrap_or(true) {
                tokio::time::sleep(ADDRESS_CHECK).await;
            }
            orphaned.cancel();
        });
    }
    tracing::info!(%address, "listening");
    let trace_file = match &args.address_file {
        Some(file) => Some(file.with_extension("trace")),
        None => Some(PathBuf::from(TERMINATION_LOG)).filter(|file| file.exists()),
    };
    let mounted = || {
        Path::new(nigari_terraform_controller::TLS_ROOT)
            .join(args.tls_secret_name.unwrap_or_default())
    };
    let settings = Settings {
        tls_dir: args.tls_dir.unwrap_or_else(mounted),
        engine: args.engine,
        trace_file,
        max_message_bytes: usize::from(args.grpc_max_message_size) << 20,
        idle_limit: args.idle_limit,
        unused_limit: args.unused_limit,
    };
    Ok(server::serve(listener, settings, signals.requested, orphaned).await?)
}
