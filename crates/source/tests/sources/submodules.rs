//! Submodules: where they come from, and whom a missing one stops.

use base64::prelude::{BASE64_STANDARD, Engine};
use nigari_source::GitRef;

use crate::{
    http::{Request, Server, git_backend, git_backend_at, response, unauthorized},
    support::{Cache, Files, module, origin},
};

#[tokio::test]
async fn nested_submodules_are_fetched_once_and_only_their_own_server_sees_credentials() {
    let public = Files::repository(&[("main.tf", "# public")]);
    let root = public.root.clone();
    let other = Server::start(None, move |request| git_backend(&root, request));
    let inner = Files::repository(&[("main.tf", "# inner")]);
    let library = Files::repository(&[("main.tf", r#"module "a" { source = "./inner" }"#)]);
    library.add_submodule("inner", "../inner.git", &inner.head());
    let top = Files::repository(&[("app/main.tf", r#"module "a" { source = "../vendor/lib" }"#)]);
    top.add_submodule("vendor/lib", "../../shared/library.git", &library.head());
    top.add_submodule("public", &format!("{}/repo.git", other.url), &public.head());

    let served =
        [("/team/top.git", &top), ("/shared/library.git", &library), ("/shared/inner.git", &inner)];
    let served = served.map(|(path, repository)| (path, repository.root.clone()));
    let login = format!("Basic {}", BASE64_STANDARD.encode("alice:hunter2"));
    let forge = Server::start(None, move |request| {
        match served.iter().find(|(path, _)| request.target.starts_with(path)) {
            Some((path, root)) if request.header("authorization") == login => {
                git_backend_at(path, root, request)
            }
            _ => unauthorized(),
        }
    });
    let url = format!("{}/team/top.git", forge.url.replace("://", "://alice:hunter2@"));
    let (origin, cache) = (origin(&url, GitRef::Head), Cache::new());
    cache.ready(&origin).await;
    let commit = top.commit();
    cache.sources.refresh_git(|_| true);
    let snapshot = cache.reaches(&origin, &commit).await;

    assert_eq!(
        module(&snapshot, "app").await.unwrap().reach,
        ["app", "vendor/lib"].map(std::path::Path::new)
    );
    let files = Files::unpacked(&snapshot);
    assert_eq!(
        [files.read("vendor/lib/inner/main.tf"), files.read("public/main.tf")],
        ["# inner", "# public"]
    );
    assert_eq!(files.git(&["-C", "vendor/lib/inner", "rev-parse", "HEAD"]), inner.head());
    assert_eq!(files.git(&["status", "--porcelain"]), "");
    assert!(
        !(files.read(".git/config") + &files.read("vendor/lib/.git/config")).contains("hunter2")
    );
    assert_eq!(other.count(Request::fetches_objects), 1);
    assert_eq!(other.count(|request| !request.header("authorization").is_empty()), 0);
}

#[tokio::test]
async fn a_submodule_that_cannot_be_fetched_stops_only_the_modules_that_need_it() {
    let program = "resource \"a\" \"b\" {\n provisioner \"local-exec\" {}\n}";
    let repository = Files::repository(&[
        ("main.tf", program),
        ("caller/main.tf", r#"module "a" { source = "../private/a" }"#),
        ("searcher/main.tf", r#"locals { a = fileset(var.dir, "*") }"#),
        ("local/main.tf", r#"locals { a = file("../disk/a") }"#),
    ]);
    let private = Server::start(None, |_| unauthorized());
    repository.add_submodule("private", &format!("{}/repo.git", private.url), &repository.head());
    let root = repository.root.clone();
    let forge = Server::start(None, move |request| git_backend(&root, request));
    let on_disk = Files::repository(&[("a", "")]);
    repository.add_submodule("disk", &on_disk.url(), &on_disk.head());

    let cache = Cache::new();
    let snapshot = cache.ready(&origin(&format!("{}/repo.git", forge.url), GitRef::Head)).await;
    assert!(module(&snapshot, "").await.unwrap().runs_programs);
    for (path, why) in [
        ("caller", "submodule \"private\", which could not be fetched: authentication failed"),
        ("private/a", "submodule \"private\""),
        ("searcher", "the whole source counts"),
        ("local", "cannot name one on the manager's disk"),
    ] {
        let error = module(&snapshot, path).await.unwrap_err();
        assert!(error.contains(why), "{path}: {error}");
    }
}

#[tokio::test]
async fn a_search_that_meets_a_submodule_whose_server_is_down_fails() {
    let repository = Files::repository(&[("stacks/own/main.tf", ""), ("other/a/main.tf", "")]);
    let down = Server::start(None, |_| response("503 Unavailable", b""));
    repository.add_submodule(
        "stacks/shared",
        &format!("{}/repo.git", down.url),
        &repository.head(),
    );
    let root = repository.root.clone();
    let forge = Server::start(None, move |request| git_backend(&root, request));

    let cache = Cache::new();
    let snapshot = cache.ready(&origin(&format!("{}/repo.git", forge.url), GitRef::Head)).await;
    for glob in ["stacks/*", "*/*", "**"] {
        let error = snapshot.files().find(glob, true).unwrap_err().to_string();
        assert!(error.contains("stacks/shared"), "{glob}: {error}");
    }
    assert_eq!(snapshot.files().find("other/*", true).unwrap(), ["other/a"]);
    assert_eq!(snapshot.files().find("*", true).unwrap(), ["other", "stacks"]);
}
