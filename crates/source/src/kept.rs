//! A snapshot as bytes that can be stored, and back.
//!
//! The bytes are a line of JSON with what the archive does not say, and then the archive.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use futures::future::BoxFuture;
use nigari_base::{digest::sha256, errors::error_chain};
use serde::{Deserialize, Serialize};

use crate::{
    Error, Snapshot,
    archive::{self, Limits},
    gaps::{Gap, Gaps},
    snapshot::SnapshotDir,
    tree::{self, Listing},
};

const VERSION: u32 = 1;

/// Reads the bytes of an [`crate::Origin::Kept`], given its namespace, set and digest.
pub type Loader =
    Box<dyn Fn([String; 3]) -> BoxFuture<'static, Result<Vec<u8>, Error>> + Send + Sync>;

#[derive(Serialize, Deserialize)]
struct Header {
    version: u32,
    has_metadata: bool,
    converted: Vec<PathBuf>,
    gaps: Vec<(PathBuf, StoredGap)>,
}

#[derive(Serialize, Deserialize)]
enum StoredGap {
    Link,
    Submodule(String),
    LargeFile(String),
}

impl Snapshot {
    /// The same for two fetches that give the same files, also where their `.git` differs.
    pub fn identity(&self) -> String {
        let gaps = Vec::from_iter(self.gaps().iter().map(|(path, _)| path.to_string_lossy()));
        let files = if self.has_metadata { gaps.join("\0") } else { self.digest().to_owned() };
        sha256(format!("{}\0{files}", self.revision()).as_bytes())[..16].to_owned()
    }

    /// `None` if its archive is larger than `limit`. Blocks.
    pub fn to_bytes(&self, limit: u64) -> Result<Option<Vec<u8>>, Error> {
        let file = self.archive();
        if file.metadata().map_err(Error::io("inspect", file))?.len() > limit {
            return Ok(None);
        }
        let stored = |gap: &Gap| match gap {
            Gap::Link => StoredGap::Link,
            Gap::Submodule(cause) => StoredGap::Submodule(error_chain(&**cause)),
            Gap::LargeFile(cause) => StoredGap::LargeFile(error_chain(&**cause)),
        };
        let header = Header {
            version: VERSION,
            has_metadata: self.has_metadata,
            converted: self.converted.clone(),
            gaps: self.gaps().iter().map(|(path, gap)| (path.clone(), stored(gap))).collect(),
        };
        let header =
            serde_json::to_vec(&header).map_err(|it| Error::io("store", file)(it.into()))?;
        Ok(Some([header, vec![b'\n'], fs::read(file).map_err(Error::io("read", file))?].concat()))
    }

    /// Blocks.
    pub(crate) fn from_bytes(
        home: SnapshotDir,
        bytes: &[u8],
        revision: String,
        limits: &Limits,
    ) -> Result<Self, Error> {
        let lost = |message| Error::Kept { message, is_lost: true };
        let mut parts = bytes.splitn(2, |byte| *byte == b'\n');
        let header = serde_json::from_slice::<Header>(parts.next().unwrap_or_default()).ok();
        let header = header.filter(|it| it.version == VERSION);
        let header = header.ok_or_else(|| lost("this release cannot read its copy".to_owned()))?;
        let file = home.archive();
        fs::write(&file, parts.next().unwrap_or_default()).map_err(Error::io("write", &file))?;
        archive::extract(&file, &home.tree(), limits, false)?;
        if header.has_metadata {
            move_metadata(&home)?;
        }
        let mut gaps = Gaps::default();
        for (path, gap) in header.gaps {
            let gap = match gap {
                StoredGap::Link => Gap::Link,
                StoredGap::Submodule(why) => Gap::Submodule(Arc::new(lost(why))),
                StoredGap::LargeFile(why) => Gap::LargeFile(Arc::new(lost(why))),
            };
            gaps.add(path, gap);
        }
        // A tenant can write the Secret, so its links are as untrusted as any archive's.
        for (link, _) in tree::leaving_links(&home.tree())? {
            tree::withhold(&home.tree(), &link)?;
            gaps.add(link, Gap::Link);
        }
        Self::new(home, revision, gaps, header.converted)
    }
}

/// Moves each `.git` directory out of the tree, to where a fetch puts it.
fn move_metadata(home: &SnapshotDir) -> Result<(), Error> {
    let (tree, mut listing) = (home.tree(), Listing::new());
    let is_outside = |path: &Path| !path.parent().is_some_and(|it| it.ends_with(".git"));
    tree::walk(&tree, Path::new(""), &is_outside, &mut listing)?;
    for (path, _) in listing.iter().filter(|(path, it)| path.ends_with(".git") && it.is_dir()) {
        let target = home.metadata().join(path);
        fs::create_dir_all(&target)
            .and_then(|()| fs::rename(tree.join(path), &target))
            .map_err(Error::io("move", path))?;
    }
    Ok(())
}
