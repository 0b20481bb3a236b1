//! Flux's kinds of source.

use kube::api::{ApiResource, GroupVersionKind};

/// Their API group.
pub const FLUX_GROUP: &str = "source.toolkit.fluxcd.io";
/// Their kinds.
pub const FLUX_KINDS: [&str; 3] = ["GitRepository", "Bucket", "OCIRepository"];

/// One of Flux's kinds of source.
pub fn flux_resource(kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(FLUX_GROUP, "v1", kind))
}
