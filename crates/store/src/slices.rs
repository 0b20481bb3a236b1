//! Keeping bytes in immutable Secrets, a slice in each.
//!
//! The first slice is the manifest and is written last, so whatever has a manifest is whole.

use std::io::Write;

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, ResourceExt, api::ObjectMeta};
use nigari_api::Reason;
use nigari_base::spool::{Spool, SpoolWriter};
use nigari_kube_ext::{errors::is_status, objects::post, problem::Problem};

use crate::usage::SIZE_ANNOTATION;

const FORMAT: &str = "1";
/// A Secret holds at most 1 MiB.
const SLICE_BYTES: usize = 900 << 10;
/// A state is the largest thing that is stored.
const MAX_SLICES: usize = (nigari_protocol::MAX_STATE_BYTES as usize).div_ceil(SLICE_BYTES);

/// Stores `bytes` in Secrets of type `kind`. The names in `metadata` must derive from the content,
/// since an existing Secret is assumed to hold its slice. Returns the names of those that existed.
pub async fn put(
    secrets: &Api<Secret>,
    kind: &str,
    bytes: &[u8],
    metadata: impl Fn(usize) -> ObjectMeta,
) -> Result<Vec<String>, kube::Error> {
    let (slices, mut existing) = (bytes.chunks(SLICE_BYTES), Vec::new());
    let manifest = [("format", FORMAT.into()), ("slices", slices.len().to_string().into_bytes())];
    for (index, slice) in slices.enumerate().rev() {
        let manifest = manifest.iter().filter(|_| index == 0).cloned();
        let data = manifest.chain([("data", slice.to_vec())]);
        let mut secret = Secret {
            metadata: metadata(index),
            type_: Some(kind.to_owned()),
            immutable: Some(true),
            data: Some(data.map(|(key, value)| (key.to_owned(), ByteString(value))).collect()),
            ..Secret::default()
        };
        secret.annotations_mut().insert(SIZE_ANNOTATION.to_owned(), slice.len().to_string());
        match secrets.create(&post(), &secret).await {
            Err(error) if is_status(&error, 409) => existing.push(secret.name_any()),
            created => drop(created?),
        }
    }
    Ok(existing)
}

/// Reads the slices and joins them. The problem is permanent if one is missing, or if the whole
/// does not have the SHA-256 `digest`.
pub async fn get(
    secrets: &Api<Secret>,
    digest: &str,
    name: impl Fn(usize) -> String,
) -> Result<Spool, Problem> {
    let unbuffered = || Problem::of(Reason::StorageFailed, "use a temporary file");
    let (mut whole, mut slices, mut index) = (SpoolWriter::default(), 1, 0);
    while index < slices {
        let name = name(index);
        let unusable =
            |why: &str| Problem::permanent(Reason::StorageFailed, format!("Secret {name} {why}"));
        let secret = secrets.get_opt(&name).await;
        let secret =
            secret.map_err(Problem::api(Reason::StorageFailed, format!("read Secret {name}")))?;
        let mut data = secret.ok_or_else(|| unusable("is missing"))?.data.unwrap_or_default();
        let mut field = |key: &str| data.remove(key).unwrap_or_default().0;
        if index == 0 {
            if field("format") != FORMAT.as_bytes() {
                return Err(unusable("has a format that this release cannot read"));
            }
            slices = String::from_utf8_lossy(&field("slices")).parse().unwrap_or(1).min(MAX_SLICES);
        }
        whole.write_all(&field("data")).map_err(unbuffered())?;
        index += 1;
    }
    let whole = whole.finish();
    if whole.sha256().map_err(unbuffered())? != digest {
        let message = format!("Secret {} does not match its hash", name(0));
        return Err(Problem::permanent(Reason::StorageFailed, message));
    }
    Ok(whole)
}

/// Like [`get`], into memory.
pub async fn read(
    secrets: &Api<Secret>,
    digest: &str,
    name: impl Fn(usize) -> String,
) -> Result<Vec<u8>, Problem> {
    let whole = get(secrets, digest, name).await?;
    whole.read().map_err(Problem::of(Reason::StorageFailed, "read a temporary file"))
}
