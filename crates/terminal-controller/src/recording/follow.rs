//! Following one Terminal's container log, for as long as the Terminal lives.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::{AsyncBufReadExt, AsyncReadExt, StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, api::LogParams};
use nigari_api::{
    Reason,
    access::GRANTED_BY,
    recording::Recording,
    shell_watch::window,
    terminal::{CONTAINER, Side, Terminal, WINDOW},
};
use nigari_kube_ext::garden::failure::{Failure, call};
use nigari_recordings::{Recorder, Watchers};
use tokio::{
    sync::watch,
    time::{Instant, interval, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{Need, Verdict, give, lines::Lines, mirror, need};
use crate::{backoff::backoff, context::Context};

type Latest = watch::Receiver<Arc<Terminal>>;

const STORE_INTERVAL: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_secs(1);
const FAILURE_LIMIT: Duration = Recorder::FAILURE_LIMIT;
/// For each of the two reads at the end.
const LAST_READ_LIMIT: Duration = Duration::from_secs(15);
const GAP: &str = "The log was replaced while it was not being read";

struct Follower<'a> {
    context: &'a Context,
    latest: Latest,
    recorder: Recorder<'a>,
    lines: Lines,
    watchers: &'a Watchers,
    verdict: &'a Verdict,
    is_required: bool,
    /// When the present run of failures began.
    failing_since: Option<Instant>,
    /// Until when the log was certainly being read, if there has been a break since.
    last_read: Timestamp,
}

fn is_ending(terminal: &Arc<Terminal>) -> bool {
    terminal.metadata.deletion_timestamp.is_some()
}

fn has_pod(terminal: &Terminal) -> bool {
    terminal.status.as_ref().is_some_and(|status| status.pod_name.is_some())
}

/// Fires `caught_up` once the Terminal is ending and its pod may go.
pub async fn run(
    context: &Context,
    mut latest: Latest,
    caught_up: CancellationToken,
    watchers: &Watchers,
    verdict: &Verdict,
) {
    let _in_any_case = caught_up.drop_guard_ref();
    let is_required = need(&latest.borrow(), &context.config) == Need::Required;
    let Some(recorder) = open(context, &mut latest, is_required, verdict).await else { return };
    let (recording, terminal): (Recording, _) =
        (recorder.recording().clone(), latest.borrow().clone());
    let lines = Lines::after(recorder.cursor, recorder.ends_mid_line());
    let last_read = recording.spec.checkpoint.as_ref().map(|it| it.at.0).unwrap_or_default();
    let mut follower = Follower {
        context,
        latest: latest.clone(),
        recorder,
        lines,
        watchers,
        verdict,
        is_required,
        failing_since: None,
        last_read,
    };
    let serve = async {
        give(
            verdict,
            tokio::select! {
                why = watchers.serve(&context.garden.client, &recording) => why,
                why = mirror::run(context, &terminal.spec, watchers) => why,
            },
        );
    };
    tokio::select! {
        biased;
        _ = async { latest.wait_for(is_ending).await.is_ok() } => {}
        _ = async { tokio::join!(follower.keep_following(), serve) } => {}
    }
    if let Err(failure) = follower.finish(&caught_up).await {
        tracing::warn!(name = terminal.name_any(), "a recording lacks its end: {failure}");
    }
}

/// The Terminal's recording, once it has been begun. `None` if the Terminal ends without one.
async fn open<'a>(
    context: &'a Context,
    latest: &mut Latest,
    is_required: bool,
    verdict: &Verdict,
) -> Option<Recorder<'a>> {
    let mut failing_since = None;
    loop {
        let terminal = latest.borrow_and_update().clone();
        // terminal-controller-manager's CRD drops the name from status.
        let is_named = terminal.status.as_ref().is_some_and(|it| it.recording.is_some());
        let may_exist = is_named
            || is_required
            || (need(&terminal, &context.config) != Need::No
                && (has_pod(&terminal) || is_ending(&terminal)));
        let resume = async {
            let (namespace, uid) =
                (terminal.namespace().unwrap_or_default(), terminal.uid().unwrap_or_default());
            match context.recordings.find(&namespace, &terminal.name_any(), &uid).await? {
                Some(recording) => Recorder::resume(&context.recordings, recording).await.map(Some),
                None if is_named => Err(Failure::Other("its Recording has been deleted".into())),
                None if is_required && has_pod(&terminal) => {
                    Err(Failure::Other("its Recording could not be begun".into()))
                }
                None => Ok(None),
            }
        };
        match if may_exist { resume.await } else { Ok(None) } {
            Ok(Some(recorder)) => {
                return Some(recorder).filter(|it| it.recording().spec.seal.is_none());
            }
            _ if is_ending(&terminal) => return None,
            Ok(None) if is_required => {
                timeout(PAUSE, latest.changed()).await.unwrap_or(Ok(())).ok()?
            }
            Err(failure) if is_named || is_required || !failure.is(&[403, 404]) => {
                let since = *failing_since.get_or_insert(Instant::now());
                if since.elapsed() > FAILURE_LIMIT {
                    context.announce(&terminal, Reason::RecordingError, failure.to_string()).await;
                    if is_required && has_pod(&terminal) {
                        give(verdict, format!("The shell cannot be recorded: {failure}"));
                    }
                    let pause = backoff(u32::MAX).min(since.elapsed());
                    let _ =
                        timeout(pause, async { latest.wait_for(is_ending).await.is_ok() }).await;
                }
                sleep(PAUSE).await;
                latest.has_changed().ok()?;
            }
            _ => latest.changed().await.ok()?,
        }
    }
}

impl Follower<'_> {
    async fn keep_following(&mut self) {
        let (mut failures, mut has_reported_limit) = (0, false);
        loop {
            let read = self.read(true).await;
            let terminal = self.latest.borrow().clone();
            match read.and(self.store().await) {
                Ok(()) | Err(Failure::Hibernated(_)) => (failures, self.failing_since) = (0, None),
                Err(failure) => {
                    failures = if self.failing_since.is_none() { 1 } else { failures + 1 };
                    if !self.lines.may_have_gap {
                        (self.lines.may_have_gap, self.last_read) =
                            (self.lines.cursor.until.is_some(), Timestamp::now());
                    }
                    if failures == 3 {
                        self.context
                            .announce(&terminal, Reason::RecordingError, failure.to_string())
                            .await;
                    }
                    if self.failing_since.get_or_insert(Instant::now()).elapsed() > FAILURE_LIMIT
                        && self.is_required
                    {
                        give(self.verdict, format!("The shell cannot be recorded: {failure}"));
                    }
                }
            }
            if self.recorder.is_full() && !std::mem::replace(&mut has_reported_limit, true) {
                self.report_limit(&terminal).await;
            }
            sleep(backoff(failures).clamp(PAUSE, FAILURE_LIMIT / 4)).await;
        }
    }

    async fn report_limit(&self, terminal: &Terminal) {
        let why = "The recording has reached recording.maxMiB, or its namespace recording.namespaceMaxMiB";
        self.context.announce(terminal, Reason::RecordingFull, why).await;
        let is_wanted =
            self.context.config.recording.end_terminal_when_full.unwrap_or(self.is_required);
        if is_wanted || terminal.annotations().contains_key(GRANTED_BY) {
            give(self.verdict, why.to_owned());
        }
    }

    /// The second read gets what is printed until the pod has really gone.
    async fn finish(&mut self, caught_up: &CancellationToken) -> Result<(), Failure> {
        let late = Err(Failure::Other("there was too much to read".into()));
        if let Err(failure) = timeout(LAST_READ_LIMIT, self.read(false)).await.unwrap_or(late) {
            self.recorder.note_loss(&format!("The end could not be read: {failure}"));
        }
        // The seal stores it too, and reports a failure.
        let _ = self.store().await;
        caught_up.cancel();
        // This fails when the credential or the namespace goes first.
        let _ = timeout(LAST_READ_LIMIT, self.read(true)).await;
        if self.lines.may_have_gap && !self.recorder.is_full() {
            self.recorder.note_loss(GAP);
        }
        let why = self.verdict.borrow().clone().unwrap_or("The Terminal has ended".to_owned());
        self.recorder.seal_patiently(&why).await
    }

    /// Stores what was read, with what has happened around the shell meanwhile.
    async fn store(&mut self) -> Result<(), Failure> {
        self.watchers.take_notes().iter().for_each(|note| self.recorder.note(note));
        self.note_window();
        self.recorder.store().await
    }

    fn note_window(&mut self) {
        let size = self.latest.borrow().annotations().get(WINDOW).and_then(|it| window(it));
        if let Some(size) = size.map(|(columns, rows)| format!("{columns}x{rows}"))
            && self.watchers.resize(&size)
        {
            self.recorder.add(self.lines.cursor.until.unwrap_or_default(), "r", &size);
        }
    }

    fn take(&mut self, piece: &[u8]) {
        let Some(text) = self.lines.take(piece) else { return };
        if std::mem::take(&mut self.lines.may_have_gap) {
            self.recorder.note_loss(GAP);
            if self.is_required {
                give(self.verdict, GAP.to_owned());
            }
        }
        self.recorder.cursor = self.lines.cursor;
        self.recorder.add(self.lines.cursor.until.unwrap_or(Timestamp::now()), "o", &text);
    }

    /// Reads what the log has, and with `follow` goes on until the container ends.
    async fn read(&mut self, follow: bool) -> Result<(), Failure> {
        let terminal = self.latest.borrow().clone();
        if self.recorder.is_full() || !has_pod(&terminal) {
            return Ok(());
        }
        let host = self.context.reach(&terminal.spec, Side::Host).await?;
        let pods = Api::<Pod>::namespaced(host.client, terminal.spec.namespace(Side::Host));
        if self.lines.may_have_gap {
            // A pod that was replaced before the break has none of the old lines, and none were lost.
            let pod = call("read the pod", pods.get_metadata_opt(&terminal.spec.name(""))).await?;
            let made = pod.and_then(|it| it.creation_timestamp()).map(|it| it.0);
            self.lines.may_have_gap = !made
                .is_some_and(|made| Some(made) > self.lines.cursor.until && made <= self.last_read);
        }
        // A shell that exits is restarted, so the previous container's log may have new lines too.
        for previous in [true, false] {
            self.store().await?;
            let params = LogParams {
                container: Some(CONTAINER.to_owned()),
                timestamps: true,
                // `sinceTime` is rounded to a second, perhaps upward.
                since_time: self.lines.cursor.until.map(|until| until - Duration::from_secs(1)),
                follow: follow && !previous,
                previous,
                ..LogParams::default()
            };
            let log = match call(
                "read the shell's log",
                pods.log_stream(&terminal.spec.name(""), &params),
            )
            .await
            {
                // There is no such container, yet or any more.
                Err(failure) if failure.is(&[400, 404]) => continue,
                log => Box::pin(log?),
            };
            let mut pieces = pin!(stream::unfold(log, async |mut log| {
                let mut piece = Vec::new();
                let limit = Recorder::MAX_TEXT_BYTES as u64;
                let length = (&mut log).take(limit).read_until(b'\n', &mut piece).await.ok()?;
                (length > 0).then_some((piece, log))
            }));
            let (mut ticks, began) = (interval(STORE_INTERVAL), Instant::now());
            self.lines.expect_repeats();
            while !self.recorder.is_full() {
                let is_due = tokio::select! {
                    piece = pieces.next() => {
                        let Some(piece) = piece else { break };
                        self.take(&piece);
                        self.recorder.needs_storing()
                    }
                    _ = ticks.tick() => true,
                };
                if is_due {
                    self.store().await?;
                    // A read that has worked for a while ends a run of failures.
                    self.failing_since.take_if(|_| began.elapsed() > FAILURE_LIMIT && !previous);
                }
            }
        }
        Ok(())
    }
}
