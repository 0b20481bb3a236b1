//! Configurations of their own, on a cluster without Gardener.

use std::fs;

use nigari_base::egress::Egress;
use nigari_client::{Connected, terminals::entry};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    time::timeout,
};

use super::garden::{
    HEARTBEAT, Manager, Project, Shell, assert_denied, control_plane, home, terminals,
};
use crate::support::{LIMIT, NIGARI, assert_has, attempt, command, eventually, plane::Plane};

const STRICT: &str = "
honourServiceAccountRefHostCluster: true
honourProjectMemberships: false
policy:
  maxTerminalsPerUser: 1
  allowedImages: ['shell:1', 'tools.example/*']
  allowPrivileged: false
  allowHostAccess: false
  runAsNonRoot: true
";
const VALIDATING: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";

async fn restart(manager: &mut Manager, garden: &Plane, config: &str) {
    manager.stop();
    *manager = Manager::start("policy", garden, "nigari-terminals", config, "").await;
    manager.until_logged("starting the controllers").await;
    let project = Project { garden: garden.clone(), name: "default".into() };
    let is_answered = async || {
        let answer = project.rehearse(garden, &project.manifest(json!({ "host": null }))).await;
        answer.err().filter(|denial| denial.code == 403)
    };
    eventually("the new webhooks are called", is_answered).await;
}

/// One story, because each step needs the manager to itself.
#[tokio::test]
async fn the_configuration_decides() {
    let plane = control_plane("policy").await;
    let garden = Plane::at(plane.kubeconfig()).await;
    let mut manager = Manager::installed("policy", &garden, STRICT).await;
    let project = Project::create(&garden).await;

    let shell = policy_is_enforced(&project).await;
    heartbeats_cost_nothing(&project, &manager, &shell).await;
    webhook_configurations_are_put_back_and_harm_no_terminal(&project, &shell).await;

    restart(&mut manager, &garden, "controllers: {terminal: {resyncPeriod: 1s}}").await;
    tokens_are_renewed_and_objects_mended_without_heartbeats(&project, &shell).await;
    the_command_line_lists_and_closes(&project).await;

    // The Terminal would no longer be admitted, and can still be let go.
    restart(&mut manager, &garden, "honourServiceAccountRefHostCluster: false").await;
    assert_denied(
        project.rehearse(&project, &project.manifest(json!({}))).await,
        "needs honourServiceAccountRefHostCluster: true",
    );
    shell.close().await;

    let brief = "controllers: {terminalHeartbeat: {timeToLive: 5s}}\npolicy: {maxAge: 14s}";
    restart(&mut manager, &garden, brief).await;
    terminals_expire(&project).await;

    let recorded =
        "recording: {enabled: true, retention: 1s}\ncontrollers: {terminal: {resyncPeriod: 1s}}";
    restart(&mut manager, &garden, recorded).await;
    no_shell_goes_unrecorded_and_a_recording_expires(&project).await;

    let confined = "recording: {enabled: true, namespaceMaxMiB: 1}\ncheckNetworks: [127.0.0.1/32]\nhonourKubeconfigSecretRefTargetCluster: true";
    restart(&mut manager, &garden, confined).await;
    a_full_share_of_recordings_and_a_forbidden_server_each_stop_a_shell(&garden).await;

    let last = project.open(json!({})).await;
    manager.stop();
    garden.delete(&last.path).await;
    garden.patch(&last.path, json!({ "metadata": { "finalizers": null } })).await;
    last.until_gone().await;
    // The next manager finds what it left.
    let _manager = the_command_line_waits_for_a_manager(&project).await;
    garden.until_nothing_made_for(&last.id).await;
}

async fn a_full_share_of_recordings_and_a_forbidden_server_each_stop_a_shell(garden: &Plane) {
    let project = Project::create(garden).await;
    let refusal_of = async |change: Value| {
        let failed =
            project.submit(&project, project.manifest(change)).await.until_state("Error").await;
        failed["status"]["lastError"]["description"].as_str().unwrap().to_owned()
    };
    // It was installed without this kind of credential, and so without the right to read one.
    let account = "--serviceaccount terminal-system:nigari-terminals";
    let binding = format!("create rolebinding manager --clusterrole cluster-admin {account}");
    garden.kubectl(&format!("-n {} {binding}", project.name)).await;
    let forbidden = std::net::TcpListener::bind("127.0.0.2:0").unwrap();
    let mut file = garden.kubeconfig_for("token").await;
    file["clusters"][0]["cluster"]["server"] =
        format!("https://{}", forbidden.local_addr().unwrap()).into();
    let credentials = super::remote::add_secret(&project, &file.to_string()).await;
    assert_has(
        &refusal_of(json!({ "target": { "credentials": credentials } })).await,
        "may not call its address",
    );
    // The console, which calls a Terminal's host for others, keeps to the same rule.
    let console = Connected {
        client: garden.client.clone(),
        namespace: None,
        context_namespace: None,
        cluster_name: String::new(),
        config: garden.config.clone(),
        egress: Some(Egress::default()),
    };
    let change = json!({ "host": { "credentials": credentials }, "target": { "authorization": { "roleBindings": [] } } });
    let mut hosted = project.manifest(change);
    hosted["spec"]["identifier"] = "any".into();
    let refusal = entry::host(&console, &serde_json::from_value(hosted).unwrap()).await.err();
    assert_has(&refusal.unwrap().to_string(), "may not call its address");

    let part = json!({
        "apiVersion": "nigari.dev/v1alpha1",
        "kind": "RecordingPart",
        "metadata": { "name": "old-0", "annotations": { "nigari.dev/bytes": "1048576" } },
        "spec": { "recording": "old", "index": 0, "offset": 0, "until": "", "linesAtUntil": 0, "events": "AA==" },
    });
    garden
        .post(
            &format!("/apis/nigari.dev/v1alpha1/namespaces/{}/recordingparts", project.name),
            part,
        )
        .await;
    assert_has(&refusal_of(json!({})).await, "raise recording.namespaceMaxMiB");
}

async fn the_command_line_waits_for_a_manager(project: &Project) -> Manager {
    let open = |flags: &str| {
        let mut nigari = command(NIGARI);
        nigari.env("KUBECONFIG", &project.kubeconfig).args(["terminal", "-n", &project.name]);
        nigari.args(format!("open --host host {flags} -- true").split(' '));
        nigari
    };
    let late = attempt(&mut open("--timeout 1s"), "").await.unwrap_err();
    assert_has(&late, "check that the Terminal manager is running");

    let mut waiting = open("--timeout 3m").spawn().unwrap();
    let mut lines = BufReader::new(waiting.stderr.take().unwrap()).lines();
    let mut next = async || timeout(LIMIT, lines.next_line()).await.unwrap().unwrap().unwrap();
    assert_has(&next().await, "Waiting for the admission webhooks");
    let manager = Manager::start("policy", project, "nigari-terminals", "", "").await;
    assert_has(&next().await, "Created Terminal");
    manager
}

async fn no_shell_goes_unrecorded_and_a_recording_expires(project: &Project) {
    let here = &project.name;
    project.kubectl(&format!("create serviceaccount blind -n {here}")).await;
    let resources = "pods,pods/attach,secrets,serviceaccounts,roles,rolebindings";
    project.kubectl(&format!("create role blind -n {here} --verb=* --resource={resources}")).await;
    let bind = format!("create rolebinding -n {here} --serviceaccount={here}:blind");
    project.kubectl(&format!("{bind} blind --role=blind")).await;
    let manifest = project.manifest(json!({ "host": { "credentials": project.account("blind") } }));
    let shell = project.submit(project, manifest).await;
    let says_why = |it: &Value| it["status"]["lastError"].to_string().contains("get on pods/log");
    project.until(&shell.path, "it is refused", says_why).await;
    assert_eq!(project.get(&shell.on_host("pods/term-")).await, Value::Null);

    project.kubectl("delete crd recordings.nigari.dev").await;
    project.kubectl(&format!("{bind} sighted --clusterrole=cluster-admin")).await;
    let says_how = |it: &Value| it["status"]["lastError"].to_string().contains("nigari crds");
    project.until(&shell.path, "it lacks the CRD", says_how).await;
    let mut crds = command(NIGARI);
    crds.args(["crds", "--terminals", "--apply"]).env("KUBECONFIG", &project.kubeconfig);
    attempt(&mut crds, "").await.unwrap();
    shell.until_state("Succeeded").await;
    let recordings = format!("/apis/nigari.dev/v1alpha1/namespaces/{here}/recordings");
    let listed = project.get(&recordings).await;
    let [mut unreadable] = serde_json::from_value::<[Value; 1]>(listed["items"].clone()).unwrap();
    unreadable["metadata"] = json!({ "name": "for-ever" });
    unreadable["spec"]["expiresAt"] = json!("9999-12-31T23:59:59Z");
    let left = json!([project.post(&recordings, unreadable).await]);
    shell.close().await;
    project.until(&recordings, "it has expired", |list| list["items"] == left).await;
}

async fn policy_is_enforced(project: &Project) -> Shell {
    let pod = |fields: Value| json!({ "host": { "pod": fields } });
    let secret = json!({ "serviceAccountRef": null, "kubeconfigSecretRef": { "name": "a", "namespace": "b" } });
    let members = json!({ "projectMemberships": [{ "projectName": "a", "roles": ["admin"] }] });
    for (change, reason) in [
        (
            pod(json!({ "container": { "image": "shell:10" } })),
            "container.image: Forbidden: policy.allowedImages",
        ),
        (
            pod(json!({ "container": null, "containerImage": "other" })),
            "containerImage: Forbidden: policy.allowedImages",
        ),
        (
            pod(json!({ "container": { "privileged": true } })),
            "container.privileged: Forbidden: the manager's configuration needs policy.allowPrivileged",
        ),
        (
            pod(json!({ "hostPID": true })),
            "hostPID: Forbidden: the manager's configuration needs policy.allowHostAccess",
        ),
        (pod(json!({ "hostNetwork": true })), "hostNetwork: Forbidden"),
        (
            json!({ "target": { "credentials": secret } }),
            "needs honourKubeconfigSecretRefTargetCluster: true",
        ),
        (json!({ "target": { "authorization": members } }), "needs honourProjectMemberships: true"),
        (
            json!({ "target": { "cleanupProjectMembership": true } }),
            "needs honourCleanupProjectMembership: true",
        ),
        (
            json!({ "target": { "apiServer": { "server": "https://a.example" } } }),
            "in allowedAPIServerURLs",
        ),
    ] {
        assert_denied(project.rehearse(project, &project.manifest(change)).await, reason);
    }
    let restricted =
        json!({ "metadata": { "labels": { "pod-security.kubernetes.io/enforce": "restricted" } } });
    project.patch(&project.core(""), restricted).await;
    let shell = project.open(pod(json!({ "container": { "image": "tools.example/any" } }))).await;
    project
        .patch(
            &project.core(""),
            json!({ "metadata": { "labels": { "pod-security.kubernetes.io/enforce": null } } }),
        )
        .await;
    assert_denied(
        project.rehearse(project, &project.manifest(json!({}))).await,
        "policy.maxTerminalsPerUser is 1",
    );

    // Of several at once, one remains.
    project.make_admin(json!({ "kind": "User", "name": "hasty" })).await;
    let (hasty, manifest, path) =
        (project.as_user("hasty", &[]), project.manifest(json!({})), terminals(&project.name));
    eventually("hasty is admitted", async || project.rehearse(&hasty, &manifest).await.ok()).await;
    futures::future::join_all((0..4).map(|_| hasty.send("POST", &path, &manifest))).await;
    let is_settled = |list: &Value| {
        let items = list["items"].as_array().unwrap();
        items.len() == 2 && items.iter().all(|it| it["status"]["podName"].is_string())
    };
    project.until(&path, "has one Terminal of each user", is_settled).await;
    shell
}

async fn heartbeats_cost_nothing(project: &Project, manager: &Manager, shell: &Shell) {
    assert_eq!(manager.metrics("nonsense").await.0, 401);
    assert_eq!(manager.metrics(&project.token(&project.name, "default").await).await.0, 403);
    let admin = project.token(&project.name, "host").await;
    let work = async || {
        let counters = manager.metrics(&admin).await.1;
        let counters: Vec<_> =
            counters.lines().filter(|line| line.contains("_total ")).map(str::to_owned).collect();
        let events = project.get(&project.core("events")).await["items"].as_array().unwrap().len();
        (
            counters,
            events,
            shell.token(project).await,
            project.get(&shell.path).await["status"].take(),
        )
    };
    let mut beats = vec![shell.beat().await.unwrap()["metadata"]["annotations"][HEARTBEAT].take()];
    let mut beat_until = async |count| {
        eventually("the heartbeat has moved", async || {
            beats.push(shell.beat().await.unwrap()["metadata"]["annotations"][HEARTBEAT].take());
            beats.dedup();
            (beats.len() >= count).then_some(())
        })
        .await
    };
    beat_until(2).await;
    let before = work().await;
    assert_eq!(before.0.len(), 3);
    beat_until(4).await;
    assert_eq!(work().await, before);
}

async fn webhook_configurations_are_put_back_and_harm_no_terminal(
    project: &Project,
    shell: &Shell,
) {
    let path = format!("{VALIDATING}/terminal-validating-webhook-configuration");
    let mut before = project.get(&path).await;
    before["webhooks"][0]["timeoutSeconds"] = 20.into();
    let mut tampered = before.clone();
    tampered["webhooks"][0]["failurePolicy"] = "Ignore".into();
    project.send("PUT", &path, &tampered).await.unwrap();
    let mended = project.until(&path, "is mended", |it| it["webhooks"] == before["webhooks"]).await;
    assert_eq!(mended["metadata"]["uid"], before["metadata"]["uid"]);

    project.delete(&path).await;
    let again = project.until(&path, "is back", |it| !it.is_null()).await;
    assert!(
        again["metadata"]["creationTimestamp"].as_str()
            > shell.created["metadata"]["creationTimestamp"].as_str()
    );
}

async fn tokens_are_renewed_and_objects_mended_without_heartbeats(
    project: &Project,
    shell: &Shell,
) {
    for _ in 0..2 {
        let before = shell.token(project).await;
        eventually("the token is renewed", async || {
            (shell.token(project).await != before).then_some(())
        })
        .await;
    }
    let account = shell.on_host("serviceaccounts/term-attach-");
    project
        .patch(
            &account,
            json!({ "metadata": { "labels": { "component": "other", "foreign": "kept" } } }),
        )
        .await;
    let mended = project
        .until(&account, "is mended", |it| it["metadata"]["labels"]["component"] != "other")
        .await;
    assert_eq!(mended["metadata"]["labels"]["foreign"], "kept");
}

async fn the_command_line_lists_and_closes(project: &Project) {
    let run = async |line: &str| {
        let mut nigari = command(NIGARI);
        nigari.env("KUBECONFIG", &project.kubeconfig).args(["terminal", "-n", &project.name]);
        attempt(nigari.args(line.split(' ')), "").await
    };
    let table = run("list").await.unwrap();
    assert_eq!(
        table.lines().filter(|line| line.ends_with("The pod waits for a node")).count(),
        2,
        "{table}"
    );
    run("close --mine --as hasty").await.unwrap();
    let listed: Value = serde_json::from_str(&run("list -A -o json").await.unwrap()).unwrap();
    assert_eq!(listed["items"].as_array().unwrap().len(), 1);

    assert_has(&run("close nothing").await.unwrap_err(), "has no Terminal nothing");
    assert_has(&run("open").await.unwrap_err(), "a shell needs a terminal");
    assert_has(
        &run("open --role a/b --host host -- true").await.unwrap_err(),
        "roleRef.name: Invalid value",
    );
    assert_has(&run("open -- true").await.unwrap_err(), "the Terminal has ended");
    let late = run("open --host host --timeout 3s -- true").await.unwrap_err();
    assert_has(&late, "the shell was not ready within 3s");
    assert_has(&late, "Closed Terminal");
    assert_eq!(run("list").await.unwrap().lines().count(), 2);
}

async fn terminals_expire(project: &Project) {
    let silent = project.open(json!({})).await;
    let binding = project.make_admin(json!({ "kind": "User", "name": "leaver" })).await;
    let leaver = project.user("unused", json!([])).await.as_user("leaver", &[]);
    let terminal_rights = json!({
        "metadata": { "name": "leaver" },
        "roleRef": { "kind": "Role", "name": format!("unused@{}", project.name) },
        "subjects": [{ "kind": "User", "name": "leaver" }],
    });
    project
        .post(
            &format!("{}/namespaces/{}/rolebindings", super::garden::RBAC, project.name),
            terminal_rights,
        )
        .await;
    let manifest = project.manifest(json!({}));
    eventually("leaver is admitted", async || project.rehearse(&leaver, &manifest).await.ok())
        .await;
    let (revoked, busy) =
        (project.submit(&leaver, manifest.clone()).await, project.submit(project, manifest).await);
    project.delete(&binding).await;

    let until_refused = async |shell: &Shell| {
        eventually("heartbeats fail", async || shell.beat().await.err()).await
    };
    let (refusal, _) = tokio::join!(until_refused(&revoked), until_refused(&busy));
    assert_has(&refusal.message, "leaver needs the right to get serviceaccounts");
    project.until_event("Deleting", "reached policy.maxAge").await;
    project.until_event("Deleting", "no heartbeat for 5s").await;
    for shell in [silent, revoked, busy] {
        shell.until_gone().await;
        assert_eq!(project.made_for(&shell.id).await, [""; 0]);
    }
}

#[tokio::test]
async fn dev_and_the_manager_both_run_terminals() {
    let dir = home("dev");
    let _ = fs::remove_dir_all(&dir);
    let quiet = std::process::Stdio::null;
    let mut dev = command(NIGARI).args(["dev", "--dir"]).arg(&dir).stderr(quiet()).spawn().unwrap();
    let kubeconfig = dir.join("kubeconfig");
    eventually("dev is ready", async || kubeconfig.exists().then_some(())).await;
    let project = Project::create(&Plane::at(&kubeconfig).await).await;
    project.open(json!({})).await.close().await;

    // This one takes the webhooks over, as dev's manager does not run twice.
    crate::world::signal(&dev, rustix::process::Signal::TERM);
    dev.wait().await.unwrap();
    let _dev = command(NIGARI)
        .args(["dev", "--no-manager", "--dir"])
        .arg(&dir)
        .stderr(quiet())
        .spawn()
        .unwrap();
    eventually("dev is ready again", async || kubeconfig.exists().then_some(())).await;
    let mut manager = command(NIGARI);
    manager.env("KUBECONFIG", &kubeconfig).args([
        "manager",
        "--controllers=terminal",
        "--webhook-addr=127.0.0.1:0",
    ]);
    let _manager =
        manager.args(["--health-addr=0", "--metrics-addr=0"]).stderr(quiet()).spawn().unwrap();
    let project = Project { garden: Plane::at(&kubeconfig).await, ..project };
    eventually("it admits", async || {
        project.rehearse(&project, &project.manifest(json!({}))).await.ok()
    })
    .await;
    project.open(json!({})).await.close().await;
}
