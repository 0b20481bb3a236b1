//! What the watches have seen of one set.

use std::{collections::BTreeMap, sync::Arc};

use nigari_api::{Promotion, TerraformSet};
use nigari_kube_ext::key::Key;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::model::{Member, Members, resource_version};

/// A task also puts in what it has written, so that it never decides from an older version.
#[derive(Default)]
pub(crate) struct Inbox {
    pub seen: Mutex<Seen>,
    pub changed: Notify,
}

#[derive(Clone, Default)]
pub(crate) struct Seen {
    pub set: Option<Arc<TerraformSet>>,
    pub members: Members,
    pub promotions: BTreeMap<Key, Arc<Promotion>>,
}

impl Seen {
    pub fn put_set(&mut self, set: TerraformSet) {
        if self.set.as_ref().is_none_or(|known| resource_version(&**known) < resource_version(&set))
        {
            self.set = Some(Arc::new(set));
        }
    }

    pub fn put_member(&mut self, key: Key, member: Member) {
        if self
            .members
            .get(&key)
            .is_none_or(|known| known.resource_version < member.resource_version)
        {
            self.members.insert(key, Arc::new(member));
        }
    }

    pub fn put_promotion(&mut self, promotion: Promotion) {
        let key = Key::of(&promotion);
        if self
            .promotions
            .get(&key)
            .is_none_or(|known| resource_version(&**known) < resource_version(&promotion))
        {
            self.promotions.insert(key, Arc::new(promotion));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.set.is_none() && self.members.is_empty() && self.promotions.is_empty()
    }
}
