//! Joins this process's terminal, or its pipes, to a container.

mod join;
mod relay;
mod tty;

use std::{io::Write, process::ExitCode, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use futures::future::BoxFuture;
pub use join::join;
use k8s_openapi::{
    api::core::v1::{ContainerStatus, Pod},
    apimachinery::pkg::apis::meta::v1::Status,
};
use kube::{
    Api, Config,
    api::{AttachParams, AttachedProcess},
};
use nigari_base::errors::api_message;
use nigari_kube_ext::errors::is_status;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{Instant, MissedTickBehavior, interval, sleep, timeout},
};
use tokio_util::sync::CancellationToken;
pub use tty::{is_interactive, window};

use self::relay::{BUFFER, Input, Over, relay};
use crate::pod;

/// kube pings once a minute, so a live connection is never silent for this long.
const SILENCE_LIMIT: Duration = Duration::from_secs(90);
const COMMAND_SILENCE_LIMIT: Duration = Duration::from_hours(1);
const DIAL_LIMIT: Duration = Duration::from_secs(30);
const RECONNECT_LIMIT: Duration = Duration::from_mins(5);
const RECONNECT_PAUSE: Duration = Duration::from_secs(1);
/// The kubelet reports an exit a second or two after the stream has ended.
const EXIT_REPORT_LIMIT: Duration = Duration::from_secs(20);

/// A session to run.
pub struct Session<'a> {
    /// Gives credentials for the cluster that runs the pod. It is called again on each reconnect.
    pub credentials: &'a (dyn Fn() -> BoxFuture<'a, Result<Config>> + Sync),
    /// The pod's namespace.
    pub namespace: &'a str,
    /// The pod's name.
    pub pod: &'a str,
    /// A container of the pod that is running.
    pub container: &'a str,
    /// The process to connect to.
    pub program: Program,
    /// Ends the session. Cancel it on signals, as [`nigari_base::shutdown::Shutdown`] does: a
    /// signal that killed the process would leave the terminal in raw mode.
    pub stop: &'a CancellationToken,
}

/// What a session talks to. It has a TTY if [`is_interactive`], and only then reconnects.
pub enum Program {
    /// The container's main process, which survives a lost connection. Needs a TTY at both ends.
    Attach,
    /// A new process, which is never started twice.
    Command(Vec<String>),
    /// A command that joins a process which outlives it, so that it may be run again after a drop.
    Join(Vec<String>),
}

/// The result of a heartbeat.
pub enum HeartbeatResult {
    /// The session may go on.
    Alive,
    /// It ends, with this as its error.
    Gone(String),
}

/// A failed request to the API server, for a caller that decides whether to try again.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct CallFailed {
    /// The HTTP status code. `None` if there was no answer.
    pub status: Option<u16>,
    /// The message to show.
    pub message: String,
}

impl CallFailed {
    pub(crate) fn of(action: &str, error: &kube::Error) -> Self {
        let status = if let kube::Error::Api(status) = error { Some(status.code) } else { None };
        Self {
            status,
            message: format!("failed to {action}: {}", nigari_base::errors::api_message(error)),
        }
    }
}

/// Shows progress messages, and skips one that repeats the last.
pub struct Progress<'a> {
    tell: &'a (dyn Fn(&str) + Sync),
    pub(crate) last: String,
}

impl<'a> Progress<'a> {
    /// Sends the messages to `tell`.
    pub fn to(tell: &'a (dyn Fn(&str) + Sync)) -> Self {
        Self { tell, last: String::new() }
    }

    pub(crate) fn show(&mut self, message: &str) {
        if self.last != message {
            (self.tell)(message);
            message.clone_into(&mut self.last);
        }
    }
}

/// How a session ended, if not with an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The program exited with this code.
    Exited(u8),
    /// The person typed `~.` or closed the window, or the output's reader went away.
    Left,
    /// [`Session::stop`] fired.
    Stopped,
}

impl From<Ending> for ExitCode {
    fn from(ending: Ending) -> Self {
        Self::from(match ending {
            Ending::Exited(code) => code,
            Ending::Left => 0,
            Ending::Stopped => 130,
        })
    }
}

impl Session<'_> {
    /// Runs to the end. The terminal is as it was when this returns or is dropped.
    ///
    /// A read of standard input may stay pending, so do not read it afterwards.
    pub async fn run(&self) -> Result<Ending> {
        let mut quit = signal(SignalKind::quit()).context("failed to listen for signals")?;
        tokio::select! {
            ending = self.run_with_reconnects() => ending,
            () = self.stop.cancelled() => Ok(Ending::Stopped),
            _ = quit.recv() => Ok(Ending::Stopped),
        }
    }

    async fn pods(&self) -> Result<Api<Pod>> {
        let mut config = (self.credentials)().await?;
        // A program that is slow to read piped input also holds up the answers to pings.
        config.read_timeout =
            Some(if is_interactive() { SILENCE_LIMIT } else { COMMAND_SILENCE_LIMIT });
        Ok(Api::namespaced(nigari_kube_ext::cluster::client(config)?, self.namespace))
    }

    async fn run_with_reconnects(&self) -> Result<Ending> {
        let interactive = is_interactive();
        let mut pods = self.pods().await?;
        let attached_to = match self.program {
            Program::Attach => {
                let pod = pods.get(self.pod).await.map_err(|error| self.refusal(error))?;
                self.status(&pod).and_then(|status| status.container_id.clone())
            }
            _ => None,
        };
        let mut remote = self.dial(&pods).await.map_err(|error| self.refusal(error))?;
        let _raw = interactive.then(tty::Raw::enter).transpose()?;
        let (mut input, mut is_again) = (Input::new(interactive), false);
        loop {
            let is_running =
                matches!(self.program, Program::Attach) || std::mem::replace(&mut is_again, true);
            match (relay(remote, &mut input, is_running).await?, &self.program) {
                (Over::Left, _) => return Ok(Ending::Left),
                // An attachment's status says nothing about the process.
                (Over::Status(_), Program::Attach) => {
                    // The first credentials may have expired long ago.
                    pods = self.pods().await.unwrap_or(pods);
                    let reported = self.until_exited(&pods, attached_to.as_deref());
                    if let Ok(ending) = timeout(EXIT_REPORT_LIMIT, reported).await {
                        return ending;
                    }
                }
                (Over::Status(status), _) => return exit_code(&status).map(Ending::Exited),
                (Over::Dropped, Program::Attach | Program::Join(_)) if interactive => {}
                (Over::Dropped, _) => bail!(
                    "lost the connection to pod {}; the command may have run in part or in full",
                    self.pod
                ),
            }
            notice("The connection dropped. Reconnecting; Ctrl-C gives up.");
            (pods, remote) = tokio::select! {
                connected = self.redial() => connected?,
                () = input.gives_up() => return Ok(Ending::Stopped),
            };
            notice("Reconnected.");
            if let Program::Attach = self.program {
                let pod = pods.get(self.pod).await.ok();
                if let Some(code) = pod.and_then(|pod| self.exit(&pod, attached_to.as_deref())) {
                    return Ok(Ending::Exited(code));
                }
            }
        }
    }

    async fn dial(&self, pods: &Api<Pod>) -> kube::Result<AttachedProcess> {
        let tty = is_interactive();
        let params = AttachParams::default()
            .container(self.container)
            .stdin(true)
            .stderr(!tty)
            .tty(tty)
            .max_stdin_buf_size(BUFFER)
            .max_stdout_buf_size(BUFFER);
        let dialled = async {
            match &self.program {
                Program::Attach => pods.attach(self.pod, &params).await,
                Program::Command(words) | Program::Join(words) => {
                    pods.exec(self.pod, words, &params).await
                }
            }
        };
        timeout(DIAL_LIMIT, dialled).await.map_err(|late| kube::Error::Service(late.into()))?
    }

    async fn redial(&self) -> Result<(Api<Pod>, AttachedProcess)> {
        let started = Instant::now();
        loop {
            sleep(RECONNECT_PAUSE).await;
            let error = match self.pods().await {
                Ok(pods) => match self.dial(&pods).await {
                    Ok(remote) => return Ok((pods, remote)),
                    Err(error) if [401, 403, 404].iter().any(|&code| is_refusal(&error, code)) => {
                        return Err(self.refusal(error));
                    }
                    Err(error) => self.refusal(error),
                },
                Err(error) => error,
            };
            if started.elapsed() > RECONNECT_LIMIT {
                return Err(error);
            }
        }
    }

    async fn until_exited(&self, pods: &Api<Pod>, id: Option<&str>) -> Result<Ending> {
        let ended = pod::until(pods, self.pod, |seen| match seen.ok()? {
            pod if pod.metadata.deletion_timestamp.is_some() => {
                Some(Err(anyhow!("pod {} has been deleted", self.pod)))
            }
            pod => self.exit(&pod, id).map(|code| Ok(Ending::Exited(code))),
        });
        ended.await
    }

    fn status<'a>(&self, pod: &'a Pod) -> Option<&'a ContainerStatus> {
        let all = pod.status.as_ref()?.container_statuses.as_ref()?;
        all.iter().find(|status| status.name == self.container)
    }

    /// The exit code of the container with this id, which the kubelet may have replaced already.
    fn exit(&self, pod: &Pod, id: Option<&str>) -> Option<u8> {
        let status = self.status(pod)?;
        let states = [&status.state, &status.last_state].into_iter().flatten();
        let mut exits = states.filter_map(|state| state.terminated.as_ref());
        let exit = exits.find(|exit| exit.container_id.as_deref() == id)?;
        Some(u8::try_from(exit.exit_code).unwrap_or(u8::MAX))
    }

    fn refusal(&self, error: kube::Error) -> anyhow::Error {
        let Self { namespace, pod, .. } = self;
        let subresource = if let Program::Attach = self.program { "attach" } else { "exec" };
        if is_refusal(&error, 403) {
            anyhow!(
                "{}. A session needs get and watch on pods, and get and create on pods/{subresource}, in \
                 namespace {namespace}",
                api_message(&error)
            )
        } else if is_refusal(&error, 404) {
            anyhow!("namespace {namespace} has no pod {pod}")
        } else {
            anyhow::Error::new(error).context(format!("failed to connect to pod {pod}"))
        }
    }
}

/// Whether the API server answered with `code`, to a request or to a WebSocket upgrade.
pub fn is_refusal(error: &kube::Error, code: u16) -> bool {
    use kube::client::UpgradeConnectionError::ProtocolSwitch;
    is_status(error, code)
        || matches!(error, kube::Error::UpgradeConnection(ProtocolSwitch(status)) if *status == code)
}

/// Calls `heartbeat` now and at each interval, until it says why the session is over. Of several
/// failures in a row, only the first is reported.
pub async fn beat(
    every: Duration,
    mut heartbeat: impl AsyncFnMut() -> Result<HeartbeatResult>,
) -> String {
    let mut ticks = interval(every);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut failing = false;
    loop {
        ticks.tick().await;
        match heartbeat().await {
            Ok(HeartbeatResult::Gone(reason)) => return reason,
            Ok(HeartbeatResult::Alive) => failing = false,
            Err(error) if !std::mem::replace(&mut failing, true) => {
                notice(&format!("A heartbeat failed: {error}"));
            }
            Err(_) => {}
        }
    }
}

/// The exit code in the last status of an `exec`.
pub fn exit_code(status: &Status) -> Result<u8> {
    if status.status.as_deref() == Some("Success") {
        return Ok(0);
    }
    let mut causes = status.details.iter().flat_map(|details| &details.causes).flatten();
    let code = causes.find(|cause| cause.reason.as_deref() == Some("ExitCode"));
    code.and_then(|cause| cause.message.as_ref()?.parse().ok()).with_context(|| {
        format!("the command failed: {}", status.message.as_deref().unwrap_or("no details"))
    })
}

/// A line of our own amid the remote output. A raw terminal needs the carriage returns.
pub fn notice(text: &str) {
    let (before, after) = if is_interactive() { ("\r\n", "\r\n") } else { ("", "\n") };
    let _ = write!(
        std::io::stderr(),
        "{before}[nigari] {}{after}",
        nigari_base::output::printable(text)
    );
}
