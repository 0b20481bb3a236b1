//! Logins with a real provider, an API server that trusts it, and two replicas behind a TLS proxy.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use kube::ResourceExt;
use nigari_api::names::BREAK_GLASS_HEARTBEAT;
use nigari_pki::Authority;
use nigari_tools::control_plane::ControlPlane;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
    process::Child,
};

use crate::{
    support::{
        assert_has, attempt,
        browser::{Browser, KEPT_LOGIN, announced},
        command, eventually,
        issuer::Server,
        plane::with_crds,
        tools,
    },
    world::{Scratch, World, shared_kubeconfig},
};

const TOKEN_SECONDS: i64 = 10;
const SECRET: &str = "s&cret";

struct Issuer {
    provider: Server,
    ingress: Server,
    ca_file: String,
    _scratch: Scratch,
}

impl Issuer {
    async fn start() -> Self {
        let (scratch, now) = (Scratch::new().await, Timestamp::now());
        let authority = Authority::generate(now).unwrap();
        let server =
            authority.issue_server(&["127.0.0.1", "login.test"], now, Duration::from_hours(1));
        let server = server.unwrap();
        scratch.write("ca.crt", authority.certificate());
        let ingress = Server::start(
            "ingress.mjs",
            json!({ "certificate": server.certificate, "key": server.key }),
        )
        .await;
        let settings = json!({
            "certificate": server.certificate, "key": server.key, "secret": SECRET,
            "callback": format!("{}/auth/callback", ingress.url), "seconds": TOKEN_SECONDS,
        });
        let provider = Server::start("provider.mjs", settings).await;
        let ca_file = scratch.path("ca.crt").display().to_string();
        Self { provider, ingress, ca_file, _scratch: scratch }
    }

    /// Puts two new replicas behind the proxy.
    async fn consoles(&self, world: &World, flags: &str, env: &[(&str, &str)]) -> Vec<Child> {
        let (mut replicas, mut ports) = (Vec::new(), Vec::new());
        for _ in 0..2 {
            let address = TcpListener::bind("127.0.0.1:0").await.unwrap().local_addr().unwrap();
            let mut console = command(&world.program);
            let line =
                format!("console --shared --listen {address} --url {} {flags}", self.ingress.url);
            console.args(line.split_whitespace()).env("KUBECONFIG", &world.kubeconfig);
            for name in ["https_proxy", "all_proxy", "no_proxy"] {
                console.env_remove(name).env_remove(name.to_uppercase());
            }
            console.env("NIGARI_OIDC_CLIENT_SECRET", format!("{SECRET}\n")).envs(env.to_vec());
            let mut replica = console.spawn().unwrap();
            announced(&mut replica, "https://").await;
            replicas.push(replica);
            ports.push(address.port());
        }
        self.ingress.state(json!({ "ports": ports })).await;
        replicas
    }
}

/// One story, because it needs a control plane of its own.
#[tokio::test]
async fn a_login_is_renewed_under_an_open_shell_and_ends_with_the_persons_access() {
    let Some(browser) = Browser::start().await else { return };
    let (issuer, dir) = (Issuer::start().await, tempfile::tempdir().unwrap());
    let Issuer { provider, ingress, ca_file, .. } = &issuer;
    let trust = [
        ("oidc-issuer-url", &*provider.url),
        ("oidc-ca-file", ca_file),
        ("oidc-client-id", "kubernetes"),
        ("oidc-username-prefix", "sso:"),
        ("oidc-groups-claim", "groups"),
    ];
    let trust = trust.map(|(name, value)| (name.to_owned(), value.to_owned())).to_vec();
    let plane = ControlPlane::start_with(dir.path(), &tools().await, trust, &|_| ()).await;
    let plane = with_crds(plane.unwrap()).await;
    let world = World::without_manager(plane.kubeconfig()).await;
    let rule = json!({ "apiGroups": ["*"], "resources": ["terraforms", "runs"], "verbs": ["get", "list", "watch", "patch"] });
    let exec = json!({ "apiGroups": [""], "resources": ["pods/exec"], "verbs": ["create"] });
    world.put::<Role>("operators", json!({ "rules": [rule, exec] })).await;
    let bind = async |group: &str| {
        let binding = json!({ "roleRef": { "kind": "Role", "name": "operators" }, "subjects": [{ "kind": "Group", "name": group }] });
        world.put::<RoleBinding>(group, binding).await;
    };
    bind("operators").await;
    bind("refreshed").await;
    let app = world.app(json!({})).await;
    let page = format!("{}/objects/{}/app", ingress.url, world.name);
    let flags = format!(
        "--oidc-issuer {} --oidc-ca-file {ca_file} --oidc-parameter prompt=consent --oidc-client-id",
        provider.url
    );

    // The link survives the login, and the group's rights apply.
    let _replicas = issuer.consoles(&world, &format!("{flags} kubernetes"), &[]).await;
    browser.visit(&format!("{}/auth/callback?code=granted&state=theirs", ingress.url)).await;
    browser.until("was not begun here").await;
    browser.visit(&format!("{page}/shell")).await;
    // The link outlasts an outage of the provider, and a login that another tab begins and never finishes.
    provider.state(json!({ "isDown": true })).await;
    browser.click("single sign-on").await;
    browser.until("it answers 503").await;
    provider.state(json!({ "isDown": false })).await;
    browser.evaluate("fetch('/auth/login', { redirect: 'manual' }).then(it => it.type)").await;
    browser.click("single sign-on").await;
    assert_has(&browser.until("Break the glass").await, "sso:ada");
    assert!(provider.state(json!({})).await["idTokenBytes"].as_u64() > Some(12_000));
    assert_eq!(browser.evaluate("document.cookie").await, "");

    // A socket that sends much before its login is closed at once, and not at the login's deadline.
    let floods = "(socket => {
        socket.onopen = () => [1, 2].forEach(() => socket.send(new Uint8Array(100_000)));
        socket.onmessage = ({ data }) => window.floodFailure = JSON.parse(data).failure;
        socket.onclose = () => window.floodHasEnded = true;
    })(new WebSocket(location.origin.replace('http', 'ws') + '/api/fleet'))";
    browser.evaluate(floods).await;
    browser.until_true("window.floodHasEnded === true").await;
    assert_eq!(browser.evaluate("window.floodFailure ?? 'none'").await, "none");

    // With no manager the shell waits for its pod, and sends heartbeats as an attached one does.
    browser.click("Break the glass").await;
    assert_eq!(browser.evaluate(&format!("!!(window.tab = open('{page}/runs'))")).await, true);
    let never_renews = format!(
        "{KEPT_LOGIN}.then(sealed => {{
            const socket = new WebSocket(location.origin.replace('http', 'ws') + '/api/objects/{}/app/watch');
            socket.onmessage = ({{ data }}) => (window.last = JSON.parse(data)).login && socket.send(JSON.stringify({{ sealed }}));
            socket.onclose = () => window.closedWith = window.last.failure.message;
        }})",
        world.name
    );
    browser.evaluate(&never_renews).await;
    browser.until_true("window.closedWith == 'Your login was not renewed in time'").await;
    // The API server caches an expired token for a while, but only later ones are in the other group.
    world.delete::<RoleBinding>("operators").await;
    let first_token_is_dead = Timestamp::now() + SignedDuration::from_secs(1);
    eventually("a heartbeat comes with a later token", async || {
        let beat: Timestamp =
            app.get().await.annotations().get(BREAK_GLASS_HEARTBEAT)?.parse().ok()?;
        (beat > first_token_is_dead).then_some(())
    })
    .await;
    assert_eq!(ingress.state(json!({})).await["openedShells"], 1);
    // Two tabs with several sockets each on two replicas have used no refresh token twice.
    assert_eq!(provider.state(json!({})).await["refusals"], 0);

    browser.evaluate("window.tab.close()").await;
    provider.state(json!({ "isDisabled": true })).await;
    browser.until("The identity provider has refused: grant request is invalid").await;
    eventually("every socket is closed", async || {
        (ingress.state(json!({})).await["openSockets"] == 0).then_some(())
    })
    .await;

    provider.state(json!({ "isDisabled": false })).await;

    // Another client's ID token is refused, and its access token for the cluster is accepted.
    bind("operators").await;
    let portal = format!("{flags} portal --oidc-scopes cluster");
    let _replicas = issuer.consoles(&world, &portal, &[]).await;
    browser.visit(&format!("{}/auth/login", ingress.url)).await;
    browser.until("The cluster does not accept this token").await;
    let _replicas =
        issuer.consoles(&world, &format!("{portal} --oidc-use-access-token"), &[]).await;
    browser.visit(&format!("{page}/runs")).await;
    browser.click("single sign-on").await;
    browser.until("No runs yet").await;

    // An outage past the token's end costs no login: the page comes back by itself.
    provider.state(json!({ "isDown": true })).await;
    browser.until("it answers 503").await;
    provider.state(json!({ "isDown": false })).await;
    browser.click("Suspend").await;
    browser.until("Resume").await;
    assert_eq!(app.get().await.spec.suspend, Some(true));
    browser.finish("sign-on").await;
}

#[tokio::test]
async fn the_provider_is_reached_by_proxy_and_authority_and_its_refusal_is_shown_as_text() {
    let Some(browser) = Browser::start().await else { return };
    let (issuer, world) =
        (Issuer::start().await, World::without_manager(shared_kubeconfig().await).await);
    let Issuer { provider, ingress, ca_file, .. } = &issuer;
    let tunnel = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxy = format!("http://{}", tunnel.local_addr().unwrap());
    let target = provider.url.replace("https://", "");
    tokio::spawn(async move {
        loop {
            let (mut client, mut head) =
                (BufReader::new(tunnel.accept().await.unwrap().0), String::new());
            while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await.unwrap() > 0 {}
            if head.starts_with("CONNECT login.test:443 ") {
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
                let mut server = TcpStream::connect(&target).await.unwrap();
                tokio::spawn(async move { copy_bidirectional(&mut client, &mut server).await });
            }
        }
    });
    provider.state(json!({ "isDisabled": true })).await;

    let (own, trusted) = (&*provider.url, &*format!("--oidc-ca-file {ca_file}"));
    for (url, trust, shown) in [
        (own, "", "invalid peer certificate"),
        // Only the proxy knows this name, so the provider's own has come through it.
        ("https://login.test", trusted, &*format!("unexpected issuer URI `{own}`")),
        (own, trusted, "Ask <b>the help desk</b> (access_denied)"),
    ] {
        let flags = format!("--oidc-issuer {url} --oidc-client-id kubernetes {trust}");
        let env = [("HTTPS_PROXY", &*proxy), ("NO_PROXY", "127.0.0.1")];
        let _replicas = issuer.consoles(&world, &flags, &env).await;
        browser.visit(&format!("{}/auth/login", ingress.url)).await;
        browser.until(shown).await;
    }
    browser.finish("refusal").await;

    world.scratch.write("empty.crt", "no certificate");
    let empty = format!("--oidc-ca-file {}", world.scratch.path("empty.crt").display());
    for (flag, why) in [
        (&*empty, "is not a list of certificates"),
        ("--oidc-parameter state=x", "sets state itself"),
    ] {
        let line = format!(
            "console --shared --url {} --oidc-issuer {own} --oidc-client-id x {flag}",
            ingress.url
        );
        let mut console = command(&world.program);
        console.args(line.split(' ')).env("KUBECONFIG", &world.kubeconfig);
        assert_has(&attempt(&mut console, "").await.unwrap_err(), why);
    }
}
