//! Access that is asked for, is decided by others, and ends.

mod policy;
mod request;
mod standing;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
pub use policy::*;
pub use request::*;
pub use standing::*;

/// Annotation on a Terminal: the request, in its namespace, that gives it its roles.
pub const GRANTED_BY: &str = "nigari.dev/access-request";
/// Annotation on a policy or a request: admission's signature of its spec.
pub const ADMITTED: &str = "nigari.dev/admitted";

/// The CRDs. Like the Terminal's, they are opt-in.
pub fn crds() -> [CustomResourceDefinition; 2] {
    [AccessPolicy::crd(), AccessRequest::crd()].map(crate::crds::tidied)
}
