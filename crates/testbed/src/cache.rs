//! The testbed's part of the user's cache directory.

use std::{
    fs::{self, DirBuilder, Permissions},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use nigari_tools::tools::short_hash;

/// The cache directory. Only the holder of the testbed's lock builds in it.
#[derive(Clone, Debug)]
pub struct Cache {
    root: PathBuf,
}

impl Cache {
    pub fn open() -> Result<Self> {
        let root = nigari_tools::cache_dir()?.join("testbed");
        create_dir(&root)?;
        Ok(Self { root })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// Holds the running testbed's files, and is removed with it.
    pub fn run_dir(&self) -> PathBuf {
        self.path("run")
    }

    /// The directory that `fill` makes from `inputs`. A new one replaces all others of its
    /// `kind`, and appears only once it is complete.
    pub async fn entry(
        &self,
        kind: &str,
        inputs: &[&str],
        fill: impl AsyncFnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let prefix = format!("{kind}-");
        let entry = self.path(&format!("{prefix}{}", short_hash(inputs.join("\0").as_bytes())));
        if entry.is_dir() {
            return Ok(entry);
        }
        let failure = || format!("failed to create {}", entry.display());
        for other in fs::read_dir(&self.root).with_context(failure)?.flatten() {
            if other.file_name().to_string_lossy().starts_with(&prefix) {
                remove_dir(&other.path())?;
            }
        }
        let draft = tempfile::TempDir::with_prefix_in(&prefix, &self.root).with_context(failure)?;
        fill(draft.path()).await?;
        fs::rename(draft.keep(), &entry).with_context(failure)?;
        Ok(entry)
    }
}

/// Creates `dir` and its parents, closed to other users.
pub fn create_dir(dir: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(dir);
    created.with_context(|| format!("failed to create {}", dir.display()))
}

pub fn remove_dir(dir: &Path) -> Result<()> {
    match fs::remove_dir_all(dir) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        result => result.with_context(|| format!("failed to remove {}", dir.display())),
    }
}

pub fn write(path: &Path, contents: &str) -> Result<()> {
    fs::write(path, contents).with_context(|| format!("failed to write {}", path.display()))
}

pub fn copy(from: &Path, to: &Path) -> Result<()> {
    let failure = || format!("failed to copy {} to {}", from.display(), to.display());
    fs::copy(from, to).map(drop).with_context(failure)
}

/// Lets every user run a file or enter a directory, whatever the umask.
pub fn make_executable(path: &Path) -> Result<()> {
    fs::set_permissions(path, Permissions::from_mode(0o755))
        .with_context(|| format!("failed to change the mode of {}", path.display()))
}

#[cfg(test)]
mod tests {
    use anyhow::bail;

    use super::*;

    #[tokio::test]
    async fn an_entry_is_built_once_per_input_and_never_kept_unfinished() {
        let root = tempfile::TempDir::new().unwrap();
        let cache = Cache { root: root.path().to_owned() };
        let fill = async |dir: &Path| write(&dir.join("file"), "");
        let fail = async |dir: &Path| fill(dir).await.and_then(|()| bail!("interrupted"));

        assert_eq!(cache.entry("a", &["1"], fail).await.unwrap_err().to_string(), "interrupted");
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 0);

        let first = cache.entry("a", &["1"], fill).await.unwrap();
        assert_eq!(cache.entry("a", &["1"], fail).await.unwrap(), first);

        let other_kind = cache.entry("b", &["1"], fill).await.unwrap();
        let second = cache.entry("a", &["2"], fill).await.unwrap();
        assert!(second.join("file").exists() && other_kind.exists() && !first.exists());
    }
}
