//! The archive: one bucket or directory with states, objects, Runs, logs and events.
//!
//! `layout` names what is in it. No name is written by two clusters or changed in place, except an
//! object's, so it needs no conditional write.

mod bucket;
pub mod flags;
mod keys;
pub mod layout;
pub mod records;

pub use bucket::Archive;
pub use keys::Keys;

/// Why the archive could not be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The bucket has refused, or cannot be reached. Its message includes its causes.
    #[error("failed to {action} the archive: {why}")]
    Bucket {
        /// What was tried.
        action: &'static str,
        /// The client's message.
        why: String,
    },
    /// A record cannot be used.
    #[error("{path} in the archive {why}")]
    Record {
        /// Its name.
        path: String,
        /// What is wrong with it.
        why: &'static str,
    },
}
