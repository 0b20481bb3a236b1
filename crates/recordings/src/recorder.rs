//! Appending to one recording, in signed parts.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::ByteString;
use kube::{
    Resource, ResourceExt,
    api::{Patch, PatchParams},
};
use nigari_api::recording::{Checkpoint, Recording, RecordingPart, RecordingPartSpec, Seal};
use nigari_base::{files::gzip, text::shorten};
use nigari_kube_ext::{
    conditions::whole_seconds,
    garden::failure::{Failure, call},
};
use nigari_store::usage::SIZE_ANNOTATION;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use crate::{RecordingStore, reading, signing::of_part};

/// A part is rewritten while it grows, so it is kept small.
const PART_BYTES: usize = 128 << 10;
/// How much is recorded between two looks at the namespace's share.
const ROOM_CHECK_BYTES: usize = 512 << 10;
const CHECKPOINT_INTERVAL: Duration = Duration::from_mins(1);
/// The archive must not hold the recording up. What fails is sent again later.
const ARCHIVE_LIMIT: Duration = Duration::from_secs(10);
const MAX_NOTE_BYTES: usize = 1500;
const RETRY: Duration = Duration::from_secs(1);

/// How far the source has been read. It is stored with each part, so that a new manager goes on there.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cursor {
    /// The time of the latest event.
    pub until: Option<Timestamp>,
    /// What the source counts.
    pub count: i64,
}

/// Holds a recording's last part. Its methods may be cancelled and called again.
pub struct Recorder<'a> {
    store: &'a RecordingStore,
    recording: Recording,
    /// The last part's index, its offset in the recording, and its events.
    index: i64,
    offset: usize,
    events: String,
    /// The digests of the part before the last, and of the latest that was stored.
    previous: String,
    digest: String,
    stored_parts: i64,
    is_dirty: bool,
    is_header_dirty: bool,
    limit: usize,
    is_full: bool,
    /// Its length at the last look at the namespace's share, and when it was last archived.
    checked_at: usize,
    archived_at: usize,
    checkpoint_due: Instant,
    /// The source sets it as it adds events.
    pub cursor: Cursor,
}

impl<'a> Recorder<'a> {
    /// The most text for one event. With it, a part still fits after escaping.
    pub const MAX_TEXT_BYTES: usize = 32 << 10;
    /// A shell that must be recorded is ended once that has failed for this long.
    pub const FAILURE_LIMIT: Duration = Duration::from_secs(20);

    /// Goes on where the recording ends. Fails if it has been tampered with.
    pub async fn resume(store: &'a RecordingStore, recording: Recording) -> Result<Self, Failure> {
        let reading::Whole { recording, parts } = store.read_own(recording).await?;
        let last = parts.last();
        let events = last.map(reading::unpack).transpose();
        Ok(Self {
            store,
            index: last.map_or(0, |it| it.index),
            offset: last.map_or(0, |it| it.offset as usize),
            events: events
                .map_err(|error| {
                    Failure::Other(format!("failed to unpack the recording: {error}"))
                })?
                .unwrap_or_default(),
            previous: last.and_then(|it| it.previous.clone()).unwrap_or_default(),
            digest: last.map(|it| of_part(&recording, it)).unwrap_or_default(),
            stored_parts: parts.len() as i64,
            is_dirty: false,
            is_header_dirty: false,
            limit: usize::from(store.settings.max_mib) << 20,
            is_full: false,
            checked_at: 0,
            archived_at: 0,
            checkpoint_due: Instant::now(),
            cursor: last
                .map(|it| Cursor { until: it.until.parse().ok(), count: it.lines_at_until })
                .unwrap_or_default(),
            recording,
        })
    }

    /// The recording, as it was last written.
    pub fn recording(&self) -> &Recording {
        &self.recording
    }

    /// Whether its latest output is not the end of a line.
    pub fn ends_mid_line(&self) -> bool {
        let mut events = self
            .events
            .lines()
            .rev()
            .filter_map(|line| serde_json::from_str::<reading::Event>(line).ok());
        events.find(|(_, code, _)| code == "o").is_some_and(|(.., text)| !text.ends_with('\n'))
    }

    /// Whether it takes no more output.
    pub fn is_full(&self) -> bool {
        self.is_full
    }

    /// Whether [`Self::store`] must be called before more is added.
    pub fn needs_storing(&self) -> bool {
        self.events.len() >= PART_BYTES
    }

    /// Adds an event with one of asciicast's codes.
    pub fn add(&mut self, at: Timestamp, code: &str, text: &str) {
        if self.is_full {
            return;
        }
        if self.length() + text.len() > self.limit {
            self.is_full = true;
            // After a change of manager, it may have said so already.
            if !self.events.contains(r#""m","The recording has reached its limit""#) {
                self.note_loss("The recording has reached its limit");
            }
            return;
        }
        self.push(at, code, text);
    }

    /// Adds a marker in the manager's words.
    pub fn note(&mut self, text: &str) {
        self.add(Timestamp::now(), "m", &shorten(text, MAX_NOTE_BYTES));
    }

    /// Says for good that some output is missing.
    pub fn note_loss(&mut self, why: &str) {
        self.push(Timestamp::now(), "m", &shorten(why, MAX_NOTE_BYTES));
        (self.recording.spec.truncated, self.is_header_dirty) = (Some(true), true);
    }

    fn push(&mut self, at: Timestamp, code: &str, text: &str) {
        let millis = at.duration_since(self.recording.spec.started_at.0).as_millis().max(0);
        self.events += &format!("{}\n", json!([millis as f64 / 1000.0, code, text]));
        self.is_dirty = true;
    }

    fn length(&self) -> usize {
        self.offset + self.events.len()
    }

    /// Stores what has been added. Call it every few seconds even if nothing has.
    pub async fn store(&mut self) -> Result<(), Failure> {
        if self.recording.spec.seal.is_some() {
            return Ok(());
        }
        self.store_part().await?;
        if self.length() >= self.checked_at + ROOM_CHECK_BYTES {
            if self
                .store
                .check_room(&self.recording.namespace().unwrap_or_default())
                .await?
                .is_err()
            {
                self.limit = 0;
            }
            self.checked_at = self.length();
        }
        if self.is_header_dirty || self.checkpoint_due <= Instant::now() {
            self.store_header(None).await?;
            if std::mem::replace(&mut self.archived_at, self.offset + self.events.len())
                != self.length()
            {
                self.archive().await;
            }
        }
        Ok(())
    }

    /// Stores the rest, and ends the recording. It does nothing to one that has ended.
    pub async fn seal(&mut self, why: &str) -> Result<(), Failure> {
        if self.recording.spec.seal.is_none() {
            self.store_part().await?;
            self.store_header(Some(Seal {
                digest: self.digest.clone(),
                why: shorten(why, MAX_NOTE_BYTES),
            }))
            .await?;
            self.archive().await;
        }
        Ok(())
    }

    /// The same for the last chance, which one failed call must not spoil.
    pub async fn seal_patiently(&mut self, why: &str) -> Result<(), Failure> {
        let began = Instant::now();
        loop {
            match self.seal(why).await {
                Err(failure)
                    if began.elapsed() < Self::FAILURE_LIMIT && !failure.is(&[403, 404, 422]) =>
                {
                    sleep(RETRY).await
                }
                sealed => return sealed,
            }
        }
    }

    async fn archive(&self) {
        let late = |_| Err(Failure::Other("the archive did not answer in time".into()));
        if let Err(failure) =
            timeout(ARCHIVE_LIMIT, self.store.archive(&self.recording)).await.unwrap_or_else(late)
        {
            tracing::warn!(
                name = self.recording.name_any(),
                "a recording is not archived yet: {failure}"
            );
        }
    }

    async fn store_part(&mut self) -> Result<(), Failure> {
        if self.is_dirty {
            let recording = &self.recording;
            let packed = gzip(self.events.as_bytes()).map_err(|error| {
                Failure::Other(format!("failed to compress the recording: {error}"))
            })?;
            let (name, size) = (format!("{}-{}", recording.name_any(), self.index), packed.len());
            let mut spec = RecordingPartSpec {
                recording: recording.name_any(),
                index: self.index,
                offset: self.offset as i64,
                until: self.cursor.until.map(|it| it.to_string()).unwrap_or_default(),
                lines_at_until: self.cursor.count,
                events: ByteString(packed),
                user: Some(recording.spec.user.clone()),
                previous: Some(self.previous.clone()),
                signature: None,
            };
            let digest = of_part(recording, &spec);
            spec.signature = Some(self.store.signer().await?.sign(&digest));
            let mut part = RecordingPart::new(&name, spec);
            part.annotations_mut().insert(SIZE_ANNOTATION.to_owned(), size.to_string());
            part.metadata.owner_references = Some(recording.owner_ref(&()).into_iter().collect());
            let (api, params) =
                (reading::api(&self.store.client, recording), PatchParams::apply("nigari").force());
            call("store the recording", api.patch_metadata(&name, &params, &Patch::Apply(part)))
                .await?;
            (self.digest, self.stored_parts, self.is_dirty) = (digest, self.index + 1, false);
        }
        if self.needs_storing() {
            self.offset += std::mem::take(&mut self.events).len();
            (self.index, self.previous) = (self.index + 1, self.digest.clone());
        }
        Ok(())
    }

    async fn store_header(&mut self, seal: Option<Seal>) -> Result<(), Failure> {
        let mut next = self.recording.clone();
        let checkpoint =
            Checkpoint { at: whole_seconds(Timestamp::now()), parts: self.stored_parts };
        (next.spec.checkpoint, next.spec.seal) = (Some(checkpoint), seal);
        self.store.signer().await?.sign_recording(&mut next);
        // The UID makes this fail if the Recording has been deleted and made again.
        let change = Patch::Merge(json!({ "metadata": { "uid": next.uid() }, "spec": next.spec }));
        let (api, name) = (self.store.api(next.namespace()), next.name_any());
        call("update the Recording", api.patch_metadata(&name, &PatchParams::default(), &change))
            .await?;
        (self.recording, self.is_header_dirty) = (next, false);
        self.checkpoint_due = Instant::now() + CHECKPOINT_INTERVAL;
        Ok(())
    }
}
