//! The `Terminal` kind: every field of terminal-controller-manager's `v1alpha1`, and Nigari's own.

mod meaning;
mod names;
mod readiness;
mod spec;
mod status;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
pub use meaning::*;
pub use names::*;
pub use readiness::*;
pub use spec::*;
pub use status::*;

/// The CRD. It is not among [`crate::crds::all`], because Terminals are opt-in.
pub fn crd() -> CustomResourceDefinition {
    let mut crd = crate::crds::tidied(Terminal::crd());
    let versions = crd.spec.versions.iter_mut();
    for schema in versions.filter_map(|it| it.schema.as_mut()?.open_api_v3_schema.as_mut()) {
        // As in terminal-controller-manager. Admission refuses a Terminal without a spec.
        schema.required = None;
    }
    crd
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    /// Each line is a path, its type, `*` if it is required, and any enum.
    #[test]
    fn every_field_of_terminal_controller_manager_is_served_unchanged() {
        let crd = json!(super::crd());
        for line in include_str!("original-fields.txt").lines() {
            let path = line.split(' ').next().unwrap();
            let ours = crate::crds::describe(
                &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"],
                path,
            );
            assert_eq!(ours, line.replace(", ", ","));
        }
    }
}
