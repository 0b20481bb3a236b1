//! An object's summary, for the list view.

use std::collections::BTreeMap;

use kube::ResourceExt;
use nigari_api::{
    Reason, Terraform,
    attention::{Need, attention, root_blocker},
    names::PULL_REQUEST,
    run::Changes,
};
use nigari_base::text::shorten;
use nigari_kube_ext::conditions::find;
use serde::Serialize;

const MAX_MESSAGE_BYTES: usize = 240;

/// Ordered so that states which need a person come first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Approval,
    Locked,
    #[default]
    Failed,
    Doubt,
    Drifted,
    Running,
    Waiting,
    /// A plan that is never applied.
    Planned,
    Suspended,
    Ready,
}

#[derive(Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// `NAMESPACE/NAME`.
    id: String,
    state: State,
    /// What it needs a person for, if anything.
    need: Option<Need>,
    message: String,
    revision: Option<String>,
    plan: Option<Pending>,
    since: Option<jiff::Timestamp>,
    labels: BTreeMap<String, String>,
    depends_on: Vec<String>,
    /// For a pull request's copy.
    pull_request: Option<String>,
}

#[derive(Debug, PartialEq, Serialize)]
struct Pending {
    id: String,
    digest: String,
    changes: Changes,
}

pub fn id(object: &impl ResourceExt) -> String {
    format!("{}/{}", object.namespace().unwrap_or_default(), object.name_any())
}

impl From<Need> for State {
    fn from(need: Need) -> Self {
        match need {
            Need::Approval => Self::Approval,
            Need::Locked => Self::Locked,
            Need::Doubt => Self::Doubt,
            Need::Drift => Self::Drifted,
            _ => Self::Failed,
        }
    }
}

/// The state of an object that needs nobody.
fn unattended(object: &Terraform) -> State {
    let condition = |kind| find(&object.status.as_ref()?.conditions, kind);
    if object.spec.suspend == Some(true) && condition("Reconciling").is_none() {
        return State::Suspended;
    }
    let Some(ready) = condition("Ready") else { return State::Waiting };
    match (ready.status.as_str(), ready.reason.parse().ok()) {
        ("True", _) => State::Ready,
        (_, Some(Reason::PlannedWithChanges)) if object.spec.plan_only == Some(true) => {
            State::Planned
        }
        (
            _,
            Some(
                Reason::PlannedWithChanges
                | Reason::DependencyNotReady
                | Reason::OutsideWindow
                | Reason::PredecessorRunning,
            ),
        ) => State::Waiting,
        (_, Some(Reason::DriftDetected)) => State::Drifted,
        ("False", _) => State::Failed,
        _ => State::Running,
    }
}

impl Summary {
    pub fn of(object: &Terraform) -> Self {
        let status = object.status.as_ref();
        let (ready, attention) =
            (status.and_then(|it| find(&it.conditions, "Ready")), attention(object));
        let need = attention.as_ref().map(|it| it.need);
        let message = (attention.map(|it| it.why))
            .or_else(|| root_blocker(object).map(|root| format!("It waits, because {root}")))
            .or_else(|| ready.map(|it| it.message.clone()));
        let plan = status.and_then(|it| it.plan.saved.clone());
        let dependencies = nigari_kube_ext::key::dependencies_of(object).into_iter();
        let last_run = status.and_then(|it| it.last_run.as_ref()).map(|it| it.finished_at.0);
        let is_copy = object.spec.pull_request_commit().is_some();
        Self {
            id: id(object),
            state: need.map_or_else(|| unattended(object), State::from),
            need,
            message: shorten(
                message.as_deref().unwrap_or("No manager has looked at it yet"),
                MAX_MESSAGE_BYTES,
            ),
            revision: status.and_then(|it| it.last_attempted_revision.clone()),
            plan: plan.map(|it| Pending { id: it.id, digest: it.digest, changes: it.changes }),
            since: last_run.max(ready.map(|it| it.last_transition_time.0)),
            labels: object.labels().clone(),
            depends_on: dependencies
                .map(|(namespace, name)| format!("{namespace}/{name}"))
                .collect(),
            pull_request: is_copy
                .then(|| object.labels().get(PULL_REQUEST).cloned().unwrap_or_default()),
        }
    }

    pub fn of_unreadable(id: String) -> Self {
        let message = "This release cannot read it. `nigari doctor` checks the CRDs".to_owned();
        Self { id, need: Some(Need::Failed), message, ..Self::default() }
    }
}
