//! Which object each member is, at the stages' revisions, and which objects are left over.

use std::collections::{BTreeMap, HashMap};

use nigari_api::set::StageStatus;
use nigari_generators::Fault;
use nigari_kube_ext::key::Key;

use crate::model::{Member, Members, Observed, Wanted};

pub(super) struct Roster<'a> {
    members: &'a Members,
    /// By the name that the template gives.
    claims: HashMap<&'a Key, &'a Wanted>,
    /// The objects that stand for a member of another name.
    renamed: HashMap<&'a Key, &'a Key>,
    /// The members that have no object of their own to be, and why.
    pub conflicts: BTreeMap<&'a Key, String>,
    /// The objects that are no longer generated.
    pub gone: Vec<(&'a Key, &'a Member)>,
}

impl<'a> Roster<'a> {
    pub fn of(seen: &Observed<'a>, stages: &[StageStatus]) -> Self {
        // A later stage keeps a member that a commit gives to an earlier one until it has that
        // commit itself. Otherwise a label would take a member out from behind its gates.
        let pinned = stages.iter().enumerate().flat_map(|(index, stage)| {
            seen.render(stage.pin.as_ref()).into_iter().flat_map(move |it| it.of_stage(index))
        });
        let mut roster = Self {
            members: seen.members,
            claims: pinned.map(|wanted| (&wanted.member.key, wanted)).collect(),
            renamed: HashMap::new(),
            conflicts: BTreeMap::new(),
            gone: Vec::new(),
        };
        for (key, member) in seen.members {
            let is_claimed =
                roster.follow_rename(seen, key, member) || roster.claims.contains_key(key);
            if !is_claimed && is_gone(seen, stages, key, member) {
                roster.gone.push((key, member));
            }
        }
        roster
    }

    /// Returns whether a person has said which member the object stands for.
    fn follow_rename(&mut self, seen: &Observed, key: &'a Key, member: &Member) -> bool {
        let place = &member.membership;
        let is_meant = |wanted: &Wanted, name: &String| {
            let (other, origin) = (&wanted.member.key, &wanted.member.origin);
            let is_its_stack = origin.stack == *name
                && origin.variant == place.variant
                && seen.rules[wanted.member.stage].name == place.stage;
            other.namespace == key.namespace
                && !seen.members.contains_key(other)
                && (other.name == *name || is_its_stack)
        };
        let meant = member.renamed_to.iter().rev().map(|name| {
            let all = self.claims.values().filter(|wanted| is_meant(wanted, name));
            Vec::from_iter(all.map(|wanted| &wanted.member.key))
        });
        match meant.into_iter().find(|all| !all.is_empty()).as_deref() {
            None => false,
            Some([only]) if !self.renamed.contains_key(only) => {
                self.renamed.insert(only, key);
                if self.claims.contains_key(key) {
                    let why =
                        format!("its object was renamed to {}; give it another name", only.name);
                    self.conflicts.insert(key, why);
                }
                true
            }
            Some(several) => {
                let why = format!(
                    "the rename of {} fits several members; rename each by its name",
                    key.name
                );
                self.conflicts.extend(several.iter().map(|other| (*other, why.clone())));
                false
            }
        }
    }

    /// The member of this name at its own stage's revision.
    pub fn claim(&self, key: &Key) -> Option<&'a Wanted> {
        self.claims.get(key).copied()
    }

    pub fn object_key<'k>(&self, key: &'k Key) -> &'k Key
    where
        'a: 'k,
    {
        self.renamed.get(key).copied().unwrap_or(key)
    }

    pub fn object(&self, key: &Key) -> Option<&'a Member> {
        let found = self.members.get(self.object_key(key)).map(|member| &**member);
        found.filter(|_| !self.conflicts.contains_key(key))
    }

    /// The members that `stage` has now, each after its dependencies.
    pub fn of_stage(
        &self,
        seen: &Observed<'a>,
        index: usize,
        stage: &StageStatus,
    ) -> Vec<&'a Wanted> {
        let all = seen.render(stage.pin.as_ref()).into_iter().flat_map(|it| it.of_stage(index));
        let is_ours =
            |it: &&Wanted| self.claim(&it.member.key).is_some_and(|it| it.member.stage == index);
        all.filter(is_ours).collect()
    }
}

/// A generator that fails removes nothing: an object is gone only if its stage's revision is known,
/// and neither gives it nor has a fault that may be its.
fn is_gone(seen: &Observed, stages: &[StageStatus], key: &Key, member: &Member) -> bool {
    let place = &member.membership;
    let own = stages.iter().find(|stage| stage.name == place.stage);
    let Some(render) = seen.render(own.and_then(|it| it.pin.as_ref()).or(Some(seen.latest))) else {
        return false;
    };
    let named = key.sibling(&place.name);
    let may_be_its = |fault: &Fault| match &fault.key {
        Some(faulty) => *faulty == named,
        None => fault.origin.paths.iter().all(|path| place.origins.contains(path)),
    };
    render.get(&named).is_none() && !render.faults.iter().any(may_be_its)
}
