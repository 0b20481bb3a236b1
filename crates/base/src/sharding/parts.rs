//! The fixed parts that namespaces are hashed into.

use std::{
    num::ParseIntError,
    ops::{BitAnd, BitOr, Sub},
};

use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

/// A set of parts. Their number and the hash belong to the stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Parts(u128);

impl Parts {
    /// No part.
    pub const NONE: Self = Self(0);
    /// Every part.
    pub const ALL: Self = Self(u128::MAX);

    /// Whether `namespace` is in one of them.
    pub fn has(self, namespace: &str) -> bool {
        let part = || u32::from(digest(&SHA256, namespace.as_bytes()).as_ref()[0]) % u128::BITS;
        self == Self::ALL || self.0 >> part() & 1 == 1
    }

    /// Whether the first part is among them. Its holder does the work that cannot be divided.
    pub fn has_first(self) -> bool {
        self.0 & 1 == 1
    }

    /// How many there are.
    pub fn count(self) -> u32 {
        self.0.count_ones()
    }

    /// The first `count` of them, or all if there are fewer.
    pub fn first(self, count: u32) -> Self {
        let later = (0..count).fold(self.0, |rest, _| rest & rest.wrapping_sub(1));
        self - Self(later)
    }
}

impl BitOr for Parts {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for Parts {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for Parts {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl From<Parts> for String {
    fn from(parts: Parts) -> Self {
        format!("{:032x}", parts.0)
    }
}

impl TryFrom<String> for Parts {
    type Error = ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        u128::from_str_radix(&text, 16).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_is_in_the_same_single_part_in_every_release() {
        // The SHA-256 of `abc` begins with 0xba, and that of `default` with 0x37.
        for (namespace, part) in [("abc", 0x3a), ("default", 0x37)] {
            let own = Parts(1 << part);
            assert!(own.has(namespace) && !(Parts::ALL - own).has(namespace), "{namespace}");
        }
    }

    #[test]
    fn namespaces_with_similar_names_are_divided_evenly() {
        let quarter = Parts::ALL.first(32);
        let count = (0..1000).filter(|number| quarter.has(&format!("team-{number}"))).count();
        assert!((200..300).contains(&count), "{count}");
    }
}
