//! One manager's recordings: beginning them, and what is done once their shells have gone.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams},
};
use nigari_api::{
    names::pod_name,
    recording::{
        Checkpoint, GrantNote, Link, RECORDING_FORMAT, Recording, RecordingKey, RecordingKeySpec,
        RecordingSpec,
    },
};
use nigari_kube_ext::{
    conditions::whole_seconds,
    garden::failure::{Failure, call, unless_gone},
};
use serde_json::json;
use tokio::sync::{Mutex, OnceCell};

use crate::{
    Recorder, Signer,
    archived::Archived,
    reading::{Whole, usage},
    signing::{key_name, of_latest},
    verify::{TrustedKeys, is_abandoned},
};

/// Annotation: the archive has the sealed recording.
const ARCHIVED: &str = "nigari.dev/archived";
/// Other replicas write the same `RecordingKey` for their own namespaces.
const LINK_ATTEMPTS: usize = 8;
/// How long a key remembers a namespace whose newest recording has expired. Older ones may outlast
/// that, where the retention was lowered.
const HEAD_MEMORY: Duration = Duration::from_hours(24 * 365);

/// How one manager records.
#[derive(Clone)]
pub struct Settings {
    /// The namespace of the Secret with its key.
    pub key_namespace: String,
    /// How long after its start a recording stays in the cluster.
    pub retention: Duration,
    /// The most that one recording holds, uncompressed.
    pub max_mib: u8,
    /// The most that the recordings of one namespace take, compressed.
    pub namespace_max_mib: u32,
    /// What an administrator can do about a namespace that has reached it.
    pub remedy_when_full: &'static str,
    /// The command that installs the CRDs.
    pub crd_command: &'static str,
    /// Where recordings are copied to.
    pub archive: Option<Archived>,
}

/// The shell that is to be recorded. The fields are those of a `Recording`.
#[derive(Clone, Default)]
#[expect(missing_docs, reason = "see above")]
pub struct Subject {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub user: String,
    pub target_namespace: String,
    pub cluster: String,
    pub roles: Vec<String>,
    pub grant: Option<GrantNote>,
    pub is_break_glass: bool,
}

/// Makes and keeps recordings with one manager's rights and key.
pub struct RecordingStore {
    pub(crate) client: Client,
    pub(crate) settings: Settings,
    signer: OnceCell<Signer>,
    /// Held while a recording is linked to the one before it. By namespace, it has those for which that
    /// has failed, and which must be linked before any other.
    unlinked: Mutex<HashMap<String, Recording>>,
}

impl RecordingStore {
    /// Sends no request.
    pub fn new(client: Client, settings: Settings) -> Self {
        Self { client, settings, signer: OnceCell::new(), unlinked: Mutex::default() }
    }

    /// The key, which is read or made at its first use.
    pub async fn signer(&self) -> Result<&Signer, Failure> {
        let secrets = Api::namespaced(self.client.clone(), &self.settings.key_namespace);
        self.signer.get_or_try_init(|| Signer::load(&secrets)).await
    }

    pub(crate) fn api(&self, namespace: Option<String>) -> Api<Recording> {
        Api::namespaced(self.client.clone(), &namespace.unwrap_or_default())
    }

    /// The recording of the shell with this name and UID, if it has been begun.
    pub async fn find(
        &self,
        namespace: &str,
        name: &str,
        uid: &str,
    ) -> Result<Option<Recording>, Failure> {
        let api = self.api(Some(namespace.to_owned()));
        call("read the Recording", api.get_opt(&name_for(name, uid))).await
    }

    /// The subject's recording, which is made if it is missing.
    pub async fn begin(&self, subject: Subject) -> Result<Recording, Failure> {
        let (mut unlinked, namespace) = (self.unlinked.lock().await, subject.namespace.clone());
        let begun = async {
            if let Some(earlier) = unlinked.get(&namespace) {
                self.link(earlier).await?;
            }
            let recording = match self.find(&subject.namespace, &subject.name, &subject.uid).await?
            {
                Some(recording) => recording,
                None => self.create(subject).await?,
            };
            unlinked.insert(namespace.clone(), recording.clone());
            self.link(&recording).await?;
            unlinked.remove(&namespace);
            Ok::<_, Failure>(recording)
        };
        begun.await.map_err(|failure| if failure.is(&[404]) { self.old_crds() } else { failure })
    }

    fn old_crds(&self) -> Failure {
        let command = self.settings.crd_command;
        Failure::Other(format!("the CRDs for recordings are missing or old; run `{command}`"))
    }

    async fn create(&self, subject: Subject) -> Result<Recording, Failure> {
        self.check_room(&subject.namespace).await?.map_err(Failure::Other)?;
        let (signer, now) = (self.signer().await?, whole_seconds(Timestamp::now()));
        let previous = self.published().await?.spec.latest.remove(&subject.namespace);
        let name = name_for(&subject.name, &subject.uid);
        let spec = RecordingSpec {
            format: RECORDING_FORMAT,
            terminal: subject.name,
            terminal_uid: subject.uid,
            user: subject.user,
            target_namespace: subject.target_namespace,
            started_at: now.clone(),
            expires_at: whole_seconds(now.0 + self.settings.retention),
            truncated: None,
            break_glass: subject.is_break_glass.then_some(true),
            cluster: Some(subject.cluster),
            roles: Some(subject.roles),
            grant: subject.grant,
            previous,
            checkpoint: Some(Checkpoint { at: now, parts: 0 }),
            seal: None,
            key: None,
            signature: None,
        };
        let mut recording = Recording::new(&name, spec);
        recording.metadata.namespace = Some(subject.namespace);
        signer.sign_recording(&mut recording);
        let api = self.api(recording.namespace());
        let made =
            call("create the Recording", api.create(&PostParams::default(), &recording)).await?;
        if made.spec != recording.spec {
            // An older schema has dropped the signature.
            call("delete the Recording", api.delete(&name, &DeleteParams::default())).await?;
            return Err(self.old_crds());
        }
        Ok(made)
    }

    /// This manager's `RecordingKey`, which is made if it is missing.
    async fn published(&self) -> Result<RecordingKey, Failure> {
        let (signer, api) = (self.signer().await?, Api::<RecordingKey>::all(self.client.clone()));
        let (public_key, name) = (signer.public_key(), key_name(&signer.public_key()));
        match call("read the RecordingKey", api.get_opt(&name)).await? {
            Some(key)
                if signer.has_signed(&of_latest(&key.spec.latest), Some(&key.spec.signature)) =>
            {
                Ok(key)
            }
            // Signing it again would hide the change.
            Some(_) => Err(Failure::Other(format!(
                "RecordingKey {name} has been changed; see `nigari recordings verify`, and then delete it"
            ))),
            None => {
                let latest = Default::default();
                let spec = RecordingKeySpec {
                    public_key,
                    signature: signer.sign(&of_latest(&latest)),
                    latest,
                };
                let key = RecordingKey::new(&name, spec);
                call("create the RecordingKey", api.create(&PostParams::default(), &key)).await
            }
        }
    }

    /// Makes the key name `recording` as its namespace's newest, unless a later one has been begun.
    async fn link(&self, recording: &Recording) -> Result<(), Failure> {
        let (signer, api) = (self.signer().await?, Api::<RecordingKey>::all(self.client.clone()));
        let (namespace, now) = (recording.namespace().unwrap_or_default(), Timestamp::now());
        let mut outcome = Ok(());
        for _ in 0..LINK_ATTEMPTS {
            let mut key = self.published().await?;
            if key.spec.latest.get(&namespace) != recording.spec.previous.as_ref() {
                return Ok(());
            }
            key.spec.latest.retain(|_, link| link.expires_at.0 > now - HEAD_MEMORY);
            let link =
                Link { name: recording.name_any(), expires_at: recording.spec.expires_at.clone() };
            key.spec.latest.insert(namespace.clone(), link);
            key.spec.signature = signer.sign(&of_latest(&key.spec.latest));
            let (name, params) = (key.name_any(), PostParams::default());
            outcome =
                call("update the RecordingKey", api.replace(&name, &params, &key)).await.map(drop);
            if !outcome.as_ref().is_err_and(|failure| failure.is(&[409])) {
                break;
            }
        }
        outcome
    }

    /// The inner error says that the namespace's share is full. Nothing is evicted, or a user could
    /// erase a recording by making others.
    pub(crate) async fn check_room(&self, namespace: &str) -> Result<Result<(), String>, Failure> {
        let Settings { namespace_max_mib: limit, remedy_when_full, .. } = self.settings;
        let used: u64 = usage(&self.client, Some(namespace)).await?.values().sum();
        Ok((used < u64::from(limit) << 20).then_some(()).ok_or(format!(
            "the recordings of namespace {namespace} fill their {limit} MiB; an administrator must {remedy_when_full}"
        )))
    }

    /// Reads a recording that is to be signed again or archived. Either would hide a change, so one
    /// that has been changed is an error.
    pub(crate) async fn read_own(&self, recording: Recording) -> Result<Whole, Failure> {
        let whole = Whole::read(&self.client, recording).await?;
        match TrustedKeys::of([self.signer().await?.public_key()]).check_chain(&whole) {
            Ok(()) => Ok(whole),
            Err(finding) => Err(Failure::Other(format!(
                "Recording {} cannot be used: {}",
                whole.recording.name_any(),
                finding.in_words().1
            ))),
        }
    }

    async fn is_own(&self, recording: &Recording) -> Result<bool, Failure> {
        Ok(recording.spec.key == Some(key_name(&self.signer().await?.public_key())))
    }

    /// Copies the recording to the archive, if there is one.
    pub(crate) async fn archive(&self, recording: &Recording) -> Result<(), Failure> {
        let Some(archive) = &self.settings.archive else { return Ok(()) };
        let whole = match self.is_own(recording).await? {
            true => self.read_own(recording.clone()).await?,
            // Its key has been replaced. `verify` can still check the copy.
            false => Whole::read(&self.client, recording.clone()).await?,
        };
        archive.put(&whole).await?;
        if recording.spec.seal.is_some() {
            let mark = Patch::Merge(json!({ "metadata": { "annotations": { ARCHIVED: "true" } } }));
            let (api, name) = (self.api(recording.namespace()), recording.name_any());
            call("mark the Recording", api.patch_metadata(&name, &PatchParams::default(), &mark))
                .await?;
        }
        Ok(())
    }

    /// Whether [`Self::tend`] has anything to do for it.
    pub fn needs_tending(&self, recording: &Recording, now: Timestamp) -> bool {
        is_abandoned(recording, now)
            || self.awaits_archive(recording)
            || recording.spec.expires_at.0 <= now
    }

    fn awaits_archive(&self, recording: &Recording) -> bool {
        self.settings.archive.is_some() && recording.spec.seal.is_some() && !is_archived(recording)
    }

    /// For a recording whose shell has gone: seals it if nobody has, archives it, and deletes it once
    /// it has expired. One that the archive should have stays until it does.
    pub async fn tend(&self, recording: Recording) -> Result<(), Failure> {
        let now = Timestamp::now();
        if is_abandoned(&recording, now) && self.is_own(&recording).await? {
            let mut recorder = Recorder::resume(self, recording).await?;
            recorder.note_loss("The shell ended while no manager was recording it");
            return recorder.seal("Not known").await;
        }
        if self.awaits_archive(&recording) {
            self.archive(&recording).await?;
        }
        if recording.spec.expires_at.0 > now {
            return Ok(());
        }
        let (api, name) = (self.api(recording.namespace()), recording.name_any());
        unless_gone(call("delete a Recording", api.delete(&name, &DeleteParams::default())).await)
    }
}

/// Whether the manager has noted that the archive has all of it.
pub fn is_archived(recording: &Recording) -> bool {
    recording.annotations().contains_key(ARCHIVED)
}

fn name_for(name: &str, uid: &str) -> String {
    let digits = String::from_iter(uid.chars().filter(char::is_ascii_hexdigit).take(10));
    pod_name(name, &format!("-{digits}"))
}
