//! Keeping a pending plan, and what a later destroy needs.

use nigari_api::{
    Terraform,
    terraform::{ActiveRun, DestroyBundle, SavedPlan},
};
use nigari_runner::{
    client,
    protocol::{Artifact, Gate},
};
use serde_json::json;

use crate::{
    bundle::{Blobs, MAX_SOURCE_BYTES, blocking, text_of_plan},
    context::{Context, Key},
    decide::{changes, shape},
    observe::{Material, Observed, SourceFiles},
    problem::{Problem, reason::STORAGE_FAILED},
    report::state_identity,
    views,
};

/// Fetches the plan from the runner at the gate, and stores it with its source and its view. A plan
/// whose view fails is stored all the same, and the problem comes with it.
pub(super) async fn plan(
    context: &Context,
    seen: &Observed,
    active: &ActiveRun,
    material: Option<&Material>,
    id: &str,
    gate: &Gate,
) -> Result<(SavedPlan, Option<Problem>), Problem> {
    let object = &seen.object;
    let blobs = Blobs::of(&context.client, object);
    let run = Key::of(object).sibling(&active.name);
    // First, since the runner learns from it what to mask in the archive's text.
    let diff = context.attendants.fetch(&run, Artifact::PlanDiff).await;
    let archive = context.attendants.fetch(&run, Artifact::Plan).await.map_err(|error| {
        let permanent = matches!(error, client::Error::TooLarge(_));
        Problem { permanent, ..Problem::of(STORAGE_FAILED, "store the plan")(error) }
    })?;
    let digest = blobs.put(&archive).await?;
    let view = async {
        let diff = diff.map_err(Problem::of(STORAGE_FAILED, "fetch the plan's view"))?;
        views::store(&context.client, object, id, diff, text_of_plan(archive).await?).await
    };
    let view = view.await;
    let saved = SavedPlan {
        id: id.to_owned(),
        fingerprint: active.spec.fingerprint.clone(),
        revision: active.spec.revision.clone(),
        source_digest: match material {
            Some(material) => source(&blobs, &material.source).await?,
            None => None,
        },
        digest,
        engine: gate.engine.clone(),
        state: state_identity(&gate.state.clone().unwrap_or_default()),
        changes: changes(gate),
        shape: shape(gate),
        guard: active.spec.guard.clone(),
        findings: seen.progress.iter().flat_map(|it| it.verdict.findings.clone()).collect(),
        for_deletion: seen.is_deleted().then_some(true),
        view_digest: view.clone().ok(),
    };
    Ok((saved, view.err()))
}

/// Stores `material` for an object that destroys on deletion. `None` if nothing new is needed.
pub(super) async fn for_destroy(
    context: &Context,
    object: &Terraform,
    material: Option<&Material>,
) -> Result<Option<DestroyBundle>, Problem> {
    let kept = object.status.as_ref().and_then(|status| status.destroy_bundle.as_ref());
    let is_kept = |material: &Material| {
        kept.is_some_and(|kept| {
            kept.fingerprint == material.inputs.fingerprint
                && (kept.source_digest.is_some() || kept.revision == material.inputs.revision)
        })
    };
    let needed = object.spec.destroy_resources_on_deletion == Some(true)
        && object.metadata.deletion_timestamp.is_none();
    let Some(material) = material.filter(|material| needed && !is_kept(material)) else {
        return Ok(None);
    };

    let blobs = Blobs::of(&context.client, object);
    let mut inputs = json!(material.recipe);
    // The digest is in status, where it must not help anyone to guess a secret. The salt is
    // derived, so that a repeated step stores the same blob.
    inputs["salt"] = context
        .trust
        .fingerprint_key
        .sign(&[b"salt", material.inputs.fingerprint.as_bytes()])
        .into();
    Ok(Some(DestroyBundle {
        revision: material.inputs.revision.clone(),
        fingerprint: material.inputs.fingerprint.clone(),
        source_digest: source(&blobs, &material.source).await?,
        inputs_digest: blobs.put(inputs.to_string().as_bytes()).await?,
    }))
}

/// Stores what the module can reach, unless that is past the cap.
async fn source(blobs: &Blobs<'_>, files: &SourceFiles) -> Result<Option<String>, Problem> {
    let (snapshot, reach) = match files {
        SourceFiles::Stored(digest) => return Ok(Some(digest.clone())),
        SourceFiles::Fetched { snapshot, reach } => (snapshot.clone(), reach.clone()),
    };
    let pack = move || {
        let scratch = nigari_runner::private_temp_dir()?;
        let file = scratch.path().join("source.tar.gz");
        let fits = snapshot.pack(&reach, MAX_SOURCE_BYTES, &file).map_err(std::io::Error::other)?;
        fits.then(|| std::fs::read(file)).transpose()
    };
    match blocking(pack).await.map_err(Problem::of(STORAGE_FAILED, "pack the source"))? {
        Some(bytes) => blobs.put(&bytes).await.map(Some),
        None => Ok(None),
    }
}
