//! Run logs: capped in memory, stored in a Secret for each `Run`, and limited for each namespace.

use std::{collections::VecDeque, io::Read};

use flate2::read::GzDecoder;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, ListParams, ObjectMeta},
};
use nigari_api::{Reason, Run, names::log_name, run::LogTail};
use nigari_base::files::gzip;
use nigari_kube_ext::{
    errors::is_status,
    key::Key,
    objects::{list_secrets, post},
    problem::Problem,
    scope::ClusterScope,
};

use crate::usage::{SIZE_ANNOTATION, stored_size};

const FORMAT: &str = "1";
const MAX_LOG_BYTES: usize = 256 << 10;
/// The part of that which is kept for the first lines.
const START_BYTES: usize = 64 << 10;
/// Large enough for the longest line that a runner sends.
const MAX_TAIL_BYTES: usize = 20 << 10;
/// Label: `apply` for the log of an apply, which is deleted last, and otherwise `other`.
pub(crate) const KIND_LABEL: &str = "nigari.dev/log";

/// The start and the end of a run's log. The runner has redacted it.
#[derive(Default)]
pub struct Log {
    lines: VecDeque<String>,
    bytes: usize,
    /// How many of `lines` are the start, and their size.
    start: (usize, usize),
    /// How many lines are missing after the start.
    dropped: usize,
}

impl Log {
    /// Appends the lines of `text`, and drops lines from the middle beyond the size limit.
    pub fn push(&mut self, text: &str) {
        text.split('\n').for_each(|line| self.push_line(line));
    }

    /// Notes that the runner no longer had the next `count` lines.
    pub fn skip(&mut self, count: usize) {
        if count > 0 {
            self.dropped += count + self.lines.drain(self.start.0..).count();
            self.bytes = self.start.1;
        }
    }

    fn push_line(&mut self, line: &str) {
        self.bytes += line.len() + 1;
        self.lines.push_back(format!("{line}\n"));
        if self.dropped == 0 && self.bytes <= START_BYTES {
            self.start = (self.lines.len(), self.bytes);
        }
        while self.bytes > MAX_LOG_BYTES
            && let Some(oldest) = self.lines.remove(self.start.0)
        {
            self.bytes -= oldest.len();
            self.dropped += 1;
        }
    }

    /// The last lines, for a `Run`'s status.
    pub fn tail(&self) -> LogTail {
        let (mut bytes, unbroken) = (0, if self.dropped > 0 { self.start.0 } else { 0 });
        let fitting = self.lines.range(unbroken..).rev().take_while(|line| {
            bytes += line.len();
            bytes <= MAX_TAIL_BYTES
        });
        let first = self.lines.len() - fitting.count();
        LogTail {
            skipped: (self.dropped + first) as i64,
            text: self.lines.range(first..).map(String::as_str).collect(),
        }
    }

    /// All lines that are kept, with a note where some are missing.
    pub fn text(&self) -> String {
        let note = (self.dropped > 0).then(|| format!("({} lines are not kept)\n", self.dropped));
        let (start, end) = (self.lines.range(..self.start.0), self.lines.range(self.start.0..));
        start.chain(&note).chain(end).map(String::as_str).collect()
    }
}

/// Stores `text` in a Secret that `run` owns, unless that Secret exists.
pub async fn store(
    cluster: &ClusterScope,
    run: &Run,
    text: &str,
    is_apply: bool,
) -> Result<(), Problem> {
    let packed =
        gzip(text.as_bytes()).map_err(Problem::of(Reason::StorageFailed, "compress the log"))?;
    let kind = if is_apply { "apply" } else { "other" };
    let secret = Secret {
        metadata: ObjectMeta {
            name: Some(log_name(&run.name_any())),
            labels: Some([(KIND_LABEL.to_owned(), kind.to_owned())].into()),
            annotations: Some([(SIZE_ANNOTATION.to_owned(), packed.len().to_string())].into()),
            owner_references: Some(run.owner_ref(&()).into_iter().collect()),
            ..ObjectMeta::default()
        },
        type_: Some(KIND_LABEL.to_owned()),
        immutable: Some(true),
        data: Some(
            [("format", FORMAT.into()), ("log", packed)]
                .map(|(key, it)| (key.to_owned(), ByteString(it)))
                .into(),
        ),
        ..Secret::default()
    };
    match cluster.api(&Key::of(run).namespace).create(&post(), &secret).await {
        Err(error) if !is_status(&error, 409) => {
            Err(Problem::api(Reason::StorageFailed, "store the log")(error))
        }
        _ => Ok(()),
    }
}

/// The stored log of a run, if there is one.
pub async fn run_log(client: &Client, run: &Run) -> Result<Option<String>, Problem> {
    let name = log_name(&run.name_any());
    let found =
        Api::<Secret>::namespaced(client.clone(), &Key::of(run).namespace).get_opt(&name).await;
    let found =
        found.map_err(Problem::api(Reason::StorageFailed, format!("read Secret {name}")))?;
    let Some(mut data) = found.and_then(|secret| secret.data) else { return Ok(None) };
    if data.remove("format").unwrap_or_default().0 != FORMAT.as_bytes() {
        let message = format!("Secret {name} has a format that this release cannot read");
        return Err(Problem::permanent(Reason::StorageFailed, message));
    }
    let (packed, mut text) = (data.remove("log").unwrap_or_default().0, String::new());
    let read = GzDecoder::new(&packed[..]).take(2 * MAX_LOG_BYTES as u64).read_to_string(&mut text);
    read.map(|_| Some(text))
        .map_err(Problem::of(Reason::StorageFailed, format!("unpack Secret {name}")))
}

/// Deletes a namespace's oldest logs until the rest fit `budget`. Those of applies go last.
pub async fn trim(secrets: &Api<Secret>, budget: u64) -> Result<(), kube::Error> {
    let ours = ListParams::default().labels(KIND_LABEL).fields(&format!("type={KIND_LABEL}"));
    let mut logs = list_secrets(secrets, ours).await?;
    logs.sort_by_key(|log| {
        (log.labels().get(KIND_LABEL).is_some_and(|kind| kind == "apply"), log.creation_timestamp())
    });
    let mut total = 0;
    for log in logs.iter().rev() {
        total += stored_size(log);
        if total > budget {
            secrets.delete_opt(&log.name_any(), &DeleteParams::default()).await?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_log_keeps_its_start_and_its_end_and_marks_the_cut() {
        let mut log = Log::default();
        (0..300).for_each(|number| log.push(&format!("{number:>1023}")));
        let (text, tail) = (log.text().replace("  ", ""), log.tail());
        assert!(tail.skipped == 280 && tail.text.trim_start().starts_with("280\n"));
        assert!(text.starts_with("0\n") && text.ends_with("\n299\n"));
        assert!(text.contains("63\n(44 lines are not kept)\n108\n"));

        log.skip(700);
        log.push("last");
        assert!(log.text().ends_with("63\n(936 lines are not kept)\nlast\n"));
        assert_eq!((log.tail().skipped, &*log.tail().text), (1000, "last\n"));
    }
}
