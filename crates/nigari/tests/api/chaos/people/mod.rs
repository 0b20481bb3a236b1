//! What users do meanwhile.

mod owners;
mod visitors;

use std::{cell::Cell, time::Duration};

use fastrand::Rng;
use serde_json::json;
use tokio::time::{Instant, sleep};

pub use self::owners::{DEV, LARGE, Owners, PROD};
use self::visitors::Visitors;
use super::{grants::Grants, site::Site};
use crate::{
    support::{LIMIT, plane::Plane},
    terminals::garden::{RBAC, binding},
};

const STAFF: &str = "staff";
/// A revision may have to pass two stages, and each may have a run to recover first.
const SETTLING_LIMIT: Duration = LIMIT.saturating_mul(3);
/// Opening or closing a shell takes some dozens of requests.
const SHORTEST_VISITORS_TURN: Duration = Duration::from_secs(1);

pub struct People<'a> {
    pub owners: Owners<'a>,
    pub visitors: Visitors,
    pub grants: Grants,
    site: &'a Site,
}

/// Somebody who may approve, promote, and ask for access.
fn person(admin: &Plane, name: &str) -> Plane {
    admin.as_user(name, &[STAFF])
}

/// Calls `take_turn` until it is calm and that returns true. Its argument says whether it is calm.
async fn take_turns(
    site: &Site,
    pause: Duration,
    is_calm: &Cell<bool>,
    mut take_turn: impl AsyncFnMut(bool) -> bool,
) {
    let mut calm_since = None;
    loop {
        sleep(pause).await;
        let (no_outage, is_calm) = (site.plane.read().await, is_calm.get());
        if take_turn(is_calm).await && is_calm {
            return;
        }
        drop(no_outage);
        if is_calm && calm_since.get_or_insert_with(Instant::now).elapsed() > SETTLING_LIMIT {
            panic!("it does not settle: {}", site.outlook().await);
        }
    }
}

impl<'a> People<'a> {
    pub async fn arrive(site: &'a Site, chance: &mut Rng) -> Self {
        let metadata = json!({ "name": STAFF });
        let rules = json!([{
            "apiGroups": ["nigari.dev", "dashboard.gardener.cloud"],
            "resources": ["approvals", "promotions", "accessrequests", "terminals"],
            "verbs": ["create", "get", "patch"],
        }]);
        let role = json!({ "metadata": metadata, "rules": rules });
        site.admin.post(&format!("{RBAC}/clusterroles"), role).await;
        let (role, staff) =
            (&binding("", STAFF)["roleRef"], json!({ "kind": "Group", "name": STAFF }));
        let bound = json!({ "metadata": metadata, "roleRef": role, "subjects": [staff] });
        site.admin.post(&format!("{RBAC}/clusterrolebindings"), bound).await;
        Self {
            visitors: Visitors::arrive(site, chance.fork()).await,
            owners: Owners::arrive(site, chance.fork()).await,
            grants: Grants::default(),
            site,
        }
    }

    /// Returns once it is calm, they have done each thing at least once, and all has settled.
    pub async fn live(&mut self, turn: Duration, is_calm: &Cell<bool>) {
        let Self { owners, visitors, grants, site } = self;
        let (site, grants) = (*site, &*grants);
        let work = take_turns(site, turn, is_calm, async |is_calm| owners.take_turn(is_calm).await);
        let visits = take_turns(site, turn.max(SHORTEST_VISITORS_TURN), is_calm, async |is_calm| {
            visitors.take_turn(grants, is_calm).await
        });
        tokio::select! {
            _ = futures::future::join(Box::pin(work), Box::pin(visits)) => {}
            never = grants.inspect(site) => match never {},
        }
    }
}
