//! Storing and reading the `PlanView` of a pending plan.

use std::io::{self, Read};

use flate2::read::GzDecoder;
use k8s_openapi::ByteString;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch},
};
use nigari_api::{
    PlanView, Reason, Terraform,
    view::{Diff, PlanViewSpec, VIEW_FORMAT},
};
use nigari_base::{
    digest::sha256,
    files::{blocking, gzip},
};
use nigari_kube_ext::{
    key::Key,
    objects::{child_metadata, patch},
    problem::Problem,
};

/// In base64, this still fits an object.
const MAX_PACKED_BYTES: usize = 700 << 10;
const MAX_BYTES: usize = 16 << 20;

fn views(client: &Client, object: &Terraform) -> Api<PlanView> {
    Api::namespaced(client.clone(), &Key::of(object).namespace)
}

/// Gzips `diff`. To fit, it drops the text, then large outputs, then attributes, then the least
/// destructive entries.
fn pack(mut diff: Diff) -> io::Result<Vec<u8>> {
    loop {
        let json = serde_json::to_vec(&diff)?;
        let packed = (json.len() <= MAX_BYTES).then(|| gzip(&json)).transpose()?;
        if let Some(packed) = packed.filter(|packed| packed.len() <= MAX_PACKED_BYTES) {
            return Ok(packed);
        }
        if !std::mem::take(&mut diff.text).is_empty() {
            continue;
        }
        let output_bytes: usize = diff.outputs.iter().map(|(name, it)| name.len() + it.len()).sum();
        if output_bytes > MAX_PACKED_BYTES / 2 || (output_bytes > 0 && diff.entries.is_empty()) {
            diff.outputs.clear();
            continue;
        }
        let mut detailed =
            Vec::from_iter(diff.entries.iter_mut().filter(|it| !it.attributes.is_empty()));
        let count = detailed.len();
        for entry in &mut detailed[count / 2..] {
            entry.omitted += std::mem::take(&mut entry.attributes).len();
        }
        if count == 0 {
            diff.omitted += diff.entries.drain(diff.entries.len() / 2..).count();
        }
    }
}

/// Stores the `PlanView` with the runner's JSON `diff`, and returns its digest for status.
pub async fn store(
    client: &Client,
    object: &Terraform,
    plan: &str,
    diff: Vec<u8>,
    text: String,
) -> Result<String, Problem> {
    // The parser's own message could quote a value.
    let read =
        move || serde_json::from_slice(&diff).map_err(|_| io::Error::other("it is not valid"));
    let destroy = object.spec.destroy == Some(true) || object.metadata.deletion_timestamp.is_some();
    let packed = blocking(move || pack(Diff { text, destroy, ..read()? })).await;
    let packed = packed.map_err(Problem::of(Reason::StorageFailed, "pack the plan's view"))?;
    let digest = sha256(&packed);
    let view = PlanView {
        metadata: child_metadata(object, object.name_any(), true),
        spec: PlanViewSpec { format: VIEW_FORMAT, plan: plan.to_owned(), data: ByteString(packed) },
    };
    let stored = views(client, object)
        .patch(&object.name_any(), &patch().force(), &Patch::Apply(view))
        .await;
    stored.map(|_| digest).map_err(Problem::api(Reason::StorageFailed, "store the PlanView"))
}

/// Deletes the object's `PlanView`, if it has one.
pub async fn remove(client: &Client, object: &Terraform) -> kube::Result<()> {
    views(client, object).delete_opt(&object.name_any(), &DeleteParams::default()).await.map(drop)
}

/// The masked changes of the plan that `object` has pending. `None` if that plan has no view.
pub async fn plan_view(client: &Client, object: &Terraform) -> Result<Option<Diff>, Problem> {
    let saved = object.status.as_ref().and_then(|status| status.plan.saved.as_ref());
    let Some(digest) = saved.and_then(|saved| saved.view_digest.as_ref()) else { return Ok(None) };
    let name = object.name_any();
    let found = views(client, object).get_opt(&name).await;
    let found =
        found.map_err(Problem::api(Reason::StorageFailed, format!("read PlanView {name}")))?;
    let Some(PlanView { spec, .. }) = found.filter(|view| sha256(&view.spec.data.0) == *digest)
    else {
        let message = format!(
            "PlanView {name} is not that of the pending plan. Look again, or run `nigari replan {name}`"
        );
        return Err(Problem::transient(Reason::StorageFailed, message));
    };
    if !(1..=VIEW_FORMAT).contains(&spec.format) {
        let message =
            format!("PlanView {name} has a format that this release cannot read; upgrade");
        return Err(Problem::permanent(Reason::StorageFailed, message));
    }
    let unpack = move || {
        let json = io::BufReader::new(GzDecoder::new(&spec.data.0[..]).take(MAX_BYTES as u64));
        Ok(serde_json::from_reader(json)?)
    };
    blocking(unpack)
        .await
        .map(Some)
        .map_err(Problem::of(Reason::StorageFailed, format!("unpack PlanView {name}")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The attributes kept and omitted for each entry, and the entries omitted.
    fn packed(address_bytes: usize, value_bytes: usize) -> (Vec<(usize, usize)>, usize) {
        let noise =
            |bytes| String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(bytes));
        let entry = |_| {
            let attribute = json!({ "path": "a", "before": { "known": noise(value_bytes) }, "forcesReplacement": false });
            json!({ "address": noise(address_bytes), "change": "delete", "attributes": [attribute], "omitted": 0 })
        };
        let whole = json!({ "entries": Vec::from_iter((0..4).map(entry)), "text": "text" });
        let packed = pack(serde_json::from_value(whole).unwrap()).unwrap();
        let kept: Diff = serde_json::from_reader(GzDecoder::new(&packed[..])).unwrap();
        assert_eq!(kept.text, "");
        (kept.entries.iter().map(|it| (it.attributes.len(), it.omitted)).collect(), kept.omitted)
    }

    #[test]
    fn outputs_that_do_not_fit_are_dropped() {
        let noise = String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(1 << 20));
        let packed = pack(Diff { outputs: [("a".into(), noise)].into(), ..Diff::default() });
        let kept: Diff = serde_json::from_reader(GzDecoder::new(&packed.unwrap()[..])).unwrap();
        assert!(kept.outputs.is_empty());
    }

    #[test]
    fn a_view_that_is_too_large_loses_attributes_before_addresses_and_counts_both() {
        assert_eq!(packed(10, 300_000), (vec![(1, 0), (1, 0), (0, 1), (0, 1)], 0));
        assert_eq!(packed(300_000, 10), (vec![(0, 1), (0, 1)], 2));
    }
}
