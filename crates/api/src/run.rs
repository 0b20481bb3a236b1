//! The `Run` kind: one execution for a `Terraform` object.

use std::{collections::BTreeMap, fmt};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// What a run does and why. It is written before the runner starts, and holds no secret value.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[serde(rename_all = "camelCase")]
#[kube(
    group = "nigari.dev",
    version = "v1alpha1",
    kind = "Run",
    doc = "One execution of OpenTofu for a Terraform object. Only the manager writes it.",
    namespaced,
    status = "RunStatus",
    derive = "PartialEq",
    selectable = ".spec.terraform",
    printcolumn = r#"{"name":"Terraform","type":"string","jsonPath":".spec.terraform"}"#,
    printcolumn = r#"{"name":"Trigger","type":"string","jsonPath":".spec.trigger"}"#,
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Result","type":"string","jsonPath":".status.result"}"#,
    printcolumn = r#"{"name":"Plan","type":"string","jsonPath":".status.plan"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
pub struct RunSpec {
    /// The name of the `Terraform` object.
    pub terraform: String,
    /// Why the run started.
    pub trigger: Trigger,
    /// The source's revision.
    pub revision: String,
    /// The object's generation.
    pub generation: i64,
    /// The keyed fingerprint of the run's inputs.
    pub fingerprint: String,
    /// A hash of the holds and rules that judge its plan.
    pub guard: Option<String>,
    /// Whether the plan destroys everything.
    pub destroy: bool,
    /// The id of the stored plan to apply. Absent for a run that plans.
    pub plan: Option<String>,
    /// The value of `reconcile.fluxcd.io/requestedAt` when the run started.
    pub request: Option<String>,
    /// The value of `nigari.dev/accept-state` when the run started.
    pub accepted_state: Option<String>,
    /// What this run alone replaces or imports.
    pub one_off: Option<OneOff>,
    /// The id of the state lock that it breaks first.
    pub unlock: Option<String>,
    /// The request that a break-glass session answers.
    pub session: Option<String>,
    /// Who asked for the session or the one-off change, as their client reported it.
    pub requested_by: Option<String>,
}

/// Resources to replace or import once, through a plan that is approved like any other.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OneOff {
    /// Tells this request from earlier ones.
    pub id: String,
    /// The object's UID, so that a copy of the object does not repeat the request.
    pub uid: String,
    /// Who asks.
    pub by: Option<String>,
    /// The addresses of resources to replace.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replace: Vec<String>,
    /// The provider's id for each address to import.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub import: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "documented variants do not give a plain enum schema")]
pub enum Trigger {
    Created,
    SourceChanged,
    InputsChanged,
    Requested,
    Replan,
    Retry,
    Interval,
    DriftCheck,
    OutputsMissing,
    Approved,
    Deletion,
    OneOff,
    BreakGlass,
}

impl Trigger {
    /// Whether a timer started the run.
    pub fn is_periodic(self) -> bool {
        matches!(self, Self::DriftCheck | Self::Interval)
    }
}

/// How far a run has come.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunStatus {
    /// The runner that it belongs to.
    pub runner: Option<RunnerRecord>,
    /// The latest phase.
    pub phase: Option<Phase>,
    /// Every phase so far. Each ends where the next starts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub phases: Vec<PhaseStart>,
    /// The id of the plan that it made or applied.
    pub plan: Option<String>,
    /// What that plan does.
    pub changes: Option<Changes>,
    /// What approved the plan.
    pub approved_by: Option<String>,
    /// The user whose `Approval` that was, as the API server authenticated them.
    pub approver: Option<String>,
    /// Its steps, and the plan's hash, authors and approvers.
    pub review: Option<crate::review::Review>,

    /// The end of the log, with secret values masked, until the run has finished.
    pub log_tail: Option<LogTail>,
    /// The latest creates that its apply has begun, until the run has finished.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub journal: Vec<Creation>,
    /// How it ended.
    pub result: Option<RunResult>,
    /// The result, as a condition's reason.
    pub reason: Option<String>,
    /// The result, in words.
    pub message: Option<String>,
    /// When it ended.
    pub finished_at: Option<MicroTime>,
}

/// How far an apply came with creating one resource.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Creation {
    /// The resource's address.
    pub address: String,
    /// Whether the engine was seen to start. A runner that is lost may not have reported that.
    pub started: bool,
    /// Whether it was seen to finish.
    pub finished: bool,
    /// The provider's id for the resource, if that is known.
    pub id: Option<String>,
    /// True if it replaces a resource.
    pub replaces: Option<bool>,
    /// True if the resource that it replaces had been destroyed.
    pub predecessor_destroyed: Option<bool>,
    /// True if the state has it after all, as tainted.
    pub tainted: Option<bool>,
}

impl fmt::Display for Creation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stage = match (self.finished, self.started) {
            _ if self.tainted == Some(true) => "tainted in the state",
            (true, _) => "finished",
            (false, true) => "in flight",
            (false, false) => "not seen to start",
        };
        match &self.id {
            Some(id) => write!(f, "{} ({stage}, id {id})", self.address),
            None => write!(f, "{} ({stage})", self.address),
        }
    }
}

/// The latest lines of a run's log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LogTail {
    /// How many lines came before them.
    pub skipped: i64,
    /// The lines.
    pub text: String,
}

/// A runner pod or process.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunnerRecord {
    /// The pod's name, or the name of the process's directory.
    pub name: String,
    /// The pod's UID. Absent for a process.
    pub pod_uid: Option<String>,
    /// The id that the runner process chose at its start. Set before it is given the run.
    pub instance: Option<String>,
    /// The pod's host name, if no other runner has had it.
    pub host: Option<String>,
}

/// The start of a phase.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PhaseStart {
    /// The phase.
    pub name: Phase,
    /// When it started.
    pub started_at: MicroTime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "documented variants do not give a plain enum schema")]
pub enum Phase {
    Queued,
    Starting,
    Initializing,
    Planning,
    AtGate,
    Applying,
    Session,
    Finished,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "documented variants do not give a plain enum schema")]
pub enum RunResult {
    NoChanges,
    Planned,
    Drifted,
    Applied,
    Failed,
    Cancelled,
    SessionEnded,
}

/// What a plan does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Changes {
    /// Resources to create.
    pub add: i64,
    /// Resources to update in place.
    pub change: i64,
    /// Resources to destroy.
    pub destroy: i64,
    /// Resources to import.
    pub import: i64,
    /// Resources to take out of the state, and leave in existence.
    #[serde(default)]
    pub forget: i64,
    /// Resources whose address changes.
    #[serde(default, rename = "move")]
    pub moved: i64,
    /// Outputs that come, go or change.
    #[serde(default)]
    pub outputs: i64,
}

impl fmt::Display for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.import > 0 {
            write!(f, "{} to import, ", self.import)?;
        }
        write!(f, "{} to add, {} to change, {} to destroy", self.add, self.change, self.destroy)?;
        for (count, verb) in [(self.forget, "forget"), (self.moved, "move")] {
            if count > 0 {
                write!(f, ", {count} to {verb}")?;
            }
        }
        // Changed outputs are mentioned only if no resource changes.
        match self.outputs {
            _ if *self != (Self { outputs: self.outputs, ..Self::default() }) => Ok(()),
            0 => Ok(()),
            1 => write!(f, ", 1 output to change"),
            many => write!(f, ", {many} outputs to change"),
        }
    }
}
