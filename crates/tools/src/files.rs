//! Private files, file locks and log tails.

use std::{
    fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError},
    io::{self, Read, Seek, SeekFrom, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    path::Path,
    time::Duration,
};

use crate::Error;

/// `flock` has no timeout, so it is polled at this interval.
const LOCK_POLL: Duration = Duration::from_millis(25);
const TAIL_BYTES: u64 = 4096;
const TAIL_LINES: usize = 15;

/// Creates `dir` if need be, and closes it to other users.
pub(crate) fn restrict_dir(dir: &Path) -> Result<(), Error> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(Error::io("create", dir))?;
    fs::set_permissions(dir, Permissions::from_mode(0o700)).map_err(Error::io("restrict", dir))
}

/// Removes `dir` and all in it, if it exists.
pub(crate) fn remove_dir(dir: &Path) -> Result<(), Error> {
    match fs::remove_dir_all(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result.map_err(Error::io("remove", dir)),
    }
}

/// Creates or empties a file that only its owner can read.
pub(crate) fn create_private(path: &Path) -> Result<File, Error> {
    let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path);
    file.map_err(Error::io("create", path))
}

/// Atomically replaces a file that only its owner can read.
pub(crate) fn write_private(path: &Path, contents: &str) -> Result<(), Error> {
    let draft = path.with_added_extension("new");
    let mut file = create_private(&draft)?;
    file.write_all(contents.as_bytes())
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::rename(&draft, path))
        .map_err(Error::io("write", path))
}

/// Takes an exclusive lock, or returns `None` if another holds it. The lock lasts until every
/// copy of the file is closed, so a child that inherits one keeps it.
pub(crate) fn try_lock(path: &Path) -> Result<Option<File>, Error> {
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true).truncate(false).mode(0o600);
    let file = options.open(path).map_err(Error::io("open", path))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(Error::io("lock", path)(error)),
    }
}

/// Like [`try_lock`], but says that it is waiting for `holder` and does so for up to `limit`.
pub(crate) async fn lock(
    path: &Path,
    holder: &'static str,
    limit: Duration,
    progress: crate::Progress<'_>,
) -> Result<File, Error> {
    if let Some(file) = try_lock(path)? {
        return Ok(file);
    }
    progress(&format!("Waiting for {holder}"));
    let released = async {
        loop {
            tokio::time::sleep(LOCK_POLL).await;
            if let Some(file) = try_lock(path)? {
                return Ok(file);
            }
        }
    };
    let timeout = |_| Error::Timeout { what: holder, limit, see: path.to_owned() };
    tokio::time::timeout(limit, released).await.map_err(timeout)?
}

/// The last lines of a log, for an error message. An unreadable log gives a line that says so.
pub fn log_tail(path: &Path) -> String {
    let read = || -> io::Result<Vec<u8>> {
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
        let mut bytes = Vec::new();
        file.take(TAIL_BYTES).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    match read() {
        Ok(bytes) => {
            let text = String::from_utf8_lossy(&bytes);
            let lines: Vec<_> = text.lines().collect();
            lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n")
        }
        Err(error) => format!("(the log cannot be read: {error})"),
    }
}
