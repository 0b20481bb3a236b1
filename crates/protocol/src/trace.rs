//! Writing a [`Trace`] to a file that can be read after the runner has died.

use std::{fs::File, io, os::unix::fs::FileExt};

use crate::Trace;

/// Distinguishes a trace from log lines in a termination message, and gives the format's version.
const PREFIX: &str = "nigari-trace-v1 ";
/// The kubelet cuts a termination message here.
const MAX_BYTES: usize = 4096;
const MAX_CREATIONS: usize = 24;

impl Trace {
    /// Parses the content of a trace file, or a termination message.
    pub fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text.lines().next()?.strip_prefix(PREFIX)?).ok()
    }

    /// Overwrites `file` with one small write. In a pod it is a mount, so a rename cannot replace
    /// it.
    pub fn write_to(&self, file: &File) -> io::Result<()> {
        // The kubelet falls back to the end of the log only if the file is empty.
        if *self == Self::default() {
            return file.set_len(0);
        }
        let mut fitting = self.clone();
        fitting.creations.drain(..self.creations.len().saturating_sub(MAX_CREATIONS));
        let line = loop {
            let line = format!("{PREFIX}{}\n", serde_json::to_string(&fitting)?);
            if line.len() <= MAX_BYTES || fitting.creations.is_empty() {
                break line;
            }
            fitting.creations.remove(0);
        };
        file.write_all_at(line.as_bytes(), 0)?;
        file.set_len(line.len() as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_holds_the_latest_trace_or_nothing() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let left = |trace: &Trace| {
            trace.write_to(file.as_file()).unwrap();
            std::fs::read_to_string(file.path()).unwrap()
        };
        let long = Trace { in_flight: vec!["create a.b[\"\n\"]".into()], ..Trace::default() };
        for trace in [long, Trace { started: 1, ..Trace::default() }] {
            assert_eq!(Trace::parse(&left(&trace)), Some(trace));
        }
        assert_eq!(left(&Trace::default()), "");
    }

    #[test]
    fn the_file_keeps_the_latest_creates_that_fit_a_termination_message() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let creation = |number| crate::Creation {
            address: format!("{}.b[{number}]", "a".repeat(200)),
            ..Default::default()
        };
        let trace = Trace { creations: (0..100).map(creation).collect(), ..Trace::default() };
        trace.write_to(file.as_file()).unwrap();
        let text = std::fs::read_to_string(file.path()).unwrap();
        assert!(text.len() <= MAX_BYTES);
        assert_eq!(Trace::parse(&text).unwrap().creations.last(), trace.creations.last());
    }

    #[test]
    fn fuzzed_traces_read_the_same_when_written_again() {
        let trace = Trace { started: 7, in_flight: vec!["create a.b".into()], ..Trace::default() };
        let written =
            |trace: &Trace| format!("{PREFIX}{}\n", serde_json::to_string(trace).unwrap());
        nigari_testing::text(&[&written(&trace)], |text| {
            let read = Trace::parse(text);
            assert_eq!(read.as_ref().and_then(|trace| Trace::parse(&written(trace))), read);
        });
    }
}
