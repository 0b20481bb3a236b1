//! How long to wait after a failure.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// How long to wait after this many failures in a row.
pub fn backoff(failures: u32) -> Duration {
    let (first, longest) = (Duration::from_millis(125), Duration::from_mins(2));
    let pauses = ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest);
    pauses.with_max_times(12).build().nth(failures as usize).unwrap_or(longest)
}
