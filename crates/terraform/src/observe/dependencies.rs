//! The objects that an object depends on, and those that depend on it.

use std::collections::{BTreeSet, VecDeque};

use kube::{ResourceExt, api::ListParams, core::DeserializeGuard};
use nigari_api::{
    Terraform,
    names::{DEPENDENCY_FINALIZER, is_name, label_value},
    run::RunResult,
    terraform::{DataKind, TerraformStatus},
};
use nigari_operator::conditions::find;
use nigari_operator::paging;

use super::{
    data::{self, Data},
    holder::{is_same_state, may_apply},
    source::flux_input,
};
use crate::{
    context::{Context, Key},
    problem::{Problem, reason},
};

/// A search for a cycle reads no more objects than this.
const MAX_SEARCHED: usize = 500;

/// A dependency as it is now. Has no `Debug`, because of its outputs.
pub(super) struct Upstream {
    key: Key,
    object: Option<Terraform>,
    pub outputs: Option<Data>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Links {
    /// The dependencies that should carry this object's finalizer, if that is not yet so recorded.
    pub change_to: Option<Vec<Key>>,
    /// Those that must go first, if the object is being deleted, or be destroyed before it is.
    pub dependants: Vec<Key>,
    /// Whether a dependency is applying, so that its outputs are about to change.
    pub is_upstream_applying: bool,
}

/// The namespace and name of each object in `spec.dependsOn`.
pub fn dependencies_of(object: &Terraform) -> Vec<(String, String)> {
    keys_of(object).into_iter().map(|key| (key.namespace, key.name)).collect()
}

pub(super) fn keys_of(object: &Terraform) -> BTreeSet<Key> {
    let (key, named) = (Key::of(object), object.spec.depends_on.iter().flatten());
    named.map(|other| key.resolve(other.namespace.as_ref(), &other.name)).collect()
}

/// The finalizer that `dependant` puts on `dependency`. Within a namespace it is tofu-controller's.
pub(crate) fn finalizer_of(dependant: &Key, dependency: &Key) -> String {
    let Key { namespace, name } = dependant;
    label_value(&match *namespace == dependency.namespace {
        true => format!("{DEPENDENCY_FINALIZER}{name}"),
        false => format!("{DEPENDENCY_FINALIZER}{namespace}_{name}"),
    })
}

pub(super) async fn read(context: &Context, object: &Terraform) -> Result<Vec<Upstream>, Problem> {
    let mut all = Vec::new();
    for key in keys_of(object) {
        let object = get(context, &key).await?;
        let target = object.as_ref().and_then(|it| it.spec.write_outputs_to_secret.as_ref());
        let outputs = match target.filter(|target| is_name(&target.name)) {
            Some(target) => {
                data::read(
                    context,
                    DataKind::Secret,
                    &key.sibling(&target.name),
                    reason::RECONCILIATION_FAILED,
                )
                .await?
            }
            None => None,
        };
        all.push(Upstream { key, object, outputs });
    }
    Ok(all)
}

/// Live, since a cached dependency could still look ready when it has begun to apply.
async fn get(context: &Context, key: &Key) -> Result<Option<Terraform>, Problem> {
    let found = context.api::<DeserializeGuard<Terraform>>(&key.namespace).get_opt(&key.name).await;
    let found = found
        .map_err(Problem::api(reason::RECONCILIATION_FAILED, format!("read Terraform {key}")))?;
    Ok(found.and_then(|guarded| guarded.0.ok()))
}

/// Also returns why no run may start at `revision`, which `is_deferred` says is not the latest.
pub(super) async fn assess(
    context: &Context,
    object: &Terraform,
    upstream: &[Upstream],
    revision: Option<&str>,
    is_deferred: bool,
) -> Result<(Links, Option<Problem>), Problem> {
    if object.metadata.deletion_timestamp.is_some() {
        return Ok((
            Links { dependants: dependants(context, object, |_| true).await?, ..Links::default() },
            None,
        ));
    }
    // An invalid spec says nothing reliable about what the object depends on.
    if upstream.len() != keys_of(object).len() {
        return Ok((Links::default(), None));
    }
    let key = Key::of(object);
    let mut hold = upstream.iter().find_map(|other| {
        let has_moved_on = is_deferred && other.has_source_of(object) && other.reached().is_some();
        let obstacle = other.obstacle(object, revision).filter(|_| !has_moved_on)?;
        let message = format!("Dependency {} {obstacle}", other.key);
        Some(Problem::passing(reason::DEPENDENCY_NOT_READY, message))
    });
    let present = upstream.iter().filter_map(|other| Some((&other.key, other.object.as_ref()?)));
    let (linked, mut unlinked): (Vec<_>, Vec<_>) =
        present.partition(|(other, it)| it.finalizers().contains(&finalizer_of(&key, other)));
    unlinked.retain(|(_, it)| it.metadata.deletion_timestamp.is_none());
    if (hold.is_some() || !unlinked.is_empty())
        && let Some(cycle) = cycle(context, object).await?
    {
        // Finalizers all the way round would keep every one of them from being deleted.
        unlinked.clear();
        let message =
            format!("The dependencies form a cycle: {cycle}. Remove one from spec.dependsOn");
        hold = Some(Problem::passing(reason::DEPENDENCY_CYCLE, message));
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
            true => dependants(context, object, |other| has_own_resources(other, object)).await?,
            false => Vec::new(),
        },
        is_upstream_applying: upstream.iter().any(|other| other.status().is_some_and(is_applying)),
    };
    Ok((links, hold))
}

/// One that only plans, or that shares the state, could never be rid of what its status counts.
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

impl Upstream {
    fn status(&self) -> Option<&TerraformStatus> {
        self.object.as_ref()?.status.as_ref()
    }

    pub fn has_source_of(&self, dependant: &Terraform) -> bool {
        self.object.as_ref().is_some_and(|object| has_same_source(object, dependant))
    }

    /// Whether it works on this revision, or has last.
    pub fn is_at(&self, revision: &str) -> bool {
        self.status().is_some_and(|status| {
            status.last_attempted_revision.as_deref() == Some(revision)
                || status.active_run.as_ref().is_some_and(|run| run.spec.revision == revision)
                || status.plan.saved.as_ref().is_some_and(|plan| plan.revision == revision)
        })
    }

    /// The revision at which it has succeeded, if only newer commits keep it from being ready.
    pub fn reached(&self) -> Option<&str> {
        let (object, status) = (self.object.as_ref()?, self.status()?);
        let (last, ready) = (status.last_run.as_ref()?, find(&status.conditions, "Ready")?);
        let has_succeeded = matches!(last.result, RunResult::Applied | RunResult::NoChanges)
            && Some(last.spec.generation) == object.metadata.generation
            && !last.spec.destroy;
        let is_on_its_way = ready.status == "True"
            || [reason::PROGRESSING, reason::DEPENDENCY_NOT_READY].contains(&ready.reason.as_str());
        status.last_attempted_revision.as_deref().filter(|_| has_succeeded && is_on_its_way)
    }

    fn obstacle(&self, dependant: &Terraform, revision: Option<&str>) -> Option<String> {
        let Some(object) = &self.object else {
            return Some("does not exist, or cannot be read".to_owned());
        };
        // It waits for this very destroy.
        let is_going =
            object.spec.destroy == Some(true) || object.metadata.deletion_timestamp.is_some();
        if is_going && dependant.spec.destroy == Some(true) {
            return None;
        }
        let status = object.status.clone().unwrap_or_default();
        let is_ready = status.observed_generation == object.metadata.generation
            && object.metadata.deletion_timestamp.is_none()
            && find(&status.conditions, "Ready").is_some_and(|ready| ready.status == "True");
        let lacks_outputs = object.spec.write_outputs_to_secret.is_some()
            && !status.available_outputs.is_empty()
            && object.spec.destroy != Some(true)
            && self.outputs.is_none();
        match revision.filter(|_| has_same_source(object, dependant)) {
            _ if !is_ready => Some("is not ready".to_owned()),
            Some(ours) if status.last_attempted_revision.as_deref() != Some(ours) => {
                Some(format!("has not reached {ours}"))
            }
            _ => lacks_outputs.then(|| "has not written its outputs".to_owned()),
        }
    }
}

fn has_same_source(one: &Terraform, other: &Terraform) -> bool {
    let identity = |object: &Terraform| {
        let flux =
            object.spec.source_ref.as_ref().map(|source| flux_input(&Key::of(object), source));
        (flux, object.spec.git.clone().map(|git| (git.url, git.reference.unwrap_or_default())))
    };
    identity(one) == identity(other)
}

/// The shortest way from `object` back to itself, in words.
async fn cycle(context: &Context, object: &Terraform) -> Result<Option<String>, Problem> {
    let start = Key::of(object);
    let (mut seen, mut paths) =
        (BTreeSet::new(), VecDeque::from([(start.to_string(), start.clone(), keys_of(object))]));
    while let Some((path, from, mut next)) = paths.pop_front() {
        next.retain(|key| is_name(&key.name) && is_name(&key.namespace));
        for key in next {
            let path = format!("{path} -> {key}");
            if key == start {
                return Ok(Some(path));
            }
            if context.permit(&from, "Terraform", &key).is_ok()
                && seen.len() < MAX_SEARCHED
                && seen.insert(key.clone())
                && let Some(other) = get(context, &key).await?
            {
                paths.push_back((path, key, keys_of(&other)));
            }
        }
    }
    Ok(None)
}

/// A finalizer holds only while its object exists and still names this one.
async fn dependants(
    context: &Context,
    object: &Terraform,
    counts: impl Fn(&Terraform) -> bool,
) -> Result<Vec<Key>, Problem> {
    if !object.finalizers().iter().any(|name| name.starts_with(DEPENDENCY_FINALIZER)) {
        return Ok(Vec::new());
    }
    let key = Key::of(object);
    let api = match context.settings.allow_cross_namespace_refs {
        true => context.watched::<DeserializeGuard<Terraform>>(),
        false => context.api(&key.namespace),
    };
    let keep = |guarded: DeserializeGuard<Terraform>| {
        guarded
            .0
            .ok()
            .filter(|other| keys_of(other).contains(&key) && counts(other))
            .map(|other| Key::of(&other))
    };
    let api = &api;
    let list = |page| async move { api.list(&page).await };
    let found = paging::collect(ListParams::default(), list, keep).await;
    let mut found =
        found.map_err(Problem::api(reason::RECONCILIATION_FAILED, "list dependants"))?;
    // The second name is the one that tofu-controller used across namespaces too.
    let names = |other: &Key| [finalizer_of(other, &key), finalizer_of(other, other)];
    found.retain(|other| {
        *other != key && names(other).iter().any(|name| object.finalizers().contains(name))
    });
    Ok(found)
}
