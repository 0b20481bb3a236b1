//! Terragrunt's command line and JSON.
//!
//! Terragrunt never starts the engine. It starts [`shim`], which hands its arguments, directory and
//! environment to the runner, and the runner starts the engine with them.

pub mod discovery;
pub mod rendered;
pub mod shim;

use std::{
    collections::HashMap,
    env,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::process;

use self::shim::Call;
use crate::{
    command::{Command, ProviderLocks},
    engine::{Engine, REMOVED_VARIABLES, Tofu},
};

/// The variable that names Terragrunt's program, if that is not on `PATH`.
pub const PROGRAM_VARIABLE: &str = "NIGARI_TERRAGRUNT";

const SWITCHED_ON: [&str; 12] = [
    "TG_NON_INTERACTIVE",
    "TG_NO_COLOR",
    "TG_NO_TIPS",
    "TG_TF_FORWARD_STDOUT",
    // A plan is applied once.
    "TG_NO_AUTO_RETRY",
    // These would put links to a cache outside the source into a stored plan.
    "TG_NO_CAS",
    "TG_NO_AUTO_PROVIDER_CACHE_DIR",
    // These would go round the shim.
    "TG_NO_ENGINE",
    "TG_NO_DEPENDENCY_FETCH_OUTPUT_FROM_STATE",
    // Releases before 1.0 create and change buckets by themselves.
    "TG_BACKEND_REQUIRE_BOOTSTRAP",
    "TG_DISABLE_BUCKET_UPDATE",
    "CHECKPOINT_DISABLE",
];
/// These would run other units, move files, create buckets, or log outputs.
const REMOVED: [&str; 14] = [
    "TG_ALL",
    "TG_GRAPH",
    "TG_CONFIG",
    "TG_WORKING_DIR",
    "TG_DOWNLOAD_DIR",
    "TG_NO_AUTO_INIT",
    "TG_SOURCE_UPDATE",
    "TG_PROVIDER_CACHE",
    "TG_BACKEND_BOOTSTRAP",
    "TG_DEPENDENCY_FETCH_OUTPUT_FROM_STATE",
    "TG_INPUTS_DEBUG",
    "TG_LOG_LEVEL",
    "TG_LOG_FORMAT",
    "TG_LOG_DISABLE",
];
/// What starts each of Terragrunt's own log lines.
const LOG_PREFIX: &str = "terragrunt: ";

/// Keeps what `run_cmd` prints out of one process's log: it is often a secret.
#[derive(Default)]
pub struct LogFilter {
    /// Whether the evaluation is over: a hook has started, or an error is being reported.
    is_open: bool,
}

impl LogFilter {
    /// The part of `line` that may be logged.
    pub fn shown<'a>(&mut self, line: &'a str) -> Option<&'a str> {
        // A program's output need not end with a line break.
        let Some(at) = line.find(LOG_PREFIX) else {
            return Some(line).filter(|it| self.is_open && !it.is_empty());
        };
        let (own, was_open) = (&line[at..], self.is_open);
        self.is_open |= ["error", "info Executing hook"]
            .iter()
            .any(|it| own[LOG_PREFIX.len()..].starts_with(it));
        Some(if was_open { line } else { own })
    }
}

/// The program, and what to add to this process's environment for it.
#[derive(Clone)]
pub struct Terragrunt {
    /// The program.
    pub program: PathBuf,
    /// The variables.
    pub environment: HashMap<String, String>,
}

impl Terragrunt {
    /// The process for `arguments` in `dir`, which neither prompts nor changes a backend.
    pub fn process(&self, dir: &Path, arguments: &[&str]) -> process::Command {
        let mut process = process::Command::new(&self.program);
        process.args(arguments).current_dir(dir).envs(&self.environment).env("PWD", dir);
        for name in REMOVED.into_iter().chain(REMOVED_VARIABLES) {
            process.env_remove(name);
        }
        process.envs(SWITCHED_ON.map(|name| (name, "true"))).env("GIT_TERMINAL_PROMPT", "0");
        // A dependency's lines start with its path, so that its hooks and errors open no `LogFilter`.
        let unit = "%prefix(path=relative,prefix='[',suffix='] ')";
        process
            .env("TG_LOG_CUSTOM_FORMAT", format!("{LOG_PREFIX}{unit}%level %msg(path=relative)"));
        process.kill_on_drop(true);
        process
    }

    /// The program that the environment names, or else the one on `PATH`.
    pub fn locate(environment: &HashMap<String, String>) -> Option<PathBuf> {
        let named = environment.get(PROGRAM_VARIABLE).map(Into::into);
        let named = named.or_else(|| env::var_os(PROGRAM_VARIABLE).map(Into::into));
        named.or_else(|| crate::engine::on_path("terragrunt"))
    }
}

/// Runs the engine where, and with what, Terragrunt last asked for it.
#[derive(Clone)]
pub struct AsCalled {
    /// What is used until the first call.
    pub tofu: Tofu,
    /// The latest call for the unit itself.
    pub call: Arc<Mutex<Option<Call>>>,
}

impl AsCalled {
    /// The engine in the directory and the environment of `call`.
    pub fn engine_for(&self, call: &Call) -> Tofu {
        let mut environment = call.environment.clone();
        // A provisioner that runs Terragrunt must not wait for the runner, which waits for it.
        environment.insert("TG_TF_PATH".to_owned(), self.tofu.program.display().to_string());
        if environment.get("TF_CLI_CONFIG_FILE").is_some_and(|file| !Path::new(file).exists()) {
            environment.remove("TF_CLI_CONFIG_FILE");
        }
        let workspace = environment.remove("TF_WORKSPACE");
        Tofu { directory: call.directory.clone(), environment, workspace, ..self.tofu.clone() }
    }
}

impl Engine for AsCalled {
    fn name(&self) -> String {
        self.tofu.name()
    }

    fn variable(&self, name: &str) -> Option<String> {
        let called = self.call.lock().as_ref().and_then(|it| it.environment.get(name).cloned());
        called.or_else(|| self.tofu.variable(name))
    }

    fn process(&self, command: &Command<'_>) -> process::Command {
        match &*self.call.lock() {
            Some(call) => self.engine_for(call).process_with(command, &options(call, command)),
            None => self.tofu.process(command),
        }
    }
}

/// Those of the call's options, from `extra_arguments` and `remote_state`, that `command` takes.
fn options(call: &Call, command: &Command<'_>) -> Vec<String> {
    let given = call.options();
    let keep = |test: &dyn Fn(&str) -> bool| {
        let kept = given.iter().filter(|(name, _)| test(name));
        Vec::from_iter(kept.map(|(name, value)| match value {
            Some(value) => format!("-{name}={value}"),
            None => format!("-{name}"),
        }))
    };
    let is_ours =
        |name: &str| ["input", "json", "out", "detailed-exitcode", "auto-approve"].contains(&name);
    match (*command, call.command()) {
        (Command::Init { locks: ProviderLocks::ReadOnly, .. }, "init") => {
            keep(&|name| !is_ours(name) && name != "upgrade")
        }
        (Command::Init { .. }, "init") => keep(&|name| !is_ours(name)),
        (Command::Plan { lock, .. }, "plan") => {
            keep(&|name| !is_ours(name) && (lock || name != "lock"))
        }
        // The plan has all that decides what is done.
        (Command::Apply { .. }, "apply" | "destroy") => {
            keep(&|name| ["parallelism", "lock", "lock-timeout"].contains(&name))
        }
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn taken(line: &str, command: Command<'_>) -> String {
        let arguments = line.split(' ').map(str::to_owned).collect();
        options(&Call { arguments, ..Call::default() }, &command).join(" ")
    }

    #[test]
    fn extra_arguments_reach_the_engine_unless_the_run_depends_on_its_own() {
        let plan = |lock| Command::Plan {
            out: "",
            destroy: false,
            lock,
            lock_wait_seconds: 0,
            targets: &[],
            replace: &[],
        };
        let given = "plan -var a=-1 -out x --lock=true -refresh=false -json";
        assert_eq!(taken(given, plan(true)), "-var=a=-1 -lock=true -refresh=false");
        assert_eq!(taken(given, plan(false)), "-var=a=-1 -refresh=false");
        assert_eq!(taken(given, Command::PullState), "");
        let apply = Command::Apply { plan: "", parallelism: 0, refresh: false };
        assert_eq!(taken("destroy -target=a -parallelism 2 b=1 /plan", apply), "-parallelism=2");
    }
}
