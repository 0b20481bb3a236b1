//! The `TerraformSet` controller.
//!
//! ```text
//! watches --> inbox --> task: revisions --> decide --> status --> act
//! ```
//!
//! A stage's revision is stored in the set's status before any member gets it. A member gets it in
//! an annotation, in one write with its spec. So a manager may stop between any two writes.

mod act;
mod decide;
mod host;
mod inbox;
mod metrics;
mod model;
mod revisions;
mod task;
mod upkeep;
mod watches;

pub use host::{Host, Settings};
pub use metrics::Metrics;
pub use watches::run;
