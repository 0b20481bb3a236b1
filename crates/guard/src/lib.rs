//! Judging a plan by its guards, and finding when their windows are open.
//!
//! CEL has no budget of its own, and tenants write rules. So the manager evaluates them only in a
//! process with limits, which `judge` starts and `rules` is the inside of.

mod actions;
mod judge;
mod rules;
mod windows;

pub use judge::{Error, Judge, MAX_PLAN_BYTES, SUBCOMMAND, serve};
use nigari_api::guard::{Effect, Finding, Guard};
use serde::{Deserialize, Serialize};
pub use windows::{Calendar, Closure};

const MAX_NAMED: usize = 10;
const MAX_ADDRESS_BYTES: usize = 300;

/// A guard, and who has set it.
///
/// A stored verdict names its layers by the digest of their JSON. So that JSON has an edition, which
/// rises whenever the same guard comes to judge a plan differently: pending plans are then made again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "edition", rename = "2")]
pub struct Layer {
    /// The `GuardPolicy`, or `None` for an object's own guard.
    pub policy: Option<String>,
    /// The guard.
    pub guard: Guard,
}

impl Layer {
    /// Whether it looks at plans, and not only at the clock.
    pub fn judges_plans(&self) -> bool {
        self.guard.hold_actions.iter().flatten().next().is_some()
            || self.guard.rules.iter().flatten().next().is_some()
    }

    fn finding(&self, rule: &str, effect: Effect, message: &str, addresses: &[&str]) -> Finding {
        // Whole or not at all: a secret in an address is masked later, and only if it is whole.
        let short = addresses.iter().filter(|it| it.len() <= MAX_ADDRESS_BYTES);
        let resources = Vec::from_iter(short.take(MAX_NAMED).map(|it| (*it).to_owned()));
        Finding {
            policy: self.policy.clone(),
            rule: rule.to_owned(),
            effect,
            message: message.to_owned(),
            more: Some((addresses.len() - resources.len()) as i64).filter(|more| *more > 0),
            resources,
        }
    }
}
