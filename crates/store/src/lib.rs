//! What Nigari keeps in a cluster: plans, their views and approvals, logs and state.

pub mod approvals;
pub mod backups;
pub mod bundle;
pub mod kept;
pub mod logs;
pub mod pinned;
mod slices;
pub mod state_file;
pub mod state_lock;
mod state_outline;
pub mod state_secret;
pub mod usage;
pub mod views;
pub mod vouching;
