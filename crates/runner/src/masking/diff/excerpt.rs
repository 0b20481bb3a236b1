//! Shortening two long values so that what differs between them stays.

use serde::de::IgnoredAny;

/// Values up to this size are shown whole.
const SHORT_BYTES: usize = 1 << 10;
/// How much equal text stays on each side of a difference.
const CONTEXT_BYTES: usize = 100;
const MAX_BYTES: usize = 32 << 10;

/// Whether it is a string that holds JSON, which a reader can compare by structure only if it is whole.
fn is_document(value: &str) -> bool {
    serde_json::from_str::<String>(value).is_ok_and(|text| {
        text.trim_start().starts_with(['{', '['])
            && serde_json::from_str::<IgnoredAny>(&text).is_ok()
    })
}

/// Removes most of the common prefix and suffix. Returns a note if it removed anything.
pub(super) fn around_difference(before: &mut String, after: &mut String) -> Option<String> {
    let longest = before.len().max(after.len());
    if longest <= SHORT_BYTES || (longest <= MAX_BYTES && is_document(before) && is_document(after))
    {
        return None;
    }
    let pairs = || before.bytes().zip(after.bytes());
    let same_start = pairs().take_while(|(one, other)| one == other).count();
    let from_the_end = before.bytes().rev().zip(after.bytes().rev());
    let same_end = from_the_end
        .take(pairs().len() - same_start)
        .take_while(|(one, other)| one == other)
        .count();
    // Both lie within equal text, so they are between characters in `after` too.
    let start = before.floor_char_boundary(same_start.saturating_sub(CONTEXT_BYTES));
    let end = before.len()
        - before.ceil_char_boundary(before.len() - same_end.saturating_sub(CONTEXT_BYTES));
    let gap = |bytes| if bytes > 0 { "…" } else { "" };
    for text in [before, after] {
        *text = format!("{}{}{}", gap(start), &text[start..text.len() - end], gap(end));
    }
    (start + end > 0).then(|| format!("… stands for {} bytes that do not change", start + end))
}

/// Cuts off the end of a value that is still too long. Returns whether it has.
pub(super) fn cut(text: &mut String) -> bool {
    let is_too_long = text.len() > MAX_BYTES;
    if is_too_long {
        text.truncate(text.floor_char_boundary(MAX_BYTES));
        text.push('…');
    }
    is_too_long
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_values_that_differ_still_do_when_shortened() {
        let long = "é€".repeat(300);
        nigari_testing::text(&["é€é", "a"], |middle| {
            for other in [format!("{long}{long}"), format!("{long}ê{long}"), long.clone()] {
                let (mut before, mut after) = (format!("{long}{middle}{long}"), other);
                let differs = before != after;
                assert!(around_difference(&mut before, &mut after).is_some());
                assert_eq!(before != after, differs);
            }
        });
    }
}
