//! Run logs: capped in memory, stored in a Secret for each `Run`, and limited in total size.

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

const FORMAT: &str = "1";
const MAX_LOG_BYTES: usize = 256 << 10;
/// Large enough for the longest line that a runner sends.
const MAX_TAIL_BYTES: usize = 20 << 10;
/// Label: `apply` for the log of an apply, which is deleted last, and otherwise `other`.
const KIND_LABEL: &str = "nigari.dev/log";
/// Annotation: the size of a Secret's data, so that a list of metadata can be summed.
pub const SIZE_ANNOTATION: &str = "nigari.dev/bytes";
/// Roughly what a Secret takes beside its data.
pub const OVERHEAD_BYTES: u64 = 1024;

/// The end of a run's log. The runner has redacted it.
#[derive(Default)]
pub struct Log {
    lines: VecDeque<String>,
    bytes: usize,
    dropped: usize,
}

impl Log {
    /// Appends the lines of `text`, and drops the oldest lines beyond the size limit.
    pub fn push(&mut self, text: &str) {
        text.split('\n').for_each(|line| self.push_line(line));
    }

    fn push_line(&mut self, line: &str) {
        self.bytes += line.len() + 1;
        self.lines.push_back(format!("{line}\n"));
        while self.bytes > MAX_LOG_BYTES
            && let Some(oldest) = self.lines.pop_front()
        {
            self.bytes -= oldest.len();
            self.dropped += 1;
        }
    }

    /// The last lines, for a `Run`'s status.
    pub fn tail(&self) -> LogTail {
        let mut bytes = 0;
        let fitting = self.lines.iter().rev().take_while(|line| {
            bytes += line.len();
            bytes <= MAX_TAIL_BYTES
        });
        let first = self.lines.len() - fitting.count();
        LogTail {
            skipped: (self.dropped + first) as i64,
            text: self.lines.range(first..).map(String::as_str).collect(),
        }
    }

    /// All lines that are kept, after a note of how many were dropped.
    pub fn text(&self) -> String {
        let note =
            (self.dropped > 0).then(|| format!("({} earlier lines are not kept)\n", self.dropped));
        note.iter().chain(&self.lines).map(String::as_str).collect()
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

/// Deletes the oldest logs until the rest fit the budget. Those of applies go last.
pub async fn trim(cluster: &ClusterScope, budget: u64) -> Result<(), kube::Error> {
    let ours = ListParams::default().labels(KIND_LABEL).fields(&format!("type={KIND_LABEL}"));
    let listed = list_secrets(&cluster.watched(), ours).await?;
    let mut logs = Vec::from_iter(listed.iter().map(|log| {
        let size = log.annotations().get(SIZE_ANNOTATION).and_then(|size| size.parse::<u64>().ok());
        // A tenant can forge this annotation, so it is capped to protect others' logs.
        let size = size.unwrap_or_default().min(MAX_LOG_BYTES as u64) + OVERHEAD_BYTES;
        (
            log.labels().get(KIND_LABEL).is_some_and(|kind| kind == "apply"),
            log.creation_timestamp(),
            Key::of(log),
            size,
        )
    }));
    logs.sort();
    let mut total = 0;
    for (.., key, size) in logs.iter().rev() {
        total += size;
        if total > budget {
            cluster
                .api::<Secret>(&key.namespace)
                .delete_opt(&key.name, &DeleteParams::default())
                .await?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_log_keeps_its_end_and_says_what_it_lost() {
        let mut log = Log::default();
        (0..300).for_each(|number| log.push(&format!("{number:>1023}")));
        let (text, tail) = (log.text(), log.tail());
        assert!(tail.skipped == 280 && tail.text.trim_start().starts_with("280\n"));
        assert!(text.starts_with("(44 earlier lines are not kept)\n") && text.ends_with(" 299\n"));
    }
}
