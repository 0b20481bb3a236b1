//! Bytes that are held for long: in memory if they are few, and otherwise in a nameless file.

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::FileExt,
    sync::Arc,
};

use ring::digest::{Context, SHA256};

/// The most that is kept in memory, and the size of a piece.
const PIECE_BYTES: usize = 256 << 10;

/// Collects the bytes of a [`Spool`].
#[derive(Debug, Default)]
pub struct SpoolWriter {
    /// Holds the first `on_disk` bytes.
    file: Option<File>,
    on_disk: u64,
    rest: Vec<u8>,
}

/// Bytes that no longer change. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Spool(Arc<SpoolWriter>);

impl SpoolWriter {
    /// How many bytes have been written.
    pub fn size(&self) -> u64 {
        self.on_disk + self.rest.len() as u64
    }

    /// Ends the writing.
    pub fn finish(self) -> Spool {
        Spool(Arc::new(self))
    }
}

impl Write for SpoolWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.rest.len() == PIECE_BYTES {
            let file = self.file.take().map_or_else(tempfile::tempfile, Ok)?;
            self.file.insert(file).write_all_at(&self.rest, self.on_disk)?;
            self.on_disk += PIECE_BYTES as u64;
            self.rest.clear();
        }
        self.rest.write(&bytes[..bytes.len().min(PIECE_BYTES - self.rest.len())])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Spool {
    /// A spool with a copy of `bytes`.
    pub fn of(bytes: &[u8]) -> io::Result<Self> {
        let mut writer = SpoolWriter::default();
        writer.write_all(bytes).map(|()| writer.finish())
    }

    /// How many bytes it has.
    pub fn size(&self) -> u64 {
        self.0.size()
    }

    /// Its bytes, in pieces of at most 256 KiB.
    pub fn pieces(&self) -> impl Iterator<Item = io::Result<Vec<u8>>> + Send + use<> {
        let content = self.0.clone();
        (0..content.size()).step_by(PIECE_BYTES).map(move |start| match &content.file {
            Some(file) if start < content.on_disk => {
                let mut piece = vec![0; PIECE_BYTES];
                file.read_exact_at(&mut piece, start).map(|()| piece)
            }
            _ => Ok(content.rest.clone()),
        })
    }

    /// All of its bytes.
    pub fn read(&self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(self.size() as usize);
        self.pieces().try_for_each(|piece| bytes.write_all(&piece?)).map(|()| bytes)
    }

    /// Its SHA-256, in hex.
    pub fn sha256(&self) -> io::Result<String> {
        let mut hash = Context::new(&SHA256);
        self.pieces().try_for_each(|piece| piece.map(|piece| hash.update(&piece)))?;
        Ok(hex::encode(hash.finish()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_length_comes_back_whole_and_at_most_one_piece_stays_in_memory() {
        for length in [0, 1, PIECE_BYTES, PIECE_BYTES + 1, 3 * PIECE_BYTES] {
            let bytes = Vec::from_iter((0..length).map(|at| (at % 251) as u8));
            let spool = Spool::of(&bytes).unwrap();
            assert!(spool.read().unwrap() == bytes && spool.0.rest.len() <= PIECE_BYTES);
            assert_eq!(spool.sha256().unwrap(), crate::digest::sha256(&bytes));
        }
    }
}
