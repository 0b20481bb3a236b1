//! The Secrets and ConfigMaps that an object names.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{ConfigMap, EnvVarSource, Secret};
use kube::ResourceExt;
use nigari_api::{
    names::{PLAIN_OUTPUTS, is_name},
    terraform::{DataKind, TerraformSpec},
};
use serde_json::Value;

use crate::{
    context::{Context, Key},
    problem::Problem,
};

/// The content of a Secret or ConfigMap.
#[derive(Default)]
pub(super) struct Data {
    pub entries: BTreeMap<String, Vec<u8>>,
    /// The keys of an outputs Secret that hold no secret.
    pub plain: BTreeSet<String>,
}

impl std::ops::Deref for Data {
    type Target = BTreeMap<String, Vec<u8>>;

    fn deref(&self) -> &Self::Target {
        &self.entries
    }
}

/// What an object reads from Secrets, and is known to be no secret.
///
/// That changes no run's result, so it is no part of the recipe or its fingerprint.
#[derive(Clone, Default)]
pub(crate) struct Exemptions {
    /// One entry for each time that a text is among the recipe's secrets, and need not be.
    pub plain_texts: Vec<String>,
    /// The same, for texts that need to be masked only in logs.
    pub settings: Vec<String>,
}

/// The parts of `spec.values` that are rendered from a secret.
#[derive(Clone, Default)]
pub(crate) struct SecretParts {
    /// Such as `values.db.password`. A list counts as a whole.
    pub paths: Vec<String>,
    pub texts: Vec<String>,
}

/// The end of the key that gives the type of an output which is no string.
pub(super) const TYPE_SUFFIX: &str = "__type";

/// A place in the spec that names an object in the same namespace.
#[derive(Clone, Copy)]
pub(super) struct Reference<'a> {
    pub field: &'static str,
    pub kind: DataKind,
    pub name: &'a str,
    pub optional: bool,
}

impl<'a> Reference<'a> {
    pub fn new(field: &'static str, kind: DataKind, name: &'a str, optional: Option<bool>) -> Self {
        Self { field, kind, name, optional: optional == Some(true) }
    }

    /// The object and the key that a `valueFrom` names, if it names one.
    pub fn of_key(field: &'static str, from: &'a EnvVarSource) -> Option<(Self, &'a str)> {
        let secret =
            from.secret_key_ref.iter().map(|it| (DataKind::Secret, &it.name, &it.key, it.optional));
        let map = from
            .config_map_key_ref
            .iter()
            .map(|it| (DataKind::ConfigMap, &it.name, &it.key, it.optional));
        let (kind, name, key, optional) = secret.chain(map).next()?;
        Some((Self::new(field, kind, name, optional), key))
    }

    /// An optional object that does not exist has no keys.
    pub async fn read(
        &self,
        context: &Context,
        reader: &Key,
        reason: &'static str,
    ) -> Result<Data, Problem> {
        let data = read(context, self.kind, &reader.sibling(self.name), reason).await?;
        data.or(self.optional.then(Data::default))
            .ok_or_else(|| self.unusable(reason, "does not exist; create it"))
    }

    /// `None` only for a key that is missing and optional.
    pub fn text<'d>(
        &self,
        data: &'d Data,
        key: &str,
        reason: &'static str,
    ) -> Result<Option<&'d str>, Problem> {
        match data.get(key).map(|value| str::from_utf8(value)) {
            Some(Ok(text)) => Ok(Some(text)),
            Some(Err(_)) => Err(self
                .unusable(reason, &format!("has binary data under {key:?}; store it in base64"))),
            None if self.optional => Ok(None),
            None => Err(self.unusable(reason, &format!("has no key {key:?}; add it"))),
        }
    }

    pub fn unusable(&self, reason: &'static str, complaint: &str) -> Problem {
        let Self { field, kind, name, .. } = self;
        Problem::permanent(
            reason,
            format!("{} {name} of spec.{field} {complaint}", kind_name(*kind)),
        )
    }
}

/// What the manager reads and passes to a run.
pub(super) fn references(spec: &TerraformSpec) -> Vec<Reference<'_>> {
    let secret = |field, name| Reference::new(field, DataKind::Secret, name, None);
    let single = spec.vars.iter().flatten().filter_map(|it| it.value_from.as_ref());
    let mut all = Vec::from_iter(
        single.filter_map(|from| Some(Reference::of_key("vars[].valueFrom", from)?.0)),
    );
    all.extend(
        spec.vars_from
            .iter()
            .flatten()
            .map(|it| Reference::new("varsFrom[]", it.kind, &it.name, it.optional)),
    );
    all.extend(
        spec.backend_configs_from
            .iter()
            .flatten()
            .map(|it| Reference::new("backendConfigsFrom[]", it.kind, &it.name, it.optional)),
    );
    all.extend(
        spec.read_inputs_from_secrets
            .iter()
            .flatten()
            .map(|it| secret("readInputsFromSecrets[]", &it.name)),
    );
    all.extend(
        spec.file_mappings
            .iter()
            .flatten()
            .map(|it| secret("fileMappings[].secretRef", &it.secret_ref.name)),
    );
    all
}

/// What the kubelet reads for the runner pod.
pub(super) fn of_pod(spec: &TerraformSpec) -> Vec<Reference<'_>> {
    const FIELD: &str = "runnerPodTemplate";
    let Some(pod) = spec.runner_pod_template.as_ref().and_then(|it| it.spec.as_ref()) else {
        return Vec::new();
    };
    let (mut secrets, mut maps) = (Vec::new(), Vec::new());
    for from in pod.env_from.iter().flatten() {
        secrets.extend(from.secret_ref.iter().map(|it| &it.name));
        maps.extend(from.config_map_ref.iter().map(|it| &it.name));
    }
    for volume in pod.volumes.iter().flatten() {
        secrets.extend(volume.secret.iter().flat_map(|it| &it.secret_name));
        maps.extend(volume.config_map.iter().map(|it| &it.name));
        for source in volume.projected.iter().flat_map(|it| it.sources.iter().flatten()) {
            secrets.extend(source.secret.iter().map(|it| &it.name));
            maps.extend(source.config_map.iter().map(|it| &it.name));
        }
    }
    let single = pod.env.iter().flatten().filter_map(|it| it.value_from.as_ref());
    let mut all = Vec::from_iter(single.filter_map(|from| Some(Reference::of_key(FIELD, from)?.0)));
    for (kind, names) in [(DataKind::Secret, secrets), (DataKind::ConfigMap, maps)] {
        all.extend(names.into_iter().map(|name| Reference::new(FIELD, kind, name, None)));
    }
    all.retain(|it| is_name(it.name));
    all
}

/// The keys that hold values, as opposed to their types.
pub(super) fn value_keys(data: &Data) -> impl Iterator<Item = &String> {
    data.keys()
        .filter(|key| !key.strip_suffix(TYPE_SUFFIX).is_some_and(|stem| data.contains_key(stem)))
}

/// `text`, which is under `key`, with the type that it had as an output.
pub(super) fn typed(data: &Data, key: &str, text: &str) -> Value {
    let parsed = data
        .get(&format!("{key}{TYPE_SUFFIX}"))
        .and_then(|_| serde_json::from_str::<Value>(text).ok());
    // OpenTofu turns a string back into a number, with all of its digits.
    let is_exact =
        |value: &Value| value.as_number().is_none_or(|number| number.to_string() == text);
    parsed.filter(is_exact).unwrap_or_else(|| text.into())
}

pub(super) fn kind_name(kind: DataKind) -> &'static str {
    match kind {
        DataKind::Secret => "Secret",
        DataKind::ConfigMap => "ConfigMap",
    }
}

/// The keys and values of a Secret or ConfigMap, or `None` if it does not exist.
pub(super) async fn read(
    context: &Context,
    kind: DataKind,
    key: &Key,
    reason: &'static str,
) -> Result<Option<Data>, Problem> {
    let binary = |data: Option<BTreeMap<String, k8s_openapi::ByteString>>| {
        data.unwrap_or_default().into_iter().map(|(key, value)| (key, value.0))
    };
    match kind {
        DataKind::Secret => {
            let secret = context.api::<Secret>(&key.namespace).get_opt(&key.name).await;
            secret.map(|secret| {
                let secret = secret?;
                let plain = secret
                    .annotations()
                    .get(PLAIN_OUTPUTS)
                    .into_iter()
                    .flat_map(|it| it.split(','));
                Some(Data {
                    plain: plain.map(str::to_owned).collect(),
                    entries: binary(secret.data).collect(),
                })
            })
        }
        DataKind::ConfigMap => {
            context.api::<ConfigMap>(&key.namespace).get_opt(&key.name).await.map(|map| {
                let map = map?;
                let text = map
                    .data
                    .unwrap_or_default()
                    .into_iter()
                    .map(|(key, value)| (key, value.into_bytes()));
                Some(Data {
                    entries: text.chain(binary(map.binary_data)).collect(),
                    ..Data::default()
                })
            })
        }
    }
    .map_err(Problem::api(reason, format!("read {} {}", kind_name(kind), key.name)))
}
