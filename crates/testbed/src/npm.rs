//! The npm packages that tests use.

use std::path::Path;

use anyhow::Result;

use crate::process::{command, quiet};

/// Copies `package` into `dir` and installs what it pins there, since tests must not write into the
/// sources.
pub async fn install_copy(package: &Path, dir: &Path) -> Result<()> {
    quiet(command("cp").arg("-r").arg(package.join(".")).arg(dir)).await?;
    quiet(command("npm").current_dir(dir).args(["ci", "--prefer-offline"])).await.map(drop)
}
