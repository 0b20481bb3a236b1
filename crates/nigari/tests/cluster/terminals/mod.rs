//! Terminals with real pods: the command line, the shell image, and each way to install.

mod browser;
mod deployments;
mod relay;
pub mod screen;
mod shells;
