//! Follows all that a commit of a directory would hold, for a set.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use super::{
    directory::{changes, has_reliable_times, import},
    inputs::{Scope, from_root, root},
    open_store,
};
use crate::{Error, error::blocking, git::Repository, tree::Listing};

/// A work tree whose present files are a branch of a private repository.
pub struct WorkTree {
    place: Arc<(Repository, Scope)>,
    /// The files of the last commit, if their times can show an edit.
    last: Option<Listing>,
    /// The private repository's `file://` URL.
    pub url: String,
    /// The commit of the last capture.
    pub commit: String,
}

impl WorkTree {
    /// The branch that has the last capture.
    pub const BRANCH: &str = "work";

    /// The root of the Git work tree that holds `directory`, or else that directory.
    pub fn root_of(directory: &Path) -> Result<PathBuf, Error> {
        let real = directory.canonicalize().map_err(Error::io("find", directory))?;
        Ok(root().join(Scope::around(&real, &[]).base))
    }

    /// As for [`super::Checkout::open`]. It makes the first capture.
    pub async fn open(directory: &Path, store: &Path, exclude: &Path) -> Result<Self, Error> {
        let (store, repository, url) = open_store(store).await?;
        let exclude = exclude.canonicalize().map_err(Error::io("resolve", exclude))?;
        let real = directory.canonicalize().map_err(Error::io("find", directory))?;
        let scope = Scope { base: from_root(&real), ..Scope::around(&real, &[exclude, store]) };
        let place = Arc::new((repository, scope));
        let mut tree = Self { place, last: None, url, commit: String::new() };
        tree.capture().await.map(|_| tree)
    }

    /// Returns whether the files have changed.
    pub async fn capture(&mut self) -> Result<bool, Error> {
        let (place, last, began) = (self.place.clone(), self.last.take(), SystemTime::now());
        let scan = blocking(move || {
            let files = place.1.everything()?;
            if last.is_some_and(|last| changes(&last, &files).is_empty()) {
                return Ok((files, None));
            }
            let (commit, top) = import(&place.0, &place.1, &files)?;
            if top != place.1.base {
                let problem = "a link in it is written with a path outside it; make that relative";
                return Err(Error::BadSource { name: place.1.base.display().to_string(), problem });
            }
            Ok((files, Some(commit)))
        });
        let (files, commit) = scan.await?;
        let commit = commit.filter(|it| *it != self.commit);
        if let Some(commit) = &commit {
            self.place.0.keep(commit).await?;
            self.place.0.set_branch(Self::BRANCH, commit).await?;
            self.commit.clone_from(commit);
        }
        self.last = Some(files).filter(|files| has_reliable_times(files, began));
        Ok(commit.is_some())
    }
}
