//! The objects that an object depends on, and those that depend on it.

use std::collections::{BTreeSet, VecDeque};

use kube::{ResourceExt, api::ListParams, core::DeserializeGuard};
use nigari_api::{
    Reason, Terraform,
    attention::{Blocker, Cause},
    names::{DEPENDENCY_FINALIZER, is_name},
    terraform::TerraformStatus,
};
use nigari_kube_ext::{
    key::{Key, dependency_keys},
    paging,
    problem::Problem,
    scope::ClusterScope,
};

use crate::{
    inputs::{Upstream, get_terraform},
    model::{Links, finalizer_of, is_same_state, may_apply},
};

/// A search for a cycle reads no more objects than this.
const MAX_SEARCHED: usize = 500;

/// Returns the object's links, and why no run may start at `revision`, if none may. `is_deferred`
/// says that `revision` is not the latest.
pub(super) async fn assess(
    cluster: &ClusterScope,
    object: &Terraform,
    upstream: &[Upstream],
    revision: Option<&str>,
    is_deferred: bool,
) -> Result<(Links, Option<Problem>), Problem> {
    if object.metadata.deletion_timestamp.is_some() {
        return Ok((
            Links { dependants: dependants(cluster, object, |_| true).await?, ..Links::default() },
            None,
        ));
    }
    // An invalid spec says nothing reliable about what the object depends on.
    if upstream.len() != dependency_keys(object).len() {
        return Ok((Links::default(), None));
    }
    let key = Key::of(object);
    let obstacles = upstream.iter().filter_map(|other| {
        let has_moved_on = is_deferred && other.has_source_of(object) && other.reached().is_some();
        Some((other, other.obstacle(object, revision).filter(|_| !has_moved_on)?))
    });
    let (mut hold, blocker) = wait_for(object, obstacles).unzip();
    let mut blocker = blocker.flatten();
    let present = upstream.iter().filter_map(|other| Some((&other.key, other.object.as_ref()?)));
    let (linked, mut unlinked): (Vec<_>, Vec<_>) =
        present.partition(|(other, it)| it.finalizers().contains(&finalizer_of(&key, other)));
    unlinked.retain(|(_, it)| it.metadata.deletion_timestamp.is_none());
    if (hold.is_some() || !unlinked.is_empty())
        && let Some(cycle) = cycle(cluster, object).await?
    {
        // Finalizers around a cycle would block the deletion of all its objects.
        unlinked.clear();
        let message =
            format!("The dependencies form a cycle: {cycle}. Remove one from spec.dependsOn");
        (hold, blocker) = (Some(Problem::transient(Reason::DependencyCycle, message)), None);
    }
    let wanted =
        BTreeSet::from_iter(linked.iter().chain(&unlinked).map(|(other, _)| (*other).clone()));
    let recorded = object.status.iter().flat_map(|status| &status.dependencies);
    let is_settled = unlinked.is_empty() && recorded.cloned().eq(wanted.iter().map(Key::to_string));
    let is_destroying =
        object.spec.destroy == Some(true) && may_apply(&object.spec) && !is_empty(object);
    let links = Links {
        change_to: (!is_settled).then(|| Vec::from_iter(wanted)),
        dependants: match is_destroying {
            true => dependants(cluster, object, |other| has_own_resources(other, object)).await?,
            false => Vec::new(),
        },
        blocker,
        is_upstream_applying: upstream.iter().any(|other| other.status().is_some_and(is_applying)),
        is_upstream_running: upstream.iter().any(|other| {
            let run = other.status().and_then(|status| status.active_run.as_ref());
            run.is_some_and(|run| run.claim.is_some() || !run.spec.trigger.is_periodic())
        }),
    };
    Ok((links, hold))
}

/// The wait for one of these dependencies, and its root. One that does not move by itself is preferred.
fn wait_for<'a>(
    object: &Terraform,
    obstacles: impl Iterator<Item = (&'a Upstream, String)>,
) -> Option<(Problem, Option<Blocker>)> {
    let itself = |other: &Upstream, cause| {
        let Key { namespace, name } = other.key.clone();
        Blocker { namespace, name, cause }
    };
    let rooted = obstacles.map(|(other, obstacle)| match &other.object {
        Some(found) => (other, obstacle, Blocker::behind(found)),
        None => (other, obstacle, Some(itself(other, Cause::Missing))),
    });
    let (other, obstacle, root) = rooted.min_by_key(|(_, _, root)| root.is_none())?;
    let advice = match &root {
        None => String::new(),
        Some(_) if other.object.is_none() => ". Create it, or correct spec.dependsOn".to_owned(),
        Some(root) if *root == itself(other, root.cause) => {
            format!(", because it {}. Run `{}`", root.cause, root.command())
        }
        Some(root) => format!(", because {root}. Run `{}`", root.command()),
    };
    let message = format!("Dependency {} {obstacle}{advice}", other.key);
    // An object that waits can be ready at its old revision. This tells clients that more is to come.
    let was_blocked = object.status.as_ref().is_some_and(|it| it.blocked_by.is_some());
    let root = root.or_else(|| was_blocked.then(|| itself(other, Cause::Running)));
    Some((Problem::transient(Reason::DependencyNotReady, message), root))
}

/// A dependant that only plans, or that shares the state, has no resources of its own to destroy.
fn has_own_resources(dependant: &Terraform, dependency: &Terraform) -> bool {
    let [one, other] = [dependant, dependency].map(|it| it.status.as_ref()?.state.as_ref());
    may_apply(&dependant.spec)
        && !is_empty(dependant)
        && !one.zip(other).is_some_and(|(one, other)| is_same_state(one, other))
}

fn is_applying(status: &TerraformStatus) -> bool {
    status.active_run.as_ref().is_some_and(|run| run.claim.is_some())
}

/// Whether the object is known to have no resources, or has never run.
fn is_empty(object: &Terraform) -> bool {
    object.status.as_ref().is_none_or(|status| !status.may_have_resources())
}

/// The shortest dependency cycle through `object`, as text.
async fn cycle(cluster: &ClusterScope, object: &Terraform) -> Result<Option<String>, Problem> {
    let start = Key::of(object);
    let (mut seen, mut paths) = (
        BTreeSet::new(),
        VecDeque::from([(start.to_string(), start.clone(), dependency_keys(object))]),
    );
    while let Some((path, from, mut next)) = paths.pop_front() {
        next.retain(|key| is_name(&key.name) && is_name(&key.namespace));
        for key in next {
            let path = format!("{path} -> {key}");
            if key == start {
                return Ok(Some(path));
            }
            if cluster.permit(&from, "Terraform", &key).is_ok()
                && seen.len() < MAX_SEARCHED
                && seen.insert(key.clone())
                && let Some(other) = get_terraform(cluster, &key).await?
            {
                paths.push_back((path, key, dependency_keys(&other)));
            }
        }
    }
    Ok(None)
}

/// The dependants whose finalizer is on `object`. One counts only while it exists and still names
/// `object` in `dependsOn`.
async fn dependants(
    cluster: &ClusterScope,
    object: &Terraform,
    counts: impl Fn(&Terraform) -> bool,
) -> Result<Vec<Key>, Problem> {
    if !object.finalizers().iter().any(|name| name.starts_with(DEPENDENCY_FINALIZER)) {
        return Ok(Vec::new());
    }
    let key = Key::of(object);
    let api = match cluster.allow_cross_namespace_refs {
        true => cluster.watched::<DeserializeGuard<Terraform>>(),
        false => cluster.api(&key.namespace),
    };
    let keep = |guarded: DeserializeGuard<Terraform>| {
        guarded
            .0
            .ok()
            .filter(|other| dependency_keys(other).contains(&key) && counts(other))
            .map(|other| Key::of(&other))
    };
    let api = &api;
    let list = |page| async move { api.list(&page).await };
    let found = paging::collect(ListParams::default(), list, keep).await;
    let mut found = found.map_err(Problem::api(Reason::ReconciliationFailed, "list dependants"))?;
    // The second name is the one that tofu-controller used across namespaces too.
    let names = |other: &Key| [finalizer_of(other, &key), finalizer_of(other, other)];
    found.retain(|other| {
        *other != key && names(other).iter().any(|name| object.finalizers().contains(name))
    });
    Ok(found)
}
