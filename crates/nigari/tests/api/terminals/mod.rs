//! Terminals, with real API servers that call the real webhooks.

mod admission;
mod dashboard;
pub mod garden;
mod gardener;
mod lifecycle;
mod policy;
mod remote;
mod stragglers;
mod switch;
