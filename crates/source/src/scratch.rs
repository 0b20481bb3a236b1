//! Private directories that remove themselves.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use crate::Error;

const PREFIX: &str = "source-";

/// A directory that only this user can read, removed soon after it is dropped.
#[derive(Debug)]
pub(crate) struct Scratch {
    path: PathBuf,
    dir: Option<tempfile::TempDir>,
}

impl Scratch {
    pub fn new(parent: &Path) -> Result<Self, Error> {
        let dir = tempfile::Builder::new()
            .prefix(PREFIX)
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir_in(parent)
            .map_err(Error::io("create a directory in", parent))?;
        Ok(Self { path: dir.path().to_owned(), dir: Some(dir) })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Creates `parent`, removes what a killed process left in it, and returns its real path.
    pub fn prepare(parent: &Path) -> Result<PathBuf, Error> {
        fs::create_dir_all(parent).map_err(Error::io("create", parent))?;
        for entry in fs::read_dir(parent).map_err(Error::io("list", parent))? {
            let entry = entry.map_err(Error::io("list", parent))?;
            if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
                && let Err(error) = fs::remove_dir_all(entry.path())
            {
                tracing::warn!(path = %entry.path().display(), %error, "cannot remove old files");
            }
        }
        parent.canonicalize().map_err(Error::io("resolve", parent))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Removing a large tree takes too long for an async worker.
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let dir = self.dir.take();
            runtime.spawn_blocking(move || drop(dir));
        }
    }
}
