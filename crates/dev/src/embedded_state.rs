//! Copies a directory's state from the embedded cluster to local state files.

use std::{io::Write, path::Path};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, ResourceExt, api::ListParams};
use nigari_api::Terraform;
use nigari_source::checkout::StateHome;
use nigari_store::state_secret::{StateHeader, StateSecret, unpack_state};

use crate::{Console, project::NAMESPACE};

/// Copies each workspace's state to where the engine looks for it in the directory.
///
/// This happens once: afterwards the object has a `backendConfig`. The Secrets are kept. An
/// existing file is not overwritten, and the next run compares it with the object's status.
pub(crate) async fn hand_over(
    client: &Client,
    earlier: &Terraform,
    home: &StateHome,
    console: &dyn Console,
) -> Result<()> {
    let (None, StateHome::LocalFile { path, workspace_dir }) = (&earlier.spec.backend_config, home)
    else {
        return Ok(());
    };
    let suffix = earlier.name_any();
    let labelled =
        ListParams::default().labels(&format!("tfstate=true,tfstateSecretSuffix={suffix}"));
    let secrets =
        Api::<Secret>::namespaced(client.clone(), NAMESPACE).list_metadata(&labelled).await;
    for secret in secrets.context("failed to list the embedded states")? {
        let Some(workspace) = secret.labels().get("tfstateWorkspace").cloned() else { continue };
        let file = match workspace.as_str() {
            "default" => path.clone(),
            other => workspace_dir.join(other).join("terraform.tfstate"),
        };
        let place = StateSecret { namespace: NAMESPACE.into(), workspace, suffix: suffix.clone() };
        let packed = place.read(client).await?.map(|stored| stored.packed).unwrap_or_default();
        // The backend stores an empty state as soon as a workspace is opened.
        let is_unused =
            packed.is_empty() || StateHeader::of(&packed).is_some_and(|it| it.serial == 0);
        if is_unused || file.metadata().is_ok_and(|present| present.len() > 0) {
            continue;
        }
        write(&file, &packed).with_context(|| format!("failed to write {}", file.display()))?;
        console.say(&format!(
            "The state has moved from the embedded cluster to {}, where tofu keeps it. \
             Keep that file out of version control.",
            file.display()
        ));
    }
    Ok(())
}

/// Writes the file atomically, readable only by its owner.
fn write(file: &Path, packed: &[u8]) -> Result<()> {
    let dir = file.parent().unwrap_or(file);
    std::fs::create_dir_all(dir)?;
    // Named so that the usual `.gitignore` patterns cover it, if a kill leaves it behind.
    let mut draft =
        tempfile::Builder::new().prefix("terraform.tfstate.").suffix(".backup").tempfile_in(dir)?;
    draft.write_all(unpack_state(packed)?.as_bytes())?;
    draft.as_file().sync_all()?;
    draft.persist(file)?;
    Ok(())
}
