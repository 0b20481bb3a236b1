//! The chart, built into the binary.

use std::{fs, path::Path};

use nigari_base::text::suggestion;
use serde_json::Value;

use crate::Error;

// `chart` is a link to `charts/nigari`, which `cargo package` follows.
macro_rules! embed {
    ($($path:literal,)*) => {
        &[$(($path, include_str!(concat!("../chart/", $path)))),*]
    };
}

/// All but the CRDs, which no template reads.
const FILES: &[(&str, &str)] = embed![
    "Chart.yaml",
    "files/alerts.yaml",
    "files/known-values.yaml",
    "templates/NOTES.txt",
    "templates/_helpers.tpl",
    "templates/_rbac.tpl",
    "templates/_terminals.tpl",
    "templates/_values.tpl",
    "templates/alerts.yaml",
    "templates/console.yaml",
    "templates/crd-job.yaml",
    "templates/flux-policy.yaml",
    "templates/ignored-values.yaml",
    "templates/inherited.yaml",
    "templates/manager-rbac.yaml",
    "templates/manager.yaml",
    "templates/metrics.yaml",
    "templates/network-policies.yaml",
    "templates/people.yaml",
    "templates/push-webhook.yaml",
    "templates/runners.yaml",
    "templates/security-groups.yaml",
    "templates/terminals-account.yaml",
    "templates/terminals-garden.yaml",
    "templates/terminals-people.yaml",
    "templates/terminals-runtime.yaml",
    "templates/terminals-shells.yaml",
    "templates/trust-namespace.yaml",
    "templates/validate.yaml",
    "templates/values-as-given.yaml",
    "values.schema.json",
    "values.yaml",
];

/// A line of Helm's error, with a spelling suggestion if it names an unknown value.
pub fn with_suggestion(line: &str) -> String {
    let nearest = || {
        let (_, rest) = line.split_once("at '")?;
        let (pointer, rest) = rest.split_once("': additional properties '")?;
        nearest_key(pointer.split('/').skip(1), rest.split_once('\'')?.0)
    };
    format!("{line}{}", nearest().unwrap_or_default())
}

/// A warning for one line of the chart's list of ignored values, which is `KEY: REASON`.
pub fn warning(line: &str) -> String {
    let (path, reason) = line.split_once(": ").unwrap_or((line, ""));
    let mut keys = path.split('.');
    let nearest = keys.next_back().and_then(|last| nearest_key(keys, last));
    format!("warning: {path} is ignored: {reason}{}", nearest.unwrap_or_default())
}

/// The suggestion for `given`, unless the section at `parents` has that key.
fn nearest_key<'a>(parents: impl Iterator<Item = &'a str>, given: &str) -> Option<String> {
    let (_, schema) = FILES.iter().find(|(name, _)| *name == "values.schema.json")?;
    let root: Value = serde_json::from_str(schema).ok()?;
    let parent = parents.fold(&root, |parent, key| &parent["properties"][key]);
    let known = parent["properties"].as_object().filter(|known| !known.contains_key(given))?;
    Some(suggestion(given, known.keys().map(String::as_str)))
}

/// Writes the chart to `dir`.
pub fn unpack(dir: &Path) -> Result<(), Error> {
    for inner in ["files", "templates"].map(|name| dir.join(name)) {
        fs::create_dir_all(&inner).map_err(Error::io("create", inner))?;
    }
    FILES.iter().try_for_each(|(name, text)| {
        let path = dir.join(name);
        fs::write(&path, text).map_err(Error::io("write", path))
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_file_of_the_chart_is_embedded() {
        let chart = Path::new(env!("CARGO_MANIFEST_DIR")).join("chart");
        let on_disk: BTreeSet<_> = [chart.clone(), chart.join("files"), chart.join("templates")]
            .iter()
            .flat_map(|dir| fs::read_dir(dir).unwrap())
            .map(|entry| entry.unwrap().path())
            .filter(|path| path.is_file() && !path.ends_with("crds.yaml"))
            .collect();
        assert_eq!(on_disk, FILES.iter().map(|(name, _)| chart.join(name)).collect());
    }

    #[test]
    fn the_chart_has_the_version_of_the_binary() {
        let (_, text) = FILES.iter().find(|(name, _)| *name == "Chart.yaml").unwrap();
        let chart: serde_json::Value = serde_saphyr::from_str(text).unwrap();
        assert_eq!([&chart["version"], &chart["appVersion"]], [env!("CARGO_PKG_VERSION"); 2]);
    }
}
