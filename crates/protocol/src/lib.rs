//! The protocol between the manager and its runners. `proto/runner.proto` states the contract.

pub mod client;
mod limits;
mod messages;
mod output;
mod paths;
pub mod shell;
mod trace;

pub use generated::*;
pub use limits::*;
pub use messages::acceptance_token;
pub use output::Output;
pub use paths::*;

#[allow(missing_docs, clippy::all, reason = "generated")]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/nigari.runner.v1.rs"));
}
