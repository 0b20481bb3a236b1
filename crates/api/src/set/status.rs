//! A set's `status`, which also stores each stage's revision.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::names::revision_hash;

/// Where each stage is, and what holds it.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("default" = { "observedGeneration": -1 }))]
pub struct TerraformSetStatus {
    /// The generation that the conditions describe.
    pub observed_generation: Option<i64>,
    /// `Ready`, `Reconciling` and `Stalled`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The source's latest revision.
    pub latest: Option<Pin>,
    /// Each stage, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<StageStatus>,
    /// How many members the stages have at their revisions.
    pub members: Option<i64>,
    /// The other namespaces that have members.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    /// The first 50 members that cannot be generated or written, each with its directory.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<String>,
    /// The first 50 members that are no longer generated, and wait for a person.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gone: Vec<String>,
    /// The first 50 new members that are not created meanwhile, since each may be one of those.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held: Vec<String>,
    /// The name of the object that stands for each renamed member, by the member's `NAMESPACE/NAME`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub renamed: BTreeMap<String, String>,
}

/// One revision of the source, which the set can supply after the source has moved on.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pin {
    /// The revision.
    pub revision: String,
    /// Counts the revisions in the order in which the set has seen them.
    pub sequence: i64,
    /// Tells its files from others that the source has served under the same revision.
    pub id: String,
    /// The SHA-256 of the stored copy. Without one, the commit is fetched again when it is needed.
    pub kept: Option<String>,
}

/// One stage.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StageStatus {
    /// Its name.
    pub name: String,
    /// The revision that its members run. Absent until one has reached it.
    pub pin: Option<Pin>,
    /// A later revision that has passed the earlier stages, and can be promoted.
    pub offered: Option<Pin>,
    /// A later revision that the earlier stages have yet to prove.
    pub candidate: Option<Pin>,
    /// Since when the members that prove it have been ready.
    pub soaking_since: Option<Time>,
    /// True if a commit has replaced a candidate before it was proven. The next one is not replaced.
    pub overtaken: Option<bool>,
    /// True after going back, or after starting at an earlier revision that its members had, until a
    /// person promotes.
    pub paused: Option<bool>,
    /// How many members it has.
    pub members: i64,
    /// How many of them are ready at its revision.
    pub ready: i64,
    /// What it is doing, or waits for.
    pub reason: String,
    /// The same, in words.
    pub message: String,
    /// Its latest ten moves that changed a member or that a person made, newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Move>,
}

/// A stage's move from one revision to another.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Move {
    /// The revision before.
    pub from: Option<Pin>,
    /// The revision after.
    pub to: Pin,
    /// When it moved.
    pub at: Time,
    /// The user who promoted it, if a person did.
    pub promoter: Option<String>,
    /// Their reason.
    pub reason: Option<String>,
    /// True if the earlier stages had not proven the revision.
    pub skipped: Option<bool>,
    /// The UID of the `Promotion`.
    pub promotion: Option<String>,
}

impl Pin {
    /// Whether a member's status reports this revision. A commit that was fetched again by its hash
    /// lacks the branch's name.
    pub fn is_reported_as(&self, revision: &str) -> bool {
        self.revision.strip_suffix(revision).is_some_and(|it| it.is_empty() || it.ends_with('@'))
    }

    /// The start of its hash.
    pub fn short(&self) -> &str {
        let hash = revision_hash(&self.revision);
        &hash[..hash.floor_char_boundary(10)]
    }
}

impl StageStatus {
    /// The revisions that it has been at, newest first.
    pub fn earlier_pins(&self) -> impl Iterator<Item = &Pin> {
        self.history.iter().flat_map(|it| [Some(&it.to), it.from.as_ref()]).flatten()
    }

    /// The revision from before the latest change that its members have.
    pub fn previous(&self) -> Option<&Pin> {
        let present = self.pin.as_ref()?.sequence;
        let mut reached = self.history.iter().filter(|it| it.to.sequence <= present);
        reached.find_map(|it| it.from.as_ref().filter(|from| from.sequence < it.to.sequence))
    }
}

impl TerraformSetStatus {
    /// Every revision that it names.
    pub fn pins(&self) -> impl Iterator<Item = &Pin> {
        let present = self.stages.iter().flat_map(|it| [&it.pin, &it.offered, &it.candidate]);
        let earlier = self.stages.iter().flat_map(StageStatus::earlier_pins);
        self.latest.iter().chain(present.flatten()).chain(earlier)
    }
}
