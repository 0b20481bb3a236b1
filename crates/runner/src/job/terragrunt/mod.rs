//! Running a job's module as a Terragrunt unit.
//!
//! Terragrunt runs up to each call of the engine, and waits there. Between [`PreparedJob::enter`]
//! and [`PreparedJob::leave`], the runner does its own work in that call's directory and
//! environment, as it does for any module. Then Terragrunt goes on with its hooks.

mod builds;
mod evaluation;
mod invocation;
mod parents;

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    time::{Duration, SystemTime},
};

use futures::{StreamExt, stream::FuturesUnordered};
use nigari_base::{
    files::blocking,
    text::{shell_word, shorten},
};
use nigari_protocol::{Cause, Failure, Job, Stage, TERRAGRUNT_PATH, event::Kind};
use nigari_tofu::terragrunt::{
    AsCalled, Terragrunt,
    discovery::joined,
    shim::{Answer, Call, belongs_to},
};
use parking_lot::Mutex;
use rustix::process::Signal;
use tokio::{
    sync::OnceCell,
    time::{Instant, sleep_until},
};

use self::{
    evaluation::Evaluation,
    invocation::{Caller, Happening, Invocation, Shim},
    parents::Parents,
};
use super::{
    directory::Directory,
    files::{replace, unwritable},
    kept,
    plan_archive::PLAN_FILE,
    prepared::PreparedJob,
};
use crate::journal::Journal;

/// For what Terragrunt does between two calls of the engine, hooks included.
const STEP_LIMIT: Duration = Duration::from_hours(24);
/// How long a cancelled run's hooks have after the engine, and again after their interrupt.
const CANCEL_LIMIT: Duration = Duration::from_secs(20);
/// Takes the place of `download_dir`, so that a plan is stored with its working directory.
const DOWNLOAD_DIR: &str = ".nigari-terragrunt";
const MAX_LOG_LINE_BYTES: usize = 16 << 10;

pub(super) struct Unit {
    pub settings: nigari_protocol::Terragrunt,
    terragrunt: Terragrunt,
    pub engine: AsCalled,
    /// The source's root and the unit's directory, without links, as Terragrunt sees them.
    root: PathBuf,
    dir: PathBuf,
    shim: Shim,
    parents: Parents,
    version_text: OnceCell<String>,
    evaluation: OnceLock<Evaluation>,
    kept_builds: OnceCell<()>,
    invocation: Mutex<Option<Invocation>>,
    /// What the generated files held when this run made its plan.
    generated: OnceLock<Vec<(PathBuf, Vec<u8>)>>,
}

impl Unit {
    /// `None` for an ordinary module.
    pub async fn of(
        journal: &Journal,
        job: &Job,
        directory: &Directory,
    ) -> Result<Option<Self>, Failure> {
        let Some(settings) = job.terragrunt.clone() else { return Ok(None) };
        let tofu = directory.engine(job);
        let program = match &settings.release {
            Some(release) => kept::program(journal, directory.root(), release, TERRAGRUNT_PATH).await?,
            None => Terragrunt::locate(&tofu.environment).ok_or(Failure::new(
                Stage::Init,
                Cause::NoEngine,
                "terragrunt is not on the runner's PATH; set spec.terragrunt.version, or use an image that has it",
            ))?,
        };
        let root = directory.root().canonicalize().map_err(unwritable)?;
        let dir = joined(&root, job.module.as_ref());
        Ok(Some(Self {
            terragrunt: Terragrunt { program, environment: tofu.environment.clone() },
            shim: Shim::new(&tofu.program).map_err(unwritable)?,
            engine: AsCalled { tofu, call: Arc::default() },
            dir: dir.canonicalize().unwrap_or(dir),
            root,
            settings,
            parents: Parents::default(),
            version_text: OnceCell::new(),
            evaluation: OnceLock::new(),
            kept_builds: OnceCell::new(),
            invocation: Mutex::default(),
            generated: OnceLock::new(),
        }))
    }

    /// Ends a Terragrunt that is still waiting.
    pub fn stop(&self) {
        self.invocation.lock().take();
    }

    /// The variables that Terragrunt has given the engine, by name.
    pub fn inputs(&self) -> Vec<(String, String)> {
        let call = self.engine.call.lock();
        let all = call.iter().flat_map(|it| &it.environment);
        all.filter_map(|(name, value)| {
            Some((name.strip_prefix("TF_VAR_")?.to_owned(), value.clone()))
        })
        .collect()
    }

    /// The workspace that the unit's `extra_arguments` choose, if any.
    pub fn workspace(&self) -> Option<String> {
        self.engine.call.lock().as_ref()?.environment.get("TF_WORKSPACE").cloned()
    }

    fn repeats_builds(&self) -> bool {
        self.evaluation.get().is_some_and(|it| it.repeats_builds)
    }

    /// A search of a plan's JSON for the files that were built for it after `since`. It blocks.
    pub fn built_files(
        &self,
        since: SystemTime,
    ) -> Option<impl FnOnce(&[u8]) -> BTreeSet<PathBuf> + use<>> {
        let (root, module) =
            (self.root.clone(), self.engine.call.lock().as_ref()?.directory.clone());
        self.repeats_builds()
            .then_some(move |plan: &[u8]| builds::named_in(plan, &root, &module, since))
    }

    /// Shell commands after which `terragrunt` works in a break-glass session.
    pub fn session_script(&self) -> String {
        let word = |path: &Path| shell_word(&path.to_string_lossy());
        let programs = word(self.terragrunt.program.parent().unwrap_or(Path::new("/")));
        let (dir, engine) = (word(&self.dir), word(&self.engine.tofu.program));
        format!("cd {dir}\nexport TG_TF_PATH={engine} PATH={programs}:$PATH\n")
    }
}

impl PreparedJob {
    /// The command whose hooks an apply runs.
    fn applying_command(&self) -> &'static str {
        if self.job.destroy { "destroy" } else { "apply" }
    }

    /// The plan's mock outputs and its apply's hooks, with secrets masked.
    pub(super) fn mocks_and_hooks(&self) -> (Vec<String>, Vec<String>) {
        let Some(found) = self.unit.as_ref().and_then(|it| it.evaluation.get()) else {
            return Default::default();
        };
        let redactor = self.engine.redactor();
        let masked = |texts: &[String]| Vec::from_iter(texts.iter().map(|it| redactor.redact(it)));
        (masked(&found.mocks), masked(&found.hooks))
    }

    /// Lets Terragrunt run up to its call of the engine for `stage`. For a module, it does nothing.
    pub(super) async fn enter(&self, journal: &Arc<Journal>, stage: Stage) -> Result<(), Failure> {
        let Some(unit) = &self.unit else { return Ok(()) };
        let plan_file = unit.root.join(PLAN_FILE).display().to_string();
        let (command, arguments): (_, &[&str]) = match stage {
            Stage::Init if !self.plans() => ("init", &["init"]),
            Stage::Init if self.job.destroy => ("init", &["plan", "-destroy"]),
            Stage::Init => ("init", &["plan"]),
            Stage::Plan => ("plan", &[]),
            _ => (self.applying_command(), &[self.applying_command(), &plan_file]),
        };
        if stage == Stage::Apply && self.plans() {
            self.keep_builds(journal).await?;
        }
        let earlier = unit.invocation.lock().take();
        let mut invocation = match earlier {
            Some(invocation) => invocation,
            None => self.invoke(unit, &unit.dir, &[&["run", "--"], arguments].concat())?,
        };
        let call = self.follow(journal, unit, &mut invocation, stage, Some(command)).await?;
        let call = call.ok_or_else(|| {
            Failure::retryable(stage, format!("Terragrunt has ended without running {command}"))
        })?;
        *unit.invocation.lock() = Some(invocation);
        if stage == Stage::Apply {
            let root = unit.root.clone();
            for file in blocking(move || builds::restore(&root)).await.map_err(unwritable)? {
                let name = self.engine.redactor().redact(&file.to_string_lossy());
                journal.record(Kind::Log(format!("Using {name} as it was for the plan.")));
            }
        }
        self.adopt(journal, unit, stage, call)
    }

    /// Copies the files that were built for this run's plan, before Terragrunt builds them again.
    pub(super) async fn keep_builds(&self, journal: &Journal) -> Result<(), Failure> {
        let Some(unit) = &self.unit else { return Ok(()) };
        let keep = async || {
            let files = match unit.repeats_builds() {
                true => self.examined_plan(journal).await?.built_files.clone(),
                false => BTreeSet::new(),
            };
            let root = unit.root.clone();
            blocking(move || builds::keep(&files, &root)).await.map_err(unwritable)
        };
        unit.kept_builds.get_or_try_init(keep).await.copied()
    }

    /// Tells Terragrunt how the engine's work has ended, and lets its hooks run.
    pub(super) async fn leave<T>(
        &self,
        journal: &Arc<Journal>,
        stage: Stage,
        outcome: Result<T, Failure>,
    ) -> Result<T, Failure> {
        let Some((unit, mut invocation)) =
            self.unit.as_ref().and_then(|it| Some((it, it.invocation.lock().take()?)))
        else {
            return outcome;
        };
        if stage == Stage::Plan && outcome.is_ok() {
            self.copy_plan_for_hooks(unit).map_err(unwritable)?;
        }
        let error = outcome.as_ref().err().map(|it| it.message.clone());
        if let Some(caller) = invocation.waiting.take() {
            caller.answer(&Answer { printed: String::new(), error }).await;
        }
        if stage == Stage::Init && self.plans() && outcome.is_ok() {
            *unit.invocation.lock() = Some(invocation);
            return outcome;
        }
        // The engine's failure stands, also if an `errors` block has Terragrunt ignore it.
        let hooks = self.follow(journal, unit, &mut invocation, stage, None).await;
        outcome.and_then(|value| hooks.map(|_| value))
    }

    fn plans(&self) -> bool {
        self.job.saved_plan.is_none() && self.job.session_marker.is_empty()
    }

    /// Runs a command that does not call the engine for the unit itself.
    async fn run_terragrunt(
        &self,
        journal: &Arc<Journal>,
        unit: &Unit,
        dir: &Path,
        arguments: &[&str],
    ) -> Result<(), Failure> {
        let mut invocation = self.invoke(unit, dir, arguments)?;
        self.follow(journal, unit, &mut invocation, Stage::Init, None).await.map(drop)
    }

    fn invoke(&self, unit: &Unit, dir: &Path, arguments: &[&str]) -> Result<Invocation, Failure> {
        let mut process = unit.terragrunt.process(dir, arguments);
        if self.job.workspace != "default" {
            process.env("TF_WORKSPACE", &self.job.workspace);
        }
        if unit.evaluation.get().is_some_and(|it| it.config.text("download_dir").is_some()) {
            process.env("TG_DOWNLOAD_DIR", unit.root.join(DOWNLOAD_DIR));
        }
        let started =
            self.directory.lock().and_then(|lock| Invocation::start(process, &unit.shim, lock));
        started.map_err(|error| {
            let message = format!("failed to start {}: {error}", unit.terragrunt.program.display());
            Failure::new(Stage::Init, Cause::NoEngine, message)
        })
    }

    /// Logs what Terragrunt says, and answers its other calls, until it calls the engine with
    /// `command` for the unit, or has succeeded.
    async fn follow(
        &self,
        journal: &Arc<Journal>,
        unit: &Unit,
        invocation: &mut Invocation,
        stage: Stage,
        command: Option<&str>,
    ) -> Result<Option<Call>, Failure> {
        let serve = async |mut caller: Caller| {
            let call = caller.read().await?;
            let answer = match (belongs_to(&call.directory, &unit.dir), call.command()) {
                (true, asked) if Some(asked) == command => return Some((call, caller)),
                // Terragrunt initialises at each command if it sees no provider.
                (true, "init") => Answer::default(),
                (true, "plan" | "apply" | "destroy") => {
                    Answer::failure("the runner runs each command once")
                }
                _ => self.answer_aside(journal, unit, &call).await,
            };
            caller.answer(&answer).await;
            None
        };
        let (mut calls, mut deadline) = (FuturesUnordered::new(), Instant::now() + STEP_LIMIT);
        let (mut is_cancelled, mut signals) = (false, [Signal::INT, Signal::KILL].into_iter());
        let ended = loop {
            tokio::select! {
                biased;
                () = journal.cancelled.cancelled(), if !is_cancelled => {
                    is_cancelled = true;
                    let grace = if command.is_some() { Duration::ZERO } else { CANCEL_LIMIT };
                    deadline = Instant::now() + grace;
                }
                () = sleep_until(deadline) => {
                    invocation.signal(signals.next().unwrap_or(Signal::KILL));
                    deadline = Instant::now() + CANCEL_LIMIT;
                }
                happening = invocation.next(&unit.shim) => match happening {
                    Happening::Line(line) => self.log_line(journal, invocation, &line),
                    Happening::Called(caller) => calls.push(serve(caller)),
                    Happening::Ended(ended) => break ended,
                },
                Some(served) = calls.next() => {
                    let Some((call, caller)) = served else { continue };
                    if is_cancelled {
                        return Err(Failure::cancelled(stage));
                    }
                    invocation.tail.clear();
                    invocation.waiting = Some(caller);
                    return Ok(Some(call));
                }
            }
        };
        match ended {
            Ok(status) if status.success() && !(is_cancelled && command.is_some()) => Ok(None),
            _ if is_cancelled => Err(Failure::cancelled(stage)),
            _ => {
                let said = Vec::from_iter(invocation.tail.drain(..)).join("\n");
                Err(Failure::retryable(stage, format!("Terragrunt has failed after:\n{said}")))
            }
        }
    }

    fn log_line(&self, journal: &Journal, invocation: &mut Invocation, line: &str) {
        if let Some(line) = invocation.filter.shown(line) {
            let line = shorten(&self.engine.redactor().redact(line), MAX_LOG_LINE_BYTES);
            journal.record(Kind::Log(line.clone()));
            invocation.remember(line);
        }
    }

    /// Makes `call` the engine's directory and environment.
    fn adopt(
        &self,
        journal: &Journal,
        unit: &Unit,
        stage: Stage,
        mut call: Call,
    ) -> Result<(), Failure> {
        let chosen = call.environment.get("TF_WORKSPACE").cloned();
        match chosen.filter(|_| self.job.workspace != "default") {
            Some(name) if name == self.job.workspace => {
                drop(call.environment.remove("TF_WORKSPACE"))
            }
            Some(name) => {
                let message =
                    format!("the unit chooses the workspace {name}; remove spec.workspace");
                return Err(Failure::new(Stage::Workspace, Cause::Invalid, message));
            }
            None => {}
        }
        let chosen = call.environment.get("TF_WORKSPACE");
        if stage != Stage::Init && chosen != unit.workspace().as_ref() {
            let message = "extra_arguments sets TF_WORKSPACE for some commands only; list init, plan, apply and destroy";
            return Err(Failure::new(Stage::Workspace, Cause::Invalid, message));
        }
        if let Some(name) =
            call.selected_workspace().filter(|it| stage != Stage::Init && *it != self.job.workspace)
        {
            let message = format!(
                "a hook selects the workspace {name}, after the state was checked; set spec.workspace to {name}"
            );
            return Err(Failure::new(Stage::Workspace, Cause::Invalid, message));
        }
        let files = unit.evaluation.get().into_iter().flat_map(|it| it.config.generated_files());
        match (stage, unit.generated.get()) {
            (Stage::Plan, _) => {
                let read = |name: &str| {
                    Some((call.directory.join(name), fs::read(call.directory.join(name)).ok()?))
                };
                unit.generated.get_or_init(|| files.filter_map(read).collect());
            }
            // This run has made the plan, so what Terragrunt has evaluated again is put back.
            (Stage::Apply, Some(generated)) => {
                let changed = generated
                    .iter()
                    .filter(|(file, text)| !fs::read(file).is_ok_and(|now| now == *text));
                changed
                    .into_iter()
                    .try_for_each(|(file, text)| replace(file, text))
                    .map_err(unwritable)?;
                call.environment.extend(
                    unit.inputs().into_iter().map(|(name, it)| (format!("TF_VAR_{name}"), it)),
                );
            }
            _ => {}
        }
        let directory = call.directory.clone();
        *unit.engine.call.lock() = Some(call);
        if stage == Stage::Init {
            self.directory.settle_in(&self.job, directory, journal)?;
        }
        let marked = self.directory.sensitive_variables()?;
        let values = unit.inputs().into_iter().filter(|(name, _)| marked.names.contains(name));
        let values = Vec::from_iter(values.flat_map(|(_, text)| {
            let parts = serde_json::from_str(&text).map(|it| nigari_tofu::redact::leaves(&it));
            parts.unwrap_or_default().into_iter().chain([text])
        }));
        let mut redactor = self.engine.redactor();
        redactor.learn(values);
        redactor.learn_marked(&self.job, self.directory.given_variables(), marked);
        Ok(())
    }

    /// A hook may read the plan where `extra_arguments` asks for it.
    fn copy_plan_for_hooks(&self, unit: &Unit) -> std::io::Result<()> {
        let call = unit.engine.call.lock();
        let wanted = call.iter().flat_map(|call| {
            let named = call.options().into_iter().filter(|(name, _)| *name == "out");
            named.filter_map(|(_, file)| Some(call.directory.join(file?)))
        });
        wanted.into_iter().try_for_each(|file| fs::copy(unit.root.join(PLAN_FILE), file).map(drop))
    }
}
