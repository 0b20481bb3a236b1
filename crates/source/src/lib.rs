//! Verified source archives and module fingerprints.
//!
//! ```text
//! Origin --(Sources: one fetch per revision)--> Snapshot --(per path)--> Module
//!   |- a Flux artifact, checked against its digest
//!   '- a Git repository, which `checkout` can make from a user's directory
//! ```

pub mod archive;
mod artifact;
mod cache;
pub mod checkout;
mod credentials;
mod error;
mod follow;
mod git;
mod module;
mod origin;
mod scratch;
mod snapshot;
mod tree;

pub use cache::{Availability, Settings, Sources};
pub use credentials::Credentials;
pub use error::Error;
pub use module::{
    Backend, FingerprintKey, Module, References, Scope, Sensitive, TEMPLATE, with_approval,
};
pub use origin::{GitRef, Origin, location_of, redact_url};
pub use snapshot::Snapshot;
