//! Shared by all Nigari processes: logs, signals, probes, the leader Lease, files and text.

pub mod digest;
pub mod egress;
pub mod errors;
pub mod files;
pub mod http;
pub mod https;
pub mod lease;
pub mod logs;
pub mod output;
pub mod probes;
pub mod process;
pub mod relay;
pub mod sharding;
pub mod shares;
pub mod shutdown;
pub mod spool;
pub mod text;
