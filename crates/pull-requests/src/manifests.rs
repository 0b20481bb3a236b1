//! The Kubernetes manifests that a pull request changes in the repository.

use std::{collections::BTreeMap, io::ErrorKind};

use nigari_api::names::is_name;
use nigari_source::Files;
use serde_json::{Map, Value};

use crate::kustomize;

pub const MAX_FILE_MIB: u64 = 16;
const FILE_GLOB: &str = "**/{*.yaml,*.yml,Kustomization}";
const OURS: [&str; 2] = ["Terraform", "TerraformSet"];
/// The kinds that ours read.
const INPUTS: [&str; 3] = ["GitRepository", "ConfigMap", "Secret"];

/// What a pull request does to the manifests.
#[derive(Debug, Default, PartialEq)]
pub struct Manifests {
    pub changes: Vec<Change>,
    /// Changed files that make or patch `Terraform` objects in a way that only another tool can tell.
    pub opaque: Vec<String>,
}

/// One object whose manifest differs.
#[derive(Debug, PartialEq)]
pub struct Change {
    pub kind: String,
    /// Absent if it is left to Kustomize or Flux.
    pub namespace: Option<String>,
    pub name: String,
    pub before: Option<Value>,
    pub after: Option<Value>,
}

/// Whether a change of `file` has to be looked at. `globs` are the ConfigMap's `manifests`.
pub fn may_hold(globs: &[String], file: &str) -> bool {
    let is_listed = |glob: &String| Files::covered_by(glob).is_ok_and(|covers| covers(file));
    (file.ends_with(".yaml") || file.ends_with(".yml") || kustomize::is_kustomization(file))
        && (globs.is_empty() || globs.iter().any(is_listed))
}

/// The fields in which two specs differ, each with its new value. A field that goes is null.
pub fn edited_fields(before: &Value, after: &Value) -> Map<String, Value> {
    let names = [before, after].into_iter().filter_map(Value::as_object).flat_map(Map::keys);
    names.filter(|it| before[it] != after[it]).map(|it| (it.clone(), after[it].clone())).collect()
}

/// Compares the `changed` files, or all if that is `None`. Blocks.
pub fn compare(
    trees: [&Files; 2],
    changed: Option<&[String]>,
    globs: &[String],
) -> Result<Manifests, String> {
    let mut paths = match changed {
        Some(changed) => changed.to_vec(),
        None => {
            let found = trees.iter().map(|tree| tree.find(FILE_GLOB, false));
            found.collect::<Result<Vec<_>, _>>().map_err(|error| error.to_string())?.concat()
        }
    };
    paths.retain(|path| may_hold(globs, path));
    paths.sort();
    paths.dedup();
    let (mut objects, mut opaque) = (BTreeMap::<_, [Vec<Value>; 2]>::new(), Vec::new());
    for path in paths {
        let [before, after] = trees.map(|tree| match tree.read(&path, MAX_FILE_MIB) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
            read => read.map_err(|error| format!("{path} cannot be read: {error}")),
        });
        let texts = [before?, after?];
        if texts[0] == texts[1] {
            continue;
        }
        let (mut indirect, mut others) = ([Vec::new(), Vec::new()], [Vec::new(), Vec::new()]);
        for (side, text) in texts.iter().enumerate() {
            let documents = match documents(text) {
                Ok(documents) => documents,
                // Its objects must not be taken for deleted.
                Err(error) if side == 1 && is_plain_manifest(&texts) => {
                    let error = error.to_string();
                    let cause =
                        error.lines().next().unwrap_or_default().trim_start_matches("error: ");
                    return Err(format!("{path} is not valid YAML: {cause}"));
                }
                Err(_) => vec![text.as_str().into()],
            };
            for document in documents {
                match identify(&document) {
                    Some(id) => objects.entry(id).or_default()[side].push(document),
                    None => {
                        kustomize::collect_fragments(&document, &mut indirect[side]);
                        others[side].push(document);
                    }
                }
            }
        }
        let firsts = others.each_ref().map(|it| it.first().unwrap_or(&Value::Null));
        for (side, document) in firsts.into_iter().enumerate() {
            for (kind, name, entry) in kustomize::generated(document) {
                objects.entry((kind, None, name)).or_default()[side]
                    .push(serde_json::json!({ "data": entry }));
            }
        }
        // An input that is no longer included is pruned, though its file stays.
        for (side, texts) in kustomize::included_once(trees, &path, firsts).iter().enumerate() {
            for document in texts.iter().flat_map(|it| documents(it).unwrap_or_default()) {
                if let Some(id) = identify(&document).filter(|id| INPUTS.contains(&&*id.0)) {
                    objects.entry(id).or_default()[side].push(document);
                }
            }
        }
        if indirect[0] != indirect[1]
            || kustomize::changes_ours(trees, &path, firsts)
            || kustomize::flux_changes_ours(trees, others.each_ref().map(Vec::as_slice))
        {
            opaque.push(path);
        }
    }
    let mut changes = Vec::new();
    for ((kind, namespace, name), [mut before, mut after]) in objects {
        // What has only moved, or stands unchanged beside its patch, drops out.
        before.retain(|old| {
            after.iter().position(|new| new == old).map(|at| after.remove(at)).is_none()
        });
        while !before.is_empty() || !after.is_empty() {
            let (kind, namespace, name) = (kind.clone(), namespace.clone(), name.clone());
            changes.push(Change {
                kind,
                namespace,
                name,
                before: before.pop(),
                after: after.pop(),
            });
        }
    }
    Ok(Manifests { changes, opaque })
}

/// A `List`, as `kubectl get` prints one, stands for its items.
fn documents(text: &str) -> Result<Vec<Value>, serde_saphyr::Error> {
    let items = |mut document: Value| {
        let is_list = document["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
        match document.get_mut("items").filter(|_| is_list) {
            Some(Value::Array(items)) => std::mem::take(items),
            _ => vec![document],
        }
    };
    let options = serde_saphyr::options! { budget: nigari_generators::yaml_budget() };
    Ok(serde_saphyr::from_multiple_with_options(text, options)?
        .into_iter()
        .flat_map(items)
        .collect())
}

/// Whether a file has one of our objects before or after, and does not become a template.
fn is_plain_manifest([before, after]: &[String; 2]) -> bool {
    // A spec's values have `${{ }}`, which is no template of the file.
    let is_template = after.replace("${{", "").contains("{{");
    !is_template && [before, after].into_iter().any(|it| kustomize::declares_ours(it))
}

fn identify(document: &Value) -> Option<(String, Option<String>, String)> {
    let kind = document["kind"].as_str().filter(|kind| {
        (OURS.contains(kind) || INPUTS.contains(kind))
            && !document.to_string().contains("\"$patch\":")
    })?;
    let name = document["metadata"]["name"].as_str().filter(|name| is_name(name))?;
    let namespace = document["metadata"]["namespace"].as_str();
    namespace
        .is_none_or(is_name)
        .then(|| (kind.to_owned(), namespace.map(str::to_owned), name.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const APP: &str = "kind: Terraform\nmetadata: {name: app}\nspec: {path: a}\n";

    fn attempt(sides: [&[(&str, &str)]; 2]) -> Result<Manifests, String> {
        let dirs = sides.map(|files| {
            let dir = tempfile::tempdir().unwrap();
            for (name, text) in files {
                let file = dir.path().join(name);
                std::fs::create_dir_all(file.parent().unwrap()).unwrap();
                std::fs::write(file, text).unwrap();
            }
            dir
        });
        let changed = Vec::from_iter(sides.concat().iter().map(|it| it.0.to_owned()));
        let trees = dirs.each_ref().map(|dir| Files::at(dir.path()));
        let found = compare(trees.each_ref(), Some(&changed), &[]);
        assert_eq!(compare(trees.each_ref(), None, &[]), found);
        found
    }

    fn between(sides: [&[(&str, &str)]; 2]) -> Manifests {
        attempt(sides).unwrap()
    }

    /// Whether editing `file`, beside one of our objects in `infra`, has a result that cannot be told.
    fn is_opaque(file: &str, texts: [&str; 2], object: &str) -> bool {
        let [before, after] = texts.map(|text| [(file, text), ("infra/a.yaml", object)]);
        !between([&before, &after]).opaque.is_empty()
    }

    #[test]
    fn an_object_is_found_among_thousands_of_documents() {
        let file = "kind: ConfigMap\n---\n".repeat(3000) + APP;
        assert_eq!(documents(&file).unwrap()[3000]["metadata"]["name"], "app");
    }

    #[test]
    fn a_broken_manifest_is_named_and_not_taken_for_a_deleted_one() {
        let broken = APP.replace("{path: a}", "\n\tpath: ${{ .a }}");
        for before in [&[("a.yaml", APP)][..], &[]] {
            let error = attempt([before, &[("a.yaml", &broken)]]).unwrap_err();
            assert!(
                error.starts_with("a.yaml is not valid YAML: ") && error.contains("line 4"),
                "{error}"
            );
        }
        let misspelt = format!("apiVersion: infra.contrib.fluxcd.io/v1alpha2\n{APP}")
            .replace("Terraform", "terraform");
        assert_eq!(between([&[], &[("a.yaml", &misspelt)]]).opaque, ["a.yaml"]);
    }

    #[test]
    fn an_input_that_no_kustomization_includes_any_more_goes() {
        let input = ("c.yaml", "kind: ConfigMap\nmetadata: {name: c}\ndata: {a: one}");
        let tree = |first, second| {
            [input, ("a/kustomization.yaml", first), ("b/kustomization.yaml", second)]
        };
        let (with, without) = ("resources: [../c.yaml]", "resources: []");
        let dropped = between([&tree(with, without), &tree(without, without)]).changes;
        assert_eq!(Vec::from_iter(dropped.iter().map(|it| (&*it.name, &it.after))), [("c", &None)]);
        assert_eq!(between([&tree(with, without), &tree(without, with)]), Manifests::default());
    }

    #[test]
    fn the_items_of_a_list_are_manifests() {
        let list = "kind: List\nitems: [{kind: ConfigMap, metadata: {name: c}, data: {a: one}}]";
        let found = between([&[("a.yaml", list)], &[("a.yaml", &list.replace("one", "two"))]]);
        assert_eq!(Vec::from_iter(found.changes.iter().map(|it| &it.name)), ["c"]);
    }

    #[test]
    fn whatever_a_kustomization_may_rewrite_our_objects_with_counts() {
        let start = "resources: [a.yaml]\n";
        let as_json = r#"{"kind": "Terraform", "metadata": {"name": "app"}}"#;
        for (file, object) in
            [("kustomization.yml", as_json), ("Kustomization", &APP.replace('\n', "\r"))]
        {
            assert!(
                is_opaque(&format!("infra/{file}"), [start, "resources: []"], object),
                "{file}"
            );
        }
        for (more, counts) in [
            ("replacements: [{targets: [{select: {kind: Terraform}}]}]", true),
            ("replacements: [{path: r.yaml}]", true),
            ("replacements: [{targets: [{select: {kind: Service}}]}]", false),
            ("patches: [{patch: x, target: {name: app}}]", true),
            ("patches: [{patch: x, target: {kind: 'Terra.*'}}]", true),
            ("patches: [{patch: x, target: {kind: Service}}]", false),
            ("patches: [{patch: x, target: {group: apps}}]", false),
            ("transformers: [t.yaml]", true),
        ] {
            let texts = [start, &format!("{start}{more}")];
            assert_eq!(is_opaque("infra/kustomization.yaml", texts, APP), counts, "{more}");
            assert!(
                !is_opaque("infra/kustomization.yaml", texts, "kind: Service")
                    || more.contains("Terraform"),
                "{more}"
            );
        }
    }

    #[test]
    fn a_flux_kustomization_counts_where_it_applies_our_objects_otherwise() {
        let flux = "apiVersion: kustomize.toolkit.fluxcd.io/v1\nkind: Kustomization\nspec:\n  path: ./infra\n  \
                    interval: 1m\n  sourceRef: {kind: GitRepository, name: own}\n  postBuild: {substitute: {size: small}}";
        let substituted = APP.replace("{path: a}", "{path: '${size}'}");
        for (old, new, object, counts) in [
            ("small", "large", &*substituted, true),
            ("small", "large", APP, false),
            ("1m", "5m", &substituted, false),
            ("./infra", "./other", APP, true),
            ("interval: 1m", "targetNamespace: team", APP, true),
            (flux, "", APP, true),
            (flux, "", "kind: Service", false),
        ] {
            assert_eq!(
                is_opaque("flux.yaml", [flux, &flux.replace(old, new)], object),
                counts,
                "{old} {object}"
            );
        }
        assert!(!is_opaque("flux.yaml", ["", &flux.replace("./infra", "./")], APP));
    }

    #[test]
    fn moving_a_manifest_or_saving_it_otherwise_changes_nothing() {
        let resaved = format!("\u{feff}# A note\n---\n{APP}---\n").replace('\n', "\r\n");
        assert_eq!(
            between([&[("a.yaml", APP)], &[("b.yml", &resaved), ("ci.yaml", "a: [")]]),
            Manifests::default()
        );
    }

    #[test]
    fn a_kustomization_counts_only_where_it_changes_one_of_our_objects() {
        let start = "resources: [a.yaml, web.yaml]\nimages: [one]\npatches: [{path: p.yaml, target: {kind: Terraform}}]\nconfigMapGenerator: [{name: c, literals: [a=1]}]";
        let alert = "kind: Alert\nspec: {eventSources: [{kind: Terraform, name: one}]}";
        let files = [
            ("kustomization.yaml", start),
            ("a.yaml", APP),
            ("web.yaml", "kind: Service"),
            ("p.yaml", "- {op: add, path: /spec/path, value: one}"),
            ("alert.yaml", alert),
        ];
        let edit = |file: &str, old: &str, new: &str| {
            let edited =
                files.map(
                    |(name, text)| {
                        if name == file { text.replace(old, new) } else { text.to_owned() }
                    },
                );
            between([
                &files,
                &Vec::from_iter(files.iter().zip(&edited).map(|(it, text)| (it.0, text.as_str()))),
            ])
        };
        for (file, old, new) in [
            ("kustomization.yaml", "[one]", "[two]"),
            ("kustomization.yaml", ", web.yaml", ""),
            ("alert.yaml", "one", "two"),
        ] {
            assert_eq!(edit(file, old, new), Manifests::default(), "{file} {old}");
        }
        for (file, old, new) in [
            ("kustomization.yaml", "a.yaml, ", ""),
            ("kustomization.yaml", "images", "namePrefix: a-\nimages"),
            ("p.yaml", "one", "two"),
            ("a.yaml", "spec", "$patch: delete\nspec"),
        ] {
            assert_eq!(edit(file, old, new).opaque, [file], "{old}");
        }
        let generated = edit("kustomization.yaml", "a=1", "a=2").changes;
        assert_eq!(
            Vec::from_iter(generated.iter().map(|it| [&it.kind, &it.name])),
            [["ConfigMap", "c"]]
        );
    }

    #[test]
    fn an_edit_is_found_and_a_template_or_a_patch_is_not_taken_for_nothing() {
        let patch = "kind: Kustomization\npatches: [{target: {kind: Terraform}, patch: x}]";
        let after = [
            ("a.yaml", &*APP.replace("path: a", "path: b")),
            ("k.yaml", patch),
            ("t.yaml", "{{ if .a }}\nkind: Terraform\n{{ end }}"),
        ];
        let Manifests { changes, opaque } = between([&[("a.yaml", APP)], &after]);
        let [Change { before: Some(before), after: Some(after), .. }] = &changes[..] else {
            panic!("{changes:?}")
        };
        assert_eq!(
            Value::from(edited_fields(&before["spec"], &after["spec"])),
            serde_json::json!({ "path": "b" })
        );
        assert_eq!(opaque, ["k.yaml", "t.yaml"]);
    }
}
