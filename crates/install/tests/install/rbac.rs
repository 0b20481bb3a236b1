//! Who may do what, as the API server decides it.

use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use kube::Api;
use serde_json::json;

use crate::cluster::Cluster;

/// Each request is `VERB GROUP/RESOURCE[/SUBRESOURCE] NAMESPACE [NAME]`, where `-` is all of them.
pub async fn assert_rights(cluster: &Cluster, user: &str, allowed: &[&str], denied: &[&str]) {
    let reviews = Api::<SubjectAccessReview>::all(cluster.client(None).await);
    for request in allowed.iter().chain(denied) {
        let words: Vec<_> = request.split(' ').collect();
        let path: Vec<_> = words[1].split('/').collect();
        let review = json!({ "spec": {
            "user": user,
            "groups": ["system:serviceaccounts", "system:authenticated"],
            "resourceAttributes": {
                "verb": words[0], "group": path[0], "resource": path[1], "subresource": path.get(2),
                "namespace": words[2].trim_start_matches('-'), "name": words.get(3),
            },
        }});
        let review = serde_json::from_value(review).unwrap();
        let status = reviews.create(&Default::default(), &review).await.unwrap().status.unwrap();
        assert_eq!(status.allowed, allowed.contains(request), "{user}: {request}");
    }
}

#[tokio::test]
async fn a_runner_reaches_only_state_and_locks_in_its_own_namespace() {
    let cluster = Cluster::shared().await;
    cluster.namespaces(&["red", "blue"]).await;
    let account = "--set runner.serviceAccount";
    let values =
        format!("{account}.allowedNamespaces={{red,blue}} {account}.includeReleaseNamespace=false");
    cluster.install("teams", &values).await;
    let allowed = [
        "list /secrets red",
        "create /secrets red",
        "update /secrets red",
        "create coordination.k8s.io/leases red",
        "update coordination.k8s.io/leases red",
    ];
    let denied = [
        "get /secrets blue",
        "get /secrets teams",
        "get /secrets teams-trust nigari-authority",
        "list /secrets -",
        "update coordination.k8s.io/leases blue",
        "get /configmaps red",
        "create /pods red",
        "patch infra.contrib.fluxcd.io/terraforms red",
    ];
    assert_rights(&cluster, "system:serviceaccount:red:tf-runner", &allowed, &denied).await;
    for namespace in ["teams", "teams-trust"] {
        assert!(cluster.get(&format!("-n {namespace} serviceaccount tf-runner")).await.is_null());
    }
}

#[tokio::test]
async fn the_manager_can_do_its_work_and_is_no_admin() {
    let cluster = Cluster::shared().await;
    cluster.install("wide", "").await;
    let allowed = [
        "watch infra.contrib.fluxcd.io/terraforms -",
        "update infra.contrib.fluxcd.io/terraforms/status default",
        "patch nigari.dev/runs/status default",
        "watch source.toolkit.fluxcd.io/buckets -",
        "create /pods default",
        "create infra.contrib.fluxcd.io/terraforms default",
        "update nigari.dev/terraformsets/status default",
        "create /services default",
        "watch nigari.dev/guardpolicies -",
        "create policy/poddisruptionbudgets default",
        "watch apiextensions.k8s.io/customresourcedefinitions - runs.nigari.dev",
        "update coordination.k8s.io/leases wide 1953de50.contrib.fluxcd.io",
        "update coordination.k8s.io/leases default lock-tfstate-default-app",
    ];
    let denied = [
        "* */* -",
        "create rbac.authorization.k8s.io/clusterrolebindings -",
        "create /pods/exec default",
        "create /serviceaccounts/token default",
        "delete /namespaces -",
        "delete nigari.dev/terraformsets default",
        "skip-stages nigari.dev/terraformsets default",
        "list apiextensions.k8s.io/customresourcedefinitions -",
        "patch apiextensions.k8s.io/customresourcedefinitions - runs.nigari.dev",
        "delete coordination.k8s.io/leases default",
    ];
    assert_rights(&cluster, "system:serviceaccount:wide:nigari", &allowed, &denied).await;
}

#[tokio::test]
async fn an_approver_may_neither_edit_an_object_nor_read_a_secret() {
    let cluster = Cluster::shared().await;
    cluster.install("people", "").await;
    cluster
        .run("kubectl -n people create rolebinding a --user a --clusterrole nigari-people-approver")
        .await;
    let allowed = ["create nigari.dev/approvals people", "get nigari.dev/planviews people"];
    let denied = [
        "patch infra.contrib.fluxcd.io/terraforms people",
        "get /secrets people",
        "create nigari.dev/promotions people",
        "create nigari.dev/approvals default",
    ];
    assert_rights(&cluster, "a", &allowed, &denied).await;
}

#[tokio::test]
async fn a_manager_of_one_namespace_has_only_its_keys_and_copies_elsewhere() {
    let cluster = Cluster::shared().await;
    cluster.install("narrow", "--set watchAllNamespaces=false").await;
    let allowed = [
        "watch infra.contrib.fluxcd.io/terraforms narrow",
        "create /pods narrow",
        "create /secrets narrow-trust",
        "list /secrets narrow-trust",
        "update /secrets narrow-trust",
        "get /secrets narrow-trust nigari-authority",
        "get /secrets narrow-trust nigari-fingerprint-key",
        "watch apiextensions.k8s.io/customresourcedefinitions - runs.nigari.dev",
    ];
    let denied = [
        "watch infra.contrib.fluxcd.io/terraforms -",
        "get /secrets default",
        "create /pods narrow-trust",
        "update coordination.k8s.io/leases default",
    ];
    assert_rights(&cluster, "system:serviceaccount:narrow:nigari", &allowed, &denied).await;
}
