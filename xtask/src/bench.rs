//! Building the release binary, and measuring it.

use std::{ffi::OsString, path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use nigari_testbed::{
    images::{Arch, BuildContext, build_static},
    process::{command, show},
    progress,
};
use nigari_tools::tools::{Set, Tools};

use crate::workspace::{cargo, root};

const LIMIT: Duration = Duration::from_hours(2);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// What to measure [default: all]
    groups: Vec<Group>,
    /// A directory with tofu-controller's static binaries, tofu-controller and tf-runner
    #[arg(long, value_name = "DIR")]
    tofu_controller: Option<PathBuf>,
    /// terminal-controller-manager's binary
    #[arg(long, value_name = "FILE")]
    terminal_controller_manager: Option<PathBuf>,
    /// An earlier release build of nigari, for the group state
    #[arg(long, value_name = "FILE")]
    earlier: Option<PathBuf>,
    /// Use the module of 50 AWS resources in the groups runs and pods
    #[arg(long)]
    aws: bool,
    /// Keep the manager's log there, with the time of each API call, in the groups runs and tenancy
    #[arg(long, value_name = "DIR")]
    traces: Option<PathBuf>,
    /// Keep a CPU profile of each group there, for `perf report --input`. Not for the group pods
    #[arg(long, value_name = "DIR")]
    profiles: Option<PathBuf>,
    /// How many objects are created at once in the group pods
    #[arg(long, default_value_t = 100)]
    burst: usize,
    /// How many objects the group fleet grows to. It also measures a tenth of them
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(100..))]
    objects: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Group {
    /// One object at a time, with runner processes
    Runs,
    /// Terminals
    Terminals,
    /// Many settled objects, with one manager and with two shards
    Fleet,
    /// The console with many objects, a large graph and a large plan
    Console,
    /// An edit to one of 1,000 directories in three stages, with and without a set
    Sets,
    /// 200 Terragrunt units, beside `terragrunt run --all`
    Terragrunt,
    /// A small state and a large one
    State,
    /// Time and memory at ten times the usual size of each main input. Needs GNU time
    Growth,
    /// A quiet namespace beside a noisy one
    Tenancy,
    /// Runner pods, on the cluster tier's kind cluster
    Pods,
}

pub async fn run(args: &Args) -> Result<()> {
    Tools::ensure(Set::Test, &progress).await?;
    let groups = if args.groups.is_empty() { Group::value_variants() } else { &args.groups };
    ensure!(
        args.profiles.is_none() || !groups.contains(&Group::Pods),
        "--profiles cannot see into the nodes; name the other groups"
    );
    let scratch = tempfile::tempdir()?;
    let nigari = match args.profiles {
        Some(_) => build_static(root(), "release", "none", Arch::HOST).await?,
        None => BuildContext::stage(root(), "release", scratch.path(), &[]).await?.binary(),
    };
    // The harness only waits, so it shares the tests' build.
    let harness = || {
        let mut bench = cargo();
        bench.args(["bench", "--workspace", "--profile=dev", "--bench=bench", "--manifest-path"]);
        bench.arg(root().join("Cargo.toml"));
        bench
    };
    show(harness().arg("--no-run"), LIMIT).await?;

    for group in groups {
        let (name, mut bench) = (format!("{group:?}").to_lowercase(), harness());
        bench.args(["--offline", "--quiet", "--", &name]);
        bench.arg(format!("--burst={}", args.burst)).arg("--nigari").arg(&nigari);
        bench.arg(format!("--objects={}", args.objects)).args(args.aws.then_some("--aws"));
        let paths = [
            ("--traces", &args.traces),
            ("--tofu-controller", &args.tofu_controller),
            ("--earlier", &args.earlier),
            ("--terminal-controller-manager", &args.terminal_controller_manager),
        ];
        for (flag, path) in paths {
            if let Some(path) = path {
                bench.arg(flag).arg(std::path::absolute(path)?);
            }
        }
        if *group == Group::Pods {
            let bench = bench.into_std();
            let arguments = Vec::from_iter(bench.get_args().map(OsString::from));
            let status =
                nigari_testbed::run(root(), "release", bench.get_program(), &arguments).await?;
            ensure!(status.success(), "the measurement failed ({status})");
        } else if let Some(dir) = &args.profiles {
            std::fs::create_dir_all(dir)?;
            let (bench, mut perf) = (bench.as_std(), command("perf"));
            perf.args(["record", "--freq=499", "--output"]).arg(dir.join(format!("{name}.data")));
            show(perf.arg("--").arg(bench.get_program()).args(bench.get_args()), LIMIT).await?;
        } else {
            show(&mut bench, LIMIT).await?;
        }
    }
    Ok(())
}
