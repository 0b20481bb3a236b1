//! The runner protocol, the server that drives OpenTofu, and its client.
//!
//! `proto/runner.proto` states the contract. [`server`] keeps a run's events and answers calls,
//! `work` carries the run out, and [`client`] is the manager's side.

pub mod client;
pub mod server;
mod trace;
mod work;

pub use work::{
    MASK, READABLE_PLAN, Redactor, Secrecy, acceptance_token, address, describe_backend,
    kept_directory, kubernetes_backend, leaves, marked_values, marked_variables, private_dir,
    private_temp_dir,
};

/// The messages of `proto/runner.proto`.
#[allow(missing_docs, clippy::all, reason = "generated")]
pub mod protocol {
    include!(concat!(env!("OUT_DIR"), "/nigari.runner.v1.rs"));
}

/// Raised when a manager could no longer drive the runners of an earlier release.
pub const PROTOCOL_VERSION: u32 = 1;
/// The largest plan archive, compressed.
pub const MAX_PLAN_BYTES: u64 = 128 << 20;
/// What a plan archive may unpack to. Each call of a remote module has a copy of its repository.
pub const PLAN_LIMITS: nigari_source::archive::Limits =
    nigari_source::archive::Limits { max_unpacked_bytes: 16 << 30, max_entries: 2_000_000 };
/// The largest plan as JSON or text.
pub const MAX_PLAN_TEXT_BYTES: u64 = 64 << 20;
/// The largest state.
pub const MAX_STATE_BYTES: u64 = 256 << 20;
/// The largest state that can be rescued from a runner, compressed.
pub const MAX_RESCUE_BYTES: u64 = 48 << 20;
/// The largest provider or engine, packed or unpacked.
pub const MAX_DOWNLOAD_BYTES: u64 = 1 << 30;
/// The path under which a runner asks for its engine.
pub const ENGINE_PATH: &str = "engine";
/// The largest JSON document of variables.
pub const MAX_VARIABLES_BYTES: u64 = 16 << 20;
/// The largest JSON document of outputs.
pub const MAX_OUTPUTS_BYTES: u64 = 16 << 20;

/// Files travel in pieces of this size, well under any message limit.
const CHUNK_BYTES: usize = 256 << 10;

/// An error and its causes on one line.
pub fn error_chain(error: &(dyn std::error::Error + 'static)) -> String {
    let mut parts: Vec<String> = Vec::new();
    for cause in std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string)
    {
        // Some libraries print their cause themselves.
        if !parts.last().is_some_and(|outer| outer.contains(&cause)) {
            parts.push(cause);
        }
    }
    parts.join(": ")
}

/// `bytes` random bytes, in hex.
pub fn random_hex(bytes: usize) -> std::io::Result<String> {
    use ring::rand::SecureRandom;
    let mut random = vec![0; bytes];
    ring::rand::SystemRandom::new()
        .fill(&mut random)
        .map_err(|_| std::io::Error::other("no source of randomness"))?;
    Ok(hex::encode(random))
}
