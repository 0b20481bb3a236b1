//! What a set records on each of its members.

use kube::{Resource, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Pin;
use crate::{
    Reason, Terraform,
    names::{MEMBERSHIP, is_name},
};

/// The fields of a spec that say where its state is.
pub const STATE_FIELDS: [&str; 4] = ["backendConfig", "backendConfigsFrom", "cloud", "workspace"];

/// A member's place in its set. It is written together with the spec, so the two are of one revision.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Membership {
    /// The version of this format.
    pub version: u32,
    /// The set's namespace.
    pub namespace: String,
    /// The set's name.
    pub set: String,
    /// The stage's name.
    pub stage: String,
    /// The name that the template gives it. After a rename, the object keeps its earlier one.
    pub name: String,
    /// Its row in the grid.
    pub stack: String,
    /// The directories and files that it was generated from.
    pub origins: Vec<String>,
    /// A hash of its values from `list` generators.
    pub variant: String,
    /// The revision that it runs.
    pub pin: Pin,
    /// A hash of its manifest and files, and of those of the members that it depends on.
    pub content: String,
    /// How it came to that revision.
    pub standing: Standing,
    /// The fields that the set has written, as JSON pointers.
    pub fields: Vec<String>,
    /// A hash of their values as they were stored, which shows an edit by hand.
    pub written: String,
    /// The manager's signature, which lets a member in another namespace read the set's source.
    pub signature: String,
}

/// How a member came to its revision.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    /// It has yet to be seen ready with this content.
    #[default]
    Changed,
    /// It was ready with the same content at an earlier revision.
    Unchanged,
    /// The set no longer generates it, so it stays where it was.
    Gone,
}

/// How far a member is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Progress {
    /// It has failed, or has drifted.
    Failed,
    /// It has a pending plan, is suspended or is being deleted.
    Waiting,
    /// It is queued or running.
    Running,
    /// It is ready with the content that the set has given it.
    Ready,
}

impl Membership {
    /// The present version of the format.
    pub const VERSION: u32 = 1;

    /// `None` if `object` has none that this release can read.
    pub fn of(object: &impl Resource) -> Option<Self> {
        let found: Self = serde_json::from_str(object.annotations().get(MEMBERSHIP)?).ok()?;
        (found.version == Self::VERSION && is_name(&found.namespace) && is_name(&found.set))
            .then_some(found)
    }

    /// What [`Self::signature`] is for the object `NAMESPACE/NAME`. Anyone can write an annotation,
    /// so without it a tenant could name another's set.
    pub fn signature_for(&self, object: &str, sign: impl Fn(&[&[u8]]) -> String) -> String {
        let whole = json!(Self { signature: String::new(), ..self.clone() }).to_string();
        sign(&["member", object, &whole].map(str::as_bytes))
    }

    /// Like [`Self::of`], but also `None` unless `object` is in the set's namespace or was signed.
    pub fn verified(object: &impl Resource, sign: impl Fn(&[&[u8]]) -> String) -> Option<Self> {
        let (found, namespace) = (Self::of(object)?, object.namespace()?);
        let signature = || found.signature_for(&format!("{namespace}/{}", object.name_any()), sign);
        (found.namespace == namespace || found.signature == signature()).then_some(found)
    }

    /// How far `object`, whose membership this is, has come.
    pub fn progress(&self, object: &Terraform) -> Progress {
        let status = object.status.as_ref();
        let status = status.filter(|it| it.observed_generation == object.metadata.generation);
        let ready = status.and_then(|it| it.conditions.iter().find(|it| it.type_ == "Ready"));
        let reached = status.and_then(|it| it.last_attempted_revision.as_deref());
        // Status lags behind a new revision, since an annotation does not raise the generation.
        let is_current = self.standing != Standing::Changed
            || reached.is_some_and(|it| self.pin.is_reported_as(it));
        let is_stopped =
            object.spec.suspend == Some(true) || object.metadata.deletion_timestamp.is_some();
        match ready {
            Some(ready) if ready.status == "True" && is_current => Progress::Ready,
            _ if is_stopped => Progress::Waiting,
            Some(ready) if ready.reason == Reason::DependencyNotReady => Progress::Running,
            Some(ready) if ready.status == "False" => Progress::Failed,
            Some(ready) if ready.status == "Unknown" && ready.reason != Reason::Progressing => {
                Progress::Waiting
            }
            _ => Progress::Running,
        }
    }
}
