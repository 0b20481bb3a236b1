//! Fills a set's template. A row's values reach only the template's strings, never its structure.

use std::{collections::BTreeMap, sync::LazyLock};

use kube::{CustomResourceExt, Resource, ResourceExt};
use nigari_api::{
    Terraform, TerraformSet,
    names::{self, is_name},
    set::{STATE_FIELDS, Stage},
    terraform::{GitReference, check_spec},
};
use nigari_base::{errors::error_chain, text::unknown_field};
use nigari_kube_ext::key::{Key, dependency_keys};
use nigari_source::Files;
use nigari_template::{INLINE_START, MEMBER_START};
use serde_json::{Value, json};

use crate::{Fault, Member, rows::Row, units};

/// For the manifests of all members together.
const MAX_BYTES: usize = 16 << 20;
/// For one list whose items are repeated.
const MAX_LIST_BYTES: usize = 128 << 10;
/// A member must have its set's shard.
const SHARD_LABEL: &str = "sharding.fluxcd.io/key";
/// The fields that the manager itself renders as templates.
const RENDERED_AGAIN: [&str; 3] = ["/spec/values", "/spec/webhooks", "/spec/healthChecks"];
/// Their keys are the user's own, so one that is called `namespace` selects none.
const FREE_FORM: [&str; 4] = ["/spec/values", "/spec/vars/", "/metadata/labels", "/metadata/annot"];

static SCHEMA: LazyLock<Value> =
    LazyLock::new(|| json!(Terraform::crd().spec.versions[0].schema)["openAPIV3Schema"].take());

pub(crate) struct Template {
    manifest: Value,
    fields: Vec<Field>,
    home: Key,
}

/// A string that has an action.
struct Field {
    pointer: String,
    /// As a person would write it, such as `spec.vars[0].value`.
    name: String,
    text: String,
    /// Its type in the schema.
    kind: &'static Value,
}

/// A limit on what values from the repository may do to a field. It is checked by filling the field
/// again without the values that could, which must give the same text.
#[derive(Clone, Copy, PartialEq)]
enum Guard {
    Identity,
    Hcl,
}

impl Field {
    fn guard(&self) -> Option<Guard> {
        match self.pointer.rsplit('/').next()? {
            _ if FREE_FORM.iter().any(|start| self.pointer.starts_with(start)) => None,
            "namespace" | "serviceAccountName" => Some(Guard::Identity),
            "customConfiguration" => Some(Guard::Hcl),
            _ => None,
        }
    }

    fn typed(&self, text: String) -> Result<Value, String> {
        let is_rendered_again = RENDERED_AGAIN.iter().any(|start| self.pointer.starts_with(start));
        let actions = |text: &str| text.matches(INLINE_START).count();
        let refuse = |wanted: &str| format!("{} is {text:?}, and must be {wanted}", self.name);
        match self.kind.as_str() {
            Some("boolean") => {
                text.parse::<bool>().map(Value::from).map_err(|_| refuse("true or false"))
            }
            Some("integer") => {
                text.parse::<i64>().map(Value::from).map_err(|_| refuse("a whole number"))
            }
            _ if is_rendered_again && actions(&text) > actions(&self.text) => {
                Err(format!("{}: a value holds {INLINE_START}, which would run", self.name))
            }
            _ => Ok(text.into()),
        }
    }
}

impl Guard {
    fn harmless(self, row: &Row) -> Value {
        let mut values = if self == Self::Hcl { plain(&json!(row.values)) } else { json!({}) };
        row.listed.iter().for_each(|(key, value)| values[key] = value.clone());
        values
    }

    fn complaint(self) -> &'static str {
        match self {
            Self::Identity => "the repository may not choose it; take its value from a list",
            Self::Hcl => {
                "a value from the repository has a quote, a brace, a backslash or a line break"
            }
        }
    }
}

/// `value` without the characters that could end a string or a block in HCL.
fn plain(value: &Value) -> Value {
    match value {
        Value::String(text) => text.replace(['"', '\\', '\n', '\r', '{', '}'], "").into(),
        Value::Array(items) => items.iter().map(plain).collect(),
        Value::Object(entries) => {
            entries.iter().map(|(key, it)| (key.clone(), plain(it))).collect()
        }
        other => other.clone(),
    }
}

/// The fields that say where a member's state is, and that may follow its directory's name.
pub fn templated_state_fields(set: &TerraformSet) -> Vec<&'static str> {
    let has_action = |it: &Value| it.to_string().contains(MEMBER_START);
    let is_templated = |field: &&str| set.spec.template.spec.get(*field).is_some_and(has_action);
    STATE_FIELDS.into_iter().filter(is_templated).collect()
}

impl Template {
    pub fn of(set: &TerraformSet) -> Result<Self, String> {
        let (home, template) = (Key::of(set), &set.spec.template);
        let mut manifest = json!({
            "apiVersion": Terraform::api_version(&()),
            "kind": Terraform::kind(&()),
            "metadata": template.metadata,
            "spec": template.spec,
        });
        for pointer in ["/spec/git", "/spec/sourceRef", "/spec/branchPlanner/commit"] {
            if manifest.pointer(pointer).is_some() {
                let field = pointer.replace('/', ".");
                return Err(format!("remove spec.template{field}: members have the set's source"));
            }
        }
        if let Some(complaint) = unknown_field(&manifest["spec"], &SCHEMA["properties"]["spec"]) {
            return Err(format!("spec.template.spec.{complaint}"));
        }
        let mut fields = Vec::new();
        collect(&manifest, &SCHEMA, "", "", &mut fields)?;
        if let Some(shard) = set.labels().get(SHARD_LABEL) {
            manifest["metadata"]["labels"][SHARD_LABEL] = shard.as_str().into();
        }
        manifest["metadata"]["labels"][names::SET] = names::label_value(&home.name).into();
        if let Some(mut git) = set.spec.git.clone() {
            // A new tag or commit is a revision, and must not edit every stage's members at once.
            git.reference.take_if(|it: &mut GitReference| it.branch.is_none());
            manifest["spec"]["git"] = json!(git);
        }
        if let Some(reference) = &set.spec.source_ref {
            manifest["spec"]["sourceRef"] = json!(reference);
        }
        Ok(Self { manifest, fields, home })
    }

    /// A row whose directory holds no module gives nothing.
    pub fn fill(
        &self,
        rows: &[Row],
        stages: &[Stage],
        files: &Files,
    ) -> Result<Vec<Result<Member, Box<Fault>>>, String> {
        let fixed = self.manifest.to_string().len() * rows.len();
        let too_large = || format!("its members take over {} MiB; split the set", MAX_BYTES >> 20);
        let room = MAX_BYTES.checked_sub(fixed).ok_or_else(too_large)?;
        let render = |guard: Option<Guard>| {
            let chosen = self.fields.iter().filter(|it| guard.is_none() || it.guard() == guard);
            let fields = Vec::from_iter(chosen.map(|it| (it.name.as_str(), it.text.as_str())));
            let values = rows.iter().filter(|_| guard.is_none() || !fields.is_empty());
            let values =
                values.map(|row| guard.map_or_else(|| json!(row.values), |it| it.harmless(row)));
            let values = Vec::from_iter(values);
            nigari_template::members(&fields, &Vec::from_iter(&values), room)
                .map_err(|error| format!("spec.template: {error}"))
        };
        let mut all = render(None)?;
        for guard in [Guard::Identity, Guard::Hcl] {
            for (texts, again) in all.iter_mut().zip(render(Some(guard))?) {
                let guarded =
                    self.fields.iter().zip(texts).filter(|it| it.0.guard() == Some(guard));
                for ((field, text), again) in guarded.zip(again) {
                    if text.is_ok() && *text != again {
                        *text = Err(format!("{}: {}", field.name, guard.complaint()));
                    }
                }
            }
        }
        let (mut members, mut bytes) = (Vec::new(), 0);
        for (row, texts) in rows.iter().zip(all) {
            let made = self.member(row, texts, stages, files).transpose();
            bytes += made.iter().flatten().map(|member| member.manifest.len()).sum::<usize>();
            if bytes > MAX_BYTES {
                return Err(too_large());
            }
            members.extend(made);
        }
        Ok(members)
    }

    fn member(
        &self,
        row: &Row,
        texts: Vec<Result<String, String>>,
        stages: &[Stage],
        files: &Files,
    ) -> Result<Option<Member>, Box<Fault>> {
        let (mut manifest, mut failure) = (self.manifest.clone(), None);
        for (field, text) in self.fields.iter().zip(texts) {
            let value = text.and_then(|text| field.typed(text));
            failure = failure.or(value.clone().err());
            let value = value.unwrap_or_default();
            manifest.pointer_mut(&field.pointer).into_iter().for_each(|it| *it = value.clone());
        }
        row.unit.iter().for_each(|unit| units::complete(&mut manifest["spec"], unit));
        let path = manifest["spec"]["path"].as_str().unwrap_or_default().to_owned();
        let found = files.require(&path, !manifest["spec"]["terragrunt"].is_null());
        let no_module = found.err().map(|error| error_chain(&error));
        let is_listed_directory =
            row.unit.is_none() && row.paths.iter().any(|it| it == path.trim_start_matches("./"));
        // A unit that lacks `terragrunt` is reported, with the line to add.
        if no_module.is_some() && is_listed_directory && files.require_unit(&path).is_err() {
            return Ok(None);
        }

        let metadata = &manifest["metadata"];
        let namespace = metadata["namespace"].as_str().unwrap_or(&self.home.namespace).to_owned();
        let key = metadata["name"].as_str().map(|name| Key { namespace, name: name.to_owned() });
        let stage = stage_of(&metadata["labels"], stages);
        let mut origin = row.origin();
        if origin.stack.is_empty() {
            origin.stack = key.iter().map(|it| it.name.as_str()).collect();
        }
        let lacks_module = failure.is_none() && no_module.is_some();
        let fault = |why| {
            let (origin, key, stage) = (origin.clone(), key.clone(), stage.clone().ok());
            Box::new(Fault { origin, key, stage, lacks_module, why })
        };
        if let Some(why) = failure.or(no_module) {
            return Err(fault(why));
        }
        let object = self.finish(&mut manifest).map_err(fault)?;
        Ok(Some(Member {
            stage: stage.clone().map_err(fault)?,
            after: dependency_keys(&object).into_iter().collect(),
            key: Key::of(&object),
            manifest: manifest.to_string(),
            unit: row.unit.clone(),
            origin,
        }))
    }

    fn finish(&self, manifest: &mut Value) -> Result<Terraform, String> {
        let home = self.home.namespace.as_str();
        if manifest["metadata"]["namespace"].is_null() {
            manifest["metadata"]["namespace"] = home.into();
        }
        let is_away = manifest["metadata"]["namespace"] != home;
        let spec = &mut manifest["spec"];
        if let Some(source) =
            spec.get_mut("sourceRef").filter(|it| is_away && it["namespace"].is_null())
        {
            source["namespace"] = home.into();
        }
        for list in ["dependsOn", "varsFrom"] {
            if let Some(Value::Array(items)) = spec.get_mut(list) {
                if items.iter().map(repeated_bytes).sum::<usize>() > MAX_LIST_BYTES {
                    return Err(format!(
                        "spec.{list} is past {} KiB; name fewer",
                        MAX_LIST_BYTES >> 10
                    ));
                }
                *items = items.iter().flat_map(one_for_each_name).collect();
            }
        }
        if let Some(Value::Array(files)) = spec.get_mut("tfVarsFiles") {
            files.retain(|file| file != "");
        }
        if let Value::Object(spec) = spec {
            spec.retain(|_, it| !it.is_null() && *it != json!([]));
        }
        let object: Terraform =
            serde_path_to_error::deserialize(&*manifest).map_err(|it| it.to_string())?;
        let Key { namespace, name } = Key::of(&object);
        if !is_name(&name) {
            return Err(format!(
                "{name:?} is no name, which has only lower-case letters, digits, '-' and '.'; use \
                 lower and replace in the template"
            ));
        }
        names::namespace(&namespace).map_err(|why| format!("metadata.namespace: {why}"))?;
        check_spec(&object.spec).map_err(|invalid| invalid.0)?;
        Ok(object)
    }
}

/// The size of what [`one_for_each_name`] would copy.
fn repeated_bytes(item: &Value) -> usize {
    let names = item["name"].as_str().unwrap_or_default();
    names.split_whitespace().count() * (item.to_string().len() - names.len()) + names.len()
}

/// A name has no space, so an item's may be filled with none or several.
fn one_for_each_name(item: &Value) -> Vec<Value> {
    let Some(names) = item["name"].as_str() else { return vec![item.clone()] };
    let mut nameless = item.clone();
    nameless["name"].take();
    let named = |name: &str| {
        let mut item = nameless.clone();
        item["name"] = name.into();
        item
    };
    names.split_whitespace().map(named).collect()
}

fn stage_of(labels: &Value, stages: &[Stage]) -> Result<usize, String> {
    let labels: BTreeMap<String, String> =
        serde_json::from_value(labels.clone()).map_err(|error| error.to_string())?;
    let mut selecting = stages.iter().enumerate().filter(|(_, it)| it.selector.selects(&labels));
    match (selecting.next(), selecting.next()) {
        (Some((index, _)), None) => Ok(index),
        (None, _) => Err("no stage selects it; correct its labels, or add a stage".to_owned()),
        (Some((_, one)), Some((_, other))) => {
            Err(format!("the stages {} and {} both select it; narrow one", one.name, other.name))
        }
    }
}

fn collect(
    value: &Value,
    schema: &'static Value,
    pointer: &str,
    name: &str,
    fields: &mut Vec<Field>,
) -> Result<(), String> {
    match value {
        Value::String(text) if text.contains(MEMBER_START) => {
            let (pointer, name) = (pointer.to_owned(), name.trim_start_matches('.').to_owned());
            fields.push(Field { pointer, name, text: text.clone(), kind: &schema["type"] });
        }
        Value::Array(items) => {
            for (at, item) in items.iter().enumerate() {
                let (pointer, name) = (format!("{pointer}/{at}"), format!("{name}[{at}]"));
                collect(item, &schema["items"], &pointer, &name, fields)?;
            }
        }
        Value::Object(entries) => {
            for (key, entry) in entries {
                if key.contains(MEMBER_START) {
                    return Err(format!(
                        "spec.template{name} has an action in a key; only values are filled"
                    ));
                }
                let pointer = format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"));
                collect(
                    entry,
                    &schema["properties"][key],
                    &pointer,
                    &format!("{name}.{key}"),
                    fields,
                )?;
            }
        }
        _ => {}
    }
    Ok(())
}
