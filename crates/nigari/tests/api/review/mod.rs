//! Plans for pull requests.

mod clients;
pub mod gitea;
mod planner;
mod stand_in;
