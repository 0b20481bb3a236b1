//! Attaching a person's terminal to a pod, and the terminal commands.

mod connection;
pub mod glass;
mod pod;
pub mod session;
pub mod table;
pub mod terminals;

pub use self::{
    connection::{Connected, Connection, duration},
    terminals::{Args, run},
};
