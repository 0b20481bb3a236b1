//! The files and values that a run is given, and their fingerprint.

use std::{path::PathBuf, sync::Arc};

use nigari_api::{
    Terraform,
    terraform::{DestroyBundle, Skip, TerraformSpec},
};
use nigari_runner::MAX_VARIABLES_BYTES;
use nigari_source::{Module, Scope, Snapshot};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    Inputs, Policy, Unavailable, backend,
    data::{self, Data, Exemptions},
    dependencies::Upstream,
    files::{self, Files},
    source,
    variables::{self, Variables},
};
use crate::{
    bundle::Blobs,
    context::{Context, Key},
    problem::{Problem, reason},
};

#[derive(Clone)]
pub(crate) struct Material {
    pub inputs: Inputs,
    pub recipe: Recipe,
    pub source: SourceFiles,
    /// Whether `init` would install the same again.
    pub is_pinned: bool,
    exemptions: Exemptions,
}

impl Material {
    /// The names of the variables, and of the parts of `values`, that must not be reported.
    pub fn secret_variables(&self) -> impl Iterator<Item = &String> {
        let variables = &self.recipe.variables;
        variables.secret.difference(&variables.plain).chain(&variables.secret_parts.paths)
    }

    /// The other texts that must not be.
    pub fn secret_texts(&self) -> Vec<String> {
        let mut texts = self.recipe.secrets.clone();
        for exempt in self.exemptions.plain_texts.iter().chain(&self.exemptions.settings) {
            if let Some(position) = texts.iter().position(|text| text == exempt) {
                texts.swap_remove(position);
            }
        }
        texts.extend(self.recipe.variables.secret_parts.texts.iter().cloned());
        texts
    }

    /// Texts that must not be logged, and may stand in a plan.
    pub fn secret_settings(&self) -> Vec<String> {
        let texts = self.secret_texts();
        let variables =
            self.secret_variables().filter_map(|name| self.recipe.variables.values.get(name));
        let others = Vec::from_iter(variables.flat_map(nigari_runner::leaves).chain(texts));
        self.exemptions.settings.iter().filter(|it| !others.contains(it)).cloned().collect()
    }
}

/// Everything but the source. It is stored as JSON in a destroy bundle, so fields are only added.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Recipe {
    pub module: String,
    pub backend: String,
    pub workspace: String,
    pub variables: Variables,
    #[serde(default)]
    pub variable_files: Vec<String>,
    #[serde(default)]
    pub targets: Vec<String>,
    #[serde(default)]
    pub files: Files,
    /// Texts from Secrets that are no variable's whole value.
    #[serde(default)]
    pub secrets: Vec<String>,
}

#[derive(Clone)]
pub(crate) enum SourceFiles {
    /// A fetched revision, and the paths in it that the module can reach.
    Fetched { snapshot: Arc<Snapshot>, reach: Vec<PathBuf> },
    /// The digest of a blob.
    Stored(String),
}

/// The live source and inputs. A deleted object that has lost them gets the last applied ones.
pub(super) async fn gather(
    context: &Context,
    object: &Terraform,
    policy: &Policy,
    upstream: &[Upstream],
) -> Result<Material, Unavailable> {
    let kept = object.status.as_ref().and_then(|status| status.destroy_bundle.as_ref());
    let live = live(context, object, policy, upstream).await;
    let Some(kept) = kept.filter(|_| object.metadata.deletion_timestamp.is_some()) else {
        return live;
    };
    match live {
        Err(Unavailable::Unusable(_)) => last_applied(context, object, policy, kept).await,
        // An optional Secret may have gone too, and a variable's default may point somewhere else.
        Ok(live) => match stored_recipe(context, object, kept).await {
            Ok(stored)
                if stored
                    .variables
                    .values
                    .keys()
                    .any(|name| !live.recipe.variables.values.contains_key(name)) =>
            {
                last_applied(context, object, policy, kept).await
            }
            Err(problem) if !problem.permanent => Err(problem.into()),
            _ => Ok(live),
        },
        fetching => fetching,
    }
}

async fn live(
    context: &Context,
    object: &Terraform,
    policy: &Policy,
    upstream: &[Upstream],
) -> Result<Material, Unavailable> {
    let (spec, key) = (&object.spec, &context.trust.fingerprint_key);
    let kubeconfig = context.settings.process().and_then(|process| process.kubeconfig.as_deref());
    if !context.settings.behaviour.default_backend
        && spec.backend_config.is_none()
        && spec.cloud.is_none()
    {
        let message = "DISABLE_TF_K8S_BACKEND is set, so the state would be lost with the runner; set spec.backendConfig";
        return Err(Problem::permanent(reason::INVALID_SPEC, message).into());
    }
    let backend = backend::render(spec, &Key::of(object), kubeconfig)?;
    let workspace = backend::workspace(spec.workspace.as_deref())?;
    let latest = source::latest(context, object, policy).await?;
    let snapshot = context.revisions.choose(context, object, upstream, latest).await;
    let module = module_of(context, spec, &snapshot, false).await?;
    let mut secrets = Vec::from_iter(spec.cloud.iter().filter_map(|cloud| cloud.token.clone()));
    let mut exemptions = Exemptions::default();
    let recipe = Recipe {
        module: module.path.display().to_string(),
        backend,
        workspace,
        variables: variables::collect(context, object, &mut secrets, &mut exemptions).await?,
        variable_files: spec.tf_vars_files.clone().unwrap_or_default(),
        targets: spec.targets.clone().unwrap_or_default(),
        files: files::collect(context, object, &mut secrets, &mut exemptions).await?,
        secrets,
    };
    let flags = [spec.destroy, spec.force, spec.override_lock_file].map(|flag| flag == Some(true));
    let settings = json!([
        recipe,
        policy.one_off,
        flags,
        // A pending plan has passed these webhooks, and is stored in this form.
        spec.webhooks,
        spec.store_readable_plan,
        spec.engine,
        // The runner's identity and environment decide which account a plan acts on.
        spec.service_account_name,
        spec.runner_pod_template,
        surroundings(context, object, upstream).await?,
    ])
    .to_string();
    if settings.len() as u64 > MAX_VARIABLES_BYTES {
        let message = format!(
            "The variables are past {} MiB in all; pass fewer keys",
            MAX_VARIABLES_BYTES >> 20
        );
        return Err(Problem::permanent(reason::VARS_FAILED, message).into());
    }
    // With the UID, a tenant cannot test guesses by comparing the fingerprints of two objects.
    let uid = object.metadata.uid.as_deref().unwrap_or_default();
    let fingerprint =
        key.sign(&[uid.as_bytes(), module.fingerprint.as_bytes(), settings.as_bytes()]);
    let is_pinned = module.is_pinned && spec.override_lock_file != Some(true);
    Ok(Material {
        is_pinned,
        exemptions,
        inputs: Inputs {
            is_conclusive: match spec
                .change_detection
                .as_ref()
                .and_then(|it| it.skip)
                .unwrap_or_default()
            {
                Skip::WhenSafe => is_pinned && !module.runs_programs,
                Skip::Always => true,
                Skip::Never => false,
            },
            revision: snapshot.revision().to_owned(),
            fingerprint,
            one_off: policy.one_off.clone(),
            needs_clone: module.needs_clone,
        },
        recipe,
        source: SourceFiles::Fetched { snapshot, reach: module.reach },
    })
}

pub(crate) async fn module_of(
    context: &Context,
    spec: &TerraformSpec,
    snapshot: &Snapshot,
    named_only: bool,
) -> Result<Module, Problem> {
    let detection = spec.change_detection.clone().unwrap_or_default();
    let scope = Scope {
        files: spec.tf_vars_files.clone().unwrap_or_default(),
        globs: detection.include.unwrap_or_default(),
        is_complete: named_only || detection.skip == Some(Skip::Always),
    };
    let (path, key) = (spec.path.as_deref().unwrap_or_default(), &context.trust.fingerprint_key);
    snapshot.module_with(path, &scope, key).await.map_err(|error| Problem::of_source(&error))
}

/// Hashes of what reaches a run by other ways: through its pod, or a dependency's state.
async fn surroundings(
    context: &Context,
    object: &Terraform,
    upstream: &[Upstream],
) -> Result<Vec<String>, Problem> {
    let hash = |data: &Option<Data>| {
        let parts =
            data.iter().flat_map(|it| it.iter()).flat_map(|(key, value)| [key.as_bytes(), value]);
        context.trust.fingerprint_key.sign(&Vec::from_iter(parts))
    };
    let mut hashes = Vec::from_iter(upstream.iter().map(|other| hash(&other.outputs)));
    for source in data::of_pod(&object.spec) {
        let key = Key::of(object).sibling(source.name);
        hashes.push(hash(&data::read(context, source.kind, &key, reason::RUNNER_FAILED).await?));
    }
    Ok(hashes)
}

async fn stored_recipe(
    context: &Context,
    object: &Terraform,
    kept: &DestroyBundle,
) -> Result<Recipe, Problem> {
    let stored = Blobs::of(&context.client, object).get(&kept.inputs_digest).await?;
    // The parser's own message could quote a value.
    serde_json::from_slice(&stored)
        .map_err(|_| Problem::permanent(reason::STORAGE_FAILED, "The stored inputs cannot be read"))
}

async fn last_applied(
    context: &Context,
    object: &Terraform,
    policy: &Policy,
    kept: &DestroyBundle,
) -> Result<Material, Unavailable> {
    let recipe = stored_recipe(context, object, kept).await?;
    let source = match &kept.source_digest {
        Some(digest) => SourceFiles::Stored(digest.clone()),
        None => {
            let snapshot = source::at_revision(context, object, policy, &kept.revision).await?;
            SourceFiles::Fetched { snapshot, reach: vec![PathBuf::new()] }
        }
    };
    let inputs = Inputs {
        revision: kept.revision.clone(),
        fingerprint: kept.fingerprint.clone(),
        one_off: None,
        is_conclusive: false,
        needs_clone: false,
    };
    Ok(Material { inputs, recipe, source, is_pinned: false, exemptions: Exemptions::default() })
}
