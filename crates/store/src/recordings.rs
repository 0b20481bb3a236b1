//! Reading a recording, and what the recordings of each namespace take.

use std::{collections::BTreeMap, io::Read};

use flate2::read::GzDecoder;
use kube::{Api, Client, ResourceExt, api::ListParams, core::DeserializeGuard};
use nigari_api::recording::{MAX_PART_BYTES, RECORDING_FORMAT, Recording, RecordingPart};
use nigari_kube_ext::{
    garden::failure::{Failure, call},
    paging,
};
use serde_json::json;

use crate::usage::stored_size;

/// The terminal's columns and rows. A container's log does not record the real ones.
const SIZE: (u16, u16) = (120, 32);
const MAX_PARTS: u32 = 1024;

/// The API for the RecordingParts in `recording`'s namespace.
pub fn api(client: &Client, recording: &Recording) -> Api<RecordingPart> {
    Api::namespaced(client.clone(), &recording.namespace().unwrap_or_default())
}

/// The Recordings in `namespace` or in all, oldest first. Skips any that cannot be parsed.
pub async fn list(client: &Client, namespace: Option<&str>) -> Result<Vec<Recording>, Failure> {
    let api: &Api<DeserializeGuard<Recording>> = &match namespace {
        Some(namespace) => Api::namespaced(client.clone(), namespace),
        None => Api::all(client.clone()),
    };
    let readable = |it: DeserializeGuard<Recording>| {
        let (namespace, name) = (it.namespace(), it.name_any());
        it.0.inspect_err(|bad| {
            tracing::warn!(namespace, name, "a Recording cannot be read: {}", bad.error)
        })
        .ok()
    };
    let page = |page| async move { call("list Recordings", api.list(&page)).await };
    let mut all = paging::collect(ListParams::default(), page, readable).await?;
    all.sort_by_key(|it| it.spec.started_at.clone());
    Ok(all)
}

/// The bytes that recordings take in `namespace`, or in each.
pub async fn usage(
    client: &Client,
    namespace: Option<&str>,
) -> Result<BTreeMap<String, u64>, Failure> {
    let api: &Api<RecordingPart> = &match namespace {
        Some(namespace) => Api::namespaced(client.clone(), namespace),
        None => Api::all(client.clone()),
    };
    let page = |page| async move { call("list RecordingParts", api.list_metadata(&page)).await };
    let sizes = paging::collect(ListParams::default(), page, |it| {
        Some((it.namespace()?, stored_size(&it)))
    })
    .await?;
    let mut usage = BTreeMap::new();
    sizes.into_iter().for_each(|(namespace, size)| *usage.entry(namespace).or_default() += size);
    Ok(usage)
}

/// The parts of `recording`, by index.
pub async fn parts(client: &Client, recording: &Recording) -> Result<Vec<RecordingPart>, Failure> {
    let own = ListParams::default().fields(&format!("spec.recording={}", recording.name_any()));
    let mut parts =
        call("read the RecordingParts", api(client, recording).list(&own.limit(MAX_PARTS)))
            .await?
            .items;
    parts.sort_by_key(|part| part.spec.index);
    Ok(parts)
}

/// The part's asciicast event lines, uncompressed.
pub fn events(part: &RecordingPart) -> Result<String, Failure> {
    let mut text = String::new();
    let read = GzDecoder::new(&part.spec.events.0[..])
        .take(MAX_PART_BYTES as u64)
        .read_to_string(&mut text);
    read.map(|_| text)
        .map_err(|error| Failure::Other(format!("{} is damaged: {error}", part.name_any())))
}

/// The recording as a file of asciicast v2, read with the rights of `client`.
pub async fn asciicast(client: &Client, recording: &Recording) -> Result<String, Failure> {
    let (spec, name) = (&recording.spec, recording.name_any());
    if spec.format != RECORDING_FORMAT {
        return Err(Failure::Other(format!(
            "{name} has a format that this release cannot read; upgrade"
        )));
    }
    let title = format!("{} in {}", spec.user, spec.terminal);
    let header = json!({ "version": 2, "width": SIZE.0, "height": SIZE.1, "timestamp": spec.started_at.0.as_second(), "title": title });
    let mut file = format!("{header}\n");
    for (index, part) in (0..).zip(parts(client, recording).await?) {
        if part.spec.index != index {
            return Err(Failure::Other(format!("part {index} of {name} has been deleted")));
        }
        file += &events(&part)?;
    }
    Ok(file)
}
