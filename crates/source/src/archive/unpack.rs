//! Unpacks untrusted archives.

use std::{
    cell::Cell,
    fs::{self, File, OpenOptions, Permissions},
    io::{self, Read, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink},
    path::{Component, Path, PathBuf},
};

use flate2::read::MultiGzDecoder;
use tar::EntryType;

use super::{BUFFER_BYTES, Limits, Tally};
use crate::{Error, tree};

/// The limit on the headers between two entries' contents. `tar` reads long names into memory.
const MAX_HEADER_BYTES: u64 = 256 << 10;
/// The limit on header bytes per entry, averaged over `max_entries`.
const MEAN_HEADER_BYTES: u64 = 8 << 10;
/// Leave room below the usual `PATH_MAX` of 4096 for the directory that is unpacked into.
const MAX_PATH_BYTES: usize = 3072;
const MAX_NAME_BYTES: usize = 255;

/// Unpacks `archive` into the directory `into`, replacing files that are already there.
///
/// Nothing is ever written outside `into` or through a link, and a link that would leave `into`
/// is made one that cannot be followed. Of a file's mode only the executable bit is kept. After an
/// error the directory holds part of the archive and must be discarded.
pub fn unpack(archive: &Path, into: &Path, limits: &Limits) -> Result<(), Error> {
    let already_leaving = tree::leaving_links(into)?;
    extract(archive, into, limits, false)?;
    // Check links last: a later entry can redirect an earlier link.
    let leaving = tree::leaving_links(into)?;
    leaving.difference(&already_leaving).try_for_each(|(link, _)| tree::withhold(into, link))
}

/// Like [`unpack`], but keeps the permissions and links that [`super::preserve`] stored.
pub fn restore(archive: &Path, into: &Path, limits: &Limits) -> Result<(), Error> {
    extract(archive, into, limits, true)
}

/// The file `name`, of at most `limit` bytes, from an archive that unpacks within `limits`.
/// Nothing is written, and no link is followed.
pub fn read_entry(
    archive: &[u8],
    name: &Path,
    limit: u64,
    limits: &Limits,
) -> Result<Vec<u8>, Error> {
    let mut found = None;
    each_entry(archive, limits, |entry| {
        if entry.header().entry_type().is_file() && entry.path().is_ok_and(|path| path == name) {
            if entry.size() > limit {
                return Err(Error::TooLarge { limit, unit: "bytes in one file" });
            }
            entry.read_to_end(found.insert(Vec::new())).map_err(Error::CorruptArchive)?;
        }
        Ok(found.is_none())
    })?;
    found.ok_or_else(|| Error::io("find", name)(io::ErrorKind::NotFound.into()))
}

/// Unpacks without checking where symlinks lead.
pub(crate) fn extract(
    archive: &Path,
    into: &Path,
    limits: &Limits,
    keeps_modes: bool,
) -> Result<(), Error> {
    let file = File::open(archive).map_err(Error::io("open", archive))?;
    fs::create_dir_all(into).map_err(Error::io("create", into))?;
    let mut destination = Destination { root: into, tally: Tally::new(limits), keeps_modes };
    each_entry(file, limits, |entry| destination.add(entry).map(|()| true))
}

/// Calls `visit` for each entry, until it returns false.
fn each_entry<R: Read>(
    file: R,
    limits: &Limits,
    mut visit: impl FnMut(&mut tar::Entry<'_, Metered<'_, MultiGzDecoder<R>>>) -> Result<bool, Error>,
) -> Result<(), Error> {
    let headers = limits.max_entries.saturating_mul(MEAN_HEADER_BYTES);
    let total = limits.max_unpacked_bytes.saturating_add(headers).saturating_add(MAX_HEADER_BYTES);
    let allowance = Cell::new(MAX_HEADER_BYTES);
    let stream = Metered { inner: MultiGzDecoder::new(file), allowance: &allowance, total };
    let mut tar = tar::Archive::new(stream);
    for entry in tar.entries().map_err(Error::CorruptArchive)? {
        let mut entry = entry.map_err(Error::CorruptArchive)?;
        allowance.set(entry.size().saturating_add(MAX_HEADER_BYTES));
        if !visit(&mut entry)? {
            return Ok(());
        }
        // Unread content would count as the next header.
        io::copy(&mut entry, &mut io::sink()).map_err(Error::CorruptArchive)?;
        allowance.set(MAX_HEADER_BYTES);
    }
    // The gzip checksum comes after tar's end marker.
    allowance.set(total);
    io::copy(&mut tar.into_inner(), &mut io::sink()).map_err(Error::CorruptArchive)?;
    Ok(())
}

/// A reader that fails once the current allowance or the total is used up.
struct Metered<'a, R> {
    inner: R,
    allowance: &'a Cell<u64>,
    total: u64,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        let spend = |left: u64| {
            left.checked_sub(count as u64)
                .ok_or_else(|| io::Error::other("its headers or padding are implausibly large"))
        };
        self.allowance.set(spend(self.allowance.get())?);
        self.total = spend(self.total)?;
        Ok(count)
    }
}

struct Destination<'a> {
    root: &'a Path,
    tally: Tally,
    keeps_modes: bool,
}

impl Destination<'_> {
    fn add(&mut self, entry: &mut tar::Entry<'_, impl Read>) -> Result<(), Error> {
        let kind = entry.header().entry_type();
        if kind == EntryType::XGlobalHeader {
            return self.tally.add(0);
        }
        let name = entry.path().map_err(Error::CorruptArchive)?.into_owned();
        let path = confined(&name).map_err(|problem| refuse(&name, problem))?;
        if path.as_os_str().is_empty() && !kind.is_dir() {
            return Err(refuse(&name, "has no name"));
        }
        self.make_parents(&path)?;
        let full = self.root.join(&path);
        let mode = entry.header().mode().unwrap_or(0o644) & 0o777;
        match kind {
            EntryType::Directory => {
                self.tally.add(0)?;
                if !tree::inspect(&full)?.is_some_and(|found| found.is_dir()) {
                    remove(&full)?;
                    fs::create_dir(&full).map_err(Error::io("create", &full))?;
                }
                // Keep it writable for later entries.
                self.keep_mode(&full, mode | 0o700)
            }
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                self.write(&full, mode & 0o100 != 0, entry.size(), entry)?;
                self.keep_mode(&full, mode)
            }
            EntryType::Symlink => {
                let target = link_target(entry, &path)?;
                self.tally.add(0)?;
                remove(&full)?;
                symlink(target, &full).map_err(Error::io("create", &full))
            }
            EntryType::Link => {
                self.copy(&link_target(entry, &path)?, &path)?;
                self.keep_mode(&full, mode)
            }
            _ => Err(refuse(&path, "is a device, a pipe or another special file")),
        }
    }

    fn keep_mode(&self, full: &Path, mode: u32) -> Result<(), Error> {
        if !self.keeps_modes {
            return Ok(());
        }
        fs::set_permissions(full, Permissions::from_mode(mode))
            .map_err(Error::io("set the mode of", full))
    }

    fn make_parents(&mut self, path: &Path) -> Result<(), Error> {
        let mut directory = self.root.to_owned();
        for name in path.parent().into_iter().flatten() {
            directory.push(name);
            match tree::inspect(&directory)? {
                Some(found) if found.is_dir() => continue,
                Some(found) if found.is_symlink() => {
                    return Err(refuse(path, "would be written through a link"));
                }
                _ => {}
            }
            self.tally.add(0)?;
            remove(&directory)?;
            fs::create_dir(&directory).map_err(Error::io("create", &directory))?;
        }
        Ok(())
    }

    /// Makes a hard link a copy, so that it counts in full against the limits.
    fn copy(&mut self, target: &Path, path: &Path) -> Result<(), Error> {
        let resolved = tree::resolve(self.root, target)?;
        let Some(original) = resolved.target.map(|real| self.root.join(real)) else {
            return Err(refuse(path, "is a hard link that leaves the source"));
        };
        let Some(metadata) = tree::inspect(&original)?.filter(fs::Metadata::is_file) else {
            return Err(refuse(path, "is a hard link to something other than an earlier file"));
        };
        let mut content = File::open(&original).map_err(Error::io("open", &original))?;
        let full = self.root.join(path);
        self.write(&full, tree::is_executable(&metadata), metadata.len(), &mut content)
    }

    fn write(
        &mut self,
        full: &Path,
        executable: bool,
        size: u64,
        content: &mut impl Read,
    ) -> Result<(), Error> {
        self.tally.add(size)?;
        remove(full)?;
        let mut file = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(if executable { 0o755 } else { 0o644 })
            .open(full)
            .map_err(Error::io("create", full))?;
        // Not `io::copy`, which cannot tell a corrupt archive from a full disk.
        let mut buffer = vec![0; size.min(BUFFER_BYTES as u64) as usize];
        let mut left = size;
        while left > 0 {
            let chunk = &mut buffer[..left.min(BUFFER_BYTES as u64) as usize];
            content.read_exact(chunk).map_err(Error::CorruptArchive)?;
            file.write_all(chunk).map_err(Error::io("write", full))?;
            left -= chunk.len() as u64;
        }
        Ok(())
    }
}

fn confined(name: &Path) -> Result<PathBuf, &'static str> {
    if !fits_file_system(name) {
        return Err("has a name that no file system accepts");
    }
    name.components()
        .filter(|component| *component != Component::CurDir)
        .map(|component| match component {
            Component::Normal(part) => Ok(part),
            _ => Err("has a path that leaves the source"),
        })
        .collect()
}

fn fits_file_system(path: &Path) -> bool {
    let bytes = path.as_os_str().as_encoded_bytes();
    bytes.len() <= MAX_PATH_BYTES
        && !bytes.contains(&0)
        && path.iter().all(|name| name.len() <= MAX_NAME_BYTES)
}

fn link_target(entry: &tar::Entry<'_, impl Read>, path: &Path) -> Result<PathBuf, Error> {
    let target = entry.link_name().map_err(Error::CorruptArchive)?;
    target
        .filter(|target| !target.as_os_str().is_empty() && fits_file_system(target))
        .map(|target| target.into_owned())
        .ok_or_else(|| refuse(path, "is a link without a usable target"))
}

fn remove(full: &Path) -> Result<(), Error> {
    match tree::inspect(full)? {
        None => Ok(()),
        Some(found) if found.is_dir() => fs::remove_dir_all(full),
        Some(_) => fs::remove_file(full),
    }
    .map_err(Error::io("replace", full))
}

fn refuse(path: &Path, problem: &'static str) -> Error {
    // The name ends up in a status condition.
    const MAX_SHOWN_CHARS: usize = 300;
    let shown: String = path.to_string_lossy().chars().take(MAX_SHOWN_CHARS).collect();
    Error::UnsafeEntry { path: shown.into(), problem }
}
