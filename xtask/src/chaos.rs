//! Long runs under faults or under a steady load. They use copies of the binaries, so that a build
//! meanwhile changes nothing.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use nigari_testbed::{
    process::{command, read, show},
    progress,
};
use nigari_tools::tools::{Set, Tools};
use serde_json::Value;
use tempfile::TempDir;
use tokio::{process::Command, task::JoinSet};

use crate::{
    seeded::{LIMIT, Seeds},
    tiers,
    workspace::{cargo, metadata, root},
};

type Tally = BTreeMap<String, u64>;

#[derive(Debug, clap::Args)]
pub struct Chaos {
    /// How many faults to deal in each run
    #[arg(long, default_value_t = 500)]
    faults: u64,
    #[command(flatten)]
    seeds: Seeds,
    /// How many runs go on at once. Each can keep two cores busy
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=32))]
    jobs: u8,
    #[command(flatten)]
    subject: Subject,
}

#[derive(Debug, clap::Args)]
pub struct Soak {
    /// How long the load lasts. Histories need the first quarter to fill
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u64).range(1..=1380))]
    minutes: u64,
    #[command(flatten)]
    subject: Subject,
}

#[derive(Debug, clap::Args)]
struct Subject {
    /// The binary to try, such as a release's [default: a debug build]
    #[arg(long, value_name = "FILE")]
    nigari: Option<PathBuf>,
}

impl Chaos {
    pub async fn run(self) -> Result<()> {
        let binaries = Binaries::build(&self.subject).await?;
        let (mut seeds, mut runs) = (self.seeds.draw(), JoinSet::new());
        let (mut total, mut failed) = (Tally::new(), Vec::new());
        loop {
            while runs.len() < self.jobs.into()
                && let Some(seed) = seeds.pop()
            {
                let log = binaries.logs.join(format!("chaos-{seed}.log"));
                progress(&format!("Seed {seed} writes to {}", log.display()));
                let mut test = binaries.test("chaos::no_fault_", self.faults)?;
                test.env("NIGARI_SEED", seed.to_string());
                runs.spawn(async move { (seed, tally_of(test, log).await) });
            }
            match runs.join_next().await.transpose()? {
                Some((seed, Ok(tally))) => {
                    tally
                        .into_iter()
                        .for_each(|(what, count)| *total.entry(what).or_default() += count);
                    *total.entry("seeds".into()).or_default() += 1;
                    progress(&format!("Seed {seed} has passed. In all: {total:?}"));
                }
                Some((seed, Err(error))) => {
                    progress(&format!("Seed {seed} has failed: {error:#}"));
                    failed.push(seed);
                }
                None => break,
            }
        }
        total.iter().for_each(|(what, count)| println!("{count:>7} {what}"));
        ensure!(
            failed.is_empty(),
            "the seeds {failed:?} have failed, and are not in the tally; repeat one with --seed"
        );
        Ok(())
    }
}

impl Soak {
    pub async fn run(self) -> Result<()> {
        let binaries = Binaries::build(&self.subject).await?;
        show(binaries.test("chaos::soak::nothing_", self.minutes)?.arg("--ignored"), LIMIT).await
    }
}

/// The log stays only if the test fails.
async fn tally_of(mut test: Command, log: PathBuf) -> Result<Tally> {
    let file = File::create(&log)?;
    let outcome = show(test.stdout(file.try_clone()?).stderr(file), LIMIT).await;
    let text = fs::read_to_string(&log)?;
    let why = || {
        text.lines()
            .skip_while(|it| !it.contains("panicked at"))
            .nth(1)
            .unwrap_or("see its log")
            .to_owned()
    };
    outcome.ok().with_context(why)?;
    let (_, tally) =
        text.lines().find_map(|it| it.split_once("Tally: ")).context("it has no tally")?;
    fs::remove_file(log)?;
    Ok(serde_json::from_str(tally)?)
}

struct Binaries {
    copies: TempDir,
    logs: PathBuf,
}

impl Binaries {
    async fn build(subject: &Subject) -> Result<Self> {
        Tools::ensure(Set::Test, &progress).await?;
        let mut build = cargo();
        build.args(["test", "--workspace", "--test", "api", "--no-run"]);
        let messages = read(build.arg("--message-format=json-render-diagnostics"), LIMIT).await?;
        let logs = metadata().await?.target_directory.join("tmp");
        let copies = TempDir::with_prefix_in("binaries-", &logs)?;
        for message in messages.lines().flat_map(serde_json::from_str::<Value>) {
            if let Some((name, path)) =
                message["target"]["name"].as_str().zip(message["executable"].as_str())
            {
                fs::copy(path, copies.path().join(name))
                    .with_context(|| format!("failed to copy {path}"))?;
            }
        }
        if let Some(path) = &subject.nigari {
            fs::copy(path, copies.path().join("nigari"))
                .with_context(|| format!("failed to copy {}", path.display()))?;
        }
        Ok(Self { copies, logs })
    }

    fn test(&self, filter: &str, rounds: u64) -> Result<Command> {
        let mut test = command(self.copies.path().join("api"));
        test.current_dir(root().join("crates/nigari")).args(["--nocapture", filter]);
        test.env("NIGARI_PROGRAM", self.copies.path().join("nigari"));
        test.env("NIGARI_ROUNDS", rounds.to_string());
        tiers::set_defaults(&mut test)?;
        Ok(test)
    }
}
