//! One Terminal's task: carries out each step, and reports on it.

use std::{future::pending, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use kube::{
    Api, ResourceExt,
    api::{ListParams, PatchParams},
};
use nigari_api::{
    Reason,
    terminal::{FINALIZER, Readiness, Terminal, reason, text},
};
use nigari_kube_ext::conditions::whole_seconds;
use nigari_kube_ext::{
    finalizers,
    garden::{
        failure::{Failure, call},
        gardener,
    },
};
use nigari_recordings::Watchers;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    Latest,
    decide::{
        AcceptanceFacts, AfterProvision, AfterRemoval, Progress, Step, after_provision,
        after_removal, decide, objection,
    },
    delete, pod_watch,
    pod_watch::PodState,
    provision::provision,
    removal,
    status::{State, Status},
    workers::Workers,
};
use crate::{
    admission::shares_quota,
    backoff::backoff,
    context::Context,
    grants::{self, Grant},
    ledger::Record,
    recording::{self, Verdict},
    serving::was_admitted,
    stragglers::{Stragglers, Unanswered},
};

const STATUS_RETRY: Duration = Duration::from_secs(2);
/// How long removal waits for the recording. Revoking access matters more than its last lines.
const RECORDING_WAIT: Duration = Duration::from_secs(10);
/// Without this pause, a pod that the kubelet rejects would be recreated in a tight loop.
const POD_REPLACEMENT_PAUSE: Duration = Duration::from_secs(2);

enum Clearance {
    Given(Option<Box<Grant>>),
    AwaitsWatcher,
    Refused(String),
}

struct Task<'a> {
    context: &'a Context,
    pod_state: &'a watch::Sender<PodState>,
    watchers: &'a Watchers,
    verdict: &'a Verdict,
    status: Status,
    progress: Progress,
    failures: u32,
    is_accepted: bool,
    stragglers: Stragglers,
    /// Polled between steps. When it completes, the next step is due at once.
    wake_up: BoxFuture<'a, ()>,
}

/// `recorded` fires once the pod's log is no longer needed.
pub async fn run(
    context: &Context,
    workers: &Workers,
    mut latest: Latest,
    recorded: &CancellationToken,
    watchers: &Watchers,
    verdict: &Verdict,
) {
    let uid = latest.borrow().uid().unwrap_or_default();
    let _claim = context.claims.of(&uid).acquire_owned().await;
    let (pod_state, mut seen) = watch::channel(PodState::Lost);
    let status = Status::of(&latest.borrow());
    let mut task = Task {
        context,
        pod_state: &pod_state,
        watchers,
        verdict,
        status,
        progress: Progress::default(),
        failures: 0,
        is_accepted: false,
        // An earlier manager may have stopped in the middle of a pass.
        stragglers: Stragglers::sent_before(Timestamp::now()),
        wake_up: pending().boxed(),
    };
    let mut names = watchers.names();
    while latest.has_changed().is_ok() {
        let terminal = latest.borrow_and_update().clone();
        let step = decide(&terminal, task.progress, Timestamp::now());
        let Step::Rest(mut pause) = step else {
            if step == Step::Remove {
                let _ = timeout(RECORDING_WAIT, recorded.cancelled()).await;
            }
            let namespace = terminal.namespace().unwrap_or_default();
            let _turn = workers.turn(&namespace).await;
            context.metrics.reconciles.inc();
            task.wake_up = pending().boxed();
            task.progress.removing = step == Step::Remove;
            let pause = match step {
                Step::Remove => task.remove(&terminal).await,
                _ => task.provision(&terminal).await,
            };
            task.progress.due = Timestamp::now().checked_add(pause).ok();
            continue;
        };
        if !task.status.write(context, &terminal).await {
            pause = pause.min(STATUS_RETRY);
        }
        tokio::select! {
            _ = latest.changed() => {}
            () = sleep(pause) => {}
            () = &mut task.wake_up => {
                task.wake_up = pending().boxed();
                task.progress.due = None;
            }
            _ = seen.changed() => task.on_pod_change(&terminal, &seen.borrow_and_update()),
            _ = names.changed() => {
                let names = names.borrow_and_update().clone();
                task.status.next.watchers = names.filter(|it| !it.is_empty());
            }
        }
    }
    // The Terminal is gone, and the sweep takes over. Tell it whether a create may still take
    // effect, or it assumes so.
    if !task.progress.removing
        && let Ok(Some(record)) = context.ledger.read(&uid).await
    {
        let _ = context.ledger.write(&Record { stragglers: task.stragglers, ..record }).await;
    }
}

impl Task<'_> {
    fn on_pod_change(&mut self, terminal: &Terminal, pod_state: &PodState) {
        match pod_state {
            PodState::Pod(readiness) => self.status.set_ready(terminal, readiness),
            PodState::Lost => {
                let lost = Readiness::new(reason::POD_ENDED, "The pod is gone, and is made again");
                self.status.set_ready(terminal, &lost);
                self.wake_up = sleep(POD_REPLACEMENT_PAUSE).boxed();
            }
        }
    }

    /// Returns how long to rest.
    async fn provision(&mut self, terminal: &Arc<Terminal>) -> Duration {
        let context = self.context;
        let resync = context.config.controllers.terminal.resync_period.0;
        if self.status.next.last_operation.is_none() {
            self.report(terminal, State::Processing, Reason::Reconciling, "Making the Terminal")
                .await;
            self.status.write(context, terminal).await;
        }
        let unanswered = Unanswered::default();
        let outcome = match self.clear(terminal).await {
            Ok(Clearance::Given(grant)) => {
                provision(context, terminal, grant.as_deref(), &mut self.status.next, &unanswered)
                    .await
            }
            Ok(Clearance::Refused(objection)) => return self.end(terminal, &objection).await,
            Ok(Clearance::AwaitsWatcher) => {
                self.await_watcher(terminal).await;
                return resync;
            }
            Err(failure) => Err(failure),
        };
        if unanswered.is_any() {
            self.stragglers = Stragglers::sent_before(Timestamp::now());
        }
        let token_life = outcome.as_ref().map(|made| made.token_life).map_err(Failure::clone);
        if let Ok(made) = outcome {
            self.status.set_ready(terminal, &made.readiness);
            self.pod_state.send_replace(PodState::Pod(made.readiness));
            self.wake_up =
                pod_watch::follow(context, terminal.clone(), made.host, self.pod_state).boxed();
        }
        match after_provision(token_life, resync) {
            AfterProvision::Watch(rest) => {
                self.failures = 0;
                self.report(terminal, State::Succeeded, Reason::Reconciled, "Every object exists")
                    .await;
                rest
            }
            AfterProvision::Delete(why) => self.end(terminal, &why).await,
            AfterProvision::AwaitShoot(sleeping) => {
                self.await_shoot(terminal, &sleeping).await;
                resync
            }
            AfterProvision::Retry(why) => self.fail(terminal, Reason::ReconcileError, &why).await,
        }
    }

    /// All that must hold before the Terminal gets an object.
    async fn clear(&mut self, terminal: &Terminal) -> Result<Clearance, Failure> {
        let context = self.context;
        if let Some(objection) = self.accept(terminal).await? {
            return Ok(Clearance::Refused(objection));
        }
        let grant = match grants::of(context, terminal).await? {
            Ok(grant) => grant,
            Err(why) => {
                recording::give(self.verdict, format!("Access has ended: {why}"));
                return Ok(Clearance::Refused(why));
            }
        };
        let status = &mut self.status.next;
        status.access_ends_at = grant.as_ref().map(|it| whole_seconds(it.until));
        recording::prepare(context, terminal, grant.as_ref(), status).await?;
        let is_unwatched =
            status.pod_name.is_none() && !recording::is_watched(&self.watchers.names().borrow());
        Ok(match grant {
            Some(grant) if grant.requires_watcher() && is_unwatched => Clearance::AwaitsWatcher,
            grant => Clearance::Given(grant.map(Box::new)),
        })
    }

    async fn await_watcher(&mut self, terminal: &Terminal) {
        let (namespace, recording) =
            (terminal.namespace().unwrap_or_default(), text(&self.status.next.recording));
        let message = format!(
            "Waiting for another person to run `nigari live watch -n {namespace} {recording}`"
        );
        self.status.set_ready(terminal, &Readiness::new(reason::AWAITING_WATCHER, &message));
        self.report(terminal, State::Processing, Reason::Reconciling, &message).await;
        let mut names = self.watchers.names();
        self.wake_up = async move {
            let _ = names.wait_for(recording::is_watched).await;
        }
        .boxed();
    }

    /// Accepts the Terminal by writing its ledger record and finalizer, or returns why it is
    /// refused.
    async fn accept(&mut self, terminal: &Terminal) -> Result<Option<String>, Failure> {
        let context = self.context;
        let record = Record::of(terminal);
        if !self.is_accepted && !context.ledger.has(&record.uid).await? {
            if let Some(objection) = objection(acceptance_facts(context, terminal).await?) {
                return Ok(Some(objection));
            }
            context.ledger.write(&record).await?;
            // No manager makes anything before it has added the finalizer.
            if !terminal.finalizers().iter().any(|it| it == FINALIZER) {
                self.stragglers = Stragglers::None;
            }
        }
        self.is_accepted = true;
        set_finalizer(context, terminal, true).await.map(|()| None)
    }

    async fn end(&mut self, terminal: &Terminal, why: &str) -> Duration {
        let why = format!("Deleting the Terminal: {why}");
        self.report(terminal, State::Error, Reason::ReconcileError, &why).await;
        // No resourceVersion check: our status write may have changed it, and a heartbeat does not
        // matter here.
        let mut any_version = terminal.clone();
        any_version.metadata.resource_version = None;
        match delete(self.context, &any_version).await {
            Ok(()) => backoff(u32::MAX),
            Err(failure) => self.fail(terminal, Reason::ReconcileError, &failure.to_string()).await,
        }
    }

    /// Returns how long to rest.
    async fn remove(&mut self, terminal: &Terminal) -> Duration {
        let context = self.context;
        if self.status.next.last_operation.as_ref().is_none_or(|it| it.type_ != "Delete") {
            let message = "Removing the Terminal's objects";
            self.failures = 0;
            // The owner's client shows this.
            let why = self.verdict.borrow().clone().unwrap_or(message.to_owned());
            self.status.set_ready(terminal, &Readiness::new(reason::DELETING, why));
            self.report(terminal, State::Processing, Reason::Deleting, message).await;
            self.status.write(context, terminal).await;
        }
        let mut record = Record { stragglers: self.stragglers, ..Record::of(terminal) };
        let failures = removal::remove(context, &mut record).await;
        let obstacle = record.obstacle.clone().unwrap_or_default();
        if record.is_done() {
            // If this fails, the sweep finds nothing left and tries again.
            let _ = context.ledger.forget(&record.uid).await;
        } else if let Err(failure) = context.ledger.write(&record).await {
            // Now only the Terminal itself knows what is left.
            let message = format!("{obstacle}; {failure}");
            return self
                .fail(terminal, Reason::DeleteError, message.trim_start_matches("; "))
                .await;
        }
        match after_removal(terminal, failures, &obstacle, Timestamp::now()) {
            AfterRemoval::AwaitShoots(sleeping, rest) => {
                for shoot in &sleeping {
                    self.await_shoot(terminal, shoot).await;
                }
                rest
            }
            AfterRemoval::Release(reason, message) => {
                if let Err(failure) = set_finalizer(context, terminal, false).await {
                    return self.fail(terminal, Reason::DeleteError, &failure.to_string()).await;
                }
                context.announce(terminal, reason, message).await;
                backoff(u32::MAX)
            }
        }
    }

    async fn await_shoot(&mut self, terminal: &Terminal, sleeping: &Failure) {
        let message = format!("Waiting, because {sleeping}");
        self.status.set_ready(terminal, &Readiness::new(reason::HIBERNATED, &message));
        self.report(terminal, State::Processing, Reason::Hibernated, &message).await;
        if let Failure::Hibernated(shoot) = sleeping.clone() {
            let garden = &self.context.garden.client;
            self.wake_up = async move { gardener::woken(garden, &shoot).await }.boxed();
        }
    }

    async fn fail(&mut self, terminal: &Terminal, event: Reason, message: &str) -> Duration {
        self.status.set_ready(terminal, &Readiness::new(reason::RECONCILE_ERROR, message));
        self.report(terminal, State::Error, event, message).await;
        self.failures += 1;
        backoff(self.failures)
    }

    async fn report(&mut self, terminal: &Terminal, state: State, event: Reason, message: &str) {
        if self.status.report(terminal, state, message) {
            self.context.announce(terminal, event, message).await;
        }
    }
}

async fn acceptance_facts(
    context: &Context,
    terminal: &Terminal,
) -> Result<AcceptanceFacts, Failure> {
    let garden = &context.garden.client;
    if !removal::is_identified(&terminal.spec) || !was_admitted(garden, terminal).await? {
        return Ok(AcceptanceFacts { was_admitted: false, rivals: None });
    }
    // Admission cannot see Terminals that are created at the same moment.
    let is_running = terminal.status.as_ref().is_some_and(|status| status.pod_name.is_some());
    let Some(limit) = context.config.policy.max_terminals_per_user.filter(|_| !is_running) else {
        return Ok(AcceptanceFacts { was_admitted: true, rivals: None });
    };
    let api = Api::<Terminal>::all(garden.clone());
    let all = call("count Terminals", api.list_metadata(&ListParams::default())).await?;
    let place = (terminal.creation_timestamp(), terminal.uid());
    let rivals = all.iter().filter(|other| shares_quota(terminal, *other));
    let mut ahead = 0;
    for rival in rivals.filter(|rival| rival.uid() != terminal.uid()) {
        let is_accepted = context.ledger.has(&rival.uid().unwrap_or_default()).await?;
        ahead += usize::from(is_accepted || (rival.creation_timestamp(), rival.uid()) < place);
    }
    Ok(AcceptanceFacts { was_admitted: true, rivals: Some((ahead, limit)) })
}

async fn set_finalizer(
    context: &Context,
    terminal: &Terminal,
    wanted: bool,
) -> Result<(), Failure> {
    let (api, params) = (context.terminals_api(terminal), PatchParams::default());
    let action = if wanted { "add the finalizer" } else { "remove the finalizer" };
    let edit = finalizers::ensure(&api, &params, terminal.metadata.clone(), FINALIZER, wanted);
    match call(action, edit).await? {
        false if wanted => Err(Failure::Other("the Terminal is gone".into())),
        _ => Ok(()),
    }
}
