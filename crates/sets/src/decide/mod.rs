//! Every choice of a pass. Nothing here does I/O or reads a clock.
//!
//! `roster` says which object is which member. `stages` moves each stage's revision, by what `proof`
//! finds in the earlier ones and what `promotion` allows. `rollout` then chooses the members to write,
//! and `report` puts it all into words.

mod promotion;
mod proof;
mod report;
mod rollout;
mod roster;
#[cfg(test)]
mod simulation;
mod stages;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use nigari_api::set::{PromotionStatus, TerraformSetStatus};
use nigari_kube_ext::events::Notice;
pub(crate) use report::Summary;

use self::roster::Roster;
use crate::model::{Observed, Write};

pub(crate) struct Decision<'a> {
    /// Without new conditions. It must be stored before any of `writes` is made.
    pub status: TerraformSetStatus,
    pub summary: Summary,
    pub writes: Vec<Write<'a>>,
    /// For the observed request.
    pub answer: Option<PromotionStatus>,
    pub notices: Vec<Notice>,
    /// When a soak ends.
    pub wake_at: Option<Timestamp>,
}

pub(crate) fn decide<'a>(seen: &Observed<'a>) -> Decision<'a> {
    let mut stages = stages::initial(seen);
    let answer = seen.request.map(|request| promotion::carry_out(seen, &mut stages, request));
    let (roster, before) = (Roster::of(seen, &stages), stages.clone());
    let waits = stages::advance(seen, &roster, &mut stages);
    let has_moved = stages.iter().zip(&before).any(|(now, before)| now.pin != before.pin);
    let roster = if has_moved { Roster::of(seen, &stages) } else { roster };
    let rollout = rollout::plan(seen, &roster, &stages);
    let (status, summary) = report::status(seen, &roster, &rollout, stages, &waits);
    Decision {
        notices: report::notices(seen.status, &status),
        wake_at: waits.iter().flatten().filter_map(|wait| wait.until).min(),
        writes: rollout.writes,
        status,
        summary,
        answer,
    }
}
