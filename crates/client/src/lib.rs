//! What the CLI and the console both do: connect, approve plans, and open shells.

pub mod approvals;
mod connection;
pub mod glass;
mod pod;
pub mod session;
pub mod terminals;
pub use connection::{Connected, Connection, duration};
