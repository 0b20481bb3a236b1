//! One connection to a runner: hand the run over if it lacks it, then watch and deliver orders.

use std::{net::SocketAddr, sync::PoisonError, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use nigari_api::run::{Phase, Trigger};
use nigari_operator::process::when;
use nigari_runner::{
    PROTOCOL_VERSION,
    client::{self, Client},
    error_chain,
    protocol::{Artifact, Cause, Event, Stage, Wanted, event::Kind},
};
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    End, health, job,
    masking::secret_environment,
    task::{Task, failed, lost},
    webhooks,
};
use crate::{context::Key, guards::Verdict};

const MAX_SUPPLIES: usize = 64;
const SUPPLY_TRIES: usize = 5;
const SUPPLY_RETRY: Duration = Duration::from_secs(1);

/// How a conversation breaks off.
#[expect(clippy::large_enum_variant, reason = "made once for each connection")]
pub(super) enum Break {
    /// The run is over.
    End(End),
    /// Dial again.
    Retry(String),
}

impl From<client::Error> for Break {
    fn from(error: client::Error) -> Self {
        match error {
            client::Error::Connect { .. } | client::Error::Broken(_) => {
                Self::Retry(error_chain(&error))
            }
            _ => Self::End(failed(format!("Cannot go on with the run: {}", error_chain(&error)))),
        }
    }
}

impl Task<'_> {
    /// Returns how the run ended, or why the connection did.
    pub(super) async fn converse(
        &mut self,
        address: SocketAddr,
        name: &str,
    ) -> Result<End, String> {
        let tls = self.context.trust.client_config().map_err(|error| error_chain(&error))?;
        let conversation = async {
            let client = Client::connect(address, name, tls).await?;
            self.introduce(&client).await?;
            self.watch(&client).await
        };
        match conversation.await {
            Ok(end) | Err(Break::End(end)) => Ok(end),
            Err(Break::Retry(why)) => Err(why),
        }
    }

    fn run_id(&self) -> String {
        self.run.uid().unwrap_or_default()
    }

    async fn introduce(&mut self, client: &Client) -> Result<(), Break> {
        let runner = client.describe().await?;
        if runner.protocol > PROTOCOL_VERSION {
            let message = format!(
                "The runner speaks protocol {}, which is newer than this manager's",
                runner.protocol
            );
            return Err(Break::End(failed(message)));
        }
        if let Some(record) = &mut self.record.runner
            && *record.instance.get_or_insert_with(|| runner.instance.clone()) != runner.instance
        {
            return Err(Break::End(lost("another process answers in its place".to_owned())));
        }
        *self.desk.connection() = Some((client.clone(), self.run_id()));

        if runner.run_id != self.run_id() {
            // Written first, so that no other manager hands this run to a second process.
            self.save().await.map_err(|problem| match problem.permanent {
                true => Break::End(End::NotStarted),
                false => Break::Retry(problem.message),
            })?;
            if self.record.runner.as_ref().and_then(|it| it.instance.as_ref())
                != Some(&runner.instance)
            {
                return Err(Break::Retry("another runner has been given the run".to_owned()));
            }
            let material =
                self.material.as_ref().filter(|_| !self.desk.progress.borrow().cancelling);
            let material = material.ok_or(Break::End(End::NotStarted))?;
            job::start(self.context, client, &self.object, &self.run, material).await?;
        }
        self.material = None;
        self.publish(|progress| {
            (progress.instance, progress.hindrance) = (Some(runner.instance), None)
        });
        Ok(())
    }

    async fn watch(&mut self, client: &Client) -> Result<End, Break> {
        let id = self.run_id();
        let mut events = client.watch(&id, self.position).await?;
        let mut orders = self.desk.progress.subscribe();
        let (mut cancel_sent, mut gate_opened) = (false, false);
        loop {
            self.last_contact = Instant::now();
            let progress = orders.borrow_and_update().clone();
            if progress.cancelling && !std::mem::replace(&mut cancel_sent, true) {
                client.cancel(&id).await?;
            }
            if let Some(instance) =
                progress.approved_for.filter(|_| !std::mem::replace(&mut gate_opened, true))
            {
                if let Some(runner) = &self.record.runner {
                    self.context.runners.protect(&self.run, runner).await;
                }
                client.proceed(&id, &instance).await?;
            }

            let event = tokio::select! {
                _ = orders.changed() => continue,
                () = when(self.tail_due, sleep_until) => {
                    self.save_tail().await;
                    continue;
                }
                event = events.message() => event,
            };
            self.last_contact = Instant::now();
            let event = event.map_err(client::Error::from)?;
            let event = event.ok_or_else(|| Break::Retry("its events ended early".to_owned()))?;
            let position = event.position;
            if let Some(end) = self.take_in(client, event).await? {
                return Ok(end);
            }
            self.position = position + 1;
        }
    }

    /// Puts the plan before the webhooks and, if it has changes, before the guards. A stored plan
    /// has passed them already, and so has a claimed one whose events come again.
    async fn examine(&self, client: &Client, has_changes: bool) -> Result<Verdict, Break> {
        let is_guarded = has_changes && self.guarding.digest.is_some();
        if self.run.spec.plan.is_some()
            || self.is_claimed()
            || (!is_guarded && webhooks::enabled(&self.object).next().is_none())
        {
            return Ok(Verdict::default());
        }
        let plan = client.fetch(&self.run_id(), Artifact::PlanJson).await?;
        let environment = secret_environment(self.context, &self.object).await;
        let mut redactor = self.redactor.clone();
        redactor.learn(environment.map_err(|it| Break::Retry(it.message))?.into_values());
        let examined = async {
            webhooks::consult(&self.context.settings, &self.object, &plan, &redactor).await?;
            match is_guarded {
                true => self.context.guards.judge(&self.guarding, &plan, &redactor).await,
                false => Ok(Verdict::default()),
            }
        };
        let verdict = self.unless_cancelled(examined).await.map_err(Break::End)?;
        verdict.map_err(|problem| Break::End(End::Failed(problem)))
    }

    /// In the background, since a download must hold up neither other events nor a cancellation.
    fn supply(&mut self, client: &Client, position: u64, wanted: Wanted) {
        while self.supplies.try_join_next().is_some() {}
        if self.supplies.len() >= MAX_SUPPLIES {
            return;
        }
        let (context, client, id) = (self.context.clone(), client.clone(), self.run_id());
        let engine = self.object.spec.engine.clone();
        self.supplies.spawn(async move {
            for _ in 0..SUPPLY_TRIES {
                let file = context.downloads.answer(&wanted, engine.as_ref()).await;
                match client.supply(&id, position, file).await {
                    Err(client::Error::Broken(_)) => sleep(SUPPLY_RETRY).await,
                    _ => return,
                }
            }
        });
    }

    async fn check_health(&self) {
        if self.run.spec.destroy
            || self.object.spec.health_checks.as_ref().is_none_or(Vec::is_empty)
        {
            return;
        }
        let outputs = self.desk.outputs.get().map_or(&b"{}"[..], Vec::as_slice);
        let checked = self
            .unless_cancelled(health::check(&self.context.settings, &self.object, outputs))
            .await;
        self.publish(|progress| progress.health = checked.ok());
    }

    async fn take_in(&mut self, client: &Client, event: Event) -> Result<Option<End>, Break> {
        let phase = match event.kind {
            Some(Kind::Entered(stage)) => match Stage::try_from(stage) {
                Ok(Stage::Unpack) => Phase::Initializing,
                Ok(Stage::Plan) => Phase::Planning,
                Ok(Stage::Apply) => Phase::Applying,
                Ok(Stage::Session) => {
                    self.publish(|progress| progress.in_session = true);
                    Phase::Session
                }
                _ => return Ok(None),
            },
            Some(Kind::Trace(trace)) => {
                self.note_creations(&trace);
                self.trace = Some(trace);
                return Ok(None);
            }
            Some(Kind::Wanted(wanted)) => {
                self.supply(client, event.position, wanted);
                return Ok(None);
            }
            Some(Kind::Gate(gate)) => {
                let verdict = self.examine(client, true).await?;
                self.publish(|progress| (progress.gate, progress.verdict) = (Some(gate), verdict));
                Phase::AtGate
            }
            Some(Kind::Log(line)) => {
                tracing::debug!(run = %Key::of(&self.run), "{line}");
                self.desk.log.lock().unwrap_or_else(PoisonError::into_inner).push(&line);
                self.note_log_line();
                if self.record.phase == Some(Phase::Applying) {
                    // Usually nobody listens.
                    let _ =
                        self.context.apply_log.send((self.object.uid().unwrap_or_default(), line));
                }
                return Ok(None);
            }
            Some(Kind::Finished(finished)) => {
                self.trace.clone_from(&finished.trace);
                if finished.failure.as_ref().is_some_and(|it| it.cause() == Cause::StateUnwritten) {
                    match client.fetch(&self.run_id(), Artifact::UnwrittenState).await {
                        Ok(packed) => drop(self.desk.unwritten_state.set(packed)),
                        Err(client::Error::Refused(_) | client::Error::TooLarge(_)) => {}
                        Err(error) => return Err(error.into()),
                    }
                }
                match client.fetch(&self.run_id(), Artifact::Outputs).await {
                    Ok(printed) => drop(self.desk.outputs.set(printed)),
                    // The run has failed, or was not asked to read any.
                    Err(client::Error::Refused(_)) => {}
                    Err(error) => return Err(error.into()),
                }
                if finished.failure.is_none() && self.run.spec.trigger != Trigger::BreakGlass {
                    // With nothing to destroy, a refusal could only keep the object from going.
                    let is_exempt =
                        matches!(self.run.spec.trigger, Trigger::DriftCheck | Trigger::Deletion);
                    if !finished.applied && !is_exempt {
                        self.examine(client, false).await?;
                    }
                    self.check_health().await;
                }
                return Ok(Some(End::Finished(finished)));
            }
            None => return Ok(None),
        };
        if self.enter(
            phase,
            Timestamp::from_microsecond(event.unix_micros).unwrap_or_else(|_| Timestamp::now()),
        ) {
            self.save_or_log().await;
        }
        Ok(None)
    }
}
