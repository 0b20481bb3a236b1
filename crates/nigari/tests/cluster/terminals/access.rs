//! Access from its request to its record, and the end of a login, with live shells.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::{browser::forward, shells::until_admitting};
use crate::{
    site::{MANAGER_NAMESPACE, Site},
    support::{
        NIGARI, assert_has, attempt,
        browser::{Browser, ENTER},
        command, eventually,
        manual::{between, checkout},
        output,
        oversight::Listener,
        plane::Plane,
        screen::Screen,
    },
};

/// A ServiceAccount stands in for a person, since the console takes tokens.
struct Person {
    name: String,
    token: String,
    flags: String,
}

impl Person {
    async fn new(
        site: &Site,
        cluster: &Plane,
        dir: &std::path::Path,
        name: &str,
        roles: &[&str],
    ) -> Self {
        let here = &site.name;
        cluster.kubectl(&format!("create serviceaccount {name} -n {here}")).await;
        for role in roles {
            let binding =
                format!("{name}-{role} -n {here} --clusterrole nigari-{MANAGER_NAMESPACE}-{role}");
            cluster
                .kubectl(&format!("create rolebinding {binding} --serviceaccount {here}:{name}"))
                .await;
        }
        let (token, file) = (cluster.token(here, name).await, dir.join(name));
        std::fs::write(&file, cluster.kubeconfig_for(&token).await.to_string()).unwrap();
        Self {
            name: format!("system:serviceaccount:{here}:{name}"),
            token,
            flags: format!("-n {here} --kubeconfig {}", file.display()),
        }
    }

    async fn types(&self, line: &str) -> Result<String, String> {
        attempt(command(NIGARI).args(line.split(' ')).args(self.flags.split(' ')), "").await
    }

    fn opens(&self, line: &str) -> Screen {
        Screen::nigari(&format!("{line} {}", self.flags))
    }

    async fn visits(&self, browser: &Browser, url: &str) {
        browser.visit(url).await;
        browser.fill("token", &format!("{}{ENTER}", self.token)).await;
        browser.until(&self.name).await;
    }
}

async fn only_terminal(cluster: &Plane, namespace: &str) -> (String, String) {
    let path = format!("/apis/dashboard.gardener.cloud/v1alpha1/namespaces/{namespace}/terminals");
    let list =
        cluster.until(&path, "has one", |it| it["items"].as_array().unwrap().len() == 1).await;
    let text = |pointer| list["items"][0].pointer(pointer).unwrap().as_str().unwrap().to_owned();
    (text("/metadata/name"), text("/spec/identifier"))
}

#[tokio::test]
async fn admin_is_asked_for_approved_by_another_watched_lost_at_the_deadline_and_on_record() {
    let site =
        Site::installed("console.enabled=true console.replicaCount=2 terminals.enabled=true").await;
    let Some(browser) = Browser::start().await else { return };
    let (cluster, here, dir) =
        (Plane::at(&site.env.kubeconfig).await, &site.name, tempfile::tempdir().unwrap());
    let ann = Person::new(&site, &cluster, dir.path(), "ann", &["access"]).await;
    let bob =
        Person::new(&site, &cluster, dir.path(), "bob", &["access", "watcher", "auditor"]).await;
    let hook = Listener::start(&site, site.env.host_ip, json!({})).await;
    let pods = cluster
        .kubectl(&format!(
            "get pods -o name -n {MANAGER_NAMESPACE} -l app.kubernetes.io/component=console"
        ))
        .await;
    let pods = Vec::from_iter(pods.lines());
    let ((_first, one), (_second, two)) = (forward(pods[0]).await, forward(pods[1]).await);
    let run = async |line: &str, answer: &str| {
        browser.press(&format!("{line}{ENTER}")).await;
        browser.until(answer).await
    };
    until_admitting(&cluster).await;
    let page = std::fs::read_to_string(checkout().join("docs/access.md")).unwrap();
    let mut policy: Value =
        serde_saphyr::from_str(between(&page, "```yaml\n", "```").next().unwrap()).unwrap();
    let everybody = json!({ "users": [ann.name, bob.name] });
    (policy["spec"]["requesters"], policy["spec"]["approvers"]) = (everybody.clone(), everybody);
    policy["spec"]["namespaces"] = json!([here]);
    cluster.apply(&policy.to_string()).await;

    // Ann asks in the CLI. Bob approves, watches and ends her shell in the console.
    let mut screen = ann.opens(&format!("shell --role admin -t {here} --for 1h --reason outage"));
    let news = hook.until("AccessRequested").await;
    assert_eq!(news["people"]["requester"], json!([ann.name]));
    let refusal =
        ann.types(&format!("access approve {}", news["name"].as_str().unwrap())).await.unwrap_err();
    assert_has(&refusal, "nobody decides their own request");
    bob.visits(&browser, &format!("http://{one}/inbox")).await;
    browser.until("Requests for access (1)").await;
    browser.audit("inbox-access").await;
    browser.click("Approve").await;
    browser.click("Approve it").await;
    screen.until("This shell is recorded").await;
    screen.until(&format!("/{here}")).await;
    assert_has(&screen.ask("k create configmap by-ann").await, "created");
    assert_has(&screen.ask("k get pods -n kube-system").await, "Forbidden");
    let (_, id) = only_terminal(&cluster, here).await;
    let exec = site.kubectl(&format!("exec -n term-{id} term-{id} -c terminal -- true")).await;
    assert_has(&exec.unwrap_err(), "only through a recorded shell");
    browser.visit(&format!("http://{one}/terminals/{here}")).await;
    browser.until(&format!("admin in {here}")).await;
    browser.until("Watch").await;
    browser.audit("terminals").await;
    browser.click("Watch").await;
    screen.until(&format!("This shell is watched by {}", bob.name)).await;
    eventually("the watcher sees a line before it is ended", async || {
        screen.press("#");
        browser.text().await.contains("##").then_some(())
    })
    .await;
    browser.audit("watch").await;
    browser.click("End the shell").await;
    browser.fill("reason", &format!("enough{ENTER}")).await;
    screen.until("ended the shell: enough").await;
    assert_eq!((screen.exit_code().await, screen.is_raw()), (Some(1), false));
    browser.click("Log out").await;

    // In the console, a paste and a flood pass, and a logout on another replica closes the shell.
    ann.visits(&browser, &format!("http://{one}/access/{here}")).await;
    browser.click("Open a shell").await;
    browser.until(&format!("/{here}")).await;
    run("stty raw -echo; echo ready-$((1 + 1)); head -c 1200000 | wc -c; stty sane", "ready-2")
        .await;
    let paste = "const data = new DataTransfer(); data.setData('text/plain', '日本語'.repeat(133333) + 'end');
        document.querySelector('.xterm textarea').dispatchEvent(new ClipboardEvent('paste', { clipboardData: data }))";
    browser.evaluate(&format!("(() => {{ {paste} }})()")).await;
    browser.until_true("/^\\s*1200000\\s*$/m.test(document.body.innerText)").await;
    run("seq -f %070g 30000; echo flood-$((1 + 1))", "flood-2").await;
    browser.audit("shell").await;
    let (_, id) = only_terminal(&cluster, here).await;
    browser.log_out_at(&format!("http://{two}")).await;
    browser.until("You have logged out").await;
    cluster.until_nothing_made_for(&id).await;
    assert!(ann.types(&format!("access revoke {}", news["name"].as_str().unwrap())).await.is_ok());

    // Ann asks in the console. Bob approves and watches in the CLI, and the time runs out.
    ann.visits(&browser, &format!("http://{one}/access/{here}")).await;
    browser.click("Ask for access").await;
    for (field, text) in [
        ("role", "admin"),
        ("targetNamespace", here),
        ("duration", "50s"),
        ("reason", &format!("again{ENTER}")),
    ] {
        browser.fill(field, text).await;
    }
    browser.until("It has 0 of 1 approvals").await;
    browser.audit("access").await;
    let listed = bob.types("access list").await.unwrap();
    bob.types(&format!(
        "access approve {}",
        listed.lines().nth(1).unwrap().split(' ').next().unwrap()
    ))
    .await
    .unwrap();
    browser.click("Open a shell").await;
    let (name, id) = only_terminal(&cluster, here).await;
    browser.until("Connected").await;
    let mut watcher = bob.opens(&format!("live watch {name}"));
    browser.until(&format!("Watched by {}", bob.name)).await;
    run("read -s -p \"Password$((1 + 1)):\" secret", "Password2:").await;
    browser.press(&format!("hunter2{ENTER}")).await;
    run("k delete configmap by-ann; echo length-${#secret}", "length-7").await;
    watcher.until("length-7").await;
    let secret =
        cluster.get(&format!("/api/v1/namespaces/term-{id}/secrets/term-token-{id}")).await;
    let inside = cluster.with_token(
        std::str::from_utf8(&STANDARD.decode(secret["data"]["token"].as_str().unwrap()).unwrap())
            .unwrap(),
    );
    assert!(inside.may(&format!("create configmaps {here}")).await);
    browser.until("Its time has ended").await;
    watcher.until("Its time has ended").await;
    cluster.until_nothing_made_for(&id).await;
    eventually("the token is refused", async || {
        inside.send("GET", "/version", &Value::Null).await.err().filter(|it| it.code == 401)
    })
    .await;

    let found =
        bob.types(&format!("recordings list --person {} --text length-7", ann.name)).await.unwrap();
    let recording = found.lines().nth(1).unwrap().split_whitespace().nth(1).unwrap();
    assert!(recording.starts_with(&name), "{found}");
    assert!(
        !bob.types(&format!("recordings replay {recording}")).await.unwrap().contains("hunter2")
    );
    let verify =
        async || output(command(NIGARI).args(["recordings", "verify", "-n", here]), "").await;
    let before = verify().await;
    let verdict = String::from_utf8(before.stdout).unwrap();
    assert!(before.status.success() && verdict.matches(" whole").count() == 3, "{verdict}");
    let part = format!("/apis/nigari.dev/v1alpha1/namespaces/{here}/recordingparts/{recording}-0");
    let mut bytes =
        STANDARD.decode(cluster.get(&part).await["spec"]["events"].as_str().unwrap()).unwrap();
    bytes[40] ^= 1;
    cluster.patch(&part, json!({ "spec": { "events": STANDARD.encode(bytes) } })).await;
    assert_eq!(verify().await.status.code(), Some(1));
    browser.click("Log out").await;
    bob.visits(&browser, &format!("http://{one}/recordings/{here}/{recording}")).await;
    browser.until("Part 0 is damaged").await;
    browser.audit("recording").await;

    // A deleted account loses its open shell, and a Terminal shows as closing while no manager runs.
    cluster.kubectl(&format!("create clusterrolebinding {here} --clusterrole cluster-admin --serviceaccount {here}:bob")).await;
    browser.visit(&format!("http://{one}/terminals")).await;
    browser.click("Open a terminal").await;
    browser.click("Open").await;
    browser.until("/default").await;
    cluster.kubectl(&format!("delete serviceaccount bob -n {here}")).await;
    browser.until("no longer accepts your token").await;
    let managers = "-n terminal-system deployment/nigari-terminals";
    cluster.kubectl(&format!("scale --replicas=0 {managers}")).await;
    cluster.kubectl("wait --for=delete pods --all -n terminal-system").await;
    cluster.kubectl("delete terminals --all -n terminals --wait=false").await;
    cluster.kubectl(&format!("create clusterrolebinding {here}-ann --clusterrole cluster-admin --serviceaccount {here}:ann")).await;
    ann.visits(&browser, &format!("http://{one}/terminals")).await;
    browser.until("Closing. Its access has not gone yet").await;
    cluster.kubectl(&format!("scale --replicas=1 {managers}")).await;
    browser.until("No Terminal is open").await;
    browser.finish("access").await;
    cluster.kubectl("delete accesspolicies --all").await;
    attempt(command(NIGARI).args(["uninstall", "--force"]), "").await.unwrap();
}
