//! Who wrote the commits between two revisions.

use std::{fs::File, process::Command};

use nigari_source::GitRef;

use crate::support::{Cache, Files, origin, run};

/// A commit of `test`, then one of `early`, and then `count` of `late`.
fn history(count: usize) -> (Files, String) {
    let repository = Files::repository(&[("main.tf", "")]);
    let first = repository.head();
    let commit = |name| {
        format!("commit refs/heads/trunk\ncommitter A <{name}@example.test> 1 +0000\ndata 0\n")
    };
    let commits = format!("{}from {first}\n{}", commit("early"), commit("late").repeat(count));
    repository.write("commits", &commits);
    let mut import = Command::new("git");
    import.current_dir(&repository.root).args(["fast-import", "--quiet"]);
    run(import.stdin(File::open(repository.at("commits")).unwrap()));
    (repository, first)
}

async fn authors(repository: &Files, base: Option<&str>) -> Option<String> {
    let (cache, origin) = (Cache::new(), origin(&repository.url(), GitRef::Head));
    let revision = |hash: &str| format!("trunk@sha1:{hash}");
    let (tip, base) = (revision(&repository.head()), base.map(revision));
    let found = cache.sources.authors("team", &origin, &tip, base.as_deref()).await.unwrap();
    found.map(|all| all.join(" ").replace("@example.test", ""))
}

#[tokio::test]
async fn no_author_hides_behind_many_commits_or_a_forced_push() {
    let gone = "1".repeat(40);
    let (short, first) = history(100);
    assert_eq!(authors(&short, None).await.unwrap(), "late");
    assert_eq!(authors(&short, Some(&first)).await.unwrap(), "early late");
    assert_eq!(authors(&short, Some(&gone)).await.unwrap(), "early late test");

    let (long, first) = history(4096);
    assert_eq!(authors(&long, None).await.unwrap(), "late");
    assert_eq!(authors(&long, Some(&first)).await, None);
    assert_eq!(authors(&long, Some(&gone)).await, None);

    assert_eq!(authors(&Files::repository(&[]), None).await.unwrap(), "test");
}

#[tokio::test]
async fn a_branch_from_long_ago_brings_only_its_own_authors() {
    let (repository, _) = history(100);
    let base = repository.head();
    let branch = repository.git(&["commit-tree", "-mOld", "-p", "HEAD~99", "HEAD^{tree}"]);
    repository.git(&["merge", "--no-ff", "--message=Merge", &branch]);
    assert_eq!(authors(&repository, Some(&base)).await.unwrap(), "test");
}
