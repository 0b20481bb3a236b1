//! Reading the outer fields of a gzipped state in little memory, whatever a tenant has put there.

use std::io::{self, BufReader, Read};

use flate2::read::GzDecoder;
use serde::de::DeserializeOwned;

/// The parser keeps a byte for each level, also of what it skips.
const MAX_DEPTH: usize = 10_000;
/// A resource's own fields are at this depth. The parser holds a whole name or value of those.
const OUTLINE_DEPTH: usize = 3;
const MAX_TOKEN_BYTES: usize = 64 << 10;
/// The members that are large in real states. No caller may ask for one.
const SKIPPED: [&[u8]; 2] = [b"\"outputs\":", b"\"encrypted_data\":"];

/// `None` if these are not the gzipped JSON of a `T`, within `max_bytes`.
pub(crate) fn parse<T: DeserializeOwned>(packed: &[u8], max_bytes: u64) -> Option<T> {
    let text = GzDecoder::new(packed).take(max_bytes);
    serde_json::from_reader(BufReader::new(Checked { text, place: Place::default() })).ok()
}

struct Checked<R> {
    text: R,
    place: Place,
}

#[derive(Default)]
struct Place {
    depth: usize,
    in_string: bool,
    is_escaped: bool,
    token_bytes: usize,
    /// The present member of the outermost object, up to the colon after its name.
    member: Vec<u8>,
}

impl Place {
    /// Whether the text is still within its bounds after `byte`.
    fn advance(&mut self, byte: u8) -> bool {
        if self.in_string {
            self.in_string = self.is_escaped || byte != b'"';
            self.is_escaped = !self.is_escaped && byte == b'\\';
        } else {
            match byte {
                b' ' | b'\t' | b'\r' | b'\n' => return true,
                b'"' => self.in_string = true,
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            if matches!(byte, b'{' | b'[' | b'}' | b']' | b',') {
                self.token_bytes = 0;
                if self.depth == 1 {
                    self.member.clear();
                }
                return self.depth <= MAX_DEPTH;
            }
        }
        if self.depth > OUTLINE_DEPTH || SKIPPED.contains(&&self.member[..]) {
            return true;
        }
        if self.depth == 1 && self.member.last() != Some(&b':') {
            self.member.push(byte);
        }
        self.token_bytes += 1;
        self.token_bytes <= MAX_TOKEN_BYTES
    }
}

impl<R: Read> Read for Checked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.text.read(buffer)?;
        match buffer[..count].iter().all(|byte| self.place.advance(*byte)) {
            true => Ok(count),
            false => Err(io::ErrorKind::InvalidData.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use nigari_base::files::gzip;
    use serde::de::IgnoredAny;
    use serde_json::Value;

    use super::*;

    fn is_read(text: &str) -> bool {
        let long = "\\\"[".repeat(MAX_TOKEN_BYTES);
        let packed = gzip(text.replace("LONG", &long).as_bytes()).unwrap();
        parse::<IgnoredAny>(&packed, u64::MAX).is_some()
    }

    #[test]
    fn fuzzed_states_are_read_as_without_the_bounds() {
        let state = r#"{"serial": 1, "outputs": {"a\\": {"value": "\"]}"}}, "resources": [{"instances": [{}]}]}"#;
        nigari_testing::bytes(&[state], |text| {
            let whole = serde_json::from_slice::<Value>(text).ok();
            assert_eq!(parse(&gzip(text).unwrap(), u64::MAX), whole);
            let mut place = Place::default();
            let is_within = text.iter().all(|byte| place.advance(*byte));
            assert!(whole.is_none() || (is_within && place.depth == 0 && !place.in_string));
        });
    }

    #[test]
    fn only_what_the_parser_skips_may_be_long() {
        assert!(is_read(r#"{"serial": 1, "encrypted_data" : "LONG", "lineage": "l"}"#));
        assert!(is_read(r#"{"outputs": {"a": {"type": "string", "value": "LONG"}}}"#));
        assert!(is_read(r#"{"resources": [{"instances": [{"attributes": {"a": "LONG"}}]}]}"#));
        for text in [
            r#""LONG""#,
            r#"{"lineage": "LONG"}"#,
            r#"{"outputs": {}, "LONG": 1}"#,
            r#"{"encrypted_data": "", "lineage": "LONG"}"#,
            r#"{"resources": [{"mode": "LONG"}]}"#,
        ] {
            assert!(!is_read(text), "{text}");
        }
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert!(is_read(&nested(MAX_DEPTH)) && !is_read(&nested(MAX_DEPTH + 1)));
    }
}
