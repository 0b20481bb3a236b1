//! Reading a recording, and what the recordings of each namespace take.

use std::{collections::BTreeMap, io::Read};

use flate2::read::GzDecoder;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::ListParams,
    core::{DeserializeGuard, NamespaceResourceScope},
};
use nigari_api::recording::{
    MAX_PART_BYTES, RECORDING_FORMAT, Recording, RecordingKey, RecordingPart, RecordingPartSpec,
};
use nigari_kube_ext::{
    garden::failure::{Failure, call},
    paging,
};
use nigari_store::usage::stored_size;
use serde::{Deserialize, Serialize};
use serde_json::json;

/// The terminal's columns and rows, until an event says otherwise.
const SIZE: (u16, u16) = (120, 32);
const MAX_PARTS: u32 = 1024;

/// A recording with its parts. It is also what the archive holds.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Whole {
    /// Whose it is, and how it ended.
    pub recording: Recording,
    /// By index.
    pub parts: Vec<RecordingPartSpec>,
}

/// An event of asciicast v2: seconds from the start, its code, and its text.
pub type Event = (f64, String, String);

/// The API for the RecordingParts in `recording`'s namespace.
pub(crate) fn api(client: &Client, recording: &Recording) -> Api<RecordingPart> {
    Api::namespaced(client.clone(), &recording.namespace().unwrap_or_default())
}

fn within<K>(client: &Client, namespace: Option<&str>) -> Api<K>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
{
    match namespace {
        Some(namespace) => Api::namespaced(client.clone(), namespace),
        None => Api::all(client.clone()),
    }
}

/// The Recordings in `namespace` or in all, oldest first. Skips any that cannot be parsed.
pub async fn list(client: &Client, namespace: Option<&str>) -> Result<Vec<Recording>, Failure> {
    let api: &Api<DeserializeGuard<Recording>> = &within(client, namespace);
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

/// The keys that the cluster publishes. Without their CRD, there are none.
pub async fn keys(client: &Client) -> Result<Vec<RecordingKey>, Failure> {
    match call(
        "list RecordingKeys",
        Api::<RecordingKey>::all(client.clone()).list(&ListParams::default()),
    )
    .await
    {
        Err(failure) if failure.is(&[404]) => Ok(Vec::new()),
        listed => Ok(listed?.items),
    }
}

/// The bytes that recordings take in `namespace`, or in each.
pub async fn usage(
    client: &Client,
    namespace: Option<&str>,
) -> Result<BTreeMap<String, u64>, Failure> {
    let api: &Api<RecordingPart> = &within(client, namespace);
    let page = |page| async move { call("list RecordingParts", api.list_metadata(&page)).await };
    let sizes = paging::collect(ListParams::default(), page, |it| {
        Some((it.namespace()?, stored_size(&it)))
    })
    .await?;
    let mut usage = BTreeMap::new();
    sizes.into_iter().for_each(|(namespace, size)| *usage.entry(namespace).or_default() += size);
    Ok(usage)
}

/// The part's asciicast event lines, uncompressed.
pub(crate) fn unpack(part: &RecordingPartSpec) -> std::io::Result<String> {
    let mut text = String::new();
    GzDecoder::new(&part.events.0[..]).take(MAX_PART_BYTES as u64).read_to_string(&mut text)?;
    Ok(text)
}

impl Whole {
    /// Reads the parts with the rights of `client`.
    pub async fn read(client: &Client, recording: Recording) -> Result<Self, Failure> {
        let name = recording.name_any();
        if recording.spec.format > RECORDING_FORMAT {
            return Err(Failure::Other(format!(
                "{name} has a format that this release cannot read; upgrade"
            )));
        }
        let own = ListParams::default().fields(&format!("spec.recording={name}")).limit(MAX_PARTS);
        let listed = call("read the RecordingParts", api(client, &recording).list(&own)).await?;
        let mut parts = Vec::from_iter(listed.items.into_iter().map(|part| part.spec));
        parts.sort_by_key(|part| part.index);
        Ok(Self { recording, parts })
    }

    /// The events that can be read, and a sentence for each stretch that cannot.
    pub fn events(&self) -> (Vec<Event>, Vec<String>) {
        let (mut events, mut damage, mut next) = (Vec::new(), Vec::new(), 0);
        for part in &self.parts {
            if part.index != next {
                damage.push(format!("Part {next} has been deleted"));
            }
            next = part.index.saturating_add(1);
            let parse = |text: String| {
                text.lines()
                    .map(|line| serde_json::from_str(line).ok())
                    .collect::<Option<Vec<Event>>>()
            };
            match unpack(part).ok().and_then(parse) {
                Some(read) => events.extend(read),
                None => damage.push(format!("Part {} is damaged", part.index)),
            }
        }
        if self.recording.spec.checkpoint.as_ref().is_some_and(|it| it.parts > next) {
            damage.push(format!("Part {next} has been deleted"));
        }
        (events, damage)
    }

    /// Those events as a file of asciicast v2.
    pub fn asciicast(&self, events: &[Event]) -> String {
        let spec = &self.recording.spec;
        let title = format!("{} in {}", spec.user, spec.terminal);
        let header = json!({ "version": 2, "width": SIZE.0, "height": SIZE.1, "timestamp": spec.started_at.0.as_second(), "title": title });
        let lines = events.iter().map(|event| format!("{}\n", json!(event)));
        format!("{header}\n{}", String::from_iter(lines))
    }
}
