//! Errors as one line of text.

use std::error::Error;

/// An error and its causes on one line.
pub fn error_chain(error: &(dyn Error + 'static)) -> String {
    let mut parts: Vec<String> = Vec::new();
    for cause in
        std::iter::successors(Some(error), |error| (*error).source()).map(ToString::to_string)
    {
        // Some libraries print their cause themselves.
        if !parts.last().is_some_and(|outer| outer.contains(&cause)) {
            parts.push(cause);
        }
    }
    parts.join(": ")
}

/// What the API server said, without the wrapping that `kube` adds.
pub fn api_message(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => {
            let causes =
                std::iter::successors(Some(other as &dyn Error), |error| (*error).source());
            let (whole, root) = (other.to_string(), causes.last().map(ToString::to_string));
            match root.filter(|root| !whole.contains(root)) {
                Some(root) => format!("{whole}: {root}"),
                None => whole,
            }
        }
    }
}
