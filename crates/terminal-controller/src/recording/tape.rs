//! Turning a container's log into asciicast events, and storing them in parts.

use std::{cmp::Ordering, io::Read};

use flate2::{Compression, read::GzEncoder};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use kube::{
    Client, Resource, ResourceExt,
    api::{Patch, PatchParams},
};
use nigari_api::recording::{Recording, RecordingPart, RecordingPartSpec};
use nigari_kube_ext::garden::failure::{Failure, call};
use nigari_store::{recordings, usage::SIZE_ANNOTATION};
use serde_json::json;

/// A part is rewritten while it grows, so it is kept small.
const PART_BYTES: usize = 128 << 10;
/// The most that is read at once. This plus [`PART_BYTES`] must fit in a part after escaping.
pub const MAX_PIECE_BYTES: u64 = 32 << 10;

/// Appends to a recording, and holds its last part.
#[derive(Default)]
pub struct Tape {
    start: Timestamp,
    limit: usize,
    /// The last part's index, its offset in the recording, and its events.
    index: i64,
    offset: usize,
    events: String,
    /// The time of the latest line. When a log is read again, lines up to it are skipped.
    pub until: Option<Timestamp>,
    /// How many lines have that time. Some runtimes give one time to all the lines of one read.
    lines_at_until: i64,
    /// How many of those are still to be skipped. `None` once the log has reached new lines.
    repeats_ahead: Option<i64>,
    /// Set in the middle of a line that comes in pieces: whether that line is new.
    line_goes_on: Option<bool>,
    is_dirty: bool,
    pub is_full: bool,
}

impl Tape {
    pub async fn resume(
        client: &Client,
        recording: &Recording,
        limit: usize,
    ) -> Result<Self, Failure> {
        let is_full = recording.spec.truncated == Some(true);
        let empty = Self { start: recording.spec.started_at.0, limit, is_full, ..Self::default() };
        let Some(last) = recordings::parts(client, recording).await?.pop() else {
            return Ok(empty);
        };
        let (index, offset) = (last.spec.index, usize::try_from(last.spec.offset).unwrap_or(limit));
        Ok(Self {
            index,
            offset,
            events: recordings::events(&last)?,
            until: last.spec.until.parse().ok(),
            lines_at_until: last.spec.lines_at_until,
            ..empty
        })
    }

    /// Call this before reading the log again.
    pub fn expect_repeats(&mut self) {
        (self.line_goes_on, self.repeats_ahead) = (None, Some(self.lines_at_until));
    }

    /// Counts a line with this time. Returns false if it is recorded already.
    fn accepts(&mut self, time: Timestamp) -> bool {
        match (Some(time).cmp(&self.until), &mut self.repeats_ahead) {
            (Ordering::Less, Some(_)) => return false,
            (Ordering::Equal, Some(ahead @ 1..)) => {
                *ahead -= 1;
                return false;
            }
            // The node's clock was set back.
            (Ordering::Less, None) => {}
            (Ordering::Equal, _) => self.lines_at_until += 1,
            (Ordering::Greater, _) => (self.until, self.lines_at_until) = (Some(time), 1),
        }
        self.repeats_ahead = None;
        true
    }

    /// `piece` is a line with its time in front, or a part of one that is too long.
    pub fn add(&mut self, piece: &[u8]) {
        let piece = String::from_utf8_lossy(piece);
        let (is_new, text) = match self.line_goes_on {
            Some(is_new) => (is_new, &*piece),
            None => {
                // A line without a time is an error message from the kubelet.
                let timed =
                    piece.split_once(' ').and_then(|(time, text)| Some((time.parse().ok()?, text)));
                let Some((time, text)) = timed else { return };
                (self.accepts(time), text)
            }
        };
        // Some runtimes drop the carriage return.
        let line = text
            .strip_suffix('\n')
            .map(|line| format!("{}\r\n", line.strip_suffix('\r').unwrap_or(line)));
        self.line_goes_on = line.is_none().then_some(is_new);
        if !is_new || self.is_full {
            return;
        }
        let millis =
            self.until.map_or(0, |time| time.duration_since(self.start).as_millis().max(0));
        let event = |text: &str| format!("{}\n", json!([millis as f64 / 1000.0, "o", text]));
        let next = event(line.as_deref().unwrap_or(text));
        self.is_full = self.offset + self.events.len() + next.len() > self.limit;
        self.events += &if self.is_full {
            event("\r\n[The recording has reached its limit.]\r\n")
        } else {
            next
        };
        self.is_dirty = true;
    }

    /// How many bytes of events it has.
    pub fn length(&self) -> usize {
        self.offset + self.events.len()
    }

    /// Makes the next line the one that finds the recording full.
    pub fn leave_no_room(&mut self) {
        self.limit = 0;
    }

    pub fn needs_storing(&self) -> bool {
        self.events.len() >= PART_BYTES
    }

    pub async fn store(&mut self, client: &Client, recording: &Recording) -> Result<(), Failure> {
        if self.is_dirty {
            let mut packed = Vec::new();
            let pack = GzEncoder::new(self.events.as_bytes(), Compression::default())
                .read_to_end(&mut packed);
            pack.map_err(|error| {
                Failure::Other(format!("failed to compress the recording: {error}"))
            })?;
            let (name, size) = (format!("{}-{}", recording.name_any(), self.index), packed.len());
            let mut part = RecordingPart::new(
                &name,
                RecordingPartSpec {
                    recording: recording.name_any(),
                    index: self.index,
                    offset: self.offset as i64,
                    until: self.until.unwrap_or_default().to_string(),
                    lines_at_until: self.lines_at_until,
                    events: ByteString(packed),
                },
            );
            part.annotations_mut().insert(SIZE_ANNOTATION.to_owned(), size.to_string());
            part.metadata.owner_references = Some(recording.owner_ref(&()).into_iter().collect());
            let (api, params) =
                (recordings::api(client, recording), PatchParams::apply("nigari").force());
            call("store the recording", api.patch_metadata(&name, &params, &Patch::Apply(part)))
                .await?;
            self.is_dirty = false;
        }
        if self.needs_storing() {
            (self.index, self.offset) =
                (self.index + 1, self.offset + std::mem::take(&mut self.events).len());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(tape: &mut Tape, pieces: &[&str]) {
        tape.expect_repeats();
        pieces.iter().for_each(|piece| tape.add(piece.as_bytes()));
    }

    #[test]
    fn lines_with_the_same_time_or_an_earlier_one_are_each_kept_once() {
        let log = [(2, "a"), (2, "b"), (2, "c"), (1, "d"), (3, "e")]
            .map(|(second, text)| format!("1970-01-01T00:00:0{second}Z {text}\n"));
        let (log, mut tape) =
            (log.each_ref().map(String::as_str), Tape { limit: 1000, ..Tape::default() });
        for pieces in [&log[..2], &log[..2], &log, &log] {
            read(&mut tape, pieces);
        }
        let texts = tape.events.lines().map(|event| &event[10..11]);
        assert_eq!(String::from_iter(texts), "abcde");
    }

    #[test]
    fn a_log_that_is_read_again_adds_only_what_is_new() {
        let log = [
            "1970-01-01T00:00:01.5Z $ ls\r\n",
            "1970-01-01T00:00:02Z lo",
            "ng \x1b[1m\n",
            "no such container\n",
        ];
        let mut tape = Tape { limit: 1000, ..Tape::default() };
        for pieces in [&log[..1], &log, &log] {
            read(&mut tape, pieces);
        }
        let events =
            [r#"[1.5,"o","$ ls\r\n"]"#, r#"[2.0,"o","lo"]"#, r#"[2.0,"o","ng \u001b[1m\r\n"]"#];
        assert_eq!(Vec::from_iter(tape.events.lines()), events);
    }

    #[test]
    fn a_full_recording_says_so_once_and_takes_no_more() {
        let mut tape = Tape { limit: 60, offset: 20, ..Tape::default() };
        (1..9)
            .for_each(|second| tape.add(format!("1970-01-01T00:00:0{second}Z line\n").as_bytes()));
        assert!(
            tape.is_full
                && tape.events.lines().count() == 2
                && tape.events.contains("reached its limit")
        );
    }
}
