//! The process that removes the testbed, however its owner ends.

use std::{fs::File, path::PathBuf, process::Stdio};

use anyhow::{Context, Error, Result, anyhow, ensure};
use nigari_tools::log_tail;
use tokio::{
    process::{Child, ChildStdin, Command},
    time::timeout,
};

use super::Engine;
use crate::{
    NAME,
    cache::{self, Cache},
    process::STEP_LIMIT,
};

/// Runs `keeper.sh`. Dropping it removes the testbed in the background.
#[derive(Debug)]
pub struct Keeper {
    child: Child,
    /// Kept outside `child`, because waiting for a child closes its standard input.
    keeper_stdin: Option<ChildStdin>,
    log: PathBuf,
}

impl Keeper {
    /// Makes an empty run directory, and starts Docker if `engine` is our own. The keeper shares
    /// `lock` until it has removed everything.
    pub async fn start(engine: &Engine, cache: &Cache, lock: &File) -> Result<Self> {
        // After a reboot, the last testbed may still be there.
        if engine.own.is_none() {
            Self::spawn(engine, cache, lock)?.finish().await?;
        }
        cache::remove_dir(&cache.run_dir())?;
        cache::create_dir(&cache.run_dir())?;
        Self::spawn(engine, cache, lock)
    }

    fn spawn(engine: &Engine, cache: &Cache, lock: &File) -> Result<Self> {
        let log = cache.path("engine.log");
        let mut keeper = Command::new("sh");
        engine.configure(&mut keeper);
        let mut child = keeper
            .args(["-c", include_str!("keeper.sh"), "nigari-testbed-keeper"])
            .arg(cache.run_dir())
            .arg(NAME)
            .args(engine.own.as_ref().map(|_| include_str!("sandbox.sh")))
            .stdin(Stdio::piped())
            .stdout(lock.try_clone().context("failed to share the testbed's lock")?)
            .stderr(File::create(&log).context("failed to create the engine's log")?)
            // Its own process group, so that Ctrl-C does not reach it.
            .process_group(0)
            .spawn()
            .context("failed to start sh")?;
        Ok(Self { keeper_stdin: child.stdin.take(), child, log })
    }

    /// Resolves if our own Docker ends by itself. Cancel-safe.
    pub async fn exited(&mut self) -> Error {
        let _ = self.child.wait().await;
        anyhow!("Docker ended. {} ends:\n{}", self.log.display(), log_tail(&self.log))
    }

    /// Removes the testbed and waits for that.
    pub async fn finish(mut self) -> Result<()> {
        drop(self.keeper_stdin);
        let failure = format!("failed to remove all of the testbed; see {}", self.log.display());
        let status = timeout(STEP_LIMIT, self.child.wait()).await;
        ensure!(matches!(status, Ok(Ok(status)) if status.success()), failure);
        Ok(())
    }
}
