//! An on-disk cache of downloads, with a size limit. The least recently used files are evicted.

use std::{
    fs::{self, File, FileTimes},
    io::{self, Read, Seek},
    path::PathBuf,
    sync::OnceLock,
    time::{Duration, SystemTime},
};

use nigari_base::{
    digest::sha256, errors::error_chain, files::blocking, http::http_client,
    shares::KeyedSemaphores,
};
use nigari_protocol::MAX_DOWNLOAD_BYTES;
use reqwest::{Client, StatusCode};
use ring::digest::{Context, SHA256};
use tokio::io::AsyncWriteExt;
use url::Url;

const DOCUMENT_ENDING: &str = ".v2";
const MAX_DOCUMENT_BYTES: u64 = 16 << 20;
const DOCUMENT_LIMIT: Duration = Duration::from_secs(30);
/// The engine waits ten seconds for a registry, so fall back to a stale copy well before that.
const REFRESH_LIMIT: Duration = Duration::from_secs(3);
const ARCHIVE_LIMIT: Duration = Duration::from_mins(10);
const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// Added to each file's size, so that many small files count against the budget too.
const BLOCK_BYTES: u64 = 4096;

pub(super) struct Store {
    dir: PathBuf,
    budget: u64,
    /// Whether an administrator has named a server without TLS.
    allows_http: bool,
    client: OnceLock<Client>,
    locks: KeyedSemaphores,
}

pub(super) struct Document {
    pub bytes: Vec<u8>,
    /// Whether it is an old copy, because its server gave no answer.
    pub is_stale: bool,
}

enum FetchError {
    Absent,
    Other(String),
}

impl Store {
    pub fn new(dir: PathBuf, budget: u64, allows_http: bool) -> Self {
        Self { dir, budget, allows_http, client: OnceLock::new(), locks: KeyedSemaphores::new(1) }
    }

    /// The stored copy of the document with this URL or key, however old.
    pub fn known(&self, key: &str) -> Option<Vec<u8>> {
        read(self.open(&name_of(key))?).ok()
    }

    pub fn forget(&self, url: &Url) {
        let _ = fs::remove_file(self.dir.join(name_of(url.as_str())));
    }

    pub fn has_archive(&self, sum: &str) -> bool {
        is_sum(sum) && self.dir.join(sum.to_ascii_lowercase()).exists()
    }

    pub async fn document(&self, url: &Url, fresh_for: Duration) -> Result<Document, String> {
        self.document_under(url.as_str(), url, fresh_for).await
    }

    /// For a document whose URL changes while its content does not.
    pub async fn document_under(
        &self,
        key: &str,
        url: &Url,
        fresh_for: Duration,
    ) -> Result<Document, String> {
        let name = name_of(key);
        let is_fresh = |file: &File| {
            let age =
                file.metadata().and_then(|it| it.modified()).ok().and_then(|at| at.elapsed().ok());
            age.is_some_and(|age| age < fresh_for)
        };
        let stored = self.open(&name);
        let lock = self.locks.of(&name);
        // With a stale copy to fall back on, do not queue behind a server that may be down.
        let _guard = if stored.is_none() { Some(lock.acquire().await) } else { None };
        let (file, is_stale) = match stored.or_else(|| self.open(&name)) {
            Some(file) if is_fresh(&file) => (file, false),
            old => {
                let limit = if old.is_some() { REFRESH_LIMIT } else { DOCUMENT_LIMIT };
                match (self.download(url, &name, None, limit).await, old) {
                    (Ok(file), _) => (file, false),
                    (Err(FetchError::Other(_)), Some(old)) => (old, true),
                    (Err(error), _) => return Err(error.describe(url)),
                }
            }
        };
        Ok(Document { bytes: read(file).map_err(|error| error.to_string())?, is_stale })
    }

    /// The file with this SHA-256, which is downloaded once however many ask for it.
    pub async fn archive(&self, url: &Url, sum: &str) -> Result<File, String> {
        if !is_sum(sum) {
            return Err("its checksum is no SHA-256".to_owned());
        }
        let name = sum.to_ascii_lowercase();
        let lock = self.locks.of(&name);
        let _guard = lock.acquire().await;
        match self.open(&name) {
            Some(file) => Ok(file),
            None => self
                .download(url, &name, Some(&name), ARCHIVE_LIMIT)
                .await
                .map_err(|it| it.describe(url)),
        }
    }

    fn open(&self, name: &str) -> Option<File> {
        let file = File::open(self.dir.join(name)).ok()?;
        let _ = file.set_times(FileTimes::new().set_accessed(SystemTime::now()));
        Some(file)
    }

    /// Sends no credentials, so nothing private can enter the shared cache.
    async fn download(
        &self,
        url: &Url,
        name: &str,
        sum: Option<&str>,
        limit: Duration,
    ) -> Result<File, FetchError> {
        let client = match self.client.get() {
            Some(client) => client,
            None => {
                let client =
                    http_client(|it| it.https_only(!self.allows_http).read_timeout(READ_TIMEOUT))?;
                self.client.get_or_init(|| client)
            }
        };
        let mut response =
            client.get(url.clone()).timeout(limit).send().await?.error_for_status()?;
        fs::create_dir_all(&self.dir)?;
        let draft = tempfile::NamedTempFile::new_in(&self.dir)?;
        let (mut file, mut hash) =
            (tokio::fs::File::from_std(draft.reopen()?), Context::new(&SHA256));
        let (most, mut size) = (sum.map_or(MAX_DOCUMENT_BYTES, |_| MAX_DOWNLOAD_BYTES), 0);
        while let Some(piece) = response.chunk().await? {
            size += piece.len() as u64;
            if size > most {
                return Err(FetchError::Other(format!("it is past {} MiB", most >> 20)));
            }
            hash.update(&piece);
            file.write_all(&piece).await?;
        }
        file.flush().await?;
        let found = hex::encode(hash.finish());
        if let Some(sum) = sum.filter(|sum| *sum != found) {
            return Err(FetchError::Other(format!(
                "its SHA-256 is {found}, but {sum} was published"
            )));
        }
        let mut file = draft.persist(self.dir.join(name)).map_err(|it| it.error)?;
        file.rewind()?;
        let (dir, budget) = (self.dir.clone(), self.budget);
        blocking(move || trim(dir, budget)).await?;
        Ok(file)
    }
}

/// Evicts files until the rest fit `budget`. A reader that has one open is not affected.
fn trim(dir: PathBuf, budget: u64) -> io::Result<()> {
    let described = |entry: fs::DirEntry| {
        let found = entry.metadata().ok()?;
        let is_in_progress = !is_sum(entry.file_name().to_str()?.trim_end_matches(DOCUMENT_ENDING))
            && found.modified().ok()?.elapsed().ok()? < ARCHIVE_LIMIT;
        (!is_in_progress).then_some((
            found.accessed().ok()?,
            found.len() + BLOCK_BYTES,
            entry.path(),
        ))
    };
    let mut files = Vec::from_iter(fs::read_dir(dir)?.flatten().filter_map(described));
    files.sort();
    let mut total = 0;
    for (_, size, path) in files.into_iter().rev() {
        if total + size <= budget {
            total += size;
        } else {
            // Another download may be trimming too.
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}

/// A document's file name. Archives have no suffix, so the two cannot collide.
fn name_of(key: &str) -> String {
    format!("{}{DOCUMENT_ENDING}", sha256(key.as_bytes()))
}

fn is_sum(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}

fn read(mut file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).map(|_| bytes)
}

impl FetchError {
    /// Names only the host and path: the rest of a URL may hold a password or a signature.
    fn describe(self, url: &Url) -> String {
        let place = format!("{}{}", url.host_str().unwrap_or_default(), url.path());
        match self {
            Self::Absent => format!("{place} does not exist"),
            Self::Other(why) => format!("failed to download {place}: {why}"),
        }
    }
}

impl From<reqwest::Error> for FetchError {
    fn from(error: reqwest::Error) -> Self {
        match error.status() {
            Some(StatusCode::NOT_FOUND) => Self::Absent,
            _ => Self::Other(error_chain(&error.without_url())),
        }
    }
}

impl From<io::Error> for FetchError {
    fn from(error: io::Error) -> Self {
        Self::Other(error.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_files_that_were_used_last_stay_within_the_budget() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::new(dir.path().to_owned(), 0, false);
        let names = ["a", "b", "c"].map(|digit| digit.repeat(64));
        for (age, name) in names.iter().enumerate() {
            let file = File::create(dir.path().join(name)).unwrap();
            file.set_times(
                FileTimes::new()
                    .set_accessed(SystemTime::UNIX_EPOCH + Duration::from_secs(age as u64)),
            )
            .unwrap();
        }
        store.open(&names[0]).unwrap();
        trim(dir.path().to_owned(), 2 * BLOCK_BYTES).unwrap();
        assert_eq!(names.map(|name| store.has_archive(&name)), [true, false, true]);
    }
}
