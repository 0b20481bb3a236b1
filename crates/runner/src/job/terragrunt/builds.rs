//! Files that a unit builds for its resources, such as a function's archive.
//!
//! Terragrunt builds them again for the apply, and seldom to the same bytes. The engine would then
//! refuse the plan, or upload what nobody has approved. So copies are kept, and put back.

use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use nigari_base::files::private_dir;
use nigari_tofu::redact::leaves;
use serde_json::Value;

use crate::job::files::{RUN_DIR, remove};

/// The directory in `.nigari-run` that holds the copies, each under its path from the root.
const COPIES: &str = "built";

/// The files under `root` that were written after `since`, and that a resource in `plan` will name.
/// Those that only providers name are left out: they may be credentials, which have to be fresh.
pub(super) fn named_in(
    plan: &[u8],
    root: &Path,
    module: &Path,
    since: SystemTime,
) -> BTreeSet<PathBuf> {
    let plan: Value = serde_json::from_slice(plan).unwrap_or_default();
    let changes = plan["resource_changes"].as_array().into_iter().flatten();
    let texts = BTreeSet::from_iter(changes.flat_map(|it| leaves(&it["change"]["after"])));
    let built = |text: &String| {
        let file = module.join(text).canonicalize().ok()?;
        let found = file.metadata().ok().filter(|it| it.is_file())?;
        (found.modified().ok()? >= since).then_some(file.strip_prefix(root).ok()?.to_owned())
    };
    texts.iter().filter_map(built).collect()
}

/// Makes `files` the only copies, whatever the module has put there.
pub(super) fn keep(files: &BTreeSet<PathBuf>, root: &Path) -> io::Result<()> {
    let copies = root.join(RUN_DIR).join(COPIES);
    remove(&copies)?;
    files.iter().try_for_each(|file| {
        let copy = copies.join(file);
        private_dir(copy.parent().unwrap_or(&copies))?;
        fs::copy(root.join(file), copy).map(drop)
    })
}

/// Puts the copies back under `root`, which has no link in its path. Returns their paths from it.
pub(super) fn restore(root: &Path) -> io::Result<Vec<PathBuf>> {
    let copies = root.join(RUN_DIR).join(COPIES);
    let (mut pending, mut restored) = (vec![PathBuf::new()], Vec::new());
    while let Some(path) = pending.pop() {
        let (copy, place) = (copies.join(&path), root.join(&path));
        match copy.symlink_metadata() {
            Ok(found) if found.is_dir() && !place.is_symlink() => {
                fs::create_dir_all(place)?;
                for entry in fs::read_dir(copy)? {
                    pending.push(path.join(entry?.file_name()));
                }
            }
            Ok(found) if found.is_file() => {
                remove(&place)?;
                fs::copy(copy, place)?;
                restored.push(path);
            }
            _ => {}
        }
    }
    Ok(restored)
}
