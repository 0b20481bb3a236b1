//! Initialising a module: its providers, modules, backend and workspace.

use std::{pin::pin, sync::Arc, time::Duration};

use serde::Deserialize;
use tokio::time::timeout;

use super::{Workbench, directory::unwritable, mirror::Mirror};
use crate::{
    protocol::{Cause, Failure, Stage, event::Kind},
    server::Run,
};

impl Workbench {
    /// Returns the program's name and version, such as `tofu 1.11.5`.
    pub(super) async fn initialise(&self, run: &Arc<Run>) -> Result<String, Failure> {
        if let Some(shelf) = self.directory.shelf.as_ref().filter(|_| self.version.get().is_some())
        {
            shelf.discard_taken().map_err(unwritable)?;
        }
        let (engine, initialised) = tokio::join!(self.engine_version(run), self.init(run));
        let engine = initialised.and(engine)?;
        Ok(self.version.get_or_init(|| engine).clone())
    }

    async fn engine_version(&self, run: &Run) -> Result<String, Failure> {
        #[derive(Deserialize)]
        struct Version {
            terraform_version: String,
        }
        let printed = self.engine.capture(run, Stage::Init, &["version", "-json"], 1 << 20).await?;
        let version: Version = serde_json::from_slice(&printed).map_err(|_| {
            Failure::new(
                Stage::Init,
                Cause::NoEngine,
                format!("{} did not print its version", self.engine.name()),
            )
        })?;
        let found = format!("{} {}", self.engine.name(), version.terraform_version);
        match self.job.engine.as_ref().filter(|it| it.version != version.terraform_version) {
            None => Ok(found),
            Some(asked) => {
                let message =
                    format!("the release of {} holds {found}; check the mirror", asked.version);
                Err(Failure::new(Stage::Init, Cause::NoEngine, message))
            }
        }
    }

    async fn init(&self, run: &Arc<Run>) -> Result<(), Failure> {
        let mut work = pin!(self.init_without_limit(run));
        let limit = Duration::from_secs(self.job.init_limit_seconds.into());
        if limit.is_zero() {
            return work.await;
        }
        if let Ok(ended) = timeout(limit, &mut work).await {
            return ended;
        }
        run.cancelled.cancel();
        let _ = work.await;
        Err(Failure::retryable(
            Stage::Init,
            format!("it took over {limit:?} (--runner-rpc-timeout)"),
        ))
    }

    async fn init_without_limit(&self, run: &Arc<Run>) -> Result<(), Failure> {
        let mut arguments = vec!["init", "-input=false", "-no-color"];
        let settings = self.directory.extras.backend_settings.as_ref();
        let settings = settings.map(|file| format!("-backend-config={}", file.display()));
        arguments.extend(settings.as_deref());
        match (
            self.directory.module().join(".terraform.lock.hcl").exists(),
            self.job.saved_plan.is_some(),
        ) {
            // A saved plan is refused if init adds so much as a checksum.
            (true, true) => arguments.push("-lockfile=readonly"),
            (_, false) if self.job.override_lock_file => arguments.push("-upgrade"),
            (false, false) if self.job.upgrade => arguments.push("-upgrade"),
            _ => {}
        }
        self.install(run, &arguments).await?;

        if self.job.workspace != "default" {
            // `select -or-create` is newer than the engines in some users' images.
            if self.workspace(run, "select").await.is_err() {
                self.workspace(run, "new").await?;
            }
        }
        Ok(())
    }

    /// Runs `init` with the manager's providers. If that fails for one, its registry is asked.
    async fn install(&self, run: &Arc<Run>, arguments: &[&str]) -> Result<(), Failure> {
        let init = async |variables: &[(&str, String)]| {
            self.engine
                .run_with(run, Stage::Init, arguments, variables)
                .await?
                .require_success(Stage::Init)
        };
        let mirror = Mirror::start(run, &self.job, self.directory.module(), |name| {
            self.engine.variable(name)
        });
        let Some(mirror) = mirror.await.map_err(unwritable)? else { return init(&[]).await };
        let failure = match init(&mirror.environment).await {
            Err(failure) if failure.message.contains("provider") => failure,
            ended => return ended,
        };
        let complaint = mirror.complaint.get().unwrap_or(&failure.message);
        run.record(Kind::Log(format!("Trying without the provider cache, after: {complaint}")));
        init(&[]).await.map_err(|direct| match mirror.complaint.get() {
            Some(why) => Failure {
                message: format!("{}\nThe provider cache had no {why}", direct.message),
                ..direct
            },
            None => direct,
        })
    }

    async fn workspace(&self, run: &Run, verb: &str) -> Result<(), Failure> {
        let arguments = ["workspace", verb, "-no-color", &self.job.workspace];
        self.engine.run(run, Stage::Workspace, &arguments).await?.require_success(Stage::Workspace)
    }
}
