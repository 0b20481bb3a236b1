//! Reading the engine's output: JSON lines from `plan` and `apply`, text from the rest.

use std::collections::BTreeMap;

use nigari_base::text::shorten;
use nigari_protocol::{Cause, Changes, Failure, Stage};
use ring::digest::{SHA256, digest};
use serde::Deserialize;

use crate::{creations::Creations, redact::Redactor};

const MAX_ERRORS: usize = 10;
const MAX_HELD_BACK: usize = 100;
const MAX_EXAMPLES: usize = 10;
const MAX_DETAIL_BYTES: usize = 2000;
const MAX_LOG_LINE_BYTES: usize = 16 << 10;
const TAIL_LINES: usize = 10;

/// Errors that the variables cause, in a module that is itself valid.
const BAD_VARIABLES: [&str; 3] = [
    "No value for required variable",
    "Invalid value for input variable",
    "Invalid value for variable",
];
/// Words of `init` errors that name a file and line, although the network causes them.
const NETWORK_ERRORS: [&str; 4] =
    ["Failed to", "Error ", "registry", "Unresolvable module version"];

/// Words with which either engine asks for `init` to be run again.
const ASKS_FOR_INIT: [&str; 3] = ["tofu init", "terraform init", "initialization required"];
/// Errors for a provider that died or was cancelled. The outcome of its requests is unknown.
const PROVIDER_LOST: [&str; 3] = ["Plugin did not respond", "Request cancelled", "Plugin error"];
/// The planned actions that create nothing.
const CREATE_NOTHING: [&str; 8] =
    ["noop", "read", "update", "delete", "move", "import", "remove", "forget"];

#[derive(Deserialize)]
struct Line {
    #[serde(rename = "@message")]
    message: String,
    #[serde(rename = "type", default)]
    kind: String,
    /// On the first line.
    #[serde(alias = "tofu")]
    terraform: Option<String>,
    diagnostic: Option<Diagnostic>,
    change: Option<PlannedChange>,
    changes: Option<Summary>,
    hook: Option<Hook>,
    #[serde(default)]
    outputs: BTreeMap<String, PlannedOutput>,
}

#[derive(Deserialize)]
struct PlannedOutput {
    action: Option<String>,
}

/// The snippet is left out on purpose: it shows the values of variables.
#[derive(Deserialize)]
struct Diagnostic {
    severity: String,
    summary: String,
    #[serde(default)]
    detail: String,
    range: Option<Range>,
}

#[derive(Deserialize)]
struct Range {
    filename: String,
    start: Position,
}

#[derive(Deserialize)]
struct Position {
    line: u64,
}

#[derive(Deserialize)]
struct PlannedChange {
    resource: Resource,
    previous_resource: Option<Resource>,
    action: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Hook {
    resource: Resource,
    action: String,
    id_key: String,
    id_value: String,
}

#[derive(Default, Deserialize)]
struct Resource {
    addr: String,
}

#[derive(Deserialize)]
struct Summary {
    add: i64,
    change: i64,
    remove: i64,
    #[serde(default)]
    import: i64,
}

#[derive(Debug, Default, PartialEq)]
struct EngineError {
    summary: String,
    /// Such as `main.tf line 3`.
    place: Option<String>,
    detail: String,
}

/// What a line shows the engine to be doing.
#[derive(Debug, PartialEq)]
pub enum Activity {
    /// It waits for the state lock.
    AwaitsLock,
    /// It refreshes a resource, or reads a data source.
    Reads,
    /// The plan replaces the resource at this address.
    WillReplace(String),
    /// An operation has started.
    Began(Operation),
    /// An operation has succeeded.
    Completed(Operation),
    /// An operation has failed.
    Failed(Operation),
}

/// One action on one resource.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Operation {
    /// Such as `create` or `delete`.
    pub action: String,
    /// The resource's address, with secret keys masked.
    pub address: String,
    /// Empty if it is unknown or secret.
    pub id: String,
}

/// One command's output, parsed and redacted, and how it ended.
#[derive(Debug, Default)]
pub struct CommandOutput {
    /// Absent if a signal ended it.
    pub exit_code: Option<i32>,
    /// Whether the runner sent it SIGINT.
    pub interrupted: bool,
    /// What to say first of its failure, if the memory limit has caused that.
    pub out_of_memory: Option<String>,
    /// The version that it reported.
    pub version: Option<String>,
    /// The changes that it reported.
    pub changes: Changes,
    /// The creates that it began.
    pub creations: Creations,
    /// What the latest line showed.
    pub activity: Option<Activity>,
    /// An apply's warnings and errors, which are logged only after the new state has been read.
    /// They may quote a value that only that state marks as sensitive.
    pub held_back: Option<Vec<String>>,
    errors: Vec<EngineError>,
    /// Whether text lines now belong to the last error.
    in_error: bool,
    has_panicked: bool,
    asks_for_init: bool,
    /// Whether something else has signalled the engine, or it has lost a provider.
    was_disturbed: bool,
    tail: Vec<String>,
}

impl CommandOutput {
    /// Parses one line, and returns the text to log for it, if any.
    pub fn read(&mut self, line: &str, redactor: &Redactor) -> Option<String> {
        self.asks_for_init |= ASKS_FOR_INIT.iter().any(|words| line.contains(words));
        let mut said = match serde_json::from_str(line) {
            Ok(line) => self.read_json(line, redactor),
            Err(_) => self.read_text(redactor.redact(line)),
        };
        said.truncate(said.floor_char_boundary(MAX_LOG_LINE_BYTES));
        if said.is_empty() {
            return None;
        }
        if self.tail.len() == TAIL_LINES {
            self.tail.remove(0);
        }
        self.tail.push(said.clone());
        Some(said)
    }

    fn read_json(&mut self, line: Line, redactor: &Redactor) -> String {
        if let Some(Summary { add, change, remove, import }) = line.changes {
            self.changes = Changes {
                add,
                change,
                destroy: remove,
                import,
                ..std::mem::take(&mut self.changes)
            };
        }
        // A remote backend's engine reports its own version later.
        self.version = self.version.take().or(line.terraform);
        let hook = line.hook.unwrap_or_default();
        let operation = || Operation {
            action: hook.action.clone(),
            address: redactor.address(&hook.resource.addr),
            id: Some(hook.id_value.clone())
                .filter(|id| hook.id_key == "id" && redactor.redact(id) == *id)
                .unwrap_or_default(),
        };
        self.activity = match line.kind.as_str() {
            "state_lock_acquire" => Some(Activity::AwaitsLock),
            "planned_change" => line
                .change
                .as_ref()
                .filter(|change| change.action == "replace")
                .map(|change| Activity::WillReplace(redactor.address(&change.resource.addr))),
            "refresh_start" => Some(Activity::Reads),
            "apply_start" if hook.action == "read" => Some(Activity::Reads),
            "apply_start" => Some(Activity::Began(operation())),
            "apply_complete" => Some(Activity::Completed(operation())),
            "apply_errored" => Some(Activity::Failed(operation())),
            _ => None,
        };
        self.activity.iter().for_each(|activity| self.creations.note(activity));
        if let Some(change) = &line.change {
            self.count(&line.kind, change, redactor);
        }
        let is_changed = |it: &&PlannedOutput| it.action.as_ref().is_some_and(|it| it != "noop");
        self.changes.outputs += line.outputs.values().filter(is_changed).count() as i64;
        self.was_disturbed |= line.kind == "log" && line.message.contains("Interrupt received");

        let Some(diagnostic) = line.diagnostic else {
            let subject = line.change.map_or(hook.resource.addr, |change| change.resource.addr);
            return match line.message.strip_prefix(&subject) {
                Some(rest) => redactor.address(&subject) + &redactor.redact(rest),
                None => redactor.redact(&line.message),
            };
        };
        self.was_disturbed |= PROVIDER_LOST.contains(&diagnostic.summary.as_str());
        let problem = EngineError {
            summary: redactor.redact(&diagnostic.summary),
            place: diagnostic
                .range
                .map(|range| format!("{} line {}", range.filename, range.start.line)),
            detail: redactor.redact(&diagnostic.detail),
        };
        let said = format!("{}: {problem}", diagnostic.severity);
        if diagnostic.severity == "error" && self.errors.len() < MAX_ERRORS {
            self.errors.push(problem);
        }
        let Some(held_back) = &mut self.held_back else { return said };
        held_back.extend((held_back.len() < MAX_HELD_BACK).then_some(said));
        String::new()
    }

    /// Counts what the engine's summary omits: moves, and with Terraform also forgotten resources.
    fn count(&mut self, kind: &str, change: &PlannedChange, redactor: &Redactor) {
        let (changes, address) = (&mut self.changes, redactor.address(&change.resource.addr));
        let hash = digest(&SHA256, format!("{kind} {} {address}", change.action).as_bytes());
        changes.shape.resize(hash.as_ref().len(), 0);
        changes.shape.iter_mut().zip(hash.as_ref()).for_each(|(sum, byte)| *sum ^= byte);
        if kind != "planned_change" || change.action == "read" {
            return;
        }
        let action = if change.action == "remove" { "forget" } else { &change.action };
        changes.forget += i64::from(action == "forget");
        changes.moved += i64::from(change.previous_resource.is_some());
        if changes.examples.len() < MAX_EXAMPLES {
            changes.examples.push(shorten(&format!("{action} {address}"), MAX_DETAIL_BYTES));
        }
        changes.replaces.extend((action == "replace").then(|| address.clone()));
        changes.creates.extend((!CREATE_NOTHING.contains(&action)).then_some(address));
    }

    /// Whether it crashed, was interrupted or lost a provider, so that the state may lack changes.
    pub fn was_cut_off(&self) -> bool {
        self.exit_code != Some(0) && (self.has_crashed() || self.interrupted || self.was_disturbed)
    }

    /// Redacts the output again with the latest secrets, and returns the lines that were held back.
    pub fn mask_again(&mut self, redactor: &Redactor) -> Vec<String> {
        let errors = self.errors.iter_mut().flat_map(|it| [&mut it.summary, &mut it.detail]);
        errors.chain(&mut self.tail).for_each(|text| *text = redactor.redact(text));
        let held_back = self.held_back.take().unwrap_or_default();
        held_back.iter().map(|line| shorten(&redactor.redact(line), MAX_LOG_LINE_BYTES)).collect()
    }

    /// Whether a signal killed it, or it panicked.
    pub fn has_crashed(&self) -> bool {
        self.exit_code.is_none() || self.has_panicked
    }

    /// Whether it crashed, or failed to take or release its own lock. An error on acquiring that
    /// has `Lock Info` is about someone else's lock.
    pub fn may_have_left_lock(&self) -> bool {
        let is_about_own_lock = |problem: &EngineError| {
            let text = format!("{} {}", problem.summary, problem.detail).to_lowercase();
            let mentions = |words: &[&str]| words.iter().any(|word| text.contains(word));
            mentions(&["releasing the state lock", "unlocking the state"])
                || (mentions(&["acquiring the state lock", "/leases"])
                    && !mentions(&["lock info:"]))
        };
        self.has_crashed() || self.errors.iter().any(is_about_own_lock)
    }

    fn read_text(&mut self, line: String) -> String {
        let text = line.trim();
        self.has_panicked |= text.starts_with("goroutine ") && text.ends_with("]:");
        // These show source lines, and the values in them.
        let is_snippet = text.starts_with(['│', '├'])
            || text
                .split_once(':')
                .is_some_and(|(number, _)| line.starts_with(' ') && number.parse::<u64>().is_ok());
        if is_snippet {
            return String::new();
        }
        if let Some(summary) = line.strip_prefix("Error: ") {
            self.in_error = self.errors.len() < MAX_ERRORS;
            if self.in_error {
                self.errors
                    .push(EngineError { summary: summary.to_owned(), ..EngineError::default() });
            }
        } else if line.starts_with("Warning: ") {
            self.in_error = false;
        } else if let Some(problem) =
            self.errors.last_mut().filter(|_| self.in_error && !text.is_empty())
        {
            match line.strip_prefix("  on ") {
                Some(place) => {
                    problem.place = Some(
                        place
                            .split(", in ")
                            .next()
                            .unwrap_or(place)
                            .trim_end_matches(':')
                            .to_owned(),
                    );
                }
                None if problem.detail.len() < MAX_DETAIL_BYTES => {
                    problem.detail += &format!("{text} ")
                }
                None => {}
            }
        }
        line
    }

    /// Returns [`Self::failure`] unless it exited with 0.
    pub fn require_success(&self, stage: Stage) -> Result<(), Failure> {
        if self.exit_code == Some(0) { Ok(()) } else { Err(self.failure(stage)) }
    }

    /// The failure that its errors describe, or its last lines if it reported none.
    pub fn failure(&self, stage: Stage) -> Failure {
        let mut failure = self.failure_from_errors(stage);
        if let Some(blame) = self.out_of_memory.as_ref().filter(|_| !self.interrupted) {
            failure.message = format!("{blame}.\n{}", failure.message);
        }
        Failure { needs_init: self.asks_for_init && !self.interrupted, ..failure }
    }

    fn failure_from_errors(&self, stage: Stage) -> Failure {
        if self.interrupted {
            return Failure::cancelled(stage);
        }
        if self.errors.is_empty() {
            let ending = self
                .exit_code
                .map_or("was killed".to_owned(), |code| format!("exited with {code}"));
            let message = match self.tail.join("\n").trim_end() {
                "" => format!("the engine {ending}, and printed nothing"),
                tail => format!("the engine {ending} after:\n{tail}"),
            };
            return Failure::retryable(stage, message);
        }
        let is_invalid = |problem: &EngineError| match stage {
            Stage::Init => {
                problem.place.is_some()
                    && !NETWORK_ERRORS.iter().any(|word| problem.summary.contains(word))
            }
            Stage::Plan => BAD_VARIABLES.contains(&problem.summary.as_str()),
            _ => false,
        };
        let cause =
            if self.errors.iter().any(is_invalid) { Cause::Invalid } else { Cause::Unspecified };
        Failure::new(
            stage,
            cause,
            self.errors.iter().map(EngineError::to_string).collect::<Vec<_>>().join("\n"),
        )
    }

    /// Whether an error names a file and line.
    pub fn has_located_error(&self) -> bool {
        self.errors.iter().any(|problem| problem.place.is_some())
    }

    /// Whether both have an error with the same summary, file and line.
    pub fn shares_an_error_with(&self, other: &Self) -> bool {
        let same = |one: &EngineError, two: &EngineError| {
            one.summary == two.summary && one.place == two.place
        };
        self.errors.iter().any(|one| other.errors.iter().any(|two| same(one, two)))
    }
}

impl std::fmt::Display for EngineError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if let Some(place) = &self.place {
            write!(f, "{place}: ")?;
        }
        let detail = self.detail.trim();
        match &detail[..detail.floor_char_boundary(MAX_DETAIL_BYTES)] {
            "" => write!(f, "{}", self.summary),
            detail => write!(f, "{}. {detail}", self.summary),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn failed(output: &str) -> CommandOutput {
        let mut report = CommandOutput { exit_code: Some(1), ..CommandOutput::default() };
        let redactor = Redactor::new(["hunter2".to_owned()]);
        output.lines().for_each(|line| drop(report.read(line, &redactor)));
        report
    }

    #[test]
    fn a_syntax_error_in_init_names_its_place_and_is_not_retried() {
        let output = "Error: Bad block\n\n  on a.tf line 7, in resource \"x\":\n   7: token = \"abc\"\n\nClose\nit.\n";
        let failure = failed(output).failure(Stage::Init);
        assert_eq!(
            (failure.cause(), failure.message.as_str()),
            (Cause::Invalid, "a.tf line 7: Bad block. Close it.")
        );
    }

    #[test]
    fn only_an_error_that_names_the_command_asks_for_init() {
        let asks = |text| failed(text).failure(Stage::Plan).needs_init;
        assert!(asks("Error: Module not installed\n\nRun \"tofu init\" to install all modules.\n"));
        assert!(!asks("Error: Invalid affinity\n\nThe definition is not valid.\n"));
    }

    #[test]
    fn a_failed_download_is_retried() {
        let output = "Error: Failed to download module\n\n  on a.tf line 1:\n   1: module \"m\" {\n\nNo route.\n";
        assert_eq!(failed(output).failure(Stage::Init).cause(), Cause::Unspecified);
    }

    #[test]
    fn a_diagnostic_loses_its_snippet_and_its_secrets() {
        let line = json!({ "@message": "Error: Denied", "type": "diagnostic", "diagnostic": {
            "severity": "error", "summary": "Denied", "detail": "hunter2 is wrong",
            "range": { "filename": "a.tf", "start": { "line": 2 } },
            "snippet": { "values": [{ "statement": "is \"abc\"" }] },
        }});
        assert_eq!(
            failed(&line.to_string()).failure(Stage::Plan).message,
            "a.tf line 2: Denied. (sensitive) is wrong"
        );
    }

    #[test]
    fn only_an_engine_that_was_stopped_or_lost_a_provider_counts_as_cut_off() {
        let error = |summary| json!({ "@message": "", "diagnostic": { "severity": "error", "summary": summary } });
        assert!(failed(&error("Plugin did not respond").to_string()).was_cut_off());
        assert!(!failed(&error("Access denied").to_string()).was_cut_off());
    }

    #[test]
    fn a_crash_is_reported_with_its_last_lines() {
        assert_eq!(
            failed("panic: oh").failure(Stage::Plan).message,
            "the engine exited with 1 after:\npanic: oh"
        );
    }

    #[test]
    fn fuzzed_output_never_shows_a_secret() {
        let samples = [
            "Error: hunter2\n\n  on a.tf line 7, in x:\n   7: token\n\nhunter2 is wrong\n",
            r#"{"@message":"hunter2","type":"planned_change","change":{"resource":{"addr":"a.b[\"hunter2\"]"},"action":"create"}}"#,
            r#"{"@message":"","diagnostic":{"severity":"error","summary":"hunter2","detail":"hunter2","range":{"filename":"a.tf","start":{"line":2}}}}"#,
        ];
        nigari_testing::text(&samples, |output| {
            let report = failed(output);
            let said = (report.failure(Stage::Plan).message, report.tail);
            assert!(!format!("{said:?}").contains("hunter2"));
            // Only an address's keys can come from a value. Its names are in the module's files.
            assert!(report.changes.examples.iter().all(|it| !it.contains("\"hunter2")));
        });
    }
}
