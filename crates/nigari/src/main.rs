//! The `nigari` binary: arguments and output.

mod console;
mod crds;
mod dev;
mod flags;
mod manager;
mod names;
mod runner;

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand};
use nigari_base::output::{print, say};
use nigari_tools::tools::{IMAGE_OPENTOFU_VERSION, Set, Tools};
use tokio::runtime::Builder;

/// The main thread's usual size. An unoptimised build needs more than tokio's default for a pass.
const STACK_BYTES: usize = 8 << 20;
const VERSION: &str = env!("CARGO_PKG_VERSION");
const WITHOUT_CONSOLE: &str = concat!(env!("CARGO_PKG_VERSION"), " (without the console)");

/// Runs OpenTofu from Git on Kubernetes.
#[derive(Parser)]
#[command(version, long_version = if nigari_console::OBSTACLE.is_empty() { VERSION } else { WITHOUT_CONSOLE })]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a control plane and the manager on this machine, and follow a module
    Dev(dev::Args),
    /// Serve the web console
    Console(Box<console::Args>),
    /// Run the controllers
    Manager(Box<manager::Args>),
    /// Run the Terminal controllers alone, with terminal-controller-manager's flags and defaults
    #[command(hide = true)]
    TerminalManager(Box<manager::terminal::Args>),
    /// Serve runs, inside a runner pod or process
    Runner(runner::Args),
    /// Install the pinned tools if they are missing, and print their directory
    Tools,
    /// Print the CustomResourceDefinitions
    Crds(crds::Args),
    /// Install or upgrade Nigari on a cluster
    Install(nigari_install::InstallOptions),
    /// Remove Nigari from a cluster, and keep every object and all state
    Uninstall(nigari_install::UninstallOptions),
    #[command(flatten)]
    Objects(Box<nigari_cli::Command>),
    /// Print a shell's completions
    #[command(alias = "completion")]
    Completions { shell: clap_complete::Shell },
    /// Open short-lived shells on clusters
    Terminal(Box<nigari_cli::terminal::Args>),
    /// Ask for roles for a time, wait for the approval, and open a recorded shell with them
    Shell(Box<nigari_cli::access::shell::Args>),
    /// List, approve, deny and revoke requests for access
    Access(Box<nigari_cli::access::Args>),
    /// List, watch and end the shells that are open
    Live(Box<nigari_cli::live::Args>),
    /// Search, replay, export and verify the recordings of shells
    Recordings(Box<nigari_cli::recordings::Args>),
    /// Join a break-glass shell, inside its runner's pod
    #[command(hide = true)]
    JoinShell {
        socket: PathBuf,
        id: String,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<String>,
    },
    /// Set up and inspect the local kind cluster
    Cluster(nigari_kind_provider::Args),
    /// Copy this binary. A runner pod's init container does this, in an image that may have no `cp`
    #[command(hide = true)]
    CopySelf { destination: PathBuf },
    /// Serve the kind provider to OpenTofu
    #[command(hide = true)]
    Provider,
}

fn main() -> ExitCode {
    // The child process that evaluates guards. It runs under any binary name, without a runtime.
    if std::env::args_os().nth(1).is_some_and(|word| word == nigari_guard::SUBCOMMAND) {
        return nigari_guard::serve().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    if let Some(ended) = nigari_tofu::terragrunt::shim::serve_if_called() {
        return ended;
    }
    let command = Cli::parse_from(names::arguments(&Cli::command())).command;
    // This fails only if a crypto provider is already installed.
    let _ = std::sync::Arc::unwrap_or_clone(nigari_pki::provider()).install_default();
    let runtime = Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build();
    let outcome = runtime.context("failed to start").and_then(|runtime| {
        let outcome = runtime.block_on(Box::pin(run(command)));
        // Do not wait for leftover blocking tasks.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(code) => code,
        Err(error) => {
            let message = nigari_base::errors::error_chain(&*error);
            if tracing::dispatcher::has_been_set() && flags::logs_are_json() {
                tracing::error!("{message}");
            } else {
                say(&format!("error: {message}"));
            }
            ExitCode::FAILURE
        }
    }
}

async fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Dev(args) => Box::pin(dev::run(args)).await?,
        Command::Console(args) => console::run(*args).await?,
        Command::Manager(args) => Box::pin(manager::run(*args)).await?,
        Command::TerminalManager(args) => Box::pin(manager::terminal::run(*args)).await?,
        Command::Runner(args) => runner::run(args).await?,
        Command::Tools => {
            print(&format!("{}\n", Tools::ensure(Set::Dev, &say).await?.dir().display()))?
        }
        Command::Crds(args) => crds::run(args).await?,
        Command::Install(options) => {
            print(&nigari_install::install(options, &say).await?.unwrap_or_default())?
        }
        Command::Uninstall(options) => nigari_install::uninstall(options, &say).await?,
        Command::Objects(command) => {
            let program = nigari_cli::Program {
                is_tfctl: names::own() == "tfctl",
                engine_version: IMAGE_OPENTOFU_VERSION,
            };
            return Box::pin(nigari_cli::run(*command, &program)).await;
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), names::own(), &mut script);
            print(&String::from_utf8_lossy(&script))?;
        }
        Command::Terminal(args) => return Box::pin(nigari_cli::terminal::run(*args)).await,
        Command::Shell(args) => return Box::pin(nigari_cli::access::shell::run(*args)).await,
        Command::Access(args) => return Box::pin(nigari_cli::access::run(*args)).await,
        Command::Live(args) => return Box::pin(nigari_cli::live::run(*args)).await,
        Command::Recordings(args) => return Box::pin(nigari_cli::recordings::run(*args)).await,
        Command::JoinShell { socket, id, command } => {
            return nigari_client::session::join(&socket, id, command).await;
        }
        Command::Cluster(args) => nigari_kind_provider::run(args).await?,
        Command::Provider => nigari_kind_provider::serve().await?,
        Command::CopySelf { destination } => {
            let copied = std::env::current_exe().and_then(|this| std::fs::copy(this, &destination));
            copied.with_context(|| {
                format!("failed to copy this program to {}", destination.display())
            })?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
