//! What the manager itself does with state: backing it up, rescuing it, releasing a lost runner's
//! lock, and removing an empty one.

use kube::ResourceExt;
use nigari_api::{Reason, Terraform, terraform::StateIdentity};
use nigari_kube_ext::{
    errors::{is_namespace_terminating, is_status},
    events::{EventKind, Notice},
    key::Key,
    problem::Problem,
};
use nigari_protocol::{Artifact, MAX_STATE_BYTES};
use nigari_store::{
    backups::{BackupKind, Backups},
    state_file::StateFile,
    state_lock::release_for,
    state_secret::{StateHeader, StateSecret, StoredState},
    usage::Stored,
};

use super::{Actor, store::load};
use crate::{
    heavy::Turn,
    keeper::{is_wrongly_empty, read_state},
};

/// Copies the state that is about to be applied to, if it is in this cluster.
pub(super) async fn back_up(
    actor: &Actor,
    turn: &Turn,
    object: &Terraform,
    planned: &StateIdentity,
    kind: BackupKind,
) -> Result<(), Problem> {
    if actor.settings.behaviour.backup_budget == 0 {
        return Ok(());
    }
    let Some((stored, header)) = read(actor, turn, object, planned).await? else { return Ok(()) };
    let key = Key::of(object);
    let backups = Backups::of(&actor.cluster.client, &key.namespace, &key.name);
    if object.metadata.deletion_timestamp.is_none() {
        admit_backup(actor, &backups, &key.namespace, stored.packed.len() as u64).await?;
    }
    let keep =
        async { backups.prune(&backups.put(object, kind, header, &stored.packed).await?).await };
    keep.await.map_err(Problem::api(Reason::StorageFailed, "back up the state before the apply"))
}

/// Refuses a backup that would not fit even if every older one of the namespace were deleted.
async fn admit_backup(
    actor: &Actor,
    backups: &Backups,
    namespace: &str,
    bytes: u64,
) -> Result<(), Problem> {
    let limit = actor.storage.limit(namespace, Stored::Backups);
    if actor.storage.used(namespace, Stored::Backups) + bytes <= limit {
        return Ok(());
    }
    let protected = backups.protected_bytes().await;
    let (own, others) =
        protected.map_err(Problem::api(Reason::StorageFailed, "list the backups"))?;
    if others + bytes <= limit.max(others + own) {
        return Ok(());
    }
    let message = format!(
        "The state cannot be backed up, since the latest backups of the namespace's objects fill \
         its share of {} MiB. Delete objects or rescued states that are no longer needed, or ask \
         an administrator to raise --backup-budget",
        limit >> 20
    );
    Err(Problem::transient(Reason::StorageFull, message))
}

/// Backs up the state that a run could not write, and returns instructions for restoring it.
pub(super) async fn rescue(
    actor: &Actor,
    turn: &Turn,
    object: &Terraform,
    run: &Key,
) -> Result<String, Problem> {
    let Some(packed) = actor.runs.artifact(run, Artifact::UnwrittenState) else {
        return Ok(format!(
            "It could not be rescued, being empty or past {} MiB compressed. Import what the apply created",
            MAX_STATE_BYTES >> 20
        ));
    };
    let (name, packed) = (object.name_any(), load(turn, packed).await?);
    let store = async |namespace: &str| {
        let header = StateHeader::of(&packed).unwrap_or_default();
        Backups::of(&actor.cluster.client, namespace, &name)
            .put(object, BackupKind::Rescued, header, &packed)
            .await
    };
    let refuge = &actor.settings.trust_namespace;
    let advice = match store(&run.namespace).await {
        Err(error) if is_namespace_terminating(&error) => store(refuge).await.map(|id| {
            format!("An administrator can get it with `nigari state pull {name} --backup {id} -n {refuge}`")
        }),
        stored => stored.map(|id| {
            format!("It was rescued. Mend the backend, and run `nigari state restore {name} {id}`")
        }),
    };
    advice.map_err(Problem::api(
        Reason::StorageFailed,
        "rescue the state that the apply could not write, which its runner holds meanwhile",
    ))
}

/// Deletes the state only if its lineage and serial are still those that a run found to be empty.
pub(super) async fn remove_empty(
    actor: &Actor,
    turn: &Turn,
    object: &Terraform,
    known: &StateIdentity,
) -> Result<(), Problem> {
    let found = read(actor, turn, object, known).await?;
    let Some((stored, _)) = found.filter(|(_, header)| header.serial == known.serial) else {
        return Ok(());
    };
    if is_wrongly_empty(object, known, &stored).await {
        return Ok(());
    }
    let secret = stored.secret;
    let file = StateFile::of(&actor.cluster.client, &Key::of(object).namespace, &secret.name_any());
    file.delete(&secret)
        .await
        .map_err(Problem::api(Reason::StorageFailed, "delete the empty state"))
}

/// Returns a warning if the manager lacks the right, so that the next run has to release the lock.
pub(super) async fn release_lock(
    actor: &Actor,
    object: &Terraform,
    secret: &StateSecret,
    run: &str,
    fence: bool,
) -> Result<Option<Problem>, Problem> {
    let failed = Problem::api(Reason::StorageFailed, "release the lock of a runner that is gone");
    match release_for(&actor.cluster.client, secret, run, fence).await {
        Ok(Some(id)) => {
            let message = format!("Released lock {id}, whose engine is gone");
            let notice = Notice { kind: EventKind::Normal, reason: Reason::ForceUnlock, message };
            actor.announcer.announce(object, &notice, None).await;
            Ok(None)
        }
        Err(error) if is_namespace_terminating(&error) => Ok(None),
        Err(error) if is_status(&error, 403) => Ok(Some(failed(error))),
        other => other.map(|_| None).map_err(failed),
    }
}

async fn read(
    actor: &Actor,
    turn: &Turn,
    object: &Terraform,
    known: &StateIdentity,
) -> Result<Option<(StoredState, StateHeader)>, Problem> {
    let Some(secret) = StateSecret::seen_as(object, Some(known)) else { return Ok(None) };
    read_state(&actor.cluster, turn, &secret, known).await
}
