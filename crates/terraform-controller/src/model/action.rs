//! What a step does to the cluster and to runners, and the results of that.

use kube::api::ObjectMeta;
use nigari_api::{
    Run,
    terraform::{DestroyBundle, SavedPlan, StateIdentity},
};
use nigari_kube_ext::{events::Notice, key::Key, problem::Problem};
use nigari_protocol::Artifact;
use nigari_store::{backups::BackupKind, state_secret::StateSecret};

/// One thing to do, with every choice made. Actions on a run apply to the active run.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Action {
    AddFinalizer,
    /// Also removes any finalizers that dependants have left on the object.
    RemoveFinalizer,
    /// Put this object's finalizer on these dependencies, and take it off any others.
    Link(Vec<Key>),
    Announce(Notice),

    CreateRun,
    FollowRun {
        with_inputs: bool,
    },
    OpenGate {
        runner: String,
    },
    Collect(Vec<Artifact>),
    CancelRun,
    CloseRun(String),
    StoreLog {
        is_apply: bool,
    },
    ForgetRunner,
    /// Have the object's pool start a runner, for a run that is about to come.
    ExpectRun,
    /// Tell the run's task whether the action before this one has copied its latest save.
    NoteCopy,

    /// `plan` is complete except for its digests, which storing it fills in.
    StorePlan {
        plan: Box<SavedPlan>,
        with_source: bool,
    },
    /// Store the run's inputs and source.
    KeepForDestroy,
    /// Delete the bundles that status does not name.
    SweepBundles,
    DeleteBundles,
    DeleteView,
    DeleteApprovals(Box<SavedPlan>),
    /// Write the plan's copies in tofu-controller's format.
    WriteCopies {
        plan: String,
        is_pending: bool,
    },
    DeleteCopies,

    WriteOutputs,
    DeleteOutputs,
    /// Delete the outputs and copies that only an earlier spec asked for.
    DeleteUnwanted,

    BackUpState {
        planned: StateIdentity,
        kind: BackupKind,
    },
    /// Store the state that the apply could not write.
    RescueState,
    /// Make that state the one that is kept outside the namespace.
    KeepRescuedState(StateIdentity),
    /// Bring the state's copies outside the namespace up to date. Unless `is_exact`, it may have
    /// moved on from `known`.
    KeepState {
        known: StateIdentity,
        is_exact: bool,
    },
    /// Tell those copies that their object goes. They expire only if that is `on_purpose`.
    ReleaseCopies {
        on_purpose: bool,
    },
    /// Release the lock if the `Run` with this UID holds it. With `fence`, it can never write again.
    ReleaseLock {
        secret: StateSecret,
        run: String,
        fence: bool,
    },
    /// Delete the state, if its lineage and serial are still these.
    DeleteEmptyState(StateIdentity),
}

/// What it means if an action fails.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum OnFailure {
    /// The step has not happened, and a later pass tries it again.
    Retry,
    /// The step goes on, with a warning.
    Warn,
    /// The run has failed, and the remaining actions are left out.
    FailRun,
}

/// What acting has produced, for status to record.
#[derive(Debug, Default)]
pub(crate) struct Effects {
    /// The object's metadata, if an edit of it has gone through.
    pub metadata: Option<ObjectMeta>,
    /// The `Run`, if this pass has created it.
    pub run: Option<Run>,
    pub saved_plan: Option<SavedPlan>,
    pub destroy_bundle: Option<DestroyBundle>,
    /// Instructions for recovering a state that the apply could not write.
    pub rescue: Option<String>,
    pub wrote_outputs: bool,
    pub changed_outputs: bool,
    /// Something that could not be stored, and that the run does not depend on.
    pub warning: Option<Problem>,
    /// What went wrong while the run's result was being stored. It becomes the run's failure.
    pub run_failure: Option<Problem>,
}
