//! Pinned tools and the embedded control plane, for `nigari dev` and for tests.

mod container_engine;
pub mod control_plane;
mod dirs;
mod error;
mod files;
pub mod tools;

pub use container_engine::ContainerEngine;
pub use dirs::{cache_dir, data_dir};
pub use error::Error;
pub use files::log_tail;

/// Receives one line for each step that takes long enough to notice.
pub type Progress<'a> = &'a (dyn Fn(&str) + Sync);
