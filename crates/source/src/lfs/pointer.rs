//! The small file that Git holds in the place of a large one.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{
    Error,
    tree::{self, Listing},
};

/// A pointer is longer than 100 bytes, and Git LFS ignores files of 1024 or more.
const POINTER_BYTES: std::ops::Range<u64> = 100..1024;
const VERSIONS: [&str; 2] =
    ["version https://git-lfs.github.com/spec/v1", "version https://hawser.github.com/spec/v1"];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pointer {
    /// The content's SHA-256, in lower-case hex.
    pub oid: String,
    pub size: u64,
    /// Whether the content needs an LFS extension program.
    pub has_extensions: bool,
}

impl Pointer {
    /// `None` for any other file, and for a link. Blocks.
    pub fn in_file(path: &Path) -> Result<Option<Self>, Error> {
        if !tree::inspect(path)?.is_some_and(|it| it.is_file() && POINTER_BYTES.contains(&it.len()))
        {
            return Ok(None);
        }
        let bytes = fs::read(path).map_err(Error::io("read", path))?;
        Ok(str::from_utf8(&bytes).ok().and_then(Self::parse))
    }

    fn parse(text: &str) -> Option<Self> {
        text.lines().next().filter(|first| VERSIONS.contains(first))?;
        let value = |key: &str| text.lines().find_map(|line| line.strip_prefix(key));
        let is_hash = |oid: &&str| {
            oid.len() == 64 && oid.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
        };
        Some(Self {
            oid: value("oid sha256:").filter(is_hash)?.to_owned(),
            size: value("size ")?.parse().ok()?,
            has_extensions: value("ext-").is_some(),
        })
    }
}

/// The paths of all pointers below `root`. Blocks.
pub(crate) fn pointers_below(root: &Path) -> Result<Vec<PathBuf>, Error> {
    let (mut listing, mut found) = (Listing::new(), Vec::new());
    tree::walk(root, Path::new(""), &|_| true, &mut listing)?;
    for path in listing.into_keys() {
        if Pointer::in_file(&root.join(&path))?.is_some() {
            found.push(path);
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_pointers_always_have_a_sha256_oid() {
        let sample = format!("{}\noid sha256:{}\nsize 12\n", VERSIONS[0], "0a".repeat(32));
        assert_eq!(Pointer::parse(&sample.replace('\n', "\r\n")).unwrap().size, 12);
        nigari_testing::text(&[&sample], |text| {
            assert!(Pointer::parse(text).is_none_or(|it| hex::decode(it.oid).unwrap().len() == 32));
        });
    }
}
