//! Running other programs.

use std::{ffi::OsStr, path::PathBuf, process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use nigari_tools::{
    Progress,
    tools::{Set, own_or_pinned},
};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{io::AsyncWriteExt, process::Command, time::timeout};

/// The time limit for a query, or a step that usually takes seconds.
pub const STEP_LIMIT: Duration = Duration::from_mins(3);
const MAX_STDERR_BYTES: usize = 3000;

/// The user's own `tofu` or `kind`, or else the pinned one.
pub async fn tool(name: &str, progress: Progress<'_>) -> Result<PathBuf> {
    Ok(own_or_pinned(name, Set::Cluster, progress).await?)
}

pub fn command<S: AsRef<OsStr>>(
    program: impl AsRef<OsStr>,
    args: impl IntoIterator<Item = S>,
) -> Command {
    let mut command = Command::new(program);
    command.args(args);
    command
}

/// Kills a process group on drop, unless the program has finished.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(pid) = self.0 {
            let _ = kill_process_group(pid, Signal::KILL);
        }
    }
}

/// Runs `command` and returns its standard output. It has its own process group, so Ctrl-C cannot
/// interrupt a cleanup. Dropping the future kills it.
pub async fn run(command: &mut Command, input: &str, limit: Duration) -> Result<String> {
    let inner = command.as_std();
    let name = std::path::Path::new(inner.get_program()).file_name().unwrap_or_default().display();
    let line = format!("{name} {}", inner.get_args().next().unwrap_or_default().display());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let mut child = command.spawn().with_context(|| format!("failed to start `{line}`"))?;
    let mut group = Group(child.id().and_then(|id| Pid::from_raw(id as i32)));
    let stdin = child.stdin.take();
    let feed = async move {
        if let Some(mut stdin) = stdin {
            // Ignore write errors: the exit status reports the failure.
            let _ = stdin.write_all(input.as_bytes()).await;
        }
    };
    let ended = timeout(limit, async { tokio::join!(feed, child.wait_with_output()).1 }).await;
    let output = ended.with_context(|| format!("`{line}` took longer than {limit:?}"))??;
    group.0 = None;
    let stderr_text = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "`{line}` failed: {}",
        nigari_base::text::shorten(stderr_text.trim(), MAX_STDERR_BYTES)
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
