//! Kubernetes' and libraries' errors, put into words for the person at the page.
//!
//! Lower layers hand over text, with the cause after what they were doing, so this reads text.

use crate::failure::CLUSTER_IS_SILENT;

/// How `kube` begins the errors that are not the API server's.
const LIBRARY_ERRORS: [&str; 7] = [
    "ServiceError",
    "HyperError",
    "HttpError",
    "Error reading events stream",
    "Error deserializing response",
    "rustls tls error",
    "auth error",
];

/// A better status and message, if `text` holds such an error.
pub fn plain(text: &str) -> Option<(u16, String)> {
    if let Some(right) = missing_right(text) {
        return Some((403, right));
    }
    let start = LIBRARY_ERRORS.iter().filter_map(|it| text.find(it)).min()?;
    Some(match text[..start].trim_end_matches([':', ' ']) {
        "" => (502, CLUSTER_IS_SILENT.to_owned()),
        doing => (502, format!("{doing}. {CLUSTER_IS_SILENT}")),
    })
}

/// From `... is forbidden: User "U" cannot VERB resource "R" in API group "G" in the namespace "N"`.
fn missing_right(text: &str) -> Option<String> {
    let (_, refusal) = text.split_once("forbidden: User \"")?.1.split_once("\" cannot ")?;
    let (verb, rest) = refusal.split_once(" resource \"")?;
    let (resource, rest) = rest.split_once('"')?;
    let namespace = rest.split_once("in the namespace \"").and_then(|it| it.1.split('"').next());
    let place = namespace.unwrap_or("the whole cluster");
    Some(format!("You need the right to {verb} {resource} in {place}"))
}

/// For an answer of the API server that is not about a right.
pub fn of_status(status: &kube::core::Status) -> String {
    let name = status.details.as_ref().map(|it| &it.name).filter(|it| !it.is_empty());
    match (status.code, name) {
        (401, _) => "The cluster does not accept your login".to_owned(),
        (404, Some(name)) => format!("{name} does not exist"),
        (404, None) => "The cluster does not have this kind. `nigari crds --apply` adds it".into(),
        (409, Some(name)) if status.reason == "Conflict" => {
            format!("Someone has just changed {name}. Try again")
        }
        (429, _) => "The cluster is too busy. Try again shortly".to_owned(),
        (code @ 500.., _) => format!("The cluster has failed to answer, with status {code}"),
        // What a policy or a webhook says is meant for people, and what leads up to it is not.
        _ => ["denied request: ", "denied the request: "]
            .iter()
            .find_map(|it| status.message.split_once(it))
            .map_or(status.message.clone(), |(_, why)| why.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::plain;

    #[test]
    fn a_refusal_names_its_right_and_a_librarys_words_are_dropped() {
        let refused = r#"Failed to read Secret a: secrets "a" is forbidden: User "ann" cannot get resource "secrets" in API group "" "#;
        for (text, status, message) in [
            (
                &*format!(r#"{refused}in the namespace "team""#),
                403,
                "You need the right to get secrets in team",
            ),
            (
                &format!("{refused}at the cluster scope"),
                403,
                "You need the right to get secrets in the whole cluster",
            ),
            (
                "Failed to read a: ServiceError: client error (Connect): os error 111",
                502,
                "Failed to read a. The cluster does not answer",
            ),
        ] {
            assert_eq!(plain(text), Some((status, message.to_owned())));
        }
        assert_eq!(plain("main-1 has been superseded by main-2"), None);
    }
}
