//! Longer runs of the tests that take a seed.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use nigari_testbed::{process::show, progress};
use nigari_tools::tools::{Set, Tools};

use crate::workspace::cargo;

pub const LIMIT: Duration = Duration::from_hours(24);

#[derive(Debug, clap::Args)]
pub struct Seeds {
    /// Repeat the run that this seed gave
    #[arg(long, conflicts_with = "seeds")]
    seed: Option<u64>,
    /// How many runs to make, each with a newly drawn seed
    #[arg(long, default_value_t = 1)]
    seeds: u32,
}

#[derive(Debug, clap::Args)]
pub struct Oracle {
    /// How many repositories to generate
    #[arg(long, default_value_t = 50)]
    rounds: u64,
    #[command(flatten)]
    seeds: Seeds,
    /// Apply and destroy the module in this directory instead, with moto in the place of AWS
    #[arg(long, value_name = "DIR", conflicts_with_all = ["rounds", "seed", "seeds"])]
    source: Option<PathBuf>,
    /// The module's directory inside the source
    #[arg(long, requires = "source")]
    path: Option<String>,
}

#[derive(Debug, clap::Args)]
pub struct Fuzz {
    /// How many inputs each test gets
    #[arg(long, default_value_t = 100_000)]
    rounds: u64,
    #[command(flatten)]
    seeds: Seeds,
}

impl Seeds {
    pub fn draw(&self) -> Vec<u64> {
        (0..self.seeds).map(|_| self.seed.unwrap_or_else(|| fastrand::u32(..).into())).collect()
    }
}

impl Oracle {
    pub async fn run(self) -> Result<()> {
        for set in [Set::Test, Set::Dev] {
            Tools::ensure(set, &progress).await?;
        }
        let Some(source) = self.source else {
            let selection = ["--test", "api", "--", "--nocapture", "oracle::generated_"];
            return test(&selection, self.rounds, &self.seeds).await;
        };
        let source = source
            .canonicalize()
            .with_context(|| format!("failed to find {}", source.display()))?;
        Tools::ensure(Set::Aws, &progress).await?;
        let mut test = cargo();
        test.args(["test", "--workspace", "--test", "api", "--"]);
        test.args(["--nocapture", "--ignored", "oracle::the_given_"]);
        test.env("NIGARI_SOURCE", source).env("NIGARI_PATH", self.path.unwrap_or_default());
        show(&mut test, LIMIT).await
    }
}

impl Fuzz {
    pub async fn run(self) -> Result<()> {
        test(&["--lib", "--", "fuzzed_"], self.rounds, &self.seeds).await
    }
}

async fn test(selection: &[&str], rounds: u64, seeds: &Seeds) -> Result<()> {
    for seed in seeds.draw() {
        progress(&format!("Seed {seed}"));
        let mut test = cargo();
        test.args(["test", "--workspace", "--no-fail-fast"]).args(selection);
        test.env("NIGARI_ROUNDS", rounds.to_string()).env("NIGARI_SEED", seed.to_string());
        show(&mut test, LIMIT)
            .await
            .with_context(|| format!("seed {seed} has failed; repeat it with --seed {seed}"))?;
    }
    Ok(())
}
