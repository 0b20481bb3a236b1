//! The kind provider, and the commands around the module in `infra/tofu`.
//!
//! ```text
//! tofu --> plugin --> resources --> nodes --> kind, docker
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
pub use plugin::{serve as serve_provider, serve};
