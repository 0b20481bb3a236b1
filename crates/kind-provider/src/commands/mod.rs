//! `nigari cluster`. It never applies or destroys, but prints the `tofu` command to run.

mod destroy;
mod files;
mod forward;
mod host;
mod init;
mod module;
mod status;

use std::path::PathBuf;

use anyhow::Result;

use self::module::Module;

#[allow(missing_docs, reason = "clap would show a doc comment in place of the command's own")]
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// The module's directory [default: this one if it has cluster.tf, or else infra/tofu]
    #[arg(long, global = true, value_name = "DIR")]
    dir: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Write the module, check this machine, and print the commands that create the cluster
    Init {
        /// The same as --dir
        #[arg(value_name = "DIR", conflicts_with = "dir")]
        place: Option<PathBuf>,
        /// Write only the provider, for a module of your own
        #[arg(long)]
        provider_only: bool,
    },
    /// Compare the state with what the engine has, and print the next step
    Status {
        /// The output's format
        #[arg(short, long, default_value = "text")]
        output: status::Format,
    },
    /// List what a destroy would lose, and print its command
    Destroy {
        /// Expect the shared data to stay. It must agree with the state
        #[arg(long)]
        preserve_data: bool,
    },
    /// Reach a Service from this machine, whichever of its pods is running
    PortForward(forward::Args),
}

/// Runs the command.
pub async fn run(Args { command, dir }: Args) -> Result<()> {
    match command {
        Command::Init { place, provider_only: true } => {
            init::provider_only(&place.or(dir).unwrap_or(".".into()))
        }
        Command::Init { place, .. } => init::run(&Module::at(place.or(dir)).await?).await,
        Command::Status { output } => status::run(&Module::at(dir).await?, output).await,
        Command::Destroy { preserve_data } => {
            destroy::run(&Module::at(dir).await?, preserve_data).await
        }
        Command::PortForward(args) => forward::run(&Module::at(dir).await?, args).await,
    }
}
