//! The CustomResourceDefinitions, and whether a cluster's copy can hold our fields.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use kube::CustomResourceExt;

use crate::{Approval, GuardPolicy, Notifier, PlanView, Promotion, Run, Terraform, TerraformSet};

/// The paths under which Kubernetes' own types are embedded. Their descriptions would take the CRD
/// past the 256 KiB that `kubectl apply` can record, and their fields vary with the release.
const EMBEDDED_TYPES: [&str; 5] = [
    "spec.runnerPodTemplate.spec.",
    "spec.plan.runnerPodTemplate",
    "spec.steps.env",
    "spec.vars.valueFrom",
    "status.conditions",
];

/// The CRDs for Terminals.
pub fn for_terminals() -> Vec<CustomResourceDefinition> {
    [crate::terminal::crd()]
        .into_iter()
        .chain(crate::access::crds())
        .chain(crate::recording::crds())
        .collect()
}

/// Every CRD but those that only Terminals need.
pub fn all() -> Vec<CustomResourceDefinition> {
    for_runs()
        .into_iter()
        .chain([TerraformSet::crd(), Promotion::crd(), Notifier::crd()].map(tidied))
        .chain(crate::recording::crds())
        .collect()
}

/// The CRDs without which no run may start.
pub fn for_runs() -> Vec<CustomResourceDefinition> {
    let ours = [Run::crd(), Approval::crd(), GuardPolicy::crd(), PlanView::crd()].map(tidied);
    [with_v1alpha1(tidied(Terraform::crd()))].into_iter().chain(ours).collect()
}

/// The old version has the new one's schema, so that a write through it drops no field.
fn with_v1alpha1(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    let mut old = crd.spec.versions[0].clone();
    (old.name, old.storage, old.deprecated) = ("v1alpha1".to_owned(), false, Some(true));
    // The API server refuses the same selectable fields in versions whose schemas differ.
    old.selectable_fields = None;
    if let Some(schema) = old.schema.as_mut().and_then(|it| it.open_api_v3_schema.as_mut()) {
        // A path under an embedded type makes `tidy` strip every description.
        tidy(schema, &format!("{}v1alpha1.", EMBEDDED_TYPES[0]));
    }
    crd.spec.versions.push(old);
    crd
}

/// Removes `nullable`, null enum values and unneeded descriptions from a derived CRD.
pub fn tidied(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    let versions = crd.spec.versions.iter_mut();
    for schema in
        versions.filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut())
    {
        tidy(schema, "");
    }
    crd
}

/// The first of `ours`' fields that the API server would drop under `served`, if any.
pub fn missing_field(
    ours: &CustomResourceDefinition,
    served: &CustomResourceDefinition,
) -> Option<String> {
    ours.spec.versions.iter().find_map(|version| {
        let Some(theirs) =
            served.spec.versions.iter().find(|other| other.name == version.name && other.served)
        else {
            return Some(format!("version {}", version.name));
        };
        let wanted = version.schema.as_ref()?.open_api_v3_schema.as_ref()?;
        first_missing(wanted, theirs.schema.as_ref()?.open_api_v3_schema.as_ref()?, "")
    })
}

fn first_missing(ours: &JSONSchemaProps, theirs: &JSONSchemaProps, path: &str) -> Option<String> {
    ours.properties.iter().flatten().find_map(|(name, field)| {
        let path = join(path, name);
        if is_embedded(&path) {
            return None;
        }
        match theirs.properties.as_ref().and_then(|fields| fields.get(name)) {
            Some(other) => first_missing(element(field), element(other), &path),
            None => Some(path),
        }
    })
}

fn element(schema: &JSONSchemaProps) -> &JSONSchemaProps {
    match &schema.items {
        Some(JSONSchemaPropsOrArray::Schema(item)) => item,
        _ => schema,
    }
}

fn is_embedded(path: &str) -> bool {
    EMBEDDED_TYPES
        .iter()
        .any(|prefix| path.strip_prefix(prefix).is_some_and(|rest| rest.contains('.')))
}

fn join(path: &str, name: &str) -> String {
    if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") }
}

fn tidy(schema: &mut JSONSchemaProps, path: &str) {
    // An optional field is absent, not null: the server then prunes a null or fills in the default.
    schema.nullable = None;
    if let Some(choices) = &mut schema.enum_ {
        choices.retain(|choice| !choice.0.is_null());
    }
    if is_embedded(path) {
        schema.description = None;
    }
    for (name, field) in schema.properties.iter_mut().flatten() {
        tidy(field, &join(path, name));
    }
    if let Some(JSONSchemaPropsOrArray::Schema(item)) = &mut schema.items {
        item.description = None;
        tidy(item, path);
    }
    if let Some(JSONSchemaPropsOrBool::Schema(value)) = &mut schema.additional_properties {
        value.description = None;
        tidy(value, path);
    }
}

/// One field of a schema, as a line of an `original-fields.txt`.
#[cfg(test)]
pub(crate) fn describe(mut schema: &serde_json::Value, path: &str) -> String {
    let mut is_required = false;
    for part in path.split('.') {
        let name = part.trim_end_matches("[]");
        is_required = schema["required"].as_array().is_some_and(|all| all.contains(&name.into()));
        schema = &schema["properties"][name];
        if name != part {
            schema = &schema["items"];
        }
    }
    let untyped = if schema.is_null() { "absent" } else { "any" };
    let mut line = format!("{path} {}", schema["type"].as_str().unwrap_or(untyped));
    line.extend(is_required.then_some(" *"));
    line.extend(schema.get("default").map(|default| format!(" ={default}")));
    line.extend(schema.get("enum").map(|choices| format!(" {choices}")));
    line
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_crd_fits_kubectls_last_applied_annotation() {
        for crd in all() {
            assert!(json!(crd).to_string().len() < 240 * 1024);
        }
    }

    /// Each line is a path, its type, `*` if it is required, `=` and any default, and any enum.
    #[test]
    fn both_versions_serve_every_field_of_tofu_controller_unchanged() {
        let crd = json!(all()[0]);
        for version in crd["spec"]["versions"].as_array().unwrap() {
            let root = &version["schema"]["openAPIV3Schema"];
            for line in include_str!("terraform/original-fields.txt").lines() {
                assert_eq!(describe(root, line.split(' ').next().unwrap()), line);
            }
        }
    }

    #[test]
    fn a_schema_without_one_of_our_fields_is_noticed() {
        let ours = &all()[0];
        assert_eq!(missing_field(ours, ours), None);

        let mut older = json!(ours);
        let plan =
            "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties/plan/properties";
        older.pointer_mut(plan).unwrap().as_object_mut().unwrap().remove("saved");
        let older = serde_json::from_value(older).unwrap();
        assert_eq!(missing_field(ours, &older).as_deref(), Some("status.plan.saved"));
    }
}
