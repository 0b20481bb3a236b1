//! What other parts of the program may ask of a running controller.

use std::sync::Arc;

use nigari_api::{Terraform, run::RunSpec};
use nigari_source::{Module, Snapshot};
use tokio::sync::broadcast;

use crate::{
    context::{Context, Key},
    decide::{Step, schedule},
    observe::{module_of, observe, origin_of},
    problem::Problem,
};

/// Reaches a running controller.
#[derive(Clone)]
pub struct Handle(pub(crate) Arc<Context>);

impl Handle {
    /// The redacted lines that applies print from now on, each with its object's UID.
    pub fn apply_log(&self) -> broadcast::Receiver<(String, String)> {
        self.0.apply_log.subscribe()
    }

    /// The run that `object` is due for, if its source has arrived and nothing holds it back.
    pub async fn due_run(&self, object: Terraform) -> Result<Option<RunSpec>, Problem> {
        let (seen, _) = observe(&self.0, object).await?;
        let Step::Begin(run) = schedule(&seen, &seen.status, jiff::Timestamp::now()) else {
            return Ok(None);
        };
        Ok(Some(run.spec))
    }

    /// The source of `object`, which need not be stored, fetched with that object's credentials.
    pub async fn snapshot(&self, object: &Terraform) -> Result<Arc<Snapshot>, Problem> {
        let origin = origin_of(&self.0, object).await?;
        self.0.sources.fetch(origin).await.map_err(|error| Problem::of_source(&error))
    }

    /// The module that `object` would run from `snapshot`. With `named_only`, only the paths that
    /// it names count.
    pub async fn module(
        &self,
        object: &Terraform,
        snapshot: &Snapshot,
        named_only: bool,
    ) -> Result<Module, Problem> {
        module_of(&self.0, &object.spec, snapshot, named_only).await
    }

    /// Looks for new commits now, in each `spec.git` whose URL passes `test`.
    pub fn refresh_git(&self, test: impl Fn(&str) -> bool) {
        self.0.sources.refresh_git(test);
    }

    /// A signature that only this installation can make.
    pub fn sign(&self, parts: &[&[u8]]) -> String {
        self.0.trust.fingerprint_key.sign(parts)
    }

    /// Interrupts every run and starts no more. Returns once their results are recorded.
    pub async fn drain(&self) {
        self.0.draining.cancel();
        self.0.objects.state().iter().for_each(|object| self.0.waker.wake(&Key::of(&**object)));
        self.0.attendants.none_left().await;
    }
}
