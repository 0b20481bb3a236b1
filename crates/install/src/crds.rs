//! Printing the CRDs, and bringing a cluster's up to date.

use k8s_openapi::{
    api::admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd,
};
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use nigari_api::approval::{APPROVER_POLICY, approver_policy};
use nigari_kube_ext::crds::{INSTALLER, apply_these, kept};

use crate::Error;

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
    let ((policy, binding), params) = (approver_policy(), PatchParams::apply(INSTALLER).force());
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

/// Applies every CRD of the Terraform controller.
pub async fn apply_crds(client: &Client) -> Result<(), Error> {
    Ok(apply_these(client, nigari_api::crds::all()).await?)
}
