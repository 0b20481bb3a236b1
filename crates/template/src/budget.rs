//! What one rendering may use up. Each has a thread of its own, so the count is the thread's.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

/// For the result, and for any one text or value on the way.
pub(crate) const MAX_TEXT_BYTES: usize = 4 << 20;
pub(crate) const MAX_ITEMS: usize = 1_000_000;
/// Of values within values, and of a template's blocks and parentheses.
pub(crate) const MAX_DEPTH: usize = 128;
/// Of all the values that a rendering makes, whether or not it keeps them.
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

/// The depth one level further in.
pub(crate) fn deeper(depth: usize) -> Result<usize, String> {
    if depth >= MAX_DEPTH {
        return Err(format!("it is nested over {MAX_DEPTH} deep, or contains itself"));
    }
    Ok(depth + 1)
}
