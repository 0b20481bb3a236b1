//! Follows a Git URL with the user's own credentials.

use std::path::{Path, PathBuf};

use super::{Capture, state};
use crate::{
    Error, GitRef,
    archive::Limits,
    error::blocking,
    git::{Access, Remote, Repository, Tip, is_commit_hash},
    module::Backend,
};

pub(super) struct Mirror {
    access: Access,
    reference: GitRef,
    path: String,
    /// The module's directory in the work tree, if the repository is on this machine.
    work_tree: Option<PathBuf>,
    store: PathBuf,
    repository: Repository,
    last: Option<Capture>,
}

impl Mirror {
    pub async fn open(
        remote: Remote,
        reference: Option<&str>,
        path: &Path,
        store: PathBuf,
        repository: Repository,
    ) -> Result<Self, Error> {
        let work_tree = remote.local_path().map(|given| {
            given.parent().filter(|_| given.ends_with(".git")).unwrap_or(given).join(path)
        });
        let access = Access::as_user(remote)?;
        let reference = classify(&access, reference.unwrap_or("HEAD")).await?;
        let path = path.to_string_lossy().into_owned();
        Ok(Self { access, reference, path, work_tree, store, repository, last: None })
    }

    pub async fn capture(&mut self) -> Result<Capture, Error> {
        let mut tip = self.access.resolve(&self.reference).await?;
        if let Some(last) = self.last.as_ref().filter(|last| last.commit == tip.commit) {
            return Ok(last.clone());
        }
        if self.repository.commit_of(&format!("refs/kept/{}", tip.commit)).await.is_err() {
            tip.commit = self.access.fetch(&tip, &self.repository).await?;
            self.repository.keep(&tip.commit).await?;
        }
        let capture = self.examine(tip).await?;
        Ok(self.last.insert(capture).clone())
    }

    async fn examine(&self, tip: Tip) -> Result<Capture, Error> {
        let snapshot = self.repository.snapshot(&tip, &self.store, &Limits::default()).await?;
        let (path, _) = snapshot.analyse(&self.path, &crate::Scope::default()).await?;
        let work_tree = self.work_tree.clone().filter(|directory| directory.is_dir());
        let state = blocking(move || {
            let directory = snapshot.tree().join(path);
            let backend = Backend::declared_in(&directory).map_err(|mut error| {
                if let Error::UnknownBackend { file, .. } = &mut error {
                    *file = file.strip_prefix(snapshot.tree()).unwrap_or(file).to_owned();
                }
                error
            })?;
            let home = state::of_commit(&directory, backend.as_ref())?;
            work_tree.map_or(Ok(()), |own| state::check_work_tree(&own, backend.as_ref()))?;
            Ok(home)
        });
        let state = state.await?;
        Ok(Capture {
            commit: tip.commit,
            path: self.path.clone(),
            state,
            workspace: state::workspace_of_url(),
        })
    }
}

/// Finds out whether `name` is a commit, a branch or a tag.
async fn classify(access: &Access, name: &str) -> Result<GitRef, Error> {
    if name == "HEAD" {
        return Ok(GitRef::Head);
    }
    if is_commit_hash(name) {
        return Ok(GitRef::Commit(name.to_owned()));
    }
    for candidate in [GitRef::Branch(name.to_owned()), GitRef::Tag(name.to_owned())] {
        match access.resolve(&candidate).await {
            Err(Error::MissingRef { .. }) => {}
            found => return found.map(|_| candidate),
        }
    }
    Err(Error::MissingRef {
        url: access.remote().url().to_owned(),
        reference: format!("branch or tag {name:?} (a commit needs its full hash)"),
    })
}
