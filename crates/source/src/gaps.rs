//! Paths whose content is missing from a snapshot. A gap fails only the modules that may read it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use tokio::sync::watch;

use crate::{Error, module::Analysis, tree};

/// Why a path does not hold what it would in a clone.
#[derive(Debug)]
pub(crate) enum Gap {
    /// It is a link that leaves the source.
    Link,
    Submodule(Arc<Error>),
    /// Its content is in Git LFS.
    LargeFile(Arc<Error>),
}

#[derive(Debug, Default)]
pub(crate) struct Gaps {
    by_path: BTreeMap<PathBuf, Gap>,
    /// Whether a module has been stopped by a gap that another fetch could fill.
    is_missed: watch::Sender<bool>,
}

impl Gaps {
    pub fn add(&mut self, path: PathBuf, gap: Gap) {
        self.by_path.insert(path, gap);
    }

    pub fn iter(&self) -> impl Iterator<Item = (&PathBuf, &Gap)> {
        self.by_path.iter()
    }

    /// The submodules among them. One that is missed there is missed here too.
    pub fn submodules(&self) -> Self {
        let by_path = self.by_path.iter().filter_map(|(path, gap)| match gap {
            Gap::Submodule(cause) => Some((path.clone(), Gap::Submodule(cause.clone()))),
            _ => None,
        });
        Self { by_path: by_path.collect(), is_missed: self.is_missed.clone() }
    }

    /// Fails if a search below `start`, to `depth` from the root, meets a submodule that another
    /// fetch could bring. What is in it would seem to have gone.
    pub fn refuse_search(&self, start: &Path, depth: usize) -> Result<(), Error> {
        self.refuse(|path, gap| {
            matches!(gap, Gap::Submodule(cause) if cause.retry_can_help())
                && path.starts_with(start)
                && path.iter().count() <= depth
        })
    }

    /// Adds the links that leave `root`. Makes them and LFS pointers unreadable, so that a read
    /// which the analysis missed fails. Returns their paths. Blocks.
    pub fn withhold(&mut self, root: &Path) -> Result<Vec<PathBuf>, Error> {
        self.by_path
            .extend(tree::leaving_links(root)?.into_iter().map(|(link, _)| (link, Gap::Link)));
        let files = self.by_path.iter().filter(|(_, gap)| !matches!(gap, Gap::Submodule(_)));
        files.map(|(path, _)| tree::withhold(root, path).map(|()| path.clone())).collect()
    }

    /// Whether fetching the same revision again could fill a gap.
    pub fn may_close(&self) -> bool {
        self.by_path.values().any(|gap| match gap {
            Gap::Link => false,
            Gap::Submodule(cause) | Gap::LargeFile(cause) => cause.retry_can_help(),
        })
    }

    /// Returns once a module has needed a gap that another fetch could fill.
    pub async fn until_missed(&self) {
        // The sender is ours, so the channel cannot close.
        let _ = self.is_missed.subscribe().wait_for(|is_missed| *is_missed).await;
    }

    /// Fails if the path to a module's directory passes through a gap.
    pub fn refuse_way_to(&self, root: &Path, module: &Path) -> Result<(), Error> {
        if self.by_path.is_empty() {
            return Ok(());
        }
        let tree::Resolved { target, links } = tree::resolve(root, module)?;
        self.refuse(|path, _| links.iter().chain(&target).any(|way| way.starts_with(path)))
    }

    /// Fails if a module may read a gap. With `is_complete`, it reads only what is known.
    pub fn refuse_reach(&self, found: &Analysis, is_complete: bool) -> Result<(), Error> {
        let is_entered =
            |path: &Path| found.named.iter().chain(&found.modules).any(|it| it.starts_with(path));
        let lies_in =
            |path: &Path, starts: &[PathBuf]| starts.iter().any(|it| path.starts_with(it));
        self.refuse(|path, gap| match gap {
            Gap::Link => is_entered(path),
            Gap::Submodule(_) => is_entered(path) || lies_in(path, &found.named),
            Gap::LargeFile(_) => lies_in(path, &found.known),
        })?;
        if is_complete {
            return Ok(());
        }
        let unnamed = self.refuse(|path, gap| match gap {
            Gap::Link => false,
            // Reading a file in an empty submodule fails anyway, but a search would not.
            Gap::Submodule(_) => found.probes,
            // Reading an LFS pointer fails anyway too, but wait if a retry may fetch the content.
            Gap::LargeFile(cause) => {
                (found.probes || cause.retry_can_help()) && lies_in(path, &found.reach)
            }
        });
        unnamed.map_err(|error| Error::WholeSource(Box::new(error)))
    }

    fn refuse(&self, is_needed: impl Fn(&Path, &Gap) -> bool) -> Result<(), Error> {
        let Some((path, gap)) = self.by_path.iter().find(|(path, gap)| is_needed(path, gap)) else {
            return Ok(());
        };
        let path = path.clone();
        let error = match gap {
            Gap::Link => {
                let problem = "is a link that leaves the source, and the module follows it";
                Error::UnsafeEntry { path, problem }
            }
            Gap::Submodule(cause) => Error::Submodule { submodule: path, source: cause.clone() },
            Gap::LargeFile(cause) => Error::LargeFile { path, source: cause.clone() },
        };
        if error.retry_can_help() {
            self.is_missed.send_replace(true);
        }
        Err(error)
    }
}
