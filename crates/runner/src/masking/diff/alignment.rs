//! Pairing the elements of two lists, so that an insertion does not change all that follow it.

use std::ops::Range;

/// Past this many comparisons, elements are paired by their position.
const MAX_CELLS: usize = 1 << 18;

/// The index of an element before, and after. One is absent if it only goes or comes.
pub(super) type Pair = (Option<usize>, Option<usize>);

/// Every element, in order. Those of a longest common subsequence are paired with each other, and
/// those that stand between the same two of them by position.
pub(super) fn paired(
    old_length: usize,
    new_length: usize,
    is_same: impl Fn(usize, usize) -> bool,
) -> Vec<Pair> {
    let shorter = old_length.min(new_length);
    let start = (0..shorter).take_while(|at| is_same(*at, *at)).count();
    let end = (1..=shorter - start)
        .take_while(|back| is_same(old_length - back, new_length - back))
        .count();
    let (old, new) = (start..old_length - end, start..new_length - end);
    let middle = match old.len().saturating_mul(new.len()) <= MAX_CELLS {
        true => common(old.clone(), new.clone(), is_same),
        false => Vec::new(),
    };
    let anchors = (0..start)
        .zip(0..start)
        .chain(middle)
        .chain((old.end..old_length).zip(new.end..new_length));
    let (mut pairs, mut next) = (Vec::new(), (0, 0));
    for (old_end, new_end) in anchors.chain([(old_length, new_length)]) {
        let (mut gone, mut come) = (next.0..old_end, next.1..new_end);
        let between = std::iter::repeat_with(|| (gone.next(), come.next()));
        pairs.extend(between.take_while(|pair| *pair != (None, None)));
        pairs.extend((old_end < old_length).then_some((Some(old_end), Some(new_end))));
        next = (old_end + 1, new_end + 1);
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
    fn fuzzed_lists_have_each_element_in_one_pair_and_in_order() {
        nigari_testing::text(&["abcabba", "cbabac", "xaay"], |text| {
            let (old, new) = (b"abcabba", text.as_bytes());
            let pairs = paired(old.len(), new.len(), |one, other| old[one] == new[other]);
            assert!(pairs.iter().filter_map(|it| it.0).eq(0..old.len()));
            assert!(pairs.iter().filter_map(|it| it.1).eq(0..new.len()));
        });
    }
}
