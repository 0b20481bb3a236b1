//! Runs the checks that `decide` chooses: webhooks, steps and guards on a plan, and health checks.

mod health;
mod reviewed;
mod webhooks;

use std::time::Duration;

use nigari_api::{Reason, review::MAX_AUTHORS, steps::When};
use nigari_base::{errors::error_chain, spool::Spool, text::shorten};
use nigari_kube_ext::{key::Key, problem::Problem};
use nigari_protocol::{Artifact, Gate, client::Client};
use reqwest::ClientBuilder;
use url::Url;

use super::{conversation::Disconnect, task::Task};
use crate::{
    decide::PlanChecks,
    heavy::Turn,
    model::{End, Verdict, step_finding, unit_findings},
    settings::Settings,
};

const MAX_ADDRESS_BYTES: usize = 256;

impl Task<'_> {
    /// Checks the run's plan with the webhooks, then with the steps, and then with the guards.
    pub(super) async fn check_plan(
        &mut self,
        client: &Client,
        checks: PlanChecks,
        gate: &Gate,
    ) -> Result<Verdict, Disconnect> {
        let mut verdict = Verdict::default();
        if checks != PlanChecks::default() {
            let plan = client.fetch(&self.run_id(), Artifact::PlanJson).await?;
            if checks.webhooks {
                self.attempt(self.consult_webhooks(&plan)).await.map_err(Disconnect::End)?;
            }
            if checks.guards {
                if let Some(earlier) = self.pending_verdict(gate) {
                    return Ok(earlier);
                }
                verdict = self.judge(client, &plan).await.map_err(Disconnect::End)?;
            }
        }
        verdict.findings.extend(unit_findings(gate));
        if gate.changes.is_some() && self.run.spec.plan.is_none() {
            self.compare_with_reviewed(client, &mut verdict).await?;
        }
        Ok(verdict)
    }

    /// The run ends if `work` fails, or is cancelled meanwhile.
    pub(super) async fn attempt<T>(
        &self,
        work: impl Future<Output = Result<T, Problem>>,
    ) -> Result<T, End> {
        self.unless_cancelled(work).await?.map_err(End::Failed)
    }

    /// The pending plan's verdict, if that plan stays, and steps would have to run for a new one.
    fn pending_verdict(&self, gate: &Gate) -> Option<Verdict> {
        let saved = self.object.status.as_ref()?.plan.saved.as_ref()?;
        let of_unit = saved.findings.iter().filter(|it| it.by.as_deref() == Some("Terragrunt"));
        let is_same = (&saved.shape, &saved.engine, &saved.guard)
            == (&gate.shape(), &gate.engine, &self.guards.digest)
            && gate.state.as_ref().is_some_and(|it| it.serial == saved.state.serial)
            && of_unit.eq(&unit_findings(gate));
        let verdict = || Verdict {
            guard: saved.guard.clone(),
            findings: saved.findings.clone(),
            authors: None,
            outline: None,
            is_reused: true,
        };
        (is_same && !self.guards.steps(When::AfterPlan).is_empty()).then(verdict)
    }

    async fn judge(&mut self, client: &Client, plan: &Spool) -> Result<Verdict, End> {
        // Such a plan is only reported as drift. Its verdict names no guard, so that it cannot stand
        // if `approvePlan` changes meanwhile.
        if self.object.spec.approve_plan.as_deref() == Some("disable")
            && self.object.spec.pull_request_commit().is_none()
        {
            return Ok(Verdict::default());
        }
        let (mut guards, mut denials) = (self.guards.clone(), Vec::new());
        for (record, result) in self.steps_after_plan(client, plan).await? {
            denials.extend(step_finding(&record));
            let layer = guards.layers.iter_mut().find(|it| it.policy == record.policy);
            layer
                .into_iter()
                .for_each(|it| drop(it.results.insert(record.name.clone(), result.clone())));
        }
        let authors = self.attempt(self.authors()).await?;
        let judged = self.attempt(async {
            let turn = self.turn();
            turn.take().await;
            let json =
                plan.read().map_err(Problem::of(Reason::GuardFailed, "read a temporary file"))?;
            self.services.guards.judge(&guards, &json, self.redactor(plan)).await
        });
        let verdict = judged.await?;
        Ok(Verdict { authors, findings: [denials, verdict.findings].concat(), ..verdict })
    }

    /// `None` if no guard asks, or the source has no history.
    async fn authors(&self) -> Result<Option<Vec<String>>, Problem> {
        if !self.guards.needs_authors() || self.object.spec.pull_request_commit().is_some() {
            return Ok(None);
        }
        let lost = || {
            Problem::transient(
                Reason::GuardFailed,
                "The manager has restarted, so the plan is made again",
            )
        };
        let Some(origin) = &self.payload.as_ref().ok_or_else(lost)?.history else {
            return Ok(None);
        };
        let status = self.object.status.as_ref();
        let base = status
            .and_then(|it| it.settled_revision.as_deref().or(it.last_applied_revision.as_deref()));
        let (namespace, revision) = (Key::of(&self.run).namespace, &self.run.spec.revision);
        let found = self.services.sources.authors(&namespace, origin, revision, base).await;
        let found = found.map_err(Problem::of(Reason::GuardFailed, "find the plan's authors"))?;
        Ok(found
            .filter(|all| all.len() <= MAX_AUTHORS)
            .map(|all| all.iter().map(|it| shorten(it, MAX_ADDRESS_BYTES)).collect()))
    }

    pub(super) async fn check_health(&self) {
        let outputs = self.handle.artifacts.lock().get(&Artifact::Outputs).cloned();
        let checks = self.run_health_checks(outputs.and_then(Result::ok));
        let checked = self.unless_cancelled(checks).await;
        self.publish(|progress| progress.health = checked.ok());
    }

    pub(super) fn turn(&self) -> Turn {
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
