//! What is kept between a plan and its apply: the plan, its text, and what `init` and `plan` wrote.

use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use nigari_source::archive;

use super::directory::{self, INIT_NOTES, replace, unwritable};
use crate::{
    MAX_PLAN_BYTES, error_chain,
    protocol::{Cause, Failure, Stage},
};

/// The plan's text, in a plan archive.
pub const READABLE_PLAN: &str = ".nigari-run/plan.txt";
pub(super) const PLAN_FILE: &str = ".nigari-run/plan.tfplan";
/// Makes the archive's digest, which is in status, useless for guessing a secret in the plan.
const SALT_FILE: &str = ".nigari-run/salt";

/// Changes whenever a file is written or replaced.
type Stamp = (u64, u64, i64, i64);

/// The files under a root at one moment, by their paths from it.
#[derive(Default)]
pub(super) struct Stamps(BTreeMap<PathBuf, Stamp>);

impl Stamps {
    /// Providers are left out: the lock file pins them.
    pub fn of(root: &Path) -> io::Result<Self> {
        let left_out = |path: &Path| {
            [".git", ".terraform/providers"]
                .iter()
                .chain(&INIT_NOTES)
                .any(|ending| path.ends_with(ending))
        };
        let mut stamps = BTreeMap::new();
        let mut pending = vec![PathBuf::new()];
        while let Some(dir) = pending.pop() {
            for entry in fs::read_dir(root.join(&dir))? {
                let entry = entry?;
                let (path, meta) = (dir.join(entry.file_name()), entry.metadata()?);
                if left_out(&path) {
                    continue;
                }
                if meta.is_dir() {
                    pending.push(path);
                } else if meta.is_file() || meta.is_symlink() {
                    stamps.insert(path, (meta.ino(), meta.len(), meta.ctime(), meta.ctime_nsec()));
                }
            }
        }
        Ok(Self(stamps))
    }
}

/// Packs `text`, and every file under `root` that is new or changed since `given`.
pub(super) fn pack(root: &Path, given: &Stamps, text: &str) -> Result<Vec<u8>, Failure> {
    let pack = || {
        replace(&root.join(READABLE_PLAN), text.as_bytes())?;
        replace(&root.join(SALT_FILE), crate::random_hex(32)?.as_bytes())?;
        let stamps = Stamps::of(root)?.0.into_iter();
        let written: Vec<_> = stamps
            .filter(|(path, stamp)| given.0.get(path) != Some(stamp))
            .map(|(path, _)| path)
            .collect();
        let scratch = super::private_temp_dir()?;
        let file = scratch.path().join("plan.tar.gz");
        archive::pack(root, &written, &file).map_err(io::Error::other)?;
        (file.metadata()?.len() <= MAX_PLAN_BYTES).then(|| fs::read(file)).transpose()
    };
    let packed = pack().map_err(|error| Failure::retryable(Stage::Plan, error_chain(&error)))?;
    let limit = MAX_PLAN_BYTES >> 20;
    packed.ok_or_else(|| {
        let message =
            format!("with the files that planning wrote, it is past {limit} MiB; split the module");
        Failure::new(Stage::Unpack, Cause::Invalid, message)
    })
}

/// Lays the archive `file` over `root`, if it has this SHA-256.
pub(super) fn unpack(file: &Path, digest: &str, root: &Path) -> Result<(), Failure> {
    if archive::sha256_file(file).map_err(unwritable)? != digest {
        let message = "the plan does not match its recorded hash";
        return Err(Failure::new(Stage::Unpack, Cause::StalePlan, message));
    }
    directory::unpack(file, root)
}
