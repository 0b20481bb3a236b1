//! Adding and removing finalizers. Every write is checked by resourceVersion, so none is lost.

use kube::{
    Api, Resource,
    api::{ObjectMeta, Patch, PatchParams},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::errors::is_status;

/// Conflicts are frequent while an object is being reconciled.
const ATTEMPTS: usize = 10;

/// The `metadata` of a merge patch that keeps the finalizers which pass `keep`, and appends `add`.
pub fn edited(current: &ObjectMeta, keep: impl Fn(&str) -> bool, add: Option<&str>) -> Value {
    let kept = current.finalizers.iter().flatten().map(String::as_str).filter(|name| keep(name));
    let finalizers = Vec::from_iter(kept.chain(add));
    json!({ "resourceVersion": current.resource_version, "finalizers": finalizers })
}

/// Adds or removes one finalizer, and reads the object again after a conflict.
///
/// Returns false if the object has gone, or another has taken its name.
pub async fn ensure<K: Resource + Clone + DeserializeOwned + std::fmt::Debug>(
    api: &Api<K>,
    params: &PatchParams,
    mut current: ObjectMeta,
    finalizer: &str,
    is_wanted: bool,
) -> kube::Result<bool> {
    let (name, mut attempt) = (current.name.clone().unwrap_or_default(), 1);
    while current.finalizers.iter().flatten().any(|it| it == finalizer) != is_wanted {
        let metadata = edited(&current, |it| it != finalizer, is_wanted.then_some(finalizer));
        match api.patch(&name, params, &Patch::Merge(json!({ "metadata": metadata }))).await {
            Err(error) if is_status(&error, 409) && attempt < ATTEMPTS => attempt += 1,
            Err(error) if is_status(&error, 404) => return Ok(false),
            patched => return patched.map(|_| true),
        }
        match api.get_opt(&name).await?.filter(|fresh| fresh.meta().uid == current.uid) {
            Some(fresh) => current = fresh.meta().clone(),
            None => return Ok(false),
        }
    }
    Ok(true)
}
