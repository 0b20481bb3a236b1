//! Reaching a Terminal's host and target from the garden, the cluster that stores it.

pub mod credentials;
pub mod failure;
pub mod gardener;
pub mod roles;
