//! Recording a break-glass session, and serving its watchers.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use nigari_api::{Reason, Run, shell_watch::window};
use nigari_kube_ext::{garden::failure::Failure, key::Key, problem::Problem};
use nigari_protocol::{ShellEvent, TranscribeRequest, client};
use nigari_recordings::{Recorder, Subject, Watchers};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{RunHandle, RunServices};
use crate::model::End;

const STORE_INTERVAL: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(250);

struct Transcriber<'a> {
    recorder: Recorder<'a>,
    handle: &'a RunHandle,
    watchers: &'a Watchers,
    /// Why the manager has ended the session, once it has.
    stopped: &'a Mutex<Option<Problem>>,
    /// How many of the runner's events are stored.
    stored: u64,
    store_due: Instant,
}

fn unrecordable(why: impl std::fmt::Display) -> Problem {
    Problem::permanent(Reason::RecordingError, format!("The session cannot be recorded: {why}"))
}

/// Records the session for as long as `follow` follows its runner. Without a recording, there is none.
pub(super) async fn recorded(
    services: &Arc<RunServices>,
    run: &Run,
    handle: &RunHandle,
    follow: impl Future<Output = End>,
) -> End {
    let namespace = Key::of(run).namespace;
    let subject = Subject {
        target_namespace: namespace.clone(),
        namespace,
        name: run.spec.terraform.clone(),
        uid: run.uid().unwrap_or_default(),
        user: run.spec.requested_by.clone().unwrap_or_default(),
        cluster: "local".to_owned(),
        is_break_glass: true,
        ..Subject::default()
    };
    let store = &*services.recordings;
    let (began, is_under_way) =
        (Instant::now(), run.status.as_ref().is_some_and(|it| it.runner.is_some()));
    let recorder = loop {
        match async { Recorder::resume(store, store.begin(subject.clone()).await?).await }.await {
            Ok(recorder) => break recorder,
            Err(_) if is_under_way && began.elapsed() < Recorder::FAILURE_LIMIT => {
                sleep(STORE_INTERVAL).await
            }
            Err(failure) => return End::Failed(unrecordable(failure)),
        }
    };
    let (recording, watchers, stopped) =
        (recorder.recording().clone(), Watchers::default(), Mutex::new(None));
    let stored = recorder.cursor.count as u64;
    let mut transcriber = Transcriber {
        recorder,
        handle,
        watchers: &watchers,
        stopped: &stopped,
        stored,
        store_due: Instant::now(),
    };
    let serve = async {
        let why = watchers.serve(&services.cluster.client, &recording).await;
        stopped.lock().get_or_insert(Problem::permanent(Reason::Cancelled, why));
    };
    let end = tokio::select! {
        end = follow => end,
        (never, ()) = async { tokio::join!(transcriber.keep_going(), serve) } => never,
    };
    let (recorder, stopped) = (&mut transcriber.recorder, stopped.lock().clone());
    let has_begun = handle.progress.borrow().in_session || recorder.cursor.count > 0;
    if recorder.recording().spec.seal.is_none() && has_begun {
        recorder.note_loss("The runner went before it had given the end");
    }
    let why = if has_begun { "The runner went" } else { "No shell was started" };
    if let Err(failure) =
        recorder.seal_patiently(stopped.as_ref().map_or(why, |it| &it.message)).await
    {
        tracing::warn!(name = recording.name_any(), "{failure}");
    }
    stopped.map_or(end, End::Failed)
}

impl Transcriber<'_> {
    async fn keep_going(&mut self) -> End {
        let mut last_success = Instant::now();
        loop {
            match self.round().await {
                Ok(()) => last_success = Instant::now(),
                Err(failure) => {
                    if last_success.elapsed() > Recorder::FAILURE_LIMIT {
                        self.stopped.lock().get_or_insert(unrecordable(failure));
                    }
                    sleep(RETRY).await;
                }
            }
            if self.recorder.is_full() {
                self.stopped
                    .lock()
                    .get_or_insert(unrecordable("its recording has reached the limit"));
            }
        }
    }

    async fn round(&mut self) -> Result<(), Failure> {
        let (events, is_closed) = self.ask().await?;
        if self.recorder.needs_storing() {
            self.store().await?;
        }
        self.watchers.take_notes().iter().for_each(|note| self.recorder.note(note));
        for ShellEvent { unix_micros, code, text } in events {
            let at = Timestamp::from_microsecond(unix_micros).unwrap_or_default();
            // The shell's owner can take the runner over, so it is not trusted.
            let text = &text[..text.floor_char_boundary(Recorder::MAX_TEXT_BYTES)];
            match code.as_str() {
                "r" => {
                    let size = if window(text).is_some() { text } else { "80x24" };
                    self.watchers.resize(size);
                    self.recorder.add(at, "r", size);
                }
                "m" => self.recorder.add(at, "m", &format!("Runner: {text}")),
                "o" | "i" => {
                    self.recorder.add(at, &code, text);
                    self.watchers.show(text.as_bytes());
                }
                _ => {}
            }
            self.recorder.cursor.count += 1;
            if self.recorder.needs_storing() {
                self.store().await?;
            }
        }
        if is_closed {
            let why = self.stopped.lock().as_ref().map(|it| it.message.clone());
            self.recorder.seal(why.as_deref().unwrap_or("The session has ended")).await?;
            // Only now may the runner go.
            self.stored = self.recorder.cursor.count as u64;
            self.ask().await?;
            sleep(RETRY).await;
        } else if self.store_due <= Instant::now() {
            self.store().await?;
        }
        Ok(())
    }

    async fn store(&mut self) -> Result<(), Failure> {
        self.recorder.store().await?;
        (self.stored, self.store_due) =
            (self.recorder.cursor.count as u64, Instant::now() + STORE_INTERVAL);
        Ok(())
    }

    /// The next events, and whether they are the last. While there is no runner, there are none.
    async fn ask(&mut self) -> Result<(Vec<ShellEvent>, bool), Failure> {
        let connection =
            self.handle.connection().clone().filter(|_| self.handle.progress.borrow().in_session);
        let Some((runner, run_id)) = connection else {
            sleep(RETRY).await;
            return Ok((Vec::new(), false));
        };
        let from = self.recorder.cursor.count as u64;
        let watchers = self.watchers.names().borrow().clone().unwrap_or_default();
        let stop = self.stopped.lock().is_some();
        match runner
            .transcribe(TranscribeRequest { run_id, from, stored: self.stored, watchers, stop })
            .await
        {
            Ok(transcript) => {
                let skipped = transcript.from.saturating_sub(from);
                self.recorder.cursor.count += skipped as i64;
                if skipped > 0 {
                    self.recorder.note_loss("The runner no longer holds some of the output");
                }
                Ok((transcript.events, transcript.is_closed))
            }
            // A runner of an earlier release has no transcript.
            Err(error @ client::Error::Refused(_)) => {
                self.stopped.lock().get_or_insert(unrecordable(&error));
                self.handle.progress.send_modify(|progress| progress.cancelling = true);
                Err(Failure::Other(error.to_string()))
            }
            // The runner holds the events, and the run's task reports on the connection.
            Err(_) => {
                sleep(RETRY).await;
                Ok((Vec::new(), false))
            }
        }
    }
}
