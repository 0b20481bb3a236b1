//! The generator `terragrunt`: what must be discovered for it, and what its members are given.

use std::{collections::HashMap, path::Path};

use kube::ResourceExt;
use nigari_api::{
    Terraform, TerraformSet,
    set::Units,
    terraform::{TerraformSpec, Terragrunt},
};
use nigari_base::{digest::sha256, errors::error_chain};
use nigari_source::{
    Files,
    unit::{STACK_DIR, Unit},
};
use nigari_template::MEMBER_START;
use serde_json::{Map, Value, json};

use crate::{Member, rows::Row};

/// The template's fields that say as whom, and with what, a runner runs.
const RUNNER_FIELDS: [&str; 6] = [
    "serviceAccountName",
    "runnerPodTemplate",
    "plan",
    "fileMappings",
    "cliConfigSecretRef",
    "terragrunt",
];
const MAX_FIELD_BYTES: usize = 1 << 20;

/// A search for units. It runs the repository's programs, so it is made in a runner.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Discovery {
    /// The directory to search, from the source's root.
    pub root: String,
    /// The runner's fields of a spec, as JSON.
    spec: String,
}

/// What each discovery has found.
pub type Discovered = HashMap<Discovery, Vec<Unit>>;

impl Discovery {
    /// `earlier` is the row so far. Only its listed values count, as for any account.
    pub(crate) fn of(set: &TerraformSet, units: &Units, earlier: &Row) -> Result<Self, String> {
        let root = units.root.as_deref().unwrap_or_default();
        let parts = Vec::from_iter(root.split('/').filter(|part| !["", "."].contains(part)));
        if parts.contains(&"..") || root.contains(MEMBER_START) {
            return Err(format!("terragrunt.root is {root:?}; name a directory in the source"));
        }
        let (template, listed) = (&set.spec.template, json!(earlier.listed));
        let field =
            |name: &str| Some((name.to_owned(), filled(template.spec.get(name)?, &listed)?));
        let mut spec = Map::from_iter(RUNNER_FIELDS.into_iter().filter_map(field));
        // The template's account may exist only in its members' namespaces.
        if let Some(account) =
            set.spec.service_account_name.clone().filter(|_| template.metadata.namespace.is_some())
        {
            match spec.get_mut("plan").and_then(|it| it.get_mut("serviceAccountName")) {
                Some(for_plans) => *for_plans = account.into(),
                None => drop(spec.insert("serviceAccountName".to_owned(), account.into())),
            }
        }
        // Left out, an account would give way to one that may have more rights.
        let (given, spec) = (json!(template.spec), json!(spec));
        let accounts = ["/plan/serviceAccountName", "/serviceAccountName"];
        if let Some(account) = accounts.into_iter().find(|it| given.pointer(it).is_some())
            && spec.pointer(account).is_none()
            && (set.spec.service_account_name.is_none() || template.metadata.namespace.is_none())
        {
            return Err(format!(
                "spec.template.spec{} has no value yet when units are searched; put the list \
                 before terragrunt in the matrix",
                account.replace('/', ".")
            ));
        }
        Ok(Self { root: parts.join("/"), spec: spec.to_string() })
    }

    /// An object, never stored, whose runner is the one to search in.
    pub fn object(&self, set: &TerraformSet) -> Result<Terraform, String> {
        let mut spec: Value = serde_json::from_str(&self.spec).unwrap_or_default();
        spec["interval"] = "0s".into();
        let mut spec: TerraformSpec = serde_path_to_error::deserialize(spec)
            .map_err(|error| format!("spec.template.spec.{error}"))?;
        spec.path = Some(self.root.clone());
        spec.terragrunt =
            Some(Terragrunt { excluded: None, ..spec.terragrunt.unwrap_or_default() });
        spec.service_account_name.get_or_insert("tf-runner".to_owned());
        if let Some(files) = &mut spec.file_mappings {
            files.retain(|it| json!(it.location) == "home");
        }
        // It names the runner's directory.
        let name =
            format!("units-{}", &sha256(format!("{}/{self:?}", set.name_any()).as_bytes())[..16]);
        let mut object = Terraform::new(&name, spec);
        object.metadata.namespace = set.namespace();
        Ok(object)
    }
}

/// `value` with its actions filled. A list's item or a field that needs other values is left out.
fn filled(value: &Value, listed: &Value) -> Option<Value> {
    match value {
        Value::String(text) if text.contains(MEMBER_START) => {
            let texts = nigari_template::members(&[("", text)], &[listed], MAX_FIELD_BYTES).ok()?;
            texts.concat().pop()?.ok().map(Value::from)
        }
        Value::Array(items) => {
            let whole = |item: &Value| filled(item, listed).filter(|it| size(it) == size(item));
            Some(items.iter().filter_map(whole).collect())
        }
        Value::Object(fields) => Some(
            fields
                .iter()
                .filter_map(|(key, it)| Some((key.clone(), filled(it, listed)?)))
                .collect(),
        ),
        other => Some(other.clone()),
    }
}

fn size(value: &Value) -> usize {
    1 + value.as_object().map_or(0, |fields| fields.values().map(size).sum())
}

/// The words of `path` below `root`, joined as a name.
pub fn slug(root: &str, path: &str) -> String {
    let below = Path::new(path).strip_prefix(root).ok().filter(|it| *it != Path::new(""));
    let parts = below.unwrap_or(Path::new(path)).iter().filter(|part| *part != STACK_DIR);
    let text = Vec::from_iter(parts.map(|it| it.to_string_lossy().to_lowercase())).join("-");
    let words = text.split(|it: char| !it.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
    Some(Vec::from_iter(words).join("-")).filter(|it| !it.is_empty()).unwrap_or("root".to_owned())
}

pub(crate) fn rows(units: &Units, root: &str, found: &[Unit]) -> Result<Vec<Row>, String> {
    let excluded = units.exclude.iter().flatten().map(|glob| Files::covered_by(glob));
    let excluded = excluded.collect::<Result<Vec<_>, _>>().map_err(|error| error_chain(&error))?;
    let row = |unit: &Unit| {
        let segments = Vec::from_iter(unit.path.split('/'));
        let name = segments.last().copied().unwrap_or_default();
        let values = json!({ "path": unit.path, "name": name, "segments": segments, "slug": slug(root, &unit.path) });
        Row {
            values: values.as_object().cloned().unwrap_or_default(),
            paths: vec![unit.path.clone()],
            stack: Some(name.to_owned()),
            unit: Some(unit.clone()),
            ..Row::default()
        }
    };
    Ok(found
        .iter()
        .filter(|unit| !excluded.iter().any(|covers| covers(&unit.path)))
        .map(row)
        .collect())
}

/// Fills in what the template leaves out.
pub(crate) fn complete(spec: &mut Value, unit: &Unit) {
    if spec["path"].is_null() {
        spec["path"] = unit.path.as_str().into();
    }
    if spec["terragrunt"].is_null() {
        spec["terragrunt"] = json!({});
    }
    if let Some(terragrunt) = spec["terragrunt"].as_object_mut().filter(|_| unit.is_excluded) {
        terragrunt.insert("excluded".to_owned(), true.into());
    }
}

/// Adds to each unit's `dependsOn` the members of its dependencies that have its listed values, or
/// else the only member of that unit. A dependency on a stack is one on each of its units.
pub(crate) fn link(members: &mut [Member]) {
    let mut by_path = HashMap::<_, Vec<_>>::new();
    for (member, unit) in members.iter().filter_map(|it| Some((it, it.unit.as_ref()?))) {
        let stacks =
            unit.path.match_indices(STACK_DIR).map(|(at, _)| unit.path[..at].trim_end_matches('/'));
        for path in stacks.chain([unit.path.as_str()]) {
            by_path
                .entry(path.to_owned())
                .or_default()
                .push((member.origin.variant.clone(), member.key.clone()));
        }
    }
    for member in members {
        let mut added = Vec::new();
        for all in
            member.unit.iter().flat_map(|it| &it.dependencies).filter_map(|it| by_path.get(it))
        {
            let is_shared = all.iter().all(|it| it.0 == all[0].0);
            let parents = all.iter().filter(|it| is_shared || it.0 == member.origin.variant);
            added.extend(parents.map(|it| it.1.clone()).filter(|it| !member.after.contains(it)));
        }
        if added.is_empty() {
            continue;
        }
        let mut manifest: Value = serde_json::from_str(&member.manifest).unwrap_or_default();
        let mut list = manifest["spec"]["dependsOn"].as_array().cloned().unwrap_or_default();
        list.extend(added.iter().map(|key| match key.namespace == member.key.namespace {
            true => json!({ "name": key.name }),
            false => json!({ "name": key.name, "namespace": key.namespace }),
        }));
        manifest["spec"]["dependsOn"] = list.into();
        member.manifest = manifest.to_string();
        member.after.extend(added);
    }
}
