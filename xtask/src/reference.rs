//! Generates the reference pages from the binary's CRDs and help.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result};
use nigari_testbed::process::{command, quiet};
use serde_json::Value;

const GENERATED: &str = "<!-- `cargo xtask generate` makes this page. -->";
/// Fields of Kubernetes' own types, which its reference describes.
const KUBERNETES_TYPES: [&str; 6] = [
    "apiServerServiceRef",
    "conditions",
    "resources",
    "serviceAccountRef",
    "serviceRef",
    "roleRef",
];
/// The heading of the flags that many commands share.
const CONNECTION: &str = "Connection:";

/// A table for the stored version of each of `crds`.
pub fn fields(crds: &str) -> Result<String> {
    let mut page = format!(
        "{GENERATED}\n# Fields\n\nEvery field of every kind, as `kubectl explain` has them. \
         Kubernetes' own types are not expanded.\n"
    );
    let mut crds = serde_saphyr::from_multiple::<Value>(crds)?;
    // Terminals and the Terraform controller share some.
    let mut seen = std::collections::HashSet::new();
    crds.retain(|crd| seen.insert(crd["metadata"]["name"].to_string()));
    for crd in crds {
        let spec = &crd["spec"];
        let mut versions = spec["versions"].as_array().into_iter().flatten();
        let version = versions.find(|it| it["storage"] == true).context("no version is stored")?;
        let schema = &version["schema"]["openAPIV3Schema"];
        page += &format!(
            "\n## {}\n\n`{}/{}`. {}\n\n| Field | Type | Meaning |\n|---|---|---|\n",
            line(&spec["names"]["kind"]),
            line(&spec["group"]),
            line(&version["name"]),
            line(&schema["description"]),
        );
        add_rows(&mut page, schema, "");
    }
    Ok(page)
}

fn add_rows(page: &mut String, parent: &Value, prefix: &str) {
    let fields = BTreeMap::from_iter(parent["properties"].as_object().into_iter().flatten());
    for (name, field) in fields.into_iter().filter(|(_, it)| it["description"].is_string()) {
        let mut facts = vec![type_of(field)];
        if parent["required"].as_array().is_some_and(|names| names.contains(&name.clone().into())) {
            facts.push("required".to_owned());
        }
        facts.extend(field.get("default").map(|value| format!("default `{value}`")));
        let (facts, meaning) = (facts.join(", "), line(&field["description"]));
        *page += &format!("| `{prefix}{name}` | {facts} | {meaning} |\n");
        match field.get("items") {
            _ if KUBERNETES_TYPES.contains(&name.as_str()) => {}
            Some(item) => add_rows(page, item, &format!("{prefix}{name}[].")),
            None => add_rows(page, field, &format!("{prefix}{name}.")),
        }
    }
}

fn type_of(field: &Value) -> String {
    if let Some(choices) = field["enum"].as_array() {
        let named = choices.iter().filter_map(Value::as_str).map(|it| format!("`{it:?}`"));
        return Vec::from_iter(named).join(" or ");
    }
    match field["type"].as_str() {
        Some("array") => format!("list of {}", type_of(&field["items"])),
        Some("object") if field["additionalProperties"].is_object() => "map".to_owned(),
        Some(other) => other.to_owned(),
        None => "any".to_owned(),
    }
}

fn line(text: &Value) -> String {
    Vec::from_iter(text.as_str().unwrap_or_default().split_whitespace())
        .join(" ")
        .replace('|', "\\|")
}

/// The help of every command that is not hidden.
pub async fn commands(binary: &Path) -> Result<String> {
    let mut page = format!("{GENERATED}\n# Commands\n\nWhat `-h` prints for each command.\n");
    let (mut pending, mut shared) = (vec![Vec::<String>::new()], String::new());
    while let Some(words) = pending.pop() {
        // Clear the environment, since help shows the values of variables that flags default to.
        let help = quiet(command(binary).env_clear().args(&words).arg("-h")).await?;
        let mut sections = Vec::from_iter(help.trim_end().split("\n\n"));
        if let Some(section) = sections.iter_mut().find(|it| it.starts_with(CONNECTION)) {
            shared = std::mem::replace(section, "Connection: see the end of this page").to_owned();
        }
        let listed = sections.iter().filter_map(|it| it.strip_prefix("Commands:\n"));
        let names =
            listed.flat_map(str::lines).filter_map(|it| it.strip_prefix("  ")?.split_once(' '));
        let names = names.map(|(name, _)| name).filter(|name| !["", "help"].contains(name));
        pending.extend(names.rev().map(|name| [&words[..], &[name.to_owned()]].concat()));
        let title = format!("nigari {}", words.join(" "));
        page += &section(&format!("`{}`", title.trim_end()), &sections.join("\n\n"));
    }
    Ok(page + &section("Connection flags", &shared))
}

fn section(title: &str, help: &str) -> String {
    let help = Vec::from_iter(help.lines().map(str::trim_end)).join("\n");
    format!("\n## {title}\n\n```text\n{help}\n```\n")
}
