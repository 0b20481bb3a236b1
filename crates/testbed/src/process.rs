//! Running other programs, with a time limit and errors that show the command.

use std::{ffi::OsStr, process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use tokio::{process::Command, time::timeout};

/// For a step that takes seconds, or a minute or two on a busy machine.
pub const STEP_LIMIT: Duration = Duration::from_mins(10);
/// For a build from nothing, or a whole test tier.
pub const LONG_LIMIT: Duration = Duration::from_hours(1);

/// A command that is killed if its future is dropped.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.kill_on_drop(true);
    // `cargo run` describes xtask's own package in these. Some build scripts watch them, so a
    // nested cargo would rebuild what a plain one has just built.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    command
}

/// The cargo that runs us, or else the one on `PATH`.
pub fn cargo() -> Command {
    command(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
}

/// Runs `command` with its output shown, and fails unless it succeeds.
pub async fn show(command: &mut Command, limit: Duration) -> Result<()> {
    finish(command, limit).await.map(drop)
}

/// Runs `command` with its errors shown, and returns its standard output.
pub async fn read(command: &mut Command, limit: Duration) -> Result<String> {
    finish(command.stdout(Stdio::piped()), limit).await
}

/// Runs `command` in silence and returns its standard output. Only a failure shows what it wrote.
pub async fn quiet(command: &mut Command) -> Result<String> {
    read(command.stdin(Stdio::null()).stderr(Stdio::piped()), STEP_LIMIT).await
}

async fn finish(command: &mut Command, limit: Duration) -> Result<String> {
    let line = describe(command);
    let child = command.spawn().with_context(|| format!("failed to start `{line}`"))?;
    let output = timeout(limit, child.wait_with_output())
        .await
        .with_context(|| format!("`{line}` took more than {} s", limit.as_secs()))?
        .with_context(|| format!("failed to wait for `{line}`"))?;
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    let stderr = String::from_utf8_lossy(&output.stderr);
    let failure = || format!("`{line}` failed ({})\n{stdout}{stderr}", output.status);
    ensure!(output.status.success(), "{}", failure().trim_end());
    Ok(stdout)
}

fn describe(command: &Command) -> String {
    let command = command.as_std();
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ")
}
