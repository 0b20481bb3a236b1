//! What `nigari dev` captures from a directory or a URL.

use std::{
    fs,
    path::Path,
    time::{Duration, SystemTime},
};

use nigari_source::{
    Error, GitRef,
    checkout::{Capture, Checkout, identity},
};

use crate::support::{Cache, Files, eventually, origin};

const USES_SIBLING: &str = r#"module "x" { source = "../modules/x" }"#;

pub async fn open(source: &Path, store: &Files) -> Result<Checkout, Error> {
    Checkout::open(source.to_str().unwrap(), None, None, &store.root, &store.root).await
}

/// The capture's files, as the controller gets them.
async fn fetched(checkout: &Checkout, capture: &Capture) -> Files {
    let cache = Cache::new();
    let origin = origin(&checkout.url(), GitRef::Commit(capture.commit.clone()));
    Files::unpacked(&*cache.ready(&origin).await)
}

async fn captured(source: &Path) -> (Capture, Files) {
    let store = Files::new(&[]);
    let checkout = open(source, &store).await.unwrap();
    let capture = checkout.capture().await.unwrap();
    let files = fetched(&checkout, &capture).await;
    (capture, files)
}

#[tokio::test]
async fn a_capture_holds_the_modules_inputs_in_a_repository_or_not() {
    for make in [Files::new, Files::repository] {
        let user = make(&[
            (".gitignore", "*.tfvars\ntarget\nnode_modules\n"),
            (".gitattributes", "* text eol=lf\n"),
            ("app/main.tf", USES_SIBLING),
            ("modules/x/main.tf", ""),
            ("modules/unused/main.tf", ""),
            ("target/huge", ""),
        ]);
        for name in [
            "terraform.tfvars",
            ".terraform.lock.hcl",
            "say \"é\".txt",
            "lambda/node_modules/a.js",
            "node_modules/a.js",
            ".terraform/providers/a",
            "terraform.tfstate",
            "terraform.tfstate.backup",
            "terraform.tfstate.d/a/terraform.tfstate",
            ".terraform.tfstate.lock.info",
            ".main.tf.swp",
        ] {
            user.write(&format!("app/{name}"), "# CRLF\r\n");
        }
        let before = user.names();
        let (capture, files) = captured(&user.at("app")).await;
        assert_eq!(capture.path, "app");
        let expected = [
            "app/.terraform.lock.hcl",
            "app/lambda/node_modules/a.js",
            "app/main.tf",
            "app/say \"é\".txt",
            "app/terraform.tfvars",
            "modules/x/main.tf",
        ];
        assert_eq!(files.names(), expected);
        assert_eq!(files.read("app/terraform.tfvars"), "# CRLF\r\n");
        assert_eq!(user.names(), before);
    }
}

#[tokio::test]
async fn a_module_that_may_read_anything_gets_what_is_not_ignored() {
    let user = Files::repository(&[
        (".gitignore", "build\n*.tfvars\n"),
        ("app/main.tf", r#"locals { a = [file(var.a), file("${path.module}/target/${var.b}")] }"#),
        ("app/terraform.tfvars", ""),
        ("app/target/a.jar", ""),
        ("build/huge", ""),
        ("deleted", ""),
        ("elsewhere", "-> ../outside"),
    ]);
    fs::remove_file(user.at("deleted")).unwrap();
    user.write("data/untracked", "");
    let expected =
        [".gitignore", "app/main.tf", "app/target/a.jar", "app/terraform.tfvars", "data/untracked"];
    assert_eq!(captured(&user.at("app")).await.1.names(), expected);
}

#[tokio::test]
async fn build_output_is_captured_only_where_the_module_names_it() {
    let user = Files::new(&[
        ("app/main.tf", r#"locals { a = ["${path.module}/..", "../lambda"] }"#),
        ("lambda/node_modules/a.js", ""),
        ("target/huge", ""),
        ("values.yaml", ""),
    ]);
    let expected = ["app/main.tf", "lambda/node_modules/a.js", "values.yaml"];
    assert_eq!(captured(&user.at("app")).await.1.names(), expected);
}

#[tokio::test]
async fn links_out_of_the_directory_still_work_in_the_capture() {
    let user = Files::new(&[
        ("shared/a.tf", "# a"),
        ("shared/b.tf", "# b"),
        ("app/a.tf", "-> ../shared/a.tf"),
    ]);
    user.write("app/b.tf", &format!("-> {}", user.at("shared/b.tf").display()));
    let (capture, files) = captured(&user.at("app")).await;
    let read = |name| files.read(&format!("{}/{name}", capture.path));
    assert_eq!([read("a.tf"), read("b.tf")], ["# a", "# b"]);
}

#[tokio::test]
async fn the_commit_follows_the_inputs_alone_and_old_ones_stay() {
    let user = Files::new(&[("app/main.tf", USES_SIBLING), ("modules/x/main.tf", "# 1")]);
    let data = user.at("app/data");
    let reopen = async || {
        let source = user.root.to_str().unwrap();
        Checkout::open(source, None, Some("./app/"), &data.join("store"), &data).await.unwrap()
    };
    let checkout = reopen().await;
    let first = checkout.capture().await.unwrap();
    for name in ["README.md", "app/terraform.tfstate", "app/data/kubeconfig"] {
        user.write(name, "");
    }
    assert_eq!(checkout.capture().await.unwrap().commit, first.commit);

    user.write("modules/x/main.tf", "# 2");
    let second = checkout.capture().await.unwrap();
    assert_ne!(second.commit, first.commit);

    let checkout = reopen().await;
    assert_eq!(checkout.capture().await.unwrap(), second);
    assert_eq!(fetched(&checkout, &first).await.read("modules/x/main.tf"), "# 1");
}

#[tokio::test]
async fn a_quiet_directory_is_not_read_again_until_it_changes() {
    let (user, store) = (Files::new(&[("main.tf", "# 1")]), Files::new(&[]));
    let written = fs::metadata(user.at("main.tf")).unwrap().modified().unwrap();
    eventually("its times can be trusted", || SystemTime::now() > written + Duration::from_secs(4))
        .await;
    let checkout = open(&user.root, &store).await.unwrap();
    let first = checkout.capture().await.unwrap();
    assert_eq!(first.path, "");

    // Without the repository, any attempt to make a commit would fail.
    fs::rename(store.at("captures.git"), store.at("away")).unwrap();
    assert_eq!(checkout.capture().await.unwrap(), first);
    fs::rename(store.at("away"), store.at("captures.git")).unwrap();

    user.write("main.tf", "# 2");
    fs::File::open(user.at("main.tf")).unwrap().set_modified(written).unwrap();
    assert_ne!(checkout.capture().await.unwrap().commit, first.commit);
}

#[tokio::test]
async fn a_url_is_followed_at_its_own_commits() {
    let (remote, store) = (Files::repository(&[("app/main.tf", "# 1")]), Files::new(&[]));
    let first = remote.head();
    remote.git(&["tag", "--annotate", "--message=Release", "v1"]);
    let url = remote.url();
    let at = async |name| Checkout::open(&url, name, Some("app/"), &store.root, &store.root).await;

    let checkout = at(None).await.unwrap();
    let old = checkout.capture().await.unwrap();
    assert_eq!((&*old.commit, &*old.path), (&*first, "app"));
    remote.write("app/main.tf", "# 2");
    let second = remote.commit();
    let new = checkout.capture().await.unwrap();
    assert_eq!(fetched(&checkout, &new).await.read("app/main.tf"), "# 2");
    assert_eq!(fetched(&checkout, &old).await.read("app/main.tf"), "# 1");

    for (name, commit) in [("trunk", &second), ("v1", &first), (&first, &first)] {
        assert_eq!(at(Some(name)).await.unwrap().capture().await.unwrap().commit, *commit);
    }
    let error = at(Some("nope")).await.err().unwrap().to_string();
    assert!(error.contains("has no branch or tag \"nope\""), "{error}");
}

#[tokio::test]
async fn a_source_that_cannot_be_followed_says_why() {
    let (user, store) = (Files::new(&[("app/main.tf", "")]), Files::new(&[("in/main.tf", "")]));
    for (source, reference, why) in [
        (user.at("missing"), None, "no such directory"),
        (user.at("app/main.tf"), None, "it is a file"),
        (user.root.clone(), None, "holds no .tf"),
        (user.at("app"), Some("main"), "drop --ref"),
        (store.at("in"), None, "inside Nigari's data directory"),
        ("ext::true".into(), None, "only https://"),
    ] {
        let opened =
            Checkout::open(source.to_str().unwrap(), reference, None, &store.root, &store.root);
        let error = opened.await.err().unwrap().to_string();
        assert!(error.contains(why), "{error}");
    }
}

#[test]
fn each_spelling_of_a_source_has_one_identity() {
    for url in [
        "https://forge.invalid/team/infra",
        "https://alice:hunter2@Forge.invalid:443/team/infra.git/",
        "git@forge.invalid:team/infra.git",
        "ssh://git@forge.invalid:22/team/infra",
        "git+ssh://git@forge.invalid/team/infra.git",
        "git::https://forge.invalid/team/infra.git",
        "forge.invalid/team/infra",
    ] {
        assert_eq!(identity(url, Some("./a/")).unwrap(), "forge.invalid/team/infra//a", "{url}");
    }
    let user = Files::new(&[("app/main.tf", ""), ("alias", "-> app")]);
    for (source, path) in [("app/", None), ("alias", Some(".")), ("", Some("app"))] {
        let found = identity(user.at(source).to_str().unwrap(), path).unwrap();
        assert_eq!(Path::new(&found), user.at("app"));
    }
}
