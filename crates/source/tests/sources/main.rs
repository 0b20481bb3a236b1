//! Sources against real `git`, real `sshd` and loopback HTTP(S) servers.
#![cfg(test)]

mod artifacts;
mod authors;
mod checkout;
mod git;
mod http;
mod https;
mod lfs;
mod ssh;
mod state;
mod submodules;
mod support;
mod tenants;
