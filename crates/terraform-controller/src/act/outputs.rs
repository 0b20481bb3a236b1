//! The outputs Secret. One that this object does not own is never changed or deleted.

use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, Preconditions},
};
use nigari_api::{
    Reason, Terraform,
    names::{OWNER_UID, PLAIN_OUTPUTS, SENSITIVE_OUTPUTS, TF_CONTROLLER, is_name},
    terraform::OutputsSecret,
};
use nigari_kube_ext::{
    key::Key,
    objects::{child_metadata, list_secrets, post, reread},
    problem::Problem,
    scope::ClusterScope,
};

use crate::model::{Encoded, encode_outputs};

/// Brings the Secret in line with what `output -json` printed. Returns whether that changed its
/// data, or `None` if there is no Secret.
pub(super) async fn write(
    cluster: &ClusterScope,
    object: &Terraform,
    printed: &[u8],
) -> Result<Option<bool>, Problem> {
    let Some(target) = target(object) else { return Ok(None) };
    let Encoded { data, sensitive, plain } = encode_outputs(target, printed)?;
    if data.is_empty() && plain.is_empty() {
        return delete(cluster, object).await.map(|()| None);
    }
    let failed =
        || Problem::api(Reason::OutputsUnwritable, format!("write Secret {}", target.name));
    let secrets = cluster.api::<Secret>(&Key::of(object).namespace);
    let existing = secrets.get_opt(&target.name).await.map_err(failed())?;
    if existing.as_ref().is_some_and(|secret| !is_owned(secret, object)) {
        let message = format!(
            "Secret {} exists and does not belong to this object; \
             delete it, or change spec.writeOutputsToSecret.name",
            target.name
        );
        return Err(Problem::transient(Reason::OutputsUnwritable, message));
    }

    let mut secret = existing.clone().unwrap_or_default();
    let ours = child_metadata(object, target.name.clone(), true);
    if existing.is_none() {
        secret.metadata = ours.clone();
    }
    let is_changed = existing.is_none() || secret.data.take().unwrap_or_default() != data;
    secret.data = Some(data).filter(|data| !data.is_empty());
    let notes = [(SENSITIVE_OUTPUTS, sensitive), (PLAIN_OUTPUTS, plain)];
    let notes = notes.map(|(name, keys)| (name.to_owned(), keys.join(",")));
    let labels = [target.labels.clone(), ours.labels].into_iter().flatten().flatten();
    let annotations =
        [target.annotations.clone(), ours.annotations].into_iter().flatten().flatten();
    let written = ["f:labels", "f:annotations"].map(|field| written_keys(&secret, field));
    secret.labels_mut().retain(|key, _| !written[0].contains(key));
    secret.labels_mut().extend(labels);
    secret.annotations_mut().retain(|key, _| !written[1].contains(key));
    secret.annotations_mut().extend(annotations.chain(notes));
    if existing.as_ref() == Some(&secret) {
        return Ok(Some(is_changed));
    }
    // Asked after the Secret was read, so a later run's write either shows here or conflicts below.
    if is_overtaken(cluster, object).await? {
        return Ok(None);
    }
    match existing {
        Some(_) => secrets.replace(&target.name, &post(), &secret).await,
        None => secrets.create(&post(), &secret).await,
    }
    .map(|_| Some(is_changed))
    .map_err(failed())
}

/// Whether another manager has finished the run that `object` names. This pass's status write then
/// fails too.
async fn is_overtaken(cluster: &ClusterScope, object: &Terraform) -> Result<bool, Problem> {
    let run = |it: &Terraform| Some(it.status.as_ref()?.active_run.as_ref()?.name.clone());
    Ok(reread(&cluster.client, object).await?.as_ref().and_then(run) != run(object))
}

/// The labels or annotations that this controller has set, as opposed to other tools.
fn written_keys(secret: &Secret, field: &str) -> Vec<String> {
    let ours =
        secret.managed_fields().iter().filter(|it| it.manager.as_deref() == Some(TF_CONTROLLER));
    let fields = ours.filter_map(|it| it.fields_v1.as_ref()?.0["f:metadata"][field].as_object());
    fields
        .flat_map(|it| it.keys())
        .filter_map(|key| key.strip_prefix("f:"))
        .map(str::to_owned)
        .collect()
}

/// Deletes the object's outputs Secrets, under whatever name it has written them.
pub(super) async fn delete(cluster: &ClusterScope, object: &Terraform) -> Result<(), Problem> {
    delete_former(cluster, object).await?;
    let Some(target) = target(object) else { return Ok(()) };
    let secrets = cluster.api::<Secret>(&Key::of(object).namespace);
    let delete = async {
        match secrets.get_metadata_opt(&target.name).await? {
            Some(secret) => delete_if_owned(&secrets, &secret, object).await,
            None => Ok(()),
        }
    };
    delete
        .await
        .map_err(Problem::api(Reason::OutputsUnwritable, format!("delete Secret {}", target.name)))
}

/// Deletes the outputs Secrets that the spec no longer names.
pub(super) async fn delete_former(
    cluster: &ClusterScope,
    object: &Terraform,
) -> Result<(), Problem> {
    let secrets = cluster.api::<Secret>(&Key::of(object).namespace);
    let ours =
        ListParams::default().labels(&format!("{OWNER_UID}={}", object.uid().unwrap_or_default()));
    let wanted = object.spec.write_outputs_to_secret.as_ref().map(|target| &target.name);
    let delete = async {
        for secret in list_secrets(&secrets, ours).await? {
            if secret.annotations().contains_key(SENSITIVE_OUTPUTS)
                && secret.metadata.name.as_ref() != wanted
            {
                delete_if_owned(&secrets, &secret, object).await?;
            }
        }
        Ok(())
    };
    delete
        .await
        .map_err(Problem::api(Reason::OutputsUnwritable, "delete an earlier outputs Secret"))
}

async fn delete_if_owned(
    secrets: &Api<Secret>,
    secret: &impl kube::Resource,
    object: &Terraform,
) -> kube::Result<()> {
    if is_owned(secret, object) {
        let same = Preconditions { uid: secret.uid(), resource_version: None };
        secrets
            .delete_opt(&secret.name_any(), &DeleteParams::default().preconditions(same))
            .await?;
    }
    Ok(())
}

/// Ignores an invalid name: the spec is refused for it, but a run or a deletion may be under way.
fn target(object: &Terraform) -> Option<&OutputsSecret> {
    object.spec.write_outputs_to_secret.as_ref().filter(|target| is_name(&target.name))
}

fn is_owned(secret: &impl kube::Resource, object: &Terraform) -> bool {
    secret.owner_references().iter().any(|owner| Some(&owner.uid) == object.metadata.uid.as_ref())
}
