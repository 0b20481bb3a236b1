//! `data_root`, whose `shared/` every node mounts.

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};

use crate::nodes::engine;

/// Holds the name of the cluster that may wipe `shared/`. It is outside `shared/`, so no pod can
/// change it.
const MARKER: &str = ".nigari-data";
/// Runs as root, to delete files that pods own. `find` follows no link, but would enter a bind
/// mount of the same file system, so any mount is refused.
const WIPE: &str = r#"
if grep -q ' /wipe/' /proc/self/mountinfo; then echo 'something is mounted inside it; unmount that' >&2; exit 1; fi
exec find /wipe -xdev -mindepth 1 -delete"#;

pub struct DataRoot<'a> {
    pub root: &'a Path,
    pub owner: &'a str,
}

impl DataRoot<'_> {
    pub fn shared(&self) -> PathBuf {
        self.root.join("shared")
    }

    fn claimant(&self) -> Option<String> {
        fs::read_to_string(self.root.join(MARKER)).ok().map(|name| name.trim().to_owned())
    }

    pub fn is_ours(&self) -> bool {
        self.claimant().is_some_and(|name| name == self.owner)
    }

    fn is_empty(&self) -> bool {
        match fs::read_dir(self.shared()) {
            Ok(mut entries) => entries.next().is_none(),
            Err(error) => error.kind() == ErrorKind::NotFound,
        }
    }

    pub fn check_may_wipe(&self) -> Result<()> {
        let (shared, keep) = (self.shared(), "set preserve_stateful_data to true");
        let path = shared.display();
        ensure!(
            !shared.is_symlink(),
            "{path} is a link, and a wipe follows none; {keep}, or link data_root itself"
        );
        if self.is_ours() || self.is_empty() {
            return Ok(());
        }
        let whose = self.claimant().map_or("was not made by this module".to_owned(), |name| {
            format!("belongs to the cluster {name:?}")
        });
        bail!(
            "{path} has files and {whose}, so it will not be wiped. Either {keep}, choose another \
             data_root, or let a destroy wipe it by writing {} into {}",
            self.owner,
            self.root.join(MARKER).display()
        )
    }

    /// Creates the directory. It is claimed only if it is empty, or `was_ours` under another name.
    pub fn prepare(&self, was_ours: bool) -> Result<()> {
        let (shared, marker) = (self.shared(), self.root.join(MARKER));
        fs::create_dir_all(&shared)
            .with_context(|| format!("failed to create {}", shared.display()))?;
        if was_ours || self.is_empty() {
            fs::write(&marker, format!("{}\n", self.owner))
                .with_context(|| format!("failed to write {}", marker.display()))?;
        }
        Ok(())
    }

    /// Empties the directory, with a container of `image`.
    pub async fn wipe(&self, image: &str) -> Result<()> {
        self.check_may_wipe()?;
        if self.is_empty() {
            return Ok(());
        }
        let shared = self.shared();
        let failure = || format!("failed to wipe {}", shared.display());
        let users = engine::users_of(&shared).await.with_context(failure)?;
        ensure!(users.is_empty(), "{}: it is still mounted by {}", failure(), users.join(", "));
        let mount = format!("--volume={}:/wipe", shared.display());
        engine::helper(image, &[&mount], WIPE).await.with_context(failure)?;
        ensure!(self.is_empty(), "{}: the engine sees another directory at that path", failure());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_this_cluster_has_claimed_may_be_wiped() {
        let dir = tempfile::tempdir().unwrap();
        let [ours, theirs] = ["a", "b"].map(|owner| DataRoot { root: dir.path(), owner });
        let refusal = |root: &DataRoot| root.check_may_wipe().unwrap_err().to_string();
        fs::create_dir_all(ours.shared().join("file")).unwrap();
        ours.prepare(false).unwrap();
        assert!(refusal(&ours).contains("was not made by this module"));

        fs::remove_dir(ours.shared().join("file")).unwrap();
        ours.prepare(false).unwrap();
        fs::create_dir(ours.shared().join("file")).unwrap();
        theirs.prepare(false).unwrap();
        assert!(ours.check_may_wipe().is_ok());
        assert!(refusal(&theirs).contains("belongs to the cluster \"a\""));

        fs::rename(ours.shared(), dir.path().join("elsewhere")).unwrap();
        std::os::unix::fs::symlink("elsewhere", ours.shared()).unwrap();
        assert!(refusal(&ours).contains("is a link"));
    }
}
