//! The Docker that holds the testbed: the user's if one runs, or else our own.
//!
//! Our own runs in a sandbox of new network, mount and PID namespaces whose only outside
//! interface is loopback. No packet can leave it, and the machine's firewall stays as it is.

mod keeper;

use std::{
    env,
    ffi::{OsStr, OsString},
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
pub use keeper::Keeper;
use serde::{Deserialize, Serialize};
use tokio::{
    process::Command,
    time::{sleep, timeout},
};

use crate::process::{command, quiet};

/// What our own engine needs from the machine, with the Debian package of each.
pub const HOST_PROGRAMS: [(&str, &str); 5] = [
    ("ip", "iproute2"),
    ("iptables", "iptables"),
    ("nsenter", "util-linux"),
    ("runc", "runc"),
    ("unshare", "util-linux"),
];
const ANSWER_LIMIT: Duration = Duration::from_secs(20);
const START_LIMIT: Duration = Duration::from_mins(2);
const START_POLL: Duration = Duration::from_millis(200);

/// How to reach the engine. Another process can use a copy while the testbed is up.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Engine {
    /// Directories that go before the user's `PATH`.
    search_path: Vec<PathBuf>,
    /// The run directory, if the engine is our own.
    own: Option<PathBuf>,
}

/// Whether `docker` reaches an engine as the user has set it up.
pub async fn users_docker_runs() -> bool {
    let version = timeout(ANSWER_LIMIT, quiet(command("docker").arg("version"))).await;
    matches!(version, Ok(Ok(_)))
}

impl Engine {
    pub fn users(tools: &Path) -> Self {
        Self { search_path: vec![tools.to_owned()], own: None }
    }

    /// An engine that [`Keeper::start`] will start from `programs`.
    pub fn own(tools: &Path, programs: PathBuf, run_dir: PathBuf) -> Self {
        Self { search_path: vec![tools.to_owned(), programs], own: Some(run_dir) }
    }

    pub async fn ready(&self) -> Result<()> {
        let answers = async {
            while quiet(self.docker().arg("version")).await.is_err() {
                sleep(START_POLL).await;
            }
        };
        timeout(START_LIMIT, answers).await.context("Docker does not answer")
    }

    pub fn docker(&self) -> Command {
        let mut docker = command("docker");
        self.configure(&mut docker);
        docker
    }

    /// A command that can reach the nodes, and finds Docker and the pinned tools on `PATH`. In
    /// our own engine's sandbox, it and its children end with the testbed.
    pub fn inside(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        let mut inside = command(&program);
        if let Some(run_dir) = &self.own {
            let pid = fs::read_to_string(run_dir.join("sandbox.pid"));
            let ns = format!("/proc/{}/ns", pid.context("the testbed is gone")?.trim());
            inside = command("nsenter");
            inside
                .args([format!("--net={ns}/net"), format!("--mount={ns}/mnt")])
                .arg(format!("--pid={ns}/pid_for_children"))
                // Entering a mount namespace resets the working directory.
                .args(["env", "--chdir"])
                .arg(env::current_dir().context("failed to find the working directory")?)
                .arg(program);
        }
        self.configure(&mut inside);
        Ok(inside)
    }

    fn configure(&self, command: &mut Command) {
        let mut path = OsString::new();
        for dir in &self.search_path {
            path.extend([dir.as_os_str(), OsStr::new(":")]);
        }
        path.push(env::var_os("PATH").unwrap_or_default());
        command.env("PATH", path);
        // Nothing here needs a proxy, and kind would hand these on to the nodes.
        for proxy in ["ALL_PROXY", "HTTP_PROXY", "HTTPS_PROXY"] {
            command.env_remove(proxy).env_remove(proxy.to_lowercase());
        }
        if let Some(run_dir) = &self.own {
            command
                .env("DOCKER_HOST", format!("unix://{}/docker.sock", run_dir.display()))
                .env("DOCKER_CONFIG", run_dir.join("docker-client"))
                // BuildKit needs a plugin that we do not fetch.
                .env("DOCKER_BUILDKIT", "0")
                .env_remove("DOCKER_CONTEXT")
                .env_remove("DOCKER_TLS_VERIFY");
        }
    }
}
