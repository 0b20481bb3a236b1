//! The OpenTofu provider for kind, and the `nigari cluster` commands for `infra/tofu`.
//!
//! ```text
//! tofu --> plugin --> resources --> nodes --> kind, docker or podman
//!  ^                                  ^
//!  '------------ commands ------------'     which only ever read
//! ```

mod commands;
mod data;
mod nodes;
mod plugin;
mod process;
mod resources;

pub use commands::{Args, run};
pub use plugin::serve;
