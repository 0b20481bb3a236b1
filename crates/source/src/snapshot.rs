//! One verified revision of a source.

use std::collections::HashMap;
use std::hash::Hash;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use ring::digest::Digest;
use tokio::sync::OnceCell;

use crate::Error;
use crate::archive::{self, Limits};
use crate::error::blocking;
use crate::module::{self, Analysis, FingerprintKey, Module, Scope};
use crate::scratch::Scratch;

/// An archive that is known to unpack safely. Its files are removed when it is dropped.
#[derive(Debug)]
pub struct Snapshot {
    revision: String,
    archive: PathBuf,
    digest: String,
    /// The archive, unpacked.
    tree: PathBuf,
    /// Git submodules, whose files the archive lacks.
    submodules: Vec<PathBuf>,
    analyses: Memo<(PathBuf, Vec<PathBuf>), Analysis>,
    matches: Memo<String, Vec<PathBuf>>,
    /// By reach, so that modules which count the whole source hash it once between them.
    contents: Memo<Vec<PathBuf>, Digest>,
    _files: Scratch,
}

impl Snapshot {
    /// Where [`Self::verify`] expects the archive.
    pub(crate) fn archive_in(files: &Scratch) -> PathBuf {
        files.path().join("source.tar.gz")
    }

    /// Unpacks the archive in `files` once, which checks it. Blocks.
    pub(crate) fn verify(
        files: Scratch,
        revision: String,
        submodules: Vec<PathBuf>,
        limits: &Limits,
    ) -> Result<Self, Error> {
        let archive = Self::archive_in(&files);
        let tree = files.path().join("tree");
        archive::unpack(&archive, &tree, limits)?;
        let digest = archive::sha256_file(&archive).map_err(Error::io("read", &archive))?;
        let (analyses, matches, contents) = (Memo::new(), Memo::new(), Memo::new());
        Ok(Self {
            revision,
            archive,
            digest,
            tree,
            submodules,
            analyses,
            matches,
            contents,
            _files: files,
        })
    }

    /// The revision as Flux writes it: `main@sha1:HASH`, or `sha1:HASH` for a pinned commit.
    pub fn revision(&self) -> &str {
        &self.revision
    }

    /// Whether the revision is this whole commit hash.
    pub fn is_at(&self, commit: &str) -> bool {
        self.revision.rsplit([':', '/']).next() == Some(commit)
    }

    /// The gzipped tar file, which lasts as long as this snapshot.
    pub fn archive(&self) -> &Path {
        &self.archive
    }

    /// The SHA-256 of [`Self::archive`], in hex.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    /// Packs only `paths` into the file `into`. Blocks.
    pub fn pack(&self, paths: &[PathBuf], into: &Path) -> Result<(), Error> {
        archive::pack(&self.tree, paths, into)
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
        let (path, Analysis { reach, known, is_pinned, runs_programs }) =
            self.analyse(path, scope).await?;
        let (tree, counted) =
            (self.tree.clone(), if scope.is_complete { known } else { reach.clone() });
        let paths = counted.clone();
        let content = self
            .contents
            .get(counted.clone(), move || module::content_digest(&tree, &paths))
            .await?;
        let fingerprint = key.sign(&[path.as_os_str().as_encoded_bytes(), content.as_ref()]);
        Ok(Module { path, reach, fingerprint, counted, is_pinned, runs_programs, uses_lfs: false })
    }

    /// The normalised path of a module, and what its files show.
    pub(crate) async fn analyse(
        &self,
        given: &str,
        scope: &Scope,
    ) -> Result<(PathBuf, Analysis), Error> {
        let path = module::normalise(given)?;
        self.refuse_submodules(&path, |submodule| path.starts_with(submodule))?;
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
        let asked = (path.clone(), files.clone());
        let found =
            self.analyses.get(asked, move || module::analyse(&tree, &directory, files)).await?;
        self.refuse_submodules(&path, |submodule| {
            found
                .reach
                .iter()
                .any(|read| read.starts_with(submodule) || submodule.starts_with(read))
        })?;
        Ok((path, found))
    }

    fn refuse_submodules(&self, module: &Path, used: impl Fn(&Path) -> bool) -> Result<(), Error> {
        match self.submodules.iter().find(|submodule| used(submodule)) {
            Some(found) => {
                Err(Error::Submodule { module: module.into(), submodule: found.clone() })
            }
            None => Ok(()),
        }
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
        let cell =
            self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_default().clone();
        cell.get_or_try_init(|| blocking(work)).await.cloned()
    }
}
