//! Recordings in the archive. Each is one encrypted record, which Nigari never deletes.

use jiff::Timestamp;
use kube::ResourceExt;
use nigari_api::recording::Recording;
use nigari_archive::{
    Archive, Keys,
    flags::Access,
    layout::{Kind, split},
};
use nigari_kube_ext::garden::failure::Failure;
use serde_json::json;

use crate::reading::Whole;

/// The archive, with its keys.
#[derive(Clone)]
pub struct Archived(pub Archive, pub Keys);

fn failed(error: impl std::fmt::Display) -> Failure {
    Failure::Other(error.to_string())
}

/// Where the archive has this recording.
pub fn path_of(recording: &Recording) -> String {
    let (namespace, spec) = (recording.namespace().unwrap_or_default(), &recording.spec);
    Kind::Recordings.record(&namespace, &spec.terminal, spec.started_at.0, &recording.name_any())
}

impl Archived {
    /// `None` if the flags name no archive.
    pub fn open(flags: &Access) -> Result<Option<Self>, Failure> {
        match (flags.location.open().map_err(failed)?, flags.archive_key_file.clone()) {
            (Some(archive), Some(keys)) => Ok(Some(Self(archive, keys))),
            (None, None) => Ok(None),
            _ => Err(failed(
                "--archive-url and --archive-key-file go together, since recordings are encrypted",
            )),
        }
    }

    /// Never replaces a sealed copy, since the cluster's may have been put back to an earlier state.
    pub(crate) async fn put(&self, whole: &Whole) -> Result<(), Failure> {
        let path = path_of(&whole.recording);
        if let Ok(copy) = self.get(&path).await?
            && copy.recording.spec.seal.is_some()
        {
            let differs = || {
                failed(format!(
                    "{path} is sealed already, and differs; see `nigari recordings verify`"
                ))
            };
            return (copy.recording.spec == whole.recording.spec).then_some(()).ok_or_else(differs);
        }
        let sealed = self.1.seal(&path, json!(whole).to_string().into_bytes()).map_err(failed)?;
        self.0.put(&path, sealed).await.map_err(failed)
    }

    /// The path, the start and the name of each recording of `namespace`, or of all.
    pub async fn list(
        &self,
        namespace: Option<&str>,
    ) -> Result<Vec<(String, Timestamp, String)>, Failure> {
        let paths =
            self.0.list(&Kind::Recordings.directory(namespace, None)).await.map_err(failed)?;
        let entry =
            |path: &String| split(path).map(|(_, at, name)| (path.clone(), at, name.to_owned()));
        Ok(paths.iter().filter_map(entry).collect())
    }

    /// The inner error says why what is there cannot be used.
    pub async fn get(&self, path: &str) -> Result<Result<Whole, String>, Failure> {
        let Some(sealed) = self.0.get(path).await.map_err(failed)? else {
            return Ok(Err(format!("{path} has gone from the archive")));
        };
        let plain = self.1.open(path, &sealed).map_err(|error| error.to_string());
        let parse = |plain: Vec<u8>| {
            serde_json::from_slice(&plain)
                .map_err(|_| format!("{path} in the archive is no recording"))
        };
        Ok(plain.and_then(parse))
    }
}
