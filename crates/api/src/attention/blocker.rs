//! The object at the root of a chain of dependencies that does not move.

use std::fmt;

use kube::ResourceExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Need, attention, command};
use crate::Terraform;

/// The object that holds this one up, through any number of dependencies. It may be in another
/// namespace, so none of its messages is copied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Blocker {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Why it does not move.
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "documented variants do not give a plain enum schema")]
pub enum Cause {
    Missing,
    Suspended,
    Failed,
    Cancelled,
    Locked,
    InDoubt,
    Deleting,
    Denied,
    AwaitsApproval,
    AwaitsWindow,
    OnlyPlans,
    Drifted,
    Running,
}

/// What `object` waits for in the end. `None` if it waits for no dependency, or only for runs.
pub fn root_blocker(object: &Terraform) -> Option<&Blocker> {
    object.status.as_ref()?.blocked_by.as_ref().filter(|it| it.cause != Cause::Running)
}

impl Blocker {
    /// The root for an object that waits for `dependency`: that one's own root, or else itself.
    pub fn behind(dependency: &Terraform) -> Option<Self> {
        let (spec, status) = (&dependency.spec, dependency.status.as_ref());
        let plan = status.map(|it| &it.plan).filter(|it| it.saved.is_some());
        let cause = match attention(dependency).map(|it| it.need) {
            _ if dependency.metadata.deletion_timestamp.is_some() => Cause::Deleting,
            _ if spec.suspend == Some(true) => Cause::Suspended,
            _ if let Some(root) = root_blocker(dependency) => return Some(root.clone()),
            Some(Need::Doubt) => Cause::InDoubt,
            Some(Need::Locked) => Cause::Locked,
            Some(Need::Failed | Need::Deletion | Need::Dependency) => Cause::Failed,
            Some(Need::Cancelled) => Cause::Cancelled,
            Some(Need::Denied) => Cause::Denied,
            Some(Need::Approval) => Cause::AwaitsApproval,
            // Drift that keeps coming back leaves an object ready.
            Some(Need::Drift) if status.is_some_and(super::is_drifted) => Cause::Drifted,
            _ if plan?.not_before.is_some() => Cause::AwaitsWindow,
            _ if spec.plan_only == Some(true) => Cause::OnlyPlans,
            _ => return None,
        };
        let namespace = dependency.namespace().unwrap_or_default();
        Some(Self { namespace, name: dependency.name_any(), cause })
    }

    /// The next command, ready to paste.
    pub fn command(&self) -> String {
        let words: &[&str] = match self.cause {
            Cause::Missing => &["get"],
            Cause::Suspended => &["resume", &self.name],
            Cause::AwaitsApproval => &["approve", &self.name],
            _ => &["describe", &self.name],
        };
        command(words, &self.namespace)
    }
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{} {}", self.namespace, self.name, self.cause)
    }
}

/// What follows an object's name in a sentence.
impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Cause::Missing => "does not exist, or cannot be read",
            Cause::Suspended => "is suspended",
            Cause::Failed => "has failed",
            Cause::Cancelled => "was cancelled",
            Cause::Locked => "has a locked state",
            Cause::InDoubt => "has an apply that was cut off",
            Cause::Deleting => "is being deleted",
            Cause::Denied => "has a plan that is denied or rejected",
            Cause::AwaitsApproval => "has a plan that awaits approval",
            Cause::AwaitsWindow => "waits for a change window",
            Cause::OnlyPlans => "has changes, and only plans",
            Cause::Drifted => "has drifted",
            Cause::Running => "is on its way",
        })
    }
}
