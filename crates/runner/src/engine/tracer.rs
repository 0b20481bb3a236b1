//! Building a [`Trace`] from one command's output: its state lock and its unfinished changes.

use std::collections::BTreeSet;

use nigari_base::text::shorten;
use nigari_protocol::Trace;
use nigari_tofu::{
    creations::Creations,
    output::{Activity, CommandOutput, Operation},
};

use crate::journal::unix_micros;

/// These limits keep a trace within a termination message.
const MAX_LISTED: usize = 10;
const MAX_LISTED_BYTES: usize = 150;

#[derive(Default)]
pub(super) struct Tracer {
    pub trace: Trace,
    in_flight: BTreeSet<String>,
    creations: Creations,
}

impl Tracer {
    /// For a command that starts now.
    pub fn start(may_lock: bool) -> Self {
        let mut tracer = Self::default();
        if may_lock {
            tracer.trace.host = rustix::system::uname().nodename().to_string_lossy().into_owned();
            tracer.trace.started = unix_micros();
        }
        tracer
    }

    pub fn note(&mut self, activity: Activity, is_interrupted: bool) {
        let trace = &mut self.trace;
        // The engine touches a resource only under the lock.
        if !matches!(activity, Activity::AwaitsLock | Activity::WillReplace(_))
            && trace.started > 0
            && trace.locked == 0
        {
            trace.locked = unix_micros();
        }
        self.creations.note(&activity);
        trace.creations = self.creations.latest();
        let name = |change: Operation| format!("{} {}", change.action, change.address);
        match activity {
            Activity::AwaitsLock => trace.waited = true,
            Activity::Reads | Activity::WillReplace(_) => {}
            Activity::Began(change) => drop(self.in_flight.insert(name(change))),
            Activity::Completed(change) => {
                trace.completed += u32::from(self.in_flight.remove(&name(change)))
            }
            // After an interrupt, a failed operation may still have taken effect.
            Activity::Failed(_) if is_interrupted => {}
            Activity::Failed(change) => drop(self.in_flight.remove(&name(change))),
        }
        let listed = self.in_flight.iter().take(MAX_LISTED);
        trace.in_flight = listed.map(|change| shorten(change, MAX_LISTED_BYTES)).collect();
        trace.in_flight_count = self.in_flight.len() as u32;
    }

    /// The final trace. It is empty unless a lock or an unfinished change may remain.
    pub fn end(self, output: &CommandOutput) -> Trace {
        let has_begun = self.trace.completed > 0 || !self.in_flight.is_empty();
        let cut_off = (output.has_crashed() && has_begun)
            || (output.interrupted && !self.in_flight.is_empty());
        match (self.trace.started > 0 && output.may_have_left_lock(), cut_off) {
            (true, _) => Trace { ended: unix_micros(), cut_off, ..self.trace },
            (false, true) => Trace { started: 0, locked: 0, cut_off, ..self.trace },
            (false, false) => Trace::default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use nigari_tofu::redact::Redactor;

    use super::*;

    fn left_by(exit_code: Option<i32>, error: &str) -> Trace {
        let mut tracer = Tracer::start(true);
        let create = |address: &str| Operation {
            action: "create".into(),
            address: address.into(),
            id: String::new(),
        };
        for activity in [Activity::Began, Activity::Completed] {
            tracer.note(activity(create("a.done")), false);
        }
        tracer.note(Activity::Began(create("a.slow")), false);
        let mut output = CommandOutput::default();
        output.exit_code = exit_code;
        output.read(error, &Redactor::default());
        tracer.end(&output)
    }

    #[test]
    fn a_killed_engine_leaves_its_lock_and_its_changes() {
        let trace = left_by(None, "");
        assert!(trace.cut_off && trace.started <= trace.locked && trace.locked <= trace.ended);
        assert_eq!((trace.in_flight, trace.completed), (vec!["create a.slow".into()], 1));
    }

    #[test]
    fn only_an_error_about_its_own_lock_means_that_a_lock_was_left() {
        assert!(left_by(Some(1), "Error: Error releasing the state lock").ended > 0);
        for error in ["Error: Denied", "Error: Error acquiring the state lock. Lock Info: ID: a"] {
            assert_eq!(left_by(Some(1), error), Trace::default());
        }
    }
}
