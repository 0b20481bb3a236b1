//! Nigari's kinds as Rust types, and the CRDs generated from them. No I/O happens here.
//!
//! Doc comments on fields become the descriptions that `kubectl explain` prints.

pub mod access;
pub mod approval;
pub mod attention;
pub mod crds;
mod duration;
pub mod guard;
pub mod names;
pub mod notifier;

mod reason;
pub mod recording;
pub mod review;

pub mod run;
pub mod set;
pub mod steps;

pub mod shell_watch;
pub mod terminal;
pub mod terraform;
pub mod view;
pub mod vouching;

pub use access::AccessRequest;
pub use approval::Approval;
pub use duration::go_duration;
pub use guard::GuardPolicy;
pub use notifier::Notifier;

pub use reason::Reason;
pub use run::Run;
pub use set::{Promotion, TerraformSet};
pub use terraform::Terraform;
pub use view::PlanView;
