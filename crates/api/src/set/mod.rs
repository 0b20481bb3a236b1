//! The kinds `TerraformSet` and `Promotion`, and what a set writes on its members.

mod membership;
mod promotion;
mod spec;
mod status;

pub use membership::*;
pub use promotion::*;
pub use spec::*;
pub use status::*;
