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
    errors::despite_conflicts,
    key::Key,
    objects::{child_metadata, is_active, list_secrets, post},
    problem::Problem,
    scope::ClusterScope,
};

use crate::model::{Encoded, encode_outputs};

/// Brings the Secret in line with what `output -json` printed in `run`. Returns whether that changed
/// its data, or `None` if there is no Secret or the run is over.
pub(super) async fn write(
    cluster: &ClusterScope,
    object: &Terraform,
    run: &str,
    printed: &[u8],
) -> Result<Option<bool>, Problem> {
    let Some(target) = target(object) else { return Ok(None) };
    let outputs = encode_outputs(target, printed)?;
    if outputs.data.is_empty() && outputs.plain.is_empty() {
        return delete(cluster, object).await.map(|()| None);
    }
    let secrets = cluster.api::<Secret>(&Key::of(object).namespace);
    let read_and_write = || async {
        let existing = secrets.get_opt(&target.name).await?;
        if existing.as_ref().is_some_and(|secret| !is_owned(secret, object)) {
            let message = format!(
                "Secret {} exists and does not belong to this object; \
                 delete it, or change spec.writeOutputsToSecret.name",
                target.name
            );
            return Ok(Err(Problem::transient(Reason::OutputsUnwritable, message)));
        }
        let secret = with_outputs(existing.clone(), object, target, &outputs);
        let written = match existing {
            Some(existing) if existing == secret => Some(false),
            // Asked after the Secret was read, so a later run's write shows here or is a conflict.
            _ if !is_active(&cluster.client, object, run).await? => None,
            Some(existing) => {
                secrets.replace(&target.name, &post(), &secret).await?;
                Some(existing.data.unwrap_or_default() != outputs.data)
            }
            None => secrets.create(&post(), &secret).await.map(|_| Some(true))?,
        };
        Ok(Ok(written))
    };
    despite_conflicts(read_and_write)
        .await
        .map_err(Problem::api(Reason::OutputsUnwritable, format!("write Secret {}", target.name)))?
}

/// The Secret as it should be. What other tools have set on it stays.
fn with_outputs(
    existing: Option<Secret>,
    object: &Terraform,
    target: &OutputsSecret,
    Encoded { data, sensitive, plain }: &Encoded,
) -> Secret {
    let ours = child_metadata(object, target.name.clone(), true);
    let mut secret =
        existing.unwrap_or_else(|| Secret { metadata: ours.clone(), ..Secret::default() });
    secret.data = Some(data.clone()).filter(|data| !data.is_empty());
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
    secret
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
