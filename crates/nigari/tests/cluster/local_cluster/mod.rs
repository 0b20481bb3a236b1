//! `infra/tofu`, the kind provider and `nigari cluster`, with real OpenTofu and real kind.

mod bench;
mod failures;
mod families;
mod five_nodes;
mod forward;
mod lifetime;
mod manual;
mod names;
mod registry;
