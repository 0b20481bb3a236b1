//! One verified revision of a source.

use std::{
    collections::HashMap,
    hash::Hash,
    path::{Path, PathBuf},
    sync::Arc,
};

use nigari_api::names::revision_hash;
use parking_lot::Mutex;
use ring::digest::Digest;
use tokio::sync::OnceCell;

use crate::{
    Error, GitPart,
    archive::{self, ARCHIVE_TOO_LARGE, Limits, MAX_ARCHIVE_BYTES, Writer},
    error::blocking,
    gaps::{Gap, Gaps},
    lfs,
    module::{self, Analysis, FingerprintKey, Module, Scope},
    scratch::Scratch,
    tenants::Charge,
};

const FLUX_HAS_NO_LFS: &str = "the Flux artifact holds only its pointer; use spec.git, or, if the \
                               module does not need the file, list it in .sourceignore";

/// Where a snapshot's files are. They are removed with the last clone.
#[derive(Clone, Debug)]
pub(crate) struct SnapshotDir(Arc<Scratch>);

impl SnapshotDir {
    pub fn new(parent: &Path) -> Result<Self, Error> {
        Scratch::new(parent).map(|files| Self(Arc::new(files)))
    }

    pub fn archive(&self) -> PathBuf {
        self.0.path().join("source.tar.gz")
    }

    /// The source's files.
    pub fn tree(&self) -> PathBuf {
        self.0.path().join("tree")
    }

    /// The `.git` directories, each at its path in the source. They are kept apart from the files,
    /// so that fingerprints and globs never include them.
    pub fn metadata(&self) -> PathBuf {
        self.0.path().join("metadata")
    }

    /// Packs `paths`, and the `.git` directories up to `git`. Returns the archive's size. Blocks.
    pub fn pack(&self, paths: &[PathBuf], git: Option<GitPart>, into: &Path) -> Result<u64, Error> {
        let mut writer = Writer::create(into)?;
        writer.add_all(&self.tree(), &archive::list(&self.tree(), paths)?)?;
        let mut metadata = archive::list(&self.metadata(), &[PathBuf::new()])?;
        metadata.retain(|path, _| GitPart::of(path).is_some_and(|part| Some(part) <= git));
        writer.add_all(&self.metadata(), &metadata)?;
        writer.finish()?;
        Ok(into.metadata().map_err(Error::io("inspect", into))?.len())
    }

    /// Makes the archive of everything. Blocks.
    pub fn pack_all(&self) -> Result<(), Error> {
        match self.pack(&[PathBuf::new()], Some(GitPart::Rest), &self.archive())? {
            ..=MAX_ARCHIVE_BYTES => Ok(()),
            _ => Err(ARCHIVE_TOO_LARGE),
        }
    }
}

/// An archive that is known to unpack safely. Its files are removed when it is dropped.
#[derive(Debug)]
pub struct Snapshot {
    revision: String,
    archive: PathBuf,
    digest: String,
    /// The archive, unpacked.
    tree: PathBuf,
    gaps: Gaps,
    /// Whether it comes with a `.git`.
    pub(crate) has_metadata: bool,
    /// The files that differ from their blobs in Git.
    pub(crate) converted: Vec<PathBuf>,
    analyses: Memo<(PathBuf, Vec<PathBuf>, bool), Analysis>,
    matches: Memo<String, Vec<PathBuf>>,
    /// Keyed by reach, so that modules with the same reach share one hash.
    contents: Memo<Vec<PathBuf>, Digest>,
    home: SnapshotDir,
    pub(crate) charge: Option<Charge>,
    /// When it was fetched.
    pub arrived_at: std::time::SystemTime,
}

impl Snapshot {
    /// Unpacks the downloaded archive in `home` once, which checks it. Blocks.
    pub(crate) fn of_artifact(
        home: SnapshotDir,
        revision: String,
        limits: &Limits,
    ) -> Result<Self, Error> {
        let (tree, mut gaps) = (home.tree(), Gaps::default());
        archive::extract(&home.archive(), &tree, limits, false)?;
        // Detect LFS pointers by content, since Flux leaves `.gitattributes` out.
        let pointers = lfs::pointers_below(&tree)?;
        let cause = Arc::new(Error::NotFetched(FLUX_HAS_NO_LFS));
        for path in &pointers {
            gaps.add(path.clone(), Gap::LargeFile(cause.clone()));
        }
        gaps.withhold(&tree)?;
        // Repack without the pointers. Links need no repacking: every unpack checks them.
        if !pointers.is_empty() {
            home.pack_all()?;
        }
        Self::new(home, revision, gaps, pointers)
    }

    /// For a `home` whose tree and archive are complete. Blocks.
    pub(crate) fn new(
        home: SnapshotDir,
        revision: String,
        gaps: Gaps,
        converted: Vec<PathBuf>,
    ) -> Result<Self, Error> {
        let archive = home.archive();
        Ok(Self {
            revision,
            digest: archive::sha256_file(&archive).map_err(Error::io("read", &archive))?,
            archive,
            tree: home.tree(),
            gaps,
            has_metadata: home.metadata().exists(),
            converted,
            analyses: Memo::new(),
            matches: Memo::new(),
            contents: Memo::new(),
            home,
            charge: None,
            arrived_at: std::time::SystemTime::now(),
        })
    }

    /// What its archive and its files take on disk. Blocks.
    pub(crate) fn disk_bytes(&self) -> Result<u64, Error> {
        const BLOCK_BYTES: u64 = 4096;
        let root = self.home.0.path();
        let files = archive::list(root, &[PathBuf::new()])?.into_keys();
        let sizes = files.filter_map(|file| Some(root.join(file).symlink_metadata().ok()?.len()));
        Ok(sizes.map(|size| size.next_multiple_of(BLOCK_BYTES)).sum())
    }

    pub(crate) fn gaps(&self) -> &Gaps {
        &self.gaps
    }

    /// The revision as Flux writes it: `main@sha1:HASH`, or `sha1:HASH` for a pinned commit.
    pub fn revision(&self) -> &str {
        &self.revision
    }

    /// Whether the revision is this whole commit hash.
    pub fn is_at(&self, commit: &str) -> bool {
        revision_hash(&self.revision) == commit
    }

    /// The gzipped tar file, which lasts as long as this snapshot.
    pub fn archive(&self) -> &Path {
        &self.archive
    }

    /// The SHA-256 of [`Self::archive`], in hex.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    /// Packs only `reach` into the file `into`, and returns whether its files took at most `limit`
    /// bytes. Blocks.
    ///
    /// The commit object is included. If `reach` is the whole source, as for a module that runs a
    /// program, so is as much other Git metadata as fits in twice the limit.
    pub fn pack(&self, reach: &[PathBuf], limit: u64, into: &Path) -> Result<bool, Error> {
        if self.home.pack(reach, None, into)? > limit {
            return Ok(false);
        }
        let parts: &[GitPart] = match reach {
            _ if !self.has_metadata => &[],
            [only] if only.as_os_str().is_empty() => {
                &[GitPart::Rest, GitPart::Trees, GitPart::Commit]
            }
            _ => &[GitPart::Commit],
        };
        for part in parts {
            if self.home.pack(reach, Some(*part), into)? <= 2 * limit {
                return Ok(true);
            }
        }
        Ok(parts.is_empty())
    }

    pub(crate) fn tree(&self) -> &Path {
        &self.tree
    }

    /// Analyses the module at `path`, once per path. Errors in its HCL are left to OpenTofu.
    pub async fn module(&self, path: &str, key: &FingerprintKey) -> Result<Module, Error> {
        self.module_with(path, &Scope::default(), key).await
    }

    /// Like [`Self::module`], for a module that also depends on `scope`.
    pub async fn module_with(
        &self,
        path: &str,
        scope: &Scope,
        key: &FingerprintKey,
    ) -> Result<Module, Error> {
        let (path, Analysis { reach, known, named, is_pinned, runs_programs, is_unbounded, .. }) =
            self.analyse(path, scope).await?;
        let (tree, counted) = (
            self.tree.clone(),
            if scope.is_complete || !is_unbounded { known } else { reach.clone() },
        );
        let paths = counted.clone();
        let content = self
            .contents
            .get(counted.clone(), move || module::content_digest(&tree, &paths))
            .await?;
        let fingerprint = key.sign(&[path.as_os_str().as_encoded_bytes(), content.as_ref()]);
        let meets_git = |read: &PathBuf| read.as_os_str().is_empty() || GitPart::of(read).is_some();
        let needs_clone = (self.has_metadata && (runs_programs || named.iter().any(meets_git)))
            || self
                .converted
                .iter()
                .any(|file| counted.iter().any(|start| file.starts_with(start)));
        Ok(Module { path, reach, fingerprint, counted, is_pinned, runs_programs, needs_clone })
    }

    /// The normalised path of a module, and its analysis.
    pub(crate) async fn analyse(
        &self,
        given: &str,
        scope: &Scope,
    ) -> Result<(PathBuf, Analysis), Error> {
        let path = module::normalise(given)?;
        self.gaps.refuse_way_to(&self.tree, &path)?;
        let mut files = scope
            .files
            .iter()
            .map(|file| module::normalise(file))
            .collect::<Result<Vec<_>, _>>()?;
        for glob in scope.globs.clone() {
            let tree = self.tree.clone();
            files.extend(
                self.matches.get(glob.clone(), move || module::matching(&tree, &glob)).await?,
            );
        }
        let (tree, directory) = (self.tree.clone(), path.clone());
        let is_unit = scope.is_unit;
        let asked = (path.clone(), files.clone(), is_unit);
        let found = self
            .analyses
            .get(asked, move || module::analyse(&tree, &directory, files, is_unit))
            .await?;
        self.gaps.refuse_reach(&found, scope.is_complete)?;
        Ok((path, found))
    }
}

/// Results of blocking work. Concurrent callers share one computation; failures are not kept.
#[derive(Debug)]
struct Memo<K, V>(Mutex<HashMap<K, Arc<OnceCell<V>>>>);

impl<K: Eq + Hash, V: Clone + Send + 'static> Memo<K, V> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    async fn get(
        &self,
        key: K,
        work: impl FnOnce() -> Result<V, Error> + Send + 'static,
    ) -> Result<V, Error> {
        let cell = self.0.lock().entry(key).or_default().clone();
        cell.get_or_try_init(|| blocking(work)).await.cloned()
    }
}
