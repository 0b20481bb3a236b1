//! Printing and applying the CRDs.

use nigari_install::{Error, apply_crds, crds_yaml};
use nigari_kube_ext::crds::CrdError;
use serde_json::{Value, json};

use crate::cluster::{Cluster, TERRAFORM_CRD, file, terraform};

/// A CRD with tofu-controller's two versions, which stores the named one.
pub fn two_version_crd(stored: &str) -> Value {
    let schema = json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
    let versions = ["v1alpha1", "v1alpha2"].map(|name| {
        json!({
            "name": name, "served": true, "storage": name == stored,
            "schema": { "openAPIV3Schema": schema },
        })
    });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": TERRAFORM_CRD },
        "spec": {
            "group": "infra.contrib.fluxcd.io", "scope": "Namespaced", "versions": versions,
            "names": { "kind": "Terraform", "plural": "terraforms" },
        },
    })
}

#[tokio::test]
async fn kubectl_reads_the_printed_crds_exactly() {
    let cluster = Cluster::shared().await;
    let yaml = file(&crds_yaml().unwrap());
    let line = format!("kubectl create --dry-run=client -o json -f {}", yaml.path().display());
    let printed = cluster.run(&line).await;
    let read: Vec<Value> =
        serde_json::Deserializer::from_str(&printed).into_iter().map(Result::unwrap).collect();
    let ours = nigari_api::crds::all();
    assert_eq!(read.len(), ours.len());
    for (read, ours) in read.into_iter().zip(ours) {
        assert!(ours.spec == serde_json::from_value(read["spec"].clone()).unwrap());
    }
    // Without these, the test would prove little.
    assert!(printed.contains(r#""no""#) && printed.contains(r#""yes""#));
}

#[tokio::test]
async fn an_older_crd_is_upgraded_once_and_keeps_its_objects() {
    let cluster = Cluster::fresh().await;
    let client = cluster.client(None).await;
    let name = format!("crd/{TERRAFORM_CRD}");
    cluster.apply(two_version_crd("v1alpha1")).await;
    cluster.until_established().await;
    let mut object = terraform("default");
    object["metadata"]["finalizers"] = json!(["example.com/hold"]);
    cluster.apply(object).await;
    let before = cluster.get("terraform net").await;

    apply_crds(&client).await.unwrap();
    // The API server's own write, which would otherwise pass for a second one of ours.
    let accepted = "jsonpath={.status.acceptedNames.shortNames[0]}=tf";
    cluster.run(&format!("kubectl wait --for={accepted} {name}")).await;
    let crd = cluster.get(&name).await;
    let served = serde_json::from_value(crd.clone()).unwrap();
    assert_eq!(nigari_api::crds::missing_field(&nigari_api::crds::all()[0], &served), None);
    assert_eq!(crd["status"]["storedVersions"], json!(["v1alpha1", "v1alpha2"]));
    for version in ["v1alpha1", "v1alpha2"] {
        let after = cluster.get(&format!("terraforms.{version}.infra.contrib.fluxcd.io net")).await;
        assert_eq!(after["metadata"]["uid"], before["metadata"]["uid"]);
        assert_eq!(after["spec"]["sourceRef"], before["spec"]["sourceRef"]);
    }

    apply_crds(&client).await.unwrap();
    assert_eq!(cluster.get(&name).await["metadata"], crd["metadata"]);

    cluster.run(&format!("kubectl delete --wait=false {name}")).await;
    let error = apply_crds(&client).await.unwrap_err();
    assert!(
        matches!(&error, Error::Crds(CrdError::CrdTerminating { name }) if name == TERRAFORM_CRD),
        "{error}"
    );
}
