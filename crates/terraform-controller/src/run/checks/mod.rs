//! Runs the checks that `decide` chooses: webhooks and guards on a plan, and health checks.

mod health;
mod webhooks;

use std::time::Duration;

use nigari_api::Reason;
use nigari_base::{errors::error_chain, spool::Spool};
use nigari_kube_ext::{key::Key, problem::Problem};
use nigari_protocol::{Artifact, client::Client};
use reqwest::ClientBuilder;
use url::Url;

use super::{conversation::Disconnect, task::Task};
use crate::{
    decide::PlanChecks,
    heavy::Turn,
    model::{End, Verdict},
    settings::Settings,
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
        let checked = async {
            if checks.webhooks {
                self.consult_webhooks(&plan).await?;
            }
            match checks.guards {
                true => self.judge(&plan).await,
                false => Ok(Verdict::default()),
            }
        };
        let verdict = self.unless_cancelled(checked).await.map_err(Disconnect::End)?;
        verdict.map_err(|problem| Disconnect::End(End::Failed(problem)))
    }

    async fn judge(&self, plan: &Spool) -> Result<Verdict, Problem> {
        let turn = self.turn();
        turn.take().await;
        let json =
            plan.read().map_err(Problem::of(Reason::GuardFailed, "read a temporary file"))?;
        self.services.guards.judge(&self.guards, &json, self.redactor(plan)).await
    }

    pub(super) async fn check_health(&self) {
        let outputs = self.handle.artifacts.lock().get(&Artifact::Outputs).cloned();
        let checks = self.run_health_checks(outputs.and_then(Result::ok));
        let checked = self.unless_cancelled(checks).await;
        self.publish(|progress| progress.health = checked.ok());
    }

    fn turn(&self) -> Turn {
        self.services.heavy.turn(&Key::of(&self.run).namespace)
    }
}

/// A client for one call of `url`, if the egress rule allows it.
async fn client_for(
    settings: &Settings,
    url: &Url,
    limit: Duration,
    adjust: impl Fn(ClientBuilder) -> ClientBuilder,
) -> Result<reqwest::Client, String> {
    let egress = settings.egress();
    let route = egress.route(url).await.map_err(|refusal| refusal.to_string())?;
    egress.client(route, |builder| adjust(builder).timeout(limit)).map_err(complaint)
}

fn complaint(error: reqwest::Error) -> String {
    error_chain(&error.without_url())
}
