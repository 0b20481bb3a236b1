//! A job's uploaded files, and writing and removing files in an untrusted tree.

use std::{
    fs::{self, OpenOptions},
    io::{self, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use nigari_protocol::{Failure, Stage};

/// The directory under the source's root for the plan and its metadata.
pub(super) const RUN_DIR: &str = ".nigari-run";
/// Where `init` records the backend and the workspace. Neither is taken from a source or a plan.
pub(super) const INIT_NOTES: [&str; 2] = [".terraform/terraform.tfstate", ".terraform/environment"];
/// Removes a file, link or tree, read-only directories included.
pub(super) fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(meta) if meta.is_dir() => fs::remove_dir_all(path).or_else(|_| {
            fs::set_permissions(path, PermissionsExt::from_mode(0o700))?;
            fs::read_dir(path)?.try_for_each(|entry| remove(&entry?.path()))?;
            fs::remove_dir(path)
        }),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}

/// Writes a private file, and never through a link that the source put there.
pub(super) fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    remove(path)?;
    OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?.write_all(content)
}

pub(super) fn unwritable(error: io::Error) -> Failure {
    Failure::retryable(Stage::Unpack, format!("failed to prepare the working directory: {error}"))
}

/// A job's uploaded files, in a private directory that is deleted on drop.
pub(crate) struct JobFiles {
    pub dir: tempfile::TempDir,
    pub variables: Vec<u8>,
}

impl JobFiles {
    pub fn source(&self) -> PathBuf {
        self.dir.path().join("source.tar.gz")
    }

    pub fn plan(&self) -> PathBuf {
        self.dir.path().join("plan.tar.gz")
    }
}
