//! The parts of a resource's address, such as `module.a["b.c"].kind.name[0]`.

/// The parts between the dots, each with its key.
pub fn split(address: &str) -> Vec<&str> {
    split_at(address, '.')
}

/// Splits `text` wherever `separator` is outside quotes.
pub fn split_at(text: &str, separator: char) -> Vec<&str> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let is_separator = |letter: char| {
        is_quoted ^= letter == '"' && !is_escaped;
        is_escaped = letter == '\\' && !is_escaped;
        letter == separator && !is_quoted
    };
    text.split(is_separator).collect()
}

/// A part without its key.
pub fn name(part: &str) -> &str {
    part.split_once('[').map_or(part, |(name, _)| name)
}

/// The resource's type.
pub fn resource_type(address: &str) -> Option<&str> {
    split(address).into_iter().nth_back(1)
}

const MAX_ADDRESS_BYTES: usize = 1024;
/// Whether `text` is a resource's address, such as `module.a["b"].kind.name[0]`, and nothing more.
pub fn is_address(text: &str) -> bool {
    fn step(text: &str) -> Option<&str> {
        let rest = text
            .trim_start_matches(|letter: char| letter.is_alphanumeric() || "_-".contains(letter));
        let rest = Some(rest).filter(|rest| rest.len() < text.len())?;
        let Some(index) = rest.strip_prefix('[') else { return Some(rest) };
        let mut keys = serde_json::Deserializer::from_str(index).into_iter::<serde_json::Value>();
        let key = keys.next()?.ok()?;
        let is_plain = key.is_u64()
            || key.as_str().is_some_and(|key| !key.contains("${") && !key.contains("%{"));
        index[keys.byte_offset()..].strip_prefix(']').filter(|_| is_plain)
    }
    let mut rest = step(text).filter(|rest| !rest.is_empty() && text.len() <= MAX_ADDRESS_BYTES);
    while let Some(more) = rest.filter(|rest| !rest.is_empty()) {
        rest = more.strip_prefix('.').and_then(step);
    }
    rest.is_some()
}

#[cfg(test)]
mod tests {
    use super::is_address;
    #[test]
    fn a_dot_in_a_key_separates_nothing() {
        let address = r#"module.a["b\".c"].kind.name["d.e"]"#;
        assert_eq!(super::split(address), ["module", r#"a["b\".c"]"#, "kind", r#"name["d.e"]"#]);
        assert_eq!(super::resource_type(address), Some("kind"));
    }

    #[test]
    fn an_address_holds_no_other_hcl() {
        for text in ["a.b", r#"module.a["b\"]"].kind.name[0]"#] {
            assert!(is_address(text), "{text}");
        }
        for text in ["", "a", "a.", "a.b\n}", "a.b[var.c]", r#"a.b["${c}"]"#, "a.b[0]c", "a.b[[0]]"]
        {
            assert!(!is_address(text), "{text}");
        }
    }

    #[test]
    fn fuzzed_addresses_stay_within_one_attribute() {
        nigari_testing::text(&["a.b", r#"module.a["b\"]"].kind.name[0]"#], |text| {
            if let (true, Ok(body)) = (is_address(text), hcl::parse(&format!("to = {text}\n"))) {
                assert_eq!(body.iter().count(), 1);
            }
            assert!(!is_address(text) || !text.contains("${"));
        });
    }
}
