//! Finding where secrets have gone in a plan, and showing the plan without them.

pub(crate) mod diff;
pub(crate) mod disclosure;
pub(crate) mod flow;
pub(crate) mod plan_text;
