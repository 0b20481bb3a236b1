//! Finding any of many texts, in little more memory than the texts take.
//!
//! An automaton such as Aho-Corasick takes tens of bytes for each byte, and secrets can be
//! megabytes.

use std::{
    collections::BTreeSet,
    ops::{Bound, Range},
};

/// No text is shorter.
pub(crate) const PREFIX_BYTES: usize = 4;
const FILTER_BITS: u32 = 20;

#[derive(Clone, Default)]
pub(crate) struct TextSet {
    texts: BTreeSet<Box<[u8]>>,
    /// A bit for the hash of each text's first bytes. It rules out most positions at once.
    filter: Vec<u64>,
}

impl TextSet {
    pub fn insert(&mut self, text: &[u8]) {
        let Some((word, bit)) = filter_bit(text) else { return };
        self.filter.resize(1 << (FILTER_BITS - 6), 0);
        self.filter[word] |= bit;
        self.texts.insert(text.into());
    }

    /// The longest match at each position that has one, in order.
    pub fn matches<'a>(&'a self, haystack: &'a [u8]) -> impl Iterator<Item = Range<usize>> + 'a {
        let searched = if self.texts.is_empty() { 0 } else { haystack.len() };
        (0..searched).filter_map(|start| {
            let rest = &haystack[start..];
            filter_bit(rest).filter(|(word, bit)| self.filter[*word] & bit != 0)?;
            Some(start..start + self.longest_prefix_of(rest)?)
        })
    }

    /// A prefix of `rest` sorts before it. So the longest is the last text up to `rest`, or else is
    /// a prefix of what those two have in common.
    fn longest_prefix_of(&self, mut rest: &[u8]) -> Option<usize> {
        while rest.len() >= PREFIX_BYTES {
            let up_to_rest = (Bound::Unbounded, Bound::Included(rest));
            let last = self.texts.range::<[u8], _>(up_to_rest).next_back()?;
            if rest.starts_with(last) {
                return Some(last.len());
            }
            rest = &rest[..rest.iter().zip(last).take_while(|(a, b)| a == b).count()];
        }
        None
    }
}

fn filter_bit(text: &[u8]) -> Option<(usize, u64)> {
    let prefix = u32::from_le_bytes(*text.first_chunk::<PREFIX_BYTES>()?);
    let hash = prefix.wrapping_mul(0x9e37_79b1) >> (32 - FILTER_BITS);
    Some((hash as usize >> 6, 1 << (hash & 63)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_texts_are_found_where_a_plain_search_finds_them() {
        nigari_testing::text(&["abab ababa ababb abac ababab baba abababacababb"], |text| {
            let words = Vec::from_iter(text.split(' ').rev().skip(1).map(str::as_bytes));
            let mut set = TextSet::default();
            words.iter().for_each(|word| set.insert(word));
            let expected = (0..text.len()).filter_map(|start| {
                let found = words.iter().filter(|word| text.as_bytes()[start..].starts_with(word));
                let longest = found.map(|word| word.len()).max();
                Some(start..start + longest.filter(|length| *length >= PREFIX_BYTES)?)
            });
            assert_eq!(Vec::from_iter(set.matches(text.as_bytes())), Vec::from_iter(expected));
        });
    }
}
