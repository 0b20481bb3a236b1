//! The API tier: the real binary, on the embedded control plane, with real OpenTofu.
//!
//! Tests share one control plane. Each has a namespace and a manager process of its own, and judges
//! by what its module did: every apply and destroy adds a line to a ledger file.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "fixtures fail the test that uses them"
)]

mod applying;
mod approval;
mod approver;
mod as_bare;
mod backups;
mod bad_input;
mod chaos;
mod checks;
mod commands;
mod console;
mod cut_off;
mod daily;
mod deletion;
mod dependencies;
mod dev;
mod downloads;
mod drift;
mod guards;
mod history;
mod initialising;
mod inputs;
mod late_requests;
mod live_changes;
mod locks;
mod manager;
mod manual;
mod masking;
mod options;
mod oracle;
mod ordinary;
mod oversight;
mod ownership;
mod pods;
mod pools;
mod protocol;
mod proxies;
mod released;
mod repositories;
mod restarts;
mod review;
mod secrecy;
mod sets;
mod shards;
mod shells;
mod single_sign_on;
mod skipping;
mod sources;
mod state;
mod state_store;
#[path = "../support/mod.rs"]
mod support;
mod switching;
mod tenancy;
mod terminals;
mod terragrunt;
mod two_managers;
mod warmth;
mod world;
