//! Docker or Podman, chosen as kind chooses.

use std::{env, fmt, process::Stdio, time::Duration};

use tokio::{process::Command, sync::OnceCell, time::timeout};

use crate::Error;

const VERSION_LIMIT: Duration = Duration::from_mins(1);

/// What runs a kind cluster's nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContainerEngine {
    /// Also the choice when neither is installed.
    Docker,
    /// Also the choice when `docker` is a script that runs it.
    Podman,
}

impl ContainerEngine {
    /// The variable in which kind takes a [`Self::program`].
    pub const VARIABLE: &str = "KIND_EXPERIMENTAL_PROVIDER";

    /// The one that [`Self::VARIABLE`] names, or else the first that is installed, running or not.
    /// A process chooses once.
    pub async fn chosen() -> Result<Self, Error> {
        static CHOSEN: OnceCell<ContainerEngine> = OnceCell::const_new();
        CHOSEN.get_or_try_init(Self::choose).await.copied()
    }

    async fn choose() -> Result<Self, Error> {
        let named = env::var(Self::VARIABLE).unwrap_or_default();
        Ok(match named.as_str() {
            "docker" => Self::Docker,
            "podman" => Self::Podman,
            "nerdctl" | "nerdctl.lima" | "finch" => return Err(Error::ContainerEngine { named }),
            // kind ignores any other value.
            _ if Self::Docker.says("Docker version").await => Self::Docker,
            _ if Self::Podman.says("podman version").await => Self::Podman,
            _ => Self::Docker,
        })
    }

    async fn says(self, start: &str) -> bool {
        let mut version = Command::new(self.program());
        version.arg("-v").stdin(Stdio::null()).kill_on_drop(true);
        let ended = timeout(VERSION_LIMIT, version.output()).await;
        matches!(ended, Ok(Ok(it)) if it.status.success() && it.stdout.starts_with(start.as_bytes()))
    }

    /// Its command.
    pub fn program(self) -> &'static str {
        match self {
            Self::Docker => "docker",
            Self::Podman => "podman",
        }
    }
}

impl fmt::Display for ContainerEngine {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}
