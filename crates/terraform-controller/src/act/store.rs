//! Keeping a pending plan, and what a later destroy needs.

use nigari_api::{
    Reason, Terraform,
    terraform::{DestroyBundle, SavedPlan},
};
use nigari_base::files::blocking;
use nigari_kube_ext::{key::Key, problem::Problem};
use nigari_protocol::{Artifact, client};
use nigari_store::{
    bundle::{Blobs, MAX_SOURCE_BYTES, text_of_plan},
    views,
};
use serde_json::json;

use super::Actor;
use crate::model::{RunInputs, SourceFiles};

/// Fetches the plan from the runner at the gate, and stores it with its source and its view. If the
/// view cannot be stored, the plan still is, and that problem is returned with it.
pub(super) async fn plan(
    actor: &Actor,
    object: &Terraform,
    run: &Key,
    draft: SavedPlan,
    files: Option<&SourceFiles>,
) -> Result<(SavedPlan, Option<Problem>), Problem> {
    let blobs = Blobs::of(&actor.cluster.client, object);
    // Fetch the diff first: from it, the runner learns what to mask in the archive's text.
    let diff = actor.runs.fetch(run, Artifact::PlanDiff).await;
    let archive = actor.runs.fetch(run, Artifact::Plan).await.map_err(|error| {
        let permanent = matches!(error, client::Error::TooLarge(_));
        Problem { permanent, ..Problem::of(Reason::StorageFailed, "store the plan")(error) }
    })?;
    let digest = blobs.put(&archive).await?;
    let view = async {
        let diff = diff.map_err(Problem::of(Reason::StorageFailed, "fetch the plan's view"))?;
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
    Ok(DestroyBundle {
        revision: inputs.summary.revision.clone(),
        fingerprint: inputs.summary.fingerprint.clone(),
        source_digest: source(&blobs, &inputs.source).await?,
        inputs_digest: blobs.put(recipe.to_string().as_bytes()).await?,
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
