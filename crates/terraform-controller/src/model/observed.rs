//! What a pass has read.

use jiff::Timestamp;
use kube::ResourceExt;
use nigari_api::{
    Run, Terraform,
    attention::{self, Blocker},
    names::{CANCEL, CANCELLED_BY},
    run::OneOff,
    terraform::TerraformStatus,
};
use nigari_base::text::shorten;
use nigari_kube_ext::{key::Key, problem::Problem};
use nigari_store::approvals::Given;

use super::{policy::Policy, progress::Progress};

/// One object and everything else that a decision about it needs, at one moment.
#[derive(Clone, Debug)]
pub(crate) struct Observed {
    pub object: Terraform,
    pub status: TerraformStatus,
    pub policy: Result<Policy, Problem>,
    pub inputs: Result<InputSummary, Unavailable>,
    /// Whether the outputs Secret that the last run wrote has gone.
    pub outputs_missing: bool,
    /// The `Run` that status names as active, if it has been created.
    pub run: Option<Run>,
    /// What that run has done, if this manager has a task for it.
    pub progress: Option<Progress>,
    /// A run that is unfinished or still has a task, and that status no longer names.
    pub stray_run: Option<String>,
    pub links: Links,
    /// The Approvals of the pending plan.
    pub approvals: Given,
    /// What keeps a run from starting: a dependency, or tofu-controller's runner.
    pub hold: Option<Problem>,
    /// The other object that owns the state which the active run uses, or the last run was refused.
    pub holder: Option<Key>,
    /// For a deleted object: whether its state may have resources that status knows nothing of.
    pub has_unread_state: bool,
    /// The source's latest revision, if `inputs` are of an earlier one.
    pub deferred: Option<String>,
    /// When the heartbeat of the active break-glass session last changed.
    pub heartbeat_at: Option<Timestamp>,
    pub draining: bool,
    /// Known only for a deleted object.
    pub namespace_terminating: bool,
    /// Random digits for a new name, so that deciding needs no randomness of its own.
    pub nonce: String,
}

/// What a run that started now would be given.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct InputSummary {
    pub revision: String,
    pub fingerprint: String,
    pub one_off: Option<OneOff>,
    /// Whether the fingerprint covers every input, so that a new revision by itself needs no run.
    pub is_conclusive: bool,
    pub needs_clone: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Unavailable {
    /// The source is being fetched. Only Flux gives the revision beforehand.
    Fetching {
        revision: Option<String>,
    },
    Unusable(Problem),
    /// The object is suspended, or is being deleted without a destroy.
    NotNeeded,
}

impl From<Problem> for Unavailable {
    fn from(problem: Problem) -> Self {
        Self::Unusable(problem)
    }
}

const MAX_USER_BYTES: usize = 256;

impl Observed {
    pub fn is_deleted(&self) -> bool {
        self.object.metadata.deletion_timestamp.is_some()
    }

    pub fn annotation(&self, name: &str) -> Option<&String> {
        self.object.annotations().get(name)
    }

    /// Whether someone has asked for this run to stop.
    pub fn is_cancelled(&self, run: &str) -> bool {
        self.annotation(CANCEL).is_some_and(|name| name == run)
    }

    /// Who has asked for this run to stop, as their client reported it.
    pub fn canceller(&self, run: &str) -> String {
        let named = self.annotation(CANCELLED_BY).and_then(|it| it.split_once('='));
        let user = named.filter(|(of, user)| *of == run && !user.is_empty());
        // It goes into a message that ends with a command to paste, which it must not imitate.
        let user = user.filter(|(_, user)| !user.contains(|it: char| it == '`' || it.is_control()));
        user.map_or("an unnamed user".to_owned(), |(_, user)| shorten(user, MAX_USER_BYTES))
    }

    /// `nigari VERB NAME FLAGS` for this object, ready to paste.
    pub fn command(&self, verb: &str, flags: &[&str]) -> String {
        let Key { namespace, name } = Key::of(&self.object);
        attention::command(&[&[verb, &name], flags].concat(), &namespace)
    }

    pub fn is_suspended(&self) -> bool {
        self.object.spec.suspend == Some(true)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Links {
    /// The dependencies that should carry this object's finalizer, if that is not yet so recorded.
    pub change_to: Option<Vec<Key>>,
    /// The dependants that must be deleted or destroyed before this object is.
    pub dependants: Vec<Key>,
    /// The root of the dependencies that it waits for.
    pub blocker: Option<Blocker>,
    /// Whether a dependency is applying, so that its outputs are about to change.
    pub is_upstream_applying: bool,
    /// Whether a dependency has a run that is no periodic check.
    pub is_upstream_running: bool,
}
