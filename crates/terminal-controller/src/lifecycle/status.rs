//! The one place that writes a Terminal's status.

use jiff::Timestamp;
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use nigari_api::terminal::{LastError, LastOperation, READY, Readiness, Terminal, TerminalStatus};
use nigari_base::text::shorten;
use nigari_kube_ext::{
    conditions::{Conditions, whole_seconds},
    garden::failure::{call, unless_gone},
};
use serde_json::json;

use crate::context::Context;

const MAX_TEXT_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Processing,
    Succeeded,
    Error,
}

pub struct Status {
    pub next: TerminalStatus,
    /// Kept here and not read back, because terminal-controller-manager's CRD prunes our condition.
    written: TerminalStatus,
}

impl Status {
    pub fn of(terminal: &Terminal) -> Self {
        let written = terminal.status.clone().unwrap_or_default();
        Self { next: written.clone(), written }
    }

    /// Sets `lastOperation` and `lastError`. Returns whether they changed.
    pub fn report(&mut self, terminal: &Terminal, state: State, description: &str) -> bool {
        let is_ending = terminal.metadata.deletion_timestamp.is_some();
        let operation = LastOperation {
            type_: if is_ending { "Delete" } else { "Reconcile" }.to_owned(),
            state: format!("{state:?}"),
            description: shorten(description, MAX_TEXT_BYTES),
            last_update_time: whole_seconds(Timestamp::now()),
        };
        let gist = |it: &LastOperation| [&it.type_, &it.state, &it.description].map(String::clone);
        if self.next.last_operation.as_ref().map(gist) == Some(gist(&operation)) {
            return false;
        }
        self.next.last_error = (state == State::Error).then(|| LastError {
            description: operation.description.clone(),
            last_update_time: Some(operation.last_update_time.clone()),
        });
        self.next.last_operation = Some(operation);
        true
    }

    pub fn set_ready(&mut self, terminal: &Terminal, readiness: &Readiness) {
        let (generation, now) = (terminal.metadata.generation, Timestamp::now());
        let message = shorten(&readiness.message, MAX_TEXT_BYTES);
        let mut conditions = Conditions { list: &mut self.next.conditions, generation, now };
        conditions.set(READY, Some(readiness.is_ready()), &readiness.reason, &message);
    }

    /// Writes any change. Returns whether none is left to write.
    pub async fn write(&mut self, context: &Context, terminal: &Terminal) -> bool {
        if self.next == self.written {
            return true;
        }
        let mut status = json!(self.next);
        status["lastError"] = json!(self.next.last_error);
        status["watchers"] = json!(self.next.watchers);
        // The UID keeps this off a new Terminal of the same name.
        let change =
            Patch::Merge(json!({ "metadata": { "uid": terminal.uid() }, "status": status }));
        let (api, name, params) =
            (context.terminals_api(terminal), terminal.name_any(), PatchParams::default());
        match unless_gone(call("write the status", api.patch_status(&name, &params, &change)).await)
        {
            Ok(()) => self.written = self.next.clone(),
            Err(failure) => tracing::warn!(namespace = terminal.namespace(), name, "{failure}"),
        }
        self.next == self.written
    }
}
