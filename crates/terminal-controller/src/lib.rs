//! The Terminal controllers and their admission webhooks.
//!
//! The **garden** stores Terminals, the **host** runs a Terminal's pod, and the **target** is the
//! cluster that its shell works on. Any two may be the same.
//!
//! ```text
//! serving --> admission        every replica: the webhooks
//!
//! lifecycle --> children       the leader: one task for each Terminal, which makes its objects
//!     |--> ledger --> sweep    removes what a deleted Terminal has left behind
//!     |--> recording           stores what its shell prints, and serves its watchers
//!     |--> grants <-- requests whether an AccessRequest holds; `requests` reports on each
//!     '--> accounts            removes Project members that no Terminal needs
//! ```

mod access_reviews;
mod accounts;
mod admission;
mod backoff;
mod children;
pub mod config;
mod context;
mod grants;
mod ledger;
mod lifecycle;
mod manager;
mod metrics;
mod recording;
mod requests;
mod serving;
mod stragglers;
mod sweep;

pub use manager::{Manager, Settings};
pub use serving::WebhookAddress;
