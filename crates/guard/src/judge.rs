//! Evaluates rules in a child process with resource limits. Both parent and child are here.
//!
//! The child reads one line with the layers, and then the plan if there is one. It prints one line
//! for each rule, so the first rule without a line is the one that reached a limit.

use std::{
    io::{self, BufRead, Read, Write},
    os::unix::process::ExitStatusExt,
    path::PathBuf,
    process::Stdio,
    time::Duration,
};

use nigari_api::guard::{Effect, Finding, Rule, origin};
use rustix::process::{Resource, Rlimit, Signal, setrlimit};
use serde_json::json;
use tokio::{io::AsyncWriteExt, process::Command, sync::Semaphore, time::timeout};

use crate::{
    Layer,
    actions::{self, Outline},
    rules::{Outcome, Subject},
};

/// The argument with which the program must call [`serve`].
pub const SUBCOMMAND: &str = "judge";
/// The largest JSON plan that can be judged.
pub const MAX_PLAN_BYTES: usize = 64 << 20;
const CPU_SECONDS: u64 = 10;
const MEMORY_BYTES: u64 = 384 << 20;
const WAIT_LIMIT: Duration = Duration::from_mins(2);
const MAX_PROCESSES: usize = 2;

/// Why evaluation failed. A retry may help.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The input is not a JSON plan.
    #[error("it is not a plan in JSON; make one with `tofu show -json PLANFILE`")]
    NotAPlan,
    /// The process could not be run.
    #[error("failed to evaluate the rules")]
    Process(#[source] io::Error),
}

/// Evaluates guards against plans.
pub struct Judge {
    program: PathBuf,
    permits: Semaphore,
}

impl Judge {
    /// `program` is the `nigari` binary.
    pub fn new(program: PathBuf) -> Self {
        Self { program, permits: Semaphore::new(MAX_PROCESSES) }
    }

    /// Compiles the rules without a plan, and returns a message for the first invalid one.
    pub async fn objection(&self, layers: &[Layer]) -> Result<Option<String>, Error> {
        let outcomes = self.ask(layers, &[]).await?;
        Ok(rules(layers).zip(outcomes).find_map(|((layer, rule), outcome)| {
            let (name, origin) = (&rule.name, origin(layer.policy.as_ref()));
            Some(format!("The rule {name} of {origin} cannot be used: {}", outcome.err()?))
        }))
    }

    /// The findings on `plan`, most severe first. A rule that cannot be evaluated denies the plan.
    pub async fn judge(&self, layers: &[Layer], plan: &[u8]) -> Result<Vec<Finding>, Error> {
        let outline: Outline = serde_json::from_slice(plan).map_err(|_| Error::NotAPlan)?;
        let mut findings =
            Vec::from_iter(layers.iter().filter_map(|it| actions::held(it, &outline)));
        for ((layer, rule), outcome) in rules(layers).zip(self.ask(layers, plan).await?) {
            findings.extend(outcome.unwrap_or_else(|why| {
                let message = format!("it cannot be evaluated: {why}");
                Some(layer.finding(&rule.name, Effect::Deny, &message, &[]))
            }));
        }
        findings.sort_by_key(|it| std::cmp::Reverse((it.effect, it.policy.is_some())));
        Ok(findings)
    }

    /// Runs the child process. If there are fewer outcomes than rules, the last is an error.
    async fn ask(&self, layers: &[Layer], plan: &[u8]) -> Result<Vec<Outcome>, Error> {
        let expected = rules(layers).count();
        if expected == 0 {
            return Ok(Vec::new());
        }
        let _permit = self.permits.acquire().await;
        let mut command = Command::new(&self.program);
        command.arg(SUBCOMMAND).env_clear().kill_on_drop(true);
        // A panic's message could quote the plan.
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().map_err(Error::Process)?;
        let input = child.stdin.take();
        let feed = async {
            if let Some(mut input) = input {
                // Ignore write errors: they show up as missing output lines.
                let _ = input.write_all(format!("{}\n", json!(layers)).as_bytes()).await;
                let _ = input.write_all(plan).await;
            }
        };
        let both = timeout(WAIT_LIMIT, async { tokio::join!(feed, child.wait_with_output()).1 });
        let output = both.await.map_err(io::Error::from).flatten().map_err(Error::Process)?;
        // These signals come from outside, not from a resource limit, so no rule is at fault.
        let from_outside = [Signal::KILL, Signal::TERM, Signal::INT].map(Signal::as_raw);
        if output.status.signal().is_some_and(|signal| from_outside.contains(&signal)) {
            let why = format!("their process was stopped ({})", output.status);
            return Err(Error::Process(io::Error::other(why)));
        }
        let lines = output.stdout.lines().map_while(Result::ok);
        let mut outcomes = Vec::from_iter(lines.map_while(|line| serde_json::from_str(&line).ok()));
        if outcomes.len() < expected {
            let mebibytes = MEMORY_BYTES >> 20;
            outcomes.push(Err(format!(
                "the rules need over {CPU_SECONDS}s of processor time or {mebibytes} MiB, or are nested too deeply"
            )));
        }
        Ok(outcomes)
    }
}

fn rules(layers: &[Layer]) -> impl Iterator<Item = (&Layer, &Rule)> {
    layers
        .iter()
        .flat_map(|layer| layer.guard.rules.iter().flatten().map(move |rule| (layer, rule)))
}

/// The child's entry point. Call it before starting any thread, whose stack would count as memory.
pub fn serve() -> io::Result<()> {
    let limit =
        |resource, most| setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) });
    limit(Resource::Core, 0)?;
    // The soft limit sends SIGXCPU, and the hard limit SIGKILL.
    setrlimit(
        Resource::Cpu,
        Rlimit { current: Some(CPU_SECONDS), maximum: Some(CPU_SECONDS + 1) },
    )?;
    // macOS refuses this limit.
    limit(Resource::Data, MEMORY_BYTES)
        .or_else(|error| cfg!(target_os = "macos").then_some(()).ok_or(error))?;

    let (mut input, mut line) = (io::stdin().lock(), String::new());
    input.read_line(&mut line)?;
    let layers: Vec<Layer> = serde_json::from_str(&line)?;
    let mut plan = Vec::new();
    input.read_to_end(&mut plan)?;
    // Spare capacity counts toward the limit.
    plan.shrink_to_fit();
    let asked = Vec::from_iter(rules(&layers).map(|(_, rule)| rule));
    let subject = Subject::new(&plan, &asked).map_err(io::Error::other)?;
    rules(&layers)
        .try_for_each(|(layer, rule)| writeln!(io::stdout(), "{}", json!(subject.ask(layer, rule))))
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::PermissionsExt};

    use super::*;

    #[tokio::test]
    async fn a_rule_is_blamed_for_a_resource_limit_but_not_for_an_external_kill() {
        let rules = json!({ "rules": [{ "name": "ours", "effect": "warn", "plan": "true", "message": "" }] });
        let layers = [Layer { guard: serde_json::from_value(rules).unwrap(), ..Layer::default() }];
        let dir = tempfile::tempdir().unwrap();
        let ended_by = async |signal: &str| {
            let program = dir.path().join(signal);
            fs::write(&program, format!("#!/bin/sh\nulimit -c 0\nkill -{signal} $$\n")).unwrap();
            fs::set_permissions(&program, fs::Permissions::from_mode(0o700)).unwrap();
            Judge::new(program).objection(&layers).await
        };
        assert!(ended_by("XCPU").await.unwrap().unwrap().contains("the rules need over 10s"));
        let Err(Error::Process(why)) = ended_by("KILL").await else { panic!("it has answered") };
        assert!(why.to_string().contains("SIGKILL"), "{why}");
    }
}
