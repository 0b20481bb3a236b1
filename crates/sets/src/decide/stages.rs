//! Moves revisions from stage to stage.
//!
//! A revision is a stage's `candidate` until the earlier stages have proven it, then `offered`, and
//! then its `pin`. A commit that changes a candidate's witnesses replaces it, since it may be the
//! revert. That happens once: the next candidate keeps its witnesses until it is through or stuck,
//! so no rate of commits starves a stage.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use nigari_api::{
    Reason,
    set::{Move, Pin, StageStatus},
};
use nigari_kube_ext::conditions::whole_seconds;

use super::{
    proof::{Verdict, changes, judge},
    roster::Roster,
};
use crate::model::Observed;

const HISTORY: usize = 10;
/// A condition's time is cut to whole seconds.
const ROUNDING: Duration = Duration::from_secs(1);

/// What keeps a later revision from a stage.
pub(super) struct Wait {
    pub reason: Reason,
    pub message: String,
    pub until: Option<Timestamp>,
}

fn wait(reason: Reason, message: String) -> Option<Wait> {
    Some(Wait { reason, message, until: None })
}

/// The stored stages, in the spec's order. One without a revision starts where its objects are.
pub(super) fn initial(seen: &Observed) -> Vec<StageStatus> {
    let stage = |(index, name): (usize, &String)| {
        let stored = seen.status.stages.iter().find(|stage| stage.name == *name).cloned();
        let stage =
            stored.unwrap_or_else(|| StageStatus { name: name.clone(), ..StageStatus::default() });
        match stage.pin.is_none().then(|| pin_of_objects(seen, index)).flatten() {
            // It may have gone back, which only the lost status knew.
            Some(pin) => StageStatus {
                paused: (pin.id != seen.latest.id).then_some(true),
                pin: Some(pin),
                ..stage
            },
            None => stage,
        }
    };
    seen.rules.iter().map(|rule| &rule.name).enumerate().map(stage).collect()
}

fn pin_of_objects(seen: &Observed, index: usize) -> Option<Pin> {
    let wanted =
        Vec::from_iter(seen.render(Some(seen.latest))?.of_stage(index).map(|it| &it.member.key));
    // After a set is made again or its stages are edited, no member gets more than its stage had.
    let is_new = |name: &String| seen.status.stages.iter().all(|it| it.name != *name);
    let mut newest = BTreeMap::<&String, &Pin>::new();
    for place in wanted.iter().filter_map(|key| seen.members.get(key)).map(|it| &it.membership) {
        let known = newest.entry(&place.stage).or_insert(&place.pin);
        *known = std::cmp::max_by_key(known, &place.pin, |pin| pin.sequence);
    }
    let earlier = newest
        .into_values()
        .min_by_key(|pin| pin.sequence)
        .filter(|_| is_new(&seen.rules[index].name));
    let is_there = !wanted.is_empty() && wanted.iter().all(|key| seen.adoptable.contains(key));
    earlier.or(is_there.then_some(seen.latest)).cloned()
}

/// Returns what each stage waits for, if it is not at the latest revision.
pub(super) fn advance<'a>(
    seen: &Observed<'a>,
    roster: &Roster<'a>,
    stages: &mut [StageStatus],
) -> Vec<Option<Wait>> {
    let step = |index| {
        let unproven = prove(seen, roster, stages, index);
        let unmoved = take_offer(seen, roster, stages, index);
        // A stage that holds an offer may still have to wake for its candidate.
        let until = unproven.as_ref().and_then(|it| it.until);
        let behind = || {
            let earlier = stages[..index]
                .iter()
                .rev()
                .find(|it| it.offered.is_some() || it.candidate.is_some() || it.pin.is_none())?;
            wait(
                Reason::MemberWaits,
                format!("{} has yet to reach {}", seen.latest.short(), earlier.name),
            )
        };
        unmoved.or(unproven).or_else(behind).map(|wait| Wait { until, ..wait })
    };
    (0..seen.rules.len()).map(step).collect()
}

fn source_of<'s>(seen: &'s Observed, stages: &'s [StageStatus], index: usize) -> Option<&'s Pin> {
    index.checked_sub(1).map_or(Some(seen.latest), |earlier| stages[earlier].pin.as_ref())
}

fn sequence(pin: Option<&Pin>) -> i64 {
    pin.map_or(0, |pin| pin.sequence)
}

/// Chooses the stage's candidate, and offers it once it is proven and has soaked.
fn prove<'a>(
    seen: &Observed<'a>,
    roster: &Roster<'a>,
    stages: &mut [StageStatus],
    index: usize,
) -> Option<Wait> {
    let source = source_of(seen, stages, index).cloned();
    let least =
        stages[..index].iter().map(|it| sequence(it.pin.as_ref())).min().unwrap_or(i64::MAX);
    let present = sequence(stages[index].pin.as_ref());
    // An offer ends when an earlier stage goes back from it, or fails at it.
    let has_failed = |pin: &Pin| match judge(seen, roster, stages, index, pin).verdict {
        Verdict::Stuck(reason, _) => reason != Reason::MemberWaits,
        _ => false,
    };
    let offered = stages[index].offered.clone();
    stages[index].offered =
        offered.filter(|it| present < it.sequence && it.sequence <= least && !has_failed(it));

    let floor = present.max(sequence(stages[index].offered.as_ref()));
    let is_ahead = |pin: &Pin| floor < pin.sequence && pin.sequence <= least;
    let kept = stages[index].candidate.take().filter(is_ahead);
    let since = stages[index].soaking_since.take().filter(|_| kept.is_some());
    let source = source.filter(is_ahead).or(kept.clone())?;
    let mut candidate = kept.unwrap_or_else(|| source.clone());
    let (mut verdict, mut since) =
        (judge(seen, roster, stages, index, &candidate).verdict, since.map(|it| it.0));
    if verdict == Verdict::Replaced {
        stages[index].overtaken = Some(true);
    }
    if candidate != source && matches!(verdict, Verdict::Replaced | Verdict::Stuck(..)) {
        (verdict, since) = (judge(seen, roster, stages, index, &source).verdict, None);
        candidate = source;
    }

    let is_change = changes(seen, index, stages[index].pin.as_ref(), &candidate);
    let (stage, soak, short) =
        (&mut stages[index], seen.rules[index].soak, candidate.short().to_owned());
    stage.candidate = Some(candidate);
    match verdict {
        Verdict::Proven(ready) => {
            let since = since.or(ready).filter(|_| is_change && !soak.is_zero());
            if let Some(until) = since.map(|it| it + soak + ROUNDING).filter(|it| seen.now < *it) {
                stage.soaking_since = since.map(Time);
                let message = format!("{short} soaks until {:.0}", until);
                return Some(Wait { reason: Reason::Soaking, message, until: Some(until) });
            }
            (stage.offered, stage.overtaken) = (stage.candidate.take(), None);
            // A later revision may be through as well.
            prove(seen, roster, stages, index)
        }
        Verdict::Pending(why) => {
            // A witness that runs again with the same content does not begin the soak anew.
            stage.soaking_since = since.map(Time);
            wait(Reason::Progressing, format!("{short} waits: {why}"))
        }
        Verdict::Stuck(Reason::MemberFailed | Reason::MemberGone, why) => {
            wait(Reason::MemberWaits, format!("{short} is held: {why}"))
        }
        Verdict::Stuck(reason, why) => wait(reason, format!("{short} is held: {why}")),
        Verdict::Replaced => {
            wait(Reason::Progressing, format!("{short} was overtaken before it was proven"))
        }
    }
}

/// Moves the stage to its offer, unless that needs a person or would cut a later stage's proof short.
fn take_offer<'a>(
    seen: &Observed<'a>,
    roster: &Roster<'a>,
    stages: &mut [StageStatus],
    index: usize,
) -> Option<Wait> {
    let stage = &stages[index];
    let offered = stage.offered.clone()?;
    let is_change = changes(seen, index, stage.pin.as_ref(), &offered);
    let (short, set) = (offered.short(), seen.set);
    let command = format!("`nigari promote {} {} -n {}`", set.name, stage.name, set.namespace);
    if stage.paused == Some(true) || (seen.rules[index].is_manual && is_change) {
        let why = if stage.paused == Some(true) { "It is paused, so " } else { "" };
        return wait(Reason::AwaitingPromotion, format!("{why}{short} waits for {command}"));
    }
    let needs_witnesses =
        |later: &usize| is_protected(seen, roster, stages, *later, index, &offered);
    if let Some(later) = (index + 1..stages.len()).find(needs_witnesses).map(|it| &stages[it]) {
        let proven = later.candidate.as_ref().map_or("", Pin::short);
        let message = format!(
            "{short} waits until {proven} is proven for {}. To drop that one, run {command}",
            later.name
        );
        return wait(Reason::Soaking, message);
    }
    move_to(&mut stages[index], offered, seen.now, is_change);
    None
}

/// Whether stage `index` must not move to `next`, for the sake of the candidate of stage `later`.
fn is_protected<'a>(
    seen: &Observed<'a>,
    roster: &Roster<'a>,
    stages: &[StageStatus],
    later: usize,
    index: usize,
    next: &Pin,
) -> bool {
    let stage = &stages[later];
    // A stage that has an offer is not starved.
    let Some(candidate) = stage.candidate.as_ref().filter(|_| stage.offered.is_none()) else {
        return false;
    };
    let proof = judge(seen, roster, stages, later, candidate);
    if proof.nearest.first().is_none_or(|it| it.member.stage != index) {
        return false;
    }
    let was_overtaken = stage.overtaken == Some(true);
    let would_replace = proof.nearest.iter().any(|it| {
        seen.render(Some(next)).and_then(|next| next.content_of(&it.member.key))
            != Some(&it.content)
    });
    // A module with unpinned providers runs at every revision, and might never be seen ready.
    let is_soaking =
        stage.soaking_since.as_ref().is_some_and(|it| seen.now < it.0 + seen.rules[later].soak);
    let would_restart =
        !would_replace && !is_soaking && stages[index].pin.as_ref() != Some(candidate);
    match proof.verdict {
        Verdict::Proven(_) => was_overtaken && would_replace,
        Verdict::Pending(_) => (was_overtaken && would_replace) || would_restart,
        Verdict::Stuck(..) | Verdict::Replaced => false,
    }
}

/// Returns the entry in its history, if the move `is_news`.
pub(super) fn move_to(
    stage: &mut StageStatus,
    to: Pin,
    now: Timestamp,
    is_news: bool,
) -> Option<&mut Move> {
    stage.offered.take_if(|offered| offered.sequence <= to.sequence);
    let from = stage.pin.replace(to.clone());
    if !is_news {
        return None;
    }
    let at = whole_seconds(now);
    stage.history.insert(
        0,
        Move { from, to, at, promoter: None, reason: None, skipped: None, promotion: None },
    );
    stage.history.truncate(HISTORY);
    stage.history.first_mut()
}
