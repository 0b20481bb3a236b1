//! Why a plan waits for a person although no guard holds it.

use nigari_api::{
    run::RunSpec,
    terraform::{HoldReason, MASK, PlanHold, TerraformStatus},
};
use nigari_protocol::Gate;
use nigari_tofu::address::resource_type;

use crate::model::{Observed, is_same_state, was_upgraded};

const MAX_NAMED: usize = 5;

pub(crate) fn holds(seen: &Observed, run: &RunSpec, gate: &Gate) -> Vec<PlanHold> {
    let all = [
        (HoldReason::ApplyCutOff, repeats_creates(&seen.status, run, gate)),
        (HoldReason::Recovery, destroys_predecessors(&seen.status, run, gate)),
        (HoldReason::Takeover, takes_over(&seen.status, gate)),
        (HoldReason::Upgrade, differs_after_upgrade(seen, gate)),
    ];
    all.into_iter()
        .filter_map(|(reason, message)| Some(PlanHold { reason, message: message? }))
        .collect()
}

/// The holds of the pending plan that still apply.
pub(crate) fn remaining_holds(status: &TerraformStatus) -> Vec<PlanHold> {
    let applies =
        |hold: &&PlanHold| hold.reason != HoldReason::ApplyCutOff || status.cut_off_run.is_some();
    status.plan.holds.iter().filter(applies).cloned().collect()
}

fn repeats_creates(status: &TerraformStatus, run: &RunSpec, gate: &Gate) -> Option<String> {
    let changes = gate.changes.as_ref()?;
    let is_imported =
        |address| run.one_off.as_ref().is_some_and(|it| it.import.contains_key(address));
    let unresolved =
        Vec::from_iter(status.in_doubt.iter().map(|doubt| &doubt.address).filter(|address| {
            !gate.settled.contains(address)
                && (!is_imported(*address) || changes.creates.contains(address))
        }));
    // What is no longer created under its address may have been renamed.
    let is_repeat = |create: &&String| {
        let may_be = |doubt: &&String| {
            *doubt == *create
                || ((doubt.contains(MASK) || !changes.creates.contains(doubt))
                    && resource_type(doubt) == resource_type(create))
        };
        status.more_in_doubt.is_some() || unresolved.iter().any(may_be)
    };
    let repeated = Vec::from_iter(changes.creates.iter().filter(is_repeat).map(String::as_str));
    let has_unlisted = changes.add > changes.creates.len() as i64
        && (!unresolved.is_empty() || status.more_in_doubt.is_some());
    let named = match repeated.len().saturating_sub(MAX_NAMED) {
        _ if repeated.is_empty() => has_unlisted.then(|| "resources".to_owned())?,
        0 => repeated.join(", "),
        more => format!("{} and {more} more", repeated[..MAX_NAMED].join(", ")),
    };
    Some(format!("it creates {named}, which an apply that was cut off may have created already"))
}

/// Holds a plan that imports a resource in doubt and also destroys: the runner sets aside the
/// resource that it was to replace, and the plan destroys that one.
fn destroys_predecessors(status: &TerraformStatus, run: &RunSpec, gate: &Gate) -> Option<String> {
    let imports = &run.one_off.as_ref()?.import;
    let recovers = status.in_doubt.iter().any(|doubt| imports.contains_key(&doubt.address));
    (recovers && gate.changes.as_ref()?.destroy > 0)
        .then(|| "it imports what an apply that was cut off has left, and also destroys".to_owned())
}

/// Holds a plan on a state that was another object's. That object may only be paused, or may have
/// left its resources behind on purpose.
fn takes_over(status: &TerraformStatus, gate: &Gate) -> Option<String> {
    is_same_state(status.contested_state.as_ref()?, &gate.state.as_ref()?.stored())
        .then(|| "its state was another object's until now".to_owned())
}

fn differs_after_upgrade(seen: &Observed, gate: &Gate) -> Option<String> {
    let needs_clone = seen.inputs.as_ref().is_ok_and(|inputs| inputs.needs_clone);
    let checkout = needs_clone.then_some("it now sees its files, and .git, as a clone has them");
    let all = Vec::from_iter(gate.upgrade_notes.iter().map(String::as_str).chain(checkout));
    (was_upgraded(&seen.status) && !all.is_empty())
        .then(|| format!("it is the first since an upgrade of Nigari, and {}", all.join(", and ")))
}

const MAX_LISTED_DOUBTS: usize = 10;
/// The resources that may exist outside the state, as text. `None` if there are none.
pub(crate) fn list_doubts(status: &TerraformStatus) -> Option<String> {
    let named =
        Vec::from_iter(status.in_doubt.iter().take(MAX_LISTED_DOUBTS).map(ToString::to_string));
    match (status.in_doubt.len() - named.len()) as i64 + status.more_in_doubt.unwrap_or_default() {
        0 => Some(named.join(", ")).filter(|_| !named.is_empty()),
        more if named.is_empty() => Some(format!("{more} resources that the plan created")),
        more => Some(format!("{}, and {more} more", named.join(", "))),
    }
}

#[cfg(test)]
mod tests {
    use nigari_api::run::Creation;
    use nigari_protocol::Changes;
    use serde_json::json;

    use super::*;

    fn is_held(creates: &[&str], add: i64, settled: &[&str]) -> bool {
        let doubt = Creation { address: "db.main".into(), ..Creation::default() };
        let status = TerraformStatus { in_doubt: vec![doubt], ..TerraformStatus::default() };
        let run = json!({ "terraform": "", "trigger": "Retry", "revision": "", "generation": 1, "fingerprint": "", "destroy": false });
        let list = |all: &[&str]| all.iter().map(|it| (*it).to_owned()).collect();
        let changes = Some(Changes { add, creates: list(creates), ..Changes::default() });
        let gate = Gate { changes, settled: list(settled), ..Gate::default() };
        repeats_creates(&status, &serde_json::from_value(run).unwrap(), &gate).is_some()
    }

    #[test]
    fn a_plan_is_held_if_it_may_create_what_is_in_doubt() {
        assert!(is_held(&["db.main"], 1, &[]));
        assert!(is_held(&["module.moved.db.renamed"], 1, &[]));
        assert!(is_held(&["net.other"], 2, &[]), "the list is cut");
        assert!(!is_held(&["net.other"], 1, &[]));
        assert!(!is_held(&[], 0, &[]));
        assert!(!is_held(&["db.main"], 1, &["db.main"]));
    }
}
