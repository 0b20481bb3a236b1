//! Terminals with real pods: the command line, the shell image, and each way to install.

mod access;
mod browser;
mod deployments;
mod relay;

pub mod shells;
