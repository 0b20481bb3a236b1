//! Policies, requests and the Terminals that they give, with real admission and RBAC.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jiff::Timestamp;
use nigari_api::AccessRequest;
use serde_json::{Value, json};

use crate::{
    support::{NIGARI, assert_has, command, eventually, output, plane::Plane, screen::Screen},
    terminals::garden::{
        Manager, Project, Shell, assert_denied, control_plane, home, merged, terminals,
    },
};

const POLICIES: &str = "/apis/nigari.dev/v1alpha1/accesspolicies";

/// Ann may ask for roles in a namespace, and Bob and Cy decide. None of them has any other right.
struct Office {
    project: Project,
    shop: String,
}

impl Office {
    async fn of(project: Project) -> Self {
        let (home, shop) = (&project.name, format!("{}-shop", project.name));
        project.kubectl(&format!("create namespace {shop}")).await;
        project
            .kubectl(&format!(
                "create clusterrole {shop} --verb=* --resource=configmaps,recordings,recordingparts"
            ))
            .await;
        for role in ["access", "watcher"] {
            let bind = format!(
                "create rolebinding {role} -n {home} --clusterrole nigari-flux-system-{role}"
            );
            project.kubectl(&format!("{bind} --user ann --user bob --user cy --user eve")).await;
        }
        let office = Self { project, shop };
        let (ann, watches) = (office.person("ann"), office.path("shellwatches"));
        eventually("the rights count", async || ann.send("GET", &watches, &Value::Null).await.ok())
            .await;
        office
    }

    fn group_of(&self, name: &str) -> String {
        format!("{}-{}", self.project.name, if name == "eve" { "others" } else { "staff" })
    }

    fn person(&self, name: &str) -> Plane {
        self.project.as_user(name, &[&self.group_of(name)])
    }

    fn path(&self, kind: &str) -> String {
        format!("/apis/nigari.dev/v1alpha1/namespaces/{}/{kind}", self.project.name)
    }

    fn policy(&self, change: Value) -> Value {
        let staff = json!({ "groups": [self.group_of("ann")] });
        let spec = json!({
            "requesters": staff, "approvers": staff, "roles": [self.shop, "veiw"], "namespaces": ["*"],
            "clusterRoles": [self.shop], "maxDuration": "2h", "host": self.project.account("host"),
        });
        json!({ "apiVersion": "nigari.dev/v1alpha1", "kind": "AccessPolicy", "metadata": { "name": self.project.name }, "spec": merged(spec, change) })
    }

    fn flags(&self, name: &str) -> String {
        let Project { garden, name: home } = &self.project;
        format!(
            "--kubeconfig {} -n {home} --as {name} --as-group {}",
            garden.kubeconfig.display(),
            self.group_of(name)
        )
    }

    /// Expects this exit code, and returns all that was printed.
    async fn types(&self, name: &str, code: i32, line: &str) -> String {
        let line = format!("{line} {}", self.flags(name));
        let ended = output(command(NIGARI).args(line.split(' ')), "").await;
        let said = String::from_utf8([ended.stdout, ended.stderr].concat()).unwrap();
        assert_eq!(ended.status.code(), Some(code), "{line}: {said}");
        said
    }

    async fn ask(&self, flags: &str) -> String {
        let said = self.types("ann", 0, &format!("shell --no-wait --reason outage {flags}")).await;
        said.lines().next().unwrap().to_owned()
    }

    async fn granted(&self, flags: &str) -> String {
        let name = self.ask(flags).await;
        self.types("bob", 0, &format!("access approve {name}")).await;
        name
    }

    async fn terminal(&self, request: &str) -> Value {
        let request: AccessRequest = serde_json::from_value(
            self.project.get(&self.path(&format!("accessrequests/{request}"))).await,
        )
        .unwrap();
        nigari_client::access::terminal(&request, "here").unwrap()
    }

    async fn open(&self, request: &str) -> Shell {
        self.project.submit(&self.person("ann"), self.terminal(request).await).await
    }
}

#[tokio::test]
async fn a_policy_grants_no_more_than_its_writer_could_and_says_what_is_wrong_with_it() {
    let office = Office::of(Project::shared().await).await;
    let (project, rehearsal) = (&office.project, format!("{POLICIES}?dryRun=All"));
    let writer = format!("writer-{}", project.name);
    project
        .kubectl(&format!("create clusterrole {writer} --verb=* --resource=accesspolicies"))
        .await;
    project
        .kubectl(&format!(
            "create clusterrolebinding {writer} --clusterrole {writer} --user {writer}"
        ))
        .await;
    let writer = project.as_user(&writer, &[]);
    eventually("the rights count", async || writer.send("GET", POLICIES, &Value::Null).await.ok())
        .await;
    assert_denied(
        writer.send("POST", &rehearsal, &office.policy(json!({}))).await,
        "needs the right to get serviceaccounts host",
    );

    project.post(POLICIES, office.policy(json!({}))).await;
    let path = format!("{POLICIES}/{}", project.name);
    assert_denied(
        writer
            .send("PATCH", &path, &json!({ "spec": { "clusterRoles": ["cluster-admin"] } }))
            .await,
        "needs the right to",
    );
    writer.patch(&path, json!({ "metadata": { "labels": { "team": "a" } } })).await;
    for (change, reason) in [
        (json!({ "maxDuration": "1d" }), "write it like 4h"),
        (json!({ "namespaces": null }), "say where the roles hold"),
        (json!({ "namespaces": ["team-*"] }), "write a whole name"),
        (
            json!({ "approvers": { "groups": null, "users": ["bob"] }, "approvals": 2 }),
            "not that many approvers",
        ),
    ] {
        assert_denied(project.send("PATCH", &path, &json!({ "spec": change })).await, reason);
    }
}

#[tokio::test]
async fn access_is_decided_by_others_gives_exactly_its_roles_and_goes_when_it_is_revoked() {
    let office = Office::of(Project::shared().await).await;
    let Office { project, shop } = &office;
    project.post(POLICIES, office.policy(json!({ "approvals": 2 }))).await;
    let wish = format!("--role {shop} -t {shop}");
    for (person, flags, reason) in [
        ("eve", &*wish, "None names you"),
        ("ann", &format!("--role cluster-admin -t {shop}"), "offers"),
        ("ann", &format!("{wish} --for 3h"), "for up to 2h"),
        ("ann", &format!("--role veiw -t {shop}"), "did you mean view?"),
        ("ann", &format!("--role {shop} -t nowhere"), "there is no namespace nowhere"),
        ("ann", &format!("--role {shop} -t {}", project.name), "holds the credentials of shells"),
        ("ann", &format!("--role {shop} -t nigari-trust"), "policy.deniedNamespaces"),
    ] {
        assert_has(
            &office.types(person, 1, &format!("shell --no-wait --reason r {flags}")).await,
            reason,
        );
    }

    let name = office.ask(&wish).await;
    assert_eq!(office.ask(&wish).await, name);
    project
        .until_event("AccessRequested", &format!("ann asks for {shop} in {shop} for 1h: outage"))
        .await;
    let (ann, path) = (office.person("ann"), office.path(&format!("accessrequests/{name}")));
    let approve = format!("access approve {name}");
    assert_has(
        &office.types("bob", 0, "inbox").await,
        &format!("nigari access approve -n {} {name}", project.name),
    );
    assert_has(&office.types("ann", 1, &approve).await, "nobody decides their own request");
    assert_has(&office.types("eve", 1, &approve).await, "eve is not among its approvers");
    for (change, reason) in [
        (json!({ "decisions": [{ "verdict": "Approve", "by": "bob" }] }), "only in your own name"),
        (json!({ "duration": "2h" }), "only one entry"),
        (json!({ "terms": { "approvals": 0 } }), "only one entry"),
    ] {
        assert_denied(ann.send("PATCH", &path, &json!({ "spec": change })).await, reason);
    }
    assert_has(&office.types("bob", 0, &approve).await, "It has 1 of 2 approvals");
    assert_has(&office.types("bob", 1, &approve).await, "bob has approved it already");
    let manifest = office.terminal(&name).await;
    assert_denied(project.rehearse(&ann, &manifest).await, "is Pending");
    assert_has(&office.types("cy", 0, &approve).await, "Approved by bob, cy");

    assert_denied(project.rehearse(&office.person("bob"), &manifest).await, "somebody else's");
    let more = json!({ "spec": { "host": { "pod": { "container": { "privileged": true } } } } });
    assert_denied(
        project.rehearse(&ann, &merged(manifest.clone(), more)).await,
        "the spec is not the one",
    );
    let without = json!({ "metadata": { "annotations": null } });
    assert_denied(project.rehearse(&ann, &merged(manifest, without)).await, "needs the right to");
    let shell = office.open(&name).await;
    let recording =
        shell.until_state("Succeeded").await["status"]["recording"].as_str().unwrap().to_owned();
    let (inside, pod) =
        (project.with_token(&shell.token(project).await), format!("term-{}", shell.id));
    eventually("the role is bound", async || {
        inside.may(&format!("create configmaps {shop}")).await.then_some(())
    })
    .await;
    assert!(!inside.may("create configmaps default").await);
    // Whoever may get tokens in the shop cannot borrow the shell's roles.
    assert!(
        !project.kubectl(&format!("get serviceaccounts -n {shop}")).await.contains("term-access")
    );
    let orphan = json!({ "metadata": { "finalizers": null, "ownerReferences": [{ "apiVersion": "v1", "kind": "Pod", "name": "a", "uid": "a" }] } });
    assert_denied(office.person("eve").send("PATCH", &shell.path, &orphan).await, "only its owner");
    assert_denied(office.person("eve").send("PATCH", &path, &orphan).await, "none can be added");
    assert!(
        ann.may(&format!("create pods/attach {pod} {pod}")).await
            && !ann.may(&format!("create pods/exec {pod} {pod}")).await
    );
    shell.beat().await.unwrap();
    let beat = json!({ "dashboard.gardener.cloud/operation": "keepalive" });
    assert_denied(shell.annotate(&project.as_user("ann", &[]), beat).await, "no longer names you");
    assert_denied(
        shell.annotate(&ann, json!({ "nigari.dev/access-request": null })).await,
        "immutable",
    );

    // Not even an administrator has an unrecorded way in, or types in another's name.
    for way in ["exec?command=sh&stdout=true", "attach?stdin=true", "portforward?ports=1"] {
        let entry = format!("{}/{way}", shell.on_host("pods/term-"));
        assert_denied(
            project.send("POST", &entry, &Value::Null).await,
            "only through a recorded shell",
        );
    }
    let (home, record) = (&project.name, office.path(&format!("recordings/{recording}")));
    project.kubectl(&format!("create rolebinding all -n {home} --clusterrole {shop} --user ann --serviceaccount {pod}:term-access-{}", shell.id)).await;
    eventually("the role is bound", async || {
        inside.may(&format!("create configmaps {home}")).await.then_some(())
    })
    .await;
    assert_denied(ann.send("DELETE", &record, &Value::Null).await, "your own shell");
    assert_denied(inside.send("DELETE", &record, &Value::Null).await, "a shell may not touch");

    office.types("cy", 0, &format!("access revoke {name} --reason done")).await;
    shell.until_gone().await;
    assert!(project.made_for(&shell.id).await.iter().all(|it| it.starts_with("Namespace")));
    let undo = json!({ "spec": { "decisions": project.get(&path).await["spec"]["decisions"].as_array().unwrap()[..2] } });
    assert_denied(ann.send("PATCH", &path, &undo).await, "only one entry");
    let sealed = project.until(&record, "is sealed", |it| it["spec"]["seal"].is_object()).await;
    assert_has(sealed["spec"]["seal"]["why"].as_str().unwrap(), "Revoked by cy: done");
    assert_eq!(
        sealed["spec"]["grant"],
        json!({ "request": name, "reason": "outage", "approvers": ["bob", "cy"] })
    );

    let mut waiting =
        Screen::nigari(&format!("shell {wish} --reason again {}", office.flags("ann")));
    let said = waiting.until("It has 0 of 2").await;
    let name = said.split_whitespace().find(|it| it.starts_with("access-")).unwrap();
    office.types("bob", 0, &format!("access deny {name} --reason later")).await;
    waiting.until("Denied by bob: later").await;
    assert_eq!(waiting.exit_code().await, Some(1));
}

#[tokio::test]
async fn a_shell_that_needs_a_watcher_starts_with_one_and_ends_without() {
    let office = Office::of(Project::shared().await).await;
    let Office { project, shop } = &office;
    project.post(POLICIES, office.policy(json!({ "requireWatcher": true }))).await;
    let request = office.granted(&format!("--cluster-role {shop}")).await;
    let mut owner = Screen::nigari(&format!("shell --request {request} {}", office.flags("ann")));
    owner.until("Waiting for another person to run `nigari live watch").await;
    let shell = Shell::of(project, &project.get(&terminals(&project.name)).await["items"][0]);
    let recording =
        project.get(&shell.path).await["status"]["recording"].as_str().unwrap().to_owned();
    assert_has(&office.types("bob", 0, "live list").await, &format!("{shop} in the whole cluster"));
    assert_has(&office.types("ann", 1, &format!("live watch {recording}")).await, "your own shell");
    let forged = json!({ "apiVersion": "nigari.dev/v1alpha1", "kind": "ShellWatch", "metadata": { "name": "a" }, "spec": { "recording": recording, "watcher": "bob" } });
    assert_denied(
        office.person("ann").send("POST", &office.path("shellwatches"), &forged).await,
        "must be your own name",
    );
    assert_eq!(project.made_for(&shell.id).await, [""; 0]);

    let mut watcher = Screen::nigari(&format!("live watch {recording} {}", office.flags("bob")));
    owner.until("This shell is watched by bob.").await;
    // No node will come, and the pod's watch must say so. It may be ahead of the Terminal's.
    let says_so = async || owner.text().contains("The pod waits for a node").then_some(());
    eventually("the owner reads that the pod waits", says_so).await;
    watcher.until("Watching the shell of ann").await;
    watcher.press("\x03");
    assert_eq!(watcher.exit_code().await, Some(0));
    owner.until("it needs a watcher, and the last has left").await;
    shell.until_gone().await;

    let shell = office.open(&request).await;
    let recording = shell.until_ready_reason("AwaitingWatcher").await["recording"].take();
    office
        .types("bob", 0, &format!("live end {} --reason enough", recording.as_str().unwrap()))
        .await;
    project.until_event("Deleting", "bob ended the shell: enough").await;

    // Its owner can close it without the right to delete, and cannot keep a deleted request alive.
    let shell = office.open(&request).await;
    office
        .types(
            "ann",
            0,
            &format!("terminal close {}", shell.created["metadata"]["name"].as_str().unwrap()),
        )
        .await;
    let (shell, path) =
        (office.open(&request).await, office.path(&format!("accessrequests/{request}")));
    office
        .person("ann")
        .patch(&path, json!({ "metadata": { "finalizers": ["example.com/keep"] } }))
        .await;
    project.delete(&path).await;
    shell.until_gone().await;
}

/// It stops the manager, so it has a control plane of its own.
#[tokio::test]
async fn a_grant_ends_while_no_manager_runs_and_nothing_counts_that_admission_has_not_seen() {
    let plane = control_plane("access").await;
    let garden = Plane::at(plane.kubeconfig()).await;
    let mut manager = Manager::installed("access", &garden, "\npolicy: {}\n").await;
    let office = Office::of(Project::create(&garden).await).await;
    let Office { project, shop } = &office;
    project.post(POLICIES, office.policy(json!({}))).await;
    let wish = format!("--role {shop} -t {shop}");
    let long = office.open(&office.granted(&format!("{wish} --for 15m")).await).await;
    let end: Timestamp = long.until_state("Succeeded").await["status"]["accessEndsAt"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();

    // The token and the pod end by themselves.
    let claims =
        URL_SAFE_NO_PAD.decode(long.token(project).await.split('.').nth(1).unwrap()).unwrap();
    let claims: Value = serde_json::from_slice(&claims).unwrap();
    assert!((claims["exp"].as_i64().unwrap() - end.as_second()).abs() < 30, "{claims}");
    let seconds =
        project.get(&long.on_host("pods/term-")).await["spec"]["activeDeadlineSeconds"].take();
    assert!((600..=900).contains(&seconds.as_i64().unwrap()));

    let brief = office.granted(&format!("{wish} --for 20s")).await;
    let shell = office.open(&brief).await;
    let end: Timestamp = shell.until_state("Succeeded").await["status"]["accessEndsAt"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    let pending = office.ask(&format!("{wish} --for 5m")).await;
    let tampered = office.open(&office.granted(&wish).await).await;
    let recording = tampered.until_state("Succeeded").await["status"]["recording"].take();
    manager.stop();
    project
        .patch(
            &office.path(&format!("recordings/{}", recording.as_str().unwrap())),
            json!({ "spec": { "user": "bob" } }),
        )
        .await;
    garden
        .kubectl("delete mutatingwebhookconfiguration terminal-mutating-webhook-configuration")
        .await;
    let forged =
        json!({ "spec": { "decisions": [{ "verdict": "Approve", "by": "bob", "at": end }] } });
    let (ann, path) = (office.person("ann"), office.path(&format!("accessrequests/{pending}")));
    eventually("no webhook is called", async || ann.send("PATCH", &path, &forged).await.ok()).await;
    let mut unchecked = office.policy(json!({ "clusterRoles": ["cluster-admin"] }));
    unchecked["metadata"] =
        project.get(&format!("{POLICIES}/{}", project.name)).await["metadata"].take();
    unchecked["metadata"] =
        json!({ "name": "unchecked", "annotations": unchecked["metadata"]["annotations"] });
    project.post(POLICIES, unchecked).await;
    eventually("its time is up", async || (Timestamp::now() > end).then_some(())).await;

    let (bucket, keys) = (tempfile::tempdir().unwrap(), home("access").join("keys"));
    std::fs::write(&keys, "ab".repeat(32)).unwrap();
    let archive =
        format!("--archive-url={} --archive-key-file={}", bucket.path().display(), keys.display());
    let _manager = Manager::start("access", &garden, "nigari-terminals", "", &archive).await;
    shell.until_gone().await;
    assert!(project.made_for(&shell.id).await.iter().all(|it| it.starts_with("Namespace")));
    project.until(&path, "is void", |it| it["status"]["phase"] == "Revoked").await;
    eventually("the webhook is called", async || {
        ann.send("PATCH", &path, &json!({ "metadata": { "labels": { "a": "b" } } }))
            .await
            .err()
            .filter(|it| it.code == 403)
    })
    .await;
    assert_has(
        &office.types("ann", 1, "shell --no-wait --reason r --cluster-role cluster-admin").await,
        "unchecked was not checked by admission",
    );
    assert_has(&office.types("ann", 0, "access list --all").await, "Expired");

    project.until_event("Deleting", "The shell cannot be recorded").await;
    tampered.until_gone().await;

    project.delete(&format!("{POLICIES}/{}", project.name)).await;
    long.until_gone().await;
    let verify =
        format!("recordings verify {archive} --kubeconfig {}", garden.kubeconfig.display());
    eventually("two are whole and one is changed", async || {
        let verdict =
            String::from_utf8(output(command(NIGARI).args(verify.split(' ')), "").await.stdout)
                .unwrap();
        (verdict.matches(" whole").count() == 2 && verdict.contains(" changed")).then_some(())
    })
    .await;
    assert!(bucket.path().join("v1/recordings").join(&project.name).exists());
}
