//! `status`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// What has been made, and whether the shell is ready.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TerminalStatus {
    /// The pod, in the host namespace, once it exists.
    pub pod_name: Option<String>,
    /// The ServiceAccount in the host namespace that may watch that pod and attach to it.
    pub attach_service_account_name: Option<String>,
    /// The shell's `Recording`, if it is recorded.
    pub recording: Option<String>,
    /// True if the shell ends when its recording fails.
    pub recording_required: Option<bool>,
    /// Who is watching the shell.
    pub watchers: Option<Vec<String>>,
    /// When the access that was granted to it ends.
    pub access_ends_at: Option<Time>,
    /// What the controller did last. `Succeeded` means that the objects exist.
    pub last_operation: Option<LastOperation>,
    /// Why that failed.
    pub last_error: Option<LastError>,
    /// `Ready` says whether the shell can be attached to, and why not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

/// What the controller did last.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LastOperation {
    /// `Reconcile` or `Delete`.
    #[serde(rename = "type")]
    pub type_: String,
    /// `Processing`, `Succeeded` or `Error`.
    pub state: String,
    /// The same in words.
    pub description: String,
    /// When this last changed.
    pub last_update_time: Time,
}

/// A failure.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LastError {
    /// What went wrong.
    pub description: String,
    /// When this last changed.
    pub last_update_time: Option<Time>,
}

/// The reasons of the `Ready` condition. While a container waits, the reason is the kubelet's
/// instead, such as `ImagePullBackOff` or `CrashLoopBackOff`.
pub mod reason {
    /// The shell can be attached to.
    pub const RUNNING: &str = "Running";
    /// The pod exists, and nothing is known to be wrong with it.
    pub const STARTING: &str = "Starting";
    /// The policy wants another person to watch before the shell starts.
    pub const AWAITING_WATCHER: &str = "AwaitingWatcher";
    /// No node can take the pod.
    pub const UNSCHEDULABLE: &str = "Unschedulable";
    /// The shell, or the container that prepares it, has ended. The kubelet starts it again.
    pub const EXITED: &str = "Exited";
    /// The pod has ended for good, or is being deleted.
    pub const POD_ENDED: &str = "PodEnded";
    /// The host cannot be asked about the pod.
    pub const POD_UNKNOWN: &str = "PodUnknown";
    /// A Shoot is hibernated.
    pub const HIBERNATED: &str = "Hibernated";
    /// An object could not be made. `lastError` has the same message, and it is tried again.
    pub const RECONCILE_ERROR: &str = "ReconcileError";
    /// The Terminal is being deleted.
    pub const DELETING: &str = "Deleting";
}
