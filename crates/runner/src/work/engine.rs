//! Running `tofu` or `terraform` as a child process.

use std::{
    collections::HashMap,
    env, io,
    path::{Path, PathBuf},
    process::Stdio,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader},
    process::{Child, Command},
    time::{sleep, timeout},
};

use super::{
    directory::{Directory, unwritable},
    redact::Redactor,
    report::Report,
    tracer::Tracer,
};
use crate::{
    protocol::{Cause, Failure, Stage, event::Kind},
    server::Run,
};

/// A command that has run this long is interrupted.
const COMMAND_LIMIT: Duration = Duration::from_hours(24);
/// How long an interrupted engine has to write state and unlock.
const INTERRUPT_LIMIT: Duration = Duration::from_hours(1);
/// The limit for commands that only read.
const READ_LIMIT: Duration = Duration::from_mins(10);
/// Something that the engine started may hold its output open after it has exited.
const OUTPUT_LIMIT: Duration = Duration::from_secs(5);
const MAX_LINE_BYTES: u64 = 1 << 20;

/// These would move state or files from where the run expects them, or log secret values.
const WITHHELD: [&str; 6] =
    ["TF_WORKSPACE", "TF_DATA_DIR", "TF_LOG", "TF_LOG_CORE", "TF_LOG_PROVIDER", "TF_LOG_PATH"];

pub(super) struct Engine {
    program: PathBuf,
    directory: Arc<Directory>,
    environment: HashMap<String, String>,
    /// It learns more from each state that is read.
    redactor: Mutex<Redactor>,
}

/// What is gathered from a command's two streams.
#[derive(Default)]
struct Output {
    report: Report,
    tracer: Option<Tracer>,
}

impl Engine {
    /// Images made for tofu-controller expect `terraform` to win over `tofu`.
    pub fn locate(chosen: Option<PathBuf>) -> Result<PathBuf, Failure> {
        let path = env::var_os("PATH").unwrap_or_default();
        let on_path = |name: &str| {
            env::split_paths(&path).map(|dir| dir.join(name)).find(|file| file.is_file())
        };
        chosen.or_else(|| on_path("terraform")).or_else(|| on_path("tofu")).ok_or_else(|| {
            let message = "neither tofu nor terraform is on the runner's PATH; \
                           install one, or use an image that has one";
            Failure::new(Stage::Init, Cause::NoEngine, message)
        })
    }

    pub fn new(
        directory: Arc<Directory>,
        environment: HashMap<String, String>,
        redactor: Redactor,
    ) -> Self {
        Self {
            program: directory.program.clone(),
            directory,
            environment,
            redactor: Mutex::new(redactor),
        }
    }

    pub fn name(&self) -> String {
        self.program.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn redactor(&self) -> MutexGuard<'_, Redactor> {
        self.redactor.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What the engine finds in this environment variable.
    pub fn variable(&self, name: &str) -> Option<String> {
        let given = self.directory.extras.environment.get(name).or(self.environment.get(name));
        given.cloned().or_else(|| env::var(name).ok())
    }

    /// Runs a command whose output is a log. Cancelling the run interrupts it, once.
    pub async fn run(
        &self,
        run: &Run,
        stage: Stage,
        arguments: &[&str],
    ) -> Result<Report, Failure> {
        self.run_with(run, stage, arguments, &[]).await
    }

    pub async fn run_with(
        &self,
        run: &Run,
        stage: Stage,
        arguments: &[&str],
        variables: &[(&str, String)],
    ) -> Result<Report, Failure> {
        if run.cancelled.is_cancelled() {
            return Err(Failure::cancelled(stage));
        }
        match arguments[0] {
            // It would change what the person has selected. `TF_WORKSPACE` chooses instead.
            "workspace" if self.directory.is_in_place() => {
                let mut report = Report::default();
                report.exit_code = Some(0);
                Ok(report)
            }
            "plan" => {
                let report = self.evaluate(run, stage, arguments, variables).await?;
                self.in_directory(Directory::note_plan).await.map(|()| report)
            }
            "apply" => {
                self.in_directory(Directory::check_plan).await?;
                self.evaluate(run, stage, arguments, variables).await
            }
            _ => self.execute(run, stage, arguments, variables).await,
        }
    }

    async fn in_directory(
        &self,
        work: fn(&Directory) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let directory = self.directory.clone();
        let done = tokio::task::spawn_blocking(move || work(&directory)).await;
        done.map_err(|error| unwritable(error.into()))?
    }

    /// Runs a command in which the module may list its directory.
    async fn evaluate(
        &self,
        run: &Run,
        stage: Stage,
        arguments: &[&str],
        variables: &[(&str, String)],
    ) -> Result<Report, Failure> {
        let aside = self.directory.set_plan_aside().map_err(unwritable)?;
        let arguments = Vec::from_iter(arguments.iter().map(|argument| aside.redirect(argument)));
        let arguments = Vec::from_iter(arguments.iter().map(String::as_str));
        self.execute(run, stage, &arguments, variables).await
    }

    async fn execute(
        &self,
        run: &Run,
        stage: Stage,
        arguments: &[&str],
        variables: &[(&str, String)],
    ) -> Result<Report, Failure> {
        let mut output = Output::default();
        output.report.held_back = (stage == Stage::Apply).then(Vec::new);
        // What an earlier command has left behind is not written over.
        if run.trace().ended == 0 {
            run.set_trace(&output.tracer.insert(Tracer::of(arguments)).trace);
        }
        let output = Mutex::new(output);
        let mut child = self.spawn(stage, arguments, variables)?;
        let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
        let (exit, interrupted) = {
            let reading = async {
                tokio::join!(self.log(run, stdout, &output), self.log(run, stderr, &output));
            };
            let supervising = supervise(&mut child, run);
            tokio::pin!(reading, supervising);
            tokio::select! {
                () = &mut reading => supervising.await,
                ended = &mut supervising => {
                    let _ = timeout(OUTPUT_LIMIT, reading).await;
                    ended
                }
            }
        };
        let Output { mut report, tracer } =
            output.into_inner().unwrap_or_else(PoisonError::into_inner);
        report.exit_code = exit.map_err(|error| self.lost(stage, &error))?.code();
        report.interrupted = interrupted;
        if let Some(tracer) = tracer {
            run.set_trace(&tracer.end(&report));
        }
        Ok(report)
    }

    /// Runs a command that only reads, and returns what it printed without logging it.
    ///
    /// It is not cancelled with the run: an interrupted apply still needs its state read.
    pub async fn capture(
        &self,
        run: &Run,
        stage: Stage,
        arguments: &[&str],
        limit: u64,
    ) -> Result<Vec<u8>, Failure> {
        let mut child = self.spawn(stage, arguments, &[])?;
        let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
        let output = Mutex::default();
        let mut printed = Vec::new();
        let reading = async {
            if let Some(stdout) = stdout {
                stdout.take(limit + 1).read_to_end(&mut printed).await?;
            }
            child.wait().await
        };
        let command = format!("{} {}", self.name(), arguments[0]);
        let (exit, ()) =
            timeout(READ_LIMIT, async { tokio::join!(reading, self.log(run, stderr, &output)) })
                .await
                .map_err(|_| {
                    Failure::retryable(
                        stage,
                        format!("{command} did not finish within {READ_LIMIT:?}"),
                    )
                })?;
        if printed.len() as u64 > limit {
            let message = format!(
                "{command} printed more than the limit of {} MiB; split the module",
                limit >> 20
            );
            return Err(Failure::new(stage, Cause::Invalid, message));
        }
        let mut report = output.into_inner().unwrap_or_else(PoisonError::into_inner).report;
        report.exit_code = exit.map_err(|error| self.lost(stage, &error))?.code();
        report.require_success(stage).map(|()| printed)
    }

    fn spawn(
        &self,
        stage: Stage,
        arguments: &[&str],
        variables: &[(&str, String)],
    ) -> Result<Child, Failure> {
        let mut command = Command::new(&self.program);
        // The engine reads no option after a file or a name.
        let words = if matches!(arguments[0], "state" | "workspace") { 2 } else { 1 };
        let options = arguments.iter().skip(words).take_while(|it| it.starts_with('-')).count();
        let (start, operands) = arguments.split_at(arguments.len().min(words + options));
        command.args(start).args(self.directory.variable_options(arguments[0])).args(operands);
        command.current_dir(self.directory.module()).envs(&self.environment);
        command.envs(&self.directory.extras.environment);
        // OpenTofu's `path.cwd` believes PWD.
        command
            .env("PWD", self.directory.module())
            .env("TF_IN_AUTOMATION", "1")
            .env("CHECKPOINT_DISABLE", "1");
        for name in WITHHELD {
            command.env_remove(name);
        }
        command.envs(self.directory.forced_workspace().map(|name| ("TF_WORKSPACE", name)));
        // The engine complains of a missing file on standard output, in the middle of its JSON.
        if !self.environment.contains_key("TF_CLI_CONFIG_FILE")
            && !self.directory.extras.environment.contains_key("TF_CLI_CONFIG_FILE")
            && env::var_os("TF_CLI_CONFIG_FILE").is_some_and(|file| !Path::new(&file).exists())
        {
            command.env_remove("TF_CLI_CONFIG_FILE");
        }
        command.envs(variables.iter().cloned());
        let started = self.directory.lock_for_child().and_then(|lock| {
            command
                .stdin(lock)
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .kill_on_drop(true)
                .spawn()
        });
        started.map_err(|error| {
            Failure::new(
                stage,
                Cause::NoEngine,
                format!("failed to start {}: {error}", self.program.display()),
            )
        })
    }

    async fn log(&self, run: &Run, stream: Option<impl AsyncRead + Unpin>, output: &Mutex<Output>) {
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
                let Output { report, tracer } =
                    &mut *output.lock().unwrap_or_else(PoisonError::into_inner);
                let said = report.read(text.trim_end(), &self.redactor());
                if let Some((tracer, activity)) = tracer.as_mut().zip(report.activity.take()) {
                    tracer.note(activity, run.cancelled.is_cancelled());
                    run.set_trace(&tracer.trace);
                }
                if let Some(said) = said {
                    run.record(Kind::Log(said));
                }
            }
            line.clear();
        }
    }

    fn lost(&self, stage: Stage, error: &io::Error) -> Failure {
        Failure::retryable(stage, format!("failed to wait for {}: {error}", self.name()))
    }
}

/// Waits for `child`, and says whether it was interrupted. A second interrupt would make the
/// engine exit without writing state, so none is ever sent.
async fn supervise(child: &mut Child, run: &Run) -> (io::Result<std::process::ExitStatus>, bool) {
    tokio::select! {
        exit = child.wait() => return (exit, false),
        () = run.cancelled.cancelled() => {}
        () = sleep(COMMAND_LIMIT) => run.record(Kind::Log(format!("Interrupting after {COMMAND_LIMIT:?}."))),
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
