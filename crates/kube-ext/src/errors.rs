//! What an API server's error means.

const CONFLICT_ATTEMPTS: usize = 5;

/// Whether the API server answered with this HTTP status.
pub fn is_status(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}

/// Runs `read_and_write` again after a conflict, a few times.
pub async fn despite_conflicts<T, F: Future<Output = kube::Result<T>>>(
    read_and_write: impl Fn() -> F,
) -> kube::Result<T> {
    for _ in 1..CONFLICT_ATTEMPTS {
        match read_and_write().await {
            Err(error) if is_status(&error, 409) => {}
            ended => return ended,
        }
    }
    read_and_write().await
}

/// Whether nothing could be created because the namespace is being deleted.
pub fn is_namespace_terminating(error: &kube::Error) -> bool {
    let kube::Error::Api(status) = error else { return false };
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    causes.any(|cause| cause.reason == "NamespaceTerminating")
}
