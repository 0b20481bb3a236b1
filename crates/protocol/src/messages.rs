//! Making the protocol's messages, and turning them into what status keeps.

use nigari_api::{
    run,
    terraform::{self, BackendId},
};
use ring::digest::{SHA256, digest};

use crate::{Cause, Creation, Event, Failure, Gate, Job, Stage, StateIdentity, event::Kind};

/// The longest lineage or place of a state, and the longest description of its backend.
const MAX_ID_BYTES: usize = 256;
const MAX_BACKEND_BYTES: usize = 16 << 10;

impl Event {
    /// The part that is too long to store, if any. The manager keeps these outside the namespace.
    pub fn oversized(&self) -> Option<&'static str> {
        let state = match self.kind.as_ref()? {
            Kind::Gate(gate) => gate.state.as_ref()?,
            Kind::Finished(finished) => finished.state.as_ref()?,
            _ => return None,
        };
        let parts = [
            ("a state's lineage", &state.lineage, MAX_ID_BYTES),
            ("a state's place", &state.place, MAX_ID_BYTES),
            ("a backend", &state.backend, MAX_BACKEND_BYTES),
        ];
        parts.into_iter().find(|(_, text, limit)| text.len() > *limit).map(|(name, ..)| name)
    }
}

impl Failure {
    /// `message` must hold no secret value.
    pub fn new(stage: Stage, cause: Cause, message: impl Into<String>) -> Self {
        Self {
            stage: stage.into(),
            cause: cause.into(),
            message: message.into(),
            needs_init: false,
        }
    }

    /// A failure that a retry may fix.
    pub fn retryable(stage: Stage, message: impl Into<String>) -> Self {
        Self::new(stage, Cause::Unspecified, message)
    }

    /// The failure of a run that was cancelled.
    pub fn cancelled(stage: Stage) -> Self {
        Self::new(stage, Cause::Cancelled, "the run was interrupted")
    }
}

impl Job {
    /// Whether the environment variable `name` is `1`, in the job or else in this process.
    pub fn has_switch(&self, name: &str) -> bool {
        self.environment.get(name).cloned().or(std::env::var(name).ok()).is_some_and(|it| it == "1")
    }
}

impl Gate {
    /// The plan's changes, counted.
    pub fn counts(&self) -> run::Changes {
        let counts = self.changes.clone().unwrap_or_default();
        run::Changes {
            add: counts.add,
            change: counts.change,
            destroy: counts.destroy,
            import: counts.import,
            forget: counts.forget,
            moved: counts.moved,
            outputs: counts.outputs,
        }
    }

    /// A hash of the plan's actions and addresses.
    pub fn shape(&self) -> Option<String> {
        self.changes.as_ref().map(|changes| hex::encode(&changes.shape))
    }
}

impl StateIdentity {
    /// As status keeps it.
    pub fn stored(&self) -> terraform::StateIdentity {
        let Self { backend, lineage, serial, resources, place } = self.clone();
        let place = Some(place).filter(|it| !it.is_empty());
        terraform::StateIdentity { backend: BackendId(backend), lineage, serial, resources, place }
    }
}

impl From<&terraform::StateIdentity> for StateIdentity {
    fn from(stored: &terraform::StateIdentity) -> Self {
        let terraform::StateIdentity { backend, lineage, serial, resources, place } =
            stored.clone();
        Self { backend: backend.0, lineage, serial, resources, place: place.unwrap_or_default() }
    }
}

impl Creation {
    /// As status keeps it.
    pub fn stored(&self) -> run::Creation {
        run::Creation {
            address: self.address.clone(),
            started: true,
            finished: self.finished,
            id: Some(self.id.clone()).filter(|id| !id.is_empty()),
            replaces: self.replaces.then_some(true),
            predecessor_destroyed: self.predecessor_destroyed.then_some(true),
            tainted: self.tainted.then_some(true),
        }
    }
}

/// The token for `nigari.dev/accept-state`. It hashes both states, so that an old annotation
/// accepts no later change.
pub fn acceptance_token(known: &StateIdentity, found: &StateIdentity) -> String {
    let change = format!(
        "{} {} {} {} {}",
        known.lineage, known.serial, found.backend, found.lineage, found.serial
    );
    hex::encode(&digest(&SHA256, change.as_bytes()).as_ref()[..6])
}
