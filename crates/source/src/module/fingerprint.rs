//! Hashes the files that a module may read.

use std::{
    fs,
    path::{Path, PathBuf},
};

use ring::{
    digest::{self, Digest, SHA256},
    hmac,
};

use super::approval;
use crate::{
    Error, archive,
    tree::{self, Listing},
};

const FINGERPRINT_BYTES: usize = 16;

/// Signs fingerprints, so that a published one gives away nothing about a weak secret in the
/// inputs. `Debug` does not show the key.
#[derive(Clone, Debug)]
pub struct FingerprintKey(hmac::Key);

impl FingerprintKey {
    /// Equal secrets give equal fingerprints.
    pub fn new(secret: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret))
    }

    /// `v1:` and 32 hex digits of an HMAC-SHA256 over the length-prefixed parts.
    pub fn sign(&self, parts: &[&[u8]]) -> String {
        let mut context = hmac::Context::with_key(&self.0);
        frame(parts, |bytes| context.update(bytes));
        format!("v1:{}", hex::encode(&context.sign().as_ref()[..FINGERPRINT_BYTES]))
    }
}

/// An unkeyed hash of the files and links under `reach`. Blocks.
pub(crate) fn content_digest(root: &Path, reach: &[PathBuf]) -> Result<Digest, Error> {
    let mut listing = Listing::new();
    for start in reach {
        tree::walk(root, start, &|_| true, &mut listing)?;
    }
    let mut context = digest::Context::new(&SHA256);
    for (path, metadata) in listing.iter().filter(|(_, metadata)| !metadata.is_dir()) {
        let full = root.join(path);
        let (kind, content) = if metadata.is_symlink() {
            ("link", tree::read_link(&full)?.into_os_string().into_encoded_bytes())
        } else {
            let digest = file_digest(&full, metadata.len()).map_err(Error::io("read", &full))?;
            (if tree::is_executable(metadata) { "program" } else { "file" }, digest.as_ref().into())
        };
        let name = path.as_os_str().as_encoded_bytes();
        frame(&[name, kind.as_bytes(), &content], |bytes| context.update(bytes));
    }
    Ok(context.finish())
}

fn file_digest(file: &Path, size: u64) -> std::io::Result<Digest> {
    if !approval::may_be_manifest(file, size) {
        return archive::sha256(file);
    }
    let bytes = fs::read(file)?;
    let stripped = str::from_utf8(&bytes).ok().and_then(approval::without_approvals);
    Ok(digest::digest(&SHA256, stripped.as_ref().map_or(&bytes, |text| text.as_bytes())))
}

fn frame(parts: &[&[u8]], mut update: impl FnMut(&[u8])) {
    for part in parts {
        update(&(part.len() as u64).to_be_bytes());
        update(part);
    }
}
