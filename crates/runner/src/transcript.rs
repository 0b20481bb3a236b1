//! What a break-glass session's shells have printed, until the manager has stored it.
//!
//! It stays out of the container's log, which people may read who may not read Secrets.

use std::{
    collections::VecDeque,
    time::{Duration, SystemTime},
};

use nigari_protocol::{ShellEvent, TranscribeRequest};
use tokio::{sync::watch, time::timeout};
use tokio_util::sync::CancellationToken;

/// With more than this unstored, the shells stall, so that nothing is shown unrecorded.
const MAX_HELD_BYTES: usize = 4 << 20;
const MAX_ANSWER_BYTES: usize = 256 << 10;
const NEWS_WAIT: Duration = Duration::from_secs(1);
/// It is below a pod's usual grace period.
const LAST_WAIT: Duration = Duration::from_secs(20);

pub(crate) fn unix_micros() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as i64)
}

#[derive(Default)]
struct Held {
    /// The position of the first event.
    first: u64,
    events: VecDeque<ShellEvent>,
    bytes: usize,
    is_closed: bool,
}

#[derive(Default)]
pub(crate) struct Transcript {
    held: watch::Sender<Held>,
    pub watchers: watch::Sender<Vec<String>>,
    /// Fires when the manager ends the session.
    pub stopped: CancellationToken,
}

fn size(event: &ShellEvent) -> usize {
    event.text.len() + size_of::<ShellEvent>()
}

impl Transcript {
    /// Waits while too much is unstored.
    pub async fn add(&self, code: &str, text: String) {
        let _ = self.held.subscribe().wait_for(|held| held.bytes < MAX_HELD_BYTES).await;
        let event = ShellEvent { unix_micros: unix_micros(), code: code.to_owned(), text };
        self.held.send_modify(|held| {
            held.bytes += size(&event);
            held.events.push_back(event);
        });
    }

    /// Ends it, and gives the manager time to store the rest.
    pub async fn close(&self) {
        // The manager confirms this event only once it has sealed the recording.
        let last = ShellEvent {
            unix_micros: unix_micros(),
            code: "m".to_owned(),
            text: "The session ended".to_owned(),
        };
        self.held.send_modify(|held| {
            held.bytes += size(&last);
            held.events.push_back(last);
            held.is_closed = true;
        });
        let mut held = self.held.subscribe();
        let _ = timeout(LAST_WAIT, async {
            held.wait_for(|held| held.events.is_empty()).await.is_ok()
        })
        .await;
    }

    pub async fn answer(&self, request: TranscribeRequest) -> nigari_protocol::Transcript {
        let TranscribeRequest { from, stored, watchers, stop, .. } = request;
        if stop {
            self.stopped.cancel();
        }
        self.watchers
            .send_if_modified(|known| std::mem::replace(known, watchers.clone()) != watchers);
        self.held.send_modify(|held| {
            while held.first < stored
                && let Some(event) = held.events.pop_front()
            {
                (held.first, held.bytes) = (held.first + 1, held.bytes - size(&event));
            }
        });
        let mut changes = self.held.subscribe();
        let has_news = |held: &Held| held.is_closed || held.first + held.events.len() as u64 > from;
        let _ = timeout(NEWS_WAIT, async { changes.wait_for(has_news).await.is_ok() }).await;
        let held = self.held.borrow();
        let (from, mut bytes) = (from.max(held.first), 0);
        let wanted = held.events.iter().skip((from - held.first) as usize);
        let events = Vec::from_iter(wanted.cloned().take_while(|event| {
            bytes += size(event);
            bytes <= MAX_ANSWER_BYTES
        }));
        nigari_protocol::Transcript {
            from,
            events,
            is_closed: held.is_closed && bytes <= MAX_ANSWER_BYTES,
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_flood_stalls_until_the_manager_has_stored_some_and_nothing_is_lost() {
        let (transcript, piece) = (Transcript::default(), "x".repeat(8 << 10));
        let mut added = 0;
        while tokio::task::unconstrained(transcript.add("o", piece.clone()))
            .now_or_never()
            .is_some()
        {
            added += 1;
        }
        assert!(added * piece.len() <= MAX_HELD_BYTES + piece.len());
        let mut from = 0;
        while from < added as u64 {
            let answer = transcript
                .answer(TranscribeRequest { from, stored: from, ..Default::default() })
                .await;
            assert_eq!(answer.from, from);
            from += answer.events.len() as u64;
        }
        assert!(tokio::task::unconstrained(transcript.add("o", piece)).now_or_never().is_some());
    }
}
