//! Git LFS content, from a stand-in that follows the documentation of the batch API.

use std::{collections::HashMap, path::PathBuf};

use nigari_source::{Availability, GitRef};
use serde_json::{Value, json};

use crate::{
    http::{Authority, Request, Server, git_backend, response, unauthorized},
    support::{Cache, Files, module, oid, origin, pointer, with_secret},
};

const MEDIA_TYPE: &str = "application/vnd.git-lfs+json";
const READS: &str = r#"locals { a = file("payload.bin") }"#;

/// A forge that redirects downloads to a second server, as those with object storage do.
pub struct Store {
    pub server: Server,
    storage: Server,
}

impl Store {
    /// Also serves `repository`, as `/repo.git`.
    pub fn start(
        tls: Option<&Authority>,
        authorization: &'static str,
        contents: &[&'static str],
        repository: Option<PathBuf>,
    ) -> Self {
        let mut objects: HashMap<_, _> = contents.iter().map(|it| (oid(it), *it)).collect();
        objects.insert(oid("genuine"), "swapped");
        let stored = objects.clone();
        let storage = Server::start(tls.and_then(|it| it.server(false)), move |request| {
            response("200 OK", stored[&request.target[1..]].as_bytes())
        });
        let (elsewhere, scheme) =
            (storage.url.clone(), if tls.is_some() { "https" } else { "http" });
        let server = Server::start(tls.and_then(|it| it.server(true)), move |request| {
            if request.header("authorization") != authorization {
                return unauthorized();
            }
            if let Some(oid) = request.target.strip_prefix("/objects") {
                return response(&format!("302 Found\r\nLocation: {elsewhere}{oid}"), b"");
            }
            if request.target != "/repo.git/info/lfs/objects/batch" {
                return git_backend(repository.as_ref().unwrap(), request);
            }
            if [request.header("accept"), request.header("content-type")] != [MEDIA_TYPE; 2] {
                return response("406 Not Acceptable", b"");
            }
            let mut batch: Value = serde_json::from_slice(&request.body).unwrap();
            for object in batch["objects"].as_array_mut().unwrap() {
                let oid = object["oid"].as_str().unwrap().to_owned();
                let href = format!("{scheme}://{}/objects/{oid}", request.header("host"));
                let download =
                    json!({ "href": href, "header": { "Authorization": authorization } });
                match objects.contains_key(&oid) {
                    true => object["actions"] = json!({ "download": download }),
                    false => object["error"] = json!({ "code": 404, "message": "No such object" }),
                }
            }
            response("200 OK", json!({ "objects": batch["objects"] }).to_string().as_bytes())
        });
        Self { server, storage }
    }
}

/// Commits a pointer to `content`.
pub fn track(repository: &Files, path: &str, content: &str) -> String {
    repository.write(".gitattributes", "*.bin filter=lfs diff=lfs merge=lfs -text\n");
    repository.write(path, &pointer(content));
    repository.commit()
}

#[tokio::test]
async fn content_arrives_once_and_is_checked_and_credentials_stay_with_their_server() {
    let modules = ["good/main.tf", "absent/main.tf", "wrong/main.tf"];
    let (repository, authority) =
        (Files::repository(&modules.map(|it| (it, READS))), Authority::new());
    repository.write("good/example.txt", &pointer("not tracked"));
    for (name, content) in [("good", "large"), ("absent", "never pushed"), ("wrong", "genuine")] {
        track(&repository, &format!("{name}/payload.bin"), content);
    }
    let store =
        Store::start(Some(&authority), "Bearer sesame", &["large"], Some(repository.root.clone()));
    let (certificate, key) = authority.issue();
    let (ca, certificate, key) = (authority.pem(), certificate.pem(), key.serialize_pem());
    let keys =
        [("ca.crt", &*ca), ("tls.crt", &certificate), ("tls.key", &key), ("bearerToken", "sesame")];
    let (origin, cache) =
        (with_secret(&format!("{}/repo.git", store.server.url), &keys), Cache::new());
    cache.ready(&origin).await;
    let commit = repository.commit();
    cache.sources.refresh_git(|_| true);
    let snapshot = cache.reaches(&origin, &commit).await;

    assert!(module(&snapshot, "good").await.unwrap().needs_clone);
    let files = Files::unpacked(&snapshot);
    assert_eq!(files.read("good/payload.bin"), "large");
    assert_eq!(files.read("good/example.txt"), pointer("not tracked"));
    assert_eq!(files.git(&["status", "--porcelain"]), "");
    assert!(!files.read(".git/config").contains("sesame"));
    assert_eq!(store.storage.count(|request: &Request| request.target.ends_with(&oid("large"))), 1);
    assert_eq!(store.storage.count(|request| !request.header("authorization").is_empty()), 0);
    for (path, why) in [("absent", "No such object"), ("wrong", "other content than the pointer")] {
        let error = module(&snapshot, path).await.unwrap_err();
        assert!(error.contains(why) && error.contains("payload.bin"), "{error}");
        assert!(files.at(path).join("payload.bin").try_exists().is_err());
    }
}

#[tokio::test]
async fn a_server_that_the_repository_names_is_used_without_the_credentials() {
    let (repository, cache) = (Files::repository(&[("main.tf", READS)]), Cache::new());
    let other = Store::start(None, "", &["large"], None);
    repository
        .write(".lfsconfig", &format!("[lfs]\nurl = {}/repo.git/info/lfs\n", other.server.url));
    track(&repository, "payload.bin", "large");
    let forge = Store::start(None, "Bearer sesame", &[], Some(repository.root.clone()));
    let origin =
        with_secret(&format!("{}/repo.git", forge.server.url), &[("bearerToken", "sesame")]);
    assert_eq!(Files::unpacked(&*cache.ready(&origin).await).read("payload.bin"), "large");
    assert_eq!(other.server.count(|request| !request.header("authorization").is_empty()), 0);
}

#[tokio::test]
async fn an_object_that_is_pushed_late_is_found_at_the_same_commit() {
    let (repository, cache) = (Files::repository(&[("main.tf", READS)]), Cache::new());
    let origin =
        origin(&repository.url(), GitRef::Commit(track(&repository, "payload.bin", "late")));
    let first = cache.ready(&origin).await;
    let id = oid("late");
    repository.write(&format!(".git/lfs/objects/{}/{}/{id}", &id[..2], &id[2..4]), "late");
    assert!(module(&first, "").await.unwrap_err().contains("lacks the object"));
    let newer = |availability: &Availability| match availability {
        Availability::Ready(snapshot) if snapshot.digest() != first.digest() => {
            Some(snapshot.clone())
        }
        _ => None,
    };
    let second = cache.until("object", &origin, newer).await;
    assert_eq!(Files::unpacked(&second).read("payload.bin"), "late");
}
