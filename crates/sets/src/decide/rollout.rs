//! Chooses the members to write, so that each stage comes to its revision.

use std::{
    cell::LazyCell,
    collections::{HashMap, HashSet},
};

use nigari_api::set::{Pin, Progress, StageStatus, Standing};
use nigari_kube_ext::key::Key;

use super::roster::Roster;
use crate::model::{Change, Member, Observed, Wanted, Write};

/// A pass makes no more writes than this, so that it sees a new commit soon.
const BATCH: usize = 64;
/// Members that a revision leaves as they are wait for those that it changes, unless they are this
/// many revisions behind. Each revision that a member is at has to be kept.
const MAX_LAG: i64 = 5;

#[derive(Default)]
pub(super) struct Rollout<'a> {
    pub writes: Vec<Write<'a>>,
    /// Each new member that may be an object under another name, with that object.
    pub held: Vec<(&'a Wanted, &'a Key)>,
    /// For members that only get the new revision's name.
    later: Vec<Write<'a>>,
    is_busy: bool,
    is_lagging: bool,
}

pub(super) fn plan<'a>(
    seen: &Observed<'a>,
    roster: &Roster<'a>,
    stages: &[StageStatus],
) -> Rollout<'a> {
    let mut rollout = Rollout::default();
    for (key, member) in &roster.gone {
        let change = match member.membership.standing {
            _ if member.is_deleted => continue,
            Standing::Gone if !member.is_retiring => continue,
            Standing::Gone if !member.may_have_resources => Change::Delete,
            Standing::Gone if member.is_destroying => continue,
            Standing::Gone => Change::Destroy,
            _ => Change::Mark { pin: member.membership.pin.clone(), standing: Standing::Gone },
        };
        rollout.writes.push(Write { key: (*key).clone(), change });
    }
    for (index, stage) in stages.iter().enumerate() {
        if let Some(pin) = &stage.pin {
            rollout.add_stage(seen, roster, index, pin, &roster.of_stage(seen, index, stage));
        }
    }
    let is_allowed = |write: &Write| !seen.is_refused(&write.key);
    rollout.writes.retain(is_allowed);
    if rollout.writes.is_empty() && (!rollout.is_busy || rollout.is_lagging) {
        rollout.writes.extend(rollout.later.drain(..).filter(is_allowed));
    }
    rollout.writes.truncate(BATCH);
    rollout
}

impl<'a> Rollout<'a> {
    fn add_stage(
        &mut self,
        seen: &Observed<'a>,
        roster: &Roster<'a>,
        index: usize,
        pin: &Pin,
        members: &[&'a Wanted],
    ) {
        let (stage, object) =
            (&seen.rules[index].name, |wanted: &Wanted| roster.object(&wanted.member.key));
        let is_ready =
            |wanted: &Wanted| object(wanted).is_some_and(|it| it.is_ready_with(&wanted.content));
        // A member that moved before its dependencies were through could be taken for ready on their
        // old outputs.
        let is_free = |wanted: &Wanted| {
            let is_through =
                |key| roster.claim(key).map_or_else(|| !roster.is_invalid(key, stage), is_ready);
            wanted.member.after.iter().all(is_through)
        };
        let has_slot =
            |wanted: &Wanted| is_free(wanted) && object(wanted).is_some_and(is_on_its_way);
        let taken = members.iter().filter(|wanted| has_slot(wanted)).count();
        let mut slots =
            seen.rules[index].max_parallel.map_or(usize::MAX, |it| it.saturating_sub(taken));
        let undecided = roster.gone.iter().find(|(_, it)| !it.is_retiring && !it.is_deleted);
        // A directory that has moved here from a later stage is not gone from that one yet.
        let moved = LazyCell::new(|| {
            let is_dropped = |key: &Key, it: &Member| {
                let named = key.sibling(&it.membership.name);
                it.membership.stage != *stage
                    && roster.claim(&named).is_some_and(|it| it.member.stage > index)
                    && seen.render(Some(pin)).is_some_and(|render| render.get(&named).is_none())
            };
            let dropped = seen.members.iter().filter(|(key, it)| is_dropped(key, it));
            HashMap::<_, _>::from_iter(dropped.map(|(key, it)| (&it.membership.stack, key)))
        });

        let (mut unchanged, mut changed): (Vec<&Wanted>, Vec<&Wanted>) = members
            .iter()
            .partition(|wanted| object(wanted).is_some_and(|it| has_content(it, wanted)));
        // Those that are furthest behind go first, so that quick commits starve none.
        changed.sort_by_key(|wanted| object(wanted).map_or(0, |it| it.membership.pin.sequence));
        let mut needed = HashSet::<&Key>::new();
        for wanted in changed {
            let (key, present) = (roster.object_key(&wanted.member.key), object(wanted));
            // What a person has edited, or is destroying by mistake, is put right at once.
            let is_repair =
                present.is_some_and(|it| it.is_retiring || it.membership.content == wanted.content);
            if present.is_none()
                && let Some(other) = undecided
                    .map(|it| it.0)
                    .or_else(|| moved.get(&wanted.member.origin.stack).copied())
            {
                self.held.push((wanted, other));
                continue;
            }
            let is_stopped = seen.is_refused(key)
                || roster.conflicts.contains_key(&wanted.member.key)
                || present.is_some_and(|it| it.is_deleted);
            let is_covered = is_repair || has_slot(wanted);
            if is_stopped || !(is_covered || (is_free(wanted) && slots > 0)) {
                continue;
            }
            slots -= usize::from(!is_covered);
            needed.extend(&wanted.member.after);
            let renamed = roster
                .renamed
                .iter()
                .map(|(member, object)| ((*member).clone(), object.clone()))
                .collect();
            self.writes.push(Write {
                key: key.clone(),
                change: Change::Put { wanted, stage, pin: pin.clone(), renamed },
            });
        }

        // A member runs only once its dependencies are at its revision, so those cannot wait.
        unchanged.reverse();
        for (wanted, present) in unchanged.into_iter().filter_map(|it| Some((it, object(it)?))) {
            let (place, is_unready) = (&present.membership, present.progress != Progress::Ready);
            self.is_busy |= is_on_its_way(present) && present.progress == Progress::Running;
            let is_urgent = is_unready || needed.contains(&wanted.member.key);
            needed.extend(wanted.member.after.iter().filter(|_| is_urgent));
            // Otherwise its next run, such as a drift check, would seem to have a slot.
            let frees_slot = !is_unready
                && place.standing == Standing::Changed
                && seen.rules[index].max_parallel.is_some();
            if (place.pin != *pin || frees_slot) && !present.is_deleted {
                self.is_lagging |= (pin.sequence - place.pin.sequence).abs() >= MAX_LAG;
                let standing = if is_unready { place.standing } else { Standing::Unchanged };
                let key = roster.object_key(&wanted.member.key).clone();
                let list = if is_urgent || frees_slot { &mut self.writes } else { &mut self.later };
                list.push(Write { key, change: Change::Mark { pin: pin.clone(), standing } });
            }
        }
    }
}

fn has_content(member: &Member, wanted: &Wanted) -> bool {
    member.membership.content == wanted.content
        && member.membership.standing != Standing::Gone
        && !member.is_edited
        && !member.is_retiring
}

/// A member that has failed keeps its slot, so a bad change stops at the first few.
fn is_on_its_way(member: &Member) -> bool {
    member.membership.standing == Standing::Changed
        && member.progress != Progress::Ready
        && !member.is_suspended
}
