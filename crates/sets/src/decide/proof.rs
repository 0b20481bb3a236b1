//! Whether the earlier stages have proven a revision for a later one.
//!
//! Its *witnesses* are the members of the earlier stages that differ between that revision and the
//! later stage's own. So a fault that an earlier commit brought holds every commit after it, and a
//! commit that changes only the later stage has no witness to wait for.

use std::collections::HashSet;

use jiff::Timestamp;
use nigari_api::{
    Reason,
    set::{Pin, Progress, StageStatus},
};
use nigari_generators::Fault;

use super::roster::Roster;
use crate::model::{Observed, Render, Wanted};

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    /// Every witness is ready, the last of them since this time.
    Proven(Option<Timestamp>),
    Pending(String),
    /// Only a person or another commit can help.
    Stuck(Reason, String),
    /// A witness has moved on to other content.
    Replaced,
}

pub(super) struct Proof<'a> {
    pub verdict: Verdict,
    /// The witnesses in the last stage that has any. Those in stages before it have proven the
    /// revision for that stage, and are free to move on.
    pub nearest: Vec<&'a Wanted>,
}

/// Whether a move of stage `index` adds, changes or removes one of its members.
pub(super) fn changes(seen: &Observed, index: usize, from: Option<&Pin>, to: &Pin) -> bool {
    let Some((from, to)) = seen.render(from).zip(seen.render(Some(to))) else { return true };
    from.of_stage(index).count() != to.of_stage(index).count()
        || to.of_stage(index).any(|wanted| differs(wanted, Some(from)))
}

fn differs(wanted: &Wanted, other: Option<&Render>) -> bool {
    other.and_then(|it| it.content_of(&wanted.member.key)) != Some(&wanted.content)
}

pub(super) fn judge<'a>(
    seen: &Observed<'a>,
    roster: &Roster<'a>,
    stages: &[StageStatus],
    index: usize,
    candidate: &Pin,
) -> Proof<'a> {
    let without_witness = |verdict| Proof { verdict, nearest: Vec::new() };
    let render = match seen.renders.get(&candidate.id) {
        Some(Ok(render)) => &**render,
        Some(Err(problem)) => {
            return without_witness(Verdict::Stuck(problem.reason, problem.to_string()));
        }
        None => return without_witness(Verdict::Pending("it has not been read yet".to_owned())),
    };
    let own = seen.render(stages[index].pin.as_ref());
    if let Some(fault) = render.faults.iter().find(|it| leaves_unproven(it, render, own, index)) {
        return without_witness(Verdict::Stuck(Reason::InvalidMember, fault.to_string()));
    }
    let is_witness = |wanted: &&Wanted| {
        wanted.member.stage < index
            && differs(wanted, own)
            && roster.claim(&wanted.member.key).is_none_or(|it| it.member.stage < index)
    };
    let witnesses = Vec::from_iter(render.members.iter().filter(is_witness));
    let last = witnesses.iter().map(|wanted| wanted.member.stage).max();
    let (mut since, mut pending, mut stuck, mut is_replaced) = (None, None, None, false);
    for wanted in &witnesses {
        let (key, stage) = (&wanted.member.key, &stages[wanted.member.stage]);
        let Some(present) = seen.render(stage.pin.as_ref()) else {
            pending.get_or_insert_with(|| format!("{} has no revision to run", stage.name));
            continue;
        };
        if differs(wanted, Some(present)) {
            if stage.pin.as_ref().is_some_and(|pin| pin.sequence < candidate.sequence) {
                stuck.get_or_insert_with(|| {
                    (Reason::MemberWaits, format!("{} is not at it", stage.name))
                });
            } else {
                is_replaced |= Some(wanted.member.stage) == last;
            }
            continue;
        }
        let object = roster.object(key);
        let refusal = seen.refusal(roster.object_key(key)).or(roster.conflicts.get(key));
        let reason = match object.map(|it| (it.progress, it.membership.content == wanted.content)) {
            _ if let Some(ready) = object.filter(|it| it.is_ready_with(&wanted.content)) => {
                since = since.max(Some(ready.since));
                continue;
            }
            _ if refusal.is_some() => Some((Reason::InvalidMember, "cannot be written")),
            Some((Progress::Failed, true)) => Some((Reason::MemberFailed, "has failed")),
            Some((Progress::Waiting, true)) => Some((Reason::MemberWaits, "waits for a person")),
            None if !roster.gone.is_empty() => Some((Reason::MemberGone, "is not created yet")),
            _ => None,
        };
        match reason {
            Some((reason, what)) => {
                stuck = stuck.or(Some((reason, format!("{} {what}", key.name))))
            }
            None => pending = pending.or(Some(format!("{} is not ready yet", key.name))),
        }
    }
    let verdict = match (stuck, pending) {
        (Some((reason, why)), _) => Verdict::Stuck(reason, why),
        _ if is_replaced => Verdict::Replaced,
        (_, Some(why)) => match blocker(seen, roster, stages, &witnesses) {
            Some(why) => Verdict::Stuck(Reason::MemberFailed, why),
            None => Verdict::Pending(why),
        },
        _ => Verdict::Proven(since),
    };
    let nearest = witnesses.into_iter().filter(|it| Some(it.member.stage) == last).collect();
    Proof { verdict, nearest }
}

/// A member that is no witness can hold one up, as its dependency or by `maxParallel`. The commit
/// that mends it must then get through.
fn blocker(
    seen: &Observed,
    roster: &Roster,
    stages: &[StageStatus],
    witnesses: &[&Wanted],
) -> Option<String> {
    let is_ready = |it: &Wanted| {
        roster.object(&it.member.key).is_some_and(|object| object.is_ready_with(&it.content))
    };
    let waiting = witnesses.iter().filter(|wanted| !is_ready(wanted));
    let (mut ahead, mut visited) = (Vec::new(), HashSet::new());
    for wanted in waiting {
        let index = wanted.member.stage;
        ahead.extend(&wanted.member.after);
        if seen.rules[index].max_parallel.is_some() && visited.insert(Err(index)) {
            let others = seen
                .render(stages[index].pin.as_ref())
                .into_iter()
                .flat_map(|it| it.of_stage(index));
            ahead.extend(others.map(|it| &it.member.key));
        }
    }
    while let Some(key) = ahead.pop() {
        if roster.object(key).is_some_and(|it| it.progress <= Progress::Waiting && !it.is_suspended)
        {
            return Some(format!("{} holds up the members that it changes", key.name));
        }
        if visited.insert(Ok(key)) {
            ahead.extend(roster.claim(key).iter().flat_map(|it| &it.member.after));
        }
    }
    None
}

/// Whether a new fault keeps an earlier stage from trying out a change of the same stack, or of a
/// member that it had.
fn leaves_unproven(fault: &Fault, render: &Render, own: Option<&Render>, index: usize) -> bool {
    let is_old = own.is_some_and(|own| own.faults.iter().any(|it| it.origin == fault.origin));
    if index == 0 || is_old || fault.stage.is_some_and(|stage| stage >= index) {
        return false;
    }
    let had_member = own.into_iter().flat_map(|own| &own.members).any(|it| {
        it.member.stage < index
            && (Some(&it.member.key) == fault.key.as_ref() || it.member.origin == fault.origin)
    });
    had_member
        || render
            .of_stage(index)
            .any(|it| it.member.origin.stack == fault.origin.stack && differs(it, own))
}
