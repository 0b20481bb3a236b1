//! Gardener's Shoots and Projects. Nothing here is called unless a Terminal refers to one.

use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams},
    runtime::wait::await_condition,
};
use nigari_api::terminal::ShootRef;
use serde_json::{Value, json};

use super::failure::{Failure, call};

/// The API group of Shoots and Projects.
pub const GROUP: &str = "core.gardener.cloud";
const EDIT_ATTEMPTS: u32 = 5;

fn resource(kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, "v1beta1", kind))
}

/// The API for the Shoots in `namespace`.
pub fn shoots(garden: &Client, namespace: &str) -> Api<DynamicObject> {
    Api::namespaced_with(garden.clone(), namespace, &resource("Shoot"))
}

fn projects(garden: &Client) -> Api<DynamicObject> {
    Api::all_with(garden.clone(), &resource("Project"))
}

/// Whether the Shoot's status says that it is hibernated.
pub fn is_hibernated(shoot: &DynamicObject) -> bool {
    // The Go field is called IsHibernated.
    shoot.data["status"]["hibernated"] == true
}

/// Resolves when the Shoot is awake or gone. Never resolves if it cannot be watched.
pub async fn woken(garden: &Client, shoot: &ShootRef) {
    let awake = |shoot: Option<&DynamicObject>| !shoot.is_some_and(is_hibernated);
    let api = shoots(garden, &shoot.namespace);
    if let Err(error) = await_condition(api, &shoot.name, awake).await {
        tracing::warn!("failed to watch Shoot {}/{}: {error}", shoot.namespace, shoot.name);
        std::future::pending().await
    }
}

/// The name of the Project that owns this namespace.
pub async fn project_of(garden: &Client, namespace: &str) -> Result<Option<String>, Failure> {
    let params = ListParams::default().fields(&format!("spec.namespace={namespace}"));
    match call("list Projects", projects(garden).list(&params)).await {
        Ok(list) => Ok(list.items.first().map(ResourceExt::name_any)),
        Err(failure) if failure.is(&[404]) => Ok(None),
        Err(failure) => Err(failure),
    }
}

/// A ServiceAccount, as a Project's member.
pub struct Member<'a> {
    /// The ServiceAccount's namespace.
    pub namespace: &'a str,
    /// Its name.
    pub name: &'a str,
}

impl Member<'_> {
    /// Adds it to `project` with `roles`. An existing membership is not changed.
    pub async fn join(
        &self,
        garden: &Client,
        project: &str,
        roles: &[String],
    ) -> Result<(), Failure> {
        let Self { namespace, name } = self;
        let mut entry = json!({ "kind": "ServiceAccount", "name": name, "namespace": namespace });
        if let Some((first, rest)) = roles.split_first() {
            entry["role"] = json!(first);
            if !rest.is_empty() {
                entry["roles"] = json!(rest);
            }
        }
        let add = |members: &mut Vec<Value>| {
            if !members.iter().any(|member| self.is(member)) {
                members.push(entry.clone());
            }
        };
        edit_members(garden, project, add).await
    }

    /// Removes it from `project`, if it is a member.
    pub async fn leave(&self, garden: &Client, project: &str) -> Result<(), Failure> {
        edit_members(garden, project, |members| members.retain(|member| !self.is(member))).await
    }

    fn is(&self, entry: &Value) -> bool {
        let Self { namespace, name } = *self;
        match entry["kind"].as_str() {
            Some("ServiceAccount") => entry["name"] == name && entry["namespace"] == namespace,
            Some("User") => entry["name"] == format!("system:serviceaccount:{namespace}:{name}"),
            _ => false,
        }
    }
}

async fn edit_members(
    garden: &Client,
    name: &str,
    edit: impl Fn(&mut Vec<Value>),
) -> Result<(), Failure> {
    let (api, params) = (projects(garden), PatchParams::default());
    let mut attempt = 1;
    loop {
        let project = call(format!("read Project {name}"), api.get(name)).await?;
        let before = project.data["spec"]["members"].as_array().cloned().unwrap_or_default();
        let mut members = before.clone();
        edit(&mut members);
        if members == before {
            return Ok(());
        }
        // The list is replaced whole, so the version keeps us from undoing another's change.
        let change = Patch::Merge(json!({
            "metadata": { "resourceVersion": project.resource_version() },
            "spec": { "members": members },
        }));
        let action = format!("change the members of Project {name}");
        match call(action, api.patch(name, &params, &change)).await {
            Err(failure) if failure.is(&[409]) && attempt < EDIT_ATTEMPTS => attempt += 1,
            outcome => return outcome.map(drop),
        }
    }
}
