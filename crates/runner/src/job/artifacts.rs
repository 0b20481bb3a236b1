//! What a run hands to the manager: its plan in each form, and its outputs.

use std::{collections::BTreeMap, sync::Arc};

use nigari_protocol::{Artifact, Failure, MAX_OUTPUTS_BYTES, MAX_PLAN_TEXT_BYTES, Output, Stage};
use nigari_source::Sensitive;
use nigari_tofu::{command::Command, marked::saved_variables, state::State};
use serde_json::value::RawValue;
use tokio::task::spawn_blocking;

use super::{
    files::unwritable, outside, plan_archive, plan_archive::PLAN_FILE, prepared::PreparedJob,
    secrets::ExaminedPlan,
};
use crate::{
    journal::Journal,
    masking::{
        diff,
        disclosure::Secrets,
        flow::{Flow, Origin},
        plan_text,
    },
};

impl PreparedJob {
    /// The module's secrets, analysed on first use. Call it only after `init`.
    pub(super) fn secrets(&self) -> Arc<Secrets> {
        let read = || {
            let (job, module) = (&self.job, self.directory.module());
            let marked = Sensitive::in_module(module).unwrap_or_default().names;
            let from_environment =
                job.secret_environment.iter().filter_map(|it| it.strip_prefix("TF_VAR_"));
            let mut inputs = self.unit.as_ref().map(|unit| unit.inputs()).unwrap_or_default();
            let redactor = self.engine.redactor();
            inputs.retain(|(_, value)| redactor.is_in_input(value));
            let secret = job.secret_variables.iter().chain(inputs.iter().map(|it| &it.0));
            let secret = secret.map(String::as_str).chain(from_environment);
            // The engine tracks variables marked `sensitive` itself, but not through a data source.
            let origins = (marked.iter().map(|it| (it.as_str(), Origin::Unknown)))
                .chain(secret.map(|it| (it, Origin::Secret)))
                .chain([("values", Origin::Unknown)]);
            let origins = origins.map(|(name, origin)| (name.to_owned(), origin)).collect();
            let plain =
                self.masking.plain_variables.iter().filter(|(name, _)| !marked.contains(*name));
            let plain = plain.flat_map(|(_, values)| values.clone()).collect();
            Arc::new(Secrets::new(
                job,
                Flow::of(module, &module.join(".terraform"), origins),
                plain,
            ))
        };
        self.masking.secrets.get_or_init(read).clone()
    }

    /// See [`Artifact::Outputs`].
    pub(super) async fn outputs(
        &self,
        journal: &Journal,
        state: &State,
    ) -> Result<Vec<u8>, Failure> {
        let printed = match state.has_outputs() {
            true => {
                self.engine
                    .capture(journal, Stage::Output, Command::Output, MAX_OUTPUTS_BYTES)
                    .await?
            }
            false => b"{}".to_vec(),
        };
        // The parser's own message could quote a value.
        let invalid = |_| Failure::retryable(Stage::Output, "the outputs are not valid JSON");
        let mut outputs: BTreeMap<String, Output> =
            serde_json::from_slice(&printed).map_err(invalid)?;
        let parse = |(name, it): (&String, &Output)| {
            Ok((name.clone(), serde_json::from_str(it.value.get())?))
        };
        let values =
            outputs.iter().map(parse).collect::<serde_json::Result<Vec<_>>>().map_err(invalid)?;
        let secrets = self.secrets();
        let plain = secrets.plain_outputs(&values, &self.engine.redactor());
        outputs.iter_mut().for_each(|(name, it)| it.plain = !it.sensitive && plain.contains(name));
        // A state leaves out an output that is null.
        for name in secrets.flow.outputs() {
            let null = Output {
                kind: RawValue::NULL,
                value: RawValue::NULL,
                sensitive: false,
                plain: true,
            };
            outputs.entry(name.clone()).or_insert(null);
        }
        serde_json::to_vec(&outputs).map_err(invalid)
    }

    /// The plan, as the artifact `form`.
    pub async fn plan_as(&self, journal: &Journal, form: Artifact) -> Result<Vec<u8>, Failure> {
        match form {
            Artifact::PlanFile => {
                tokio::fs::read(self.directory.root().join(PLAN_FILE)).await.map_err(unwritable)
            }
            Artifact::PlanJson => self.show(journal, true).await,
            Artifact::PlanDiff => Ok(self.examined_plan(journal).await?.diff.clone()),
            Artifact::PlanText => self.plan_text(journal).await.map(String::into_bytes),
            _ => self.plan_archive(journal).await,
        }
    }

    async fn show(&self, journal: &Journal, json: bool) -> Result<Vec<u8>, Failure> {
        let plan = self.directory.root().join(PLAN_FILE).display().to_string();
        self.engine
            .capture(journal, Stage::Plan, Command::Show { plan: &plan, json }, MAX_PLAN_TEXT_BYTES)
            .await
    }

    pub(super) async fn examined_plan(&self, journal: &Journal) -> Result<&ExaminedPlan, Failure> {
        let examine = async || {
            let (plan, secrets) = (self.show(journal, true).await?, self.secrets());
            let mut redactor = self.engine.redactor().clone();
            let (directory, since) = (self.directory.clone(), self.prepared_at);
            let search = self.unit.as_ref().and_then(|unit| unit.built_files(since));
            let examined = spawn_blocking(move || {
                let disclosure = secrets.in_plan(&plan, &mut redactor);
                let diff = diff::masked(&plan, &disclosure).ok()?;
                let outside_files = outside::named_in(&plan, directory.root(), since);
                let built_files = search.map(|search| search(&plan)).unwrap_or_default();
                let variables = saved_variables(&plan).ok()?;
                Some((
                    ExaminedPlan { disclosure, diff, outside_files, built_files, variables },
                    redactor,
                ))
            });
            let invalid = Failure::retryable(Stage::Plan, "the plan is not valid JSON");
            let (plan, redactor) = examined.await.ok().flatten().ok_or(invalid)?;
            *self.engine.redactor() = redactor;
            Ok(plan)
        };
        self.masking.plan.get_or_try_init(examine).await
    }

    pub(super) async fn plan_text(&self, journal: &Journal) -> Result<String, Failure> {
        let (plan, shown) = (self.examined_plan(journal).await?, self.show(journal, false).await?);
        let (mocks, hooks) = self.mocks_and_hooks();
        // An apply with more rights would run what planning has left in their place.
        let directory = self.directory.clone();
        let altered = match self.job.read_only {
            true => nigari_base::files::blocking(move || directory.given.altered(directory.root()))
                .await
                .map_err(unwritable)?,
            false => Vec::new(),
        };
        let list = |heading: &str, items: Vec<String>| match items.is_empty() {
            true => String::new(),
            false => {
                format!("{heading}\n  {}\n\n", items.join("\n  ").replace(['\r', '\u{1b}'], " "))
            }
        };
        Ok(list("This plan cannot be applied, since it was made from these mock outputs:", mocks)
            + &list("Applying this plan also runs these Terragrunt hooks:", hooks)
            + &list(
                "Planning has changed these files of the source, and the apply gets them so:",
                altered,
            )
            + &plan_text::masked(&String::from_utf8_lossy(&shown), &plan.disclosure))
    }

    /// The plan, its text and the files that planning wrote, as one archive.
    async fn plan_archive(&self, journal: &Journal) -> Result<Vec<u8>, Failure> {
        let text = self.plan_text(journal).await?;
        self.keep_first_state().map_err(unwritable)?;
        self.keep_builds(journal).await?;
        self.write_record(&self.examined_plan(journal).await?.variables)?;
        let (directory, files) =
            (self.directory.clone(), self.examined_plan(journal).await?.outside_files.clone());
        let pack = move || {
            outside::keep(&files, directory.root()).map_err(unwritable)?;
            plan_archive::pack(directory.root(), &directory.given, &text)
        };
        spawn_blocking(pack)
            .await
            .map_err(|error| Failure::retryable(Stage::Plan, error.to_string()))?
    }
}
