//! Finding what is new in a container's log, which is read again after each break.

use std::cmp::Ordering;

use jiff::Timestamp;
use nigari_recordings::Cursor;

/// Where a read of the log is.
#[derive(Default)]
pub struct Lines {
    /// The time of the latest line, and how many lines have it. Some runtimes give one time to all
    /// the lines of one read.
    pub cursor: Cursor,
    /// How many of those are still to be skipped. `None` once the log has reached new lines.
    repeats_ahead: Option<i64>,
    /// How much of the latest line has been taken, if not all of it.
    taken: Option<usize>,
    /// Set in the middle of a line that comes in pieces: how much more of it is not new.
    to_skip: Option<usize>,
    /// Whether the log has yet to show the last line from before a break. If it never does,
    /// it was rotated or replaced meanwhile.
    pub may_have_gap: bool,
}

impl Lines {
    /// It is not stored how much of an unfinished line was taken, so all of that is taken again.
    pub fn after(cursor: Cursor, is_mid_line: bool) -> Self {
        Self {
            cursor,
            taken: is_mid_line.then_some(0),
            may_have_gap: cursor.until.is_some(),
            ..Self::default()
        }
    }

    /// Call this before reading the log again.
    pub fn expect_repeats(&mut self) {
        (self.to_skip, self.repeats_ahead) = (None, Some(self.cursor.count));
    }

    /// Counts a line with this time. Returns false if it is recorded already.
    fn accepts(&mut self, time: Timestamp) -> bool {
        let order = Some(time).cmp(&self.cursor.until);
        self.may_have_gap &= order.is_gt();
        match (order, &mut self.repeats_ahead) {
            (Ordering::Less, Some(_)) => return false,
            (Ordering::Equal, Some(ahead @ 1..)) => {
                *ahead -= 1;
                return false;
            }
            // The node's clock was set back.
            (Ordering::Less, None) => {}
            (Ordering::Equal, _) => self.cursor.count += 1,
            (Ordering::Greater, _) => self.cursor = Cursor { until: Some(time), count: 1 },
        }
        self.repeats_ahead = None;
        true
    }

    /// `piece` is a line with its time in front, or a part of one that is too long. Returns its text
    /// if that is new.
    pub fn take(&mut self, piece: &[u8]) -> Option<String> {
        let (skip, bytes) = match self.to_skip {
            Some(skip) => (skip, piece),
            None => {
                // A line without a time is an error message from the kubelet.
                let space = piece.iter().position(|byte| *byte == b' ')?;
                let time = str::from_utf8(&piece[..space]).ok()?.parse().ok()?;
                let skip = match self.accepts(time) {
                    true => *self.taken.insert(0),
                    false if Some(time) == self.cursor.until && self.repeats_ahead == Some(0) => {
                        self.taken.unwrap_or(usize::MAX)
                    }
                    false => usize::MAX,
                };
                (skip, &piece[space + 1..])
            }
        };
        let is_end = bytes.ends_with(b"\n");
        self.to_skip = (!is_end).then(|| skip.saturating_sub(bytes.len()));
        let new = bytes.get(skip..).filter(|it| !it.is_empty())?;
        self.taken = self.taken.filter(|_| !is_end).map(|taken| taken + new.len());
        let text = String::from_utf8_lossy(new);
        // Some runtimes drop the carriage return.
        let line = text
            .strip_suffix('\n')
            .map(|line| format!("{}\r\n", line.strip_suffix('\r').unwrap_or(line)));
        Some(line.unwrap_or_else(|| text.into_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(lines: &mut Lines, pieces: &[&str]) -> String {
        lines.expect_repeats();
        pieces.iter().filter_map(|piece| lines.take(piece.as_bytes())).collect()
    }

    #[test]
    fn lines_with_the_same_time_or_an_earlier_one_are_each_kept_once() {
        let log = [(2, "a"), (2, "b"), (2, "c"), (1, "d"), (3, "e")]
            .map(|(second, text)| format!("1970-01-01T00:00:0{second}Z {text}\n"));
        let (log, mut lines) = (log.each_ref().map(String::as_str), Lines::default());
        let kept = [&log[..2], &log[..2], &log, &log].map(|pieces| read(&mut lines, pieces));
        assert_eq!(kept.concat().replace("\r\n", ""), "abcde");
    }

    const LOG: [&str; 4] = [
        "1970-01-01T00:00:01.5Z $ ls\r\n",
        "1970-01-01T00:00:02Z lo",
        "ng \x1b[1m\n",
        "no such container\n",
    ];

    #[test]
    fn a_log_that_is_read_again_adds_only_what_is_new() {
        let mut lines = Lines::default();
        let kept =
            [&LOG[..1], &LOG[..2], &LOG[..2], &LOG, &LOG].map(|pieces| read(&mut lines, pieces));
        assert_eq!(kept, ["$ ls\r\n", "lo", "", "ng \x1b[1m\r\n", ""]);
    }

    #[test]
    fn a_new_manager_notices_a_log_that_no_longer_reaches_back() {
        let mut earlier = Lines::default();
        read(&mut earlier, &LOG[..1]);
        for (log, has_gap) in [(&LOG[..], false), (&LOG[1..], true), (&[], true)] {
            let mut lines = Lines::after(earlier.cursor, false);
            read(&mut lines, log);
            assert_eq!(lines.may_have_gap, has_gap);
        }
    }
}
