//! Identifying objects, and their owners and dependencies, by namespace and name.

use std::collections::BTreeSet;

use kube::{Resource, ResourceExt, api::PartialObjectMeta, runtime::reflector::ObjectRef};
use nigari_api::{
    Terraform,
    attention::Blocker,
    names::{OWNER_NAME, OWNER_UID, is_name},
};

/// An object's namespace and name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    /// `metadata.name`.
    pub name: String,
}

impl Key {
    /// The key of `object`.
    pub fn of(object: &impl Resource) -> Self {
        Self { namespace: object.namespace().unwrap_or_default(), name: object.name_any() }
    }

    /// The key of `name` in the same namespace.
    pub fn sibling(&self, name: &str) -> Self {
        Self { namespace: self.namespace.clone(), name: name.to_owned() }
    }

    /// The target of a reference from this object. `namespace` defaults to this object's.
    pub fn resolve(&self, namespace: Option<&String>, name: &str) -> Self {
        let namespace = namespace.filter(|name| !name.is_empty()).unwrap_or(&self.namespace);
        Self { namespace: namespace.clone(), name: name.to_owned() }
    }

    /// The key's form in the controller's cache of `Terraform` objects.
    pub fn reference(&self) -> ObjectRef<PartialObjectMeta<Terraform>> {
        ObjectRef::new(&self.name).within(&self.namespace)
    }

    /// The `Terraform` object that `child` was made for, and its UID. Owner references would not
    /// do: blobs and applying pods have none, and an orphaning deletion removes them.
    pub fn owner_of(child: &impl Resource) -> Option<(Self, &str)> {
        let name = child.annotations().get(OWNER_NAME).filter(|name| is_name(name))?;
        Some((Self::of(child).sibling(name), child.labels().get(OWNER_UID)?))
    }
}

impl From<&Blocker> for Key {
    fn from(blocker: &Blocker) -> Self {
        Self { namespace: blocker.namespace.clone(), name: blocker.name.clone() }
    }
}

impl std::fmt::Display for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// The namespace and name of each object in `spec.dependsOn`.
pub fn dependencies_of(object: &Terraform) -> Vec<(String, String)> {
    dependency_keys(object).into_iter().map(|key| (key.namespace, key.name)).collect()
}

/// The objects in `spec.dependsOn`.
pub fn dependency_keys(object: &Terraform) -> BTreeSet<Key> {
    let (key, named) = (Key::of(object), object.spec.depends_on.iter().flatten());
    named.map(|other| key.resolve(other.namespace.as_ref(), &other.name)).collect()
}
