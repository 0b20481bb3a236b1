//! Finding recordings, in the cluster and in the archive.

use std::collections::HashSet;

use jiff::Timestamp;
use kube::Client;
use nigari_api::recording::{Recording, RecordingSpec};
use nigari_kube_ext::garden::failure::Failure;
use serde::Deserialize;

use crate::{
    archived::{Archived, path_of},
    reading::{self, Whole},
    text,
};

/// What a recording must have. Whatever is unset matches all.
#[derive(Clone, Default, Deserialize)]
pub struct Query {
    /// Its user's whole name, in any case.
    pub user: Option<String>,
    /// Its shell was open at or after this.
    pub since: Option<Timestamp>,
    /// Its shell began before this.
    pub until: Option<Timestamp>,
    /// Its cluster, whole or by the last part of its name.
    pub cluster: Option<String>,
    /// Text in one line of its output, in any case.
    pub text: Option<String>,
}

/// Where recordings are read from.
pub struct Shelf<'a> {
    /// With the reader's rights.
    pub client: &'a Client,
    /// `None` for all.
    pub namespace: Option<&'a str>,
    /// It has those that have expired, too.
    pub archive: Option<Archived>,
}

/// A recording that matches.
pub struct Found {
    /// Without its parts.
    pub recording: Recording,
    /// Whether only the archive has it.
    pub is_archived: bool,
    /// The lines with the text, each with its seconds from the start.
    pub lines: Vec<(f64, String)>,
}

impl Query {
    fn admits(&self, spec: &RecordingSpec) -> bool {
        let cluster = spec.cluster.as_deref().unwrap_or("local");
        let last_seen = spec.checkpoint.as_ref().map_or(spec.started_at.0, |it| it.at.0);
        self.user.as_ref().is_none_or(|user| user.to_lowercase() == spec.user.to_lowercase())
            && self.since.is_none_or(|since| last_seen >= since || spec.is_live())
            && self.until.is_none_or(|until| spec.started_at.0 < until)
            && self
                .cluster
                .as_deref()
                .is_none_or(|it| it == cluster || cluster.rsplit('/').next() == Some(it))
    }

    fn lines_in(&self, whole: &Whole) -> Vec<(f64, String)> {
        self.text.iter().flat_map(|wanted| text::search(&whole.events().0, wanted)).collect()
    }
}

impl Shelf<'_> {
    /// The cluster's recordings, oldest first. Without their CRD, there are none.
    pub async fn in_cluster(&self) -> Result<Vec<Recording>, Failure> {
        match reading::list(self.client, self.namespace).await {
            Err(failure) if failure.is(&[404]) => Ok(Vec::new()),
            listed => listed,
        }
    }

    /// The matches, oldest first. It holds one recording's output at a time.
    pub async fn search(&self, query: &Query) -> Result<Vec<Found>, Failure> {
        let (listed, mut found) = (self.in_cluster().await?, Vec::new());
        let paths = HashSet::<String>::from_iter(listed.iter().map(path_of));
        for recording in listed.into_iter().filter(|it| query.admits(&it.spec)) {
            let lines = match query.text {
                Some(_) => query.lines_in(&Whole::read(self.client, recording.clone()).await?),
                None => Vec::new(),
            };
            found.push(Found { recording, is_archived: false, lines });
        }
        if let Some(archive) = &self.archive {
            for (path, started, _) in archive.list(self.namespace).await? {
                if paths.contains(&path) || query.until.is_some_and(|until| started >= until) {
                    continue;
                }
                let whole = archive.get(&path).await?.map_err(Failure::Other)?;
                if query.admits(&whole.recording.spec) {
                    found.push(Found {
                        lines: query.lines_in(&whole),
                        recording: whole.recording,
                        is_archived: true,
                    });
                }
            }
        }
        found.retain(|it| query.text.is_none() || !it.lines.is_empty());
        found.sort_by_key(|it| it.recording.spec.started_at.0);
        Ok(found)
    }

    /// The archive's recording with this name.
    pub async fn archived(&self, name: &str) -> Result<Option<Whole>, Failure> {
        let Some(archive) = &self.archive else { return Ok(None) };
        match archive.list(self.namespace).await?.into_iter().find(|it| it.2 == name) {
            Some((path, ..)) => archive.get(&path).await?.map(Some).map_err(Failure::Other),
            None => Ok(None),
        }
    }
}
