//! Which object each member is, at the stages' revisions, and which objects are left over.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use nigari_api::{names::RENAMED_TO, set::StageStatus};
use nigari_generators::Fault;
use nigari_kube_ext::key::Key;

use crate::model::{Member, Members, Observed, Wanted};

pub(super) struct Roster<'a> {
    members: &'a Members,
    /// By the name that the template gives.
    claims: HashMap<&'a Key, &'a Wanted>,
    /// The objects that stand for a member of another name.
    pub renamed: HashMap<&'a Key, Key>,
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
            if !roster.place(seen, key, member) && is_gone(seen, stages, key, member) {
                roster.gone.push((key, member));
            }
        }
        // A renamed member's object that was deleted comes back under its name, which its state has.
        for (member, object) in &seen.status.renamed {
            let Some((namespace, name)) = member.split_once('/') else { continue };
            let member = Key { namespace: namespace.to_owned(), name: name.to_owned() };
            let object = member.sibling(object);
            if let Some(wanted) = roster.claim(&member)
                && [&member, &object].iter().all(|it| !seen.members.contains_key(it))
            {
                roster.stand_for(&object, &wanted.member.key);
            }
        }
        roster
    }

    /// Finds the member that an object is: the one that it has been, or else the one of its own name,
    /// or else the one that a person has named. Returns whether there is one.
    fn place(&mut self, seen: &Observed, key: &Key, member: &Member) -> bool {
        let place = &member.membership;
        if member.renamed_to.is_empty() && place.name == key.name {
            return self.claims.contains_key(key);
        }
        let is_vacant = |other: &Key| {
            other == key || !(seen.members.contains_key(other) || self.renamed.contains_key(other))
        };
        let is_meant = |wanted: &Wanted, name: &String| {
            let (other, origin) = (&wanted.member.key, &wanted.member.origin);
            let is_its_stack = origin.stack == *name
                && origin.variant == place.variant
                && seen.rules[wanted.member.stage].name == place.stage;
            other.namespace == key.namespace
                && is_vacant(other)
                && (other.name == *name || is_its_stack)
        };
        let named = self
            .claims
            .values()
            .filter(|it| member.renamed_to.iter().any(|name| is_meant(it, name)));
        let named = Vec::from_iter(named.map(|wanted| &wanted.member.key));
        let own = [&key.sibling(&place.name), key]
            .into_iter()
            .find_map(|it| self.claim(it).filter(|_| is_vacant(it)));
        let chosen =
            own.map(|it| &it.member.key).or(named.first().copied().filter(|_| named.len() == 1));
        for other in named.into_iter().filter(|other| Some(*other) != chosen) {
            let why = format!(
                "{} was renamed to it, and another member fits that object too; remove that one, or \
                 the object's annotation {RENAMED_TO}",
                key.name
            );
            self.conflicts.insert(other, why);
        }
        chosen.inspect(|member| self.stand_for(key, member)).is_some()
    }

    fn stand_for(&mut self, object: &Key, member: &'a Key) {
        if object != member {
            self.renamed.insert(member, object.clone());
            if let Some(namesake) = self.claim(object) {
                let why =
                    format!("its object was renamed to {}; give it another name", member.name);
                self.conflicts.insert(&namesake.member.key, why);
            }
        }
    }

    /// Whether an object that the stage's revision fails to generate has this name.
    pub fn is_invalid(&self, key: &Key, stage: &str) -> bool {
        let is_of_stage =
            |it: &&Arc<Member>| it.membership.stage == stage && it.membership.name == key.name;
        self.members.get(key).filter(is_of_stage).is_some()
            && !self.claims.contains_key(key)
            && self.gone.iter().all(|it| it.0 != key)
    }

    /// The member of this name at its own stage's revision.
    pub fn claim(&self, key: &Key) -> Option<&'a Wanted> {
        self.claims.get(key).copied()
    }

    pub fn object_key<'k>(&'k self, key: &'k Key) -> &'k Key {
        self.renamed.get(key).unwrap_or(key)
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
        Some(faulty) => *faulty == named && !fault.lacks_module,
        None if fault.origin.paths.is_empty() => fault.origin.variant == place.variant,
        None => fault.origin.paths.iter().all(|path| place.origins.contains(path)),
    };
    render.get(&named).is_none() && !render.faults.iter().any(may_be_its)
}
