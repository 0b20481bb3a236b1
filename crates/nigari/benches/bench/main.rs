//! The measurements in `docs/performance.md`. `cargo xtask bench` builds what they need.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    dead_code,
    reason = "it uses a part of the tests' fixtures, which fail their user"
)]

#[path = "../../tests/api/oracle/aws.rs"]
mod aws;
mod console;
mod fleet;
mod growth;
mod pods;
mod runs;
mod sets;
#[path = "../../tests/cluster/site.rs"]
mod site;
mod state;
#[path = "../../tests/support/mod.rs"]
mod support;
mod tenancy;
mod terminals;
mod terragrunt;
mod workload;
#[path = "../../tests/api/world.rs"]
mod world;

use std::{path::PathBuf, time::Instant};

use clap::Parser;
use support::flux::Artifact;
use world::{World, shared_kubeconfig};

#[derive(Parser)]
struct Args {
    #[arg(long)]
    nigari: PathBuf,
    #[arg(long)]
    tofu_controller: Option<PathBuf>,
    #[arg(long)]
    terminal_controller_manager: Option<PathBuf>,
    #[arg(long)]
    earlier: Option<PathBuf>,
    #[arg(long)]
    burst: usize,
    #[arg(long)]
    aws: bool,
    #[arg(long)]
    traces: Option<PathBuf>,
    #[arg(long)]
    objects: usize,
    groups: Vec<String>,
    /// Cargo passes this.
    #[arg(long = "bench")]
    _bench: bool,
}

#[tokio::main]
async fn main() {
    let args = Args::parse();
    for group in &args.groups {
        println!("\n{group}");
        match group.as_str() {
            "runs" => runs::measure(&args).await,
            "fleet" => fleet::measure(&args).await,
            "console" => console::measure(&args).await,
            "growth" => growth::measure(&args).await,
            "sets" => sets::measure(&args).await,
            "state" => state::measure(&args).await,
            "tenancy" => tenancy::measure(&args).await,
            "terragrunt" => terragrunt::measure(&args).await,
            "terminals" => terminals::measure(&args).await,
            "pods" => pods::measure(&args).await,
            other => panic!("there is no group {other}"),
        }
    }
}

impl Args {
    async fn world(&self) -> World {
        let mut world = World::without_manager(shared_kubeconfig().await).await;
        world.program.clone_from(&self.nigari);
        world
    }

    fn log_level(&self) -> &'static str {
        if self.traces.is_some() { "trace" } else { "info" }
    }

    fn keep_log(&self, world: &World, name: &str) {
        if let Some(dir) = &self.traces {
            std::fs::create_dir_all(dir).unwrap();
            std::fs::write(dir.join(format!("{name}.jsonl")), world.log(0)).unwrap();
        }
    }
}

/// The small module. Each `round` changes one resource.
fn module(round: usize) -> String {
    format!(
        "resource \"terraform_data\" \"it\" {{\n  count = 3\n  input = count.index == 0 ? {round} : 0\n}}\n\
         output \"id\" {{ value = terraform_data.it[0].id }}\n"
    )
}

fn artifact(round: usize) -> Artifact {
    Artifact::of(&[("main.tf", &module(round))])
}

async fn seconds<T>(work: impl Future<Output = T>) -> f64 {
    let started = Instant::now();
    work.await;
    started.elapsed().as_secs_f64()
}

fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut samples = Vec::from_iter(samples);
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

fn compare(what: &str, unit: &str, ours: f64, (other, theirs): (&str, f64)) {
    println!("  {what}: {ours:.3} {unit}; {other}: {theirs:.3} {unit}; ratio {:.2}", ours / theirs);
}

/// A line of `/proc/PID/status`, such as `VmRSS`, in MiB.
fn memory(process: &tokio::process::Child, line: &str) -> f64 {
    let status =
        std::fs::read_to_string(format!("/proc/{}/status", process.id().unwrap())).unwrap();
    let kib = status.lines().find(|it| it.starts_with(line)).unwrap().split_whitespace().nth(1);
    kib.unwrap().parse::<f64>().unwrap() / 1024.0
}
