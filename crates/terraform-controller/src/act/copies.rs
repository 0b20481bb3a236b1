//! Copies of the latest plan, in tofu-controller's format, for the tools that read it.
//!
//! Nothing is ever applied from these.

use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, Secret},
};
use kube::{
    Api, Resource, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, ListParams, ObjectMeta},
};
use nigari_api::{
    Reason, Terraform,
    names::{label_value, object_name},
};
use nigari_base::{
    digest::sha256,
    files::{blocking, gzip},
};
use nigari_kube_ext::{key::Key, objects::post, problem::Problem, scope::ClusterScope};
use nigari_protocol::Artifact;
use nigari_store::usage::SIZE_ANNOTATION;
use serde_json::{Value, json};

use super::{Actor, store::load};
use crate::{heavy::Turn, model::readable_form};

const PREFIX: &str = "infra.contrib.fluxcd.io/plan";
const SLICE_BYTES: usize = 1 << 20;
const MAX_SLICES: usize = 32;

/// The objects that hold one form of an object's plans.
struct PlanCopies<'a> {
    api: Api<DynamicObject>,
    resource: ApiResource,
    object: &'a Terraform,
    form: Artifact,
}

/// Writes the plan's copies. For a plan that is no longer pending, the binary copy has only its id.
pub(super) async fn publish(
    actor: &Actor,
    turn: &Turn,
    object: &Terraform,
    run: &Key,
    id: &str,
    is_pending: bool,
) -> Result<(), Problem> {
    let (cluster, is_pull_request) = (&actor.cluster, object.spec.pull_request_commit().is_some());
    for form in [Artifact::PlanFile].into_iter().chain(readable_form(object)) {
        let plan = match form {
            Artifact::PlanFile if !is_pending => Vec::new(),
            _ => load(turn, actor.runs.collected(run, form)).await?,
        };
        let copies = PlanCopies::new(cluster, object, form);
        let admitted = blocking(move || slices(form, &plan))
            .await
            .map_err(Problem::of(Reason::StorageFailed, "copy the plan"))
            .and_then(|slices| match slices.iter().map(|it| size(&it.0)).sum() {
                0 => Ok(slices),
                bytes => actor
                    .storage
                    .admit_plan(&run.namespace, bytes, is_pull_request)
                    .map(|()| slices),
            });
        let slices = match admitted {
            Ok(slices) => slices,
            // The copy of an earlier plan must not be taken for this one's.
            Err(problem) => return copies.replace_all("", Vec::new()).await.and(Err(problem)),
        };
        copies.replace_all(id, slices).await?;
    }
    // An edit of the spec has had them removed already. This catches one that tofu-controller left,
    // which a reader could take for the pending plan's.
    if is_pending { remove_unwanted(cluster, object).await } else { Ok(()) }
}

fn size(data: &Value) -> u64 {
    data["tfplan"].as_str().map_or(0, |text| text.len() as u64)
}

/// Removes the readable forms that the spec does not ask for.
pub(super) async fn remove_unwanted(
    cluster: &ClusterScope,
    object: &Terraform,
) -> Result<(), Problem> {
    for form in [Artifact::PlanJson, Artifact::PlanText] {
        if readable_form(object) != Some(form) {
            PlanCopies::new(cluster, object, form).replace_all("", Vec::new()).await?;
        }
    }
    Ok(())
}

pub(super) async fn remove(cluster: &ClusterScope, object: &Terraform) -> Result<(), Problem> {
    for form in [Artifact::PlanFile, Artifact::PlanJson, Artifact::PlanText] {
        PlanCopies::new(cluster, object, form).replace_all("", Vec::new()).await?;
    }
    Ok(())
}

/// The data and hash of each chunk. A single chunk has the plan's hash, and several each their own.
fn slices(form: Artifact, plan: &[u8]) -> std::io::Result<Vec<(Value, String)>> {
    let mut slices = Vec::new();
    if form == Artifact::PlanText {
        let text = String::from_utf8_lossy(plan);
        let mut rest = &*text;
        while !rest.is_empty() {
            let (slice, later) = rest.split_at(rest.floor_char_boundary(SLICE_BYTES));
            slices.push((json!({ "tfplan": slice }), sha256(slice.as_bytes())));
            rest = later;
        }
    } else if !plan.is_empty() {
        let slice = |bytes: &[u8]| (json!({ "tfplan": ByteString(bytes.to_vec()) }), sha256(bytes));
        slices.extend(gzip(plan)?.chunks(SLICE_BYTES).map(slice));
    }
    match &mut slices[..] {
        [] => slices.push((json!({}), sha256(plan))),
        [(_, hash)] => *hash = sha256(plan),
        many if many.len() > MAX_SLICES => {
            return Err(std::io::Error::other(format!("it is past {MAX_SLICES} MiB")));
        }
        _ => {}
    }
    Ok(slices)
}

impl<'a> PlanCopies<'a> {
    fn new(cluster: &ClusterScope, object: &'a Terraform, form: Artifact) -> Self {
        let resource = match form {
            Artifact::PlanText => ApiResource::erase::<ConfigMap>(&()),
            _ => ApiResource::erase::<Secret>(&()),
        };
        let api =
            Api::namespaced_with(cluster.client.clone(), &Key::of(object).namespace, &resource);
        Self { api, resource, object, form }
    }

    fn plan_name(&self) -> String {
        self.object.name_any() + if self.form == Artifact::PlanJson { ".json" } else { "" }
    }

    fn workspace(&self) -> &str {
        self.object.spec.workspace.as_deref().filter(|name| !name.is_empty()).unwrap_or("default")
    }

    /// Replaces this form's copies with `slices`. Objects of another owner are never touched.
    async fn replace_all(&self, id: &str, slices: Vec<(Value, String)>) -> Result<(), Problem> {
        let failed = || {
            Problem::api(
                Reason::StorageFailed,
                format!("update the plan's copy in a {}", self.resource.kind),
            )
        };
        let named = ListParams::default()
            .labels(&format!("{PREFIX}-name={}", label_value(&self.plan_name())));
        let mut earlier = self.api.list_metadata(&named).await.map_err(failed())?.items;
        earlier.retain(|copy| {
            copy.owner_references()
                .iter()
                .any(|owner| Some(&owner.uid) == self.object.metadata.uid.as_ref())
        });
        let is_sliced = slices.len() > 1;
        for (index, (data, hash)) in slices.into_iter().enumerate() {
            let mut copy = DynamicObject::new("", &self.resource).data(json!({ "data": data }));
            copy.metadata = self.metadata(id, hash, is_sliced.then_some(index));
            copy.annotations_mut().insert(SIZE_ANNOTATION.to_owned(), size(&data).to_string());
            match earlier.extract_if(.., |old| old.metadata.name == copy.metadata.name).next() {
                Some(old) => {
                    copy.metadata.resource_version = old.metadata.resource_version;
                    self.api.replace(&copy.name_any(), &post(), &copy).await
                }
                None => self.api.create(&post(), &copy).await,
            }
            .map_err(failed())?;
        }
        for old in earlier {
            self.api
                .delete_opt(&old.name_any(), &DeleteParams::default())
                .await
                .map_err(failed())?;
        }
        Ok(())
    }

    fn metadata(&self, id: &str, hash: String, slice: Option<usize>) -> ObjectMeta {
        let (name, workspace) = (self.plan_name(), self.workspace().to_owned());
        let labels = [("name", &name), ("workspace", &workspace)]
            .map(|(key, value)| (format!("{PREFIX}-{key}"), label_value(value)));
        let full_name = object_name(
            &format!("tfplan-{workspace}-{name}"),
            &slice.map(|index| format!("-{index}")).unwrap_or_default(),
        );
        let notes = [("full-name", name), ("full-workspace", workspace), ("hash", hash)]
            .into_iter()
            .chain(slice.map(|index| ("chunk", index.to_string())));
        let mut annotations =
            Vec::from_iter(notes.map(|(key, value)| (format!("{PREFIX}-{key}"), value)));
        annotations.push(("savedPlan".to_owned(), id.to_owned()));
        annotations.extend(
            (self.form != Artifact::PlanText).then(|| ("encoding".to_owned(), "gzip".to_owned())),
        );
        ObjectMeta {
            name: Some(full_name),
            labels: Some(labels.into()),
            annotations: Some(annotations.into_iter().collect()),
            owner_references: Some(self.object.owner_ref(&()).into_iter().collect()),
            ..ObjectMeta::default()
        }
    }
}
