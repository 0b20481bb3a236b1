//! Telling a person's edits from the files that runs write, so that runs never chase themselves.
//!
//! A change between runs is an edit. One during a run may be either. It is planned when the run
//! has ended, within limits that a run's own writing soon reaches.

use std::{collections::BTreeMap, mem::take, path::PathBuf};

use nigari_api::Terraform;
use nigari_source::checkout::{Change, Changes};

/// A file that changes during this many plans, or applies, in a row is taken to be their work.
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
pub(crate) struct Echoes {
    phase: Phase,
    is_edited: bool,
    during_run: Changes,
    /// During how many plans in a row each file was rewritten.
    plans: BTreeMap<PathBuf, usize>,
    /// During how many plans in a row files came or went, which may have new names each time.
    comings: usize,
    /// During how many applies in a row the configuration changed.
    applies: usize,
    /// A file that the last apply may have written, if nothing was edited since.
    suspect: Option<PathBuf>,
}

impl Echoes {
    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn note(&mut self, changes: Changes) {
        for (file, change) in changes {
            match (self.phase, change) {
                (Phase::Idle, _) | (Phase::Planning, Change::Configuration) => self.note_edit(),
                // `init` keeps it up to date.
                _ if file.ends_with(".terraform.lock.hcl") => {}
                _ => drop(self.during_run.entry(file).or_insert(change)),
            }
        }
    }

    pub fn note_edit(&mut self) {
        (self.is_edited, self.suspect, self.applies) = (true, None, 0);
    }

    /// A plan has found nothing to do, so no later one is an echo.
    pub fn note_settled(&mut self) {
        self.suspect = None;
    }

    /// Whether an edit has been noted since this was last asked.
    pub fn is_edited(&mut self) -> bool {
        take(&mut self.is_edited)
    }

    /// Returns whether a run has ended with this, and what changed meanwhile needs a plan.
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
        if self.during_run.values().any(|change| *change == Change::CameOrWent) {
            self.comings += 1;
            is_due = self.comings < STREAK;
        } else {
            self.comings = 0;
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

    /// Why the present plan may be only an echo of the last apply.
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

    /// Whether a plan is due after a run in which one file changes so.
    fn run(echoes: &mut Echoes, phase: Phase, change: Change) -> bool {
        echoes.enter(phase, &mut |_| ());
        echoes.note([("file".into(), change)].into());
        echoes.enter(Phase::Idle, &mut |_| ())
    }

    #[test]
    fn plans_that_rewrite_a_file_come_to_an_end_and_edits_never_do() {
        let echoes = &mut Echoes::default();
        let due = [Change::Rewritten; 4].map(|change| run(echoes, Phase::Planning, change));
        assert_eq!(due, [true, true, false, false]);
        let due = [Change::CameOrWent; 4].map(|change| run(echoes, Phase::Planning, change));
        assert_eq!(due, [true, true, false, false]);
        assert!((0..9).all(|_| run(echoes, Phase::Planning, Change::Configuration)));
    }

    #[test]
    fn applies_that_rewrite_the_configuration_end_in_a_question() {
        let echoes = &mut Echoes::default();
        let doubted = [Change::Configuration; 3]
            .map(|change| run(echoes, Phase::Applying, change) && echoes.doubt().is_some());
        assert_eq!(doubted, [false, false, true]);
        echoes.note([("file".into(), Change::Rewritten)].into());
        assert!(echoes.is_edited() && echoes.doubt().is_none());
    }
}
