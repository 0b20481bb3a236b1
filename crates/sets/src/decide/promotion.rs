//! A person's request to move a stage.

use kube::ResourceExt;
use nigari_api::{
    Promotion,
    set::{Pin, PromotionStatus, StageStatus},
};

use super::stages::move_to;
use crate::model::Observed;

pub(super) fn carry_out(
    seen: &Observed,
    stages: &mut [StageStatus],
    request: &Promotion,
) -> PromotionStatus {
    let moved = try_to_move(seen, stages, request);
    PromotionStatus { accepted: moved.is_ok(), message: moved.unwrap_or_else(|why| why) }
}

fn try_to_move(
    seen: &Observed,
    stages: &mut [StageStatus],
    request: &Promotion,
) -> Result<String, String> {
    let (spec, name) = (&request.spec, &request.spec.stage);
    let stage = stages.iter_mut().find(|stage| stage.name == *name);
    let stage = stage.ok_or_else(|| format!("The set has no stage {name}"))?;
    let done = |to: &Pin| format!("{name} has moved to {}", to.revision);
    // The manager may have stopped between the move and its answer.
    if let Some(earlier) =
        stage.history.iter().find(|it| it.promotion.is_some() && it.promotion == request.uid())
    {
        return Ok(done(&earlier.to));
    }
    let present = stage.pin.as_ref();
    if present.map(|pin| &pin.revision) != spec.from.as_ref() {
        let at = present.map_or("no revision", |pin| &pin.revision);
        return Err(format!("{name} has moved since, and is at {at}; look again"));
    }
    if Some(&spec.revision) == spec.from.as_ref() && stage.paused.is_none() {
        return Err(format!("{name} is at that revision already"));
    }
    let is_asked = |pin: &&Pin| pin.revision == spec.revision;
    let allowed = stage.offered.iter().chain(stage.earlier_pins()).find(is_asked);
    let known = || {
        [seen.latest]
            .into_iter()
            .chain(seen.status.pins())
            .filter(is_asked)
            .max_by_key(|it| it.sequence)
    };
    let (to, is_skip) = match (allowed, known()) {
        (Some(pin), _) => (pin.clone(), false),
        (None, Some(pin)) if spec.skip == Some(true) => (pin.clone(), true),
        (None, Some(pin)) => {
            return Err(format!(
                "{} has not passed the stages before {name}; wait, or skip them",
                pin.short()
            ));
        }
        (None, None) => {
            return Err(format!(
                "The set does not keep {}; revert in the repository instead",
                spec.revision
            ));
        }
    };
    let is_back = present.is_some_and(|pin| to.sequence < pin.sequence);
    if (is_back || is_skip) && spec.reason.as_ref().is_none_or(|it| it.trim().is_empty()) {
        return Err("Going back, and skipping stages, need a reason".to_owned());
    }
    match seen.renders.get(&to.id) {
        Some(Ok(_)) => {}
        Some(Err(problem)) => return Err(format!("{} cannot be used: {problem}", to.short())),
        None => return Err(format!("{} has not been read", to.short())),
    }
    let message = done(&to);
    stage.paused = is_back.then_some(true);
    if let Some(entry) = move_to(stage, to, seen.now, true) {
        (entry.promoter, entry.reason) = (Some(spec.promoter.clone()), spec.reason.clone());
        (entry.skipped, entry.promotion) = (is_skip.then_some(true), request.uid());
    }
    Ok(message)
}
