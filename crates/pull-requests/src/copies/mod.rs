//! The plan-only copies of objects, and of Flux sources, that are made for a pull request.

mod copier;
mod stored;

use kube::{Resource, ResourceExt};
use nigari_api::{
    Terraform,
    names::{PLANNER, PRIMARY, PULL_REQUEST, RECONCILE_REQUEST},
};
use nigari_kube_ext::conditions::find;

pub use self::{
    copier::{Copier, USES_CLOUD},
    stored::{
        admit, by_pull, count_uncopied, delete, delete_object, ensure, ensure_object, freeze,
        note_affected,
    },
};
use crate::{Context, comment::Outcome, short_hash};

/// Label: a hash that identifies the repository.
pub const REPOSITORY: &str = "nigari.dev/repository";
/// Label: a hash that identifies the shard.
pub const SHARD: &str = "nigari.dev/planner";
/// Annotation: a hash of what was written, which the API server's defaults do not change.
const WRITTEN: &str = "nigari.dev/copy";
/// Annotation: the original's name, which a label may be too short for.
pub const ORIGINAL: &str = "nigari.dev/copy-of";
/// The field manager of tofu-controller's planner, whose copies this one takes over.
const FORMER_PLANNER: &str = "branch-planner";
/// Names this long are never shortened in a label.
const UNSHORTENED: usize = 40;

pub fn shard(context: &Context) -> String {
    short_hash(context.settings.label_selector.as_deref().unwrap_or_default())
}

/// Whether a planner has made `object`. Labels alone do not say so: people copy manifests, and tools
/// copy labels.
pub fn is_copy(object: &impl Resource) -> bool {
    let (name, label) =
        (object.name_any(), |name: &str| object.labels().get(name).map_or("", String::as_str));
    let original = label(PRIMARY).get(..UNSHORTENED).unwrap_or(label(PRIMARY));
    let mut managers = object.managed_fields().iter().filter_map(|it| it.manager.as_deref());
    label(PLANNER) == "true"
        && name.starts_with(original)
        && name.ends_with(&format!("-pr-{}", label(PULL_REQUEST)))
        && (object.annotations().contains_key(WRITTEN) || managers.any(|it| it == FORMER_PLANNER))
}

/// Whether `object` is a copy that can be deleted. One that can apply could destroy something.
pub fn is_removable(object: &Terraform) -> bool {
    is_copy(object)
        && object.spec.plan_only == Some(true)
        && object.metadata.deletion_timestamp.is_none()
}

/// What the copy has found. A plan's text is left to the caller.
pub fn outcome(copy: &Terraform) -> Outcome {
    let status = copy.status.as_ref().filter(|status| {
        copy.metadata.deletion_timestamp.is_none()
            && status.observed_generation == copy.metadata.generation
            && status.last_handled_reconcile_at.as_ref()
                == copy.annotations().get(RECONCILE_REQUEST)
            && find(&status.conditions, "Reconciling").is_none()
    });
    let Some((status, ready)) = status.and_then(|it| Some((it, find(&it.conditions, "Ready")?)))
    else {
        return Outcome::Planning;
    };
    match (&status.plan.saved, ready.status.as_str()) {
        (_, "False") if ready.reason != "PlanDenied" => Outcome::Failed(ready.message.clone()),
        (Some(plan), _) => Outcome::Planned {
            changes: plan.changes,
            findings: plan.findings.clone(),
            text: String::new(),
        },
        (None, "True") => Outcome::NoChanges,
        (None, _) => Outcome::Planning,
    }
}
