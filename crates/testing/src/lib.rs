//! Seeds for property tests, and a `proptest` strategy that damages valid inputs.
//!
//! `NIGARI_SEED` and `NIGARI_ROUNDS` choose another or a longer run; `cargo xtask fuzz` sets them.

use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
    test_runner::{Config, RngSeed, TestRunner},
};

const DEFAULT_ROUNDS: u64 = 2000;
const MAX_MUTATIONS: usize = 4;
/// Tokens that have a meaning in the parsed formats, or that break code which slices text.
const SPECIAL_TOKENS: [&str; 30] = [
    "\"",
    "\\",
    "'",
    "`",
    "{",
    "}",
    "[",
    "]",
    "${",
    "${{",
    "}}",
    "#",
    ":",
    ",",
    "@",
    "-",
    "/",
    "..",
    "%",
    "&a ",
    "*a",
    " ",
    "\n",
    "\r\n",
    "\0",
    "é",
    "\u{feff}",
    "\u{2028}",
    "-1",
    "99999999999999999999",
];

/// The seed of this run.
pub fn seed() -> u64 {
    setting("NIGARI_SEED").unwrap_or(1)
}

/// How many rounds to run.
pub fn rounds(default: u64) -> u64 {
    setting("NIGARI_ROUNDS").unwrap_or(default)
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok()?.parse().ok()
}

/// Calls `check` with damaged copies of `samples`.
///
/// # Panics
///
/// If `check` does. The message has the seed and the smallest failing input.
#[expect(clippy::panic, reason = "that is how a test fails")]
pub fn bytes(samples: &[impl AsRef<[u8]>], check: impl Fn(&[u8])) {
    let config = Config {
        cases: rounds(DEFAULT_ROUNDS).try_into().unwrap_or(u32::MAX),
        rng_seed: RngSeed::Fixed(seed()),
        failure_persistence: None,
        ..Config::default()
    };
    let samples = Vec::from_iter(samples.iter().map(|sample| sample.as_ref().to_vec()));
    let outcome = TestRunner::new(config).run(&damaged(samples), |input| {
        check(&input);
        Ok(())
    });
    if let Err(proptest::test_runner::TestError::Fail(why, input)) = &outcome {
        panic!("seed {} gives \"{}\": {why}", seed(), input.escape_ascii());
    }
    assert!(outcome.is_ok(), "{outcome:?}");
}

/// As [`bytes`], for a parser of text.
pub fn text(samples: &[&str], check: impl Fn(&str)) {
    bytes(samples, |input| check(&String::from_utf8_lossy(input)));
}

/// One of `samples`, with a few ranges replaced by random bytes, tokens or pieces of a sample.
fn damaged(samples: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let piece =
        (select(samples.clone()), any::<Index>(), 0..64_usize, prop_oneof![Just(1), 1..50_usize]);
    let insertion = prop_oneof![
        Just(Vec::new()),
        vec(any::<u8>(), 1..8),
        select(&SPECIAL_TOKENS[..]).prop_map(Vec::from),
        piece.prop_map(
            |(donor, at, length, times)| donor[range_in(&donor, at, length)].repeat(times)
        ),
    ];
    let removed =
        prop_oneof![3 => Just(0), 3 => 0..8_usize, 2 => 0..64_usize, 1 => Just(usize::MAX)];
    let edits = vec((any::<Index>(), removed, insertion), 1..=MAX_MUTATIONS);
    (select(samples), edits).prop_map(|(mut input, edits)| {
        for (at, length, insertion) in edits {
            input.splice(range_in(&input, at, length), insertion);
        }
        input
    })
}

fn range_in(of: &[u8], at: Index, length: usize) -> std::ops::Range<usize> {
    let start = at.index(of.len() + 1);
    start..of.len().min(start.saturating_add(length))
}
