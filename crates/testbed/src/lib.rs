//! A real three-node kind cluster for the cluster test tier, made without an image registry.
//!
//! ```text
//! debian ──> engine ──> node_image ──> cluster <── images
//! packages   Docker     cached         kind        the Dockerfile, with a static nigari
//! ```
//!
//! `cargo xtask` drives it through [`run`] and [`up`]. The tests read [`TestEnv`].

mod cache;
mod cluster;
mod debian;
mod engine;
mod env;
pub mod images;
mod node_image;
pub mod npm;
pub mod process;
mod testbed;

pub use env::TestEnv;
pub use testbed::{obstacle, run, up};

/// Names the cluster, its network, its cgroup and the label on its images.
pub const NAME: &str = "nigari-testbed";
/// Every image of the testbed is named under this reserved domain, so none can be pulled by
/// mistake and none replaces one of the user's.
const REPOSITORY: &str = "nigari.test";

/// Reports a step that takes long enough to notice.
pub fn progress(step: &str) {
    eprintln!("==> {step}");
}

/// The node image, which the testbed's engine has.
pub const NODE_IMAGE: &str = node_image::NODE;
