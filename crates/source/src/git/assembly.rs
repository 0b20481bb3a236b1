//! Builds a snapshot from a commit, its submodules and their LFS content.
//!
//! Only the commit is required. Anything else that fails is recorded as a gap.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use tokio::time::{Instant, timeout_at};

use super::{
    Access, FetchCache, Remote, Repository, Tip,
    fetch::FETCH_LIMIT,
    metadata,
    work_tree::{Findings, Submodule, WorkTree},
};
use crate::{
    Error, Snapshot,
    archive::{ARCHIVE_TOO_LARGE, Limits, MAX_ARCHIVE_BYTES, Tally},
    error::blocking,
    gaps::{Gap, Gaps},
    lfs::{self, Pointer},
    scratch::Scratch,
    snapshot::SnapshotDir,
};

/// Counts nested submodules too.
const MAX_SUBMODULES: usize = 200;
/// Leaves a margin, because sizes are estimates until the archive is packed.
const USABLE_BYTES: u64 = MAX_ARCHIVE_BYTES / 16 * 15;

pub(crate) struct Assembly {
    dir: PathBuf,
    home: SnapshotDir,
    tally: Tally,
    /// How many more bytes may be added to the archive.
    bytes_left: u64,
    /// For all submodules and LFS content.
    deadline: Instant,
    /// Servers that have timed out. They are not tried again, which would delay other fetches.
    timed_out: HashSet<String>,
    /// The paths of the commit and its submodules, parents first.
    work_trees: Vec<PathBuf>,
    gaps: Gaps,
    converted: Vec<PathBuf>,
    large_files: Vec<PathBuf>,
}

impl Assembly {
    /// Works in a new directory below `dir`.
    pub fn new(dir: &Path, limits: &Limits) -> Result<Self, Error> {
        Ok(Self {
            dir: dir.to_owned(),
            home: SnapshotDir::new(dir)?,
            tally: Tally::new(limits),
            bytes_left: USABLE_BYTES,
            deadline: Instant::now() + FETCH_LIMIT,
            timed_out: HashSet::new(),
            work_trees: Vec::new(),
            gaps: Gaps::default(),
            converted: Vec::new(),
            large_files: Vec::new(),
        })
    }

    /// Builds the snapshot without submodules or LFS content.
    pub async fn alone(mut self, repository: &Repository, tip: &Tip) -> Result<Snapshot, Error> {
        let findings = self.check_out(repository.clone(), tip.clone(), "", PathBuf::new()).await?;
        let cause = Arc::new(Error::NotFetched("clone the repository, and name that directory"));
        for submodule in findings.submodules {
            self.gaps.add(submodule.path, Gap::Submodule(cause.clone()));
        }
        for (path, _) in findings.pointers {
            self.gaps.add(path, Gap::LargeFile(cause.clone()));
        }
        self.finish(tip).await
    }

    /// Builds the snapshot, fetching the submodules and LFS content that `stock` lacks. `access` is
    /// the one that `repository` was fetched with.
    pub async fn whole(
        mut self,
        access: Access,
        repository: &Repository,
        tip: &Tip,
        stock: &mut FetchCache,
    ) -> Result<Snapshot, Error> {
        let remote = access.remote.clone();
        let findings =
            self.check_out(repository.clone(), tip.clone(), &remote.url, PathBuf::new()).await?;
        let mut pending = VecDeque::from([(remote, findings)]);
        let (mut tried, mut large) = (0, Vec::new());
        while let Some((parent, findings)) = pending.pop_front() {
            for submodule in findings.submodules {
                tried += 1;
                let added = match tried {
                    ..=MAX_SUBMODULES => self.submodule(&access, &parent, &submodule, stock).await,
                    _ => Err(Error::TooLarge { limit: MAX_SUBMODULES as u64, unit: "submodules" }),
                };
                match added {
                    Ok(added) => pending.push_back(added),
                    Err(error) => self.gaps.add(submodule.path, Gap::Submodule(Arc::new(error))),
                }
            }
            if !findings.pointers.is_empty() {
                large.push((parent, findings.lfs_url, findings.pointers));
            }
        }
        for (remote, url, pointers) in large {
            let server = lfs::Server { root: &access, repository: &remote, url: url.as_deref() };
            self.large_files(&server, pointers, stock).await?;
        }
        stock.prune().await?;
        self.finish(tip).await
    }

    async fn check_out(
        &mut self,
        repository: Repository,
        tip: Tip,
        url: &str,
        path: PathBuf,
    ) -> Result<Findings, Error> {
        let work_tree = WorkTree {
            repository,
            tip,
            url: url.to_owned(),
            home: self.home.clone(),
            path: path.clone(),
        };
        let mut tally = self.tally.clone();
        let (mut findings, tally) =
            blocking(move || work_tree.check_out(&mut tally).map(|findings| (findings, tally)))
                .await?;
        (self.tally, self.bytes_left) =
            (tally, self.bytes_left.saturating_sub(findings.packed_bytes));
        self.work_trees.push(path);
        self.converted.append(&mut findings.converted);
        self.large_files.extend(findings.pointers.iter().map(|(path, _)| path.clone()));
        Ok(findings)
    }

    async fn submodule(
        &mut self,
        root: &Access,
        parent: &Remote,
        submodule: &Submodule,
        stock: &mut FetchCache,
    ) -> Result<(Remote, Findings), Error> {
        let unlisted = Error::NotFetched(".gitmodules gives no URL for it; add one");
        let remote = parent.neighbour(submodule.url.as_ref().ok_or(unlisted)?)?;
        let tip = Tip { commit: submodule.commit.clone(), name: None };
        let place = stock.place_of(&format!("commit-{}", tip.commit), &self.dir)?;
        if !place.exists() {
            if self.timed_out.contains(remote.authority()) {
                return Err(timeout_error(&remote));
            }
            let fetch = timeout_at(self.deadline, fetch_to(&place, root, &remote, &tip, &self.dir));
            let fetched = fetch.await.unwrap_or_else(|_| Err(timeout_error(&remote)));
            if matches!(fetched, Err(Error::Timeout { .. })) {
                self.timed_out.insert(remote.authority().to_owned());
            }
            fetched?;
        }
        let repository = Repository::at(place.clone());
        if 2 * repository.packed_bytes() > self.bytes_left {
            // Remove it: a refused submodule counts towards no limit.
            blocking(move || fs::remove_dir_all(&place).map_err(Error::io("remove", &place)))
                .await?;
            return Err(ARCHIVE_TOO_LARGE);
        }
        let findings = self.check_out(repository, tip, &remote.url, submodule.path.clone()).await?;
        Ok((remote, findings))
    }

    /// Replaces one repository's pointers by their content, the smallest first while there is room.
    async fn large_files(
        &mut self,
        server: &lfs::Server<'_>,
        mut pointers: Vec<(PathBuf, Pointer)>,
        stock: &mut FetchCache,
    ) -> Result<(), Error> {
        pointers.sort_by_key(|(_, pointer)| pointer.size);
        let (mut admitted, mut lacking) = (Vec::new(), HashMap::new());
        for (path, pointer) in pointers {
            if let Err(error) = self.admit(&pointer) {
                self.gaps.add(path, Gap::LargeFile(Arc::new(error)));
                continue;
            }
            let place =
                stock.place_of(&format!("lfs-{}-{}", pointer.oid, pointer.size), &self.dir)?;
            if !place.exists() {
                lacking.insert(place.clone(), lfs::Wanted { pointer, place: place.clone() });
            }
            admitted.push((path, place));
        }
        let (lacking, mut failures) = (Vec::from_iter(lacking.into_values()), HashMap::new());
        let download =
            timeout_at(self.deadline, server.download(&lacking, &self.dir, &mut failures));
        let general = Arc::new(match download.await {
            Ok(Err(error)) => error,
            _ => timeout_error(server.repository),
        });
        let (arrived, absent): (Vec<_>, Vec<_>) =
            admitted.into_iter().partition(|(_, place)| place.exists());
        for (path, place) in absent {
            self.gaps.add(path, Gap::LargeFile(failures.get(&place).unwrap_or(&general).clone()));
        }
        let home = self.home.clone();
        blocking(move || {
            arrived.iter().try_for_each(|(path, place)| {
                // Writing into the pointer's file keeps its mode.
                let full = home.tree().join(path);
                let copy =
                    || std::io::copy(&mut fs::File::open(place)?, &mut fs::File::create(&full)?);
                copy().map(drop).map_err(Error::io("write", &full))
            })
        })
        .await
    }

    fn admit(&mut self, pointer: &Pointer) -> Result<(), Error> {
        if pointer.has_extensions {
            return Err(Error::NotFetched("it needs a Git LFS extension; commit it without one"));
        }
        let mut tally = self.tally.clone();
        tally.grow(pointer.size)?;
        self.bytes_left = self.bytes_left.checked_sub(pointer.size).ok_or(ARCHIVE_TOO_LARGE)?;
        self.tally = tally;
        Ok(())
    }

    async fn finish(self, tip: &Tip) -> Result<Snapshot, Error> {
        let Self { home, work_trees, mut gaps, mut converted, large_files, .. } = self;
        let revision = tip.revision();
        blocking(move || {
            let mut replaced = gaps.withhold(&home.tree())?;
            replaced.extend(large_files.iter().cloned());
            for work_tree in work_trees.iter().rev() {
                let inside = replaced.extract_if(.., |path| path.starts_with(work_tree));
                let own: Vec<PathBuf> = inside
                    .filter_map(|path| Some(path.strip_prefix(work_tree).ok()?.into()))
                    .collect();
                let git_dir = home.metadata().join(work_tree).join(".git");
                if !own.is_empty() && git_dir.exists() {
                    metadata::assume_unchanged(&git_dir, &own)?;
                }
            }
            home.pack_all()?;
            converted.extend(large_files);
            Snapshot::new(home, revision, gaps, converted)
        })
        .await
    }
}

/// Makes `place` a repository that holds `tip`.
async fn fetch_to(
    place: &Path,
    root: &Access,
    remote: &Remote,
    tip: &Tip,
    dir: &Path,
) -> Result<(), Error> {
    let mut failure: Option<Error> = None;
    for way in root.ways_to(remote, dir) {
        let fetch = async {
            let access = way?;
            // Fail fast on an unreachable host, which would delay modules that do not need it.
            access.probe().await?;
            let draft = Scratch::new(dir)?;
            let repository =
                Repository::init(&draft.path().join("git"), tip.object_format()).await?;
            access.fetch(tip, &repository).await?;
            fs::rename(repository.path(), place).map_err(Error::io("create", place))
        };
        match fetch.await {
            Ok(()) => return Ok(()),
            Err(error)
                if failure.as_ref().is_some_and(Error::retry_can_help)
                    && !error.retry_can_help() => {}
            Err(error) => failure = Some(error),
        }
    }
    failure.map_or(Ok(()), Err)
}

fn timeout_error(remote: &Remote) -> Error {
    Error::Timeout { url: remote.url.clone(), limit: FETCH_LIMIT }
}
