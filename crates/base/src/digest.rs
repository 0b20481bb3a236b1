//! Hashes and random names, in hex.

use ring::digest::{SHA256, digest};

/// The SHA-256 of `bytes`, in hex.
pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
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
