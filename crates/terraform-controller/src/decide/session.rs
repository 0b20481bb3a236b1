//! When a break-glass session starts and ends.

use std::time::Duration;

use jiff::Timestamp;
use nigari_api::{
    names::{BREAK_GLASS, BREAK_GLASS_HEARTBEAT, BREAK_GLASS_REFUSED},
    run::RunSpec,
    terraform::TerraformStatus,
};

use crate::model::{Observed, Policy, Waiting};

/// tfctl sends no heartbeat, and neither does `spec.breakTheGlass`.
const LIMIT_WITHOUT_HEARTBEAT: Duration = Duration::from_hours(1);

/// The request in the annotation. An empty one is none, as it is for the admission policy.
pub(super) fn asked(seen: &Observed) -> Option<&String> {
    seen.annotation(BREAK_GLASS).filter(|it| !it.is_empty())
}

/// An id for the present break-glass request, which differs from those of earlier ones.
fn request(seen: &Observed) -> Option<String> {
    let generation =
        seen.object.metadata.generation.filter(|_| seen.object.spec.break_the_glass == Some(true));
    let request = asked(seen).cloned().or(generation.map(|number| format!("generation {number}")));
    request.filter(|_| !seen.is_deleted())
}

/// The request for which a session should start now, if any.
pub(super) fn due(
    seen: &Observed,
    status: &TerraformStatus,
    policy: &Policy,
) -> Result<Option<String>, Waiting> {
    let answered = status.last_session.as_ref().and_then(|last| last.spec.session.as_ref());
    match request(seen) {
        None => Ok(None),
        Some(_) if policy.session_ttl.is_none() => Err(Waiting::BreakGlass(BREAK_GLASS_REFUSED)),
        Some(request) if Some(&request) != answered => Ok(Some(request)),
        Some(_) if seen.object.spec.break_the_glass == Some(true) => {
            Err(Waiting::BreakGlass("The session has ended. Remove spec.breakTheGlass to go on"))
        }
        Some(_) => Ok(None),
    }
}

/// Why the session must end, if it must. A new commit does not end it.
pub(super) fn over(seen: &Observed, run: &RunSpec, now: Timestamp) -> Option<&'static str> {
    let ttl = seen.policy.as_ref().ok().and_then(|policy| policy.session_ttl);
    let Some(ttl) = ttl.filter(|_| request(seen) == run.session) else {
        return Some("the session is no longer asked for");
    };
    let limit = seen.annotation(BREAK_GLASS_HEARTBEAT).map_or(LIMIT_WITHOUT_HEARTBEAT, |_| ttl);
    seen.heartbeat_at.is_some_and(|heard| heard + limit < now).then_some("its heartbeats stopped")
}
