//! What Gardener's dashboard does.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use futures::{AsyncBufReadExt, StreamExt};
use serde_json::{Value, json};

use super::garden::{HEARTBEAT, Project, binding, shared_shoot, typed};
use crate::support::{assert_has, eventually, plane::Plane};

/// Asks for an attachment as a browser does, with the token among the WebSocket protocols.
async fn attach(host: &Plane, pod: &str, token: &str) -> (u16, String) {
    let mut anonymous = host.config.clone();
    anonymous.auth_info = Default::default();
    let bearer = format!("base64url.bearer.authorization.k8s.io.{}", URL_SAFE_NO_PAD.encode(token));
    let request = axum::http::Request::get(format!(
        "{pod}/attach?container=terminal&stdin=true&stdout=true&tty=true"
    ))
    .header("connection", "Upgrade")
    .header("upgrade", "websocket")
    .header("sec-websocket-version", "13")
    .header("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA==")
    .header("sec-websocket-protocol", format!("v4.channel.k8s.io, {bearer}"));
    let client = nigari_kube_ext::cluster::client(anonymous).unwrap();
    let response = client.send(request.body(Vec::new().into()).unwrap()).await.unwrap();
    let code = response.status().as_u16();
    (
        code,
        String::from_utf8_lossy(&response.into_body().collect_bytes().await.unwrap()).into_owned(),
    )
}

#[tokio::test]
async fn a_shoot_terminal_is_created_awaited_attached_to_and_kept_alive() {
    let (project, shoot) = tokio::join!(Project::shared(), shared_shoot());
    let credentials = json!({ "shootRef": project.add_shoot("mine", &shoot).await["shootRef"] });
    let rules = json!([{ "apiGroups": ["core.gardener.cloud"], "resources": ["shoots/adminkubeconfig"], "verbs": ["create"] }]);
    let user = project.user("ann", rules).await;
    let manifest = typed(json!({
        "metadata": {
            "generateName": "term-shoot-",
            "labels": { "dashboard.gardener.cloud/created-by-hash": "1", "dashboard.gardener.cloud/identifier-hash": "2" },
            "annotations": { "dashboard.gardener.cloud/identifier": "tab", "dashboard.gardener.cloud/preferredHost": "shoot" },
        },
        "spec": {
            "host": {
                "credentials": credentials,
                "temporaryNamespace": true,
                "pod": { "labels": {}, "container": { "image": "ops-toolbelt", "privileged": false }, "hostPID": false },
            },
            "target": {
                "credentials": credentials,
                "temporaryNamespace": true,
                "kubeconfigContextNamespace": "default",
                "apiServer": { "serviceRef": { "name": "kubernetes", "namespace": "default" } },
                "authorization": { "roleBindings": [binding("ClusterRoleBinding", "cluster-admin")] },
            },
        },
    }));
    let shell = project.submit(&user, manifest).await;
    let namespace = shell.created["spec"]["host"]["namespace"].as_str().unwrap();
    let creator = &shell.created["metadata"]["annotations"]["gardener.cloud/created-by"];
    assert_eq!(*creator, format!("ann@{}", project.name));

    let has_names = |it: &Value| {
        it["status"]["podName"].is_string() && it["status"]["attachServiceAccountName"].is_string()
    };
    let status = user.until(&shell.path, "has its names", has_names).await["status"].take();
    let (pod, account) =
        (status["podName"].as_str().unwrap(), status["attachServiceAccountName"].as_str().unwrap());
    let token = shoot.token(namespace, account).await;
    let browser = shoot.with_token(&token);
    let may_attach = format!("create pods/attach {namespace} {pod}");
    eventually("the account may attach", async || browser.may(&may_attach).await.then_some(()))
        .await;
    let pods = format!("/api/v1/namespaces/{namespace}/pods");
    let watch =
        axum::http::Request::get(format!("{pods}?watch=true&fieldSelector=metadata.name%3D{pod}"));
    let events = browser.client.request_stream(watch.body(Vec::new()).unwrap()).await.unwrap();
    let first: Value =
        serde_json::from_str(&Box::pin(events.lines()).next().await.unwrap().unwrap()).unwrap();
    let container = &first["object"]["spec"]["containers"][0];
    assert_eq!(
        [&container["name"], &container["stdin"], &container["tty"]],
        [&json!("terminal"), &json!(true), &json!(true)]
    );

    // It passes authentication and authorization. Only a node is missing here.
    let (code, answer) = attach(&shoot, &format!("{pods}/{pod}"), &token).await;
    assert_eq!(code, 400, "{answer}");
    assert_has(&answer, "does not have a host assigned");
    assert_eq!(attach(&shoot, &format!("{pods}/other"), &token).await.0, 403);
    assert!(!browser.may(&format!("create pods/exec {namespace} {pod}")).await);

    let first = &shell.created["metadata"]["annotations"][HEARTBEAT];
    let has_moved = async || {
        (shell.beat().await.unwrap()["metadata"]["annotations"][HEARTBEAT] != *first).then_some(())
    };
    eventually("the heartbeat moves", has_moved).await;
    shell.close().await;
    shoot.until_nothing_made_for(&shell.id).await;
}

#[tokio::test]
async fn a_members_garden_terminal_joins_the_project_and_the_last_takes_the_credential_out() {
    let project = Project::shared().await;
    let here = &project.name;
    project.add_account("dashboard-webterminal").await;
    let owner = json!({ "kind": "User", "name": "owner@example.com", "role": "admin" });
    let credential = json!({ "kind": "User", "name": format!("system:serviceaccount:{here}:dashboard-webterminal"), "role": "admin" });
    let path = project.add_project(json!([owner, credential])).await;
    let change = json!({ "target": {
        "credentials": project.account("dashboard-webterminal"),
        "apiServer": { "server": "https://api.garden.example" },
        "authorization": { "roleBindings": null, "projectMemberships": [{ "projectName": here, "roles": ["admin", "uam"] }] },
        "cleanupProjectMembership": true,
    } });
    let (first, second) = (project.open(change.clone()).await, project.open(change).await);
    let account = project.core("serviceaccounts/dashboard-webterminal");
    let marks = project.get(&account).await["metadata"].take();
    assert_eq!(marks["finalizers"], json!(["gardener.cloud/terminal"]));
    assert_eq!(marks["labels"], json!({ "reference.dashboard.gardener.cloud/terminal": "true" }));

    first.close().await;
    let member = json!({ "kind": "ServiceAccount", "name": format!("term-access-{}", second.id), "namespace": here, "role": "admin", "roles": ["uam"] });
    assert_eq!(project.get(&path).await["spec"]["members"], json!([owner, credential, member]));
    second.close().await;
    project.until(&path, "has only its owner", |it| it["spec"]["members"] == json!([owner])).await;
    let released =
        project.until(&account, "is released", |it| it["metadata"]["finalizers"].is_null()).await;
    assert!(!released.is_null(), "the account itself stays");

    // A name that is not allowed only loses the marks.
    let marked = json!({ "metadata": { "name": "other", "finalizers": marks["finalizers"], "labels": marks["labels"] } });
    project.post(&project.core("serviceaccounts"), marked).await;
    let is_bare =
        |it: &Value| it["metadata"]["finalizers"].is_null() && it["metadata"]["labels"].is_null();
    project.until(&project.core("serviceaccounts/other"), "is unmarked", is_bare).await;
}
