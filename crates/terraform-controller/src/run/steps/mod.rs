//! Running a run's steps, each in a lent runner that has no account.

mod execution;
mod results;

use nigari_api::{
    Reason,
    run::Trigger,
    steps::{Step, StepResult, When},
};
use nigari_base::{files::blocking, spool::Spool};
use nigari_kube_ext::problem::Problem;
use nigari_protocol::{Artifact, client::Client};
use nigari_tofu::{marked::without_credentials, redact::Redactor};
use serde_json::Value;

use self::execution::Ended;
use super::{
    conversation::Disconnect,
    masking::{planning_variables, secret_environment},
    task::Task,
};
use crate::model::{End, Obstacle};

/// What each step of one kind is given.
struct Materials {
    /// The plan's JSON, or the changes that earlier steps have made to the source.
    file: Spool,
    redactor: Redactor,
}

fn failure_of(record: &StepResult) -> End {
    let mut message = format!("{record}. `nigari logs` has its output");
    message.replace_range(..1, "T");
    End::Failed(Problem::transient(Reason::StepFailed, message))
}

impl Task<'_> {
    /// Returns their changes to the source, which are empty if there is no such step. `main` is the
    /// run's own runner.
    pub(super) async fn steps_before_init(&mut self, main: &Client) -> Result<Spool, End> {
        let steps = self.guards.steps(When::BeforeInit);
        // A stored plan has their changes in it.
        let plans = self.run.spec.plan.is_none() && self.run.spec.trigger != Trigger::BreakGlass;
        if self.changes.is_none() && plans && !steps.is_empty() {
            let mut materials = self.attempt(self.materials(Spool::default())).await?;
            for (policy, step) in steps {
                let (record, ended) = self.run_step(main, policy, &step, &materials).await;
                materials.file = ended
                    .filter(|_| record.failure.is_none())
                    .ok_or_else(|| failure_of(&record))?
                    .changes;
            }
            self.changes = Some(materials.file);
        }
        Ok(self.changes.clone().unwrap_or_default())
    }

    /// Returns each step's record and result. A step that has not ended by itself fails the run.
    pub(super) async fn steps_after_plan(
        &mut self,
        main: &Client,
        plan: &Spool,
    ) -> Result<Vec<(StepResult, Value)>, End> {
        let (steps, mut all) = (self.guards.steps(When::AfterPlan), Vec::new());
        if steps.is_empty() {
            return Ok(all);
        }
        let materials = self.attempt(self.materials(plan.clone())).await?;
        for (policy, step) in steps {
            let (record, ended) = self.run_step(main, policy, &step, &materials).await;
            let result = ended.ok_or_else(|| failure_of(&record))?.result;
            all.push((record, result));
        }
        Ok(all)
    }

    /// A step that an earlier manager has seen to its end does not run again.
    pub(super) async fn steps_after_apply(&mut self, main: &Client) -> Result<(), Disconnect> {
        if self.guards.digest.is_none() && self.run.spec.guard.is_some() {
            let unknown = Step {
                name: "unknown".to_owned(),
                when: When::AfterApply,
                command: Vec::new(),
                image: None,
                timeout: None,
                env: None,
            };
            let why = "the manager has restarted, and the run's guards are invalid or gone, so no step has run";
            self.note_step(results::record(
                None,
                &unknown,
                jiff::Timestamp::now(),
                Some(why.to_owned()),
            ))
            .await;
        }
        let mut steps = self.guards.steps(When::AfterApply);
        let done = self.handle.progress.borrow().steps.clone();
        steps.retain(|(policy, step)| {
            !done.iter().any(|it| (&it.policy, &it.name) == (policy, &step.name))
        });
        if steps.is_empty() {
            return Ok(());
        }
        if self.payload.is_none() {
            let _ = self.regain_inputs().await;
        }
        let materials = match main.fetch(&self.run_id(), Artifact::PlanJson).await {
            Err(error @ nigari_protocol::client::Error::Broken(_)) => return Err(error.into()),
            Err(error) => Err(Problem::of(Reason::StepFailed, "read the plan")(error)),
            Ok(plan) => self.materials(plan).await,
        };
        for (policy, step) in steps {
            match &materials {
                Ok(materials) => drop(self.run_step(main, policy, &step, materials).await),
                Err(problem) => {
                    let record = results::record(
                        policy,
                        &step,
                        jiff::Timestamp::now(),
                        Some(problem.message.clone()),
                    );
                    self.note_step(record).await;
                }
            }
        }
        Ok(())
    }

    /// `plan` is empty for `beforeInit` steps.
    async fn materials(&self, plan: Spool) -> Result<Materials, Problem> {
        let lost = "The manager has restarted, and the run's inputs have changed since";
        let job = &self.payload.as_ref().ok_or(Problem::transient(Reason::StepFailed, lost))?.job;
        let turn = self.turn();
        turn.take().await;
        let redactor = self.redactor(&plan).await?;
        if plan.size() == 0 {
            return Ok(Materials { file: plan, redactor });
        }
        let mut environment = secret_environment(&self.services.cluster, &self.object).await?;
        environment.extend(planning_variables(&self.services.cluster, &self.object).await?);
        let from_environment =
            environment.into_keys().filter_map(|it| it.strip_prefix("TF_VAR_").map(str::to_owned));
        let secret = Vec::from_iter(job.secret_variables.iter().cloned().chain(from_environment));
        // Only the runner knows which of a unit's inputs come from secrets.
        let is_unit = self.object.spec.terragrunt.is_some();
        // A part of `values` is named by its path.
        let is_secret =
            move |name: &str| is_unit || secret.iter().any(|it| it.split('.').next() == Some(name));
        let file =
            blocking(move || Spool::of(&without_credentials(&plan.read()?, is_secret)?)).await;
        let unreadable =
            |_| Problem::transient(Reason::StepFailed, "The plan's JSON cannot be read");
        Ok(Materials { file: file.map_err(unreadable)?, redactor })
    }

    /// Runs and records one step. Also returns what it has left, if its command has ended by itself.
    async fn run_step(
        &mut self,
        main: &Client,
        policy: Option<String>,
        step: &Step,
        materials: &Materials,
    ) -> (StepResult, Option<Ended>) {
        let (began, title) =
            (jiff::Timestamp::now(), nigari_api::steps::title(&step.name, policy.as_ref()));
        self.set_obstacle(Some(Obstacle::Delay(format!("Running {title}"))));
        self.log(&format!("Running {title}."));
        let mut redactor = materials.redactor.clone();
        let ended =
            self.execute(main, policy.is_some(), step, &materials.file, &mut redactor).await;
        let failure = ended.as_ref().map_or_else(|why| Some(why.clone()), |it| it.failure.clone());
        let mut record =
            results::record(policy, step, began, failure.map(|it| redactor.redact(&it)));
        if let Ok(ended) = &ended {
            results::summarise(&mut record, &ended.result, &redactor);
        }
        self.set_obstacle(None);
        self.note_step(record.clone()).await;
        (record, ended.ok())
    }

    async fn note_step(&mut self, record: StepResult) {
        self.log(&format!("Done: {record}."));
        let steps = &mut self.record.review.get_or_insert_default().steps;
        steps.retain(|it| !it.is_of_same_step(&record));
        steps.push(record);
        let steps = steps.clone();
        self.publish(|progress| progress.steps = steps);
        self.save_news().await;
    }
}
