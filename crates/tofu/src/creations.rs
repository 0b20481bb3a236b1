//! The creates that an apply has begun, and which of them a state tracks.

use std::collections::{HashMap, HashSet};

use nigari_protocol::Creation;

use crate::{
    output::Activity,
    state::{State, Tracked},
};

/// The engine saves its state every 20 seconds, so earlier creates are rarely in doubt.
const MAX_LATEST: usize = 200;
/// Lists of addresses go into status.
const MAX_LIST_BYTES: usize = 64 << 10;

/// The creates seen in an apply's output.
#[derive(Debug, Default)]
pub struct Creations {
    /// In the order in which they began.
    creations: Vec<Creation>,
    positions: HashMap<String, usize>,
    replaced: HashSet<String>,
    destroyed: HashSet<String>,
}

impl Creations {
    /// Records one activity of the engine.
    pub fn note(&mut self, activity: &Activity) {
        match activity {
            Activity::WillReplace(address) => {
                self.replaced.insert(address.clone());
            }
            Activity::Began(it) if it.action == "create" => {
                self.positions.insert(it.address.clone(), self.creations.len());
                self.creations.push(Creation {
                    address: it.address.clone(),
                    replaces: self.replaced.contains(&it.address),
                    predecessor_destroyed: self.destroyed.contains(&it.address),
                    ..Creation::default()
                });
            }
            Activity::Completed(it) if it.action == "create" => {
                if let Some(position) = self.positions.get(&it.address) {
                    let creation = &mut self.creations[*position];
                    (creation.finished, creation.id) = (true, it.id.clone());
                }
            }
            Activity::Completed(it) if it.action == "delete" => {
                self.destroyed.insert(it.address.clone());
            }
            _ => {}
        }
    }

    /// The most recent creates, oldest first.
    pub fn latest(&self) -> Vec<Creation> {
        self.creations[self.creations.len().saturating_sub(MAX_LATEST)..].to_vec()
    }

    /// The creates that the state after the apply does not account for. `is_saved` says that the
    /// engine wrote that state at its end.
    pub fn unsaved(
        &self,
        state: Option<&State>,
        is_saved: bool,
    ) -> nigari_protocol::UnsavedCreates {
        let unsaved = self.creations.iter().filter_map(|creation| {
            match state.and_then(|state| state.instances.get(&creation.address)) {
                Some(tracked) if tracked.is(creation) => None,
                Some(Tracked { is_tainted: false, .. }) if is_saved && creation.finished => None,
                // The engine taints a resource that it has only partly created.
                Some(Tracked { is_tainted: true, id }) if is_saved && creation.id.is_empty() => {
                    Some(Creation { id: id.clone(), tainted: true, ..creation.clone() })
                }
                _ => Some(creation.clone()),
            }
        });
        let mut unsaved = Vec::from_iter(unsaved);
        let count = fitting(unsaved.iter().map(|it| it.address.len() + it.id.len() + 64));
        let more = unsaved.split_off(count).len() as i64;
        nigari_protocol::UnsavedCreates { unsaved, more }
    }
}

impl Tracked {
    fn is(&self, creation: &Creation) -> bool {
        !self.is_tainted && !creation.id.is_empty() && self.id == creation.id
    }
}

/// The addresses in `doubts` that `state` tracks. `creates` lists what the plan still creates.
pub fn settled(doubts: &[Creation], state: &State, creates: &[String]) -> Vec<String> {
    let is_settled = |doubt: &&Creation| {
        state.instances.get(&doubt.address).is_some_and(|tracked| match doubt.id.is_empty() {
            // After a replacement, the state may still have the predecessor.
            true => !tracked.is_tainted && !doubt.replaces && !creates.contains(&doubt.address),
            false => tracked.is(doubt),
        })
    };
    doubts.iter().filter(is_settled).map(|doubt| doubt.address.clone()).collect()
}

/// How many entries of these sizes fit into status.
pub fn fitting(sizes: impl Iterator<Item = usize>) -> usize {
    let totals = sizes.scan(0, |total, size| {
        *total += size;
        Some(*total)
    });
    totals.take_while(|total| *total <= MAX_LIST_BYTES).count()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::output::Operation;

    fn state() -> State {
        let resource = |name, instance| json!({ "mode": "managed", "type": "a", "name": name, "instances": [instance] });
        let resources = [
            resource("saved", json!({ "attributes": { "id": "1" } })),
            resource("replaced", json!({ "attributes": { "id": "old" } })),
            resource("half", json!({ "attributes": { "id": "3" }, "status": "tainted" })),
        ];
        State::parse(json!({ "resources": resources }).to_string().as_bytes(), String::new())
            .unwrap()
    }

    fn journal() -> Creations {
        let mut journal = Creations::default();
        let operation = |action: &str, address: &str, id: &str| Operation {
            action: action.into(),
            address: address.into(),
            id: id.into(),
        };
        journal.note(&Activity::Completed(operation("delete", "a.replaced", "")));
        journal.note(&Activity::Began(operation("update", "a.changed", "")));
        for (address, id) in [("a.saved", "1"), ("a.replaced", "2"), ("a.half", "")] {
            journal.note(&Activity::Began(operation("create", address, "")));
            if !id.is_empty() {
                journal.note(&Activity::Completed(operation("create", address, id)));
            }
        }
        journal
    }

    #[test]
    fn a_create_is_unsaved_unless_the_state_has_its_id() {
        let unsaved = journal().unsaved(Some(&state()), false).unsaved;
        let told = unsaved.iter().map(|it| (&*it.address, &*it.id, it.predecessor_destroyed));
        assert_eq!(Vec::from_iter(told), [("a.replaced", "2", true), ("a.half", "", false)]);
        assert_eq!(journal().unsaved(Some(&state()), true).unsaved.last().unwrap().id, "3");
    }

    #[test]
    fn a_doubt_without_an_id_is_settled_only_if_nothing_is_left_to_create() {
        let doubt = |address: &str| Creation { address: address.into(), ..Creation::default() };
        let doubts = ["a.saved", "a.replaced", "a.half", "a.missing"].map(doubt);
        assert_eq!(settled(&doubts, &state(), &["a.replaced".into()]), ["a.saved"]);
        let replacement = Creation { replaces: true, ..doubt("a.replaced") };
        assert_eq!(settled(&[replacement], &state(), &[]), [""; 0]);
    }
}
