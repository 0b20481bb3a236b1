//! The linters, quickest first.

use anyhow::Result;
use nigari_testbed::{
    process::{LONG_LIMIT, STEP_LIMIT, command, show},
    progress,
};
use nigari_tools::tools::{Set, Tools};

use crate::{
    generate, licences,
    workspace::{WEB, cargo, files, root, test_binaries},
};

const HCL: [&str; 4] = ["*.tf", "*.tofu", "*.tfvars", "*.tftest.hcl"];
const SHELL: [&str; 2] = ["*.sh", ".ci/run"];
const WORKFLOWS: [&str; 1] = [".github/workflows/*.yml"];
const CHARTS: [&str; 1] = ["charts/*/Chart.yaml"];

pub async fn run() -> Result<()> {
    check_sources().await?;
    generate::check().await
}

/// The linters that need no binary.
pub async fn check_sources() -> Result<()> {
    let tools = Tools::ensure(Set::Lint, &progress).await?;
    progress("rustfmt");
    show(cargo().args(["fmt", "--all", "--check"]), STEP_LIMIT).await?;

    progress("Layers");
    crate::layers::check()?;

    check(&tools, "tofu", &["fmt", "-check", "-diff"], files(&HCL).await?).await?;
    check(&tools, "shellcheck", &[], files(&SHELL).await?).await?;
    let charts =
        Vec::from_iter(files(&CHARTS).await?.iter().map(|it| it.replace("/Chart.yaml", "")));
    for helm in [&tools, &Tools::ensure(Set::Helm3, &progress).await?] {
        check(helm, "helm", &["lint", "--strict"], charts.clone()).await?;
    }

    let shellcheck = format!("-shellcheck={}", tools.path("shellcheck")?.display());
    check(&tools, "actionlint", &[&shellcheck], files(&WORKFLOWS).await?).await?;
    check(&tools, "cargo-machete", &[], vec!["crates".to_owned(), "xtask".to_owned()]).await?;
    licences::check(&tools).await?;

    progress("Biome and tsc");
    for step in [&["ci", "--prefer-offline"][..], &["run", "lint"]] {
        show(command("npm").current_dir(root().join(WEB)).args(step), STEP_LIMIT).await?;
    }

    progress("clippy");
    clippy("--all-targets").await?;
    // `--all-targets` skips test binaries with `test = false`.
    for binary in test_binaries().await?.iter().filter(|binary| !binary.runs_by_default) {
        clippy(&format!("--test={}", binary.name)).await?;
    }
    Ok(())
}

async fn check(tools: &Tools, program: &str, args: &[&str], paths: Vec<String>) -> Result<()> {
    if paths.is_empty() {
        return Ok(());
    }
    progress(program);
    let mut linter = command(tools.path(program)?);
    // tofu warns when this names a missing file, and formatting needs no configuration.
    linter.current_dir(root()).env_remove("TF_CLI_CONFIG_FILE");
    // With this, cargo-machete takes its first path for the name of a cargo subcommand.
    linter.env_remove("CARGO");
    show(linter.args(args).args(paths), STEP_LIMIT).await
}

async fn clippy(targets: &str) -> Result<()> {
    let args = ["clippy", "--workspace", targets, "--", "--deny", "warnings"];
    show(cargo().args(args), LONG_LIMIT).await
}
