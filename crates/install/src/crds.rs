//! Printing the CRDs, and bringing a cluster's up to date.

use std::time::Duration;

use futures::future::try_join_all;
use k8s_openapi::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition as Crd, CustomResourceDefinitionVersion as Version,
};
use kube::api::{Patch, PatchParams};
use kube::runtime::wait::{Condition, await_condition, conditions};
use kube::{Api, Client, ResourceExt};
use nigari_api::approval::{APPROVER_POLICY, approver_policy};
use tokio::time::timeout;

use crate::Error;

const FIELD_MANAGER: &str = "nigari-install";
/// With several API servers, a new CRD is held back for five seconds.
const SERVED_LIMIT: Duration = Duration::from_mins(1);
/// The API server's own status updates can come between our read and our write.
const WRITE_ATTEMPTS: u32 = 5;
/// Tells Helm and Flux to leave an object in place. Deleting a CRD deletes all of its objects.
pub(crate) const KEEP: [(&str, &str); 2] =
    [("helm.sh/resource-policy", "keep"), ("kustomize.toolkit.fluxcd.io/prune", "disabled")];

/// Every CRD, as YAML documents.
pub fn crds_yaml() -> Result<String, Error> {
    yaml_of(nigari_api::crds::all())
}

/// The admission policy without which no `Approval` counts, and its binding, as YAML documents.
pub fn approver_policy_yaml() -> Result<String, Error> {
    let (policy, binding) = approver_policy();
    let documents = [serde_saphyr::to_string(&policy), serde_saphyr::to_string(&binding)];
    documents.into_iter().map(|yaml| Ok(format!("---\n{}", yaml.map_err(Error::Yaml)?))).collect()
}

/// Creates or updates that policy. Returns false if the user may not.
pub async fn apply_approver_policy(client: &Client) -> Result<bool, Error> {
    let ((policy, binding), params) =
        (approver_policy(), PatchParams::apply(FIELD_MANAGER).force());
    let apply = async {
        let policies = Api::<ValidatingAdmissionPolicy>::all(client.clone());
        policies.patch(APPROVER_POLICY, &params, &Patch::Apply(policy)).await?;
        let bindings = Api::<ValidatingAdmissionPolicyBinding>::all(client.clone());
        bindings.patch(APPROVER_POLICY, &params, &Patch::Apply(binding)).await
    };
    match apply.await {
        Err(kube::Error::Api(status)) if status.code == 403 => Ok(false),
        applied => applied.map(|_| true).map_err(Error::api(format!("apply {APPROVER_POLICY}"))),
    }
}

/// Like [`crds_yaml`], for these CRDs.
pub fn yaml_of(crds: Vec<Crd>) -> Result<String, Error> {
    let document = |crd| serde_saphyr::to_string(&crd).map(|yaml| format!("---\n{yaml}"));
    kept(crds).map(document).collect::<Result<_, _>>().map_err(Error::Yaml)
}

/// Creates or updates every CRD, whoever made it, and returns once they are served.
///
/// Versions that only the cluster has are kept. A call that finds nothing to change writes nothing.
pub async fn apply_crds(client: &Client) -> Result<(), Error> {
    apply_these(client, nigari_api::crds::all()).await
}

/// Like [`apply_crds`], for these CRDs.
pub async fn apply_these(client: &Client, crds: Vec<Crd>) -> Result<(), Error> {
    let api = &Api::all(client.clone());
    let bounded = |crd: Crd| async move {
        let late = |_| Error::CrdTimeout { name: crd.name_any(), limit: SERVED_LIMIT };
        timeout(SERVED_LIMIT, establish(api, &crd)).await.map_err(late)?
    };
    try_join_all(kept(crds).map(bounded)).await.map(drop)
}

fn kept(crds: Vec<Crd>) -> impl Iterator<Item = Crd> {
    crds.into_iter().map(|mut crd| {
        crd.annotations_mut().extend(KEEP.map(|(key, value)| (key.to_owned(), value.to_owned())));
        crd
    })
}

async fn establish(api: &Api<Crd>, ours: &Crd) -> Result<(), Error> {
    let name = ours.name_any();
    let written = write(api, ours).await?;
    let established = conditions::is_crd_established();
    if !established.matches_object(Some(&written)) {
        let waited = await_condition(api.clone(), &name, established).await;
        waited.map_err(|source| Error::WatchCrd { name, source: Box::new(source) })?;
    }
    Ok(())
}

async fn write(api: &Api<Crd>, ours: &Crd) -> Result<Crd, Error> {
    let name = ours.name_any();
    let params = PatchParams::apply(FIELD_MANAGER).force();
    let mut attempt = 1;
    loop {
        let mut next = ours.clone();
        let existing = api.get_opt(&name).await.map_err(Error::api(format!("read CRD {name}")))?;
        if let Some(existing) = existing {
            if existing.metadata.deletion_timestamp.is_some() {
                return Err(Error::CrdTerminating { name });
            }
            keep_other_versions(&mut next.spec.versions, &existing.spec.versions);
            if is_current(&existing, &next) {
                return Ok(existing);
            }
            next.metadata.resource_version = existing.metadata.resource_version;
        }
        match api.patch(&name, &params, &Patch::Apply(&next)).await {
            Err(kube::Error::Api(status)) if status.is_conflict() && attempt < WRITE_ATTEMPTS => {
                attempt += 1;
            }
            result => return result.map_err(Error::api(format!("apply CRD {name}"))),
        }
    }
}

/// An apply replaces the list of versions whole, and stored objects may still need the others.
fn keep_other_versions(ours: &mut Vec<Version>, existing: &[Version]) {
    for version in existing {
        if ours.iter().all(|known| known.name != version.name) {
            ours.push(Version { storage: false, ..version.clone() });
        }
    }
}

/// Compares what we set, as the API server fills in other fields.
fn is_current(existing: &Crd, next: &Crd) -> bool {
    let names = |crd: &Crd| {
        let names = crd.spec.names.clone();
        (names.short_names.unwrap_or_default(), names.categories.unwrap_or_default())
    };
    existing.spec.versions == next.spec.versions
        && names(existing) == names(next)
        && next
            .annotations()
            .iter()
            .all(|(key, value)| existing.annotations().get(key) == Some(value))
}
