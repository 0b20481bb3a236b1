//! What the manager itself does with state: backing it up, rescuing it, and removing an empty one.

use k8s_openapi::api::core::v1::Secret;
use kube::{
    ResourceExt,
    api::{DeleteParams, Preconditions},
};
use nigari_api::{Reason, Terraform, terraform::StateIdentity};
use nigari_base::files::blocking;
use nigari_kube_ext::{errors::is_namespace_terminating, key::Key, problem::Problem};
use nigari_protocol::{Artifact, MAX_RESCUE_BYTES};
use nigari_store::{
    backups::{BackupKind, Backups},
    state_secret::{StateHeader, StateSecret, StoredState},
    usage::Stored,
};

use super::{Actor, store::load};
use crate::heavy::Turn;

/// Copies the state that is about to be applied to, if it is in this cluster.
pub(super) async fn back_up(
    actor: &Actor,
    object: &Terraform,
    planned: &StateIdentity,
    kind: BackupKind,
) -> Result<(), Problem> {
    if actor.settings.behaviour.backup_budget == 0 {
        return Ok(());
    }
    let Some((stored, header)) = read(actor, object, planned).await? else { return Ok(()) };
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
            MAX_RESCUE_BYTES >> 20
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
    object: &Terraform,
    known: &StateIdentity,
) -> Result<(), Problem> {
    let found = read(actor, object, known).await?;
    let Some((StoredState { secret, .. }, _)) =
        found.filter(|(_, header)| header.serial == known.serial)
    else {
        return Ok(());
    };
    let same = Preconditions { uid: secret.uid(), resource_version: secret.resource_version() };
    let secrets = actor.cluster.api::<Secret>(&Key::of(object).namespace);
    let deleted =
        secrets.delete_opt(&secret.name_any(), &DeleteParams::default().preconditions(same)).await;
    deleted.map(drop).map_err(Problem::api(Reason::StorageFailed, "delete the empty state"))
}

/// `None` if the Secret is missing, or holds a state with another lineage than `known`.
async fn read(
    actor: &Actor,
    object: &Terraform,
    known: &StateIdentity,
) -> Result<Option<(StoredState, StateHeader)>, Problem> {
    let Some(secret) = StateSecret::seen_as(object, Some(known)) else { return Ok(None) };
    let Some(stored) = secret.read(&actor.cluster.client).await? else { return Ok(None) };
    let parsed =
        blocking(move || Ok(StateHeader::of(&stored.packed).map(|header| (stored, header)))).await;
    let parsed = parsed.map_err(Problem::of(Reason::StorageFailed, "read the state"))?;
    Ok(parsed.filter(|(_, header)| header.lineage == known.lineage))
}
