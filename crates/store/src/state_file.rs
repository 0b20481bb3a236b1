//! A gzipped state under one Secret's name, whatever its size.
//!
//! One that fits is in that Secret, as the engine's `kubernetes` backend has it. A larger one is in
//! slices, and the Secret, its head, names them. Swapping the head changes the state.

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, ObjectMeta, Patch},
};
use nigari_api::{
    Reason,
    names::{label_value, object_name},
};
use nigari_base::digest::sha256;
use nigari_kube_ext::{
    objects::{if_unchanged, list_secrets, patch, post},
    problem::Problem,
};
use serde_json::json;

use crate::{kept::KEPT_LABEL, slices};

/// The type of a slice's Secret, and a label with its head's name.
pub const SLICE_LABEL: &str = "nigari.dev/state-slice";
/// The key of a state's Secret.
pub const DATA_KEY: &str = "tfstate";
/// The most that a Secret holds.
pub(crate) const PLAIN_BYTES: usize = 1 << 20;
/// How the value of a head with slices starts. It is not gzip, so any other reader fails on it.
const SLICED: &str = "nigari-sliced-state/";
const FORMAT: &str = "1";
/// Annotation of a head while slices are written. If that is cut off, the next write removes them.
const SLICING: &str = "nigari.dev/slicing";

/// Reads and writes one state.
pub struct StateFile {
    secrets: Api<Secret>,
    name: String,
}

/// The value of `head`: a gzipped state, the names of its slices, or nothing.
pub fn value(head: &Secret) -> &[u8] {
    head.data.as_ref().and_then(|data| data.get(DATA_KEY)).map_or(&[], |value| &value.0)
}

/// Whether the state of `head` is in slices.
pub fn is_sliced(head: &Secret) -> bool {
    value(head).starts_with(SLICED.as_bytes())
}

fn slice_name(stem: &str, index: usize) -> String {
    object_name(stem, &format!("-{index}"))
}

impl StateFile {
    /// The state whose head is the Secret `name`.
    pub fn of(client: &Client, namespace: &str, name: &str) -> Self {
        Self { secrets: Api::namespaced(client.clone(), namespace), name: name.to_owned() }
    }

    /// `None` if there is no such Secret.
    pub async fn head(&self) -> kube::Result<Option<Secret>> {
        self.secrets.get_opt(&self.name).await
    }

    /// The gzipped state that `head` has or names. Empty if it has none.
    pub async fn content(&self, head: &Secret) -> Result<Vec<u8>, Problem> {
        if !is_sliced(head) {
            return Ok(value(head).to_vec());
        }
        let text = String::from_utf8_lossy(&value(head)[SLICED.len()..]);
        let [FORMAT, stem, digest, ..] = Vec::from_iter(text.split_whitespace())[..] else {
            let message =
                format!("Secret {} has a format that this release cannot read", self.name);
            return Err(Problem::permanent(Reason::StorageFailed, message));
        };
        let read = slices::read(&self.secrets, digest, |index| slice_name(stem, index)).await;
        let is_current = |now: Option<Secret>| now.is_some_and(|now| value(&now) == value(head));
        match read {
            Err(problem) if problem.permanent && !self.head().await.is_ok_and(is_current) => {
                let message = format!("Secret {} changed while it was read; try again", self.name);
                Err(Problem::transient(Reason::StorageFailed, message))
            }
            read => read,
        }
    }

    /// Puts `packed` in the place of what `head` has. It fails with a conflict if the Secret has
    /// changed since `head` was read. A `head` without a resourceVersion is created.
    pub async fn write(&self, head: Secret, packed: &[u8]) -> kube::Result<Secret> {
        self.write_with(head, Vec::new(), packed).await
    }

    /// Also sets `annotations`, at the moment at which the state changes.
    pub(crate) async fn write_with(
        &self,
        mut head: Secret,
        annotations: Vec<(String, String)>,
        packed: &[u8],
    ) -> kube::Result<Secret> {
        head.metadata.name = Some(self.name.clone());
        let needs_slices = packed.len() > PLAIN_BYTES;
        // Listed before the swap, so that none of a later write is among them.
        let obsolete =
            match needs_slices || is_sliced(&head) || head.annotations().contains_key(SLICING) {
                true => self.slices().await?,
                false => Vec::new(),
            };
        let value = match needs_slices {
            true => self.write_slices(&mut head, &obsolete, packed).await?,
            false => packed.to_vec(),
        };
        head.annotations_mut().remove(SLICING);
        head.annotations_mut().extend(annotations);
        head.data.get_or_insert_default().insert(DATA_KEY.to_owned(), ByteString(value));
        let written = self.swap(&head).await?;
        if let Err(error) = self.delete_slices(&obsolete).await {
            let why = nigari_base::errors::api_message(&error);
            tracing::warn!("failed to delete the old slices of Secret {}: {why}", self.name);
        }
        Ok(written)
    }

    async fn swap(&self, head: &Secret) -> kube::Result<Secret> {
        match head.metadata.resource_version {
            Some(_) => self.secrets.replace(&self.name, &post(), head).await,
            None => self.secrets.create(&post(), head).await,
        }
    }

    /// Returns the value for the head.
    async fn write_slices(
        &self,
        head: &mut Secret,
        existing: &[String],
        packed: &[u8],
    ) -> kube::Result<Vec<u8>> {
        let unique = nigari_base::digest::random_hex(6).map_err(kube::Error::ReadEvents)?;
        let stem = object_name(&self.name, &format!("-slice-{unique}"));
        // No earlier write can swap the head after this, so their slices may go. Otherwise each
        // try on a full etcd would leave more.
        head.annotations_mut().insert(SLICING.to_owned(), unique);
        *head = self.swap(head).await?;
        let text = String::from_utf8_lossy(if is_sliced(head) { value(head) } else { &[] });
        let current = text.split_whitespace().nth(1).unwrap_or_default();
        let is_current = |name: &String| {
            let index = name.rsplit('-').next().and_then(|it| it.parse().ok());
            index.is_some_and(|index| *name == slice_name(current, index))
        };
        let abandoned = Vec::from_iter(existing.iter().filter(|it| !is_current(it)).cloned());
        self.delete_slices(&abandoned).await?;
        let origin = head.labels().get(KEPT_LABEL).map(|it| (KEPT_LABEL.to_owned(), it.clone()));
        let labels = [(SLICE_LABEL.to_owned(), label_value(&self.name))].into_iter().chain(origin);
        // Without an owner: a head that is restored has a new UID, and would lose its slices.
        let metadata = |index| ObjectMeta {
            name: Some(slice_name(&stem, index)),
            labels: Some(labels.clone().collect()),
            ..ObjectMeta::default()
        };
        slices::put(&self.secrets, SLICE_LABEL, packed, metadata).await?;
        let advice = "This state is larger than a Secret. Read it with `nigari state pull`.";
        Ok(format!("{SLICED}{FORMAT} {stem} {}\n{advice}\n", sha256(packed)).into_bytes())
    }

    /// Deletes the state, unless the Secret has changed since `head` was read.
    pub async fn delete(&self, head: &impl ResourceExt) -> kube::Result<()> {
        let slices = self.slices().await?;
        self.secrets.delete_opt(&self.name, &if_unchanged(head)).await?;
        self.delete_slices(&slices).await
    }

    /// Makes every write fail that has read the head already.
    pub(crate) async fn interrupt_writes(&self, run: &str) -> kube::Result<()> {
        let change = json!({ "metadata": { "annotations": { "nigari.dev/fenced-run": run } } });
        match self.secrets.patch_metadata(&self.name, &patch(), &Patch::Merge(change)).await {
            Err(error) if !nigari_kube_ext::errors::is_status(&error, 404) => Err(error),
            _ => Ok(()),
        }
    }

    async fn slices(&self) -> kube::Result<Vec<String>> {
        let own =
            ListParams::default().labels(&format!("{SLICE_LABEL}={}", label_value(&self.name)));
        Ok(list_secrets(&self.secrets, own).await?.iter().map(ResourceExt::name_any).collect())
    }

    async fn delete_slices(&self, names: &[String]) -> kube::Result<()> {
        for name in names {
            self.secrets.delete_opt(name, &DeleteParams::default()).await?;
        }
        Ok(())
    }
}
