//! Caches one origin's submodules and LFS objects, so that a commit fetches only what is new.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
};

use crate::{Error, error::blocking, scratch::Scratch};

/// Cached files and directories. Each is renamed into place, so one that exists is complete.
#[derive(Default)]
pub(crate) struct FetchCache {
    files: Option<Scratch>,
    used: HashSet<PathBuf>,
}

impl FetchCache {
    /// The path below `dir` for the item `name`, which may not exist yet. Marks it as used.
    pub fn place_of(&mut self, name: &str, dir: &Path) -> Result<PathBuf, Error> {
        let files = match self.files.take() {
            Some(files) => files,
            None => Scratch::new(dir)?,
        };
        let place = self.files.insert(files).path().join(name);
        self.used.insert(place.clone());
        Ok(place)
    }

    /// Removes what has not been asked for since the last call.
    pub async fn prune(&mut self) -> Result<(), Error> {
        let Some(dir) = self.files.as_ref().map(|files| files.path().to_owned()) else {
            return Ok(());
        };
        let used = std::mem::take(&mut self.used);
        blocking(move || {
            for entry in fs::read_dir(&dir).map_err(Error::io("list", &dir))? {
                let path = entry.map_err(Error::io("list", &dir))?.path();
                if !used.contains(&path) {
                    let removed = if path.is_dir() {
                        fs::remove_dir_all(&path)
                    } else {
                        fs::remove_file(&path)
                    };
                    removed.map_err(Error::io("remove", &path))?;
                }
            }
            Ok(())
        })
        .await
    }
}
