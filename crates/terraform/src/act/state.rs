//! What the manager itself does with state: backing it up, rescuing it, and removing an empty one.

use k8s_openapi::api::core::v1::Secret;
use kube::{
    ResourceExt,
    api::{DeleteParams, Preconditions},
};
use nigari_api::{Terraform, terraform::StateIdentity};
use nigari_operator::{conditions::find, is_namespace_terminating};
use nigari_runner::MAX_RESCUE_BYTES;

use crate::{
    BackupKind, Backups, StateHeader, StateSecret, StoredState,
    bundle::blocking,
    context::{Context, Key},
    problem::{Problem, reason::STORAGE_FAILED},
};

/// Copies the state that is about to be applied to, if it is in this cluster.
pub(super) async fn back_up(
    context: &Context,
    object: &Terraform,
    planned: &StateIdentity,
) -> Result<(), Problem> {
    if planned.resources == 0 || context.settings.behaviour.backup_budget == 0 {
        return Ok(());
    }
    let Some((stored, header)) = read(context, object, planned).await? else { return Ok(()) };
    let key = Key::of(object);
    let backups = Backups::of(&context.client, &key.namespace, &key.name);
    let latest_apply = object.status.as_ref().and_then(|status| find(&status.conditions, "Apply"));
    let kind = match latest_apply.is_some_and(|it| it.status == "False") {
        true => BackupKind::BeforeRetry,
        false => BackupKind::BeforeApply,
    };
    let keep =
        async { backups.prune(&backups.put(object, kind, header, &stored.packed).await?).await };
    keep.await.map_err(Problem::api(STORAGE_FAILED, "back up the state before the apply"))
}

/// Stores the state that a run could not write, and says how to get it back.
pub(super) async fn rescue(
    context: &Context,
    object: &Terraform,
    run: &Key,
) -> Result<String, Problem> {
    let Some(packed) = context.attendants.unwritten_state(run) else {
        return Ok(format!(
            "It could not be rescued, being empty or past {} MiB compressed. Import what the apply created",
            MAX_RESCUE_BYTES >> 20
        ));
    };
    let name = object.name_any();
    let store = async |namespace: &str| {
        let header = StateHeader::of(&packed).unwrap_or_default();
        Backups::of(&context.client, namespace, &name)
            .put(object, BackupKind::Rescued, header, &packed)
            .await
    };
    let refuge = &context.settings.trust_namespace;
    let advice = match store(&run.namespace).await {
        Err(error) if is_namespace_terminating(&error) => store(refuge).await.map(|id| {
            format!("An administrator can get it with `nigari state pull {name} --backup {id} -n {refuge}`")
        }),
        stored => stored.map(|id| {
            format!("It was rescued. Mend the backend, and run `nigari state restore {name} {id}`")
        }),
    };
    advice.map_err(Problem::api(
        STORAGE_FAILED,
        "rescue the state that the apply could not write, which its runner holds meanwhile",
    ))
}

/// Deletes the state only if it is still the very one that a run found to be empty.
pub(super) async fn remove_if_empty(context: &Context, object: &Terraform) -> Result<(), Problem> {
    let is_asked =
        object.spec.tfstate.as_ref().is_some_and(|it| it.remove_empty_state == Some(true));
    let status = object.status.as_ref().filter(|it| is_asked && it.state_unverified != Some(true));
    let Some(known) = status.and_then(|it| it.state.as_ref()).filter(|it| it.resources == 0) else {
        return Ok(());
    };
    let found = read(context, object, known).await?;
    let Some((StoredState { secret, .. }, _)) =
        found.filter(|(_, header)| header.serial == known.serial)
    else {
        return Ok(());
    };
    let same = Preconditions { uid: secret.uid(), resource_version: secret.resource_version() };
    let secrets = context.api::<Secret>(&Key::of(object).namespace);
    let deleted =
        secrets.delete_opt(&secret.name_any(), &DeleteParams::default().preconditions(same)).await;
    deleted.map(drop).map_err(Problem::api(STORAGE_FAILED, "delete the empty state"))
}

/// A Secret with another lineage only has the name of the one that the run saw.
async fn read(
    context: &Context,
    object: &Terraform,
    known: &StateIdentity,
) -> Result<Option<(StoredState, StateHeader)>, Problem> {
    let Some(secret) = StateSecret::seen_as(object, Some(known)) else { return Ok(None) };
    let Some(stored) = secret.read(&context.client).await? else { return Ok(None) };
    let parsed =
        blocking(move || Ok(StateHeader::of(&stored.packed).map(|header| (stored, header)))).await;
    let parsed = parsed.map_err(Problem::of(STORAGE_FAILED, "read the state"))?;
    Ok(parsed.filter(|(_, header)| header.lineage == known.lineage))
}
