//! Walks directories and resolves paths below a root, without following symlinks implicitly.
//!
//! Paths here are relative to the root, and the empty path is the root itself.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, Metadata},
    io::ErrorKind,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Component, Path, PathBuf},
};

use crate::Error;

/// More than any kernel follows, so a longer chain cannot be opened.
const MAX_LINK_HOPS: usize = 64;

/// Files, directories and links in path order.
pub(crate) type Listing = BTreeMap<PathBuf, Metadata>;

/// Where a path leads.
pub(crate) struct Resolved {
    /// The real path, which need not exist, or `None` if the way leaves the root.
    pub target: Option<PathBuf>,
    /// The links passed on the way.
    pub links: Vec<PathBuf>,
}

/// Describes `path` without following a final link; `None` if nothing is there.
pub(crate) fn inspect(path: &Path) -> Result<Option<Metadata>, Error> {
    match fs::symlink_metadata(path) {
        Ok(metadata) => Ok(Some(metadata)),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        Err(error) => Err(Error::io("inspect", path)(error)),
    }
}

pub(crate) fn read_link(path: &Path) -> Result<PathBuf, Error> {
    fs::read_link(path).map_err(Error::io("read the link", path))
}

pub(crate) fn is_executable(metadata: &Metadata) -> bool {
    metadata.permissions().mode() & 0o100 != 0
}

/// Follows `path` as the kernel would, but never looks outside `root`.
pub(crate) fn resolve(root: &Path, path: &Path) -> Result<Resolved, Error> {
    let unconfined = root.parent().is_none();
    let mut links = Vec::new();
    let mut real = PathBuf::new();
    let mut ahead = path.to_owned();
    loop {
        let mut components = ahead.components();
        let Some(next) = components.next() else {
            return Ok(Resolved { target: Some(real), links });
        };
        let mut rest = components.as_path().to_owned();
        match next {
            Component::CurDir => {}
            Component::ParentDir if real.pop() || unconfined => {}
            Component::RootDir if unconfined => real.clear(),
            Component::Normal(name) => {
                real.push(name);
                let full = root.join(&real);
                if inspect(&full)?.is_some_and(|found| found.is_symlink()) {
                    links.push(real.clone());
                    if links.len() > MAX_LINK_HOPS {
                        return Ok(Resolved { target: Some(real), links });
                    }
                    real.pop();
                    rest = read_link(&full)?.join(rest);
                }
            }
            _ => return Ok(Resolved { target: None, links }),
        }
        ahead = rest;
    }
}

/// Adds `start` and all that `keep` accepts below it to `listing`, and returns the new links.
/// Links are not followed; sockets, pipes and devices are left out.
pub(crate) fn walk(
    root: &Path,
    start: &Path,
    keep: &dyn Fn(&Path) -> bool,
    listing: &mut Listing,
) -> Result<Vec<PathBuf>, Error> {
    let mut links = Vec::new();
    let mut pending = vec![start.to_owned()];
    while let Some(path) = pending.pop() {
        if listing.contains_key(&path) || !keep(&path) {
            continue;
        }
        let full = root.join(&path);
        let Some(metadata) = inspect(&full)? else { continue };
        if metadata.is_dir() {
            for child in fs::read_dir(&full).map_err(Error::io("list", &full))? {
                pending.push(path.join(child.map_err(Error::io("list", &full))?.file_name()));
            }
        } else if metadata.is_symlink() {
            links.push(path.clone());
        } else if !metadata.is_file() {
            continue;
        }
        listing.insert(path, metadata);
    }
    Ok(links)
}

/// Like [`walk`] from each of `starts`, but also takes in whatever links lead to inside the root.
/// Returns the paths from which it walked, none of them below another.
pub(crate) fn walk_through_links(
    root: &Path,
    starts: impl IntoIterator<Item = PathBuf>,
    keep: &dyn Fn(&Path) -> bool,
    listing: &mut Listing,
) -> Result<Vec<PathBuf>, Error> {
    let mut walked = BTreeSet::new();
    let mut pending: Vec<PathBuf> = starts.into_iter().collect();
    while let Some(path) = pending.pop() {
        let Resolved { target, links } = resolve(root, &path)?;
        for start in links.into_iter().chain(target) {
            pending.extend(walk(root, &start, keep, listing)?);
            walked.insert(start);
        }
    }
    let mut outermost: Vec<PathBuf> = Vec::new();
    for path in walked {
        if !outermost.last().is_some_and(|outer| path.starts_with(outer)) {
            outermost.push(path);
        }
    }
    Ok(outermost)
}

/// The links below `root` that lead out of it, with their targets.
pub(crate) fn leaving_links(root: &Path) -> Result<BTreeSet<(PathBuf, PathBuf)>, Error> {
    let mut leaving = BTreeSet::new();
    for link in walk(root, Path::new(""), &|_| true, &mut Listing::new())? {
        if resolve(root, &link)?.target.is_none() {
            let target = read_link(&root.join(&link))?;
            leaving.insert((link, target));
        }
    }
    Ok(leaving)
}

/// Replaces a file or link by a link to itself, so that reading it fails. `fileset` and
/// `fileexists` would silently accept a missing file.
pub(crate) fn withhold(root: &Path, path: &Path) -> Result<(), Error> {
    let full = root.join(path);
    fs::remove_file(&full)
        .and_then(|()| symlink(path.file_name().unwrap_or_default(), &full))
        .map_err(Error::io("replace", &full))
}

/// Drops `.`, `..` and a leading `/` without looking at any file; `None` if the path climbs out.
pub(crate) fn normalise(path: &Path) -> Option<PathBuf> {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => normal.push(name),
            Component::ParentDir if !normal.pop() => return None,
            _ => {}
        }
    }
    Some(normal)
}
