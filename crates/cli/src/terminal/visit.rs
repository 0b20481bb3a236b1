//! Waits for a Terminal and attaches to it, sending heartbeats throughout.

use std::{process::ExitCode, time::Duration};

use anyhow::{Result, bail, ensure};
use futures::FutureExt;
use nigari_api::shell_watch::watched_by;
use nigari_api::terminal::{CONTAINER, Side, Terminal};
use nigari_base::output::say;
use nigari_client::{
    Connected, duration,
    session::{Ending, Program, Progress, Session, beat, is_interactive, notice, window},
    terminals::entry::{attend, heartbeat, host, recorded_command, until_running},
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
    /// The usual visit, to a shell that may take this long to start.
    pub fn of_shell(timeout: Duration) -> Self {
        Self { timeout, heartbeat: Duration::from_secs(10), command: Vec::new() }
    }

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
            let Some(status) = stop.run_until_cancelled(started).await.transpose()? else {
                return Ok(Ending::Stopped);
            };
            // What is piped from a command may be data, which does not belong in the pod's log.
            let is_recorded = status.recording.is_some()
                && (is_interactive() || status.recording_required == Some(true));
            if is_recorded {
                say("This shell is recorded.");
            }
            if let Some(end) = status.access_ends_at {
                say(&format!("Your access ends at {}.", end.0));
            }
            let program = match self.command.is_empty() {
                true => {
                    say("Type exit to end it, or ~. at the start of a line.");
                    Program::Attach
                }
                false if is_recorded => Program::Command(recorded_command(&self.command)),
                false => Program::Command(self.command.clone()),
            };
            let credentials = &|| async { Ok(host(garden, terminal).await?.config) }.boxed();
            Session { credentials, namespace, pod, container: CONTAINER, program, stop }.run().await
        };
        let tell = |watchers: &[String]| notice(&watched_by(watchers));
        tokio::select! {
            ending = attend(garden, terminal, &tell, visit) => ending.map_err(anyhow::Error::msg)?.map(Into::into),
            why = beat(self.heartbeat, async || heartbeat(garden, terminal, window()).await) => bail!(why),
        }
    }
}
