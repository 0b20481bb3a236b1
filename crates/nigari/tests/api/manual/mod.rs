//! The manual. The commands that need nodes are followed in the cluster tier.

mod commands;
mod local_cluster;
mod pages;
