//! The outputs Secret. One that this object does not own is never changed or deleted.

use std::collections::BTreeMap;

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, Preconditions},
};
use nigari_api::{
    Terraform,
    names::{OWNER_UID, PLAIN_OUTPUTS, SENSITIVE_OUTPUTS, is_name},
    terraform::OutputsSecret,
};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{
    COMPONENT,
    context::{Context, Key, child_metadata, list_secrets, post},
    observe::split_rename,
    problem::{Problem, reason::OUTPUTS_UNWRITABLE},
};

const MAX_SECRET_BYTES: usize = 1 << 20;

/// Raw, so that numbers keep every digit and JSON keeps the layout that readers know.
#[derive(Deserialize)]
struct Output<'a> {
    #[serde(rename = "type", borrow)]
    kind: &'a RawValue,
    #[serde(borrow)]
    value: &'a RawValue,
    #[serde(default)]
    sensitive: bool,
    #[serde(default)]
    plain: bool,
}

struct Encoded {
    data: BTreeMap<String, ByteString>,
    /// The keys of the outputs that the module marks as sensitive.
    sensitive: Vec<String>,
    /// The keys of those that the runner has found to hold no secret.
    plain: Vec<String>,
}

/// Brings the Secret in line with what `output -json` printed. Returns whether that changed its
/// data, or `None` if there is no Secret.
pub(super) async fn write(
    context: &Context,
    object: &Terraform,
    printed: &[u8],
) -> Result<Option<bool>, Problem> {
    let Some(target) = target(object) else { return Ok(None) };
    let Encoded { data, sensitive, plain } = encode(target, printed)?;
    if data.is_empty() && plain.is_empty() {
        return delete(context, object).await.map(|()| None);
    }
    let failed = || Problem::api(OUTPUTS_UNWRITABLE, format!("write Secret {}", target.name));
    let secrets = context.api::<Secret>(&Key::of(object).namespace);
    let existing = secrets.get_opt(&target.name).await.map_err(failed())?;
    if existing.as_ref().is_some_and(|secret| !is_owned(secret, object)) {
        let message = format!(
            "Secret {} exists and does not belong to this object; \
             delete it, or change spec.writeOutputsToSecret.name",
            target.name
        );
        return Err(Problem::passing(OUTPUTS_UNWRITABLE, message));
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
    match existing {
        Some(existing) if existing == secret => Ok(existing),
        Some(_) => secrets.replace(&target.name, &post(), &secret).await,
        None => secrets.create(&post(), &secret).await,
    }
    .map(|_| Some(is_changed))
    .map_err(failed())
}

/// The labels or annotations that this controller has set, as opposed to other tools.
fn written_keys(secret: &Secret, field: &str) -> Vec<String> {
    let ours = secret.managed_fields().iter().filter(|it| it.manager.as_deref() == Some(COMPONENT));
    let fields = ours.filter_map(|it| it.fields_v1.as_ref()?.0["f:metadata"][field].as_object());
    fields
        .flat_map(|it| it.keys())
        .filter_map(|key| key.strip_prefix("f:"))
        .map(str::to_owned)
        .collect()
}

/// Deletes the object's outputs Secrets, under whatever name it has written them.
pub(super) async fn delete(context: &Context, object: &Terraform) -> Result<(), Problem> {
    delete_former(context, object).await?;
    let Some(target) = target(object) else { return Ok(()) };
    let secrets = context.api::<Secret>(&Key::of(object).namespace);
    let delete = async {
        match secrets.get_metadata_opt(&target.name).await? {
            Some(secret) => delete_if_owned(&secrets, &secret, object).await,
            None => Ok(()),
        }
    };
    delete.await.map_err(Problem::api(OUTPUTS_UNWRITABLE, format!("delete Secret {}", target.name)))
}

/// Deletes those that the spec no longer asks for, and that nothing would keep up to date.
pub(super) async fn delete_former(context: &Context, object: &Terraform) -> Result<(), Problem> {
    let secrets = context.api::<Secret>(&Key::of(object).namespace);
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
    delete.await.map_err(Problem::api(OUTPUTS_UNWRITABLE, "delete an earlier outputs Secret"))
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

/// The keys and values that the outputs Secret has, or would have.
pub(crate) fn as_template_data(
    object: &Terraform,
    printed: &[u8],
) -> Result<serde_json::Value, Problem> {
    let target = object.spec.write_outputs_to_secret.clone().unwrap_or_default();
    let data = encode(&target, printed)?.data.into_iter();
    Ok(data.map(|(key, value)| (key, String::from_utf8_lossy(&value.0).into_owned())).collect())
}

/// A bad name is reported as an invalid spec, but a run or a deletion may be under way already.
fn target(object: &Terraform) -> Option<&OutputsSecret> {
    object.spec.write_outputs_to_secret.as_ref().filter(|target| is_name(&target.name))
}

fn is_owned(secret: &impl kube::Resource, object: &Terraform) -> bool {
    secret.owner_references().iter().any(|owner| Some(&owner.uid) == object.metadata.uid.as_ref())
}

/// A string is stored bare, and null not at all. Anything else is stored as JSON, with its type under
/// `KEY__type`.
fn encode(target: &OutputsSecret, printed: &[u8]) -> Result<Encoded, Problem> {
    let invalid = |message: String| Problem::permanent(OUTPUTS_UNWRITABLE, message);
    // The parser's own message could quote a value.
    let outputs: BTreeMap<String, Output> = serde_json::from_slice(printed).map_err(|_| {
        Problem::passing(OUTPUTS_UNWRITABLE, "The engine's outputs are not valid JSON")
    })?;
    let chosen = target.outputs.as_ref().filter(|chosen| !chosen.is_empty());

    let (mut data, mut sensitive, mut plain) = (BTreeMap::new(), Vec::new(), Vec::new());
    for item in
        chosen.map_or_else(|| outputs.keys().collect::<Vec<_>>(), |chosen| chosen.iter().collect())
    {
        let (name, key) = split_rename(item).ok_or_else(|| {
            invalid(format!(
                "spec.writeOutputsToSecret.outputs has {item:?}; write `name` or `name:key`"
            ))
        })?;
        let output = outputs.get(name).ok_or_else(|| {
            invalid(format!(
                "The module has no output {name:?}; add it, \
                 or correct spec.writeOutputsToSecret.outputs"
            ))
        })?;
        plain.extend(output.plain.then(|| key.to_owned()));
        if output.value.get() == "null" {
            continue;
        }
        if !key.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter)) {
            return Err(invalid(format!(
                "{key:?} cannot be a Secret's key; \
                 rename the output with ASCII letters, digits, '-', '_' and '.'"
            )));
        }
        let value = serde_json::from_str::<String>(output.value.get()).unwrap_or_else(|_| {
            data.insert(format!("{key}__type"), ByteString(output.kind.get().into()));
            output.value.get().to_owned()
        });
        data.insert(key.to_owned(), ByteString(value.into()));
        sensitive.extend(output.sensitive.then(|| key.to_owned()));
    }
    if data.values().map(|value| value.0.len()).sum::<usize>() > MAX_SECRET_BYTES {
        return Err(invalid(
            "The outputs are past a Secret's 1 MiB; \
             list fewer in spec.writeOutputsToSecret.outputs"
                .into(),
        ));
    }
    Ok(Encoded { data, sensitive, plain })
}

#[cfg(test)]
mod tests {
    use super::*;

    const PRINTED: &[u8] = br#"{
        "text": { "type": "string", "value": "[1]" },
        "big": { "type": "number", "value": 123456789012345678901234567890 }
    }"#;

    fn encoded(chosen: &[&str]) -> Result<Vec<String>, Problem> {
        let target = OutputsSecret {
            outputs: Some(chosen.iter().map(ToString::to_string).collect()),
            ..Default::default()
        };
        let data = encode(&target, PRINTED)?.data;
        Ok(data
            .into_iter()
            .map(|(key, value)| format!("{key}={}", String::from_utf8(value.0).unwrap()))
            .collect())
    }

    #[test]
    fn strings_are_bare_and_other_types_keep_their_digits_and_type() {
        assert_eq!(
            encoded(&[]).unwrap(),
            ["big=123456789012345678901234567890", "big__type=\"number\"", "text=[1]"]
        );
    }

    #[test]
    fn outputs_can_be_chosen_and_renamed_but_must_exist() {
        assert_eq!(encoded(&["text:a.b"]).unwrap(), ["a.b=[1]"]);
        assert!(
            encoded(&["txet"])
                .unwrap_err()
                .message
                .starts_with("The module has no output \"txet\"")
        );
    }
}
