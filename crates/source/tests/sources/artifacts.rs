//! Flux artifacts, and what the cache shares and removes.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use nigari_source::{FingerprintKey, Origin, Scope, archive};
use ring::digest::{Algorithm, SHA256, SHA384, SHA512, digest};

use crate::{
    http::{Server, response},
    support::{Cache, Files, eventually, module, pointer},
};

const REVISION: &str = "main@sha1:1234";

fn packed(files: &[(&str, &str)]) -> Vec<u8> {
    let (files, out) = (Files::new(files), Files::new(&[]));
    archive::pack(&files.root, &["".into()], &out.at("archive")).unwrap();
    fs::read(out.at("archive")).unwrap()
}

fn serving(bytes: &[u8]) -> Server {
    let bytes = bytes.to_vec();
    Server::start(None, move |_| response("200 OK", &bytes))
}

fn artifact(server: &Server, name: &str, algorithm: &'static Algorithm, bytes: &[u8]) -> Origin {
    let digest = format!("{name}:{}", hex::encode(digest(algorithm, bytes)));
    Origin::Artifact { url: format!("{}/a.tar.gz", server.url), digest, revision: REVISION.into() }
}

#[tokio::test]
async fn subscribers_share_one_download_which_goes_with_the_last_of_them() {
    let bytes = packed(&[("app/main.tf", "")]);
    let (server, cache) = (serving(&bytes), Cache::new());
    let origin = artifact(&server, "sha256", &SHA256, &bytes);
    let (a, b) = tokio::join!(cache.outcome("a", &origin), cache.outcome("b", &origin));
    let snapshot = a.unwrap();
    assert!(Arc::ptr_eq(&snapshot, &b.unwrap()));
    assert_eq!(server.count(|_| true), 1);
    assert_eq!(snapshot.revision(), REVISION);

    cache.sources.forget("a");
    cache.sources.forget("b");
    assert_eq!(fs::read(snapshot.archive()).unwrap(), bytes);
    drop(snapshot);
    eventually("the files are gone", || fs::read_dir(&cache.dir.root).unwrap().count() == 0).await;
}

#[tokio::test]
async fn each_algorithm_is_verified() {
    let bytes = packed(&[("main.tf", "")]);
    let (server, cache) = (serving(&bytes), Cache::new());
    for (name, algorithm) in [("sha256", &SHA256), ("sha384", &SHA384), ("sha512", &SHA512)] {
        let snapshot = cache.ready(&artifact(&server, name, algorithm, &bytes)).await;
        assert_eq!(snapshot.digest(), hex::encode(digest(&SHA256, &bytes)));
        let other = artifact(&server, name, algorithm, b"other");
        assert!(cache.refuses(&other, "but its source announces").await.retry_can_help());
    }
    let digest = format!("blake3:{}", hex::encode(blake3::hash(&bytes).as_bytes()));
    cache
        .ready(&Origin::Artifact { url: server.url.clone(), digest, revision: REVISION.into() })
        .await;
    cache.refuses(&artifact(&server, "blake3", &SHA256, &bytes), "but its source announces").await;
    cache.refuses(&artifact(&server, "md5", &SHA256, &bytes), "--artifact-digest-algo").await;
}

#[tokio::test]
async fn a_failed_download_is_retried_and_a_bad_archive_is_not() {
    let bytes = packed(&[("main.tf", "")]);
    let (failed, body) = (AtomicBool::new(false), bytes.clone());
    let flaky = Server::start(None, move |_| match failed.swap(true, Ordering::SeqCst) {
        true => response("200 OK", &body),
        false => response("503 Unavailable", b""),
    });
    let (corrupt, cache) = (serving(b"junk"), Cache::new());
    cache.refuses(&artifact(&corrupt, "sha256", &SHA256, b"junk"), "corrupt").await;
    // This takes one backoff, in which the corrupt archive would have been retried too.
    cache.reaches(&artifact(&flaky, "sha256", &SHA256, &bytes), REVISION).await;
    assert_eq!((flaky.count(|_| true), corrupt.count(|_| true)), (2, 1));
}

#[tokio::test]
async fn an_oversized_download_is_refused_before_it_is_read() {
    let head =
        format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", archive::MAX_ARCHIVE_BYTES + 1);
    let server = Server::start(None, move |_| head.clone().into());
    Cache::new().refuses(&artifact(&server, "sha256", &SHA256, b""), "too large").await;
}

#[tokio::test]
async fn a_fingerprint_is_keyed_and_names_its_module() {
    let bytes = packed(&[("a/main.tf", "locals {"), ("b/main.tf", "locals {")]);
    let (server, cache) = (serving(&bytes), Cache::new());
    let snapshot = cache.ready(&artifact(&server, "sha256", &SHA256, &bytes)).await;
    let module =
        async |path, key: &[u8]| snapshot.module(path, &FingerprintKey::new(key)).await.unwrap();
    let first = module("./a/", b"key").await;
    assert_eq!((first.path.to_str(), &first.reach), (Some("a"), &vec!["".into()]));
    assert_eq!(module("/a", b"key").await, first);
    assert_ne!(module("a", b"other").await.fingerprint, first.fingerprint);
    assert_ne!(module("b", b"key").await.fingerprint, first.fingerprint);
}

#[tokio::test]
async fn a_pointer_or_a_leaving_link_stops_only_the_modules_that_may_read_it() {
    let bytes = packed(&[
        ("assets/payload.bin", &pointer("content")),
        ("plain/main.tf", ""),
        ("plain/venv/python", "-> /usr/bin/python3"),
        ("named/main.tf", r#"locals { a = file("../assets/payload.bin") }"#),
        ("computed/main.tf", r#"locals { a = fileset(var.dir, "*") }"#),
        ("program/main.tf", "resource \"a\" \"b\" {\n provisioner \"local-exec\" {}\n}"),
        ("follows/main.tf", r#"locals { a = file("../plain/venv/python") }"#),
        ("loads/main.tf", "-> ../../outside.tf"),
        ("gone", "-> /etc"),
    ]);
    let (server, cache) = (serving(&bytes), Cache::new());
    let snapshot = cache.ready(&artifact(&server, "sha256", &SHA256, &bytes)).await;
    assert!(!module(&snapshot, "plain").await.unwrap().needs_clone);
    assert!(module(&snapshot, "program").await.unwrap().runs_programs);
    for (path, why) in [
        ("named", "holds only its pointer; use spec.git"),
        ("computed", "set spec.changeDetection.skip to Always"),
        ("follows", "\"plain/venv/python\" is a link that leaves"),
        ("loads", "\"loads/main.tf\" is a link that leaves"),
        ("gone/module", "\"gone\" is a link that leaves"),
    ] {
        let error = module(&snapshot, path).await.unwrap_err();
        assert!(error.contains(why), "{path}: {error}");
    }
    let complete = Scope { is_complete: true, ..Scope::default() };
    snapshot.module_with("computed", &complete, &FingerprintKey::new(b"key")).await.unwrap();
    let files = Files::unpacked(&snapshot);
    for withheld in ["assets/payload.bin", "gone"] {
        assert!(files.at(withheld).try_exists().is_err(), "{withheld}");
    }
}

#[tokio::test]
async fn a_new_cache_clears_what_a_killed_one_left() {
    let bytes = packed(&[("main.tf", "")]);
    let (server, killed) = (serving(&bytes), Cache::new());
    let snapshot = killed.ready(&artifact(&server, "sha256", &SHA256, &bytes)).await;
    Cache::with(|settings| settings.dir.clone_from(&killed.dir.root));
    assert!(!snapshot.archive().exists());
}
