//! Simulated runners and cloud. There is no state lock, so only `decide` keeps runs apart.

use std::collections::HashSet;

use fastrand::Rng;
use nigari_api::{Reason, run::RunSpec, terraform::SavedPlan};
use nigari_kube_ext::problem::Problem;
use nigari_protocol::{Cause, Changes, Failure, Finished, Gate, StateIdentity};

use crate::model::{End, Progress};

#[derive(Default)]
pub(super) struct Cloud {
    pub is_automatic: bool,
    /// The plans that someone has read and approved, each known by its digest.
    pub approved: HashSet<String>,
    applied: HashSet<String>,
    /// The fingerprint of the inputs that it matches.
    matches: Option<String>,
    serial: i64,
    runners: Vec<Runner>,
    violations: Vec<String>,
}

struct Runner {
    fingerprint: String,
    plan: String,
    /// The serial of the state that the plan is based on.
    serial: Option<i64>,
    stage: Stage,
    may_proceed: bool,
    is_cancelled: bool,
}

#[derive(PartialEq)]
enum Stage {
    Planning,
    AtGate(Box<Gate>),
    Applying,
    Finished(Box<Finished>),
    Gone,
}

fn failed(cause: Cause) -> Stage {
    let failure = Failure { cause: cause.into(), ..Failure::default() };
    Stage::Finished(Box::new(Finished { failure: Some(failure), ..Finished::default() }))
}

impl Cloud {
    pub fn new(is_automatic: bool) -> Self {
        Self { is_automatic, ..Self::default() }
    }

    pub fn drift(&mut self) {
        self.matches = None;
    }

    pub fn launch(&mut self, spec: &RunSpec, saved: Option<SavedPlan>) -> usize {
        if self.runners.iter().any(|runner| runner.stage == Stage::Applying) {
            self.violations.push("a run began during another's apply".to_owned());
        }
        let id = self.runners.len();
        self.runners.push(Runner {
            fingerprint: saved
                .as_ref()
                .map_or(&spec.fingerprint, |saved| &saved.fingerprint)
                .clone(),
            serial: saved.as_ref().map(|saved| saved.state.serial),
            plan: saved.map_or(format!("plan {id}"), |saved| saved.digest),
            stage: Stage::Planning,
            may_proceed: false,
            is_cancelled: false,
        });
        id
    }

    pub fn connect_and_watch(&mut self, id: usize, progress: &mut Progress) {
        let runner = &mut self.runners[id];
        progress.instance = Some(id.to_string());
        runner.is_cancelled |= progress.cancelling;
        runner.may_proceed |= progress.approved_for == progress.instance;
        match &runner.stage {
            Stage::AtGate(gate) => progress.gate = Some((**gate).clone()),
            Stage::Finished(finished) => progress.end = Some(End::Finished(*finished.clone())),
            Stage::Gone => {
                progress.end = Some(End::Failed(Problem::transient(Reason::RunnerLost, "gone")))
            }
            Stage::Planning | Stage::Applying => {}
        }
    }

    /// An apply would go on for a while, so it is left as it is.
    pub fn release(&mut self, id: usize) {
        if self.runners[id].stage != Stage::Applying {
            self.runners[id].stage = Stage::Gone;
        }
    }

    /// A killed apply has written no state, so its plan would apply again.
    pub fn kill_a_runner(&mut self, chance: &mut Rng) {
        if let Some(id) = self.any_runner(chance) {
            self.runners[id].stage = Stage::Gone;
        }
    }

    fn any_runner(&self, chance: &mut Rng) -> Option<usize> {
        chance.choice(Vec::from_iter(
            (0..self.runners.len()).filter(|id| self.runners[*id].stage != Stage::Gone),
        ))
    }

    /// One runner takes one step.
    pub fn work(&mut self, chance: &mut Rng) {
        let Some(id) = self.any_runner(chance) else { return };
        let state = |serial| Some(StateIdentity { serial, ..StateIdentity::default() });
        let succeeded = |applied, serial| {
            Stage::Finished(Box::new(Finished {
                applied,
                state: state(serial),
                ..Finished::default()
            }))
        };
        let runner = &mut self.runners[id];
        runner.stage = match &runner.stage {
            Stage::Finished(_) | Stage::Gone => return,
            _ if runner.is_cancelled => failed(Cause::Cancelled),
            Stage::Applying => {
                (self.matches, self.serial) = (Some(runner.fingerprint.clone()), self.serial + 1);
                succeeded(true, self.serial)
            }
            Stage::AtGate(_) if !runner.may_proceed => return,
            _ if runner.serial.is_some_and(|serial| serial != self.serial) => {
                failed(Cause::StalePlan)
            }
            Stage::Planning
                if runner.serial.is_none()
                    && self.matches.as_ref() == Some(&runner.fingerprint) =>
            {
                succeeded(false, self.serial)
            }
            Stage::Planning => {
                runner.serial = Some(self.serial);
                let changes = Changes {
                    examples: vec![runner.plan.clone()],
                    shape: runner.fingerprint.clone().into(),
                    ..Changes::default()
                };
                Stage::AtGate(Box::new(Gate {
                    state: state(self.serial),
                    changes: Some(changes),
                    ..Gate::default()
                }))
            }
            Stage::AtGate(_) => {
                if !self.is_automatic && !self.approved.contains(&runner.plan) {
                    self.violations.push(format!("{} was applied without approval", runner.plan));
                }
                if !self.applied.insert(runner.plan.clone()) {
                    self.violations.push(format!("{} was applied twice", runner.plan));
                }
                Stage::Applying
            }
        };
        if self.runners.iter().filter(|runner| runner.stage == Stage::Applying).count() > 1 {
            self.violations.push("two applies ran at once".to_owned());
        }
    }

    pub fn is_at_rest_with(&self, fingerprint: &str) -> bool {
        self.matches.as_deref() == Some(fingerprint)
            && self.runners.iter().all(|runner| runner.stage == Stage::Gone)
    }

    /// The number of applies, or the invariants that were violated.
    pub fn verdict(&self) -> Result<usize, String> {
        if self.violations.is_empty() {
            Ok(self.applied.len())
        } else {
            Err(self.violations.join("; "))
        }
    }
}
