//! The plan-only copies of objects, and of Flux sources, that are made for a pull request.

use std::{
    collections::{BTreeMap, HashSet},
    fmt::Debug,
    sync::Arc,
};

use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, DynamicObject, ObjectMeta, Patch, PatchParams, PostParams, Preconditions},
    runtime::reflector::ObjectRef,
};
use nigari_api::{
    Terraform,
    names::{
        PLANNER, PRIMARY, PULL_REQUEST, READS_OUTPUTS_OF, RECONCILE_REQUEST, REPLAN, label_value,
        object_name,
    },
    terraform::{
        BackendConfig, BranchPlanner, GitReference, GitSource, PlanOptions, ReadablePlan,
        Remediation, TerraformSpec,
    },
};
use nigari_kube_ext::{conditions::find, errors::is_status, key::dependency_keys};
use nigari_store::state_secret::StateSecret;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    Context, Error, Result,
    comment::Outcome,
    forge::{Head, PullRequest},
    primaries::Primary,
    short_hash,
};

/// Label: a hash that identifies the repository.
pub const REPOSITORY: &str = "nigari.dev/repository";
/// Label: a hash that identifies the shard.
pub const SHARD: &str = "nigari.dev/planner";
/// Annotation: a hash of what was written, which the API server's defaults do not change.
const WRITTEN: &str = "nigari.dev/copy";
/// Annotation: the original's name, which a label may be too short for.
pub const ORIGINAL: &str = "nigari.dev/copy-of";
/// Annotation: how many objects its pull request affects, if that is more than have a copy.
const AFFECTED: &str = "nigari.dev/affected-objects";
const COMMENT_ID: &str = "infra.weave.works/comment-id";
/// The field manager of tofu-controller's planner, whose copies this one takes over.
const FORMER_PLANNER: &str = "branch-planner";
/// Names this long are never shortened in a label.
const UNSHORTENED: usize = 40;
const TRIES: usize = 5;
pub const USES_CLOUD: &str = "It uses `cloud`, whose workspace runs its plans";

/// Makes the copies for one pull request.
pub struct Copier<'a> {
    pub context: &'a Context,
    /// The value of [`REPOSITORY`].
    pub repository: &'a str,
    /// The repository's path, as Git URLs have it.
    pub path: String,
    pub pull: &'a PullRequest,
    /// The latest comment that has asked for a new plan.
    pub replan: Option<String>,
}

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

impl Copier<'_> {
    fn metadata(&self, original: &impl Resource, name: String) -> ObjectMeta {
        let mut labels = original.labels().clone();
        let ours = [
            (PLANNER, "true".to_owned()),
            (PULL_REQUEST, self.pull.number.to_string()),
            (PRIMARY, label_value(&original.name_any())),
            (REPOSITORY, self.repository.to_owned()),
            (SHARD, shard(self.context)),
        ];
        labels.extend(ours.map(|(label, value)| (label.to_owned(), value)));
        ObjectMeta {
            name: Some(name),
            namespace: original.namespace(),
            labels: Some(labels),
            ..ObjectMeta::default()
        }
    }

    fn url(&self, primary: &Primary) -> String {
        let start = primary.url.to_ascii_lowercase().rfind(&self.path.to_ascii_lowercase());
        match (&self.pull.head, start) {
            (Head::Fork { path, .. }, Some(start)) => {
                format!("{}{path}.git", &primary.url[..start])
            }
            _ => primary.url.clone(),
        }
    }

    /// The copy of the primary's GitRepository. Objects with the same source share it.
    pub fn source(&self, primary: &Primary) -> Option<DynamicObject> {
        let (original, PullRequest { number, commit, head, .. }) =
            (primary.flux.as_ref()?, self.pull);
        let name = original.name_any();
        let hash = short_hash(&format!("{name}-{number}-{}", shard(self.context)));
        let mut spec = original.data["spec"].clone();
        spec["ref"] = match head {
            Head::Branch(branch) | Head::Fork { branch, .. } => {
                json!({ "branch": branch, "commit": commit })
            }
            // Flux can pin a commit only on a branch. The object's copy refuses any other commit.
            Head::ForkRef(name) => json!({ "name": name }),
        };
        spec["url"] = self.url(primary).into();
        spec["interval"] =
            format!("{}s", self.context.settings.source_interval.as_secs().max(1)).into();
        spec["suspend"] = false.into();
        let mut metadata =
            self.metadata(original, object_name(&name, &format!("-{hash}-pr-{number}")));
        metadata.annotations = Some([(RECONCILE_REQUEST.to_owned(), commit.clone())].into());
        Some(DynamicObject {
            types: original.types.clone(),
            metadata,
            data: json!({ "spec": spec }),
        })
    }

    /// The plan-only copy of the primary. [`Self::with_state`] sets its backend. With `spec.git`, the
    /// commit is merged into `base`.
    pub fn object(&self, primary: &Primary, base: Option<&String>) -> Terraform {
        let base = base.filter(|_| primary.flux.is_none()).cloned();
        let (original, commit) = (&primary.object, Some(self.pull.commit.clone()));
        let mut spec = TerraformSpec {
            branch_planner: Some(BranchPlanner {
                commit: commit.clone(),
                base,
                ..BranchPlanner::default()
            }),
            plan_only: Some(true),
            plan: Some(PlanOptions {
                lock: Some(false),
                ..original.spec.plan.clone().unwrap_or_default()
            }),
            store_readable_plan: Some(ReadablePlan::Human),
            interval: "0s".to_owned(),
            remediation: Some(Remediation { retries: Some(2), resume_at_interval: None }),
            approve_plan: None,
            force: None,
            destroy_resources_on_deletion: None,
            write_outputs_to_secret: None,
            cli_config_secret_ref: None,
            depends_on: None,
            tfstate: None,
            health_checks: None,
            enable_inventory: None,
            break_the_glass: None,
            always_cleanup_runner_pod: None,
            suspend: None,
            ..original.spec.clone()
        };
        if let Some(git) = &mut spec.git {
            (git.url, git.reference) =
                (self.url(primary), Some(GitReference { commit, ..GitReference::default() }));
        }
        if let Some((reference, source)) = spec.source_ref.as_mut().zip(self.source(primary)) {
            reference.name = source.name_any();
        }
        let name = object_name(&original.name_any(), &format!("-pr-{}", self.pull.number));
        let mut metadata = self.metadata(original, name);
        // The state's serial is part of the request, so that a changed state causes a new plan.
        let serial =
            original.status.as_ref().and_then(|it| it.state.as_ref()).map_or(0, |it| it.serial);
        let request =
            format!("serial {serial}, comment {}", self.replan.as_deref().unwrap_or("none"));
        let comment = self.replan.clone().map(|id| (COMMENT_ID.to_owned(), id));
        let parents = dependency_keys(original)
            .into_iter()
            .filter(|it| Some(&it.namespace) == original.metadata.namespace.as_ref());
        let parents =
            spec.terragrunt.as_ref().map(|_| Vec::from_iter(parents.map(|it| it.name)).join(","));
        let parents = parents.map(|names| (READS_OUTPUTS_OF.to_owned(), names));
        metadata.annotations =
            Some(BTreeMap::from_iter(comment.into_iter().chain(parents).chain([
                (RECONCILE_REQUEST.to_owned(), request),
                (ORIGINAL.to_owned(), original.name_any()),
            ])));
        Terraform { metadata, spec, status: None }
    }

    /// A copy with the files that the primary has now, at `commit`, and none of the pull request's.
    pub fn at_base(&self, primary: &Primary, commit: &str) -> Terraform {
        let (mut copy, commit) = (self.object(primary, None), Some(commit.to_owned()));
        let (spec, original) = (&mut copy.spec, &primary.object.spec);
        let reference = Some(GitReference { commit: commit.clone(), ..GitReference::default() });
        spec.git = original.git.clone().map(|git| GitSource { reference, ..git });
        spec.source_ref.clone_from(&original.source_ref);
        spec.branch_planner = Some(BranchPlanner { commit, ..BranchPlanner::default() });
        copy
    }

    /// `init` writes a state where it finds none, so a copy is pointed only at one that exists.
    pub async fn with_state(
        &self,
        primary: &Primary,
        mut copy: Terraform,
    ) -> Result<Result<Terraform, &'static str>> {
        let original = &primary.object;
        if original.spec.cloud.is_some() {
            return Ok(Err(USES_CLOUD));
        }
        let (state, is_new) = (StateSecret::of(original), original.metadata.uid.is_none());
        if state.is_none() && !is_new {
            let has_run = original
                .status
                .as_ref()
                .is_some_and(|it| it.state.is_some() || it.last_planned_revision.is_some());
            return Ok(has_run
                .then_some(copy)
                .ok_or("It has not run yet, so its backend may have no state"));
        }
        let mut found = None;
        if let Some(state) = state {
            let secrets = Api::<Secret>::namespaced(self.context.client.clone(), &state.namespace);
            // A manifest must not be able to ask what another namespace holds.
            if is_new && Some(&state.namespace) != original.metadata.namespace.as_ref() {
                return Ok(Err("It is new, and its state would be in another namespace"));
            }
            found = secrets
                .get_metadata_opt(&state.name())
                .await
                .map_err(Error::api("look for the state"))?
                .map(|_| state);
        }
        if found.is_some() && is_new {
            return Ok(Err("It is new here, and would take over a state that exists"));
        }
        if let Some(state) = found {
            let usual = BackendConfig {
                secret_suffix: Some(state.suffix),
                in_cluster_config: Some(true),
                ..BackendConfig::default()
            };
            copy.spec.backend_config.get_or_insert(usual);
        } else {
            let dir = format!(
                "/tmp/nigari-no-state-{}",
                original.uid().unwrap_or(short_hash(&copy.name_any()))
            );
            let empty = Some(format!(
                "backend \"local\" {{\n  path = \"{dir}/default\"\n  workspace_dir = \"{dir}\"\n}}"
            ));
            copy.spec.backend_config =
                Some(BackendConfig { custom_configuration: empty, ..BackendConfig::default() });
            copy.spec.backend_configs_from = None;
        }
        Ok(Ok(copy))
    }

    /// Refuses one copy more than its namespace's share. `coming` has the namespace and name of
    /// those that this pass wants, which the cache may not show yet.
    pub fn admit(
        &self,
        copy: &Terraform,
        coming: &HashSet<(Option<String>, String)>,
    ) -> Result<()> {
        let (copies, namespace) = (&self.context.copies, &copy.metadata.namespace);
        if copies.get(&ObjectRef::from_obj(copy)).is_some() {
            return Ok(());
        }
        let stored = copies.state().into_iter().map(|it| (it.namespace(), it.name_any()));
        let all = stored.chain(coming.iter().cloned()).filter(|(home, _)| home == namespace);
        let limit = self.context.settings.copies.of(namespace.as_deref().unwrap_or_default());
        if all.collect::<HashSet<_>>().len() as u64 <= limit {
            return Ok(());
        }
        Err(Error::new(format!(
            "Its namespace has its {limit} copies for pull requests. Close other pull requests, or \
             ask an administrator to raise --pull-request-copies"
        )))
    }

    /// Returns the copy as it is stored.
    pub async fn ensure_object(&self, wanted: Terraform) -> Result<Terraform> {
        let cached = self.context.copies.get(&ObjectRef::from_obj(&wanted));
        if let Some(cached) =
            cached.filter(|it| it.annotations().get(WRITTEN) == Some(&hash(&wanted)))
        {
            return Ok(Terraform::clone(&cached));
        }
        let api =
            Api::namespaced(self.context.client.clone(), &wanted.namespace().unwrap_or_default());
        ensure(&api, wanted, |next: &mut Terraform, stored| {
            let is_asked = next.annotations().get(RECONCILE_REQUEST)
                != stored.annotations().get(RECONCILE_REQUEST);
            let pending =
                stored.status.as_ref().and_then(|it| it.plan.pending.as_ref()).filter(|_| is_asked);
            let dropped = pending.or(stored.annotations().get(REPLAN));
            next.annotations_mut().extend(dropped.map(|id| (REPLAN.to_owned(), id.clone())));
        })
        .await
    }
}

fn hash(wanted: &impl Serialize) -> String {
    short_hash(&json!(wanted).to_string())
}

/// Creates or replaces `wanted`, and never anything that is not a copy.
pub async fn ensure<K>(api: &Api<K>, mut wanted: K, adjust: impl Fn(&mut K, &K)) -> Result<K>
where
    K: Resource + Clone + Debug + Serialize + DeserializeOwned,
{
    let (name, hash, params) = (wanted.name_any(), hash(&wanted), PostParams::default());
    wanted.annotations_mut().insert(WRITTEN.to_owned(), hash.clone());
    for _ in 0..TRIES {
        let written = match api.get_opt(&name).await.map_err(Error::api(format!("read {name}")))? {
            None => api.create(&params, &wanted).await,
            Some(stored) if !is_copy(&stored) => {
                return Err(Error::new(format!(
                    "The copy needs the name {name}, which is taken; rename that object"
                )));
            }
            Some(stored)
                if stored.annotations().get(WRITTEN) == Some(&hash)
                    || stored.meta().deletion_timestamp.is_some() =>
            {
                return Ok(stored);
            }
            Some(stored) => {
                let mut next = wanted.clone();
                adjust(&mut next, &stored);
                next.meta_mut().resource_version = stored.resource_version();
                next.meta_mut().finalizers.clone_from(&stored.meta().finalizers);
                api.replace(&name, &params, &next).await
            }
        };
        match written {
            Err(error) if is_status(&error, 409) => {}
            written => return written.map_err(Error::api(format!("write {name}"))),
        }
    }
    Err(Error::new(format!("Something else keeps changing {name}")))
}

/// The copies of the repository with this value of [`REPOSITORY`], by their pull request's number.
pub fn by_pull(context: &Context, repository: &str) -> BTreeMap<u64, Vec<Arc<Terraform>>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for copy in context.copies.state() {
        let label = |name: &str| copy.labels().get(name).map_or("", String::as_str);
        if let Ok(number) = label(PULL_REQUEST).parse()
            && label(REPOSITORY) == repository
            && is_removable(&copy)
        {
            all.entry(number).or_default().push(copy);
        }
    }
    all
}

fn affected(copy: &Terraform) -> Option<usize> {
    copy.annotations().get(AFFECTED)?.parse().ok()
}

/// Notes on a pull request's `copies` that it affects `count` objects. After the merge and a
/// restart, they are all that is left of it.
pub async fn note_affected(
    context: &Context,
    copies: &[Arc<Terraform>],
    count: usize,
) -> Result<()> {
    let wanted = Some(count).filter(|count| *count > copies.len());
    for copy in copies.iter().filter(|it| affected(it) != wanted) {
        let annotations = json!({ AFFECTED: wanted.map(|it| it.to_string()) });
        patch(context, copy, json!({ "metadata": { "annotations": annotations } })).await?;
    }
    Ok(())
}

/// How many of the objects that a pull request affects have none of its `copies`.
pub fn count_uncopied(copies: &[Arc<Terraform>]) -> usize {
    let all = copies.iter().filter_map(|it| affected(it)).max();
    all.unwrap_or_default().saturating_sub(copies.len())
}

/// Keeps a copy's plan as it is, whatever becomes of its inputs.
pub async fn freeze(context: &Context, copy: &Terraform) -> Result<()> {
    patch(context, copy, json!({ "spec": { "suspend": true } })).await
}

/// A cached copy may be gone, which is no error.
async fn patch(context: &Context, copy: &Terraform, change: Value) -> Result<()> {
    let (namespace, name) = (copy.namespace().unwrap_or_default(), copy.name_any());
    let api = Api::<Terraform>::namespaced(context.client.clone(), &namespace);
    match api.patch(&name, &PatchParams::default(), &Patch::Merge(change)).await {
        Err(error) if !is_status(&error, 404) => Err(Error::api(format!("update {name}"))(error)),
        _ => Ok(()),
    }
}

pub async fn delete_object(context: &Context, copy: &Terraform) -> Result<()> {
    let namespace = copy.namespace().unwrap_or_default();
    delete(&Api::namespaced(context.client.clone(), &namespace), copy).await
}

/// Deletes `copy` only if its UID matches, since a cached copy may have been recreated.
pub async fn delete<K: Resource + Clone + Debug + DeserializeOwned>(
    api: &Api<K>,
    copy: &K,
) -> Result<()> {
    let same = DeleteParams::default()
        .preconditions(Preconditions { uid: copy.uid(), resource_version: None });
    match api.delete_opt(&copy.name_any(), &same).await {
        Err(error) if !is_status(&error, 409) => {
            Err(Error::api(format!("delete {}", copy.name_any()))(error))
        }
        _ => Ok(()),
    }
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
