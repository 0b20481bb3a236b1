//! What a copy says: its original's spec, at the pull request's commit, with no way to apply.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Resource, ResourceExt,
    api::{DynamicObject, ObjectMeta},
};
use nigari_api::{
    Terraform,
    names::{
        PLANNER, PRIMARY, PULL_REQUEST, READS_OUTPUTS_OF, RECONCILE_REQUEST, label_value,
        object_name,
    },
    terraform::{
        BackendConfig, BranchPlanner, GitReference, GitSource, PlanOptions, ReadablePlan,
        Remediation, TerraformSpec,
    },
};
use nigari_kube_ext::key::dependency_keys;
use nigari_store::state_secret::StateSecret;
use serde_json::json;

use super::{ORIGINAL, REPOSITORY, SHARD, shard};
use crate::{
    Context, Error, Result,
    forge::{Head, PullRequest},
    primaries::Primary,
    short_hash,
};

const COMMENT_ID: &str = "infra.weave.works/comment-id";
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
}
