//! Running the tests that need the binary of an earlier release.

use std::{ffi::OsString, path::PathBuf};

use anyhow::{Context, Result};
use nigari_testbed::{
    process::{LONG_LIMIT, show},
    progress,
};
use nigari_tools::tools::{Set, Tools};

use crate::{tiers, workspace::cargo};

const VARIABLE: &str = "NIGARI_EARLIER";

#[derive(Debug, clap::Args)]
pub struct Earlier {
    /// The earlier release's `nigari`. For an upgrade it goes into images, so it must be static
    binary: PathBuf,
}

impl Earlier {
    fn binary(&self) -> Result<PathBuf> {
        let binary = self.binary.canonicalize();
        binary.with_context(|| format!("failed to find {}", self.binary.display()))
    }

    pub async fn specimens(self) -> Result<()> {
        let binary = self.binary()?;
        for set in [Set::Test, Set::Dev] {
            Tools::ensure(set, &progress).await?;
        }
        let mut test = cargo();
        test.args(["test", "--workspace", "--test", "api", "--", "--ignored", "released::"]);
        show(test.env(VARIABLE, binary), LONG_LIMIT).await
    }

    pub async fn upgrade(self) -> Result<()> {
        let binary = self.binary()?;
        for set in [Set::Test, Set::Helm] {
            Tools::ensure(set, &progress).await?;
        }
        let mut setting = OsString::from(format!("{VARIABLE}="));
        setting.push(binary);
        let harness = ["--ignored", "--nocapture", "upgrade::"].map(str::to_owned);
        tiers::on_testbed(&harness, &[setting]).await
    }
}
