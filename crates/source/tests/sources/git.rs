//! Refs, polling, and what a commit's archive holds.

use std::{fs, os::unix::fs::PermissionsExt, time::Duration};

use nigari_source::{Availability, GitRef, archive};

use crate::{
    http::{Request, Server, git_backend},
    support::{
        Cache, Files, HOURLY, eventually, module, origin, rerun, rerun_argument, with_secret,
    },
};

#[tokio::test]
async fn each_kind_of_ref_gives_its_commit_in_the_form_that_flux_uses() {
    let repository = Files::repository(&[("main.tf", "# first")]);
    let first = repository.head();
    repository.git(&["tag", "--annotate", "--message=Release", "v1.0"]);
    repository.git(&["branch", "feature/é"]);
    repository.git(&["tag", "trunk"]);
    repository.write("main.tf", "# second");
    let second = repository.commit();

    let cache = Cache::new();
    for (reference, revision, content) in [
        (GitRef::Head, format!("trunk@sha1:{second}"), "# second"),
        (GitRef::Branch("trunk".into()), format!("trunk@sha1:{second}"), "# second"),
        (GitRef::Branch("feature/é".into()), format!("feature/é@sha1:{first}"), "# first"),
        (GitRef::Tag("v1.0".into()), format!("v1.0@sha1:{first}"), "# first"),
        (GitRef::Commit(first.to_uppercase()), format!("sha1:{first}"), "# first"),
    ] {
        let snapshot = cache.ready(&origin(&repository.url(), reference)).await;
        assert_eq!(snapshot.revision(), revision);
        assert_eq!(Files::unpacked(&snapshot).read("main.tf"), content);
    }
}

#[tokio::test]
async fn a_sha256_repository_can_be_fetched() {
    let repository = Files::new(&[("main.tf", "")]);
    repository.git(&["init", "--initial-branch=main", "--object-format=sha256"]);
    let commit = repository.commit();
    let cache = Cache::new();
    let snapshot = cache.ready(&origin(&repository.url(), GitRef::Head)).await;
    assert_eq!(snapshot.revision(), format!("main@sha256:{commit}"));
    assert_eq!(Files::unpacked(&snapshot).git(&["log", "--format=%H"]), commit);
}

#[tokio::test]
async fn the_archive_holds_what_a_clone_has() {
    let attributes = "*.tf export-ignore\n*.sh export-subst eol=crlf ident\n";
    let repository = Files::repository(&[
        (".gitattributes", attributes),
        ("plain/main.tf", ""),
        ("link", "-> plain/main.tf"),
        ("absolute", "-> /etc/hostname"),
        ("scripts/main.tf", ""),
        ("scripts/run.sh", "$Format:%H$ $Id$\n"),
    ]);
    fs::set_permissions(repository.at("scripts/run.sh"), fs::Permissions::from_mode(0o755))
        .unwrap();
    repository.commit();
    repository.git(&["tag", "--annotate", "--message=Release", "v1"]);
    let (clone, cache) = (Files::new(&[]), Cache::new());
    clone.git(&["clone", &repository.url(), "."]);

    let snapshot = cache.ready(&origin(&repository.url(), GitRef::Head)).await;
    let files = Files::unpacked(&snapshot);
    assert_eq!(files.git(&["ls-files"]), clone.git(&["ls-files"]));
    assert_eq!(files.read("scripts/run.sh"), clone.read("scripts/run.sh"));
    assert!(files.read("scripts/run.sh").ends_with(" $\r\n"));
    assert!(files.at("link").is_symlink() && files.at("absolute").try_exists().is_err());
    assert_ne!(fs::metadata(files.at("scripts/run.sh")).unwrap().permissions().mode() & 0o100, 0);
    assert!(module(&snapshot, "scripts").await.unwrap().needs_clone);
    assert!(!module(&snapshot, "plain").await.unwrap().needs_clone);
    for question in [
        "rev-parse HEAD",
        "branch --show-current",
        "log -1",
        "status --short --branch",
        "describe --dirty",
        "remote get-url origin",
        "show HEAD:scripts/run.sh",
        "fsck --no-progress",
    ] {
        let question = Vec::from_iter(question.split(' '));
        assert_eq!(files.git(&question), clone.git(&question));
    }
    let tagged = cache.ready(&origin(&repository.url(), GitRef::Tag("v1".into()))).await;
    assert_eq!(Files::unpacked(&tagged).git(&["describe"]), "v1");
}

#[tokio::test]
async fn git_metadata_counts_for_no_fingerprint_and_is_stored_only_as_needed() {
    let repository = Files::repository(&[
        ("a/main.tf", ""),
        ("b/main.tf", r#"locals { a = fileset("..", "**") }"#),
    ]);
    let (origin, cache) = (origin(&repository.url(), GitRef::Head), Cache::new());
    let before = module(&*cache.ready(&origin).await, "b").await.unwrap();
    assert!(before.needs_clone && before.counted == [std::path::Path::new("")]);
    let commit = repository.commit();
    cache.sources.refresh_git(|_| true);
    let snapshot = cache.reaches(&origin, &commit).await;
    assert_eq!(module(&snapshot, "b").await.unwrap(), before);

    for (reach, has_everything) in [("a", false), ("", true)] {
        let (packed, files) = (Files::new(&[]), Files::new(&[]));
        assert!(!snapshot.pack(&[reach.into()], 10, &packed.at("it")).unwrap());
        assert!(snapshot.pack(&[reach.into()], 1 << 20, &packed.at("it")).unwrap());
        archive::unpack(&packed.at("it"), &files.root, &Default::default()).unwrap();
        assert_eq!(files.git(&["log", "-1", "--format=%H"]), commit);
        assert_eq!(files.names().iter().any(|name| name.contains("blobs")), has_everything);
    }
}

#[tokio::test]
async fn after_an_edit_only_a_newer_look_counts_and_only_for_that_subscriber() {
    let (repository, cache) = (Files::repository(&[("main.tf", "")]), Cache::new());
    let origin = origin(&repository.url(), GitRef::Head);
    cache.ready(&origin).await;
    let seen = |edit: &str| match cache.sources.want_after(
        "editor",
        origin.clone(),
        HOURLY,
        vec![edit.into()],
    ) {
        Availability::Ready(snapshot) => Some(snapshot.revision().to_owned()),
        _ => None,
    };
    for (edit, commits) in [("created", true), ("changed", false), ("again", true)] {
        let head = if commits { repository.commit() } else { repository.head() };
        let wakes = || cache.woken.borrow().iter().filter(|name| *name == "editor").count();
        let before = wakes();
        assert_eq!(seen(edit), None);
        assert!(matches!(
            cache.sources.want("object", origin.clone(), HOURLY),
            Availability::Ready(_)
        ));
        eventually("it is woken", || wakes() > before).await;
        assert_eq!(seen(edit), Some(format!("trunk@sha1:{head}")));
    }
}

#[tokio::test]
async fn the_shortest_interval_applies_and_only_a_new_commit_is_fetched() {
    let repository = Files::repository(&[("main.tf", "")]);
    let root = repository.root.clone();
    let server = Server::start(None, move |request| git_backend(&root, request));
    let (origin, cache) = (origin(&format!("{}/repo.git", server.url), GitRef::Head), Cache::new());
    cache.ready(&origin).await;

    cache.sources.want("eager", origin.clone(), Duration::from_secs(1));
    let polls = || server.count(|request| request.method == "GET");
    let before = polls();
    eventually("it has polled twice", || polls() >= before + 2).await;
    assert_eq!(server.count(Request::fetches_objects), 1);
    assert_eq!(*cache.woken.borrow(), ["object"]);

    cache.reaches(&origin, &repository.commit()).await;
    assert_eq!(server.count(Request::fetches_objects), 2);
}

#[tokio::test]
async fn an_unusable_commit_does_not_stop_the_next_one() {
    let repository = Files::repository(&[("main.tf", "")]);
    let origin = origin(&repository.url(), GitRef::Head);
    let cache = Cache::with(|settings| settings.limits.max_entries = 30);
    (0..30).for_each(|number| repository.write(&format!("many/{number}"), ""));
    repository.commit();
    cache.refuses(&origin, "the limit is 30 entries").await;
    fs::remove_dir_all(repository.at("many")).unwrap();
    let commit = repository.commit();
    cache.sources.refresh_git(|_| true);
    cache.reaches(&origin, &commit).await;
}

#[tokio::test]
async fn a_subscriber_that_moves_on_releases_its_earlier_origin() {
    let (repository, cache) = (Files::repository(&[("main.tf", "")]), Cache::new());
    let first = cache.ready(&origin(&repository.url(), GitRef::Head)).await.archive().to_owned();
    cache.sources.want("object", origin(&repository.url(), GitRef::Branch("trunk".into())), HOURLY);
    eventually("the first archive is gone", || !first.exists()).await;
}

#[tokio::test]
async fn a_missing_ref_is_named_and_found_once_it_is_pushed() {
    let (repository, cache) = (Files::repository(&[("main.tf", "")]), Cache::new());
    repository.git(&["branch", "x/refs/heads/next"]);
    let at = |reference| origin(&repository.url(), reference);
    cache.refuses(&at(GitRef::Tag("trunk".into())), "has no tag \"trunk\"").await;
    cache.refuses(&at(GitRef::Commit("1".repeat(40))), "has no commit 1111").await;
    cache.refuses(&at(GitRef::Branch("next".into())), "has no branch \"next\"").await;
    repository.git(&["branch", "next"]);
    cache.reaches(&at(GitRef::Branch("next".into())), &repository.head()).await;
}

#[tokio::test]
async fn a_commit_past_the_limits_is_refused() {
    let repository = Files::repository(&[("main.tf", "# more than ten bytes")]);
    let cache = Cache::with(|settings| settings.limits.max_unpacked_bytes = 10);
    cache.refuses(&origin(&repository.url(), GitRef::Head), "the limit is 10 unpacked bytes").await;
}

#[tokio::test]
async fn urls_that_are_not_a_plain_fetch_are_refused() {
    let (repository, cache) = (Files::repository(&[]), Cache::with(|s| s.allow_file_urls = false));
    let server = Server::start(None, |_| Vec::new());
    let host = server.url.trim_start_matches("http://");
    for (url, why) in [
        ("--upload-pack=true".to_owned(), "looks like a command-line option"),
        ("ssh://-oProxyCommand=true/repo".into(), "looks like a command-line option"),
        ("git@-oProxyCommand=true:repo".into(), "looks like a command-line option"),
        ("ssh://a%20b@host.invalid/repo".into(), "not a valid name"),
        ("ext::true".into(), "only https://"),
        (format!("helper::http://{host}/repo"), "only https://"),
        (format!("git://user:hunter2@{host}/repo"), "only https://"),
        (format!("ssh://user:hunter2@{host}/repo"), "not a password"),
        ("user:hunter2@host.invalid/repo".into(), "need an https:// URL"),
        (format!("http://{host}/repo?token=hunter2"), "?query"),
        (format!("http://{host}/a\nb"), "control character"),
        ("relative/path".into(), "only https://"),
        (repository.url(), "process mode only"),
        (repository.root.display().to_string(), "process mode only"),
    ] {
        let origin = origin(&url, GitRef::Head);
        let error = cache.refuses(&origin, why).await;
        assert!(!error.retry_can_help());
        assert!(!format!("{origin:?} {error:?}").contains("hunter2"), "{url}");
    }
    assert_eq!(server.count(|_| true), 0);
}

#[tokio::test]
async fn refs_that_are_not_names_are_refused() {
    let (repository, cache) = (Files::repository(&[]), Cache::new());
    for (reference, why) in [
        (GitRef::Branch("--upload-pack=true".into()), "looks like a command-line option"),
        (GitRef::Branch("a:b".into()), "no such name"),
        (GitRef::Branch(String::new()), "no such name"),
        (GitRef::Tag("v*".into()), "no such name"),
        (GitRef::Commit("abc1234".into()), "full hash"),
    ] {
        assert!(!cache.refuses(&origin(&repository.url(), reference), why).await.retry_can_help());
    }
}

#[tokio::test]
async fn a_missing_tool_is_named() {
    if let Some(tool) = rerun_argument() {
        let origin = with_secret("git@127.0.0.1:repo", &[("identity", "a"), ("known_hosts", "b")]);
        Cache::new().refuses(&origin, &format!("{tool} is not installed")).await;
        return;
    }
    let bin = Files::new(&[]);
    rerun("git", &[("PATH", &bin.root)]);
    bin.write("git", &format!("-> {}/git", bin.git(&["--exec-path"])));
    rerun("ssh", &[("PATH", &bin.root)]);
}

#[tokio::test]
async fn a_tree_that_lists_a_name_twice_is_refused() {
    let repository = Files::repository(&[("main.tf", "")]);
    let blob = repository.git(&["rev-parse", "HEAD:main.tf"]);
    let entries = format!("100644 blob {blob}\\tmain.tf\\n").repeat(2);
    let mut shell = std::process::Command::new("sh");
    shell.current_dir(&repository.root).args(["-c", &format!("printf '{entries}' | git mktree")]);
    let commit = repository.git(&["commit-tree", "-m", "Twice", &crate::support::run(&mut shell)]);
    repository.git(&["update-ref", "HEAD", &commit]);
    Cache::new().refuses(&origin(&repository.url(), GitRef::Head), "is listed twice").await;
}

#[tokio::test]
async fn files_that_an_encoding_would_grow_past_the_limit_are_refused() {
    let lines = "\n".repeat(1 << 20);
    let repository = Files::repository(&[("main.tf", ""), ("lines.txt", &lines)]);
    let cache = || Cache::with(|settings| settings.limits.max_unpacked_bytes = 4 << 20);
    let origin = origin(&repository.url(), GitRef::Head);
    cache().ready(&origin).await;
    repository.write(".gitattributes", "*.txt working-tree-encoding=UTF-32LE\n");
    repository.git(&["add", ".gitattributes"]);
    repository.git(&["commit", "-m", "Encode"]);
    cache().refuses(&origin, "too large").await;
}
