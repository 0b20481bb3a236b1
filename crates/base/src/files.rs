//! Private directories, compression and blocking work.

use std::{
    fs::DirBuilder,
    io::{self, Read},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::Path,
};

use flate2::{Compression, read::GzEncoder};

/// Creates `dir` and its parents with mode 0700.
pub fn private_dir(dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)
}

/// Creates a temporary directory with mode 0700. It is deleted on drop.
pub fn private_temp_dir() -> io::Result<tempfile::TempDir> {
    tempfile::Builder::new()
        .prefix("nigari-")
        .permissions(PermissionsExt::from_mode(0o700))
        .tempdir()
}

/// `bytes`, gzipped.
pub fn gzip(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut packed = Vec::new();
    GzEncoder::new(bytes, Compression::default()).read_to_end(&mut packed).map(|_| packed)
}

/// Runs file work on a blocking thread.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> std::io::Result<T> + Send + 'static,
) -> std::io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
