//! The revisions that a set keeps in Secrets, since Flux deletes old artifacts and a force-push
//! drops commits.
//!
//! They have no owner reference: members that outlive their set still run from them.

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, api::ObjectMeta};
use nigari_api::{
    Reason,
    names::{SET, label_value},
};
use nigari_base::digest::sha256;
use nigari_kube_ext::{key::Key, problem::Problem};
use nigari_source::Loader;

use crate::slices;

/// The label on every Secret of a kept revision: its digest, shortened.
pub const PINNED_LABEL: &str = "nigari.dev/pinned";
/// A Flux artifact that is larger than this is refused. Four of them fit the default share.
pub const MAX_ARTIFACT_BYTES: u64 = 60 << 20;
/// A commit that packs to more than this is not stored, since Git can supply it again.
pub const MAX_COMMIT_BYTES: u64 = 8 << 20;

/// Stores `bytes` for `set`, and returns their SHA-256.
pub async fn put(client: &Client, set: &Key, bytes: &[u8]) -> Result<String, Problem> {
    let digest = sha256(bytes);
    let labels = [(SET, label_value(&set.name)), (PINNED_LABEL, label_value(&digest))];
    let metadata = |index| ObjectMeta {
        name: Some(name(set, &digest, index)),
        labels: Some(labels.clone().map(|(label, value)| (label.to_owned(), value)).into()),
        ..ObjectMeta::default()
    };
    let stored = slices::put(&secrets(client, set), "nigari.dev/source", bytes, metadata).await;
    stored.map_err(Problem::api(Reason::StorageFailed, "store the revision in a Secret"))?;
    Ok(digest)
}

/// Reads them for the source cache.
pub fn loader(client: Client) -> Loader {
    Box::new(move |[namespace, set, digest]| {
        let set = Key { namespace, name: set };
        let secrets = secrets(&client, &set);
        Box::pin(async move {
            let read = slices::read(&secrets, &digest, |index| name(&set, &digest, index)).await;
            read.map_err(|problem| nigari_source::Error::Kept {
                message: format!("the copy that set {set} has kept cannot be read: {problem}"),
                is_lost: problem.permanent,
            })
        })
    })
}

fn secrets(client: &Client, set: &Key) -> Api<Secret> {
    Api::namespaced(client.clone(), &set.namespace)
}

fn name(set: &Key, digest: &str, slice: usize) -> String {
    format!("nigari-source-{}-{slice}", &sha256(format!("{set}/{digest}").as_bytes())[..32])
}
