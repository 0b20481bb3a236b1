//! Receiving a job's files, and those that a run asks for.

use std::path::PathBuf;

use nigari_protocol::{
    MAX_DOWNLOAD_BYTES, MAX_PLAN_BYTES, MAX_VARIABLES_BYTES, StartPart, SupplyPart,
    start_part::Part, supply_part,
};
use nigari_source::archive::MAX_ARCHIVE_BYTES;
use tokio::{fs::File, io::AsyncWriteExt};
use tonic::{Status, Streaming};

use crate::{job::JobFiles, journal::Supplied};

/// Reads the parts that follow the job.
pub(super) async fn receive_files(mut parts: Streaming<StartPart>) -> Result<JobFiles, Status> {
    let mut upload = JobFiles {
        dir: nigari_base::files::private_temp_dir().map_err(unstorable)?,
        variables: Vec::new(),
    };
    let mut source = Sink::create(upload.source(), "source", MAX_ARCHIVE_BYTES).await?;
    let mut plan = Sink::create(upload.plan(), "plan", MAX_PLAN_BYTES).await?;
    while let Some(StartPart { part }) = parts.message().await? {
        match part {
            Some(Part::Source(piece)) => source.append(&piece).await?,
            Some(Part::Plan(piece)) => plan.append(&piece).await?,
            Some(Part::Variables(piece)) => {
                upload.variables.extend(piece);
                within_limit("variables", upload.variables.len() as u64, MAX_VARIABLES_BYTES)?;
            }
            Some(Part::Job(_)) | None => {
                return Err(Status::invalid_argument("expected a piece of a file"));
            }
        }
    }
    source.file.flush().await.and(plan.file.flush().await).map_err(unstorable)?;
    Ok(upload)
}

/// Reads a supplied file up to its last part.
pub(super) async fn receive_supplied(
    first: SupplyPart,
    mut rest: Streaming<SupplyPart>,
) -> Result<Supplied, Status> {
    let draft = tempfile::NamedTempFile::new().map_err(unstorable)?;
    let mut sink = Sink::create(draft.path().to_owned(), "supplied", MAX_DOWNLOAD_BYTES).await?;
    let mut part = first.part;
    loop {
        match part {
            Some(supply_part::Part::Data(piece)) => sink.append(&piece).await?,
            Some(supply_part::Part::End(why)) if !why.is_empty() => return Ok(Err(why)),
            Some(supply_part::Part::End(_)) => break,
            None => return Err(Status::unavailable("the file ended early")),
        }
        part = rest.message().await?.and_then(|next| next.part);
    }
    sink.file.flush().await.map_err(unstorable)?;
    Ok(Ok(draft.into_file()))
}

struct Sink {
    file: File,
    what: &'static str,
    written: u64,
    limit: u64,
}

impl Sink {
    async fn create(path: PathBuf, what: &'static str, limit: u64) -> Result<Self, Status> {
        Ok(Self { file: File::create(path).await.map_err(unstorable)?, what, written: 0, limit })
    }

    async fn append(&mut self, piece: &[u8]) -> Result<(), Status> {
        self.written += piece.len() as u64;
        within_limit(self.what, self.written, self.limit)?;
        self.file.write_all(piece).await.map_err(unstorable)
    }
}

fn within_limit(what: &str, size: u64, limit: u64) -> Result<(), Status> {
    if size > limit {
        return Err(Status::out_of_range(format!(
            "the {what} upload is past its limit of {} MiB",
            limit >> 20
        )));
    }
    Ok(())
}

fn unstorable(error: std::io::Error) -> Status {
    Status::failed_precondition(format!(
        "failed to store the job's files in its temporary directory: {error}"
    ))
}
