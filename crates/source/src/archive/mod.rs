//! Reads and writes gzipped tar archives. Every function here blocks.

mod pack;
#[cfg(test)]
mod tests;
mod unpack;

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

pub(crate) use pack::{Writer, list};
pub use pack::{pack, preserve};
use ring::digest::{Context, Digest, SHA256};
pub(crate) use unpack::extract;
pub use unpack::{read_entry, restore, unpack};

use crate::Error;

/// The most that is downloaded or fetched for one revision.
pub const MAX_ARCHIVE_BYTES: u64 = 512 << 20;

pub(crate) const ARCHIVE_TOO_LARGE: Error =
    Error::TooLarge { limit: MAX_ARCHIVE_BYTES, unit: "compressed bytes" };

const BUFFER_BYTES: usize = 64 << 10;

/// How much one archive may unpack to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The sum of all file sizes.
    pub max_unpacked_bytes: u64,
    /// The number of files, directories and links.
    pub max_entries: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_unpacked_bytes: 1 << 30, max_entries: 200_000 }
    }
}

/// Counts entries against [`Limits`].
#[derive(Clone)]
pub(crate) struct Tally {
    limits: Limits,
    bytes: u64,
    entries: u64,
}

impl Tally {
    pub fn new(limits: &Limits) -> Self {
        Self { limits: limits.clone(), bytes: 0, entries: 0 }
    }

    /// Counts one entry of this size, before it is written.
    pub fn add(&mut self, bytes: u64) -> Result<(), Error> {
        self.entries += 1;
        self.grow(bytes)
    }

    /// Counts further bytes of an entry.
    pub fn grow(&mut self, bytes: u64) -> Result<(), Error> {
        self.bytes = self.bytes.saturating_add(bytes);
        if self.entries > self.limits.max_entries {
            return Err(Error::TooLarge { limit: self.limits.max_entries, unit: "entries" });
        }
        let limit = self.limits.max_unpacked_bytes;
        if self.bytes > limit {
            return Err(Error::TooLarge { limit, unit: "unpacked bytes" });
        }
        Ok(())
    }
}

/// The SHA-256 of a file, in hex.
pub fn sha256_file(path: &Path) -> io::Result<String> {
    sha256(path).map(hex::encode)
}

pub(crate) fn sha256(path: &Path) -> io::Result<Digest> {
    let mut file = File::open(path)?;
    let mut context = Context::new(&SHA256);
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(context.finish()),
            count => context.update(&buffer[..count]),
        }
    }
}
