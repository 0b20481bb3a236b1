//! The `Terraform` controller.
//!
//! ```text
//! watches --> observe --> decide --> act --> report --> one status write
//!                ^                    |
//!                '----- attend <------'   one background task per run, which talks to its runner
//! ```
//!
//! A pass takes one step. Whatever must hold before a step is safe, such as the claim on a plan, is
//! written to status by an earlier pass and read back by this one. So a manager may stop between
//! any two steps, and the next one carries on.

mod act;
mod approvals;
mod attend;
mod backups;
mod bundle;
mod context;
mod controller;
mod decide;
mod downloads;
mod guards;
mod handle;
mod logs;
mod metrics;
mod notify;
mod observe;
mod problem;
mod reconcile;
mod report;
mod runners;
mod schema;
mod settings;
mod slices;
mod state_secret;
mod sweep;
mod trust;
mod views;
mod wake;
mod watches;

pub use approvals::{Route, approve, is_withdrawable, on_resuming, withdraw};
pub use attend::http_client;
pub use backups::{Backup, BackupKind, Backups};
pub use bundle::{readable_plan, sha256};
pub use controller::Controller;
pub use handle::Handle;
pub use logs::run_log;
pub use observe::{check_spec, dependencies_of, flux_resource, is_address};
pub use problem::Problem;
pub use runners::TLS_ROOT;
pub use settings::{
    AdoptionHold, Behaviour, DownloadSettings, PodSettings, ProcessSettings, RunnerMode, Settings,
};
pub use state_secret::{StateHeader, StateSecret, StoredState, unpack_state};
pub use views::plan_view;

/// The name on Events and on the fields that this controller writes, as tofu-controller had it.
const COMPONENT: &str = "tf-controller";
