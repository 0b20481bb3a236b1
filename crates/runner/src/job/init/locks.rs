//! Using the provider versions in a lock file that the other engine, OpenTofu or Terraform, wrote.

use std::{fs, path::PathBuf};

use nigari_base::errors::error_chain;
use nigari_protocol::{Failure, Stage, event::Kind};
use nigari_source::Module;
use nigari_tofu::command::Command;

use crate::{
    job::{
        files::{replace, unwritable},
        prepared::PreparedJob,
    },
    journal::Journal,
};

const OPENTOFU_REGISTRY: &str = "registry.opentofu.org";
const TERRAFORM_REGISTRY: &str = "registry.terraform.io";

/// The providers whose locks were copied under the engine's own registry.
#[derive(Default)]
pub(super) struct CopiedLocks {
    registry: &'static str,
    providers: Vec<String>,
    /// The path and original content of the lock file in a user's directory.
    original: Option<(PathBuf, Vec<u8>)>,
}

impl PreparedJob {
    pub(super) fn lock_file(&self) -> PathBuf {
        self.directory.module().join(".terraform.lock.hcl")
    }

    /// Copies the lock file's entries for the other engine's registry to this engine's.
    pub(super) async fn carry_locks_over(&self, journal: &Journal) -> Result<CopiedLocks, Failure> {
        // A saved plan brings the lock file that it was made with.
        if self.job.saved_plan.is_some()
            || self.job.override_lock_file
            || !self.lock_file().exists()
        {
            return Ok(CopiedLocks::default());
        }
        let registry = self.default_registry(journal).await?;
        let module = self.directory.module().to_owned();
        let extended =
            tokio::task::spawn_blocking(move || Module::lock_file_for(&module, registry))
                .await
                .map_err(|error| unwritable(error.into()))?
                .map_err(|error| Failure::retryable(Stage::Init, error_chain(&error)))?;
        let Some((text, providers)) = extended else { return Ok(CopiedLocks::default()) };
        let (file, mut original) = (self.lock_file(), None);
        // In a user's directory, `init` is about to rewrite this file in any case.
        if self.directory.is_in_place() {
            original = Some((file.clone(), fs::read(&file).map_err(unwritable)?));
            fs::write(&file, text)
        } else {
            replace(&file, text.as_bytes())
        }
        .map_err(unwritable)?;
        Ok(CopiedLocks { registry, providers, original })
    }

    async fn default_registry(&self, journal: &Journal) -> Result<&'static str, Failure> {
        // Some images have OpenTofu under Terraform's name.
        let is_opentofu = self.engine.name() == "tofu" || {
            let command = Command::Version { json: false };
            let printed = self.engine.capture(journal, Stage::Init, command, 1 << 20).await?;
            String::from_utf8_lossy(&printed).lines().any(|line| line.starts_with("OpenTofu v"))
        };
        Ok(if is_opentofu { OPENTOFU_REGISTRY } else { TERRAFORM_REGISTRY })
    }

    /// Reports the copies that `init` has used. `engine` is its name and version.
    pub(super) fn report_carried(&self, journal: &Journal, carried: &CopiedLocks, engine: &str) {
        let (written, registry) =
            (fs::read_to_string(self.lock_file()).unwrap_or_default(), carried.registry);
        // From 1.10 on, OpenTofu keeps the versions of HashiCorp's providers by itself.
        let minor = engine.rsplit(' ').next().and_then(|it| it.split('.').nth(1)?.parse().ok());
        let keeps_hashicorps = registry == OPENTOFU_REGISTRY && minor >= Some(10_u32);
        let used = carried.providers.iter().filter(|provider| {
            written.contains(&format!("\"{registry}/{provider}\""))
                && !(keeps_hashicorps && provider.starts_with("hashicorp/"))
        });
        let used = Vec::from_iter(used.map(String::as_str)).join(", ");
        if !used.is_empty() {
            journal.record(Kind::Log(format!("Keeping to the other engine's lock of {used}.")));
            journal.add_upgrade_note(format!("the other engine's lock of {used} is now kept to"));
        }
    }
}

impl CopiedLocks {
    pub fn is_empty(&self) -> bool {
        self.providers.is_empty()
    }

    /// After a failed `init`, restores the user's lock file, and explains an error about a copy.
    pub fn withdraw(&self, mut failure: Failure) -> Failure {
        if let Some(Err(error)) = self.original.as_ref().map(|(file, text)| fs::write(file, text)) {
            failure.message += &format!("\nThe lock file could not be put back: {error}");
        }
        if let Some(provider) = self.providers.iter().find(|it| failure.message.contains(*it)) {
            let (own, other) = match self.registry {
                OPENTOFU_REGISTRY => ("tofu", "Terraform"),
                _ => ("terraform", "OpenTofu"),
            };
            failure.message += &format!(
                "\n{other} wrote the lock of {provider}, so that release was sought on {}. If it is \
                 not there, run `{own} init` and commit the lock file, or choose {other} in \
                 spec.engine.",
                self.registry
            );
        }
        failure
    }
}
