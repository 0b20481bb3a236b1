//! A stand-in for Flux's source controller: its real CRDs, with status and archives from the test.

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use axum::{Router, extract::State, http::Uri, routing::get};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use nigari_source::archive;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::{attempt, command, kubectl, space::Space, tools, until_established, write_files};

/// Each archive by path, with the number of times that it was downloaded.
type Archives = Arc<Mutex<HashMap<String, (Vec<u8>, usize)>>>;

pub struct Flux {
    pub address: SocketAddr,
    archives: Archives,
}

#[derive(Clone)]
pub struct Artifact {
    pub bytes: Vec<u8>,
    pub digest: String,
    pub revision: String,
}

pub async fn install_crds(kubeconfig: &Path) {
    let mut flux = command(tools().await.path("flux").unwrap());
    let manifests =
        attempt(flux.args(["install", "--export", "--components", "source-controller"]), "")
            .await
            .unwrap();
    let crds: Vec<_> = manifests
        .split("\n---\n")
        .filter(|part| part.contains("\nkind: CustomResourceDefinition\n"))
        .collect();
    kubectl(kubeconfig, "apply --server-side -f -", &crds.join("\n---\n")).await.unwrap();
    until_established(kubeconfig, "-f -", &crds.join("\n---\n")).await;
}

pub fn source_ref(kind: &str, name: &str) -> Value {
    json!({ "sourceRef": { "kind": kind, "name": name } })
}

impl Artifact {
    pub fn of(files: &[(&str, &str)]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        write_files(&dir.path().join("tree"), files);
        let file = dir.path().join("archive");
        archive::pack(&dir.path().join("tree"), &[PathBuf::new()], &file).unwrap();
        Self::from_bytes(std::fs::read(file).unwrap())
    }

    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &bytes).unwrap();
        let hash = archive::sha256_file(file.path()).unwrap();
        Self {
            bytes,
            digest: format!("sha256:{hash}"),
            revision: format!("main@sha1:{}", &hash[..40]),
        }
    }
}

impl Flux {
    pub async fn serve(host: IpAddr) -> Self {
        let listener = TcpListener::bind((host, 0)).await.unwrap();
        let flux = Self { address: listener.local_addr().unwrap(), archives: Archives::default() };
        let download = async |State(archives): State<Archives>, uri: Uri| {
            let mut archives = archives.lock().unwrap();
            let (bytes, downloads) =
                archives.get_mut(uri.path()).ok_or(axum::http::StatusCode::NOT_FOUND)?;
            *downloads += 1;
            Ok::<_, axum::http::StatusCode>(bytes.clone())
        };
        tokio::spawn(
            axum::serve(
                listener,
                Router::new().fallback(get(download)).with_state(flux.archives.clone()),
            )
            .into_future(),
        );
        flux
    }

    pub fn downloads(&self) -> usize {
        self.archives.lock().unwrap().values().map(|(_, downloads)| downloads).sum()
    }

    pub fn api(space: &Space, kind: &str) -> Api<DynamicObject> {
        let resource =
            ApiResource::from_gvk(&GroupVersionKind::gvk("source.toolkit.fluxcd.io", "v1", kind));
        Api::namespaced_with(space.client.clone(), &space.name, &resource)
    }

    /// Creates or updates a source, and announces `artifact` in its status.
    pub async fn publish(&self, space: &Space, kind: &str, name: &str, artifact: &Artifact) {
        let spec = match kind {
            "GitRepository" => json!({ "interval": "1m", "url": "https://git.example/infra" }),
            "OCIRepository" => json!({ "interval": "1m", "url": "oci://images.example/infra" }),
            _ => json!({ "interval": "1m", "bucketName": "infra", "endpoint": "objects.example" }),
        };
        let source = json!({ "apiVersion": "source.toolkit.fluxcd.io/v1", "kind": kind, "metadata": { "name": name }, "spec": spec });
        let api = Self::api(space, kind);
        api.patch(name, &PatchParams::apply("test"), &Patch::Apply(source)).await.unwrap();
        self.announce(space, kind, name, artifact).await;
    }

    /// Puts `artifact` in the status of a source that exists.
    pub async fn announce(&self, space: &Space, kind: &str, name: &str, artifact: &Artifact) {
        let path = format!("/{kind}/{}/{name}/{}.tar.gz", space.name, &artifact.digest[7..]);
        self.archives.lock().unwrap().insert(path.clone(), (artifact.bytes.clone(), 0));
        let api = Self::api(space, kind);
        let generation = api.get(name).await.unwrap().metadata.generation;
        let status = json!({ "status": { "observedGeneration": generation, "artifact": {
            "url": format!("http://{}{path}", self.address),
            "path": path,
            "digest": artifact.digest,
            "revision": artifact.revision,
            "lastUpdateTime": "2026-01-01T00:00:00Z",
        }}});
        api.patch_status(name, &PatchParams::default(), &Patch::Merge(status)).await.unwrap();
    }
}
