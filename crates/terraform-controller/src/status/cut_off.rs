//! Resources "in doubt": those that an interrupted apply may have created outside the state. Each
//! is listed until the state tracks it or a person has checked.

use nigari_api::{
    Reason,
    names::CHECKED_RUN,
    run::Creation,
    terraform::{ActiveRun, Claim},
};
use nigari_kube_ext::events::EventKind;
use nigari_protocol::Finished;

use super::builder::StatusBuilder;
use crate::decide::list_doubts;

const CONDITION: &str = "UntrackedResources";
const MAX_IN_DOUBT: usize = 1000;

/// Every create of the plan, and how many more it does not list. A lost runner may not have
/// reported all that its engine began.
fn all_creates(claim: &Claim, reported: &[Creation]) -> (Vec<Creation>, i64) {
    let others =
        claim.creates.iter().filter(|address| reported.iter().all(|it| it.address != **address));
    let others = others.map(|address| Creation {
        address: address.clone(),
        replaces: claim.replaces.contains(address).then_some(true),
        ..Creation::default()
    });
    let all = Vec::from_iter(reported.iter().cloned().chain(others));
    let more = claim.changes.add - all.len() as i64;
    (all, more.max(0))
}

impl StatusBuilder<'_> {
    /// For a run that has failed. Returns the warning, if it has left anything in doubt.
    pub(super) fn note_cut_off(
        &mut self,
        run: &ActiveRun,
        finished: Option<&Finished>,
    ) -> Option<String> {
        let (claim, progress) = (run.claim.as_ref()?, self.seen.progress.as_ref());
        let was_cut_off = progress.and_then(|it| it.trace.as_ref()).is_some_and(|it| it.cut_off);
        let (doubts, more) = match finished.map(|finished| &finished.journal) {
            Some(Some(journal)) => {
                (journal.unsaved.iter().map(|it| it.stored()).collect(), journal.more)
            }
            Some(None) if !was_cut_off => return None,
            _ => all_creates(claim, progress.map_or(&[], |it| &it.journal)),
        };
        if doubts.is_empty() && more == 0 {
            return None;
        }
        let status = &mut self.update.status;
        status
            .in_doubt
            .retain(|earlier| doubts.iter().all(|it: &Creation| it.address != earlier.address));
        status.in_doubt.extend(doubts);
        let cut = status.in_doubt.drain(MAX_IN_DOUBT.min(status.in_doubt.len())..).count() as i64;
        status.more_in_doubt =
            Some(status.more_in_doubt.unwrap_or_default() + more + cut).filter(|it| *it > 0);
        status.cut_off_run = Some(run.name.clone());
        let message = self.describe_doubts()?;
        self.update.notify(EventKind::Warning, Reason::ApplyCutOff, message);
        let warning = match self.update.status.are_doubts_tainted() {
            true => "What it was creating may be unfinished, and the state has it as tainted",
            false => "Resources may be untracked: they may exist, and be missing from the state",
        };
        Some(warning.to_owned())
    }

    /// Removes these addresses from `inDoubt`.
    pub(super) fn settle(&mut self, addresses: &[String]) {
        if !self.update.status.in_doubt.is_empty() {
            self.update.status.in_doubt.retain(|doubt| !addresses.contains(&doubt.address));
            self.describe_doubts();
        }
    }

    /// For when a person has approved a plan that creates what is in doubt.
    pub(super) fn accept_doubts(&mut self, claim: &Claim) {
        self.update.status.more_in_doubt = None;
        self.update.status.in_doubt.retain(|doubt| {
            claim.changes.add <= claim.creates.len() as i64
                && !claim.creates.contains(&doubt.address)
        });
        self.describe_doubts();
    }

    pub(super) fn forget_checked_run(&mut self) {
        let status = &mut self.update.status;
        if status.cut_off_run.is_some()
            && status.cut_off_run.as_ref() == self.seen.annotation(CHECKED_RUN)
        {
            (status.in_doubt, status.more_in_doubt) = (Vec::new(), None);
            self.describe_doubts();
        }
    }

    /// Brings the condition in line with the list, and returns its message.
    fn describe_doubts(&mut self) -> Option<String> {
        let status = &mut self.update.status;
        let Some((doubts, run)) = list_doubts(status).zip(status.cut_off_run.clone()) else {
            status.cut_off_run = None;
            self.conditions().remove(CONDITION);
            return None;
        };
        let [import, create] =
            ["--import", "--create"].map(|it| self.seen.command("recover", &[it]));
        let message = match status.are_doubts_tainted() {
            true => format!(
                "The apply of {run} was cut off. These may be unfinished: {doubts}. To have them \
                 replaced, run `{create}`. To keep them as they are, run `{import}`"
            ),
            false => format!(
                "The apply of {run} was cut off. These may exist, and be missing from the state: \
                 {doubts}. Import those that exist with `{import}`. If none does, run `{create}`"
            ),
        };
        self.condition(CONDITION, Some(true), Reason::ApplyCutOff, &message);
        Some(message)
    }
}
