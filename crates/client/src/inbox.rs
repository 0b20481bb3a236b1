//! What waits for the client's user: plans, stages, requests for access, and doubts after an apply was cut off.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::{authentication::v1::UserInfo, authorization::v1::ResourceAttributes};
use kube::{Client, Resource};
use nigari_api::{
    AccessRequest, Approval, Promotion, Reason, Terraform, TerraformSet,
    attention::{Attention, Need, command, needs},
    guard::Effect,
    review::Tally,
    terraform::PlanStatus,
};
use nigari_kube_ext::{
    cluster::{is_allowed, user_info},
    key::{Key, dependency_keys},
    problem::Problem,
};
use serde::Serialize;

const REVIEWS_AT_ONCE: usize = 8;

/// What is to be decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Matter {
    /// Whether what a cut-off apply was creating exists.
    Doubt,
    /// Whether a plan is applied.
    Plan,
    /// Whether a set's stage moves on.
    Stage,
    /// Whether somebody gets the roles that they ask for.
    Access,
}

/// Whose decision is missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Turn {
    /// The user may decide.
    Mine,
    /// The user has approved or rejected it, and can still withdraw that.
    Decided,
    /// The user lacks the right, or a guard asks for someone else.
    Others,
}

/// One thing that waits.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Item {
    /// Its kind.
    pub matter: Matter,
    /// Whom it waits for.
    pub turn: Turn,
    /// The namespace of the object or set.
    pub namespace: String,
    /// The name of the object or set.
    pub name: String,
    /// The plan's id, the stage's name, the requester, or the run that was cut off.
    pub subject: String,
    /// What waits, in words.
    pub why: String,
    /// The next command, ready to paste.
    pub command: String,
}

impl From<&AccessRequest> for Item {
    /// For one of [`crate::access::waiting`].
    fn from(request: &AccessRequest) -> Self {
        let Key { namespace, name } = Key::of(request);
        let subject = request.spec.requester.clone().unwrap_or_default();
        Self {
            matter: Matter::Access,
            turn: Turn::Mine,
            namespace,
            name,
            subject,
            why: request.spec.plea(),
            command: request.approval_command(),
        }
    }
}

/// Each object after those that it depends on, and otherwise by name. Pass the objects in between
/// too, since an order can lead through them. A cycle is cut where it is entered.
pub fn in_dependency_order(objects: &[Terraform]) -> Vec<&Terraform> {
    let mut unvisited = BTreeMap::from_iter(objects.iter().map(|it| (Key::of(it), it)));
    let (mut ordered, mut path) = (Vec::new(), Vec::new());
    while let Some((_, first)) = unvisited.pop_first() {
        path.push((first, dependency_keys(first)));
        while let Some((object, dependencies)) = path.last_mut() {
            match dependencies.pop_first() {
                Some(key) => {
                    path.extend(unvisited.remove(&key).map(|it| (it, dependency_keys(it))))
                }
                None => {
                    ordered.push(*object);
                    path.pop();
                }
            }
        }
    }
    ordered
}

/// What waits among these: doubts, then plans in dependency order, then stages.
pub async fn items(
    client: &Client,
    objects: &[Terraform],
    sets: &[TerraformSet],
) -> Result<Vec<Item>, Problem> {
    let failed = |action| Problem::api(Reason::ApprovalFailed, action);
    let user = user_info(client).await.map_err(failed("ask who you are"))?;
    let of_objects = in_dependency_order(objects).into_iter().flat_map(|it| of_object(it, &user));
    let mut all = Vec::from_iter(of_objects.chain(sets.iter().flat_map(of_set)));
    all.sort_by_key(|(item, _)| item.matter);

    let asked = BTreeSet::from_iter(all.iter().flat_map(|(_, rights)| rights.clone()));
    let reviews = stream::iter(asked).map(|right| right.if_held(client.clone()));
    let held: Vec<_> = reviews
        .buffer_unordered(REVIEWS_AT_ONCE)
        .try_collect()
        .await
        .map_err(failed("ask what you may do"))?;
    let held = BTreeSet::from_iter(held.into_iter().flatten());
    let judge = |(item, rights): (Item, Vec<Right>)| match item.turn {
        Turn::Mine if !rights.iter().any(|it| held.contains(it)) => {
            Item { turn: Turn::Others, ..item }
        }
        _ => item,
    };
    Ok(all.into_iter().map(judge).collect())
}

/// Each item, with the rights of which the user needs one.
fn of_object(object: &Terraform, user: &UserInfo) -> Vec<(Item, Vec<Right>)> {
    let (Some(status), key) = (&object.status, Key::of(object)) else { return Vec::new() };
    let item = |matter, turn, subject: &Option<String>, why, command| Item {
        matter,
        turn,
        namespace: key.namespace.clone(),
        name: key.name.clone(),
        subject: subject.clone().unwrap_or_default(),
        why,
        command,
    };
    let (plan, mut all) = (&status.plan, Vec::new());
    let decision = decision_of(user.username.as_deref().unwrap_or_default(), plan);
    let edit = || Right::to::<Terraform>("patch", &key.namespace);
    for Attention { need, why, command } in needs(object, status) {
        if need == Need::Doubt {
            let doubt = item(Matter::Doubt, Turn::Mine, &status.cut_off_run, why, command);
            all.push((doubt, vec![edit()]));
        } else if need == Need::Approval && decision.is_none() {
            let mut rights = vec![Right::to::<Approval>("create", &key.namespace)];
            let mut findings = plan.saved.iter().flat_map(|it| &it.findings);
            let is_held = findings.any(|it| it.effect == Effect::Hold && it.policy.is_some());
            rights.extend((plan.quorum.is_empty() && !is_held).then(edit));
            let turn = if would_count(user, &plan.quorum) { Turn::Mine } else { Turn::Others };
            all.push((item(Matter::Plan, turn, &plan.pending, why, command), rights));
        }
    }
    all.extend(decision.map(|why| {
        let withdraw = command(&["withdraw", &key.name], &key.namespace);
        (item(Matter::Plan, Turn::Decided, &plan.pending, why, withdraw), Vec::new())
    }));
    all
}

/// What `user` has said of the pending plan.
fn decision_of(user: &str, plan: &PlanStatus) -> Option<String> {
    let id = plan.pending.as_ref()?;
    if let Some(rejection) = plan.rejection.as_ref().filter(|it| it.user == user) {
        return Some(format!("You have rejected {id}: {}", rejection.reason));
    }
    let has_approved = plan.approved_by.as_deref() == Some(user)
        || plan.quorum.iter().any(|tally| tally.approvers.iter().any(|it| it == user));
    has_approved.then(|| format!("You have approved {id}, and its apply has not begun"))
}

fn would_count(user: &UserInfo, quorum: &[Tally]) -> bool {
    let name = user.username.as_deref().unwrap_or_default();
    let asks_for_them = |tally: &Tally| {
        (tally.groups.is_empty()
            || user.groups.iter().flatten().any(|it| tally.groups.contains(it)))
            && !tally.authors.iter().any(|it| it.eq_ignore_ascii_case(name))
            && tally.uncounted.iter().all(|it| it.user != name)
    };
    quorum.is_empty() || quorum.iter().filter(|it| !it.is_met()).any(asks_for_them)
}

fn of_set(set: &TerraformSet) -> Vec<(Item, Vec<Right>)> {
    let Key { namespace, name } = Key::of(set);
    let stages = set.status.iter().flat_map(|status| &status.stages);
    let waiting = stages.filter(|stage| stage.reason == Reason::AwaitingPromotion);
    let items = waiting.filter_map(|stage| {
        let offered = stage.offered.as_ref()?.short();
        let item = Item {
            matter: Matter::Stage,
            turn: Turn::Mine,
            namespace: namespace.clone(),
            name: name.clone(),
            subject: stage.name.clone(),
            why: format!("{offered} waits to be promoted to {}", stage.name),
            command: command(&["promote", &name, &stage.name, "--to", offered], &namespace),
        };
        Some((item, vec![Right::to::<Promotion>("create", &namespace)]))
    });
    items.collect()
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Right {
    verb: &'static str,
    group: String,
    resource: String,
    namespace: String,
}

impl Right {
    fn to<K: Resource<DynamicType = ()>>(verb: &'static str, namespace: &str) -> Self {
        let (group, resource) = (K::group(&()).into_owned(), K::plural(&()).into_owned());
        Self { verb, group, resource, namespace: namespace.to_owned() }
    }

    async fn if_held(self, client: Client) -> kube::Result<Option<Self>> {
        let attributes = ResourceAttributes {
            verb: Some(self.verb.to_owned()),
            group: Some(self.group.clone()),
            resource: Some(self.resource.clone()),
            namespace: Some(self.namespace.clone()),
            ..Default::default()
        };
        Ok(is_allowed(&client, attributes).await?.then_some(self))
    }
}

#[cfg(test)]
mod tests {
    use kube::ResourceExt;
    use serde_json::json;

    use super::*;

    #[test]
    fn each_object_comes_once_and_after_its_dependencies() {
        let object = |(name, after): (&str, &str)| {
            let after = Vec::from_iter(after.split_whitespace().map(|it| json!({ "name": it })));
            let spec = json!({ "interval": "1h", "dependsOn": after });
            serde_json::from_value(json!({ "metadata": { "name": name }, "spec": spec })).unwrap()
        };
        let objects = [("app", "db net"), ("db", "net gone"), ("net", ""), ("x", "y"), ("y", "x")];
        let objects: [Terraform; 5] = objects.map(object);
        let names = Vec::from_iter(in_dependency_order(&objects).iter().map(|it| it.name_any()));
        assert_eq!(names, ["net", "db", "app", "y", "x"]);
    }

    #[test]
    fn a_quorum_waits_only_for_those_whose_approval_would_count() {
        let user = |name: &str, group: &str| UserInfo {
            username: Some(name.into()),
            groups: Some(vec![group.into()]),
            ..Default::default()
        };
        let (groups, authors) = (vec!["sre".into()], vec!["ann@example.com".into()]);
        let quorum = [Tally { count: 1, groups, authors, ..Tally::default() }];
        assert!(would_count(&user("bob@example.com", "sre"), &quorum));
        assert!(!would_count(&user("bob@example.com", "dev"), &quorum));
        assert!(!would_count(&user("Ann@example.com", "sre"), &quorum));
    }
}
