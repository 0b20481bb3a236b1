//! Recording the state that a run has seen, and whose it is.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use nigari_api::{names::SHARE_STATE, terraform::StateIdentity};
use nigari_runner::protocol;

use super::facts::Book;
use crate::{
    context::Key,
    decide::was_upgraded,
    observe::{held_since, is_same_state, may_apply},
    problem::{Problem, reason},
};

pub(crate) fn state_identity(state: &protocol::StateIdentity) -> StateIdentity {
    let protocol::StateIdentity { backend, lineage, serial, resources, place } = state.clone();
    StateIdentity {
        backend,
        lineage,
        serial,
        resources,
        place: Some(place).filter(|it| !it.is_empty()),
    }
}

impl Book<'_> {
    pub(super) fn saw_state(&mut self, state: Option<&protocol::StateIdentity>) {
        let Some(state) = state.map(state_identity) else { return };
        let (object, status) = (&self.seen.object, &mut self.report.status);
        let now = Timestamp::from_microsecond(self.now.as_microsecond()).unwrap_or(self.now);
        let since = held_since(object, status, &state).unwrap_or(now);
        status.state_held_since = may_apply(&object.spec).then_some(MicroTime(since));
        status.upgraded = was_upgraded(status).then_some(true);
        status.contested_state.take_if(|contested| !is_same_state(contested, &state));
        (status.state, status.state_unverified) = (Some(state), None);
    }

    /// Returns the run's failure.
    pub(super) fn note_contest(&mut self, holder: &Key, state: &StateIdentity) -> Problem {
        let (object, status) = (&self.seen.object, &mut self.report.status);
        // Its resources are not this object's to guard or to destroy.
        if held_since(object, status, state).is_some() {
            (status.state, status.state_held_since, status.last_planned_revision) =
                (None, None, None);
            (status.last_applied_revision, status.state_unverified) = (None, None);
        }
        status.contested_state = Some(state.clone());
        let (name, namespace) = (object.name_any(), object.namespace().unwrap_or_default());
        let message = format!(
            "The state in {} belongs to {holder}, and each would destroy the other's resources. Give this \
             object another backendConfig or workspace. To take the state over, delete {holder} without \
             destroying. If they are meant to share it, run `kubectl annotate -n {namespace} terraform {name} \
             {SHARE_STATE}={holder}`",
            state.backend
        );
        Problem::permanent(reason::STATE_IN_USE, message)
    }
}
