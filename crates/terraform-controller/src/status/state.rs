//! Recording the state that a run has seen, and which object owns it.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use nigari_api::{Reason, names::SHARE_STATE, terraform::StateIdentity};
use nigari_kube_ext::{key::Key, problem::Problem};

use super::builder::StatusBuilder;
use crate::model::{held_since, is_same_state, may_apply, was_upgraded};

impl StatusBuilder<'_> {
    pub(super) fn saw_state(&mut self, state: Option<&nigari_protocol::StateIdentity>) {
        let Some(state) = state.map(|state| state.stored()) else { return };
        let (object, status) = (&self.seen.object, &mut self.update.status);
        let now = Timestamp::from_microsecond(self.now.as_microsecond()).unwrap_or(self.now);
        let since = held_since(object, status, &state).unwrap_or(now);
        status.state_held_since = may_apply(&object.spec).then_some(MicroTime(since));
        status.upgraded = was_upgraded(status).then_some(true);
        status.contested_state.take_if(|contested| !is_same_state(contested, &state));
        (status.state, status.state_unverified) = (Some(state), None);
    }

    /// Records that `holder` owns the state, and returns the run's failure.
    pub(super) fn note_contest(&mut self, holder: &Key, state: &StateIdentity) -> Problem {
        let (object, status) = (&self.seen.object, &mut self.update.status);
        // Forget the state, so that this object never destroys the holder's resources.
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
        Problem::permanent(Reason::StateInUse, message)
    }
}
