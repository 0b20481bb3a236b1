//! Starting the engine's processes, logging their output, and interrupting them.

mod memory;
mod tracer;

use std::{fs::File, io, process::Stdio, time::Duration};

use nigari_protocol::{Cause, Failure, Stage, event::Kind};
use nigari_tofu::{command::Command, engine::Engine, output::CommandOutput, redact::Redactor};
use parking_lot::{Mutex, MutexGuard};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader},
    process::Child,
    time::{sleep, timeout},
};

use self::{memory::Memory, tracer::Tracer};
use crate::journal::Journal;

/// A command that has run this long is interrupted.
const COMMAND_LIMIT: Duration = Duration::from_hours(24);
/// How long an interrupted engine has to write state and unlock.
const INTERRUPT_LIMIT: Duration = Duration::from_hours(1);
/// The limit for commands that only read.
const READ_LIMIT: Duration = Duration::from_mins(10);
/// Something that the engine started may hold its output open after it has exited.
const OUTPUT_LIMIT: Duration = Duration::from_secs(5);
const MAX_LINE_BYTES: u64 = 1 << 20;

/// Runs engine commands in one working directory.
pub(crate) struct Executor {
    engine: Box<dyn Engine>,
    /// Each child gets this as stdin, which keeps the directory locked if it outlives the runner.
    directory_lock: File,
    /// Gains the secret values of each state that is read.
    redactor: Mutex<Redactor>,
}

/// What is gathered from a command's two streams.
#[derive(Default)]
struct Output {
    parsed: CommandOutput,
    tracer: Option<Tracer>,
}

impl Executor {
    pub fn new(engine: Box<dyn Engine>, directory_lock: File, redactor: Redactor) -> Self {
        Self { engine, directory_lock, redactor: Mutex::new(redactor) }
    }

    pub fn name(&self) -> String {
        self.engine.name()
    }

    pub fn redactor(&self) -> MutexGuard<'_, Redactor> {
        self.redactor.lock()
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        self.engine.variable(name)
    }

    /// Runs a command whose output is a log. Cancelling the run interrupts it, once.
    pub async fn run(
        &self,
        journal: &Journal,
        stage: Stage,
        command: Command<'_>,
    ) -> Result<CommandOutput, Failure> {
        self.run_with(journal, stage, command, &[]).await
    }

    /// As [`Self::run`], with more environment variables.
    pub async fn run_with(
        &self,
        journal: &Journal,
        stage: Stage,
        command: Command<'_>,
        variables: &[(&str, String)],
    ) -> Result<CommandOutput, Failure> {
        if journal.cancelled.is_cancelled() {
            return Err(Failure::cancelled(stage));
        }
        let mut output = Output::default();
        output.parsed.held_back = (stage == Stage::Apply).then(Vec::new);
        // Keep the trace of an earlier command that may have left a lock.
        if journal.trace().ended == 0 {
            journal.set_trace(&output.tracer.insert(Tracer::start(command.may_lock())).trace);
        }
        let output = Mutex::new(output);
        let memory = Memory::now();
        let mut child = self.spawn(stage, command, variables)?;
        let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
        let (exit, interrupted) = {
            let reading = async {
                tokio::join!(
                    self.log(journal, stdout, &output),
                    self.log(journal, stderr, &output)
                );
            };
            let supervising = supervise(&mut child, journal);
            tokio::pin!(reading, supervising);
            tokio::select! {
                () = &mut reading => supervising.await,
                ended = &mut supervising => {
                    let _ = timeout(OUTPUT_LIMIT, reading).await;
                    ended
                }
            }
        };
        let Output { mut parsed, tracer } = output.into_inner();
        parsed.exit_code = exit.map_err(|error| self.wait_failed(stage, &error))?.code();
        parsed.interrupted = interrupted;
        blame_memory(memory, &mut parsed);
        if let Some(tracer) = tracer {
            journal.set_trace(&tracer.end(&parsed));
        }
        Ok(parsed)
    }

    /// Runs a command that only reads, and returns what it printed without logging it.
    ///
    /// It is not cancelled with the run: an interrupted apply still needs its state read.
    pub async fn capture(
        &self,
        journal: &Journal,
        stage: Stage,
        command: Command<'_>,
        limit: u64,
    ) -> Result<Vec<u8>, Failure> {
        let memory = Memory::now();
        let mut child = self.spawn(stage, command, &[])?;
        let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
        let output = Mutex::default();
        let mut printed = Vec::new();
        let reading = async {
            if let Some(stdout) = stdout {
                stdout.take(limit + 1).read_to_end(&mut printed).await?;
            }
            child.wait().await
        };
        let command = format!("{} {}", self.name(), command.words()[0]);
        let (exit, ()) = timeout(READ_LIMIT, async {
            tokio::join!(reading, self.log(journal, stderr, &output))
        })
        .await
        .map_err(|_| {
            Failure::retryable(stage, format!("{command} did not finish within {READ_LIMIT:?}"))
        })?;
        if printed.len() as u64 > limit {
            let message = format!(
                "{command} printed more than the limit of {} MiB; split the module",
                limit >> 20
            );
            return Err(Failure::new(stage, Cause::Invalid, message));
        }
        let mut parsed = output.into_inner().parsed;
        parsed.exit_code = exit.map_err(|error| self.wait_failed(stage, &error))?.code();
        blame_memory(memory, &mut parsed);
        parsed.require_success(stage).map(|()| printed)
    }

    fn spawn(
        &self,
        stage: Stage,
        command: Command<'_>,
        variables: &[(&str, String)],
    ) -> Result<Child, Failure> {
        let mut process = self.engine.process(&command);
        process.envs(variables.iter().cloned()).kill_on_drop(true);
        process.stdout(Stdio::piped()).stderr(Stdio::piped());
        let started = self.directory_lock.try_clone().and_then(|lock| process.stdin(lock).spawn());
        started.map_err(|error| {
            let program = process.as_std().get_program().display();
            Failure::new(stage, Cause::NoEngine, format!("failed to start {program}: {error}"))
        })
    }

    async fn log(
        &self,
        journal: &Journal,
        stream: Option<impl AsyncRead + Unpin>,
        output: &Mutex<Output>,
    ) {
        let Some(mut stream) = stream.map(BufReader::new) else { return };
        let mut line = Vec::new();
        let mut overlong = false;
        while (&mut stream)
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut line)
            .await
            .is_ok_and(|read| read > 0)
        {
            // No piece of an overlong line is kept, since a cut could fall inside a secret value.
            let cut = line.len() as u64 == MAX_LINE_BYTES && !line.ends_with(b"\n");
            if !std::mem::replace(&mut overlong, cut) && !cut {
                let text = String::from_utf8_lossy(&line);
                let Output { parsed, tracer } = &mut *output.lock();
                let said = parsed.read(text.trim_end(), &self.redactor());
                if let Some((tracer, activity)) = tracer.as_mut().zip(parsed.activity.take()) {
                    tracer.note(activity, journal.cancelled.is_cancelled());
                    journal.set_trace(&tracer.trace);
                }
                if let Some(said) = said {
                    journal.record(Kind::Log(said));
                }
            }
            line.clear();
        }
    }

    fn wait_failed(&self, stage: Stage, error: &io::Error) -> Failure {
        Failure::retryable(stage, format!("failed to wait for {}: {error}", self.name()))
    }
}

/// `before` is from the start of the command, which has ended.
fn blame_memory(before: Option<Memory>, output: &mut CommandOutput) {
    let before = before.filter(|_| output.exit_code != Some(0));
    output.out_of_memory =
        before.and_then(|it| it.blame(&Memory::now()?, output.exit_code.is_none()));
}

/// Waits for `child`, and says whether it was interrupted. A second interrupt would make the
/// engine exit without writing state, so none is ever sent.
async fn supervise(
    child: &mut Child,
    journal: &Journal,
) -> (io::Result<std::process::ExitStatus>, bool) {
    tokio::select! {
        exit = child.wait() => return (exit, false),
        () = journal.cancelled.cancelled() => {}
        () = sleep(COMMAND_LIMIT) => journal.record(Kind::Log(format!("Interrupting after {COMMAND_LIMIT:?}."))),
    }
    if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id as i32)) {
        // It may have exited just now.
        let _ = kill_process(pid, Signal::INT);
    }
    if timeout(INTERRUPT_LIMIT, child.wait()).await.is_err() {
        let _ = child.start_kill();
    }
    (child.wait().await, true)
}
