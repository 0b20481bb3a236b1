//! Writing, finding and deleting copies.

use std::{
    collections::{BTreeMap, HashSet},
    fmt::Debug,
    sync::Arc,
};

use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
    runtime::reflector::ObjectRef,
};
use nigari_api::{
    Terraform,
    names::{PULL_REQUEST, RECONCILE_REQUEST, REPLAN},
};
use nigari_kube_ext::errors::is_status;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{REPOSITORY, WRITTEN, is_copy, is_removable};
use crate::{Context, Error, Result, short_hash};

/// Annotation: how many objects its pull request affects, if that is more than have a copy.
const AFFECTED: &str = "nigari.dev/affected-objects";
const TRIES: usize = 5;

/// Refuses one copy more than its namespace's share. `coming` has the namespace and name of
/// those that this pass wants, which the cache may not show yet.
pub fn admit(
    context: &Context,
    copy: &Terraform,
    coming: &HashSet<(Option<String>, String)>,
) -> Result<()> {
    let (copies, namespace) = (&context.copies, &copy.metadata.namespace);
    if copies.get(&ObjectRef::from_obj(copy)).is_some() {
        return Ok(());
    }
    let stored = copies.state().into_iter().map(|it| (it.namespace(), it.name_any()));
    let all = stored.chain(coming.iter().cloned()).filter(|(home, _)| home == namespace);
    let limit = context.settings.copies.of(namespace.as_deref().unwrap_or_default());
    if all.collect::<HashSet<_>>().len() as u64 <= limit {
        return Ok(());
    }
    Err(Error::new(format!(
        "Its namespace has its {limit} copies for pull requests. Close other pull requests, or \
             ask an administrator to raise --pull-request-copies"
    )))
}

/// Returns the copy as it is stored.
pub async fn ensure_object(context: &Context, wanted: Terraform) -> Result<Terraform> {
    let cached = context.copies.get(&ObjectRef::from_obj(&wanted));
    if let Some(cached) = cached.filter(|it| it.annotations().get(WRITTEN) == Some(&hash(&wanted)))
    {
        return Ok(Terraform::clone(&cached));
    }
    let api = Api::namespaced(context.client.clone(), &wanted.namespace().unwrap_or_default());
    ensure(&api, wanted, |next: &mut Terraform, stored| {
        let is_asked = next.annotations().get(RECONCILE_REQUEST)
            != stored.annotations().get(RECONCILE_REQUEST);
        let pending =
            stored.status.as_ref().and_then(|it| it.plan.pending.as_ref()).filter(|_| is_asked);
        let dropped = pending.or(stored.annotations().get(REPLAN));
        next.annotations_mut().extend(dropped.map(|id| (REPLAN.to_owned(), id.clone())));
    })
    .await
}

fn hash(wanted: &impl Serialize) -> String {
    short_hash(&json!(wanted).to_string())
}

/// Creates or replaces `wanted`, and never anything that is not a copy.
pub async fn ensure<K>(api: &Api<K>, mut wanted: K, adjust: impl Fn(&mut K, &K)) -> Result<K>
where
    K: Resource + Clone + Debug + Serialize + DeserializeOwned,
{
    let (name, hash, params) = (wanted.name_any(), hash(&wanted), PostParams::default());
    wanted.annotations_mut().insert(WRITTEN.to_owned(), hash.clone());
    for _ in 0..TRIES {
        let written = match api.get_opt(&name).await.map_err(Error::api(format!("read {name}")))? {
            None => api.create(&params, &wanted).await,
            Some(stored) if !is_copy(&stored) => {
                return Err(Error::new(format!(
                    "The copy needs the name {name}, which is taken; rename that object"
                )));
            }
            Some(stored)
                if stored.annotations().get(WRITTEN) == Some(&hash)
                    || stored.meta().deletion_timestamp.is_some() =>
            {
                return Ok(stored);
            }
            Some(stored) => {
                let mut next = wanted.clone();
                adjust(&mut next, &stored);
                next.meta_mut().resource_version = stored.resource_version();
                next.meta_mut().finalizers.clone_from(&stored.meta().finalizers);
                api.replace(&name, &params, &next).await
            }
        };
        match written {
            Err(error) if is_status(&error, 409) => {}
            written => return written.map_err(Error::api(format!("write {name}"))),
        }
    }
    Err(Error::new(format!("Something else keeps changing {name}")))
}

/// The copies of the repository with this value of [`REPOSITORY`], by their pull request's number.
pub fn by_pull(context: &Context, repository: &str) -> BTreeMap<u64, Vec<Arc<Terraform>>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for copy in context.copies.state() {
        let label = |name: &str| copy.labels().get(name).map_or("", String::as_str);
        if let Ok(number) = label(PULL_REQUEST).parse()
            && label(REPOSITORY) == repository
            && is_removable(&copy)
        {
            all.entry(number).or_default().push(copy);
        }
    }
    all
}

fn affected(copy: &Terraform) -> Option<usize> {
    copy.annotations().get(AFFECTED)?.parse().ok()
}

/// Notes on a pull request's `copies` that it affects `count` objects. After the merge and a
/// restart, they are all that is left of it.
pub async fn note_affected(
    context: &Context,
    copies: &[Arc<Terraform>],
    count: usize,
) -> Result<()> {
    let wanted = Some(count).filter(|count| *count > copies.len());
    for copy in copies.iter().filter(|it| affected(it) != wanted) {
        let annotations = json!({ AFFECTED: wanted.map(|it| it.to_string()) });
        patch(context, copy, json!({ "metadata": { "annotations": annotations } })).await?;
    }
    Ok(())
}

/// How many of the objects that a pull request affects have none of its `copies`.
pub fn count_uncopied(copies: &[Arc<Terraform>]) -> usize {
    let all = copies.iter().filter_map(|it| affected(it)).max();
    all.unwrap_or_default().saturating_sub(copies.len())
}

/// Keeps a copy's plan as it is, whatever becomes of its inputs.
pub async fn freeze(context: &Context, copy: &Terraform) -> Result<()> {
    patch(context, copy, json!({ "spec": { "suspend": true } })).await
}

/// A cached copy may be gone, which is no error.
async fn patch(context: &Context, copy: &Terraform, change: Value) -> Result<()> {
    let (namespace, name) = (copy.namespace().unwrap_or_default(), copy.name_any());
    let api = Api::<Terraform>::namespaced(context.client.clone(), &namespace);
    match api.patch(&name, &PatchParams::default(), &Patch::Merge(change)).await {
        Err(error) if !is_status(&error, 404) => Err(Error::api(format!("update {name}"))(error)),
        _ => Ok(()),
    }
}

pub async fn delete_object(context: &Context, copy: &Terraform) -> Result<()> {
    let namespace = copy.namespace().unwrap_or_default();
    delete(&Api::namespaced(context.client.clone(), &namespace), copy).await
}

/// Deletes `copy` only if its UID matches, since a cached copy may have been recreated.
pub async fn delete<K: Resource + Clone + Debug + DeserializeOwned>(
    api: &Api<K>,
    copy: &K,
) -> Result<()> {
    let same = DeleteParams::default()
        .preconditions(Preconditions { uid: copy.uid(), resource_version: None });
    match api.delete_opt(&copy.name_any(), &same).await {
        Err(error) if !is_status(&error, 409) => {
            Err(Error::api(format!("delete {}", copy.name_any()))(error))
        }
        _ => Ok(()),
    }
}
