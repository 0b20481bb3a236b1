//! The commands for sets.

mod init;
mod leavers;
mod promote;
mod render;
mod show;

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result};
use nigari_api::TerraformSet;
use nigari_base::output::say;
use nigari_source::checkout::WorkTree;
pub use promote::{Promote, promote};
pub use show::{describe, get};

use crate::{
    Program,
    context::{At, CommandContext, failed},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print a first set for a checkout, with the backends and dependencies that its files show
    Init(init::Args),
    /// Print the members that a set gives for a checkout. Exits with 1 if any is invalid
    Render(render::Args),
    #[command(flatten)]
    Leaver(leavers::Command),
}

pub async fn run(at: At<Args>, program: &Program) -> Result<ExitCode> {
    match &at.args.command {
        Command::Init(args) => init::run(args, &at.namespace(program).await),
        Command::Render(args) => render::run(args, &at.namespace(program).await).await,
        Command::Leaver(command) => {
            let command = command.clone();
            at.run(program, async |context, _| leavers::run(context, command).await).await
        }
    }
}

async fn read(context: &CommandContext, name: &str) -> Result<TerraformSet> {
    context
        .api()
        .get(name)
        .await
        .map_err(failed(format!("read the set {}/{name}", context.namespace)))
}

/// The directory that the user named, or else the root of the Git work tree around the current one.
fn source_root(named: Option<&Path>) -> Result<PathBuf> {
    match named {
        Some(root) => root.canonicalize().with_context(|| format!("cannot use {}", root.display())),
        None => Ok(WorkTree::root_of(Path::new("."))?),
    }
}

fn warn_of_hidden(namespaces: &[String]) {
    if !namespaces.is_empty() {
        say(&format!("warning: you may not list the members in {}", namespaces.join(", ")));
    }
}
