//! Waits for a Terminal and attaches to it, sending heartbeats throughout.

use std::{process::ExitCode, time::Duration};

use anyhow::{Result, bail, ensure};
use futures::FutureExt;
use nigari_api::terminal::{CONTAINER, Side, Terminal};
use nigari_base::output::say;
use nigari_client::{
    Connected, duration,
    session::{Ending, Program, Progress, Session, beat, is_interactive},
    terminals::entry::{heartbeat, host, until_running},
};
use tokio_util::sync::CancellationToken;

#[derive(clap::Args)]
pub struct Visit {
    /// How long to wait for the shell to start
    #[arg(long, default_value = "3m", value_name = "DURATION", value_parser = duration)]
    pub timeout: Duration,
    /// The time between heartbeats. Keep it well below the manager's time to live
    #[arg(long, default_value = "30s", value_name = "DURATION", value_parser = duration)]
    heartbeat: Duration,
    /// A command to run in place of the shell
    #[arg(last = true)]
    command: Vec<String>,
}

impl Visit {
    pub fn check(&self) -> Result<()> {
        ensure!(!self.heartbeat.is_zero(), "--heartbeat must be above zero");
        ensure!(
            is_interactive() || !self.command.is_empty(),
            "a shell needs a terminal for its input and output; without one, name a command after --"
        );
        Ok(())
    }

    pub async fn run(
        &self,
        garden: &Connected,
        terminal: &Terminal,
        stop: &CancellationToken,
    ) -> Result<ExitCode> {
        let (namespace, pod) = (terminal.spec.namespace(Side::Host), &terminal.spec.name(""));
        let visit = async {
            let started = until_running(garden, terminal, self.timeout, Progress::to(&say));
            if stop.run_until_cancelled(started).await.transpose()?.is_none() {
                return Ok(Ending::Stopped);
            }
            let program = match self.command.is_empty() {
                true => {
                    say("Type exit to end it, or ~. at the start of a line.");
                    Program::Attach
                }
                false => Program::Command(self.command.clone()),
            };
            let credentials = &|| async { Ok(host(garden, terminal).await?.config) }.boxed();
            Session { credentials, namespace, pod, container: CONTAINER, program, stop }.run().await
        };
        tokio::select! {
            ending = visit => ending.map(Into::into),
            why = beat(self.heartbeat, async || heartbeat(garden, terminal).await) => bail!(why),
        }
    }
}
