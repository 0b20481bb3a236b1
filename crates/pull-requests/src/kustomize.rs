//! Telling when a change reaches our objects through Kustomize or a template, which are not run.

use std::{
    collections::HashSet,
    path::{Component, Path, PathBuf},
};

use nigari_api::names::is_name;
use nigari_source::Files;
use serde_json::Value;

use crate::manifests::MAX_FILE_MIB;

const NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
const LISTS: [&str; 3] = ["resources", "bases", "components"];
const PATCHES: [&str; 3] = ["patches", "patchesJson6902", "patchesStrategicMerge"];
/// The fields that rewrite every object, in a kustomization's file or in Flux's `Kustomization`.
const REWRITES: [&str; 6] =
    ["namespace", "targetNamespace", "namePrefix", "nameSuffix", "transformers", "vars"];
const GROUP: &str = "infra.contrib.fluxcd.io";
const FLUX_GROUP: &str = "kustomize.toolkit.fluxcd.io";
/// With more files to read, or larger ones, an entry is taken to lead to one of our objects.
const MAX_VISITS: usize = 2000;
const MAX_READ_MIB: usize = 64;

fn is_ours(kind: &Value) -> bool {
    kind == "Terraform" || kind == "TerraformSet"
}

fn is_in_group(document: &Value, group: &str) -> bool {
    document["apiVersion"].as_str().is_some_and(|it| it.split('/').next() == Some(group))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn is_kustomization(path: &str) -> bool {
    NAMES.iter().any(|name| Path::new(path).ends_with(name))
}

/// It goes by the text, since a template cannot be parsed.
pub fn declares_ours(text: &str) -> bool {
    let squeezed = |field: &str| field.replace(['"', '\'', ' ', '\t', '-'], "");
    text.split(['\n', '\r', '{', ',']).any(|field| squeezed(field).starts_with("kind:Terraform"))
}

/// Whether a patch's or a replacement's selector may match one of our objects without naming its kind.
fn is_open(selector: &Value) -> bool {
    let may_match = |field: &str, own: &str| {
        selector[field].as_str().is_none_or(|it| it == own || it.contains(['*', '|', '+', '(']))
    };
    selector.is_object() && may_match("kind", "") && may_match("group", GROUP)
}

/// The parts of a kustomization that may rewrite any object that it includes.
fn rewrites(kustomization: &Value) -> Vec<&Value> {
    let patches = PATCHES.iter().flat_map(|key| items(&kustomization[key]));
    let replacements = items(&kustomization["replacements"]).filter(|it| {
        it["path"].is_string() || items(&it["targets"]).any(|target| is_open(&target["select"]))
    });
    let fields = REWRITES.iter().map(|key| &kustomization[key]);
    fields.chain(patches.filter(|it| is_open(&it["target"]))).chain(replacements).collect()
}

/// The parts of a document that are one of our objects, a patch for one, or a template of one. A
/// mere reference, as in an alert, is none.
pub fn collect_fragments(document: &Value, found: &mut Vec<Value>) {
    match document {
        Value::String(text) if declares_ours(text) => found.push(document.clone()),
        Value::Array(items) => items.iter().for_each(|it| collect_fragments(it, found)),
        Value::Object(_)
            if is_ours(&document["target"]["kind"])
                || items(&document["targets"]).any(|it| is_ours(&it["select"]["kind"]))
                || (document["metadata"].is_object()
                    && (is_ours(&document["kind"]) || is_in_group(document, GROUP))) =>
        {
            found.push(document.clone())
        }
        Value::Object(fields) => fields.values().for_each(|it| collect_fragments(it, found)),
        _ => {}
    }
}

/// The kind, name and entry of each ConfigMap and Secret that a kustomization generates.
pub fn generated(document: &Value) -> Vec<(String, String, Value)> {
    let of = |(list, kind): (&str, &'static str)| {
        items(&document[list]).filter_map(move |it| {
            Some((
                kind.to_owned(),
                it["name"].as_str().filter(|it| is_name(it))?.to_owned(),
                it.clone(),
            ))
        })
    };
    [("configMapGenerator", "ConfigMap"), ("secretGenerator", "Secret")]
        .into_iter()
        .flat_map(of)
        .collect()
}

fn resolve(dir: &Path, entry: &str) -> PathBuf {
    Path::new(entry).components().fold(dir.to_owned(), |path, part| match part {
        Component::ParentDir => path.parent().unwrap_or(&path).to_owned(),
        Component::Normal(name) => path.join(name),
        _ => path,
    })
}

/// The paths that a kustomization in `dir` lists under these keys.
fn entries(document: &Value, dir: &Path, keys: &[&str]) -> HashSet<PathBuf> {
    let listed = keys.iter().flat_map(|key| items(&document[key]));
    listed.filter_map(|it| it.as_str().or(it["path"].as_str())).map(|it| resolve(dir, it)).collect()
}

fn read(tree: &Files, path: &Path) -> Option<String> {
    tree.read(path.to_str()?, MAX_FILE_MIB).ok()
}

fn kustomization_in(tree: &Files, dir: &Path) -> Option<Value> {
    serde_saphyr::from_str(&NAMES.iter().find_map(|name| read(tree, &dir.join(name)))?).ok()
}

/// The text in each tree of the files that `start` leads to, or `None` if they are too many. A file
/// that only one tree has is left out, since it is judged as a manifest.
fn reached(
    trees: [&Files; 2],
    start: impl IntoIterator<Item = PathBuf>,
) -> Option<Vec<[String; 2]>> {
    let (mut pending, mut seen, mut texts) = (Vec::from_iter(start), HashSet::new(), Vec::new());
    let mut room = MAX_READ_MIB << 20;
    while let Some(path) = pending.pop() {
        if !seen.insert(path.clone()) {
            continue;
        }
        if let [Some(before), Some(after)] = trees.map(|tree| read(tree, &path)) {
            room = room.checked_sub(before.len() + after.len())?;
            texts.push([before, after]);
        }
        if seen.len() > MAX_VISITS {
            return None;
        }
        let below = trees.iter().filter_map(|tree| kustomization_in(tree, &path));
        pending.extend(below.flat_map(|it| entries(&it, &path, &LISTS)));
    }
    Some(texts)
}

fn leads_to(
    trees: [&Files; 2],
    start: impl IntoIterator<Item = PathBuf>,
    test: impl Fn(&str) -> bool,
) -> bool {
    let passes = |texts: &[String; 2]| texts.iter().all(|it| test(it));
    reached(trees, start).is_none_or(|all| all.iter().any(passes))
}

/// The text of the files that the kustomization at `path` includes only before, and only after.
pub fn included_once(trees: [&Files; 2], path: &str, documents: [&Value; 2]) -> [Vec<String>; 2] {
    let Some(dir) = Path::new(path).parent().filter(|_| is_kustomization(path)) else {
        return Default::default();
    };
    let lists = documents.map(|it| entries(it, dir, &LISTS));
    [0, 1].map(|side| {
        let files = reached(trees, lists[side].difference(&lists[1 - side]).cloned());
        files.into_iter().flatten().map(|mut texts| std::mem::take(&mut texts[side])).collect()
    })
}

/// Whether the file at `path`, with this first document on each side, is a kustomization or a patch
/// whose change reaches one of our objects.
pub fn changes_ours(trees: [&Files; 2], path: &str, documents: [&Value; 2]) -> bool {
    let (is_kustomization, path, [before, after]) =
        (is_kustomization(path), Path::new(path), documents);
    let dir = path.parent().unwrap_or(path);
    if is_kustomization {
        let [old, new] = documents.map(|it| entries(it, dir, &[LISTS, PATCHES].concat()));
        let reaches_all = rewrites(before) != rewrites(after);
        let reached =
            old.union(&new).filter(|it| reaches_all || old.contains(*it) != new.contains(*it));
        return leads_to(trees, reached.cloned(), declares_ours);
    }
    let is_target_of = |dir: &Path| {
        let mut patches = Vec::new();
        kustomization_in(trees[1], dir).iter().for_each(|it| collect_fragments(it, &mut patches));
        entries(&serde_json::json!({ "all": patches }), dir, &["all"]).contains(path)
    };
    before != after && dir.ancestors().any(is_target_of)
}

/// Whether a file with these documents on each side changes how one of Flux's `Kustomization`s
/// applies our objects, or whether it does.
pub fn flux_changes_ours(trees: [&Files; 2], documents: [&[Value]; 2]) -> bool {
    let [before, after] = documents.map(|all| {
        Vec::from_iter(all.iter().filter(|it| is_in_group(it, FLUX_GROUP)).map(|it| &it["spec"]))
    });
    let applies_alike = |one: &Value, other: &Value| {
        ["path", "sourceRef", "components"].iter().all(|key| one[key] == other[key])
            && rewrites(one) == rewrites(other)
    };
    let reaches = |spec: &Value, others: &[&Value]| {
        let alike = Vec::from_iter(others.iter().filter(|other| applies_alike(spec, other)));
        // `postBuild` matters only to a manifest with a variable.
        let is_reached =
            |text: &str| declares_ours(text) && (alike.is_empty() || text.contains("${"));
        !alike.iter().any(|other| other["postBuild"] == spec["postBuild"])
            && leads_to(trees, applied_by(trees[1], spec), is_reached)
    };
    before.iter().any(|it| reaches(it, &after)) || after.iter().any(|it| reaches(it, &before))
}

/// Where Flux starts for this `spec` of a `Kustomization`, if its source may be this repository.
fn applied_by(tree: &Files, spec: &Value) -> Vec<PathBuf> {
    let dir = resolve(Path::new(""), spec["path"].as_str().unwrap_or_default());
    // Every repository has a root, so there only the name that `flux bootstrap` gives says which.
    let may_be_here = dir != Path::new("") || spec["sourceRef"]["name"] == "flux-system";
    if !may_be_here {
        return Vec::new();
    }
    if kustomization_in(tree, &dir).is_some() {
        return vec![dir];
    }
    let below = tree.find(&dir.join("**/*.{yaml,yml}").to_string_lossy(), false);
    below.into_iter().flatten().map(PathBuf::from).collect()
}
