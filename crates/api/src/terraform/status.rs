//! `status`. It also stores the controller's own state, such as the claim on a plan.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, MicroTime, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::backend_id::BackendId;
use crate::{
    attention::Blocker,
    guard::Finding,
    review::{Objection, Review, Tally},
    run::{Changes, Creation, RunResult, RunSpec},
};

/// What has been planned and applied, and what happens next.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("default" = { "observedGeneration": -1 }))]
pub struct TerraformStatus {
    /// The generation that the conditions describe.
    pub observed_generation: Option<i64>,
    /// `Ready`, `Reconciling`, `Stalled`, `Plan`, `Apply`, `Output`, `HealthCheck`,
    /// `StateLocked`, `UntrackedResources` and `NotConverging`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The latest value of `reconcile.fluxcd.io/requestedAt` that has been acted on.
    pub last_handled_reconcile_at: Option<String>,
    /// The revision of the latest finished run, or a later one that needed none.
    pub last_attempted_revision: Option<String>,
    /// The revision of the latest plan, even an empty one.
    pub last_planned_revision: Option<String>,
    /// The revision of the latest successful apply.
    pub last_applied_revision: Option<String>,
    /// The latest revision that left nothing to change, while a guard asks who wrote a plan.
    pub settled_revision: Option<String>,
    /// The generation that it was run with.
    pub settled_generation: Option<i64>,

    /// The generation of the latest plan.
    pub last_planned_generation: Option<i64>,
    /// When the latest plan was made. A clean drift check does not count.
    pub last_plan_at: Option<Time>,
    /// When the latest run without an error finished.
    pub last_successful_reconcile_at: Option<Time>,
    /// When drift was last found.
    pub last_drift_detected_at: Option<Time>,
    /// When drift was last repaired.
    pub last_applied_by_drift_detection_at: Option<Time>,
    /// The names of the module's outputs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub available_outputs: Vec<String>,
    /// For a Terragrunt unit: a keyed hash of its outputs, whose change runs its dependants.
    pub outputs_hash: Option<String>,
    /// The pending plan, and the last applied one.
    #[serde(default, skip_serializing_if = "PlanStatus::is_empty")]
    pub plan: PlanStatus,
    /// The state's resources.
    pub inventory: Option<Inventory>,
    /// State locks that stopped a run.
    pub lock: Option<LockStatus>,
    /// Failed runs in a row, on the same inputs.
    pub reconciliation_failures: Option<i64>,

    /// The one run that may be in progress.
    pub active_run: Option<ActiveRun>,
    /// How the latest run ended.
    pub last_run: Option<LastRun>,
    /// The state as a run last saw it.
    pub state: Option<StateIdentity>,
    /// True from the start of an apply until the state has been read again.
    pub state_unverified: Option<bool>,
    /// Since when this object has applied to that state. If several share it, the earliest owns it.
    pub state_held_since: Option<MicroTime>,
    /// The state that a run found to be another object's, until this one has taken it over.
    pub contested_state: Option<StateIdentity>,
    /// Keyed hashes of the state's values that came from Secrets, so that they stay masked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secret_traces: Vec<String>,
    /// The latest run whose apply was cut off, while it may have left untracked resources.
    pub cut_off_run: Option<String>,
    /// What applies that were cut off may have created, and the state does not track.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub in_doubt: Vec<Creation>,
    /// How many more creates are in doubt, which did not fit that list.
    pub more_in_doubt: Option<i64>,
    /// The drift that the latest applies have repaired, with no clean check between them.
    pub recurring_drift: Option<RecurringDrift>,
    /// What is kept so that resources can be destroyed without the source and inputs.
    pub destroy_bundle: Option<DestroyBundle>,
    /// How the latest break-glass session ended.
    pub last_session: Option<LastRun>,
    /// The id of the latest one-off request that was carried out.
    pub last_handled_one_off: Option<String>,
    /// True from when the object is taken over from tofu-controller until its hold is lifted.
    pub adopted: Option<bool>,
    /// True from an upgrade of Nigari until a plan that was made since is applied, or is empty.
    pub upgraded: Option<bool>,
    /// The objects that carry this one's dependency finalizer, each as `NAMESPACE/NAME`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dependencies: Vec<String>,
    /// The object at the root of the dependencies that this one waits for. It is set once one of
    /// them does not move by itself, and stays until the wait is over.
    pub blocked_by: Option<Blocker>,
}

impl TerraformStatus {
    /// Whether the state has all that is in doubt, as tainted, so that nothing needs an import.
    pub fn are_doubts_tainted(&self) -> bool {
        self.more_in_doubt.is_none() && self.in_doubt.iter().all(|it| it.tainted == Some(true))
    }

    /// Whether the state has resources, or may have.
    pub fn may_have_resources(&self) -> bool {
        // tofu-controller records no state, and no apply for one that it adopted or left half done.
        self.state_unverified == Some(true)
            || self
                .state
                .as_ref()
                .map_or(self.last_planned_revision.is_some(), |state| state.resources > 0)
    }
}

/// The pending plan, and the last applied one.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PlanStatus {
    /// The id of the plan that waits for approval.
    pub pending: Option<String>,
    /// The id of the latest plan that was applied successfully.
    pub last_applied: Option<String>,
    /// Whether the latest plan destroys everything.
    pub is_destroy_plan: Option<bool>,
    /// Whether the latest plan repairs drift.
    pub is_drift_detection_plan: Option<bool>,
    /// Where the pending plan is stored, and what it was made from.
    pub saved: Option<SavedPlan>,
    /// Why the pending plan waits for a person under `auto` too, besides its guards.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holds: Vec<PlanHold>,
    /// The addresses that the pending plan creates or replaces, up to 64 KiB.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub creates: Vec<String>,
    /// Those of them that it replaces.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaces: Vec<String>,
    /// Who or what has approved the pending plan, while its apply has not begun.
    pub approved_by: Option<String>,
    /// Why the pending plan's `Approval` does not count, if it has one that does not.
    pub approval_problem: Option<String>,
    /// Who has approved the pending plan and who still may, for each guard with `approval`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub quorum: Vec<Tally>,
    /// Who has rejected the pending plan, and why.
    pub rejection: Option<Objection>,

    /// When a change window opens for the pending plan, if it waits for nothing else.
    pub not_before: Option<Time>,
    /// The latest plan ids without a random suffix. They are not used again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub issued: Vec<String>,
}

impl PlanStatus {
    /// Forgets the pending plan, and returns its id.
    pub fn clear_pending(&mut self) -> Option<String> {
        self.saved = None;
        (self.holds, self.creates, self.replaces) = Default::default();
        self.pending.take()
    }

    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// A reason why a plan needs a person's approval.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PlanHold {
    /// Which kind of reason it is.
    pub reason: HoldReason,
    /// The reason, in words.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "documented variants do not give a plain enum schema")]
pub enum HoldReason {
    ApplyCutOff,
    Recovery,
    Takeover,
    Upgrade,
}

/// A stored plan.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SavedPlan {
    /// The plan's id. The plan is pending only while `pending` holds the same.
    pub id: String,
    /// The keyed fingerprint of its inputs.
    pub fingerprint: String,
    /// The revision that it was made at.
    pub revision: String,
    /// The SHA-256 of the archive of the plan and the files that planning wrote.
    pub digest: String,
    /// The SHA-256 of the stored source. Absent if the source was too large to store.
    pub source_digest: Option<String>,
    /// The engine and version that made it.
    pub engine: String,
    /// The state that it was made from.
    pub state: StateIdentity,
    /// What it would do.
    pub changes: Changes,
    /// A hash of its actions and addresses, so that a drift check can recognise the same plan.
    pub shape: Option<String>,
    /// A hash of the holds and rules that judged it.
    pub guard: Option<String>,
    /// What they found.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
    /// True if it was made for the object's deletion.
    pub for_deletion: Option<bool>,
    /// The SHA-256 of the data in its `PlanView`.
    pub view_digest: Option<String>,
    /// Its steps and authors.
    pub review: Option<Review>,
}

/// What tells one state from another.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StateIdentity {
    /// The backend's type, location and workspace.
    pub backend: BackendId,
    /// The id that OpenTofu gave the state when it created it. Empty if there is no state.
    pub lineage: String,
    /// The number of the state's latest write.
    pub serial: i64,
    /// How many managed resource instances it holds.
    pub resources: i64,
    /// A hash of its location in the backend. Equivalent settings give the same hash.
    pub place: Option<String>,
}

impl StateIdentity {
    /// Whether no apply has written to it. Some backends then make up a lineage at each read.
    pub fn is_unwritten(&self) -> bool {
        self.serial == 0 && self.resources == 0
    }
}

/// The run in progress.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ActiveRun {
    /// The name of its `Run`.
    pub name: String,
    /// What it runs.
    pub spec: RunSpec,
    /// Set once, before the apply may begin.
    pub claim: Option<Claim>,
}

/// One runner process's right to apply one plan.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Claim {
    /// The plan's id.
    pub plan: String,
    /// The instance id of the runner process.
    pub runner: String,
    /// What approved the plan.
    pub approved_by: String,
    /// The user whose `Approval` that was.
    pub approver: Option<String>,
    /// The plan's steps, hash, authors and approvers.
    pub review: Option<Review>,
    /// What the plan does.
    pub changes: Changes,
    /// The addresses that it creates or replaces, up to 64 KiB.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub creates: Vec<String>,
    /// Those of them that it replaces.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaces: Vec<String>,
}

/// How the latest run ended.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LastRun {
    /// The name of its `Run`, which a clean drift check does not leave behind.
    pub name: String,
    /// What it ran.
    pub spec: RunSpec,
    /// Its result.
    pub result: RunResult,
    /// The reason for the `Ready` condition.
    pub reason: String,
    /// The message for the `Ready` condition.
    pub message: String,
    /// The id of the plan that it made or applied.
    pub plan: Option<String>,
    /// What that plan does.
    pub changes: Option<Changes>,
    /// What approved that plan.
    pub approved_by: Option<String>,
    /// The user whose `Approval` that was.
    pub approver: Option<String>,
    /// Its steps, and the plan's hash, authors and approvers.
    pub review: Option<Review>,
    /// True for a failure that only a change can mend.
    pub permanent: Option<bool>,
    /// True if it left outputs in the outputs Secret.
    pub wrote_outputs: Option<bool>,
    /// When it finished.
    pub finished_at: MicroTime,
}

/// The last applied source and inputs.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DestroyBundle {
    /// The revision that they belong to.
    pub revision: String,
    /// Their keyed fingerprint.
    pub fingerprint: String,
    /// The SHA-256 of the stored, salted inputs.
    pub inputs_digest: String,
    /// The SHA-256 of the stored source. Absent if it was too large, so that a destroy must fetch
    /// it.
    pub source_digest: Option<String>,
}

/// The state's resources.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Inventory {
    /// One entry for each resource.
    pub entries: Vec<InventoryEntry>,
}

/// One resource.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct InventoryEntry {
    /// Its name.
    pub n: String,
    /// Its type.
    pub t: String,
    /// Its `arn`, or else its `id`.
    pub id: String,
    /// Its whole address, if that is more than its type and name: with its module, and its index or key.
    pub address: Option<String>,
}

/// State locks that stopped a run.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LockStatus {
    /// The id of the lock seen last.
    pub pending: Option<String>,
    /// The id of the lock seen before that.
    pub last_applied: Option<String>,
    /// True if the lock seen last was left by a runner of this object that is proven dead.
    pub stranded: Option<bool>,
    /// Engines of this object that are proven dead, and that may have died holding the lock.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dead_holders: Vec<DeadHolder>,
}

impl LockStatus {
    /// Whether the lock with this `ID`, `Who` and `Created` is one that a dead engine left.
    pub fn is_stranded(&self, id: &str, who: &str, created: Option<MicroTime>) -> bool {
        let took_it = |dead: &DeadHolder| {
            who.rsplit_once('@').is_some_and(|(_, host)| host == dead.host)
                && dead.period.as_ref().is_none_or(|period| {
                    created.as_ref().is_some_and(|it| (&period.from..=&period.until).contains(&it))
                })
        };
        (self.stranded == Some(true) && self.pending.as_deref() == Some(id))
            || self.dead_holders.iter().any(took_it)
    }

    /// Whether a dead runner of this object may have left the state locked.
    pub fn is_in_doubt(&self) -> bool {
        self.stranded == Some(true) || !self.dead_holders.is_empty()
    }
}

/// Identifies the lock that a dead engine may have left.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeadHolder {
    /// The host that it ran on.
    pub host: String,
    /// When it took the lock. Absent if no other runner has had that host name.
    pub period: Option<Period>,
}

/// Changes that come back after each apply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RecurringDrift {
    /// A hash of their actions and addresses.
    pub shape: String,
    /// How many applies in a row have made them.
    pub applies: i64,
}

/// A stretch of time, by a runner's clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Period {
    /// Its start.
    pub from: MicroTime,
    /// Its end.
    pub until: MicroTime,
}
