//! Go's literals: texts, characters and numbers.

use crate::value::{Outcome, Value};

/// Consumes a literal from the start of `rest`, if there is one.
pub(crate) fn read(rest: &mut &str) -> Outcome<Option<Value>> {
    let (value, after) = match rest.as_bytes() {
        [b'`', ..] => {
            let (text, after) = rest[1..].split_once('`').ok_or("a raw text is not closed")?;
            (text.replace('\r', "").into(), after)
        }
        [b'"', ..] => {
            let (text, after) = quoted(&rest[1..], '"')?;
            (text.into(), after)
        }
        [b'\'', ..] => {
            let (text, after) = quoted(&rest[1..], '\'')?;
            let letter: char = text.parse().map_err(|_| "single quotes hold one character")?;
            (i64::from(u32::from(letter)).into(), after)
        }
        [b'0'..=b'9' | b'+' | b'-', ..] | [b'.', b'0'..=b'9', ..] => {
            let is_part = |it: char| it.is_ascii_alphanumeric() || "+-._".contains(it);
            let (text, after) = rest.split_at(rest.find(|it| !is_part(it)).unwrap_or(rest.len()));
            let float =
                || text.replace('_', "").parse().ok().filter(|_| text.contains(['.', 'e', 'E']));
            let number = integer(text).map(Value::from).or_else(|| float().map(Value::Float));
            (number.ok_or_else(|| format!("{text} is no number"))?, after)
        }
        _ => return Ok(None),
    };
    *rest = after;
    Ok(Some(value))
}

/// A whole number in any of Go's bases.
pub(crate) fn integer(text: &str) -> Option<i64> {
    let text = text.replace('_', "").to_ascii_lowercase();
    let (sign, digits) = text.split_at(usize::from(text.starts_with(['+', '-'])));
    let bases = [("0x", 16), ("0b", 2), ("0o", 8), ("0", 8)];
    let prefixed = bases.iter().find_map(|(prefix, base)| {
        Some((digits.strip_prefix(prefix).filter(|it| !it.is_empty())?, *base))
    });
    let (digits, base) = prefixed.unwrap_or((digits, 10));
    let is_unsigned = !digits.starts_with(['+', '-']);
    i64::from_str_radix(&format!("{sign}{digits}"), base).ok().filter(|_| is_unsigned)
}

/// The text up to `quote`, and what follows that.
fn quoted(text: &str, quote: char) -> Outcome<(String, &str)> {
    let (mut bytes, mut letters) = (Vec::new(), text.chars());
    loop {
        match letters.next() {
            None | Some('\n') => return Err("a quoted text is not closed".to_owned()),
            Some('\\') => {
                let escape = letters.as_str();
                let length = unescape(escape, &mut bytes).ok_or("a text has an unknown escape")?;
                letters = escape[length..].chars();
            }
            Some(letter) if letter == quote => break,
            Some(letter) => bytes.extend(letter.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    Ok((String::from_utf8_lossy(&bytes).into_owned(), letters.as_str()))
}

/// Reads what follows a backslash into `bytes`, and returns its length.
fn unescape(escape: &str, bytes: &mut Vec<u8>) -> Option<usize> {
    let number = |from, to, base| u32::from_str_radix(escape.get(from..to)?, base).ok();
    let (byte, length) = match escape.chars().next()? {
        'x' => (number(1, 3, 16)?.try_into().ok()?, 3),
        '0'..='7' => (number(0, 3, 8)?.try_into().ok()?, 3),
        width @ ('u' | 'U') => {
            let length = if width == 'u' { 5 } else { 9 };
            bytes.extend(char::from_u32(number(1, length, 16)?)?.to_string().bytes());
            return Some(length);
        }
        letter => (b"\x07\x08\x0c\n\r\t\x0b\\\"'"["abfnrtv\\\"'".find(letter)?], 1),
    };
    bytes.push(byte);
    Some(length)
}
