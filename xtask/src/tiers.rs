//! The test tiers.

use std::{env, ffi::OsString};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use nigari_testbed::{
    npm,
    process::{LONG_LIMIT, show},
    progress,
};
use nigari_tools::tools::{Set, Tools};
use tokio::{process::Command, time::timeout};

use crate::{
    generate, lint,
    workspace::{cargo, root, test_binaries},
};

/// The test binaries of package `nigari` that are tiers of their own.
const API: &str = "api";
const CLUSTER: &str = "cluster";

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Run only this tier, and no linters
    #[arg(long)]
    tier: Option<Tier>,
    /// Run only the tests whose names contain this
    filter: Option<String>,
    /// Arguments for the test binaries, such as --nocapture
    #[arg(last = true)]
    harness: Vec<String>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Tier {
    /// Every test that is in no other tier
    Unit,
    /// On the embedded control plane, with real OpenTofu
    Api,
    /// On a kind cluster
    Cluster,
}

pub async fn run(args: &Args) -> Result<()> {
    let tiers = args.tier.as_ref().map_or(Tier::value_variants(), std::slice::from_ref);
    let lint_and_build = async {
        if args.tier.is_none() {
            lint::check_sources().await?;
            // All at once, so that no core idles while the last crate of one tier compiles.
            let everything = ["--lib", "--bins", "--test=*", "--no-run"];
            show(&mut args.cargo_test(&everything), LONG_LIMIT).await?;
            generate::check().await?;
        }
        anyhow::Ok(())
    };
    // Install now: inside a test, the download would be silent and count against its time limits.
    // The testbed may also have no network access.
    let install = async {
        for set in
            [Set::Test, Set::Aws, Set::Scanners, Set::Dev, Set::Cluster, Set::Helm, Set::Kubectl]
        {
            Tools::ensure(set, &progress).await?;
        }
        anyhow::Ok(())
    };
    tokio::try_join!(biased; lint_and_build, install)?;
    for tier in tiers {
        progress(&format!("{tier:?} tier"));
        match tier {
            Tier::Unit => unit(args).await?,
            Tier::Api => on_this_machine(args.cargo_test(&["--test", API])).await?,
            Tier::Cluster => cluster(args).await?,
        }
    }
    Ok(())
}

impl Args {
    /// Always for the whole workspace, so that every tier shares one build of the dependencies.
    fn cargo_test(&self, selection: &[&str]) -> Command {
        let mut test = cargo();
        test.args(["test", "--workspace", "--no-fail-fast"]).args(selection);
        test.arg("--").args(&self.filter).args(&self.harness);
        test
    }
}

async fn unit(args: &Args) -> Result<()> {
    let binaries = test_binaries().await?;
    let mut selection = vec!["--lib", "--bins"];
    for binary in binaries.iter().filter(|binary| ![API, CLUSTER].contains(&&*binary.name)) {
        selection.extend(["--test", &binary.name]);
    }
    on_this_machine(args.cargo_test(&selection)).await
}

async fn on_this_machine(mut test: Command) -> Result<()> {
    set_defaults(&mut test)?;
    show(&mut test, LONG_LIMIT).await
}

/// Gives a test binary the settings that suit it, unless they are set already.
pub fn set_defaults(test: &mut Command) -> Result<()> {
    let defaults = [
        // Many tests spend half of their time waiting for other processes.
        ("RUST_TEST_THREADS", 2 * std::thread::available_parallelism()?.get()),
        // The engine and kubectl end soon, so collecting their garbage is mostly wasted.
        ("GOGC", 300),
    ];
    for (name, value) in defaults.into_iter().filter(|(name, _)| env::var_os(name).is_none()) {
        test.env(name, value.to_string());
    }
    Ok(())
}

async fn cluster(args: &Args) -> Result<()> {
    if let Some(reason) = nigari_testbed::obstacle().await {
        if env::var_os("CI").is_some_and(|ci| ci == "true") {
            bail!("the cluster tier cannot run: {reason}");
        }
        progress(&format!("SKIPPED the cluster tier: {reason}"));
        return Ok(());
    }
    on_testbed(&Vec::from_iter(args.filter.iter().chain(&args.harness).cloned()), &[]).await
}

/// Runs the cluster tier's binary with these arguments, and with variables written as `NAME=VALUE`.
pub async fn on_testbed(harness: &[String], variables: &[OsString]) -> Result<()> {
    let args = Args { tier: None, filter: None, harness: harness.to_vec() };
    // The testbed may have no network access, so build first.
    show(&mut args.cargo_test(&["--test", CLUSTER, "--no-run"]), LONG_LIMIT).await?;
    cache_axe().await?;

    let manifest = format!("--manifest-path={}", root().join("Cargo.toml").display());
    let test = args.cargo_test(&["--test", CLUSTER, "--offline", &manifest]).into_std();
    let mut line = variables.to_vec();
    line.extend([test.get_program()].into_iter().chain(test.get_args()).map(Into::into));
    let run = nigari_testbed::run(root(), "dev", "env".as_ref(), &line);
    let status = timeout(LONG_LIMIT, run).await.context("the cluster tier did not finish")??;
    ensure!(status.success(), "the cluster tier failed ({status})");
    Ok(())
}

/// Puts the browser tests' checker into npm's cache, from which they install it.
async fn cache_axe() -> Result<()> {
    let (pins, copy) = (root().join("crates/nigari/tests/support/axe"), tempfile::tempdir()?);
    npm::install_copy(&pins, copy.path()).await
}
