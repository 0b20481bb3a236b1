//! A run's log without the cut in its middle, for the archive.

use std::io::Write;

use nigari_archive::records::MAX_LOG_BYTES;
use nigari_base::spool::{Spool, SpoolWriter};

#[derive(Default)]
pub(super) struct WholeLog {
    lines: SpoolWriter,
    /// How many lines are missing since the last that was written.
    missing: usize,
    finished: Option<Spool>,
}

impl WholeLog {
    pub fn push(&mut self, line: &str) {
        if self.lines.size() > MAX_LOG_BYTES
            || self.note_gap().and_then(|()| writeln!(self.lines, "{line}")).is_err()
        {
            self.missing += 1;
        }
    }

    /// Notes that the runner no longer had the next `count` lines.
    pub fn skip(&mut self, count: usize) {
        self.missing += count;
    }

    /// Later lines are left out.
    pub fn finish(&mut self) -> Spool {
        let _ = self.note_gap();
        self.finished.get_or_insert_with(|| std::mem::take(&mut self.lines).finish()).clone()
    }

    fn note_gap(&mut self) -> std::io::Result<()> {
        match std::mem::take(&mut self.missing) {
            0 => Ok(()),
            count => writeln!(self.lines, "({count} lines are not kept)"),
        }
    }
}
