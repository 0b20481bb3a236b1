//! Printing the CRDs, and bringing a cluster's up to date.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd;
use kube::Client;
use nigari_api::vouching::policies;
use nigari_kube_ext::crds::{apply_these, kept};

use crate::Error;

/// Every CRD, as YAML documents.
pub fn crds_yaml() -> Result<String, Error> {
    yaml_of(nigari_api::crds::all())
}

/// The admission policies without which no `Approval` or `Promotion` counts, as YAML documents.
pub fn policies_yaml() -> Result<String, Error> {
    let documents = policies().into_iter().flat_map(|(policy, binding)| {
        [serde_saphyr::to_string(&policy), serde_saphyr::to_string(&binding)]
    });
    documents.map(|yaml| Ok(format!("---\n{}", yaml.map_err(Error::Yaml)?))).collect()
}

/// Creates or updates those policies. Returns false if the user may not.
pub async fn apply_policies(client: &Client) -> Result<bool, Error> {
    Ok(nigari_kube_ext::crds::apply_policies(client, policies()).await?)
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
