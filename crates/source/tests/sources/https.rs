//! Git over HTTPS: who gets in, and where credentials go.

use base64::prelude::{BASE64_STANDARD, Engine};
use nigari_source::{GitRef, checkout::Checkout};

use crate::{
    http::{Authority, Server, git_backend, response, unauthorized},
    support::{Cache, Files, credentials, origin, rerun, rerun_argument, with_secret},
};

const PASSWORD: &str = "hunter2 $'\"%@\\";
const TOKEN: &str = "token-hunter2";

/// A private repository, on a server that redirects `/old` to it.
struct Forge {
    repository: Files,
    authority: Authority,
    server: Server,
    url: String,
}

impl Forge {
    fn start() -> Self {
        let (repository, authority) = (Files::repository(&[("main.tf", "")]), Authority::new());
        let root = repository.root.clone();
        let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("alice:{PASSWORD}")));
        let accepted = [basic, format!("Bearer {TOKEN}")];
        let server = Server::start(authority.server(false), move |request| {
            if let Some(rest) = request.target.strip_prefix("/old") {
                response(&format!("301 Moved\r\nLocation: /repo.git{rest}"), b"")
            } else if accepted.iter().any(|value| value == request.header("authorization")) {
                git_backend(&root, request)
            } else {
                unauthorized()
            }
        });
        Self { url: format!("{}/repo.git", server.url), repository, authority, server }
    }

    fn url_with(&self, password: &str) -> String {
        let mut url = url::Url::parse(&self.url).unwrap();
        url.set_username("alice").unwrap();
        url.set_password(Some(&password.replace('%', "%25"))).unwrap();
        url.into()
    }
}

#[tokio::test]
async fn each_kind_of_credential_opens_a_private_repository() {
    let (forge, cache) = (Forge::start(), Cache::new());
    let (ca, password) = (forge.authority.pem(), format!("{PASSWORD}\r\n"));
    let basic = [("ca.crt", &*ca), ("username", "alice\n"), ("password", &password)];
    for origin in [
        with_secret(&forge.url, &basic),
        with_secret(&format!("{}/", forge.url), &basic),
        with_secret(&format!("{}/old", forge.server.url), &basic),
        with_secret(&forge.url, &[("caFile", &ca), ("bearerToken", &format!("{TOKEN}\n"))]),
        with_secret(&forge.url_with(PASSWORD), &[("ca.crt", &ca)]),
    ] {
        assert!(cache.ready(&origin).await.revision().ends_with(&forge.repository.head()));
    }
}

#[tokio::test]
async fn nobody_gets_content_through_the_credentials_of_another() {
    let (forge, cache) = (Forge::start(), Cache::new());
    let ca = forge.authority.pem();
    cache.ready(&with_secret(&forge.url, &[("ca.crt", &ca), ("bearerToken", TOKEN)])).await;
    let pinned = nigari_source::Origin::Git {
        url: forge.url.clone(),
        reference: GitRef::Commit(forge.repository.head()),
        credentials: credentials(&[("ca.crt", &ca)]).ok(),
    };
    for origin in [
        pinned,
        with_secret(&forge.url, &[("ca.crt", &ca)]),
        with_secret(&forge.url, &[("ca.crt", &ca), ("username", "alice"), ("password", "hunter2")]),
        with_secret(&forge.url_with("hunter2"), &[("ca.crt", &ca)]),
    ] {
        let error = cache.refuses(&origin, "authentication failed").await;
        assert!(!format!("{origin:?} {error:?}").contains("hunter2"));
    }
}

#[tokio::test]
async fn an_unknown_authority_and_a_wrong_path_are_named() {
    let (forge, cache) = (Forge::start(), Cache::new());
    cache.refuses(&with_secret(&forge.url, &[("bearerToken", TOKEN)]), "is not trusted").await;
    assert_eq!(forge.server.count(|_| true), 0);
    let keys = [("ca.crt", &*forge.authority.pem()), ("bearerToken", TOKEN)];
    let elsewhere = format!("{}/other.git", forge.server.url);
    cache.refuses(&with_secret(&elsewhere, &keys), "there is no repository").await;
}

#[tokio::test]
async fn a_secret_that_the_server_repeats_is_blanked_out() {
    let server = Server::start(None, |request| {
        let text = format!("rejected {}", request.header("authorization"));
        response("403 Forbidden\r\nContent-Type: text/plain", text.as_bytes())
    });
    let origin = with_secret(&format!("{}/repo.git", server.url), &[("bearerToken", TOKEN)]);
    Cache::new().refuses(&origin, "rejected Bearer <redacted>").await;
}

#[tokio::test]
async fn a_client_certificate_is_presented() {
    let (repository, authority) = (Files::repository(&[("main.tf", "")]), Authority::new());
    let root = repository.root.clone();
    let server = Server::start(authority.server(true), move |request| git_backend(&root, request));
    let (certificate, key) = authority.issue();
    let (ca, certificate, key) = (authority.pem(), certificate.pem(), key.serialize_pem());
    let keys = [("ca.crt", &*ca), ("tls.crt", &certificate), ("tls.key", &key)];
    let origin = with_secret(&format!("{}/repo.git", server.url), &keys);
    assert!(Cache::new().ready(&origin).await.revision().ends_with(&repository.head()));
}

#[tokio::test]
async fn credentials_do_not_follow_a_redirect_to_another_server() {
    let (forge, cache) = (Forge::start(), Cache::new());
    let target = forge.server.url.clone();
    let redirector = Server::start(forge.authority.server(false), move |request| {
        match request.header("authorization") {
            "" if request.target.contains("guarded") => unauthorized(),
            _ => response(&format!("302 Found\r\nLocation: {target}{}", request.target), b""),
        }
    });
    let ca = forge.authority.pem();
    for url in ["repo.git", "guarded"].map(|path| format!("{}/{path}", redirector.url)) {
        let basic = [("ca.crt", &*ca), ("username", "alice"), ("password", PASSWORD)];
        cache.refuses(&with_secret(&url, &basic), "authentication failed").await;
        let bearer = [("ca.crt", &*ca), ("bearerToken", TOKEN)];
        cache.refuses(&with_secret(&url, &bearer), "the server redirects").await;
    }
    assert!(forge.server.count(|_| true) > 0);
    assert_eq!(forge.server.count(|request| !request.header("authorization").is_empty()), 0);
}

#[tokio::test]
async fn credentials_are_not_sent_over_plain_http_but_a_proxy_is_used() {
    if rerun_argument().is_some() {
        let (cache, url) = (Cache::new(), "http://forge.invalid/repo.git");
        cache.refuses(&with_secret(url, &[("bearerToken", TOKEN)]), "plain http").await;
        let embedded = origin("http://alice:hunter2@forge.invalid/repo.git", GitRef::Head);
        cache.refuses(&embedded, "plain http").await;
        cache.refuses(&origin(url, GitRef::Head), "there is no repository").await;
        return;
    }
    let proxy = Server::start(None, |_| response("404 Not Found", b""));
    rerun("", &[("http_proxy", proxy.url.as_ref())]);
    assert!(proxy.count(|request| request.target.starts_with("http://forge.invalid/")) > 0);
    assert_eq!(proxy.count(|request| !request.header("authorization").is_empty()), 0);
}

#[tokio::test]
async fn the_users_git_configuration_serves_dev_mode_but_never_an_object() {
    if let Some(url) = rerun_argument() {
        Cache::new().refuses(&origin(&url, GitRef::Head), "authentication failed").await;
        let store = Files::new(&[]);
        let checkout = Checkout::open(&url, None, None, &store.root, &store.root).await.unwrap();
        checkout.capture().await.unwrap();
        return;
    }
    let forge = Forge::start();
    let home = Files::new(&[
        (".gitconfig", "[credential]\nhelper = store\n"),
        (".git-credentials", &format!("{}\n", forge.url_with(PASSWORD).replace("/repo.git", ""))),
        ("ca.crt", &forge.authority.pem()),
    ]);
    let (config, ca) = (home.at(".gitconfig"), home.at("ca.crt"));
    rerun(
        &forge.url,
        &[("HOME", &home.root), ("GIT_CONFIG_GLOBAL", &config), ("GIT_SSL_CAINFO", &ca)],
    );
}

#[test]
fn a_secret_that_cannot_work_says_why() {
    for (keys, why) in [
        (("passwd", "x"), "none of the keys username"),
        (("password", "a\nhost=b"), "password must be a single line"),
        (("tls.crt", "x"), "tls.crt and tls.key must both be set"),
    ] {
        let error = credentials(&[keys]).unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
    }
}
