//! What the CLI and the console both do: connect, approve plans, promote sets, and open shells.

pub mod access;
pub mod approvals;
pub mod break_glass;
mod connection;
pub mod inbox;
pub mod live;
mod pod;
pub mod runs;
pub mod session;
pub mod sets;
pub mod state;
pub mod terminals;
pub use connection::{Connected, Connection, duration};
