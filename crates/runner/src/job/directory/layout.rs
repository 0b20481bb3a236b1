//! `layout.json`, which is stored with a plan and describes the directory that it was made in.
//!
//! A plan without it has layout 1: the job's files are in the module, under fixed names.

use std::{fs, io, path::Path};

use nigari_protocol::{Cause, Failure, Stage};
use serde::{Deserialize, Serialize};

use super::in_place::Hashes;
use crate::job::files::{RUN_DIR, replace, unwritable};

const VERSION: u32 = 2;
const FILE: &str = "layout.json";

#[derive(Deserialize, Serialize)]
pub(super) struct Layout {
    version: u32,
    /// For a plan made in the user's directory, the hashes of the files there after planning.
    files: Option<Hashes>,
}

impl Layout {
    pub fn write(root: &Path, files: Option<Hashes>) -> Result<(), Failure> {
        let text = serde_json::to_vec(&Self { version: VERSION, files }).map_err(io::Error::from);
        text.and_then(|text| replace(&root.join(RUN_DIR).join(FILE), &text)).map_err(unwritable)
    }

    pub fn read(root: &Path) -> Result<Option<Self>, Failure> {
        let text = match fs::read(root.join(RUN_DIR).join(FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.map_err(unwritable)?,
        };
        let layout = serde_json::from_slice::<Self>(&text).ok().filter(|it| it.version == VERSION);
        layout.map(Some).ok_or_else(|| stale("a newer Nigari made the plan".to_owned()))
    }

    /// Refuses a plan from another directory. A provisioner runs its script as it is at the apply,
    /// so a changed file is refused too.
    pub fn check(root: &Path, now: Option<Hashes>) -> Result<(), Failure> {
        match (Self::read(root)?.and_then(|layout| layout.files), now) {
            (None, None) => Ok(()),
            (Some(planned), Some(now)) => {
                let differs = |(file, hash): &(&String, &Option<String>)| {
                    planned.get(*file).is_some_and(|planned| planned != *hash)
                };
                now.iter().find(differs).map_or(Ok(()), |(file, _)| {
                    Err(stale(format!("{file} has changed since the plan was made")))
                })
            }
            _ => Err(stale("the plan was made in another directory".to_owned())),
        }
    }
}

fn stale(message: String) -> Failure {
    Failure::new(Stage::Unpack, Cause::StalePlan, message)
}
