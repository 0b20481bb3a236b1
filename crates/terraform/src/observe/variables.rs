//! Collecting input variables from the spec, Secrets and ConfigMaps.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::EnvVarSource;
use kube::ResourceExt;
use nigari_api::{
    Terraform,
    terraform::{DataKind, VarsFrom},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    data::{self, Data, Exemptions, Reference, SecretParts},
    values,
};
use crate::{
    context::{Context, Key},
    problem::{Problem, reason::VARS_FAILED},
};

/// Has no `Debug`, so that no value can be logged by accident.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Variables {
    pub values: BTreeMap<String, Value>,
    /// The names of those that came from Secrets.
    pub secret: BTreeSet<String>,
    /// Those of them that are plain outputs of another object.
    #[serde(skip)]
    pub plain: BTreeSet<String>,
    #[serde(skip)]
    pub secret_parts: SecretParts,
}

/// Adds to `secrets` what the `values` template could read.
pub(super) async fn collect(
    context: &Context,
    object: &Terraform,
    secrets: &mut Vec<String>,
    exemptions: &mut Exemptions,
) -> Result<Variables, Problem> {
    let (mut variables, key) = (Variables::default(), Key::of(object));
    if let Some((rendered, secret_parts)) =
        values::render(context, object, secrets, exemptions).await?
    {
        variables.set("values", rendered, false);
        variables.secret_parts = secret_parts;
    }
    for variable in object.spec.vars.iter().flatten() {
        let name = &variable.name;
        let Some(from) = variable.value_from.as_ref().filter(|_| variable.value.is_none()) else {
            variables.set(name, variable.value.clone().unwrap_or_default(), false);
            continue;
        };
        match Reference::of_key("vars[].valueFrom", from) {
            Some((source, item)) => variables.take(
                source,
                &source.read(context, &key, VARS_FAILED).await?,
                item,
                name,
            )?,
            None => variables.set(name, own_field(object, name, from)?.into(), false),
        }
    }
    for VarsFrom { kind, name, vars_keys, optional } in object.spec.vars_from.iter().flatten() {
        let source = Reference::new("varsFrom", *kind, name, *optional);
        let data = source.read(context, &key, VARS_FAILED).await?;
        let chosen = vars_keys.as_ref().filter(|keys| !keys.is_empty());
        for item in chosen
            .map_or_else(|| Vec::from_iter(data::value_keys(&data)), |keys| keys.iter().collect())
        {
            let (key, name) = split_rename(item).ok_or_else(|| {
                source.unusable(
                    VARS_FAILED,
                    &format!("has {item:?} in varsKeys; write `key` or `key:variable`"),
                )
            })?;
            variables.take(source, &data, key, name)?;
        }
    }
    Ok(variables)
}

impl Variables {
    fn take(
        &mut self,
        source: Reference<'_>,
        data: &Data,
        key: &str,
        name: &str,
    ) -> Result<(), Problem> {
        if let Some(text) = source.text(data, key, VARS_FAILED)? {
            self.set(name, data::typed(data, key, text), source.kind == DataKind::Secret);
            self.plain.extend(data.plain.contains(key).then(|| name.to_owned()));
        }
        Ok(())
    }

    fn set(&mut self, name: &str, value: Value, is_secret: bool) {
        self.values.insert(name.to_owned(), value);
        self.secret.remove(name);
        self.plain.remove(name);
        self.secret.extend(is_secret.then(|| name.to_owned()));
    }
}

fn own_field(object: &Terraform, variable: &str, from: &EnvVarSource) -> Result<String, Problem> {
    let path = from.field_ref.as_ref().map_or("", |field| &field.field_path);
    let value = match path.strip_suffix("']").and_then(|path| path.split_once("['")) {
        Some(("metadata.labels", label)) => object.labels().get(label).cloned(),
        Some(("metadata.annotations", annotation)) => object.annotations().get(annotation).cloned(),
        _ if path == "metadata.name" => object.metadata.name.clone(),
        _ if path == "metadata.namespace" => object.namespace(),
        _ if path == "metadata.uid" => object.uid(),
        _ => None,
    };
    let message = format!(
        "The valueFrom of variable {variable} gives nothing; use secretKeyRef, configMapKeyRef, or a \
         fieldRef to this object's name, namespace, UID, or one of its labels or annotations"
    );
    value.ok_or(Problem::permanent(VARS_FAILED, message))
}

/// Splits `from:to`, or gives a lone name twice.
pub(crate) fn split_rename(item: &str) -> Option<(&str, &str)> {
    let (from, to) = item.split_once(':').unwrap_or((item, item));
    (!from.is_empty() && !to.is_empty() && !to.contains(':')).then_some((from, to))
}
