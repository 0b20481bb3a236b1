//! Bringing a cluster's CRDs and admission policies up to date.

use std::time::Duration;

use futures::future::try_join_all;
use k8s_openapi::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition as Crd, CustomResourceDefinitionVersion as Version,
};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
    runtime::wait::{Condition, await_condition, conditions},
};
use nigari_api::vouching::Policy;
use tokio::time::timeout;

/// The field manager for installing.
pub const INSTALLER: &str = "nigari-install";
/// With several API servers, a new CRD is held back for five seconds.
const SERVED_LIMIT: Duration = Duration::from_mins(1);
/// The API server's own status updates can come between our read and our write.
const WRITE_ATTEMPTS: u32 = 5;
/// Tells Helm and Flux to leave an object in place. Deleting a CRD deletes all of its objects.
pub const KEEP: [(&str, &str); 2] =
    [("helm.sh/resource-policy", "keep"), ("kustomize.toolkit.fluxcd.io/prune", "disabled")];

/// Why a CRD is not served as we define it.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum CrdError {
    #[error("failed to {action}")]
    Api { action: String, source: Box<kube::Error> },
    #[error("failed to watch CRD {name}")]
    WatchCrd { name: String, source: Box<kube::runtime::wait::Error> },
    #[error("CRD {name} is being deleted; let its objects finish deleting, then try again")]
    CrdTerminating { name: String },
    #[error(
        "CRD {name} was not served within {limit:?}; check that the cluster answers, and see \
         `kubectl describe crd {name}`"
    )]
    CrdTimeout { name: String, limit: Duration },
}

impl CrdError {
    fn api(action: String) -> impl FnOnce(kube::Error) -> Self {
        move |source| Self::Api { action, source: Box::new(source) }
    }
}

/// Creates or updates these CRDs, whoever made them, and returns once they are served.
///
/// Versions that only the cluster has are kept. A call that finds nothing to change writes nothing.
pub async fn apply_these(client: &Client, crds: Vec<Crd>) -> Result<(), CrdError> {
    let api = &Api::all(client.clone());
    let bounded = |crd: Crd| async move {
        let late = |_| CrdError::CrdTimeout { name: crd.name_any(), limit: SERVED_LIMIT };
        timeout(SERVED_LIMIT, establish(api, &crd)).await.map_err(late)?
    };
    try_join_all(kept(crds).map(bounded)).await.map(drop)
}

/// Creates or updates these admission policies. Returns false if the user may not.
pub async fn apply_policies(
    client: &Client,
    policies: impl IntoIterator<Item = Policy>,
) -> Result<bool, CrdError> {
    let params = PatchParams::apply(INSTALLER).force();
    for (policy, binding) in policies {
        let name = policy.name_any();
        let apply = async {
            let policies = Api::<ValidatingAdmissionPolicy>::all(client.clone());
            policies.patch(&name, &params, &Patch::Apply(policy)).await?;
            let bindings = Api::<ValidatingAdmissionPolicyBinding>::all(client.clone());
            bindings.patch(&name, &params, &Patch::Apply(binding)).await
        };
        match apply.await {
            Err(kube::Error::Api(status)) if status.code == 403 => return Ok(false),
            applied => applied.map_err(CrdError::api(format!("apply {name}")))?,
        };
    }
    Ok(true)
}

/// The CRDs, with the annotations of [`KEEP`].
pub fn kept(crds: Vec<Crd>) -> impl Iterator<Item = Crd> {
    crds.into_iter().map(|mut crd| {
        crd.annotations_mut().extend(KEEP.map(|(key, value)| (key.to_owned(), value.to_owned())));
        crd
    })
}

async fn establish(api: &Api<Crd>, ours: &Crd) -> Result<(), CrdError> {
    let name = ours.name_any();
    let written = write(api, ours).await?;
    let established = conditions::is_crd_established();
    if !established.matches_object(Some(&written)) {
        let waited = await_condition(api.clone(), &name, established).await;
        waited.map_err(|source| CrdError::WatchCrd { name, source: Box::new(source) })?;
    }
    Ok(())
}

async fn write(api: &Api<Crd>, ours: &Crd) -> Result<Crd, CrdError> {
    let name = ours.name_any();
    let params = PatchParams::apply(INSTALLER).force();
    let mut attempt = 1;
    loop {
        let mut next = ours.clone();
        let existing =
            api.get_opt(&name).await.map_err(CrdError::api(format!("read CRD {name}")))?;
        if let Some(existing) = existing {
            if existing.metadata.deletion_timestamp.is_some() {
                return Err(CrdError::CrdTerminating { name });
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
            result => return result.map_err(CrdError::api(format!("apply CRD {name}"))),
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

/// Compares only the fields that we set, since the API server fills in others.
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
