//! The cluster tier: the chart and real runner pods on a three-node kind cluster.
//!
//! Tests take turns, because each installs its own values and some change DNS or drain a node.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "fixtures fail the test that uses them"
)]

mod addressing;
mod disruption;
mod isolation;
mod local_cluster;
mod oversight;
mod pods;
mod sets;
mod site;
#[path = "../support/mod.rs"]
mod support;
mod terminals;
mod upgrade;
