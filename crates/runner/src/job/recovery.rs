//! Preparing the state for the import of resources that a cut-off apply created.
//!
//! The engine skips an import whose address is in the state, as it is after a cut-off replacement.

use nigari_protocol::{Creation, Failure, Stage};
use nigari_tofu::{command::Command, state::State};

use super::prepared::PreparedJob;
use crate::journal::Journal;

impl PreparedJob {
    /// Untaints, removes or moves what the state has at each import's address. Returns whether the
    /// state was changed.
    pub(super) async fn make_room_for_imports(
        &self,
        journal: &Journal,
        state: &State,
    ) -> Result<bool, Failure> {
        let mut is_changed = false;
        for import in self.job.recovered.iter().filter(|_| self.job.saved_plan.is_none()) {
            let Some(tracked) = state.instances.get(&import.address) else { continue };
            let unused_address = unused_address(&import.address, state.identity.serial);
            // An id for importing may differ from the one in the state.
            let is_ours = |doubt: &Creation| {
                doubt.address == import.address
                    && (!doubt.replaces || (!doubt.id.is_empty() && doubt.id == tracked.id))
            };
            let is_same = tracked.id == import.id || self.job.in_doubt.iter().any(is_ours);
            let command = match is_same {
                true if tracked.is_tainted => Command::Untaint(&import.address),
                true => continue,
                false if import.predecessor_destroyed => Command::RemoveFromState(&import.address),
                // The old resource may still exist. Under an unused address, the plan destroys it.
                false => Command::MoveInState { from: &import.address, to: &unused_address },
            };
            self.engine.run(journal, Stage::State, command).await?.require_success(Stage::State)?;
            is_changed = true;
        }
        Ok(is_changed)
    }
}

/// An address of the same type, in the same module, that no configuration has.
fn unused_address(address: &str, serial: i64) -> String {
    let parts = nigari_tofu::address::split(address);
    let (last, earlier) = parts.split_last().unwrap_or((&"", &[]));
    let name = nigari_tofu::address::name(last);
    format!("{}.{name}_replaced_{serial}{}", earlier.join("."), &last[name.len()..])
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_resources_own_name_changes() {
        assert_eq!(
            super::unused_address(r#"module.a["x.y"].b.c["d.e"]"#, 7),
            r#"module.a["x.y"].b.c_replaced_7["d.e"]"#
        );
    }
}
