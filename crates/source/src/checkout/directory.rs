//! Follows a directory, committed or not, by comparing file times.

use std::{
    fs::Metadata,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use super::{
    Capture, Change, Changes,
    inputs::{Scope, from_root, root},
    state,
};
use crate::{
    Error,
    error::blocking,
    git::{Content, Import, Repository},
    module::{self, Backend, Trace},
    tree::{self, Listing},
};

/// How often a capture is tried while files keep changing.
const ATTEMPTS: usize = 5;
/// The coarsest file system's time resolution. A second edit within it may not change the times.
const CLOCK_TICK: Duration = Duration::from_secs(2);

pub(super) struct Directory {
    location: Arc<Location>,
    last: Option<Arc<Seen>>,
    pub changes: Changes,
}

/// Paths are relative to `/`.
struct Location {
    module: PathBuf,
    scope: Scope,
    repository: Repository,
}

/// A capture, and what it was made from.
struct Seen {
    trace: Trace,
    backend: Option<Backend>,
    files: Listing,
    /// Every file is older than `CLOCK_TICK`, so a later edit will change its times.
    has_reliable_times: bool,
    capture: Capture,
}

impl Directory {
    /// `source` and `excluded` are real, absolute paths.
    pub fn new(
        source: &Path,
        path: &Path,
        excluded: &[PathBuf],
        repository: Repository,
    ) -> Result<Self, Error> {
        let module = from_root(&source.join(path));
        let real = root().join(module::locate(root(), &module)?);
        if excluded.iter().any(|excluded| real.starts_with(excluded)) {
            return Err(Error::BadSource {
                name: real.display().to_string(),
                problem: "it lies inside Nigari's data directory; choose another with --dir",
            });
        }
        let scope = Scope::around(source, excluded);
        Ok(Self {
            location: Arc::new(Location { module, scope, repository }),
            last: None,
            changes: Changes::new(),
        })
    }

    pub async fn capture(&mut self) -> Result<Capture, Error> {
        let (location, last) = (self.location.clone(), self.last.clone());
        let seen = blocking(move || match last {
            // If the check fails, the new scan reports why.
            Some(last)
                if last.has_reliable_times && location.is_unchanged(&last).unwrap_or(false) =>
            {
                Ok(last)
            }
            _ => location.scan_until_stable().map(Arc::new),
        });
        let seen = seen.await?;
        if self.last.as_ref().is_none_or(|last| last.capture.commit != seen.capture.commit) {
            self.location.repository.keep(&seen.capture.commit).await?;
        }
        if let Some(last) = self.last.as_ref().filter(|last| !Arc::ptr_eq(last, &seen)) {
            self.changes.extend(changes(&last.files, &seen.files));
        }
        Ok(self.last.insert(seen).capture.clone())
    }
}

impl Location {
    /// Scans until nothing changes during a scan, so that the backend matches the captured files.
    fn scan_until_stable(&self) -> Result<Seen, Error> {
        let unsettled = || Error::Unsettled(root().join(&self.module));
        let mut failure = unsettled();
        for _ in 0..ATTEMPTS {
            failure = match self.scan() {
                Ok(seen) if self.is_unchanged(&seen)? => return Ok(seen),
                Ok(_) => unsettled(),
                // An editor that saves by renaming makes files vanish for a moment.
                Err(error @ Error::Io { .. }) => error,
                Err(error) => return Err(error),
            };
        }
        Err(failure)
    }

    fn scan(&self) -> Result<Seen, Error> {
        let began = SystemTime::now();
        let directory = self.directory()?;
        let backend = Backend::declared_in(&directory)?;
        let state = state::of_directory(&directory, backend.as_ref())?;
        let trace = Trace::of(root(), &self.module)?;
        let files = self.scope.inputs(&trace, &state)?;
        // The backend was parsed before the files were listed, and may have changed since.
        if Backend::declared_in(&directory)? != backend {
            let changed = std::io::Error::other("its backend keeps changing");
            return Err(Error::io("capture", &directory)(changed));
        }
        let (commit, top) = import(&self.repository, &self.scope, &files)?;
        let path = self.module.strip_prefix(&top).unwrap_or(&self.module).to_string_lossy().into();
        let capture = Capture { commit, path, state, workspace: state::workspace(&directory)? };
        let has_reliable_times = has_reliable_times(&files, began);
        Ok(Seen { trace, backend, files, has_reliable_times, capture })
    }

    /// Needs no parsing: the parsed files are among those compared.
    fn is_unchanged(&self, seen: &Seen) -> Result<bool, Error> {
        let directory = self.directory()?;
        let state = state::of_directory(&directory, seen.backend.as_ref())?;
        let files = self.scope.inputs(&seen.trace, &state)?;
        Ok(state == seen.capture.state
            && state::workspace(&directory)? == seen.capture.workspace
            && stamps(&files).eq(stamps(&seen.files)))
    }

    fn directory(&self) -> Result<PathBuf, Error> {
        Ok(root().join(module::locate(root(), &self.module)?))
    }
}

/// Commits `files`, and returns the commit and the directory that became its root.
pub(super) fn import(
    repository: &Repository,
    scope: &Scope,
    files: &Listing,
) -> Result<(String, PathBuf), Error> {
    let mut top = scope.base.clone();
    let mut contents = Vec::new();
    for (path, metadata) in files {
        let on_disk = root().join(path);
        widen(&mut top, path);
        let content = if metadata.is_symlink() {
            let target = tree::resolve(root(), path)?.target.unwrap_or_default();
            widen(&mut top, &target);
            Content::Link(portable_link(path, tree::read_link(&on_disk)?, &target, &mut top))
        } else {
            Content::File { on_disk, executable: tree::is_executable(metadata) }
        };
        contents.push((path, content));
    }
    let mut import = Import::start(repository)?;
    for (path, content) in contents {
        import.add(path.strip_prefix(&top).unwrap_or(path), &content)?;
    }
    Ok((import.finish()?, top))
}

/// Whether an edit after the moment `listed` is sure to change a file's times.
pub(super) fn has_reliable_times(files: &Listing, listed: SystemTime) -> bool {
    let cutoff = listed.duration_since(UNIX_EPOCH + CLOCK_TICK).unwrap_or_default();
    files.values().all(|file| file.ctime().unsigned_abs() < cutoff.as_secs())
}

fn stamp(file: &Metadata) -> impl PartialEq + use<> {
    let times = (file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec());
    (file.ino(), file.mode(), file.len(), times)
}

fn stamps(files: &Listing) -> impl Iterator<Item = impl PartialEq> {
    files.iter().map(|(path, file)| (path, stamp(file)))
}

pub(super) fn changes(before: &Listing, after: &Listing) -> Changes {
    let change = |path: &PathBuf| {
        let name = path.to_string_lossy();
        let name = name.strip_suffix(".json").unwrap_or(&name);
        let change = match (before.get(path), after.get(path)) {
            (Some(before), Some(after)) if stamp(before) == stamp(after) => return None,
            _ if [".tf", ".tofu", ".tfvars"].iter().any(|ending| name.ends_with(ending)) => {
                Change::Configuration
            }
            (Some(_), Some(_)) => Change::Rewritten,
            _ => Change::AddedOrRemoved,
        };
        Some((root().join(path), change))
    };
    before.keys().chain(after.keys()).filter_map(change).collect()
}

/// Moves `top` up until it holds `path`.
fn widen(top: &mut PathBuf, path: &Path) {
    while !path.starts_with(&top) {
        top.pop();
    }
}

/// The link target to store, valid wherever the commit is unpacked. Widens `top` to cover every
/// directory that it passes through.
fn portable_link(link: &Path, written: PathBuf, real: &Path, top: &mut PathBuf) -> PathBuf {
    let directory = link.parent().unwrap_or(link);
    if written.is_relative() {
        let climbs = written.iter().take_while(|part| *part == "..").count();
        widen(top, directory.ancestors().nth(climbs).unwrap_or(Path::new("")));
        return written;
    }
    let shared = directory.iter().zip(real).take_while(|(a, b)| a == b).count();
    let up = directory.iter().skip(shared).map(|_| "..".as_ref());
    std::iter::once(".".as_ref()).chain(up).chain(real.iter().skip(shared)).collect::<PathBuf>()
}
