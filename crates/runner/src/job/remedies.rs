//! Hints that are added to engine errors which do not name their likely cause.

use std::collections::HashMap;

use nigari_protocol::{Cause, Failure, Job, Stage};
use serde_json::Value;

const MAX_NAMES: usize = 5;
/// Words of an error, and what to add to it.
const REMEDIES: [(&str, &str); 2] = [
    (
        "checksums previously recorded in the dependency lock file",
        "If the lock file was made on another platform, run `tofu providers lock \
         -platform=linux_amd64 -platform=linux_arm64` and commit it.",
    ),
    (
        "Root value must be object",
        "If the file starts with a byte-order mark or is UTF-16, save it as plain UTF-8.",
    ),
];

/// A warning about one-line secrets that end in a newline, as `echo` writes them. They are not
/// trimmed, since that would change resources that use them.
pub(super) fn stray_line_breaks(job: &Job, variables: &[u8]) -> Option<String> {
    if job.secret_variables.is_empty() {
        return None;
    }
    let values: HashMap<String, Value> = serde_json::from_slice(variables).ok()?;
    let is_one_ended_line = |name: &&str| {
        let line = values.get(*name).and_then(|value| value.as_str()?.strip_suffix('\n'));
        line.is_some_and(|line| !line.contains('\n'))
    };
    let names = job.secret_variables.iter().map(String::as_str).filter(is_one_ended_line);
    let names = Vec::from_iter(names.take(MAX_NAMES)).join(", ");
    (!names.is_empty()).then(|| {
        format!(
            "The value that a Secret gives to {names} ends in a line break. If that is not meant, \
             store it with `printf %s`, or use chomp()."
        )
    })
}

/// Appends a matching hint to the message, or else `warning` if the variables may be the cause.
/// No hint applies to the `decoded` files.
pub(super) fn add(failure: &mut Failure, warning: Option<&str>, decoded: &[String]) {
    let used_variables = matches!(failure.stage(), Stage::Plan | Stage::Apply)
        && matches!(failure.cause(), Cause::Unspecified | Cause::Invalid);
    let is_of_decoded =
        |line: &str| decoded.iter().any(|it| line.starts_with(&format!("{it} line ")));
    let lines = || failure.message.lines().filter(|line| !is_of_decoded(line));
    let known = REMEDIES.iter().find(|(words, _)| lines().any(|line| line.contains(words)));
    if let Some(remedy) = known.map(|it| it.1).or(warning.filter(|_| used_variables)) {
        failure.message = format!("{}\n{remedy}", failure.message);
    }
}
