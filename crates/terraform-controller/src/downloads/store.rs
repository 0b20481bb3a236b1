//! An on-disk cache of downloads, with a size limit. `eviction` chooses what goes.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, File, FileTimes},
    io::{self, Read, Seek},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use nigari_base::{
    digest::sha256,
    egress::{Egress, Route},
    errors::error_chain,
    files::blocking,
    shares::{FairSemaphore, KeyedSemaphores},
};
use nigari_protocol::MAX_DOWNLOAD_BYTES;
use parking_lot::Mutex;
use reqwest::{Client, Response, StatusCode, header::LOCATION};
use ring::digest::{Context, SHA256};
use tokio::io::AsyncWriteExt;
use url::{Position, Url};

use super::eviction::Users;

const MAX_REDIRECTS: usize = 10;
const DOCUMENT_ENDING: &str = ".v2";
const MAX_DOCUMENT_BYTES: u64 = 16 << 20;
const DOCUMENT_LIMIT: Duration = Duration::from_secs(30);
/// The engine waits ten seconds for a registry, so fall back to a stale copy well before that.
const REFRESH_LIMIT: Duration = Duration::from_secs(3);
const ARCHIVE_LIMIT: Duration = Duration::from_mins(10);
const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// Added to each file's size, so that many small files count against the budget too.
const BLOCK_BYTES: u64 = 4096;

pub(super) struct Cache {
    dir: PathBuf,
    budget: u64,
    /// Whether an administrator has named a server without TLS.
    allows_http: bool,
    egress: Egress,
    clients: Mutex<HashMap<Route, Client>>,
    locks: KeyedSemaphores,
    /// Turns to download an archive, each of which may take a GiB of disk.
    turns: FairSemaphore,
    users: Arc<Mutex<Users>>,
}

/// The cache, as one namespace uses it.
pub(super) struct Store<'a> {
    pub cache: &'a Cache,
    pub namespace: &'a str,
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

impl Cache {
    pub fn new(dir: PathBuf, budget: u64, allows_http: bool, egress: Egress) -> Self {
        let (locks, turns) = (KeyedSemaphores::new(1), FairSemaphore::new(4, 8));
        let (clients, users) = Default::default();
        Self { dir, budget, allows_http, egress, clients, locks, turns, users }
    }

    pub fn usage(&self) -> BTreeMap<String, u64> {
        self.users.lock().usage()
    }

    /// Follows redirects, and holds each to the egress rule.
    async fn get(&self, mut url: Url, limit: Duration) -> Result<Response, FetchError> {
        for _ in 0..=MAX_REDIRECTS {
            let route = self.egress.route(&url).await;
            let route = route.map_err(|refusal| FetchError::Other(refusal.to_string()))?;
            let response = self.client(route)?.get(url.clone()).timeout(limit).send().await?;
            let next =
                response.headers().get(LOCATION).and_then(|it| url.join(it.to_str().ok()?).ok());
            match next.filter(|_| response.status().is_redirection()) {
                Some(next) => url = next,
                None => return Ok(response.error_for_status()?),
            }
        }
        Err(FetchError::Other("it redirects without end".to_owned()))
    }

    fn client(&self, route: Route) -> reqwest::Result<Client> {
        if let Some(client) = self.clients.lock().get(&route) {
            return Ok(client.clone());
        }
        let client = self
            .egress
            .client(route, |it| it.https_only(!self.allows_http).read_timeout(READ_TIMEOUT))?;
        Ok(self.clients.lock().entry(route).or_insert(client).clone())
    }
}

impl Store<'_> {
    /// The stored copy of the document with this URL or key, however old.
    pub fn known(&self, key: &str) -> Option<Vec<u8>> {
        read(self.open(&name_of(key))?).ok()
    }

    pub fn forget(&self, url: &Url) {
        let _ = fs::remove_file(self.cache.dir.join(name_of(url.as_str())));
    }

    pub fn has_archive(&self, sum: &str) -> bool {
        is_sum(sum) && self.cache.dir.join(sum.to_ascii_lowercase()).exists()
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
        let lock = self.cache.locks.of(&name);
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
        if let Some(file) = self.open(&name) {
            return Ok(file);
        }
        // Before the lock, which another namespace may be waiting for.
        let _turn = self.cache.turns.acquire(self.namespace).await;
        // With the place, so that a slow server that offers the same file holds up no other.
        let lock = self.cache.locks.of(&format!("{name} {}", &url[..Position::AfterPath]));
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
        let file = File::open(self.cache.dir.join(name)).ok()?;
        let _ = file.set_times(FileTimes::new().set_accessed(SystemTime::now()));
        let bytes = file.metadata().ok()?.len() + BLOCK_BYTES;
        self.cache.users.lock().note(name, bytes, self.namespace);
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
        let mut response = self.cache.get(url.clone(), limit).await?;
        fs::create_dir_all(&self.cache.dir)?;
        let draft = tempfile::NamedTempFile::new_in(&self.cache.dir)?;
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
        let mut file = draft.persist(self.cache.dir.join(name)).map_err(|it| it.error)?;
        file.rewind()?;
        let (dir, users, budget) =
            (self.cache.dir.clone(), self.cache.users.clone(), self.cache.budget);
        users.lock().note(name, size + BLOCK_BYTES, self.namespace);
        blocking(move || trim(&dir, &mut users.lock(), budget)).await?;
        Ok(file)
    }
}

/// Evicts files until the rest fit `budget`. A reader that has one open is not affected.
fn trim(dir: &Path, users: &mut Users, budget: u64) -> io::Result<()> {
    let described = |entry: fs::DirEntry| {
        let found = entry.metadata().ok()?;
        let is_in_progress = !is_sum(entry.file_name().to_str()?.trim_end_matches(DOCUMENT_ENDING))
            && found.modified().ok()?.elapsed().ok()? < ARCHIVE_LIMIT;
        let name = entry.file_name().into_string().ok()?;
        (!is_in_progress).then_some((found.accessed().ok()?, (name, found.len() + BLOCK_BYTES)))
    };
    let mut files = Vec::from_iter(fs::read_dir(dir)?.flatten().filter_map(described));
    files.sort();
    for name in users.evict(&Vec::from_iter(files.into_iter().map(|it| it.1)), budget) {
        // `Store::forget` may have removed it just now.
        let _ = fs::remove_file(dir.join(name));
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
