//! What was known of a plan when it was judged, and who has approved it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{guard::origin, steps::StepResult};

/// A plan's authors are stored in status. With more, they count as unknown.
pub const MAX_AUTHORS: usize = 200;
/// How far back a plan's authors are looked for. With more commits, they count as unknown.
pub const MAX_COMMITS: u32 = 4096;

/// What goes with a plan from its making to the record of its apply.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Review {
    /// The UID of the `Run` that made the plan.
    pub planned_by: Option<String>,
    /// The stored plan's SHA-256, which its approvals name.
    pub digest: Option<String>,
    /// A hash of what the plan shows. It is kept while pull requests have plans to compare with.
    pub outline: Option<String>,
    /// The email addresses of those who wrote its commits, if a guard has asked and they are known.
    pub authors: Option<Vec<String>>,
    /// The steps that have run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<StepResult>,
    /// The users whose approvals counted, as the API server authenticated them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub approvers: Vec<String>,
    /// The reasons that they gave.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reasons: Vec<Objection>,
}

/// How far the pending plan is from one guard's `approval`.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tally {
    /// The `GuardPolicy` that asks. Absent for the object's own guard.
    pub policy: Option<String>,
    /// How many people it asks for.
    pub count: i64,
    /// If not empty, each must be in one of these groups.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    /// The authors, who may not approve.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub authors: Vec<String>,
    /// The users whose approvals count.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub approvers: Vec<String>,
    /// The approvals that do not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub uncounted: Vec<Objection>,
}

/// A user, and a reason.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Objection {
    /// The user's name.
    pub user: String,
    /// The reason, in words.
    pub reason: String,
}

impl Review {
    /// Such as `ann (looks right), bob`. `None` if no person has approved.
    pub fn approvers_and_reasons(&self) -> Option<String> {
        let with_reason = |user: &String| match self.reasons.iter().find(|it| it.user == *user) {
            Some(given) => format!("{user} ({})", given.reason),
            None => user.clone(),
        };
        let all = Vec::from_iter(self.approvers.iter().map(with_reason));
        (!all.is_empty()).then(|| all.join(", "))
    }
}

impl Tally {
    /// Whether enough people have approved.
    pub fn is_met(&self) -> bool {
        self.approvers.len() as i64 >= self.count
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (by, have) = (origin(self.policy.as_ref()), self.approvers.len());
        write!(f, "{by} has {have} of {} approvals", self.count)?;
        if have > 0 {
            write!(f, " ({})", self.approvers.join(", "))?;
        }
        if !self.is_met() {
            match self.groups.is_empty() {
                true => write!(f, "; any other approver may give one")?,
                false => write!(f, "; others in {} may give one", self.groups.join(" or "))?,
            }
            if !self.authors.is_empty() {
                write!(f, ", except {}", self.authors.join(", "))?;
            }
        }
        self.uncounted
            .iter()
            .try_for_each(|it| write!(f, "; that of {} does not count: {}", it.user, it.reason))
    }
}

impl crate::Terraform {
    /// The outline of its pending plan.
    pub fn planned_outline(&self) -> Option<&String> {
        self.status.as_ref()?.plan.saved.as_ref()?.review.as_ref()?.outline.as_ref()
    }
}
