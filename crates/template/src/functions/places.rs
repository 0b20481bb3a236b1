//! Paths, URLs, host names and the environment.

use std::{net::ToSocketAddrs, sync::mpsc};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::{Arguments, Entry};
use crate::{
    budget,
    value::{Outcome, Value},
};

const UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const IN_USER: &AsciiSet =
    &UNRESERVED.remove(b'$').remove(b'&').remove(b'+').remove(b',').remove(b';').remove(b'=');
const IN_PATH: &AsciiSet = &IN_USER.remove(b'/').remove(b':').remove(b'@');
const IN_FRAGMENT: &AsciiSet =
    &IN_PATH.remove(b'?').remove(b'!').remove(b'(').remove(b')').remove(b'*');

pub(super) const FUNCTIONS: &[Entry] = &[
    ("base osBase", 1..=1, |it| {
        let path = it.text(0)?;
        let usual = if path.is_empty() { "." } else { "/" };
        Ok(path.rsplit('/').find(|name| !name.is_empty()).unwrap_or(usual).into())
    }),
    ("dir osDir", 1..=1, |it| Ok(clean(it.text(0)?.trim_end_matches(|it| it != '/')).into())),
    ("clean osClean", 1..=1, |it| Ok(clean(&it.text(0)?).into())),
    ("ext osExt", 1..=1, |it| {
        let path = it.text(0)?;
        let ending = path.rfind('.').map(|dot| &path[dot..]).filter(|it| !it.contains('/'));
        Ok(ending.unwrap_or_default().into())
    }),
    ("isAbs osIsAbs", 1..=1, |it| Ok(it.text(0)?.starts_with('/').into())),
    ("urlParse", 1..=1, |it| parse_url(&it.text(0)?)),
    ("urlJoin", 1..=1, join_url),
    ("getHostByName", 1..=1, |it| address_of(it.text(0)?.to_string())),
    ("env", 1..=1, |it| Ok(variable(it, &it.text(0)?).into())),
    ("expandenv", 1..=1, expand),
];

fn clean(path: &str) -> String {
    let (root, mut names) = (if path.starts_with('/') { "/" } else { "" }, Vec::new());
    for name in path.split('/') {
        match name {
            "" | "." => {}
            ".." if names.last().is_some_and(|it| *it != "..") || !root.is_empty() => {
                names.pop();
            }
            _ => names.push(name),
        }
    }
    Some(root.to_owned() + &names.join("/")).filter(|it| !it.is_empty()).unwrap_or(".".to_owned())
}

fn decoded(text: &str) -> Outcome<String> {
    let is_escape = |it: &str| it.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    if !text.split('%').skip(1).all(is_escape) {
        return Err("a % in the URL starts no escape".to_owned());
    }
    Ok(percent_decode_str(text).decode_utf8_lossy().into_owned())
}

fn normal_user(given: &str) -> Outcome<String> {
    let parts =
        given.splitn(2, ':').map(|it| Ok(utf8_percent_encode(&decoded(it)?, IN_USER).collect()));
    Ok(parts.collect::<Outcome<Vec<String>>>()?.join(":"))
}

/// Parses a URL as Go does, which normalises far less than a browser.
fn parse_url(url: &str) -> Outcome {
    let (rest, fragment) = url.split_once('#').unwrap_or((url, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let is_scheme = |it: &str| {
        it.starts_with(|first: char| first.is_ascii_alphabetic())
            && it.chars().all(|letter| letter.is_ascii_alphanumeric() || "+-.".contains(letter))
    };
    let (scheme, rest) = rest.split_once(':').filter(|it| is_scheme(it.0)).unwrap_or(("", rest));
    let (opaque, authority, path) = match rest.strip_prefix("//") {
        Some(rest) => {
            let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            ("", authority, path)
        }
        None if scheme.is_empty() || rest.starts_with('/') => ("", "", rest),
        None => (rest, "", ""),
    };
    let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (name, port) = host.rsplit_once(':').filter(|_| !host.ends_with(']')).unwrap_or((host, ""));
    if url.contains(|it: char| it.is_ascii_control())
        || host.contains(' ')
        || !port.bytes().all(|digit| digit.is_ascii_digit())
        || path.split('/').next().is_some_and(|first| first.contains(':'))
    {
        return Err("it is no URL".to_owned());
    }
    Ok(Value::dict([
        ("scheme", scheme.to_ascii_lowercase().into()),
        ("userinfo", normal_user(user)?.into()),
        ("host", host.into()),
        ("hostname", name.trim_matches(['[', ']']).into()),
        ("path", decoded(path)?.into()),
        ("opaque", opaque.into()),
        ("query", query.into()),
        ("fragment", decoded(fragment)?.into()),
    ]))
}

fn join_url(arguments: &Arguments) -> Outcome {
    let parts = arguments.dict(0)?;
    let part = |name: &str| match parts.borrow().get(name) {
        None => Ok(String::new()),
        Some(Value::Text(text)) => Ok(text.to_string()),
        Some(other) => Err(other.is_not(&format!("a text as {name}"))),
    };
    let framed = |before: &str, text: &str, after: &str| {
        if text.is_empty() { String::new() } else { format!("{before}{text}{after}") }
    };
    let (scheme, mut body) = (framed("", &part("scheme")?, ":"), part("opaque")?);
    if body.is_empty() {
        let authority = framed("", &normal_user(&part("userinfo")?)?, "@") + &part("host")?;
        let path = String::from_iter(utf8_percent_encode(&part("path")?, IN_PATH));
        let has_slashes = !(authority.is_empty() && (scheme.is_empty() || path.is_empty()));
        let needs_slash = !(authority.is_empty() || path.is_empty() || path.starts_with('/'));
        let [slashes, slash] = [("//", has_slashes), ("/", needs_slash)]
            .map(|(text, is_there)| if is_there { text } else { "" });
        body = format!("{slashes}{authority}{slash}{path}");
    }
    let fragment = String::from_iter(utf8_percent_encode(&part("fragment")?, IN_FRAGMENT));
    Ok([scheme, body, framed("?", &part("query")?, ""), framed("#", &fragment, "")].concat().into())
}

/// Sprig picks a random address. This picks the lowest, so that plans are stable.
fn address_of(host: String) -> Outcome {
    let (answer, answered) = mpsc::channel();
    // A lookup cannot be interrupted, so it may outlast the rendering.
    let lookup = move || answer.send((host.as_str(), 0).to_socket_addrs().map(Iterator::min));
    std::thread::Builder::new().spawn(lookup).map_err(|error| error.to_string())?;
    match answered.recv_timeout(budget::time_left()?) {
        Ok(Ok(Some(address))) => Ok(address.ip().to_string().into()),
        Ok(Err(error)) => Err(error.to_string()),
        _ => Err("no address was found in time".to_owned()),
    }
}

fn variable(arguments: &Arguments, name: &str) -> String {
    let given = arguments.environment.get(name).cloned();
    given.or_else(|| std::env::var(name).ok()).unwrap_or_default()
}

fn expand(arguments: &Arguments) -> Outcome {
    let (text, mut result) = (arguments.text(0)?, String::new());
    let mut rest = &*text;
    while let Some((before, after)) = rest.split_once('$') {
        let name;
        (name, rest) = match after.strip_prefix('{') {
            Some(braced) => braced.split_once('}').unwrap_or(("", braced)),
            None if after.starts_with(|it| "*#$@!?-0123456789".contains(it)) => after.split_at(1),
            None => {
                let end = after.find(|it: char| !it.is_ascii_alphanumeric() && it != '_');
                after.split_at(end.unwrap_or(after.len()))
            }
        };
        let is_plain = rest.len() == after.len();
        result.extend([before, &if is_plain { "$".to_owned() } else { variable(arguments, name) }]);
        budget::check_length(result.len()).and_then(|()| budget::check())?;
    }
    Ok((result + rest).into())
}
