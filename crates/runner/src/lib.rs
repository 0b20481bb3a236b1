//! The server that carries a run out, in a pod or a process of its own.
//!
//! ```text
//! server --> job --> engine      each uses only what is on its right, and the journal
//!             |----> masking
//!             '----> shells      those of a break-glass session, which write to the transcript
//! ```

mod engine;
mod job;
mod journal;
mod masking;
pub mod server;
mod shells;
mod transcript;
