//! The parts of a resource's address, such as `module.a["b.c"].kind.name[0]`.

/// The parts between the dots, each with its key.
pub fn split(address: &str) -> Vec<&str> {
    split_at(address, '.')
}

/// Splits `text` wherever `separator` is outside quotes.
pub(super) fn split_at(text: &str, separator: char) -> Vec<&str> {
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

#[cfg(test)]
mod tests {
    #[test]
    fn a_dot_in_a_key_separates_nothing() {
        let address = r#"module.a["b\".c"].kind.name["d.e"]"#;
        assert_eq!(super::split(address), ["module", r#"a["b\".c"]"#, "kind", r#"name["d.e"]"#]);
        assert_eq!(super::resource_type(address), Some("kind"));
    }
}
