//! Keeping a pending plan, and what a later destroy needs.

use nigari_api::{
    Reason, Terraform,
    terraform::{DestroyBundle, SavedPlan},
};
use nigari_base::{files::blocking, spool::Spool};
use nigari_kube_ext::{key::Key, problem::Problem};
use nigari_protocol::Artifact;
use nigari_store::{
    bundle::{Blobs, MAX_SOURCE_BYTES, text_of_plan},
    views,
};
use serde_json::json;

use super::Actor;
use crate::{
    heavy::Turn,
    model::{RunInputs, SourceFiles},
};

/// About how many times larger a plan is once it is unpacked.
const UNPACKED_FACTOR: u64 = 32;

/// Reads into memory what a run's task has fetched.
pub(super) async fn load(turn: &Turn, fetched: Result<Spool, Problem>) -> Result<Vec<u8>, Problem> {
    turn.read(&fetched?).await.map_err(Problem::of(Reason::StorageFailed, "read a temporary file"))
}

/// Stores the plan with its source and its view. If the view cannot be stored,
/// the plan still is, and that problem is returned with it.
pub(super) async fn plan(
    actor: &Actor,
    turn: &Turn,
    object: &Terraform,
    run: &Key,
    draft: SavedPlan,
    files: Option<&SourceFiles>,
) -> Result<(SavedPlan, Option<Problem>), Problem> {
    let blobs = Blobs::of(&actor.cluster.client, object);
    let archive = actor.runs.collected(run, Artifact::Plan)?;
    turn.take_for(archive.size() * UNPACKED_FACTOR).await;
    let is_pull_request = object.spec.pull_request_commit().is_some();
    actor.storage.admit_plan(&run.namespace, archive.size(), is_pull_request)?;
    let archive = load(turn, Ok(archive)).await?;
    let digest = blobs.put(&archive).await?;
    let view = async {
        let diff = load(turn, actor.runs.collected(run, Artifact::PlanDiff)).await?;
        views::store(&actor.cluster.client, object, &draft.id, diff, text_of_plan(archive).await?)
            .await
    };
    let view = view.await;
    let source_digest = match files {
        Some(files) => source(&blobs, files).await?,
        None => None,
    };
    let saved = SavedPlan { digest, source_digest, view_digest: view.clone().ok(), ..draft };
    Ok((saved, view.err()))
}

/// Stores what a destroy needs once the source and the inputs may be gone.
pub(super) async fn for_destroy(
    actor: &Actor,
    object: &Terraform,
    inputs: &RunInputs,
) -> Result<DestroyBundle, Problem> {
    let blobs = Blobs::of(&actor.cluster.client, object);
    let mut recipe = json!(inputs.recipe);
    // The digest is in status, where it must not help anyone to guess a secret. The salt is
    // derived, so that a repeated step stores the same blob.
    recipe["salt"] =
        actor.fingerprint_key.sign(&[b"salt", inputs.summary.fingerprint.as_bytes()]).into();
    let recipe = recipe.to_string();
    // Applying a pending plan is how room is made, and a bundle that is replaced frees its own.
    let status = object.status.as_ref();
    if status.is_none_or(|it| it.plan.saved.is_none() && it.destroy_bundle.is_none()) {
        actor.storage.admit_plan(&Key::of(object).namespace, recipe.len() as u64, false)?;
    }
    Ok(DestroyBundle {
        revision: inputs.summary.revision.clone(),
        fingerprint: inputs.summary.fingerprint.clone(),
        source_digest: source(&blobs, &inputs.source).await?,
        inputs_digest: blobs.put(recipe.as_bytes()).await?,
    })
}

/// Stores the files that the module can reach. `None` if they exceed the size limit.
async fn source(blobs: &Blobs<'_>, files: &SourceFiles) -> Result<Option<String>, Problem> {
    let (snapshot, reach) = match files {
        SourceFiles::Stored(digest) => return Ok(Some(digest.clone())),
        SourceFiles::Fetched { snapshot, reach } => (snapshot.clone(), reach.clone()),
    };
    let pack = move || {
        let scratch = nigari_base::files::private_temp_dir()?;
        let file = scratch.path().join("source.tar.gz");
        let fits = snapshot.pack(&reach, MAX_SOURCE_BYTES, &file).map_err(std::io::Error::other)?;
        fits.then(|| std::fs::read(file)).transpose()
    };
    match blocking(pack).await.map_err(Problem::of(Reason::StorageFailed, "pack the source"))? {
        Some(bytes) => blobs.put(&bytes).await.map(Some),
        None => Ok(None),
    }
}
