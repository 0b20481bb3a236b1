//! Tells the user's edits from files that runs write, so that runs do not trigger runs for ever.
//!
//! A change between runs is an edit. A change during a run may be either, so it is planned when the
//! run ends, but only for [`STREAK`] runs in a row.

use std::{collections::BTreeMap, mem::take, path::PathBuf};

use nigari_api::Terraform;
use nigari_source::checkout::{Change, Changes};

/// A file that changes during this many plans, or applies, in a row counts as written by them.
const STREAK: usize = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Phase {
    #[default]
    Idle,
    Planning,
    Applying,
}

impl Phase {
    pub fn of(object: &Terraform) -> Self {
        match object.status.as_ref().and_then(|status| status.active_run.as_ref()) {
            None => Self::Idle,
            Some(run) if run.spec.plan.is_some() || run.claim.is_some() => Self::Applying,
            Some(_) => Self::Planning,
        }
    }
}

#[derive(Default)]
pub(crate) struct ChangeTracker {
    phase: Phase,
    is_edited: bool,
    during_run: Changes,
    /// During how many plans in a row each file was rewritten.
    plans: BTreeMap<PathBuf, usize>,
    /// During how many plans in a row any files were added or removed.
    plans_with_new_files: usize,
    /// During how many applies in a row the configuration changed.
    applies: usize,
    /// A file that the last apply may have written, if nothing was edited since.
    suspect: Option<PathBuf>,
}

impl ChangeTracker {
    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn note(&mut self, changes: Changes) {
        for (file, change) in changes {
            match (self.phase, change) {
                (Phase::Idle, _) | (Phase::Planning, Change::Configuration) => self.note_edit(),
                // `init` rewrites this file.
                _ if file.ends_with(".terraform.lock.hcl") => {}
                _ => drop(self.during_run.entry(file).or_insert(change)),
            }
        }
    }

    pub fn note_edit(&mut self) {
        (self.is_edited, self.suspect, self.applies) = (true, None, 0);
    }

    /// A plan has found no changes, so later plans are not caused by the last apply's files.
    pub fn note_settled(&mut self) {
        self.suspect = None;
    }

    /// Whether an edit was noted since the last call.
    pub fn is_edited(&mut self) -> bool {
        take(&mut self.is_edited)
    }

    /// Sets the phase. Returns whether a run just ended with file changes that need a plan.
    pub fn enter(&mut self, phase: Phase, say: &mut dyn FnMut(&str)) -> bool {
        match std::mem::replace(&mut self.phase, phase) {
            ended if ended == phase => false,
            Phase::Idle => false,
            Phase::Planning => self.after_plan(say) | self.is_edited(),
            Phase::Applying => self.after_apply() | self.is_edited(),
        }
    }

    fn after_plan(&mut self, say: &mut dyn FnMut(&str)) -> bool {
        let (earlier, mut is_due) = (take(&mut self.plans), false);
        if self.during_run.values().any(|change| *change == Change::AddedOrRemoved) {
            self.plans_with_new_files += 1;
            is_due = self.plans_with_new_files < STREAK;
        } else {
            self.plans_with_new_files = 0;
        }
        for (file, change) in take(&mut self.during_run) {
            let count = earlier.get(&file).map_or(1, |count| count + 1);
            if count == STREAK {
                say(&format!("Every plan rewrites {}, so that starts no other.", file.display()));
            }
            is_due |= change == Change::Rewritten && count < STREAK;
            self.plans.insert(file, count);
        }
        is_due
    }

    fn after_apply(&mut self) -> bool {
        let changes = take(&mut self.during_run);
        let is_configured = changes.values().any(|change| *change == Change::Configuration);
        self.applies = if is_configured { self.applies + 1 } else { 0 };
        let is_due = !changes.is_empty();
        self.suspect =
            changes.into_keys().next().filter(|_| !is_configured || self.applies >= STREAK);
        is_due
    }

    /// A warning, if the current plan may be caused only by files that the last apply wrote.
    pub fn doubt(&self) -> Option<String> {
        let file = self.suspect.as_ref()?.display();
        Some(format!(
            "it follows only from files that the last apply may have written, such as {file}"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a plan is due after a run during which one file had this change.
    fn run(echoes: &mut ChangeTracker, phase: Phase, change: Change) -> bool {
        echoes.enter(phase, &mut |_| ());
        echoes.note([("file".into(), change)].into());
        echoes.enter(Phase::Idle, &mut |_| ())
    }

    #[test]
    fn files_that_plans_write_stop_triggering_plans_but_edits_do_not() {
        let echoes = &mut ChangeTracker::default();
        let due = [Change::Rewritten; 4].map(|change| run(echoes, Phase::Planning, change));
        assert_eq!(due, [true, true, false, false]);
        let due = [Change::AddedOrRemoved; 4].map(|change| run(echoes, Phase::Planning, change));
        assert_eq!(due, [true, true, false, false]);
        assert!((0..9).all(|_| run(echoes, Phase::Planning, Change::Configuration)));
    }

    #[test]
    fn repeated_applies_that_rewrite_the_configuration_need_confirmation() {
        let echoes = &mut ChangeTracker::default();
        let doubted = [Change::Configuration; 3]
            .map(|change| run(echoes, Phase::Applying, change) && echoes.doubt().is_some());
        assert_eq!(doubted, [false, false, true]);
        echoes.note([("file".into(), Change::Rewritten)].into());
        assert!(echoes.is_edited() && echoes.doubt().is_none());
    }
}
