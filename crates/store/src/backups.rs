//! Backups of an object's state: from before its latest applies, and any that could not be written.
//!
//! A backup has the bytes that the backend had, so encrypted state stays encrypted.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, ListParams, ObjectMeta},
};
use nigari_api::{
    Reason, Terraform,
    names::{label_value, object_name},
};
use nigari_base::digest::sha256;
use nigari_kube_ext::{objects::list_secrets, problem::Problem};
use serde::{Deserialize, Serialize};

use crate::{slices, state_secret::StateHeader, usage::stored_size};

/// The Secrets' type, a label with their object's name, and an annotation with their [`Backup`].
pub const BACKUP_KEY: &str = "nigari.dev/backup";
const KEPT_PER_OBJECT: usize = 5;
/// Counted separately, so that retries never evict the backup from before the first failed apply.
const RETRIES_KEPT_PER_OBJECT: usize = 2;

/// Why a backup was made.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum BackupKind {
    /// An apply was about to change the state.
    BeforeApply,
    /// The same, after an apply that had failed.
    BeforeRetry,
    /// A restore was about to replace it.
    BeforeRestore,
    /// An apply could not write it to the backend. It is the only copy, so it is never pruned.
    Rescued,
}

/// A backup's metadata. It is stored as JSON, so fields are only added.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Backup {
    /// The name of its first Secret.
    pub id: String,
    /// Why it was made.
    pub kind: BackupKind,
    /// The state's lineage.
    pub lineage: String,
    /// The state's serial.
    pub serial: i64,
    /// When it was made.
    pub made_at: Timestamp,
    /// The SHA-256 of the gzipped state.
    pub digest: String,
}

/// A backup, and those of its Secrets that exist.
struct Listed {
    backup: Backup,
    object: String,
    secrets: Vec<String>,
    bytes: u64,
}

impl Listed {
    fn is_retry(&self) -> bool {
        self.backup.kind == BackupKind::BeforeRetry
    }
}

/// The backups for one object name in one namespace.
pub struct Backups {
    secrets: Api<Secret>,
    object: String,
}

impl Backups {
    /// The backups of the object named `object`, which need not exist.
    pub fn of(client: &Client, namespace: &str, object: &str) -> Self {
        Self { secrets: Api::namespaced(client.clone(), namespace), object: object.to_owned() }
    }

    /// Stores a gzipped state, unless it is there already, and returns its id.
    pub async fn put(
        &self,
        owner: &Terraform,
        kind: BackupKind,
        header: StateHeader,
        packed: &[u8],
    ) -> Result<String, kube::Error> {
        let (StateHeader { lineage, serial }, digest) = (header, sha256(packed));
        let unique =
            sha256(format!("{} {kind:?} {digest}", owner.uid().unwrap_or_default()).as_bytes());
        let id = object_name(
            &self.object,
            &format!("-state-{}-{}", serial.unsigned_abs(), &unique[..8]),
        );
        let backup =
            Backup { id: id.clone(), kind, lineage, serial, made_at: Timestamp::now(), digest };
        let described = serde_json::to_string(&backup).map_err(kube::Error::SerdeError)?;
        let metadata = |index: usize| ObjectMeta {
            name: Some(slice_name(&id, index)),
            labels: Some([(BACKUP_KEY.to_owned(), label_value(&self.object))].into()),
            annotations: Some([(BACKUP_KEY.to_owned(), described.clone())].into()),
            owner_references: owner
                .owner_ref(&())
                .filter(|_| kind != BackupKind::Rescued)
                .map(|it| vec![it]),
            ..ObjectMeta::default()
        };
        slices::put(&self.secrets, BACKUP_KEY, packed, metadata).await.map(|_| id)
    }

    /// The complete backups, oldest first.
    pub async fn list(&self) -> Result<Vec<Backup>, Problem> {
        let listed =
            self.listed().await.map_err(Problem::api(Reason::StorageFailed, "list the backups"))?;
        Ok(listed
            .into_iter()
            .filter(|it| it.secrets.contains(&it.backup.id))
            .map(|it| it.backup)
            .collect())
    }

    /// Reads the gzipped state, and checks its digest.
    pub async fn read(&self, backup: &Backup) -> Result<Vec<u8>, Problem> {
        slices::read(&self.secrets, &backup.digest, |index| slice_name(&backup.id, index)).await
    }

    /// The size of the backups that [`trim`] never deletes: this object's, and those of the rest of
    /// its namespace.
    pub async fn protected_bytes(&self) -> Result<(u64, u64), kube::Error> {
        let (listed, name) = (list(&self.secrets, BACKUP_KEY).await?, label_value(&self.object));
        let (protected, _) = by_protection(&listed);
        let sum = |is_own: bool| {
            protected.iter().filter(|it| (it.object == name) == is_own).map(|it| it.bytes).sum()
        };
        Ok((sum(true), sum(false)))
    }

    /// Deletes the oldest backups beyond the limits. Keeps the id `latest`, which can be an old
    /// backup if the same state was stored before.
    pub async fn prune(&self, latest: &str) -> Result<(), kube::Error> {
        let mut listed = self.listed().await?;
        listed.retain(|it| it.backup.kind != BackupKind::Rescued);
        listed.sort_by_key(|it| it.backup.id == latest);
        let (retries, others): (Vec<_>, Vec<_>) = listed.iter().rev().partition(|it| it.is_retry());
        for old in
            retries.iter().skip(RETRIES_KEPT_PER_OBJECT).chain(others.iter().skip(KEPT_PER_OBJECT))
        {
            delete(&self.secrets, old).await?;
        }
        Ok(())
    }

    async fn listed(&self) -> Result<Vec<Listed>, kube::Error> {
        list(&self.secrets, &format!("{BACKUP_KEY}={}", label_value(&self.object))).await
    }
}

fn slice_name(id: &str, index: usize) -> String {
    if index == 0 { id.to_owned() } else { object_name(id, &format!("-{index}")) }
}

/// Oldest first.
async fn list(secrets: &Api<Secret>, labels: &str) -> Result<Vec<Listed>, kube::Error> {
    let ours = ListParams::default().labels(labels).fields(&format!("type={BACKUP_KEY}"));
    let mut by_id = BTreeMap::new();
    for secret in list_secrets(secrets, ours).await? {
        let note = |name: &str| secret.annotations().get(name).map_or("", String::as_str);
        let Ok(backup) = serde_json::from_str::<Backup>(note(BACKUP_KEY)) else { continue };
        let listed = by_id.entry(backup.id.clone()).or_insert_with(|| {
            let object = secret.labels().get(BACKUP_KEY).cloned().unwrap_or_default();
            Listed { backup, object, secrets: Vec::new(), bytes: 0 }
        });
        listed.secrets.push(secret.name_any());
        listed.bytes += stored_size(&secret);
    }
    let mut listed = Vec::from_iter(by_id.into_values());
    listed.sort_by_key(|it| it.backup.made_at);
    Ok(listed)
}

async fn delete(secrets: &Api<Secret>, listed: &Listed) -> Result<(), kube::Error> {
    for name in &listed.secrets {
        secrets.delete_opt(name, &DeleteParams::default()).await?;
    }
    Ok(())
}

/// Those that must stay, and the others, newest first. A rescued state stays, and so do each
/// object's latest backup and its latest from before a failed apply.
fn by_protection(listed: &[Listed]) -> (Vec<&Listed>, Vec<&Listed>) {
    let mut seen = HashSet::new();
    listed.iter().rev().partition(|it| {
        it.backup.kind == BackupKind::Rescued || {
            let is_latest = seen.insert((&it.object, true));
            (!it.is_retry() && seen.insert((&it.object, false))) || is_latest
        }
    })
}

/// For a backup's Secret: a name that it shares with the backups which replace it, and when it was
/// made. The latest of each name is never evicted.
pub fn series_of(secret: &impl Resource) -> Option<(String, Timestamp)> {
    let backup: Backup = serde_json::from_str(secret.annotations().get(BACKUP_KEY)?).ok()?;
    let name = match backup.kind {
        BackupKind::Rescued => format!("rescued/{}", backup.id),
        _ => secret.labels().get(BACKUP_KEY)?.clone(),
    };
    Some((name, backup.made_at))
}

/// Deletes a namespace's oldest backups until the rest fit `budget`, or none that may go is left.
pub async fn trim(secrets: &Api<Secret>, budget: u64) -> Result<(), kube::Error> {
    let listed = list(secrets, BACKUP_KEY).await?;
    let (protected, earlier) = by_protection(&listed);
    let mut total: u64 = protected.iter().map(|it| it.bytes).sum();
    for backup in earlier {
        total += backup.bytes;
        if total > budget {
            delete(secrets, backup).await?;
        }
    }
    Ok(())
}
