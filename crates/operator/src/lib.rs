//! What Nigari's controllers share: conditions, events, the leader lease, probes and shutdown.

pub mod cluster;
pub mod conditions;
pub mod events;
pub mod https;
pub mod input;
pub mod lease;
pub mod logs;
pub mod paging;
pub mod probes;
pub mod process;
pub mod shares;
pub mod shutdown;
pub mod state_lock;

use std::error::Error;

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

/// Whether the API server answered with this HTTP status.
pub fn is_status(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}

/// Whether nothing could be created because the namespace is being deleted.
pub fn is_namespace_terminating(error: &kube::Error) -> bool {
    let kube::Error::Api(status) = error else { return false };
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    causes.any(|cause| cause.reason == "NamespaceTerminating")
}

/// `text`, cut to at most `limit` bytes with an ellipsis where it was cut.
pub fn shorten(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    format!("{}...", &text[..text.floor_char_boundary(limit.saturating_sub(3))])
}
