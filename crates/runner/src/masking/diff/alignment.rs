//! Pairing the elements of two lists, so that an insertion does not change all that follow it.

use std::ops::Range;

/// Past this many comparisons, elements are paired by their position.
const MAX_CELLS: usize = 1 << 18;

/// The index of an element before, and after. One is absent if it only goes or comes.
pub(super) type Pair = (Option<usize>, Option<usize>);

/// The elements that are not in a longest common subsequence, in order. Those that stand between the
/// same two common elements are paired by position.
pub(super) fn differing(
    mut old: Range<usize>,
    mut new: Range<usize>,
    is_same: impl Fn(usize, usize) -> bool,
) -> Vec<Pair> {
    while !old.is_empty() && !new.is_empty() && is_same(old.start, new.start) {
        (old.start, new.start) = (old.start + 1, new.start + 1);
    }
    while !old.is_empty() && !new.is_empty() && is_same(old.end - 1, new.end - 1) {
        (old.end, new.end) = (old.end - 1, new.end - 1);
    }
    let anchors = match old.len().saturating_mul(new.len()) <= MAX_CELLS {
        true => common(old.clone(), new.clone(), is_same),
        false => Vec::new(),
    };
    let mut pairs = Vec::new();
    for (old_end, new_end) in anchors.into_iter().chain([(old.end, new.end)]) {
        let (mut gone, mut come) = (old.start..old_end, new.start..new_end);
        let between = std::iter::repeat_with(|| (gone.next(), come.next()));
        pairs.extend(between.take_while(|pair| *pair != (None, None)));
        (old.start, new.start) = (old_end + 1, new_end + 1);
    }
    pairs
}

/// The indices of a longest common subsequence.
fn common(
    old: Range<usize>,
    new: Range<usize>,
    is_same: impl Fn(usize, usize) -> bool,
) -> Vec<(usize, usize)> {
    let is_same = |row, column| is_same(old.start + row, new.start + column);
    // The length of the longest one from each pair of positions on.
    let mut longest = vec![vec![0_u32; new.len() + 1]; old.len() + 1];
    for row in (0..old.len()).rev() {
        for column in (0..new.len()).rev() {
            longest[row][column] = match is_same(row, column) {
                true => longest[row + 1][column + 1] + 1,
                false => longest[row + 1][column].max(longest[row][column + 1]),
            };
        }
    }
    let (mut row, mut column, mut found) = (0, 0, Vec::new());
    while row < old.len() && column < new.len() {
        if is_same(row, column) {
            found.push((old.start + row, new.start + column));
            (row, column) = (row + 1, column + 1);
        } else if longest[row + 1][column] >= longest[row][column + 1] {
            row += 1;
        } else {
            column += 1;
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_lists_are_equal_but_for_the_elements_that_are_reported() {
        nigari_testing::text(&["abcabba", "cbabac", "xaay"], |text| {
            let (old, new) = (b"abcabba", text.as_bytes());
            let pairs = differing(0..old.len(), 0..new.len(), |one, other| old[one] == new[other]);
            let rest = |all: &[u8], side: fn(&Pair) -> Option<usize>| {
                let kept = (0..all.len()).filter(|it| pairs.iter().all(|p| side(p) != Some(*it)));
                Vec::from_iter(kept.map(|index| all[index]))
            };
            assert_eq!(rest(old, |it| it.0), rest(new, |it| it.1));
        });
    }
}
