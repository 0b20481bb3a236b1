//! Plans for pull requests.

mod clients;
mod gitea;
mod planner;
mod stand_in;
