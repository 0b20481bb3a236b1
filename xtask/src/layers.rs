//! Checks that imports follow the layer order in `docs/architecture.md`.

use std::{collections::BTreeSet, fs, path::Path};

use anyhow::{Context, Result, ensure};

use crate::workspace::root;

/// A crate may use only those before it.
const LAYERS: [&[&str]; 6] = [
    &["testing", "api", "base"],
    &["pki", "template", "guard", "source", "tools", "testbed", "kube-ext", "protocol", "tofu"],
    &["store", "archive", "recordings", "runner", "generators", "client"],
    CONTROLLERS,
    &["cli", "console", "install", "kind-provider", "dev"],
    &["nigari"],
];
const CONTROLLERS: &[&str] =
    &["terraform-controller", "terminal-controller", "pull-requests", "sets", "notify"];
/// Only these may use a controller.
const HOSTS: [&str; 2] = ["dev", "nigari"];

/// Within these crates, a top-level module may use only those before it.
const PARTS: [(&str, &str); 4] = [
    ("sets", "model decide host metrics inbox revisions act task upkeep watches"),
    ("runner", "transcript journal shells engine masking job server"),
    (
        "terraform-controller",
        "settings model decide wake heavy storage metrics traces archiver keeper events trust schema downloads guards \
         status inputs run observe act reconcile sweep watches gains passes usage_metrics handle controller",
    ),
    (
        "terminal-controller",
        "config metrics stragglers ledger context children access_reviews grants admission serving \
         backoff recording requests accounts lifecycle sweep manager",
    ),
];

pub fn check() -> Result<()> {
    let mut faults = Vec::new();
    for entry in fs::read_dir(root().join("crates"))? {
        let dir = entry?.path();
        let name = dir.file_name().unwrap_or_default().to_string_lossy();
        faults.extend(crate_faults(&name, &fs::read_to_string(dir.join("Cargo.toml"))?));
    }
    for (name, order) in PARTS {
        let (dir, order) =
            (root().join("crates").join(name).join("src"), Vec::from_iter(order.split(' ')));
        for entry in fs::read_dir(dir)? {
            let path = entry?.path();
            let part = path.file_stem().unwrap_or_default().to_string_lossy();
            if part != "lib" {
                let position = order.iter().position(|it| *it == part);
                let position =
                    position.with_context(|| format!("add {part} to PARTS in {}", file!()))?;
                part_faults(&path, 0, &order[..=position], &mut faults)?;
            }
        }
    }
    ensure!(faults.is_empty(), "imports point the wrong way:\n{}", faults.join("\n"));
    Ok(())
}

fn crate_faults(name: &str, manifest: &str) -> Vec<String> {
    let order = LAYERS.concat();
    let Some(position) = order.iter().position(|it| *it == name) else {
        return vec![format!("add {name} to LAYERS in {}", file!())];
    };
    let used =
        manifest.lines().filter_map(|line| line.strip_prefix("nigari-")?.split(['.', ' ']).next());
    let is_allowed = |other: &&str| {
        order[..position].contains(other) && (HOSTS.contains(&name) || !CONTROLLERS.contains(other))
    };
    used.filter(|other| !is_allowed(other)).map(|other| format!("{name} uses {other}")).collect()
}

/// `depth` is how many modules lie between the part and the one at `path`.
fn part_faults(
    path: &Path,
    depth: usize,
    allowed: &[&str],
    faults: &mut Vec<String>,
) -> Result<()> {
    let is_test = |name: &str| path.file_stem().is_some_and(|stem| stem == name);
    if is_test("tests") || is_test("simulation") {
        return Ok(());
    }
    if path.is_dir() {
        for entry in fs::read_dir(path)? {
            let inner = entry?.path();
            part_faults(&inner, depth + usize::from(!inner.ends_with("mod.rs")), allowed, faults)?;
        }
    } else if path.extension().is_some_and(|it| it == "rs") {
        let source = fs::read_to_string(path)?;
        let wrong =
            parts_named(&source, depth).into_iter().filter(|part| !allowed.contains(&&**part));
        faults.extend(wrong.map(|part| format!("{} uses crate::{part}", path.display())));
    }
    Ok(())
}

/// The first name of each path that starts at the crate's root, outside comments and tests.
fn parts_named(source: &str, depth: usize) -> BTreeSet<String> {
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap_or_default();
    let code = String::from_iter(code.lines().filter(|line| !line.trim_start().starts_with("//")));
    let code = code.replace(&"super::".repeat(depth + 1), "crate::");
    let mut names = BTreeSet::new();
    for path in code.split("crate::").skip(1) {
        let mut level = 0;
        let mut is_first = true;
        for token in path.split_inclusive(|letter: char| !letter.is_alphanumeric() && letter != '_')
        {
            let name =
                token.trim_end_matches(|letter: char| !letter.is_alphanumeric() && letter != '_');
            if !name.is_empty() && std::mem::take(&mut is_first) {
                names.insert(name.to_owned());
            }
            match token.chars().last() {
                Some('{') => level += 1,
                Some('}') => level -= 1,
                Some(',') => is_first = level == 1,
                _ => {}
            }
            if level <= 0 {
                break;
            }
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_crate_and_a_controller_are_refused() {
        for (name, used, is_allowed) in [
            ("store", "api", true),
            ("api", "store", false),
            ("cli", "terraform-controller", false),
            ("pull-requests", "terraform-controller", false),
            ("dev", "terraform-controller", true),
        ] {
            let faults = crate_faults(name, &format!("nigari-{used}.workspace = true\n"));
            assert_eq!(faults.is_empty(), is_allowed, "{name} uses {used}");
        }
    }

    #[test]
    fn every_spelling_of_an_import_names_its_part() {
        let source = "use crate::{\n    act::{a, b},\n    model::C,\n};\nuse super::super::run::{d, e};\n\
                      use super::sibling;\n// crate::comment\nfn f() { crate::status::g(h, i) }";
        assert_eq!(Vec::from_iter(parts_named(source, 1)), ["act", "model", "run", "status"]);
    }
}
