//! What one namespace's sources can do to another's, and where they may lead.

use std::{io::ErrorKind, net::TcpListener};

use nigari_base::errors::error_chain;
use nigari_source::{GitRef, Origin};

use crate::{
    http::{Server, git_backend, response},
    support::{Cache, Files, HOURLY, module, oid, origin, pointer, with_secret},
};

#[tokio::test]
async fn a_namespace_whose_hosts_hang_holds_up_no_other_not_even_for_a_source_that_they_share() {
    let (cache, repository) = (Cache::new(), Files::repository(&[("main.tf", "")]));
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    for number in 0..100 {
        let url = format!("http://{}/{number}", silent.local_addr().unwrap());
        let artifact = Origin::Artifact {
            url: url.clone(),
            digest: format!("sha256:{}", oid("")),
            revision: String::new(),
        };
        cache.sources.want(&format!("busy/git-{number}"), origin(&url, GitRef::Head), HOURLY);
        cache.sources.want(&format!("busy/flux-{number}"), artifact, HOURLY);
    }
    let shared = origin(&repository.url(), GitRef::Head);
    cache.sources.want("busy/shared", shared.clone(), HOURLY);
    tokio::task::yield_now().await;
    cache.outcome("quiet/shared", &shared).await.unwrap();
}

#[tokio::test]
async fn a_namespace_past_its_share_of_disk_is_refused_until_it_drops_a_source() {
    let cache = Cache::with(|settings| settings.share.usual = 1);
    let repositories = ["one", "two"].map(|text| Files::repository(&[("file", text)]));
    let [one, two] = repositories.each_ref().map(|it| origin(&it.url(), GitRef::Head));
    cache.outcome("busy/one", &one).await.unwrap();
    let refusal = cache.outcome("busy/two", &two).await.unwrap_err();
    assert!(refusal.to_string().contains("raise --source-budget") && refusal.retry_can_help());
    cache
        .outcome("quiet/two", &origin(&repositories[1].url(), GitRef::Branch("trunk".into())))
        .await
        .unwrap();
    assert_eq!(Vec::from_iter(cache.sources.usage().into_keys()), ["busy", "quiet"]);

    cache.sources.forget("busy/one");
    cache
        .until("busy/two", &two, |it| {
            matches!(it, nigari_source::Availability::Ready(_)).then_some(())
        })
        .await;
}

#[tokio::test]
async fn no_url_redirect_submodule_or_lfs_server_leads_to_a_forbidden_address() {
    let cache = Cache::with(|it| it.egress.networks = vec!["127.0.0.1/32".parse().unwrap()]);
    let forbidden = TcpListener::bind("127.0.0.2:0").unwrap();
    let address = forbidden.local_addr().unwrap();
    let redirector = Server::start(None, move |request| {
        response(&format!("302 Found\r\nLocation: http://{address}{}", request.target), b"")
    });
    let artifact = |url| Origin::Artifact {
        url,
        digest: format!("sha256:{}", oid("")),
        revision: String::new(),
    };
    let keys = [("identity", "key"), ("known_hosts", "host ssh-ed25519 AAAA")];
    for (origin, why) in [
        (origin(&format!("http://{address}/repo.git"), GitRef::Head), "may not call"),
        (origin(&format!("{}/repo.git", redirector.url), GitRef::Head), "may not call"),
        (with_secret(&format!("ssh://git@{address}/repo.git"), &keys), "may not call"),
        (artifact(format!("http://{address}/a.tar.gz")), "may not call"),
        (artifact(format!("{}/a.tar.gz", redirector.url)), "it redirects"),
    ] {
        let said = error_chain(&*cache.outcome("team/app", &origin).await.unwrap_err());
        assert!(said.contains(why), "{origin:?}: {said}");
    }

    let repository = Files::repository(&[
        (".gitattributes", "*.bin filter=lfs"),
        (".lfsconfig", &format!("[lfs]\nurl = http://{address}/lfs")),
        ("large/main.tf", ""),
        ("large/a.bin", &pointer("content")),
    ]);
    repository.add_submodule("sub", &format!("http://{address}/sub.git"), &repository.head());
    let root = repository.root.clone();
    let server = Server::start(None, move |request| git_backend(&root, request));
    let snapshot = cache.ready(&origin(&format!("{}/repo.git", server.url), GitRef::Head)).await;
    for path in ["sub", "large"] {
        let said = module(&snapshot, path).await.unwrap_err();
        assert!(said.contains("may not call"), "{path}: {said}");
    }
    forbidden.set_nonblocking(true).unwrap();
    assert_eq!(forbidden.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}
