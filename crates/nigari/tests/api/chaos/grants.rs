//! Whether a binding outlives its grant, seen from outside while the faults go on.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
    convert::Infallible,
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::api::{coordination::v1::Lease, rbac::v1::RoleBinding};
use kube::{Api, ResourceExt};
use tokio::time::sleep;

use super::{replicas::TERMINALS_LEASE, site::Site};

/// Every binding in this namespace is a grant's.
pub const SHOP: &str = "shop";
/// How long a binding may stay after its grant's end. Only time in which a manager leads counts. A
/// watch that has been cut again and again waits up to a minute to begin anew.
const BOUND: Duration = Duration::from_secs(90);
/// A longer time between two renewals of the Lease is an outage.
const LONGEST_RENEWAL: Duration = Duration::from_secs(4);
const LOOK_AGAIN: Duration = Duration::from_millis(500);

/// Each is by a Terminal's identifier.
#[derive(Default)]
pub struct Grants {
    ends: RefCell<HashMap<String, Timestamp>>,
    bound: RefCell<HashSet<String>>,
    overstays: RefCell<HashMap<String, Duration>>,
}

impl Grants {
    pub fn note(&self, terminal: &str, end: Timestamp) {
        self.ends.borrow_mut().insert(terminal.to_owned(), end);
    }

    /// How many have been seen with their binding.
    pub fn bound(&self) -> usize {
        self.bound.borrow().len()
    }

    pub fn longest_overstay(&self) -> Duration {
        self.overstays.borrow().values().max().copied().unwrap_or_default()
    }

    /// Panics at a binding that stays past the bound. One that no grant accounts for has no time at all.
    pub async fn inspect(&self, site: &Site) -> Infallible {
        let bindings = Api::<RoleBinding>::namespaced(site.admin.client.clone(), SHOP);
        let mut last = None;
        loop {
            sleep(LOOK_AGAIN).await;
            let lease = site.system.api::<Lease>().get(TERMINALS_LEASE).await.ok();
            let renewal =
                lease.and_then(|it| it.spec).and_then(|it| it.holder_identity.zip(it.renew_time));
            let before = std::mem::replace(&mut last, renewal.clone());
            let Some(((leader, from), (_, to))) = before.zip(renewal).filter(|(a, b)| a.0 == b.0)
            else {
                continue;
            };
            let led = to.0.duration_since(from.0).unsigned_abs();
            if led.is_zero() || led > LONGEST_RENEWAL {
                continue;
            }
            for binding in bindings.list_metadata(&Default::default()).await.into_iter().flatten() {
                let terminal = &binding.labels()["terminal.dashboard.gardener.cloud/identifier"];
                self.bound.borrow_mut().insert(terminal.clone());
                if self.ends.borrow().get(terminal).is_none_or(|end| *end < from.0) {
                    let mut overstays = self.overstays.borrow_mut();
                    let overstay = overstays.entry(terminal.clone()).or_default();
                    *overstay += led;
                    assert!(*overstay < BOUND, "it outlives its grant under {leader}: {binding:?}");
                }
            }
        }
    }
}
