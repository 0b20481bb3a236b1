//! Runs the checks that `decide` chooses: webhooks and guards on a plan, and health checks.

mod egress;
mod health;
mod webhooks;

use nigari_protocol::{Artifact, client::Client};

use super::{conversation::Disconnect, masking::secret_environment, task::Task};
use crate::{
    decide::PlanChecks,
    model::{End, Verdict},
};

impl Task<'_> {
    /// Checks the run's plan with the webhooks, and then with the guards.
    pub(super) async fn check_plan(
        &self,
        client: &Client,
        checks: PlanChecks,
    ) -> Result<Verdict, Disconnect> {
        if checks == PlanChecks::default() {
            return Ok(Verdict::default());
        }
        let plan = client.fetch(&self.run_id(), Artifact::PlanJson).await?;
        let environment = secret_environment(&self.services.cluster, &self.object).await;
        let mut redactor = self.redactor.clone();
        redactor.learn(environment.map_err(|it| Disconnect::Retry(it.message))?.into_values());
        let checked = async {
            if checks.webhooks {
                webhooks::consult(&self.services.settings, &self.object, &plan, &redactor).await?;
            }
            match checks.guards {
                true => self.services.guards.judge(&self.guards, &plan, &redactor).await,
                false => Ok(Verdict::default()),
            }
        };
        let verdict = self.unless_cancelled(checked).await.map_err(Disconnect::End)?;
        verdict.map_err(|problem| Disconnect::End(End::Failed(problem)))
    }

    pub(super) async fn check_health(&self) {
        let outputs = self.handle.outputs.get().map_or(&b"{}"[..], Vec::as_slice);
        let checks = health::check(&self.services.settings, &self.object, outputs);
        let checked = self.unless_cancelled(checks).await;
        self.publish(|progress| progress.health = checked.ok());
    }
}
