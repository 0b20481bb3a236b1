//! Development tasks. `docs/contributing.md` is their manual.

mod bench;
mod chaos;
mod cross;
mod dist;
mod earlier;
mod generate;
mod image;
mod layers;
mod licences;
mod lint;
mod outside;
mod reference;
mod release;
mod sbom;
mod seeded;
mod tiers;
mod workspace;

use std::{ffi::OsString, process::ExitCode};

use anyhow::Result;
use clap::{Parser, Subcommand};

/// Development tasks for Nigari.
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run the linters and every test tier, or one tier
    Test(tiers::Args),
    /// Run the manager under random faults, and judge by what the modules did
    Chaos(chaos::Chaos),
    /// Run the manager under a steady load, and fail if its memory, tasks, files or stored bytes grow
    Soak(chaos::Soak),
    /// Run generated modules, or one of yours, with the bare engine and through Nigari, and compare
    Oracle(seeded::Oracle),
    /// Run the parsers' fuzz tests and the simulation of the decision function for longer
    Fuzz(seeded::Fuzz),
    /// Have an earlier release's binary write the fixtures of stored formats, and a dev directory
    Specimens(earlier::Earlier),
    /// Install an earlier release's binary on the kind cluster, give it work, and upgrade it
    Upgrade(earlier::Earlier),
    /// Measure speed, memory and storage, beside the peers whose binaries are given
    Bench(bench::Args),
    /// Check formatting, lints and generated files
    Lint,
    /// Rewrite the generated files
    Generate,
    /// Build the manager, runner and shell images from a static release binary
    Image(image::Args),
    /// Make a release's files for this machine in target/dist, without Docker
    Dist(dist::Args),
    /// Make a whole release in target/dist: the files and images for amd64 and arm64
    Release(release::Args),
    /// Run `cargo install` from a Git URL and from packages, and apply a module with each
    Outside(outside::Args),
    /// Use the cluster tier's kind cluster by hand
    #[command(subcommand)]
    Testbed(Testbed),
}

#[derive(Debug, Subcommand)]
enum Testbed {
    /// Create the cluster and hold it until interrupted
    Up,
    /// Load fresh images, then run a command as the cluster tests are run
    Run {
        program: OsString,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    run(Task::parse()).await.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

async fn run(task: Task) -> Result<ExitCode> {
    match task {
        Task::Test(args) => tiers::run(&args).await?,
        Task::Chaos(args) => args.run().await?,
        Task::Soak(args) => args.run().await?,
        Task::Oracle(args) => args.run().await?,
        Task::Fuzz(args) => args.run().await?,
        Task::Specimens(args) => args.specimens().await?,
        Task::Upgrade(args) => args.upgrade().await?,
        Task::Bench(args) => bench::run(&args).await?,
        Task::Lint => lint::run().await?,
        Task::Generate => generate::write().await?,
        Task::Image(args) => args.run().await?,
        Task::Dist(args) => args.run().await?,
        Task::Release(args) => args.run().await?,
        Task::Outside(args) => args.run().await?,
        Task::Testbed(Testbed::Up) => nigari_testbed::up().await?,
        Task::Testbed(Testbed::Run { program, args }) => {
            let status = nigari_testbed::run(workspace::root(), "dev", &program, &args).await?;
            let code = status.code().and_then(|code| u8::try_from(code).ok());
            return Ok(code.map_or(ExitCode::FAILURE, ExitCode::from));
        }
    }
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_tasks_options_fit_together() {
        <super::Task as clap::CommandFactory>::command().debug_assert();
    }
}
