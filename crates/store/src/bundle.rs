//! Storing plans, sources and inputs in Secrets, so that they survive the loss of every pod.
//!
//! A blob is stored once per object and digest. Its Secrets have no owner reference, because the
//! garbage collector could then take them while a destroy still needs them.

use std::collections::BTreeSet;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, ListParams, PartialObjectMeta, Patch},
};
use nigari_api::{
    Reason, Terraform,
    names::{OWNER_UID, label_value},
    terraform::TerraformStatus,
};
use nigari_base::{digest::sha256, files::blocking, spool::Spool};
use nigari_kube_ext::{
    errors::is_status,
    objects::{child_metadata, if_unchanged, patch, reread},
    problem::Problem,
};
use nigari_protocol::{MAX_PLAN_TEXT_BYTES, PLAN_LIMITS, READABLE_PLAN};
use nigari_source::archive;
use serde_json::json;

use crate::slices;

/// The label on every Secret of a blob: its digest, shortened.
pub const BLOB_LABEL: &str = "nigari.dev/blob";
const RENEWED_ANNOTATION: &str = "nigari.dev/renewed-at";

/// Masking can make a plan's text longer than the engine printed it.
const MAX_TEXT_BYTES: u64 = 4 * MAX_PLAN_TEXT_BYTES;

/// A source that packs to more than this is not stored, and is fetched again when it is needed.
pub const MAX_SOURCE_BYTES: u64 = 2 << 20;

/// One object's blobs.
pub struct Blobs<'a> {
    secrets: Api<Secret>,
    object: &'a Terraform,
}

impl<'a> Blobs<'a> {
    /// The blobs of `object`.
    pub fn of(client: &Client, object: &'a Terraform) -> Self {
        Self {
            secrets: Api::namespaced(client.clone(), &object.namespace().unwrap_or_default()),
            object,
        }
    }

    /// Stores `bytes` unless they are there already, and returns their SHA-256.
    pub async fn put(&self, bytes: &[u8]) -> Result<String, Problem> {
        let digest = sha256(bytes);
        let metadata = |index| {
            let mut metadata = child_metadata(self.object, self.name(&digest, index), false);
            let labels = metadata.labels.get_or_insert_default();
            labels.insert(BLOB_LABEL.to_owned(), label_value(&digest));
            metadata
        };
        let put = || slices::put(&self.secrets, "nigari.dev/bundle", bytes, metadata);
        // No sweep takes a blob that status names, and renewing has etcd store each slice again.
        let is_named = self.object.status.iter().any(|it| referenced(it).contains(&*digest));
        let store = async {
            let existing = put().await?;
            if !is_named && !self.renew(existing).await? {
                put().await?;
            }
            kube::Result::Ok(())
        };
        store.await.map_err(Problem::api(Reason::StorageFailed, "store a bundle in a Secret"))?;
        Ok(digest)
    }

    /// Changes Secrets that are needed again, so that a sweep which has listed them as unused leaves
    /// them. Returns false if one has gone already.
    async fn renew(&self, names: Vec<String>) -> kube::Result<bool> {
        let note =
            json!({ "metadata": { "annotations": { RENEWED_ANNOTATION: Timestamp::now() } } });
        let mut is_whole = true;
        for name in names {
            match self.secrets.patch_metadata(&name, &patch(), &Patch::Merge(&note)).await {
                Err(error) if is_status(&error, 404) => is_whole = false,
                renewed => drop(renewed?),
            }
        }
        Ok(is_whole)
    }

    /// Reads a blob and checks its digest. The problem is permanent if it is gone or was altered.
    pub async fn get(&self, digest: &str) -> Result<Vec<u8>, Problem> {
        slices::read(&self.secrets, digest, |index| self.name(digest, index)).await
    }

    /// Like [`Self::get`], without holding it in memory.
    pub async fn spool(&self, digest: &str) -> Result<Spool, Problem> {
        slices::get(&self.secrets, digest, |index| self.name(digest, index)).await
    }

    /// Deletes the blobs that status does not name. They are listed before it is read, and a run in
    /// progress keeps them all, so one that another manager has just stored is safe.
    pub async fn sweep(&self) -> Result<(), Problem> {
        let stored = self.list().await?;
        if stored.is_empty() {
            return Ok(());
        }
        let current = reread(&self.secrets.clone().into_client(), self.object).await?;
        let status = current.and_then(|object| object.status).unwrap_or_default();
        if status.active_run.is_some() {
            return Ok(());
        }
        let kept = Vec::from_iter(referenced(&status).into_iter().map(label_value));
        for secret in stored {
            if secret.labels().get(BLOB_LABEL).is_some_and(|digest| !kept.contains(digest)) {
                self.delete(&secret, if_unchanged(&secret)).await?;
            }
        }
        Ok(())
    }

    /// Deletes all of the object's blobs, even those that status names.
    pub async fn delete_all(&self) -> Result<(), Problem> {
        for secret in self.list().await? {
            self.delete(&secret, DeleteParams::default()).await?;
        }
        Ok(())
    }

    async fn list(&self) -> Result<Vec<PartialObjectMeta<Secret>>, Problem> {
        let ours = format!("{BLOB_LABEL},{OWNER_UID}={}", self.object.uid().unwrap_or_default());
        let listed = self.secrets.list_metadata(&ListParams::default().labels(&ours)).await;
        Ok(listed.map_err(Problem::api(Reason::StorageFailed, "list stored plans"))?.items)
    }

    async fn delete(&self, secret: &impl Resource, params: DeleteParams) -> Result<(), Problem> {
        match self.secrets.delete_opt(&secret.name_any(), &params).await {
            Err(error) if !is_status(&error, 409) => {
                Err(Problem::api(Reason::StorageFailed, "delete stored plans")(error))
            }
            _ => Ok(()),
        }
    }

    fn name(&self, digest: &str, slice: usize) -> String {
        let identity =
            sha256(format!("{}/{digest}", self.object.uid().unwrap_or_default()).as_bytes());
        format!("nigari-bundle-{}-{slice}", &identity[..32])
    }
}

/// The digests of the blobs that `status` needs.
pub fn referenced(status: &TerraformStatus) -> BTreeSet<&str> {
    let plan = status
        .plan
        .saved
        .iter()
        .flat_map(|saved| [Some(&saved.digest), saved.source_digest.as_ref()]);
    let destroy = status
        .destroy_bundle
        .iter()
        .flat_map(|kept| [Some(&kept.inputs_digest), kept.source_digest.as_ref()]);
    plan.chain(destroy).flatten().map(String::as_str).collect()
}

/// The text of the plan that `object` has pending, from the same bytes that an approval applies.
pub async fn readable_plan(client: &Client, object: &Terraform) -> Result<Option<String>, Problem> {
    let Some(saved) = object.status.as_ref().and_then(|status| status.plan.saved.as_ref()) else {
        return Ok(None);
    };
    text_of_plan(Blobs::of(client, object).get(&saved.digest).await?).await.map(Some)
}

/// The text in a plan's archive.
pub async fn text_of_plan(bytes: Vec<u8>) -> Result<String, Problem> {
    let read = move || {
        let text =
            archive::read_entry(&bytes, READABLE_PLAN.as_ref(), MAX_TEXT_BYTES, &PLAN_LIMITS);
        String::from_utf8(text.map_err(std::io::Error::other)?).map_err(std::io::Error::other)
    };
    blocking(read).await.map_err(Problem::of(Reason::StorageFailed, "unpack the plan"))
}
