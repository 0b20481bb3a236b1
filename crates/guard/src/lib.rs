//! Evaluates guards against a plan, and works out when their change windows are open.
//!
//! Tenants write rules, and CEL has no resource limits of its own. So `judge` starts a child
//! process with limits, and `rules` runs inside it.

mod actions;
mod judge;
mod plan;
mod quorum;
mod rules;
mod windows;

pub use judge::{Error, Judge, MAX_PLAN_BYTES, SUBCOMMAND, serve};
use nigari_api::{
    guard::{Effect, Finding, Guard},
    steps::Step,
};
pub use quorum::Vote;
use serde::{Deserialize, Serialize};
pub use windows::{Calendar, Closure};

const MAX_NAMED: usize = 10;
const MAX_ADDRESS_BYTES: usize = 300;

/// A guard, and where it is defined.
///
/// A stored verdict identifies its layers by the digest of their JSON. Raise `edition` whenever the
/// same guard would judge a plan differently, so that pending plans are made again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "edition", rename = "2")]
pub struct Layer {
    /// The `GuardPolicy`, or `None` for an object's own guard.
    pub policy: Option<String>,
    /// The guard.
    pub guard: Guard,
    /// The steps that stand beside it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Step>,
    /// While a plan is judged: what those steps have written, by their names.
    #[serde(default, skip_serializing_if = "serde_json::Map::is_empty")]
    pub results: serde_json::Map<String, serde_json::Value>,
}

impl Layer {
    /// Whether it has more than windows.
    pub fn judges_plans(&self) -> bool {
        !self.steps.is_empty()
            || self.guard.approval.is_some()
            || self.guard.hold_unreviewed == Some(true)
            || self.guard.hold_actions.iter().flatten().next().is_some()
            || self.guard.rules.iter().flatten().next().is_some()
    }

    fn finding(&self, rule: &str, effect: Effect, message: &str, addresses: &[&str]) -> Finding {
        // Omit long addresses, never truncate them: a truncated secret would escape masking.
        let short = addresses.iter().filter(|it| it.len() <= MAX_ADDRESS_BYTES);
        let resources = Vec::from_iter(short.take(MAX_NAMED).map(|it| (*it).to_owned()));
        Finding {
            by: None,
            policy: self.policy.clone(),
            rule: rule.to_owned(),
            effect,
            message: message.to_owned(),
            more: Some((addresses.len() - resources.len()) as i64).filter(|more| *more > 0),
            resources,
        }
    }
}
