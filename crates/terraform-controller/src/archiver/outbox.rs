//! Changes that wait for the archive, on disk and in order.
//!
//! Each is a file with its path on the first line, and then its content. No content deletes it.

use std::{
    collections::{BTreeMap, HashSet},
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Write},
    path::PathBuf,
};

use jiff::Timestamp;
use nigari_base::files::private_dir;
use parking_lot::Mutex;
use tokio::sync::Notify;

const BATCH_FILES: usize = 16;
const BATCH_BYTES: u64 = 16 << 20;
/// Added to each file's size, so that many small files count too.
const BLOCK_BYTES: u64 = 4096;

pub(super) struct Outbox {
    pub dir: PathBuf,
    waiting: Mutex<Waiting>,
    removed: Notify,
}

#[derive(Default)]
struct Waiting {
    /// Each file's size, by the number that is its name.
    files: BTreeMap<i128, u64>,
    bytes: u64,
}

pub(super) struct Change {
    pub number: i128,
    pub path: String,
    pub content: Vec<u8>,
}

impl Outbox {
    /// Takes over what an earlier manager has left in `dir`.
    pub fn open(dir: PathBuf) -> io::Result<Self> {
        private_dir(&dir)?;
        let mut waiting = Waiting::default();
        for entry in fs::read_dir(&dir)? {
            let entry = entry?;
            match entry.file_name().to_string_lossy().parse() {
                Ok(number) => {
                    _ = waiting.files.insert(number, entry.metadata()?.len() + BLOCK_BYTES)
                }
                // A draft.
                Err(_) => fs::remove_file(entry.path())?,
            }
        }
        waiting.bytes = waiting.files.values().sum();
        Ok(Self { dir, waiting: Mutex::new(waiting), removed: Notify::new() })
    }

    pub fn count(&self) -> usize {
        self.waiting.lock().files.len()
    }

    /// Waits until the changes that are in it now have gone. Later ones do not prolong that.
    pub async fn until_drained(&self) {
        let Some(newest) = self.waiting.lock().files.keys().next_back().copied() else { return };
        loop {
            let removed = self.removed.notified();
            if self.waiting.lock().files.range(..=newest).next().is_none() {
                return;
            }
            removed.await;
        }
    }

    /// Refuses a change that would take the whole past `limit`. Blocks.
    pub fn push(&self, path: &str, content: &[u8], limit: u64) -> io::Result<()> {
        let bytes = content.len() as u64 + BLOCK_BYTES;
        if self.waiting.lock().bytes + bytes > limit {
            return Err(io::Error::other(format!("{} MiB wait for it already", limit >> 20)));
        }
        let mut draft = tempfile::NamedTempFile::new_in(&self.dir)?;
        draft.write_all(format!("{path}\n").as_bytes())?;
        draft.write_all(content)?;
        let mut waiting = self.waiting.lock();
        let after = waiting.files.last_key_value().map_or(0, |(number, _)| number + 1);
        let number = after.max(Timestamp::now().as_nanosecond());
        draft.persist(self.dir.join(number.to_string()))?;
        waiting.files.insert(number, bytes);
        waiting.bytes += bytes;
        Ok(())
    }

    /// The oldest changes from the number `from` on, which may be made in any order. Blocks.
    pub fn batch(&self, from: i128) -> io::Result<Vec<Change>> {
        let oldest = Vec::from_iter(
            self.waiting.lock().files.range(from..).take(BATCH_FILES).map(|(a, b)| (*a, *b)),
        );
        let (mut batch, mut paths, mut total) = (Vec::new(), HashSet::new(), 0);
        for (number, bytes) in oldest {
            let file = File::open(self.dir.join(number.to_string()));
            let mut file = BufReader::new(file.inspect_err(|error| {
                if error.kind() == io::ErrorKind::NotFound {
                    self.remove(number);
                }
            })?);
            let (mut path, mut content) = (String::new(), Vec::new());
            file.read_line(&mut path)?;
            total += bytes;
            if !paths.insert(path.clone()) || (total > BATCH_BYTES && !batch.is_empty()) {
                break;
            }
            file.read_to_end(&mut content)?;
            batch.push(Change { number, path: path.trim_end().to_owned(), content });
        }
        Ok(batch)
    }

    pub fn remove(&self, number: i128) {
        let mut waiting = self.waiting.lock();
        waiting.bytes -= waiting.files.remove(&number).unwrap_or(0);
        // One that stays is only sent again, after a restart.
        let _ = fs::remove_file(self.dir.join(number.to_string()));
        self.removed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn it_is_drained_once_the_earlier_changes_have_gone_whatever_has_come_since() {
        let dir = tempfile::tempdir().unwrap();
        let outbox = Outbox::open(dir.path().into()).unwrap();
        outbox.push("earlier", b"", u64::MAX).unwrap();
        let mut drained = std::pin::pin!(outbox.until_drained());
        assert_eq!(drained.as_mut().now_or_never(), None);
        outbox.push("later", b"", u64::MAX).unwrap();
        outbox.remove(outbox.batch(0).unwrap()[0].number);
        assert_eq!((drained.now_or_never(), outbox.count()), (Some(()), 1));
    }

    #[test]
    fn changes_outlast_a_restart_keep_their_order_for_a_path_and_are_bounded() {
        let dir = tempfile::tempdir().unwrap();
        let (outbox, limit) = (Outbox::open(dir.path().into()).unwrap(), 4 * BLOCK_BYTES);
        for (path, content) in [("a", "1\n2"), ("b", "3"), ("a", "")] {
            outbox.push(path, content.as_bytes(), limit).unwrap();
        }
        assert!(outbox.push("c", b"", limit).is_err());

        let outbox = Outbox::open(dir.path().into()).unwrap();
        let send = || {
            let batch = outbox.batch(0).unwrap().into_iter().inspect(|it| outbox.remove(it.number));
            Vec::from_iter(
                batch.map(|it| format!("{}={}", it.path, String::from_utf8_lossy(&it.content))),
            )
        };
        assert_eq!([send(), send(), send()], [vec!["a=1\n2", "b=3"], vec!["a="], vec![]]);
        assert!(outbox.push("c", b"", limit).is_ok());
    }
}
