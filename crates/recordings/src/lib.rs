//! The record of a shell, for Terminals and break-glass sessions alike.
//!
//! ```text
//! a manager:  store --> recorder --> signing      begins, appends, seals, archives and expires
//!             watchers                            serves the ShellWatches of one live shell
//! a reader:   reading --> search, verify, text    needs no signing key
//! ```
//!
//! Each part is signed, and names the digest of the one before. The `Recording` is signed too. It
//! says how many parts there are, and which recording came before it. The `RecordingKey` names the
//! newest. So a change, a cut and a deletion each break a signed statement.

pub mod archived;
pub mod reading;
mod recorder;
pub mod search;
mod signing;
mod store;
pub mod text;
pub mod verify;
mod watchers;

pub use recorder::{Cursor, Recorder};
pub use signing::Signer;
pub use store::{RecordingStore, Settings, Subject, is_archived};
pub use watchers::Watchers;
