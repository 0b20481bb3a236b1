//! The forms that names, labels, URLs and certificates must have.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use nigari_api::names::is_name;
use x509_parser::{parse_x509_certificate, pem::Pem};

use super::denial::Denial;

const LABEL_BYTES: usize = 63;

#[derive(Clone, Copy)]
pub enum Form {
    Subdomain,
    DnsLabel,
    ServiceName,
    PathSegment,
}

impl Form {
    pub fn require(self, path: &str, value: &str) -> Result<(), Denial> {
        if value.is_empty() {
            return Err(Denial::required(path, "set this field"));
        }
        self.allow_empty(path, value)
    }

    pub fn allow_empty(self, path: &str, value: &str) -> Result<(), Denial> {
        let is_label = is_name(value) && value.len() <= LABEL_BYTES && !value.contains('.');
        let (fits, rule) = match self {
            Self::Subdomain => (
                is_name(value),
                "must be a lowercase RFC 1123 subdomain: up to 253 letters, digits, dashes and dots",
            ),
            Self::DnsLabel => (
                is_label,
                "must be a lowercase RFC 1123 label: up to 63 letters, digits and dashes",
            ),
            Self::ServiceName => (
                is_label && value.starts_with(|first: char| first.is_ascii_lowercase()),
                "must be a DNS-1035 label: a letter, then up to 62 letters, digits and dashes",
            ),
            Self::PathSegment => (
                !matches!(value, "." | "..") && !value.contains(['/', '%']),
                "may not be '.' or '..', and may not contain '/' or '%'",
            ),
        };
        if fits || value.is_empty() { Ok(()) } else { Err(Denial::invalid(path, value, rule)) }
    }
}

pub fn labels(path: &str, labels: &Option<BTreeMap<String, String>>) -> Result<(), Denial> {
    let is_word = |word: &str| {
        let edge = |letter: char| letter.is_ascii_alphanumeric();
        word.len() <= LABEL_BYTES
            && word.starts_with(edge)
            && word.ends_with(edge)
            && word.chars().all(|letter| edge(letter) || "-_.".contains(letter))
    };
    let word = "up to 63 letters and digits, with '-', '_' or '.' only between them";
    for (key, value) in labels.iter().flatten() {
        if !key.split_once('/').map_or(is_word(key), |(domain, it)| is_name(domain) && is_word(it))
        {
            let rule = format!("a label's key is {word}, after an optional DNS name and '/'");
            return Err(Denial::invalid(path, key, rule));
        }
        if !value.is_empty() && !is_word(value) {
            return Err(Denial::invalid(path, value, format!("a label's value is {word}")));
        }
    }
    Ok(())
}

/// The complaint never quotes the data, which may be a key that was pasted by mistake.
pub fn certificates(encoded: &str) -> Result<(), &'static str> {
    let text = STANDARD.decode(encoded).map_err(|_| "must be base64")?;
    let blocks = Pem::iter_from_buffer(&text).collect::<Result<Vec<_>, _>>();
    let blocks = blocks.ok().filter(|blocks| !blocks.is_empty()).ok_or("must be PEM")?;
    for block in &blocks {
        if block.label != "CERTIFICATE" {
            return Err("may hold only CERTIFICATE blocks");
        }
        parse_x509_certificate(&block.contents).map_err(|_| "holds a damaged certificate")?;
    }
    let is_whole = text.trim_ascii_end().ends_with(b"-----END CERTIFICATE-----");
    if is_whole { Ok(()) } else { Err("has text after its last certificate") }
}
