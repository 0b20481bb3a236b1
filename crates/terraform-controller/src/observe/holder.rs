//! Which object owns a state. Two that apply to the same one would destroy each other's resources.

use kube::{
    ResourceExt,
    api::{ListParams, VersionMatch},
    core::DeserializeGuard,
};
use nigari_api::{
    Reason, Terraform,
    names::SHARE_STATE,
    terraform::{StateIdentity, TerraformStatus},
};
use nigari_base::files::blocking;
use nigari_kube_ext::{key::Key, problem::Problem, scope::ClusterScope};
use nigari_store::state_secret::{StateHeader, StateSecret, manages_resources};

use crate::{
    heavy::Turn,
    keeper::read_stored,
    model::{held_since, may_apply},
};

/// The object that has held `state` for longer than `object`, if there is one.
///
/// It sees every write up to the resourceVersion `since`. Without that bound, an API server may read
/// and decode all objects from etcd for each call.
pub(super) async fn find(
    cluster: &ClusterScope,
    object: &Terraform,
    state: &StateIdentity,
    since: Option<String>,
) -> Result<Option<Key>, Problem> {
    if !may_apply(&object.spec) {
        return Ok(None);
    }
    // Only those who can read a state know its lineage. A place can be guessed, so by itself it
    // counts only within the namespace.
    let selections = [
        (cluster.watched::<DeserializeGuard<Terraform>>(), "lineage", Some(&state.lineage)),
        (cluster.api(&Key::of(object).namespace), "place", state.place.as_ref()),
    ];
    let lists = selections.map(async |(api, field, value)| {
        let Some(value) = value.filter(|it| !it.is_empty()) else { return Ok(Vec::new()) };
        let value = value.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
        let mut holders = ListParams::default().fields(&format!("status.state.{field}={value}"));
        if let Some(version) = &since {
            holders = holders.at(version).matching(VersionMatch::NotOlderThan);
        }
        api.list(&holders).await.map(|list| list.items)
    });
    let found = futures::future::try_join_all(lists).await;
    let found = found.map_err(Problem::api(
        Reason::ReconciliationFailed,
        "look for other objects with this state",
    ))?;
    Ok(earliest(object, state, found.into_iter().flatten().filter_map(|it| it.0.ok())))
}

fn earliest(
    object: &Terraform,
    state: &StateIdentity,
    others: impl Iterator<Item = Terraform>,
) -> Option<Key> {
    let rank = |it: &Terraform| Some((held_since(it, it.status.as_ref()?, state)?, Key::of(it)));
    let counts = |other: &Terraform| {
        let is_leaving = other.metadata.deletion_timestamp.is_some()
            && other.spec.destroy_resources_on_deletion != Some(true)
            && other.status.as_ref().is_none_or(|status| status.active_run.is_none());
        Key::of(other) != Key::of(object)
            && !is_leaving
            && !shares(object, other)
            && !shares(other, object)
    };
    let first = others.filter(counts).filter_map(|other| rank(&other)).min()?;
    rank(object).is_none_or(|ours| first < ours).then_some(first.1)
}

/// Whether `one` may share a state with `other`: its annotation names `other`, or each applies its
/// own targets of the same module.
fn shares(one: &Terraform, other: &Terraform) -> bool {
    let has_targets = |it: &Terraform| it.spec.targets.as_ref().is_some_and(|all| !all.is_empty());
    let module =
        |it: &Terraform| (it.spec.source_ref.clone(), it.spec.git.clone(), it.spec.path.clone());
    let mut named = one.annotations().get(SHARE_STATE).into_iter().flat_map(|it| it.split(','));
    let key = Key::of(other);
    named.any(|name| name.trim() == key.to_string() || Key::of(one).sibling(name.trim()) == key)
        || (has_targets(one) && has_targets(other) && module(one) == module(other))
}

/// For a deleted object whose status knows of no resources: whether the state that its spec names
/// may have some all the same, because no run has read it.
pub(super) async fn has_unread_state(
    cluster: &ClusterScope,
    turn: &Turn,
    object: &Terraform,
    status: &TerraformStatus,
) -> Result<bool, Problem> {
    let is_known_place = object.spec.backend_configs_from.is_none();
    let Some(secret) = StateSecret::seen_as(object, None).filter(|_| is_known_place) else {
        // Deleting an object increments its generation.
        let generation = object.metadata.generation.unwrap_or_default() - 1;
        let last = status.last_run.as_ref().filter(|_| status.state.is_some());
        return Ok(
            may_apply(&object.spec) && last.is_none_or(|last| last.spec.generation < generation)
        );
    };
    let Some(stored) = read_stored(cluster, turn, &secret).await? else { return Ok(false) };
    let known = status.state.clone().unwrap_or_default();
    let is_unread = move || {
        let header = StateHeader::of(&stored.packed);
        let is_known =
            header.is_some_and(|it| it.lineage == known.lineage && it.serial == known.serial);
        // The count is a runner's word.
        Ok(match is_known {
            true => manages_resources(&stored.packed) == Some(true),
            false => stored.may_have_resources(),
        })
    };
    blocking(is_unread).await.map_err(Problem::of(Reason::ReconciliationFailed, "read the state"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn state(place: Option<&str>, lineage: &str) -> StateIdentity {
        StateIdentity {
            backend: nigari_api::terraform::BackendId("here".into()),
            lineage: lineage.into(),
            serial: 1,
            resources: 1,
            place: place.map(Into::into),
        }
    }

    fn object(name: &str, state: Option<StateIdentity>, day: u32, mut spec: Value) -> Terraform {
        spec["interval"] = "1h".into();
        let time = format!("2026-01-0{day}T00:00:00.000000Z");
        let metadata = json!({ "name": name, "namespace": "n", "creationTimestamp": time });
        let status = json!({ "state": state, "stateHeldSince": time });
        serde_json::from_value(json!({ "metadata": metadata, "spec": spec, "status": status }))
            .unwrap()
    }

    #[test]
    fn the_first_object_that_may_apply_holds_a_state() {
        let ours = state(Some("p"), "l");
        let holder =
            |us: &Terraform, other: Terraform| earliest(us, &ours, [other].into_iter()).is_some();
        let (new, second) =
            (object("a", None, 1, json!({})), object("a", Some(ours.clone()), 2, json!({})));
        assert!(holder(&new, object("b", Some(ours.clone()), 3, json!({}))));
        assert!(holder(&second, object("b", Some(state(None, "l")), 1, json!({}))));
        assert!(!holder(&second, object("b", Some(ours.clone()), 3, json!({}))));
        assert!(!holder(&new, object("b", Some(ours.clone()), 1, json!({ "planOnly": true }))));
        assert!(!holder(&new, object("b", Some(state(Some("copy"), "l")), 1, json!({}))));
        assert!(!holder(&new, object("b", Some(state(Some("p"), "elsewhere")), 1, json!({}))));
    }
}
