//! Removing a Terminal's objects. Neither side waits for the other, and no object for another.

use futures::future::join_all;
use jiff::Timestamp;
use kube::{Client, api::DeleteParams};
use nigari_api::terminal::{Credential, Side, TerminalSpec};
use nigari_kube_ext::garden::{
    failure::{Failure, call, unless_gone},
    gardener::Member,
};

use crate::{
    children,
    children::{ACCESS, Child},
    context::Context,
    ledger::Record,
    stragglers::Stragglers,
};

enum Leftover<'a> {
    Object(Child),
    Membership(&'a str),
}

/// Removes the objects on the sides that `record` lists, or on both while there may be stragglers.
/// Updates `record` with the sides that failed, and why.
pub async fn remove(context: &Context, record: &mut Record) -> Vec<Failure> {
    let sides = match record.stragglers {
        Stragglers::None => record.sides.clone(),
        _ => Side::BOTH.into(),
    };
    record.stragglers = record.stragglers.after(Timestamp::now());
    let spec = &record.spec;
    let clean = |side| async move { Some((side, clean(context, spec, side).await.err()?)) };
    let failed = join_all(sides.into_iter().map(clean)).await;
    // On a side that was already clean, a failure counts only in the final check for stragglers,
    // and only if the credential still exists.
    let counts = |(side, failure): &(Side, Failure)| {
        record.sides.contains(side)
            || (record.stragglers == Stragglers::None
                && !matches!(failure, Failure::CredentialGone(_)))
    };
    let failed: Vec<_> = failed.into_iter().flatten().filter(counts).collect();
    let reasons: Vec<_> =
        failed.iter().map(|(side, why)| format!("on the {side}, {why}")).collect();
    record.sides = failed.iter().map(|(side, _)| *side).collect();
    record.obstacle = Some(reasons.join("; "));
    record.since.get_or_insert_with(Timestamp::now);
    failed.into_iter().map(|(_, failure)| failure).collect()
}

/// Whether the identifier is of the kind that admission gives. It becomes part of request paths.
pub fn is_identified(spec: &TerminalSpec) -> bool {
    spec.identifier.parse::<u64>().is_ok()
}

async fn clean(context: &Context, spec: &TerminalSpec, side: Side) -> Result<(), Failure> {
    let Some(credential) = spec.credentials(side).only().filter(|_| is_identified(spec)) else {
        // Nothing is ever made for such a spec.
        return Ok(());
    };
    let cluster = context.reach(spec, side).await;
    match (&cluster, credential) {
        // The objects went with their cluster.
        (Err(Failure::CredentialGone(_)), Credential::Shoot(_)) => return Ok(()),
        (Err(failure), Credential::Shoot(_) | Credential::Secret(_)) => return Err(failure.clone()),
        _ => {}
    }
    let mut leftovers: Vec<_> =
        children::on_side(spec, side).into_iter().map(Leftover::Object).collect();
    if side == Side::Target {
        leftovers.extend(
            spec.target.memberships().iter().map(|it| Leftover::Membership(&it.project_name)),
        );
    }
    let cluster = &cluster;
    let remove = |leftover| async move {
        let failure = match cluster {
            Ok(cluster) => match Leftover::remove(leftover, &cluster.client, spec).await {
                Err(failure) if failure.is(&[401, 403]) => failure,
                outcome => return outcome,
            },
            Err(failure) => failure.clone(),
        };
        // Only this kind of credential leads to the garden, where the manager has rights too.
        let is_garden = matches!(credential, Credential::Account { .. });
        if is_garden && leftover.remove_as_manager(&context.garden.client, spec).await {
            return Ok(());
        }
        Err(failure)
    };
    join_all(leftovers.iter().map(remove)).await.into_iter().collect()
}

impl Leftover<'_> {
    async fn remove(&self, client: &Client, spec: &TerminalSpec) -> Result<(), Failure> {
        match self {
            Self::Object(child) => {
                let (api, params) = (child.api(client), DeleteParams::default());
                match call(format!("delete {child}"), api.delete(&child.name, &params)).await {
                    // A namespace that is already on its way out.
                    Err(failure) if failure.is(&[409]) && child.kind == "Namespace" => Ok(()),
                    outcome => unless_gone(outcome),
                }
            }
            Self::Membership(project) => {
                let (namespace, name) = (spec.namespace(Side::Target), &spec.name(ACCESS));
                unless_gone(Member { namespace, name }.leave(client, project).await)
            }
        }
    }

    async fn remove_as_manager(&self, garden: &Client, spec: &TerminalSpec) -> bool {
        match (self.remove(garden, spec).await, self) {
            (Ok(()), _) => true,
            // The manager may be allowed to see that it is gone, though not to delete it.
            (Err(_), Self::Object(child)) => {
                matches!(call("look", child.api(garden).get_opt(&child.name)).await, Ok(None))
            }
            (Err(_), Self::Membership(_)) => false,
        }
    }
}
