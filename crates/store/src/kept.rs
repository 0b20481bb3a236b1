//! Each state's latest copy, in the trust namespace, where deleting its own namespace does not
//! reach it.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, PartialObjectMeta, Patch},
};
use nigari_api::Reason;
use nigari_base::digest::sha256;
use nigari_kube_ext::{
    errors::is_status,
    objects::{list_secrets, patch},
    problem::Problem,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    state_file::{PLAIN_BYTES, SLICE_LABEL, StateFile},
    state_secret::StateSecret,
    usage::SIZE_ANNOTATION,
};

/// A label with the namespace that the state is from, and an annotation with its [`Note`].
pub const KEPT_LABEL: &str = "nigari.dev/kept-state";

/// What a copy is of. It is stored as JSON, so fields are only added.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Note {
    /// Where the state was.
    pub origin: StateSecret,
    /// The name of its object.
    pub object: String,
    /// Its lineage.
    pub lineage: String,
    /// Its serial.
    pub serial: i64,
    /// How many resources it tracks.
    pub resources: i64,
    /// Its size, gzipped.
    pub bytes: u64,
    /// When it was copied.
    pub made_at: Timestamp,
    /// When its object was deleted, or another state took its place.
    pub released_at: Option<Timestamp>,
}

/// A copy, as it was read.
pub struct Kept {
    /// What it is of.
    pub note: Note,
    head: PartialObjectMeta<Secret>,
}

impl Kept {
    fn of(head: PartialObjectMeta<Secret>) -> Option<Self> {
        Some(Self { note: serde_json::from_str(head.annotations().get(KEPT_LABEL)?).ok()?, head })
    }

    /// The name of its Secret.
    pub fn name(&self) -> String {
        self.head.name_any()
    }

    /// Whether it is the copy of the state at `origin`, and not one that was set aside.
    pub fn is_latest_of(&self, origin: &StateSecret) -> bool {
        self.name() == name_for(origin)
    }
}

/// The copies in one trust namespace.
pub struct KeptStates {
    client: Client,
    namespace: String,
}

fn name_for(origin: &StateSecret) -> String {
    format!("state-{}", &sha256(format!("{}/{}", origin.namespace, origin.name()).as_bytes())[..32])
}

impl KeptStates {
    /// The copies in the trust namespace `namespace`.
    pub fn of(client: &Client, namespace: &str) -> Self {
        Self { client: client.clone(), namespace: namespace.to_owned() }
    }

    /// The copy of the state at `origin`.
    pub async fn find(&self, origin: &StateSecret) -> kube::Result<Option<Kept>> {
        Ok(self.secrets().get_metadata_opt(&name_for(origin)).await?.and_then(Kept::of))
    }

    /// The copies from one namespace, or from all.
    pub async fn list(&self, origin: Option<&str>) -> kube::Result<Vec<Kept>> {
        let from = origin.map(|namespace| format!("={namespace}")).unwrap_or_default();
        let heads = ListParams::default().labels(&format!("{KEPT_LABEL}{from},!{SLICE_LABEL}"));
        Ok(list_secrets(&self.secrets(), heads).await?.into_iter().filter_map(Kept::of).collect())
    }

    /// The gzipped state.
    pub async fn read(&self, kept: &Kept) -> Result<Vec<u8>, Problem> {
        let (name, file) = (kept.name(), self.file(&kept.name()));
        let head = file.head().await;
        let head =
            head.map_err(Problem::api(Reason::StorageFailed, format!("read Secret {name}")))?;
        let gone = || Problem::transient(Reason::StorageFailed, format!("Secret {name} has gone"));
        file.content(&head.ok_or_else(gone)?).await
    }

    /// Stores a copy in the place of `earlier`. It fails with a conflict if that has changed.
    pub async fn put(
        &self,
        note: &Note,
        packed: &[u8],
        earlier: Option<&Kept>,
    ) -> kube::Result<()> {
        let file = self.file(&name_for(&note.origin));
        let head = match earlier {
            // With slices, old or new, the write needs the head's value, or stores it again first.
            Some(kept) if kept.note.bytes.max(note.bytes) <= PLAIN_BYTES as u64 => {
                Secret { metadata: kept.head.metadata.clone(), ..Secret::default() }
            }
            Some(kept) => {
                let mut head = file.head().await?.unwrap_or_default();
                head.metadata.resource_version = kept.head.resource_version();
                head
            }
            None => match write(&file, Secret::default(), note, packed).await {
                // One without a note is left from a first write that was cut off.
                Err(error) if is_status(&error, 409) => {
                    let found = file.head().await?;
                    found.filter(|it| !it.annotations().contains_key(KEPT_LABEL)).ok_or(error)?
                }
                written => return written,
            },
        };
        write(&file, head, note, packed).await
    }

    /// Stores the state of `kept` again, under a name of its own and as released.
    pub async fn set_aside(&self, kept: &Kept, packed: &[u8]) -> kube::Result<()> {
        let unique = sha256(format!("{} {}", kept.note.lineage, kept.note.serial).as_bytes());
        let file = self.file(&format!("{}-{}", kept.name(), &unique[..8]));
        let note = Note { released_at: Some(Timestamp::now()), ..kept.note.clone() };
        write(&file, file.head().await?.unwrap_or_default(), &note, packed).await
    }

    /// Starts the time after which the copy is deleted, unless that has started.
    pub async fn release(&self, kept: &Kept) -> kube::Result<()> {
        if kept.note.released_at.is_some() {
            return Ok(());
        }
        let note = json!(Note { released_at: Some(Timestamp::now()), ..kept.note.clone() });
        let metadata = json!({
            "resourceVersion": kept.head.resource_version(),
            "annotations": { KEPT_LABEL: note.to_string() },
        });
        let change = Patch::Merge(json!({ "metadata": metadata }));
        self.secrets().patch_metadata(&kept.name(), &patch(), &change).await.map(drop)
    }

    /// Deletes the copy. It fails with a conflict if that has changed.
    pub async fn delete(&self, kept: &Kept) -> kube::Result<()> {
        self.file(&kept.name()).delete(&kept.head).await
    }

    fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    fn file(&self, name: &str) -> StateFile {
        StateFile::of(&self.client, &self.namespace, name)
    }
}

async fn write(file: &StateFile, mut head: Secret, note: &Note, packed: &[u8]) -> kube::Result<()> {
    // Slices state their own size.
    let own_bytes = if note.bytes > PLAIN_BYTES as u64 { 0 } else { note.bytes };
    head.labels_mut().insert(KEPT_LABEL.to_owned(), note.origin.namespace.clone());
    let annotations = vec![
        (KEPT_LABEL.to_owned(), serde_json::to_string(note).map_err(kube::Error::SerdeError)?),
        (SIZE_ANNOTATION.to_owned(), own_bytes.to_string()),
    ];
    file.write_with(head, annotations, packed).await.map(drop)
}
