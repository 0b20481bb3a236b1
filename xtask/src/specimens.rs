//! Running the tests that need the binary of an earlier release.

use std::path::PathBuf;

use anyhow::{Context, Result};
use nigari_testbed::{
    process::{LONG_LIMIT, show},
    progress,
};
use nigari_tools::tools::{Set, Tools};

use crate::workspace::cargo;

#[derive(Debug, clap::Args)]
pub struct Specimens {
    /// The earlier release's `nigari`
    binary: PathBuf,
}

impl Specimens {
    pub async fn run(self) -> Result<()> {
        let binary = self.binary.canonicalize();
        let binary = binary.with_context(|| format!("failed to find {}", self.binary.display()))?;
        for set in [Set::Test, Set::Dev] {
            Tools::ensure(set, &progress).await?;
        }
        let mut test = cargo();
        test.args(["test", "--workspace", "--test", "api", "--", "--ignored", "released::"]);
        show(test.env("NIGARI_EARLIER", binary), LONG_LIMIT).await
    }
}
