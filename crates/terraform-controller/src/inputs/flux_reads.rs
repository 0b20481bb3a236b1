//! Asks Flux to fetch a source again when an object switches to it.
//!
//! Someone who merges a branch and then points its object at `main` expects a run with the merge.
//! An older artifact would undo it.

use std::collections::HashMap;

use jiff::Timestamp;
use kube::{
    Api, ResourceExt,
    api::{DynamicObject, Patch, PatchParams},
};
use nigari_api::{Terraform, names::RECONCILE_REQUEST};
use nigari_kube_ext::key::Key;
use parking_lot::Mutex;
use serde_json::json;

use crate::wake::Input;

#[derive(Default)]
pub(crate) struct FluxReads(Mutex<HashMap<Key, Following>>);

struct Following {
    /// Absent for `spec.git`.
    source: Option<Input>,
    /// When the object switched to this source. Cleared once Flux has fetched it since.
    switched: Option<Timestamp>,
}

impl FluxReads {
    /// Notes what `object` follows now.
    pub(super) fn note(&self, object: &Terraform, source: Option<Input>) {
        let observed = object.status.as_ref().and_then(|status| status.observed_generation);
        let pending = object.status.as_ref().and_then(|status| status.plan.pending.as_deref());
        let is_approved = pending.is_some() && pending == object.spec.approve_plan.as_deref();
        let mut all = self.0.lock();
        let has_switched = match all.get(&Key::of(object)) {
            Some(earlier) if earlier.source == source => return,
            Some(_) => true,
            // An edit made while no manager watched may have switched the source, unless it is an
            // approval. A new object's observedGeneration is -1.
            None => observed > Some(0) && observed < object.metadata.generation && !is_approved,
        };
        all.insert(
            Key::of(object),
            Following { source, switched: has_switched.then(Timestamp::now) },
        );
    }

    /// Whether `reader` may use the artifact of `source`. If not, Flux has been asked to read it.
    pub(super) async fn is_current(
        &self,
        reader: &Key,
        api: &Api<DynamicObject>,
        source: &DynamicObject,
    ) -> kube::Result<bool> {
        let Some(switched) = self.0.lock().get(reader).and_then(|it| it.switched) else {
            return Ok(true);
        };
        // Requests are timestamps, so objects that switch at the same time share one fetch.
        let is_since = |request: Option<&str>| {
            request.and_then(|it| it.parse::<Timestamp>().ok()).is_some_and(|it| it >= switched)
        };
        let status = &source.data["status"];
        let is_read = is_since(status["lastHandledReconcileAt"].as_str()) && !has_failed(source);
        if is_read || source.data["spec"]["suspend"] == true {
            self.0.lock().entry(reader.clone()).and_modify(|it| it.switched = None);
            return Ok(true);
        }
        if !is_since(source.annotations().get(RECONCILE_REQUEST).map(String::as_str)) {
            let annotations = json!({ RECONCILE_REQUEST: Timestamp::now().max(switched) });
            let request = Patch::Merge(json!({ "metadata": { "annotations": annotations } }));
            api.patch(&source.name_any(), &PatchParams::default(), &request).await?;
        }
        Ok(false)
    }

    pub fn forget(&self, key: &Key) {
        self.0.lock().remove(key);
    }
}

/// Whether Flux's last try at the source's present spec has failed.
pub(super) fn has_failed(source: &DynamicObject) -> bool {
    source.data["status"]["conditions"].as_array().into_iter().flatten().any(|it| {
        it["type"] == "Ready"
            && it["status"] == "False"
            && it["observedGeneration"].as_i64() == source.metadata.generation
    })
}
