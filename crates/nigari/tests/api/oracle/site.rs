//! The surroundings of one side of a trial, in which a module leaves its side effects.

use std::fs;

use serde_json::{Value, json};
use tokio::process::Command;

use super::{aws::Aws, tree::Tree};
use crate::world::Scratch;

/// What modules can act on, besides the files under `$SCRATCH/effects`.
#[derive(Clone, Copy, PartialEq)]
pub enum Cloud {
    None,
    Aws,
}

pub struct Site {
    aws: Option<Aws>,
}

impl Site {
    pub async fn prepare(scratch: &Scratch, cloud: Cloud) -> Self {
        fs::create_dir(scratch.path("effects")).unwrap();
        Self { aws: if cloud == Cloud::Aws { Some(Aws::start(scratch).await) } else { None } }
    }

    pub fn environment(&self) -> Vec<(&'static str, String)> {
        self.aws.as_ref().map(Aws::environment).unwrap_or_default()
    }

    pub fn command(&self, scratch: &Scratch, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = scratch.command(program);
        command.envs(self.environment());
        command
    }

    pub fn effects(&self, scratch: &Scratch) -> Value {
        let files = Tree::read(&scratch.path("effects")).texts();
        json!({ "files": files, "aws": self.aws.as_ref().map(Aws::changes) })
    }
}
