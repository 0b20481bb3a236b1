//! What is learnt of a unit before the engine runs: whether it may run, its hooks and its mocks.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
    sync::Arc,
};

use nigari_base::{errors::error_chain, files::blocking};
use nigari_protocol::{Cause, Failure, Stage, event::Kind};
use nigari_source::unit::{OutputUse, STACK_FILE, UnitTrace, is_unit, stack_of, units_of_stack};
use nigari_tofu::terragrunt::{
    discovery::{discover, joined},
    rendered::{Outputs, Rendered, mocked_by},
    shim::belongs_to,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Unit;
use crate::{
    job::{
        extras::map_into_module,
        files::{RUN_DIR, replace, unwritable},
        prepared::PreparedJob,
    },
    journal::Journal,
    masking::disclosure::trace,
};

const RECORD_FILE: &str = "terragrunt.json";
const RECORD_VERSION: u32 = 1;

pub(super) struct Evaluation {
    pub config: Rendered,
    /// See [`nigari_protocol::Gate::mocks`].
    pub mocks: Vec<String>,
    /// See [`nigari_protocol::Gate::hooks`].
    pub hooks: Vec<String>,
    /// Whether programs run before the apply, and all of them have run before the plan too.
    pub repeats_builds: bool,
}

/// What a stored plan was made from.
#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    /// The inputs that the plan holds.
    variables: Vec<String>,
    /// A keyed hash of each of [`Rendered::parts`].
    parts: BTreeMap<String, String>,
}

fn invalid(message: impl Into<String>) -> Failure {
    Failure::new(Stage::Init, Cause::Invalid, message)
}

impl PreparedJob {
    /// The units below the job's module, as JSON.
    pub(in crate::job) async fn discover_units(
        &self,
        journal: &Journal,
        unit: &Unit,
    ) -> Result<Vec<u8>, Failure> {
        let found = discover(&unit.terragrunt, &unit.root, &self.job.module);
        let found = journal
            .cancelled
            .run_until_cancelled(found)
            .await
            .ok_or(Failure::cancelled(Stage::Init))?;
        let units = found
            .map_err(|why| Failure::retryable(Stage::Init, self.engine.redactor().redact(&why)))?;
        serde_json::to_vec(&units).map_err(|error| unwritable(error.into()))
    }

    /// Evaluates the unit, and refuses a stored plan that it no longer fits. Returns false if the
    /// unit is excluded.
    pub(in crate::job) async fn evaluate(
        &self,
        journal: &Arc<Journal>,
        unit: &Unit,
    ) -> Result<bool, Failure> {
        let (job, command) = (&self.job, self.applying_command());
        let config = match unit.settings.excluded {
            true => None,
            false => Some(self.render(journal, unit).await?).filter(|it| !it.is_excluded(command)),
        };
        let config = match config {
            Some(config) => config,
            None if job.saved_plan.is_some() => {
                return Err(stale("the unit is excluded now".to_owned()));
            }
            None if job.destroy => {
                return Err(invalid(
                    "an exclude block keeps the unit from being destroyed; remove that block",
                ));
            }
            None => return Ok(false),
        };
        if job.destroy && config.prevents_destroy() {
            return Err(invalid("the unit has prevent_destroy = true; remove that to destroy it"));
        }
        if let Some(block) = config.arguments_without_plan(command) {
            return Err(invalid(format!(
                "extra_arguments {block:?} gives variables or targets to {command} alone, and what \
                 is applied is a plan; add \"plan\" to its commands"
            )));
        }
        self.check_engine(journal, &config)?;
        if job.saved_plan.is_some() {
            self.check_record(&config)?;
        }
        let written = unit.written(Path::new(&job.module)).await?;
        if let Some(hook) = &written.hooks.repeated {
            return Err(invalid(format!(
                "a file has two blocks {hook}, of which Terragrunt shows only one; rename one"
            )));
        }
        let (mocks, hooks) =
            (unit.mocks_in(&config, &written.outputs), config.hooks(command, &written.hooks));
        let repeats_builds =
            written.runs_programs() && !config.prepares_only_for(command, &written.hooks);
        unit.evaluation.get_or_init(|| Evaluation { config, mocks, hooks, repeats_builds });
        Ok(true)
    }

    async fn render(&self, journal: &Arc<Journal>, unit: &Unit) -> Result<Rendered, Failure> {
        // A stored plan brings the units that were generated for it.
        if self.job.saved_plan.is_none() {
            let paths = unit.settings.parents.iter().map(|it| &it.path).chain([&self.job.module]);
            for stack in
                BTreeSet::from_iter(paths.filter_map(|it| stack_of(&unit.root, it.as_ref())))
            {
                self.run_terragrunt(journal, unit, &unit.root.join(stack), &["stack", "generate"])
                    .await?;
            }
        }
        if !is_unit(&unit.dir) {
            return Err(invalid(format!(
                "its stack generates no unit at {}; correct spec.path",
                self.job.module
            )));
        }
        map_into_module(&self.job, &unit.dir)?;
        let file = unit.shim.dir().join("rendered.json");
        let arguments = ["render", "--json", "--write", "--out", &file.to_string_lossy()];
        self.run_terragrunt(journal, unit, &unit.dir, &arguments).await.map_err(|mut failure| {
            if unit.parents.all().iter().any(|(_, outputs)| outputs.is_empty()) {
                failure.message += "\nA dependency has no outputs yet. Apply it first, and name its object in spec.dependsOn.";
            }
            failure
        })?;
        let text = fs::read(&file).and_then(|text| fs::remove_file(&file).map(|()| text));
        let config = text.ok().and_then(|text| serde_json::from_slice(&text).ok());
        config
            .map(Rendered)
            .ok_or(invalid("Terragrunt has rendered nothing; use release 1.0 or later"))
    }

    /// `terraform_binary` loses to the shim, which must not change the engine in silence.
    fn check_engine(&self, journal: &Journal, config: &Rendered) -> Result<(), Failure> {
        let own = self.engine.name();
        let Some(asked) =
            config.text("terraform_binary").filter(|it| !Path::new(it).ends_with(&own))
        else {
            return Ok(());
        };
        let message = format!("the unit's terraform_binary is {asked}, and the runner runs {own}");
        if self.job.engine.is_none() {
            return Err(invalid(format!("{message}; choose the engine in spec.engine")));
        }
        journal.record(Kind::Log(format!("warning: {message}, as spec.engine says")));
        Ok(())
    }

    fn hashes(&self, config: &Rendered, variables: &[String]) -> BTreeMap<String, String> {
        let parts = config.parts(variables).into_iter();
        parts.map(|(name, value)| (name, trace(&self.job.trace_key, &value.to_string()))).collect()
    }

    /// Stores with the plan what it was made from. `variables` are those that it holds.
    pub(in crate::job) fn write_record(&self, variables: &[String]) -> Result<(), Failure> {
        let Some(evaluation) = self.unit.as_ref().and_then(|it| it.evaluation.get()) else {
            return Ok(());
        };
        let parts = self.hashes(&evaluation.config, variables);
        let record = Record { version: RECORD_VERSION, variables: variables.to_vec(), parts };
        let text = serde_json::to_vec(&record).map_err(|error| unwritable(error.into()))?;
        replace(&self.directory.root().join(RUN_DIR).join(RECORD_FILE), &text).map_err(unwritable)
    }

    fn check_record(&self, config: &Rendered) -> Result<(), Failure> {
        let text =
            fs::read(self.directory.root().join(RUN_DIR).join(RECORD_FILE)).unwrap_or_default();
        let record =
            serde_json::from_slice::<Record>(&text).ok().filter(|it| it.version == RECORD_VERSION);
        let record = record.ok_or(stale("another release of Nigari made the plan".to_owned()))?;
        let now = self.hashes(config, &record.variables);
        let names = BTreeSet::from_iter(now.keys().chain(record.parts.keys()).map(String::as_str));
        let moved =
            Vec::from_iter(names.into_iter().filter(|it| now.get(*it) != record.parts.get(*it)));
        match moved.is_empty() {
            true => Ok(()),
            false => Err(stale(format!(
                "Terragrunt now gives another value for {}. What differs at each evaluation, as \
                 timestamp() does, belongs in the module",
                moved.join(", and ")
            ))),
        }
    }
}

fn stale(message: String) -> Failure {
    Failure::new(Stage::Init, Cause::StalePlan, message)
}

impl Unit {
    /// A generated unit is on disk by now, which shows more than its stack does.
    async fn written(&self, path: &Path) -> Result<UnitTrace, Failure> {
        let (root, path) = (self.root.clone(), path.to_owned());
        let found =
            blocking(move || Ok(UnitTrace::of_written(&root, &path))).await.map_err(unwritable)?;
        found.map_err(|error| Failure::retryable(Stage::Init, error_chain(&error)))
    }

    fn mocks_in(&self, config: &Rendered, used: &OutputUse) -> Vec<String> {
        let own = config.mocks(used, |path| self.real_outputs(&joined(&self.dir, path.as_ref())));
        let asked = self.parents.all();
        let read = used.read_mocks.iter().flat_map(|mock| {
            let unit = mock.unit.as_ref().map(|it| self.root.join(it));
            let candidates = match unit {
                Some(unit) if mock.is_certain => vec![self.real_outputs(&unit)],
                // Terragrunt has asked for the outputs of each dependency that it has read.
                unit => {
                    let may_be_it =
                        |place: &Path| unit.as_ref().is_none_or(|it| belongs_to(place, it));
                    asked.iter().filter(|it| may_be_it(&it.0)).map(|it| it.1.clone()).collect()
                }
            };
            mocked_by(mock, &candidates, used)
        });
        Vec::from_iter(BTreeSet::from_iter(own.into_iter().chain(read)))
    }

    /// A stack's outputs are those of its units, by their names.
    fn real_outputs(&self, dependency: &Path) -> Outputs {
        if is_unit(dependency) {
            return self.parents.outputs_of(dependency);
        }
        let stack = if dependency.ends_with(STACK_FILE) {
            dependency.parent().unwrap_or(dependency)
        } else {
            dependency
        };
        let units = units_of_stack(stack)
            .into_iter()
            .map(|(name, dir)| (name, self.parents.outputs_of(&dir)));
        let values = |outputs: Outputs| {
            Value::from_iter(outputs.into_iter().map(|(key, mut it)| (key, it["value"].take())))
        };
        units
            .filter(|(_, outputs)| !outputs.is_empty())
            .map(|(name, it)| (name, json!({ "value": values(it) })))
            .collect()
    }
}
