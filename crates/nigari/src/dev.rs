//! `nigari dev`.

use std::path::PathBuf;

use anyhow::Result;
use nigari_base::{output::printable, shutdown::Shutdown};
use nigari_dev::{Console, Options, Source};
use tracing::Level;

#[derive(clap::Args)]
pub struct Args {
    /// A directory, committed or not, or a Git URL. Without it, only the control plane and the
    /// manager run
    source: Option<String>,
    /// Where to keep objects and state [default: one directory for each source, under
    /// ~/.local/share/nigari/dev]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Apply each plan without asking
    #[arg(long, requires = "source")]
    approve: bool,
    /// Stop after the first result. The exit code is 0 only if nothing is left to apply
    #[arg(long, requires = "source")]
    once: bool,
    /// The branch, tag or commit of a Git URL [default: the remote's HEAD]
    #[arg(long = "ref", value_name = "REF", requires = "source")]
    reference: Option<String>,
    /// The module's directory inside the source
    #[arg(long, requires = "source")]
    path: Option<String>,
    /// Run the TerraformSet in this manifest, with the directory as its source
    #[arg(long, value_name = "FILE", requires = "source", conflicts_with_all = ["path", "reference"])]
    set: Option<PathBuf>,
    /// Run only the control plane, for a manager that you start yourself
    #[arg(long, conflicts_with = "source")]
    no_manager: bool,
    /// The Terminal controllers' configuration file
    #[arg(long, value_name = "FILE", conflicts_with = "no_manager")]
    terminal_config: Option<PathBuf>,
}

struct Terminal;

impl Console for Terminal {
    fn say(&self, message: &str) {
        crate::say(message);
    }

    fn show(&self, text: &str) {
        if let Err(error) = crate::print(&format!("{}\n", printable(text))) {
            crate::say(&format!("{error:#}"));
        }
    }
}

pub async fn run(args: Args) -> Result<()> {
    let Args { source, dir, approve, once, reference, path, set, no_manager, terminal_config } =
        args;
    // With a source, the object's status says all that the log would.
    let level = if source.is_some() { Level::ERROR } else { Level::INFO };
    crate::flags::start_logs(level, false, Default::default());
    let source = source.map(|location| Source { location, reference, path, set, approve, once });
    nigari_dev::run(
        Options { source, dir, manager: !no_manager, terminal_config },
        &Terminal,
        &Shutdown::on_signals()?,
    )
    .await
}
