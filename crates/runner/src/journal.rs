//! One run's numbered events, its gate and its result.
//!
//! The job and the engine write to it, and the server reads from it.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    fs::File,
    sync::Arc,
    time::Duration,
};

use futures::{Stream, stream};
use nigari_protocol::{Cause, Empty, Event, Stage, Trace, Wanted, event::Kind};
use tokio::{
    sync::{oneshot, watch},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use crate::transcript::Transcript;
pub(crate) use crate::transcript::unix_micros;

/// How much of a log's start and end is held. The middle is only in the runner's own output.
const LOG_START_BYTES: usize = 1 << 20;
const LOG_END_BYTES: usize = 3 << 20;

const SUPPLY_LIMIT: Duration = Duration::from_mins(15);

/// A file from the manager, or why there is none.
pub(crate) type Supplied = Result<File, String>;

#[derive(Default)]
struct Entries {
    events: BTreeMap<usize, Event>,
    /// The position of the next event.
    count: usize,
    start_bytes: usize,
    /// The position and size of each log line after the start, and their total size.
    end_lines: VecDeque<(usize, usize)>,
    end_bytes: usize,
    trace: Trace,
    upgrade_notes: Vec<String>,
    /// The unanswered `Wanted` events, by position.
    wants: HashMap<usize, oneshot::Sender<Supplied>>,
    at_gate: bool,
    finished: bool,
}

impl Entries {
    fn push(&mut self, kind: Kind) {
        let (position, unix_micros) = (self.count as u64, unix_micros());
        self.events.insert(self.count, Event { position, unix_micros, kind: Some(kind) });
        self.count += 1;
    }

    /// Counts the next event as a log line, and drops lines from the middle to make room for it.
    fn make_room(&mut self, line: &str) {
        let size = line.len() + size_of::<Event>();
        if self.start_bytes < LOG_START_BYTES {
            self.start_bytes += size;
            return;
        }
        self.end_bytes += size;
        while self.end_bytes > LOG_END_BYTES
            && let Some((position, size)) = self.end_lines.pop_front()
        {
            self.events.remove(&position);
            self.end_bytes -= size;
        }
        self.end_lines.push_back((self.count, size));
    }
}

pub(crate) struct Journal {
    pub id: String,
    pub cancelled: CancellationToken,
    /// Fires when the gate opens.
    pub approved: CancellationToken,
    pub trace_file: Option<Arc<File>>,
    /// Keeps log lines out of the runner's own output.
    pub is_quiet: bool,
    pub transcript: Arc<Transcript>,
    entries: watch::Sender<Entries>,
}

impl Journal {
    pub fn new(id: String) -> Self {
        Self {
            id,
            cancelled: CancellationToken::new(),
            approved: CancellationToken::new(),
            trace_file: None,
            is_quiet: false,
            transcript: Arc::default(),
            entries: watch::Sender::default(),
        }
    }

    /// Appends an event.
    pub fn record(&self, kind: Kind) {
        self.entries.send_modify(|entries| {
            if let Kind::Log(line) = &kind {
                if !self.is_quiet {
                    tracing::info!(run = self.id, "{line}");
                }
                entries.make_room(line);
            } else {
                entries.at_gate = matches!(kind, Kind::Gate(_));
                entries.finished = matches!(kind, Kind::Finished(_));
            }
            entries.push(kind);
        });
    }

    /// Records that an apply has stored its state.
    pub fn record_save(&self) {
        self.entries.send_if_modified(|entries| {
            let is_applying = self.approved.is_cancelled() && !entries.finished;
            is_applying.then(|| entries.push(Kind::Saved(Empty {}))).is_some()
        });
    }

    /// Waits for the manager to supply a file.
    pub async fn want(&self, path: &str) -> Supplied {
        let architecture = match std::env::consts::ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => other,
        };
        let system = std::env::consts::OS.replace("macos", "darwin");
        let wanted = Wanted { path: path.to_owned(), platform: format!("{system}_{architecture}") };
        let (answer, answered) = oneshot::channel();
        self.entries.send_modify(|entries| {
            if !entries.finished {
                entries.wants.insert(entries.count, answer);
                entries.push(Kind::Wanted(wanted));
            }
        });
        match self.cancelled.run_until_cancelled(timeout(SUPPLY_LIMIT, answered)).await {
            Some(Ok(Ok(supplied))) => supplied,
            _ => Err("the manager did not supply it in time".to_owned()),
        }
    }

    /// Answers the `Wanted` event at `position`.
    pub fn supply(&self, position: usize, supplied: Supplied) {
        self.entries.send_if_modified(|entries| {
            if let Some(answer) = entries.wants.remove(&position) {
                // A manager that attaches later must not download it again.
                entries.events.entry(position).and_modify(|event| event.kind = None);
                let _ = answer.send(supplied);
            }
            false
        });
    }

    /// Records a way in which this run treats the module differently from earlier releases, such as
    /// "the module's own backend_override.tf is now used". An existing object's first such plan
    /// waits for approval.
    pub fn add_upgrade_note(&self, what: String) {
        self.entries.send_if_modified(|entries| {
            if !entries.upgrade_notes.contains(&what) {
                entries.upgrade_notes.push(what);
            }
            false
        });
    }

    pub fn upgrade_notes(&self) -> Vec<String> {
        self.entries.borrow().upgrade_notes.clone()
    }

    pub fn trace(&self) -> Trace {
        self.entries.borrow().trace.clone()
    }

    /// Stores `trace` for watchers, and writes it to the trace file.
    pub fn set_trace(&self, trace: &Trace) {
        self.entries.send_if_modified(|entries| {
            if entries.trace == *trace {
                return false;
            }
            if let Some(Err(error)) = self.trace_file.as_ref().map(|file| trace.write_to(file)) {
                tracing::warn!("failed to note what the engine is doing: {error}");
            }
            entries.trace.clone_from(trace);
            true
        });
    }

    /// Whether the run waits at a gate that is still shut.
    pub fn is_at_gate(&self) -> bool {
        self.entries.borrow().at_gate && !self.approved.is_cancelled()
    }

    /// Whether the run finished without a failure, or was cancelled at the plan or its gate.
    pub fn has_succeeded(&self) -> bool {
        let entries = self.entries.borrow();
        let Some(Kind::Finished(finished)) =
            entries.events.last_key_value().and_then(|it| it.1.kind.as_ref())
        else {
            return false;
        };
        finished.failure.as_ref().is_none_or(|failure| {
            failure.cause() == Cause::Cancelled && failure.stage() == Stage::Plan
        })
    }

    pub fn is_finished(&self) -> bool {
        self.entries.borrow().finished
    }

    /// Interrupts the run, and waits until the engine has gone.
    pub async fn stop(&self) {
        self.cancelled.cancel();
        // The sender lives in `self`, so this cannot fail.
        let _ = self.entries.subscribe().wait_for(|entries| entries.finished).await;
    }

    /// The events from `from` on, up to the last.
    pub fn events(&self, from: usize) -> impl Stream<Item = Event> + use<> {
        let start = (self.entries.subscribe(), from, Trace::default());
        stream::unfold(start, |(mut updates, next, mut told)| async move {
            let has_news = |entries: &Entries| {
                entries.finished || entries.count > next || (next > 0 && entries.trace != told)
            };
            let entries = updates.wait_for(has_news).await.ok()?;
            let event = match entries.events.range(next..).next() {
                None if !entries.finished => {
                    told.clone_from(&entries.trace);
                    let kind = Some(Kind::Trace(told.clone()));
                    Event { position: next as u64 - 1, unix_micros: unix_micros(), kind }
                }
                recorded => recorded?.1.clone(),
            };
            drop(entries);
            let next = event.position as usize + 1;
            Some((event, (updates, next, told)))
        })
    }
}

#[cfg(test)]
mod tests {
    use futures::StreamExt;
    use nigari_protocol::Finished;

    use super::*;

    #[tokio::test]
    async fn a_late_watcher_gets_every_event_from_its_position() {
        let journal = Journal::new("r".into());
        for line in ["a", "b"] {
            journal.record(Kind::Log(line.into()));
        }
        let events = journal.events(1);
        journal.record(Kind::Finished(Finished::default()));
        assert_eq!(events.map(|event| event.position).collect::<Vec<_>>().await, [1, 2]);
    }

    #[tokio::test]
    async fn a_flood_of_log_lines_keeps_its_start_and_its_end() {
        let journal = Journal::new("r".into());
        for _ in 0..100 {
            journal.record(Kind::Log("x".repeat(900 << 10)));
        }
        journal.record(Kind::Finished(Finished::default()));
        let positions: Vec<_> = journal.events(0).map(|event| event.position).collect().await;
        assert_eq!(positions, [0, 1, 97, 98, 99, 100]);
    }
}
