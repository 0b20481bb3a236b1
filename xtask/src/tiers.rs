//! The test tiers.

use std::ffi::OsString;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use nigari_testbed::{
    process::{LONG_LIMIT, show},
    progress,
};
use nigari_tools::tools::{Set, Tools};
use tokio::{process::Command, time::timeout};

use crate::{
    lint,
    workspace::{cargo, root, test_binaries},
};

/// The test binaries of package `nigari` that are tiers of their own.
const API: &str = "api";
const CLUSTER: &str = "cluster";
const THREADS: &str = "RUST_TEST_THREADS";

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
    let tiers = match &args.tier {
        Some(tier) => std::slice::from_ref(tier),
        None => {
            lint::run().await?;
            Tier::value_variants()
        }
    };
    // Install now: inside a test, the download would be silent and count against its time limits.
    // The testbed may also have no network access.
    for set in [Set::Test, Set::Aws, Set::Dev, Set::Cluster, Set::Helm] {
        Tools::ensure(set, &progress).await?;
    }
    for tier in tiers {
        progress(&format!("{tier:?} tier"));
        match tier {
            Tier::Unit => unit(args).await?,
            Tier::Api => api(args).await?,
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
    show(&mut args.cargo_test(&selection), LONG_LIMIT).await
}

async fn api(args: &Args) -> Result<()> {
    let mut test = args.cargo_test(&["--test", API]);
    if std::env::var_os(THREADS).is_none() {
        // These tests spend half of their time waiting for other processes.
        test.env(THREADS, (2 * std::thread::available_parallelism()?.get()).to_string());
    }
    show(&mut test, LONG_LIMIT).await
}

async fn cluster(args: &Args) -> Result<()> {
    if let Some(reason) = nigari_testbed::obstacle().await {
        if std::env::var_os("CI").is_some_and(|ci| ci == "true") {
            bail!("the cluster tier cannot run: {reason}");
        }
        progress(&format!("SKIPPED the cluster tier: {reason}"));
        return Ok(());
    }
    // The testbed may have no network access, so build first.
    show(&mut args.cargo_test(&["--test", CLUSTER, "--no-run"]), LONG_LIMIT).await?;

    let manifest = format!("--manifest-path={}", root().join("Cargo.toml").display());
    let test = args.cargo_test(&["--test", CLUSTER, "--offline", &manifest]).into_std();
    let test_args: Vec<OsString> = test.get_args().map(Into::into).collect();
    let run = nigari_testbed::run(root(), "dev", test.get_program(), &test_args);
    let status = timeout(LONG_LIMIT, run).await.context("the cluster tier did not finish")??;
    ensure!(status.success(), "the cluster tier failed ({status})");
    Ok(())
}
