//! What applies that were cut off may have created, until a state tracks it or someone has looked.

use kube::ResourceExt;
use nigari_api::{
    names::CHECKED_RUN,
    run::Creation,
    terraform::{ActiveRun, Claim, TerraformStatus},
};
use nigari_runner::protocol::{self, Finished};

use super::facts::Book;
use crate::problem::reason::APPLY_CUT_OFF;

const CONDITION: &str = "UntrackedResources";
const MAX_NAMED: usize = 10;
const MAX_IN_DOUBT: usize = 1000;

pub(crate) fn creation(heard: &protocol::Creation) -> Creation {
    Creation {
        address: heard.address.clone(),
        started: true,
        finished: heard.finished,
        id: Some(heard.id.clone()).filter(|id| !id.is_empty()),
        replaces: heard.replaces.then_some(true),
        predecessor_destroyed: heard.predecessor_destroyed.then_some(true),
    }
}

/// What is in doubt, in words. `None` if nothing is.
pub(crate) fn list_doubts(status: &TerraformStatus) -> Option<String> {
    let named = Vec::from_iter(status.in_doubt.iter().take(MAX_NAMED).map(Creation::to_string));
    match (status.in_doubt.len() - named.len()) as i64 + status.more_in_doubt.unwrap_or_default() {
        0 => Some(named.join(", ")).filter(|_| !named.is_empty()),
        more if named.is_empty() => Some(format!("{more} resources that the plan created")),
        more => Some(format!("{}, and {more} more", named.join(", "))),
    }
}

/// A runner that is lost may have been behind its engine, so every create of the plan is in doubt.
fn unheard(claim: &Claim, heard: &[Creation]) -> (Vec<Creation>, i64) {
    let others =
        claim.creates.iter().filter(|address| heard.iter().all(|it| it.address != **address));
    let others = others.map(|address| Creation {
        address: address.clone(),
        replaces: claim.replaces.contains(address).then_some(true),
        ..Creation::default()
    });
    let all = Vec::from_iter(heard.iter().cloned().chain(others));
    let more = claim.changes.add - all.len() as i64;
    (all, more.max(0))
}

impl Book<'_> {
    /// For a run that has failed. Returns the warning, if it has left anything in doubt.
    pub(super) fn note_cut_off(
        &mut self,
        run: &ActiveRun,
        finished: Option<&Finished>,
    ) -> Option<String> {
        let (claim, progress) = (run.claim.as_ref()?, self.seen.progress.as_ref());
        let was_cut_off = progress.and_then(|it| it.trace.as_ref()).is_some_and(|it| it.cut_off);
        let (doubts, more) = match finished.map(|finished| &finished.journal) {
            Some(Some(journal)) => (journal.unsaved.iter().map(creation).collect(), journal.more),
            Some(None) if !was_cut_off => return None,
            _ => unheard(claim, progress.map_or(&[], |it| &it.journal)),
        };
        if doubts.is_empty() && more == 0 {
            return None;
        }
        let status = &mut self.report.status;
        status
            .in_doubt
            .retain(|earlier| doubts.iter().all(|it: &Creation| it.address != earlier.address));
        status.in_doubt.extend(doubts);
        let cut = status.in_doubt.drain(MAX_IN_DOUBT.min(status.in_doubt.len())..).count() as i64;
        status.more_in_doubt =
            Some(status.more_in_doubt.unwrap_or_default() + more + cut).filter(|it| *it > 0);
        status.cut_off_run = Some(run.name.clone());
        let message = self.describe_doubts()?;
        self.report.notify(true, APPLY_CUT_OFF, message);
        Some("Resources may be untracked: they may exist, and be missing from the state".to_owned())
    }

    /// Takes these addresses out of doubt.
    pub(super) fn settle(&mut self, addresses: &[String]) {
        if !self.report.status.in_doubt.is_empty() {
            self.report.status.in_doubt.retain(|doubt| !addresses.contains(&doubt.address));
            self.describe_doubts();
        }
    }

    /// For when a person has approved a plan that creates what is in doubt.
    pub(super) fn accept_doubts(&mut self, claim: &Claim) {
        self.report.status.more_in_doubt = None;
        self.report.status.in_doubt.retain(|doubt| {
            claim.changes.add <= claim.creates.len() as i64
                && !claim.creates.contains(&doubt.address)
        });
        self.describe_doubts();
    }

    pub(super) fn forget_checked_run(&mut self) {
        let status = &mut self.report.status;
        if status.cut_off_run.is_some()
            && status.cut_off_run.as_ref() == self.seen.annotation(CHECKED_RUN)
        {
            (status.in_doubt, status.more_in_doubt) = (Vec::new(), None);
            self.describe_doubts();
        }
    }

    /// Brings the condition in line with the list, and returns its message.
    fn describe_doubts(&mut self) -> Option<String> {
        let status = &mut self.report.status;
        let Some((doubts, run)) = list_doubts(status).zip(status.cut_off_run.clone()) else {
            status.cut_off_run = None;
            self.conditions().remove(CONDITION);
            return None;
        };
        let name = self.seen.object.name_any();
        let message = format!(
            "The apply of {run} was cut off. These may exist, and be missing from the state: {doubts}. \
             Import those that exist with `nigari recover {name} --import`. If none does, run \
             `nigari recover {name} --create`"
        );
        self.condition(CONDITION, Some(true), APPLY_CUT_OFF, &message);
        Some(message)
    }
}
