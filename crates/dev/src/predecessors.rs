//! Detects that a module without state may have moved from a source that was followed earlier.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use kube::ResourceExt;
use nigari_api::Terraform;
use nigari_source::checkout::StateHome;
use serde_json::Value;

use crate::{
    Console,
    directory::{CAPTURES, defaults},
    project::{Project, SOURCE_ANNOTATION},
};

/// A file beside a source's captures, with its identity. Without it, the source's state may be in
/// the embedded cluster.
const RECORD: &str = "source-v1";
const MAX_SOURCES: usize = 1000;

pub(crate) fn record(project: &Project) -> Result<()> {
    let file = project.store.join(RECORD);
    fs::write(&file, &project.name.identity)
        .with_context(|| format!("failed to write {}", file.display()))
}

/// Whether `earlier`'s directory is gone, and `project`'s has state of the same lineage.
pub(crate) fn has_moved(earlier: &Terraform, project: &Project) -> bool {
    let StateHome::LocalFile { path, workspace_dir } = &project.capture.state else { return false };
    let file = match &project.capture.workspace {
        Some(workspace) => &workspace_dir.join(workspace).join("terraform.tfstate"),
        None => path,
    };
    let state: Value =
        serde_json::from_slice(&fs::read(file).unwrap_or_default()).unwrap_or_default();
    let known = earlier.status.as_ref().and_then(|status| status.state.as_ref());
    let source = earlier.annotations().get(SOURCE_ANNOTATION);
    source.is_some_and(|source| source.starts_with('/') && !Path::new(source).exists())
        && known.is_some_and(|known| state["lineage"] == known.lineage)
}

fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Looks for earlier sources with this module's name or files. Returns a warning if the state of
/// one may still be in its embedded cluster.
pub(crate) async fn look(project: &Project, console: &dyn Console) -> Option<String> {
    if project.capture.state == StateHome::Declared {
        return None;
    }
    let usual = defaults().and_then(|dir| Ok(dir.canonicalize()?));
    let dirs = usual.iter().flat_map(|dir| entries(dir)).chain([project.dev_dir.clone()]);
    let stores: BTreeSet<_> = dirs.flat_map(|dir| entries(&dir.join(CAPTURES))).collect();
    let mut doubt = None;
    for store in stores.iter().filter(|store| **store != project.store).take(MAX_SOURCES) {
        let source = fs::read_to_string(store.join(RECORD)).ok();
        // A directory that is still there has not moved.
        if source.as_ref().is_some_and(|source| Path::new(source).exists()) {
            continue;
        }
        let unique = store.file_name().unwrap_or_default().to_string_lossy();
        let has_same_name = unique.rsplit_once('-').is_some_and(|it| it.0 == project.name.short);
        if !has_same_name && !project.checkout.is_known_to(&project.capture, store).await {
            continue;
        }
        let dir = store.ancestors().nth(2).unwrap_or(store).display();
        match source {
            Some(source) if source.starts_with('/') => console.say(&format!(
                "If this module has moved from {source}, bring its terraform.tfstate along."
            )),
            Some(source) => {
                doubt = Some(format!(
                    "a module with the same name or files was followed at {source}, and may have \
                     its state in {dir}"
                ));
            }
            None => {
                doubt = Some(format!(
                    "a module with the same name or files was followed before, and may have its state \
                     in {dir}. If it is this one, give its directory the old name, and add --dir '{dir}'"
                ));
            }
        }
    }
    doubt
}
