//! One connection to a runner: sends it the job if needed, reads its events, and delivers orders.

use std::{net::SocketAddr, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use nigari_api::{Reason, run::Phase};
use nigari_base::{errors::error_chain, process::when};
use nigari_kube_ext::{key::Key, problem::Problem};
use nigari_protocol::{
    Artifact, Cause, Event, PROTOCOL_VERSION, STATE_PATH, Stage, Wanted, client, client::Client,
    event::Kind,
};
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    handing, job,
    task::{Task, failed, lost},
};
use crate::{
    decide::{checks_at_end, checks_at_gate, checks_health},
    downloads::Programs,
    model::{CopyOfSave, End, is_read_only},
};

const PLAN_FORMS: [Artifact; 5] = [
    Artifact::Plan,
    Artifact::PlanFile,
    Artifact::PlanJson,
    Artifact::PlanText,
    Artifact::PlanDiff,
];
const FETCH_RETRIES: usize = 2;
const MAX_SUPPLIES: usize = 64;
const SUPPLY_TRIES: usize = 5;
const SUPPLY_RETRY: Duration = Duration::from_secs(1);

/// Why a connection to a runner ends early.
#[expect(clippy::large_enum_variant, reason = "made once for each connection")]
pub(super) enum Disconnect {
    /// The run is over.
    End(End),
    /// Dial again.
    Retry(String),
}

impl From<client::Error> for Disconnect {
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
    pub(super) async fn connect_and_watch(
        &mut self,
        address: SocketAddr,
        name: &str,
    ) -> Result<End, String> {
        let tls = self.services.trust.client_config().map_err(|error| error_chain(&error))?;
        let conversation = async {
            let client = Client::connect(address, name, tls).await?;
            self.send_job_if_needed(&client).await?;
            self.watch(&client).await
        };
        match conversation.await {
            Ok(end) | Err(Disconnect::End(end)) => Ok(end),
            Err(Disconnect::Retry(why)) => Err(why),
        }
    }

    pub(super) fn run_id(&self) -> String {
        self.run.uid().unwrap_or_default()
    }

    async fn send_job_if_needed(&mut self, client: &Client) -> Result<(), Disconnect> {
        let runner = client.describe().await?;
        if runner.protocol > PROTOCOL_VERSION {
            let message = format!(
                "The runner speaks protocol {}, which is newer than this manager's",
                runner.protocol
            );
            return Err(Disconnect::End(failed(message)));
        }
        if let Some(record) = &mut self.record.runner
            && *record.instance.get_or_insert_with(|| runner.instance.clone()) != runner.instance
        {
            return Err(Disconnect::End(lost("another process answers in its place".to_owned())));
        }
        *self.handle.connection() = Some((client.clone(), self.run_id()));

        if runner.run_id != self.run_id() {
            // Written first, so that no other manager hands this run to a second process.
            self.save().await.map_err(|problem| match problem.permanent {
                true => Disconnect::End(End::NotStarted),
                false => Disconnect::Retry(problem.message),
            })?;
            if self.record.runner.as_ref().and_then(|it| it.instance.as_ref())
                != Some(&runner.instance)
            {
                return Err(Disconnect::Retry("another runner has been given the run".to_owned()));
            }
            let is_wanted = !self.is_delivered && !self.handle.progress.borrow().cancelling;
            let payload = self.payload.clone().filter(|_| is_wanted);
            let payload = payload.ok_or(Disconnect::End(End::NotStarted))?;
            // On the heap, so that a task without steps is small.
            let changes =
                Box::pin(self.steps_before_init(client)).await.map_err(Disconnect::End)?;
            job::start(self.services, client, &self.object, &self.run, &payload, changes).await?;
        }
        self.is_delivered = true;
        self.publish(|progress| {
            (progress.instance, progress.obstacle) = (Some(runner.instance), None)
        });
        Ok(())
    }

    async fn watch(&mut self, client: &Client) -> Result<End, Disconnect> {
        let id = self.run_id();
        let mut events = client.watch(&id, self.position).await?;
        let mut orders = self.handle.progress.subscribe();
        let idle_limit = self.services.settings.behaviour.idle_slot_limit;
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
                    self.services.runners.protect(&self.run, runner).await;
                }
                self.at_gate_since = None;
                client.proceed(&id, &instance).await?;
            }
            if progress.copy == CopyOfSave::Failed {
                self.note_save();
            }
            let deadline = self.at_gate_since.map(|since| since + idle_limit);
            let is_overdue = deadline.is_some_and(|deadline| deadline <= Instant::now());
            self.set_idle(is_overdue);
            self.publish(|progress| progress.is_overdue = is_overdue);
            if let Some(artifact) =
                progress.collect.iter().find(|it| progress.uncollected.contains(it))
                && !progress.cancelling
            {
                self.collect(client, *artifact).await?;
                continue;
            }

            let event = tokio::select! {
                _ = orders.changed() => continue,
                () = when(deadline.filter(|_| !is_overdue), sleep_until) => continue,
                () = when(self.save_due, sleep_until) => {
                    self.save_news().await;
                    continue;
                }
                () = when(self.copy_due, sleep_until) => {
                    self.ask_for_copy();
                    continue;
                }
                event = events.message() => event,
            };
            self.last_contact = Instant::now();
            let event = event.map_err(client::Error::from)?;
            let event =
                event.ok_or_else(|| Disconnect::Retry("its events ended early".to_owned()))?;
            let position = event.position;
            let missed = position.saturating_sub(self.position) as usize;
            self.handle.log.lock().skip(missed);
            self.handle.whole_log.iter().for_each(|log| log.lock().skip(missed));
            if let Some(end) = self.handle_event(client, event).await? {
                return Ok(end);
            }
            self.position = position + 1;
        }
    }

    /// Fetches one form of the plan for a pass. A broken connection is tried again a few times.
    async fn collect(&mut self, client: &Client, artifact: Artifact) -> Result<(), Disconnect> {
        let id = self.run_id();
        let Ok(fetched) = self.unless_cancelled(client.fetch(&id, artifact)).await else {
            return Ok(());
        };
        let fetched = match fetched {
            Err(error @ client::Error::Broken(_)) if self.broken_fetches < FETCH_RETRIES => {
                self.broken_fetches += 1;
                return Err(error.into());
            }
            fetched => fetched.map_err(|error| Problem {
                permanent: matches!(error, client::Error::TooLarge(_)),
                ..Problem::of(Reason::StorageFailed, "store the plan")(error)
            }),
        };
        self.handle.artifacts.lock().insert(artifact, fetched);
        self.handle
            .progress
            .send_modify(|progress| progress.uncollected.retain(|it| *it != artifact));
        let progress = self.handle.progress.borrow();
        if progress.collect.iter().all(|it| !progress.uncollected.contains(it)) {
            self.services.waker.wake(&Key::of(&self.object));
        }
        Ok(())
    }

    /// Sends the runner a download in the background, so that events and cancelling are not
    /// delayed.
    fn supply(&mut self, client: &Client, position: u64, wanted: Wanted) {
        while self.supplies.try_join_next().is_some() {}
        if self.supplies.len() >= MAX_SUPPLIES {
            return;
        }
        let (services, client, id) = (self.services.clone(), client.clone(), self.run_id());
        let (programs, namespace) = (Programs::of(&self.object.spec), Key::of(&self.run).namespace);
        let state = wanted
            .path
            .strip_prefix(STATE_PATH)
            .filter(|_| is_read_only(&self.object.spec, &self.run.spec));
        let state = state.map(|name| (self.object.clone(), name.to_owned()));
        let handing = self.handing.clone();
        self.supplies.spawn(async move {
            let _alone = if state.is_some() { Some(handing.lock().await) } else { None };
            for _ in 0..SUPPLY_TRIES {
                let file = match &state {
                    Some((object, name)) => handing::state(&services, object, name).await,
                    None => services.downloads.answer(&namespace, &wanted, &programs).await,
                };
                match client.supply(&id, position, file).await {
                    Err(client::Error::Broken(_)) => sleep(SUPPLY_RETRY).await,
                    _ => return,
                }
            }
        });
    }

    async fn handle_event(
        &mut self,
        client: &Client,
        event: Event,
    ) -> Result<Option<End>, Disconnect> {
        if let Some(what) = event.oversized() {
            return Ok(Some(failed(format!("The runner has reported {what} that is too long"))));
        }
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
            Some(Kind::Saved(_)) => {
                self.note_save();
                return Ok(None);
            }
            Some(Kind::Wanted(wanted)) => {
                self.supply(client, event.position, wanted);
                return Ok(None);
            }
            Some(Kind::Gate(gate)) => {
                let checks = checks_at_gate(&self.object, &self.run.spec, &self.guards);
                let verdict = Box::pin(self.check_plan(client, checks, &gate)).await?;
                let is_shut = self.handle.progress.borrow().approved_for.is_none();
                self.at_gate_since = (is_shut && !self.is_claimed()).then(Instant::now);
                self.publish(|progress| {
                    (progress.gate, progress.verdict) = (Some(gate), verdict);
                    progress.uncollected = PLAN_FORMS.into();
                });
                Phase::AtGate
            }
            Some(Kind::Log(line)) => {
                self.log(&line);
                if self.record.phase == Some(Phase::Applying) {
                    // This fails when there is no subscriber, which is usual.
                    let _ =
                        self.services.apply_log.send((self.object.uid().unwrap_or_default(), line));
                }
                return Ok(None);
            }
            Some(Kind::Finished(finished)) => {
                self.trace.clone_from(&finished.trace);
                if finished.failure.as_ref().is_some_and(|it| it.cause() == Cause::StateUnwritten) {
                    match client.fetch(&self.run_id(), Artifact::UnwrittenState).await {
                        Ok(packed) => drop(
                            self.handle
                                .artifacts
                                .lock()
                                .insert(Artifact::UnwrittenState, Ok(packed)),
                        ),
                        Err(client::Error::Refused(_) | client::Error::TooLarge(_)) => {}
                        // The runner has the only copy, and goes when the run ends.
                        Err(error @ client::Error::File(_)) => {
                            return Err(Disconnect::Retry(error_chain(&error)));
                        }
                        Err(error) => return Err(error.into()),
                    }
                }
                match client.fetch(&self.run_id(), Artifact::Outputs).await {
                    Ok(printed) => {
                        drop(self.handle.artifacts.lock().insert(Artifact::Outputs, Ok(printed)))
                    }
                    // The run has failed, or was not asked to read any.
                    Err(client::Error::Refused(_)) => {}
                    Err(error) => return Err(error.into()),
                }
                let checks = checks_at_end(&self.object, &self.run.spec, &finished);
                Box::pin(self.check_plan(client, checks, &Default::default())).await?;
                let may_apply = !is_read_only(&self.object.spec, &self.run.spec);
                if may_apply && finished.applied && finished.failure.is_none() {
                    Box::pin(self.steps_after_apply(client)).await?;
                }
                if checks_health(&self.object, &self.run.spec, &finished) {
                    // The checks may take minutes.
                    self.save_news().await;
                    self.check_health().await;
                }
                return Ok(Some(End::Finished(finished)));
            }
            None => return Ok(None),
        };
        let at = Timestamp::from_microsecond(event.unix_micros);
        self.enter(phase, at.unwrap_or_else(|_| Timestamp::now()));
        Ok(None)
    }
}
