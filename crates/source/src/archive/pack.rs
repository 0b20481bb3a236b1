//! Writes archives whose bytes depend only on names, contents and modes.

use std::{
    collections::HashMap,
    fs::{File, Metadata},
    io::{self, BufWriter, Read, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use flate2::{Compression, write::GzEncoder};
use tar::{EntryType, Header};

use super::{Limits, Tally, sha256};
use crate::{
    Error,
    tree::{self, Listing},
};

/// Archives `paths`, which are relative to `root`, into the file `into`.
///
/// Directories are taken recursively, the empty path is the whole root, and missing paths are
/// skipped. Links are stored as links. Equal files always give equal bytes.
pub fn pack(root: &Path, paths: &[PathBuf], into: &Path) -> Result<(), Error> {
    let mut writer = Writer::create(into)?;
    writer.add_all(root, &list(root, paths)?)?;
    writer.finish()
}

/// Archives exactly `entries` for [`super::restore`], in their order and with their permissions.
///
/// A file that equals an earlier one is stored as a reference to it. Fails if restoring the
/// archive would pass `limits`.
pub fn preserve(
    root: &Path,
    entries: &[PathBuf],
    into: &Path,
    limits: &Limits,
) -> Result<(), Error> {
    let (mut writer, mut tally) = (Writer::create(into)?, Tally::new(limits));
    let mut stored: HashMap<Vec<u8>, &PathBuf> = HashMap::new();
    for path in entries {
        let full = root.join(path);
        let Some(metadata) = tree::inspect(&full)? else { continue };
        let mode = metadata.permissions().mode() & 0o777;
        let size = if metadata.is_file() { metadata.len() } else { 0 };
        tally.add(size)?;
        if size > 0 {
            let digest = sha256(&full).map_err(Error::io("read", &full))?;
            let first = *stored.entry(digest.as_ref().to_vec()).or_insert(path);
            if first != path {
                writer.link(header(EntryType::Link, mode, 0), path, first)?;
                continue;
            }
        }
        writer.add(root, path, &metadata, mode)?;
    }
    writer.finish()
}

/// Lists everything at or below `paths`, and the symlinks that lead to them.
pub(crate) fn list(root: &Path, paths: &[PathBuf]) -> Result<Listing, Error> {
    let mut listing = Listing::new();
    for path in paths {
        for start in without_linked_parents(root, path)? {
            tree::walk(root, &start, &|_| true, &mut listing)?;
        }
    }
    listing.remove(Path::new(""));
    Ok(listing)
}

/// The real location of `path`, and the links that lead to its directory.
fn without_linked_parents(root: &Path, path: &Path) -> Result<Vec<PathBuf>, Error> {
    let (directory, name) = match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => (parent, Some(name)),
        _ => (path, None),
    };
    let tree::Resolved { target, mut links } = tree::resolve(root, directory)?;
    let mut real = target.ok_or_else(|| Error::BadPath {
        path: path.display().to_string(),
        problem: "leaves the directory that is being archived",
    })?;
    real.extend(name);
    links.push(real);
    Ok(links)
}

/// An archive under construction.
pub(crate) struct Writer {
    builder: tar::Builder<GzEncoder<BufWriter<File>>>,
    path: PathBuf,
}

impl Writer {
    pub fn create(path: &Path) -> Result<Self, Error> {
        let file = File::create(path).map_err(Error::io("create", path))?;
        let encoder = GzEncoder::new(BufWriter::new(file), Compression::default());
        Ok(Self { builder: tar::Builder::new(encoder), path: path.to_owned() })
    }

    /// Of each mode, only the executable bit is kept.
    pub fn add_all(&mut self, root: &Path, listing: &Listing) -> Result<(), Error> {
        listing.iter().try_for_each(|(path, metadata)| {
            let needs_exec_bit = metadata.is_dir() || tree::is_executable(metadata);
            self.add(root, path, metadata, if needs_exec_bit { 0o755 } else { 0o644 })
        })
    }

    fn add(
        &mut self,
        root: &Path,
        path: &Path,
        metadata: &Metadata,
        mode: u32,
    ) -> Result<(), Error> {
        let full = root.join(path);
        if metadata.is_dir() {
            self.content(header(EntryType::Directory, mode, 0), path, 0, io::empty())
        } else if metadata.is_symlink() {
            self.link(header(EntryType::Symlink, 0o777, 0), path, &tree::read_link(&full)?)
        } else {
            let (size, file) =
                (metadata.len(), File::open(&full).map_err(Error::io("open", &full))?);
            self.content(header(EntryType::Regular, mode, size), path, size, file)
        }
    }

    fn link(&mut self, mut header: Header, path: &Path, target: &Path) -> Result<(), Error> {
        // `append_link` normalises targets that fit in the header, so use it only for longer ones.
        match header.set_link_name_literal(target.as_os_str().as_encoded_bytes()) {
            Ok(()) => self.builder.append_data(&mut header, path, io::empty()),
            Err(_) => self.builder.append_link(&mut header, path, target),
        }
        .map_err(Error::io("archive", path))
    }

    /// Takes exactly `size` bytes from `content`.
    fn content(
        &mut self,
        mut header: Header,
        path: &Path,
        size: u64,
        content: impl Read,
    ) -> Result<(), Error> {
        let mut content = content.take(size);
        self.builder
            .append_data(&mut header, path, &mut content)
            .map_err(Error::io("archive", path))?;
        match content.limit() {
            0 => Ok(()),
            _ => Err(Error::io("archive", path)(io::ErrorKind::UnexpectedEof.into())),
        }
    }

    pub fn finish(self) -> Result<(), Error> {
        let file = self.builder.into_inner().and_then(GzEncoder::finish);
        file.and_then(|mut file| file.flush()).map_err(Error::io("write", &self.path))
    }
}

fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}
