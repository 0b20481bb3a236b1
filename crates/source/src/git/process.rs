//! Starts `git` with a known environment, and bounds what it prints.

use std::{
    env,
    io::{self, ErrorKind},
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Output, Stdio},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::Error;

/// Enough for a list of as many files as a source may hold.
const MAX_STDOUT_BYTES: u64 = 64 << 20;
const MAX_STDERR_BYTES: u64 = 16 << 10;

/// Variables that locate programs, proxies and system CAs. None holds credentials.
const INHERITED: &[&str] = &[
    "PATH",
    "LD_LIBRARY_PATH",
    "GIT_EXEC_PATH",
    "TMPDIR",
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "no_proxy",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "GIT_SSL_CAPATH",
];

/// Variables that other programs honour, and the name under which `git` does.
const TRANSLATED: &[(&str, &str)] = &[
    ("HTTP_PROXY", "http_proxy"),
    ("SSL_CERT_FILE", "GIT_SSL_CAINFO"),
    ("SSL_CERT_DIR", "GIT_SSL_CAPATH"),
];

/// Set when Nigari is started from a Git hook; they would point `git` at that repository.
const REPOSITORY_VARIABLES: &[&str] = &[
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_NAMESPACE",
    "GIT_SHALLOW_FILE",
];

/// `git` without the machine's or the user's configuration, working in the directory `home`.
pub(super) fn isolated(home: &Path) -> Command {
    isolated_program("git", home)
}

/// Another program in the environment of [`isolated`].
pub(super) fn isolated_program(program: &str, home: &Path) -> Command {
    let mut git = Command::new(program);
    git.env_clear().env("GIT_ATTR_NOSYSTEM", "1");
    let unchanged = INHERITED.iter().map(|name| (*name, *name));
    for (from, to) in TRANSLATED.iter().copied().chain(unchanged) {
        git.envs(env::var_os(from).map(|value| (to, value)));
    }
    git.current_dir(home).env("HOME", home).env("GIT_CONFIG_NOSYSTEM", "1");
    git.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_NO_REPLACE_OBJECTS", "1");
    // Its own process group lets us stop the helpers that it starts.
    git.process_group(0);
    unattended(git)
}

/// `git` as the user has set it up. It stays in our process group, where `ssh` can reach the
/// terminal to ask for a passphrase.
pub(super) fn as_user() -> Command {
    let mut git = Command::new("git");
    for name in REPOSITORY_VARIABLES {
        git.env_remove(name);
    }
    unattended(git)
}

fn unattended(mut git: Command) -> Command {
    git.env("LC_ALL", "C").env("GIT_TERMINAL_PROMPT", "0").env("GIT_OPTIONAL_LOCKS", "0");
    git.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    git
}

/// Runs `git`, and returns its stdout, or its stderr on failure. Dropping the future stops it.
pub(super) async fn run(git: Command) -> Result<Result<String, String>, Error> {
    let mut running = Running(tokio::process::Command::from(git).spawn().map_err(not_started)?);
    let (stdout, stderr) = (running.0.stdout.take(), running.0.stderr.take());
    let finished = async {
        let (stdout, stderr) =
            tokio::try_join!(read(stdout, MAX_STDOUT_BYTES), read(stderr, MAX_STDERR_BYTES))?;
        Ok(match running.0.wait().await? {
            status if status.success() => Ok(stdout),
            status if stderr.trim().is_empty() => Err(status.to_string()),
            _ => Err(stderr),
        })
    };
    finished.await.map_err(Error::io("read from", Path::new("git")))
}

/// Runs a local `git` to its end, or kills it after `limit`. Blocks.
pub(super) fn output_within(git: &mut Command, limit: Duration) -> io::Result<Output> {
    let child = git.spawn()?;
    let pid = Pid::from_child(&child);
    let (running, ended) = mpsc::channel::<()>();
    thread::spawn(move || {
        if ended.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
            let _ = kill_process_group(pid, Signal::KILL);
        }
    });
    let output = child.wait_with_output();
    drop(running);
    output
}

/// Keeps the first `limit` bytes, and discards the rest so that the writer never blocks.
async fn read(pipe: Option<impl AsyncRead + Unpin>, limit: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    if let Some(mut pipe) = pipe {
        (&mut pipe).take(limit).read_to_end(&mut bytes).await?;
        tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await?;
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

struct Running(tokio::process::Child);

impl Drop for Running {
    fn drop(&mut self) {
        // There is an id only until the child is reaped, so it cannot be another process's.
        let Some(pid) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) else {
            return;
        };
        // On SIGTERM, git removes its lock files.
        if kill_process_group(pid, Signal::TERM).is_err() {
            let _ = kill_process(pid, Signal::TERM);
        }
    }
}

/// A local `git` that blocking code talks to through pipes. Dropping it stops it.
pub(super) struct Piped(pub Child);

impl Piped {
    pub fn start(mut git: Command) -> Result<Self, Error> {
        git.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().map(Self).map_err(not_started)
    }

    /// Closes its input, waits, and fails unless it exits with success.
    pub fn finish(mut self) -> io::Result<()> {
        match self.0.wait()? {
            status if status.success() => Ok(()),
            status => Err(io::Error::other(format!("git ended with {status}"))),
        }
    }

    pub fn pipes(&mut self) -> io::Result<(std::process::ChildStdin, std::process::ChildStdout)> {
        self.0.stdin.take().zip(self.0.stdout.take()).ok_or(ErrorKind::BrokenPipe.into())
    }
}

impl Drop for Piped {
    fn drop(&mut self) {
        // Both fail only if it has ended already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub(super) fn not_started(error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound => Error::MissingTool { tool: "git", package: "Git 2.31 or later" },
        _ => Error::io("start", Path::new("git"))(error),
    }
}
