//! Durations as specs, flags and configuration files write them.

use std::time::Duration;

/// Parses Go's syntax, such as `1h30m`. `None` for anything else, and for a negative one.
pub fn go_duration(text: &str) -> Option<Duration> {
    let parsed = text.parse::<kube::core::Duration>().ok();
    parsed.filter(|parsed| !text.is_empty() && !parsed.is_negative()).map(Duration::from)
}
