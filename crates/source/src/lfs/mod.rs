//! Downloads Git LFS content, without the `git-lfs` program.

mod batch;
mod pointer;
mod web;

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

pub(crate) use pointer::{Pointer, pointers_below};

use self::{batch::Action, web::Web};
use crate::{
    Error, archive,
    error::blocking,
    git::{Access, Remote},
};

/// An object to download, and its destination, which is created only once it is verified.
#[derive(Clone)]
pub(crate) struct Wanted {
    pub pointer: Pointer,
    pub place: PathBuf,
}

/// The errors of single objects, by destination.
pub(crate) type Failures = HashMap<PathBuf, Arc<Error>>;

/// Where one repository keeps its large files.
pub(crate) struct Server<'a> {
    /// The source's own remote, which the credentials are for.
    pub root: &'a Access,
    pub repository: &'a Remote,
    /// The URL that `.lfsconfig` gives.
    pub url: Option<&'a str>,
}

impl Server<'_> {
    /// A returned error applies to every object that is neither downloaded nor in `failures`.
    pub async fn download(
        &self,
        wanted: &[Wanted],
        dir: &Path,
        failures: &mut Failures,
    ) -> Result<(), Error> {
        if wanted.is_empty() {
            return Ok(());
        }
        let remote = match self.url {
            Some(url) => self.repository.neighbour(url)?,
            None => self.repository.clone(),
        };
        if let Some(path) = remote.local_path() {
            for object in wanted {
                let (path, copied) = (path.to_owned(), object.clone());
                if let Err(error) = blocking(move || copy(&path, &copied)).await {
                    failures.insert(object.place.clone(), Arc::new(error));
                }
            }
            return Ok(());
        }
        let mut outcome: Result<(), Error> = Ok(());
        for way in self.root.ways_to(&remote, dir) {
            match self.download_with(way, wanted, dir, failures).await {
                Ok(()) => return Ok(()),
                Err(error)
                    if outcome.as_ref().is_err_and(Error::retry_can_help)
                        && !error.retry_can_help() => {}
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    async fn download_with(
        &self,
        way: Result<Access, Error>,
        wanted: &[Wanted],
        dir: &Path,
        failures: &mut Failures,
    ) -> Result<(), Error> {
        let mut access = way?;
        let mut grant = None;
        if access.server().is_none() {
            grant = access.lfs_grant().await?;
            if grant.is_none() {
                // Without `git-lfs-authenticate`, fall back to HTTPS, as Git LFS does.
                let https = access.remote().over_https()?;
                access = access.ways_to(&https, dir).swap_remove(0)?;
            }
        }
        let web = Web::new(&access, self.root.remote());
        let mut endpoint = match grant {
            Some(grant) => serde_json::from_str(&grant)
                .map_err(|_| web.blame("gave no usable answer to git-lfs-authenticate"))?,
            None => Action::default(),
        };
        if endpoint.href.is_empty() {
            let remote = match access.server() {
                Some(_) => access.remote().clone(),
                None => access.remote().over_https()?,
            };
            let url = remote.url().trim_end_matches('/');
            endpoint.href = match self.url {
                Some(given) if given.starts_with("http") => url.to_owned(),
                _ => format!("{}.git/info/lfs", url.strip_suffix(".git").unwrap_or(url)),
            };
        }
        batch::download(&web, &endpoint, wanted, failures).await
    }
}

/// Takes an object from a repository on this machine, bare or not. Blocks.
fn copy(repository: &Path, Wanted { pointer, place }: &Wanted) -> Result<(), Error> {
    let failed = |problem: &str| Error::Lfs {
        url: repository.display().to_string(),
        problem: problem.into(),
    };
    let name = format!("lfs/objects/{}/{}/{}", &pointer.oid[..2], &pointer.oid[2..4], pointer.oid);
    let stored = [repository.join(".git").join(&name), repository.join(&name)]
        .into_iter()
        .find(|path| path.metadata().is_ok_and(|it| it.is_file() && it.len() == pointer.size))
        .ok_or_else(|| failed("lacks the object; push it with `git lfs push --all`"))?;
    let draft = place.with_extension("part");
    fs::copy(&stored, &draft).map_err(Error::io("copy", &stored))?;
    if archive::sha256_file(&draft).map_err(Error::io("read", &draft))? != pointer.oid {
        return Err(failed(batch::OTHER_CONTENT));
    }
    fs::rename(&draft, place).map_err(Error::io("create", place))
}
