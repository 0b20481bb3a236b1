//! One run as the server holds it: its numbered events, its gate and its result.

use std::{
    collections::HashMap,
    fs::File,
    sync::{Arc, OnceLock},
    time::{Duration, SystemTime},
};

use futures::{Stream, stream};
use tokio::{
    sync::{oneshot, watch},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use crate::{
    protocol::{Cause, Event, Stage, Trace, Wanted, event::Kind},
    work::Workbench,
};

/// Log lines past this many bytes go only to the runner's own output.
const LOG_BUDGET: usize = 4 << 20;

const SUPPLY_LIMIT: Duration = Duration::from_mins(15);

/// A file from the manager, or why there is none.
pub(crate) type Supplied = Result<File, String>;

pub(crate) fn unix_micros() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as i64)
}

#[derive(Default)]
struct Journal {
    events: Vec<Event>,
    log_bytes: usize,
    trace: Trace,
    departures: Vec<String>,
    /// By the position of each one's event.
    wants: HashMap<usize, oneshot::Sender<Supplied>>,
    at_gate: bool,
    finished: bool,
}

pub(crate) struct Run {
    pub id: String,
    pub cancelled: CancellationToken,
    /// Fires when the gate opens.
    pub approved: CancellationToken,
    /// Set once the source is unpacked.
    pub workbench: OnceLock<Workbench>,
    pub outputs: OnceLock<Vec<u8>>,
    /// The state that the engine could not write, gzipped.
    pub unwritten_state: OnceLock<Vec<u8>>,
    pub trace_file: Option<Arc<File>>,
    /// Keeps log lines out of the runner's own output.
    pub is_quiet: bool,
    journal: watch::Sender<Journal>,
}

impl Run {
    pub fn new(id: String) -> Self {
        Self {
            id,
            cancelled: CancellationToken::new(),
            approved: CancellationToken::new(),
            workbench: OnceLock::new(),
            outputs: OnceLock::new(),
            unwritten_state: OnceLock::new(),
            trace_file: None,
            is_quiet: false,
            journal: watch::Sender::default(),
        }
    }

    pub fn record(&self, kind: Kind) {
        self.journal.send_if_modified(|journal| {
            if let Kind::Log(line) = &kind {
                if !self.is_quiet {
                    tracing::info!(run = self.id, "{line}");
                }
                journal.log_bytes += line.len() + size_of::<Event>();
                if journal.log_bytes > LOG_BUDGET {
                    return false;
                }
            } else {
                journal.at_gate = matches!(kind, Kind::Gate(_));
                journal.finished = matches!(kind, Kind::Finished(_));
            }
            journal.events.push(Event {
                position: journal.events.len() as u64,
                unix_micros: unix_micros(),
                kind: Some(kind),
            });
            true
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
        let kind = Some(Kind::Wanted(Wanted {
            path: path.to_owned(),
            platform: format!("{system}_{architecture}"),
        }));
        let (answer, answered) = oneshot::channel();
        self.journal.send_modify(|journal| {
            let position = journal.events.len();
            if !journal.finished {
                journal.wants.insert(position, answer);
                journal.events.push(Event {
                    position: position as u64,
                    unix_micros: unix_micros(),
                    kind,
                });
            }
        });
        match self.cancelled.run_until_cancelled(timeout(SUPPLY_LIMIT, answered)).await {
            Some(Ok(Ok(supplied))) => supplied,
            _ => Err("the manager did not supply it in time".to_owned()),
        }
    }

    pub fn supply(&self, position: usize, supplied: Supplied) {
        self.journal.send_if_modified(|journal| {
            if let Some(answer) = journal.wants.remove(&position) {
                // A manager that attaches later must not download it again.
                journal.events[position].kind = None;
                let _ = answer.send(supplied);
            }
            false
        });
    }

    /// Notes something that this run honours and that earlier releases dropped, such as "the module's
    /// own backend_override.tf is now used". An existing object's first such plan waits for a person.
    pub fn note_departure(&self, what: String) {
        self.journal.send_if_modified(|journal| {
            if !journal.departures.contains(&what) {
                journal.departures.push(what);
            }
            false
        });
    }

    pub fn departures(&self) -> Vec<String> {
        self.journal.borrow().departures.clone()
    }

    pub fn trace(&self) -> Trace {
        self.journal.borrow().trace.clone()
    }

    pub fn set_trace(&self, trace: &Trace) {
        self.journal.send_if_modified(|journal| {
            if journal.trace == *trace {
                return false;
            }
            if let Some(Err(error)) = self.trace_file.as_ref().map(|file| trace.leave_in(file)) {
                tracing::warn!("failed to note what the engine is doing: {error}");
            }
            journal.trace.clone_from(trace);
            true
        });
    }

    /// Whether the run waits at a gate that is still shut.
    pub fn is_at_gate(&self) -> bool {
        self.journal.borrow().at_gate && !self.approved.is_cancelled()
    }

    /// Whether the run came as far as it was let.
    pub fn has_succeeded(&self) -> bool {
        let journal = self.journal.borrow();
        let Some(Kind::Finished(finished)) = journal.events.last().and_then(|it| it.kind.as_ref())
        else {
            return false;
        };
        finished.failure.as_ref().is_none_or(|failure| {
            failure.cause() == Cause::Cancelled && failure.stage() == Stage::Plan
        })
    }

    pub fn is_finished(&self) -> bool {
        self.journal.borrow().finished
    }

    /// Interrupts the run, and waits until the engine has gone.
    pub async fn stop(&self) {
        self.cancelled.cancel();
        // The sender lives in `self`, so this cannot fail.
        let _ = self.journal.subscribe().wait_for(|journal| journal.finished).await;
    }

    /// The events from `from` on, up to the last.
    pub fn events(&self, from: usize) -> impl Stream<Item = Event> + use<> {
        let start = (self.journal.subscribe(), from, Trace::default());
        stream::unfold(start, |(mut updates, next, mut told)| async move {
            let has_news = |journal: &Journal| {
                journal.finished
                    || journal.events.len() > next
                    || (next > 0 && journal.trace != told)
            };
            let journal = updates.wait_for(has_news).await.ok()?;
            let event = match journal.events.get(next) {
                None if !journal.finished => {
                    told.clone_from(&journal.trace);
                    let kind = Some(Kind::Trace(told.clone()));
                    Event { position: next as u64 - 1, unix_micros: unix_micros(), kind }
                }
                recorded => recorded?.clone(),
            };
            drop(journal);
            let next = event.position as usize + 1;
            Some((event, (updates, next, told)))
        })
    }
}

#[cfg(test)]
mod tests {
    use futures::StreamExt;

    use super::*;
    use crate::protocol::Finished;

    #[tokio::test]
    async fn a_late_watcher_gets_every_event_from_its_position() {
        let run = Run::new("r".into());
        for line in ["a", "b"] {
            run.record(Kind::Log(line.into()));
        }
        let events = run.events(1);
        run.record(Kind::Finished(Finished::default()));
        assert_eq!(events.map(|event| event.position).collect::<Vec<_>>().await, [1, 2]);
    }

    #[tokio::test]
    async fn a_flood_of_log_lines_is_capped_and_the_result_still_arrives() {
        let run = Run::new("r".into());
        for _ in 0..100 {
            run.record(Kind::Log("x".repeat(LOG_BUDGET / 10)));
        }
        run.record(Kind::Finished(Finished::default()));
        let events: Vec<_> = run.events(0).collect().await;
        assert_eq!(events.len(), 10);
        assert!(matches!(events[9].kind, Some(Kind::Finished(_))));
    }
}
