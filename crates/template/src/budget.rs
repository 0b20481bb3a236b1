//! Memory and time limits for one rendering. Each has its own thread, so counts are thread-local.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

/// The limit for the output, and for each intermediate text or value.
pub(crate) const MAX_TEXT_BYTES: usize = 4 << 20;
pub(crate) const MAX_ITEMS: usize = 1_000_000;
/// The nesting limit for values, and for a template's blocks and parentheses.
pub(crate) const MAX_DEPTH: usize = 128;
/// The limit for all values that a rendering creates, including those that it drops.
const MAX_MADE_BYTES: usize = 256 << 20;
const TIME_LIMIT: Duration = Duration::from_secs(5);

thread_local! {
    static STARTED: Instant = Instant::now();
    static MADE_BYTES: Cell<usize> = const { Cell::new(0) };
}

pub(crate) fn charge(bytes: usize) {
    MADE_BYTES.set(MADE_BYTES.get().saturating_add(bytes));
}

/// Fails once the memory or the time is used up.
pub(crate) fn check() -> Result<(), String> {
    if MADE_BYTES.get() > MAX_MADE_BYTES {
        return Err(format!("it makes values of over {} MiB in all", MAX_MADE_BYTES >> 20));
    }
    time_left().map(drop)
}

pub(crate) fn time_left() -> Result<Duration, String> {
    let left = TIME_LIMIT.checked_sub(STARTED.with(Instant::elapsed));
    left.ok_or_else(|| format!("it takes over {TIME_LIMIT:?}"))
}

pub(crate) fn check_length(bytes: usize) -> Result<(), String> {
    if bytes > MAX_TEXT_BYTES {
        return Err(format!("it gives a text or a value of over {} MiB", MAX_TEXT_BYTES >> 20));
    }
    Ok(())
}

/// `depth + 1`, or an error past [`MAX_DEPTH`].
pub(crate) fn deeper(depth: usize) -> Result<usize, String> {
    if depth >= MAX_DEPTH {
        return Err(format!("it is nested over {MAX_DEPTH} deep, or contains itself"));
    }
    Ok(depth + 1)
}
