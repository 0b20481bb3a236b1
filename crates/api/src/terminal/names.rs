//! Names, labels and annotations that Gardener's dashboard and live Terminals rely on.

/// Finalizer on a `Terminal`, until its objects are removed.
pub const FINALIZER: &str = "terminal";
/// The container to attach to.
pub const CONTAINER: &str = "terminal";
/// The condition that says whether the shell can be attached to, and why not.
pub const READY: &str = "Ready";

/// Annotation: the user who created the Terminal. Admission sets it.
pub const CREATED_BY: &str = "gardener.cloud/created-by";
/// Annotation: the latest heartbeat, in RFC 3339. Admission sets it.
pub const LAST_HEARTBEAT: &str = "dashboard.gardener.cloud/last-heartbeat-at";
/// Annotation: set it to [`KEEPALIVE`] to send a heartbeat. Admission removes it.
pub const OPERATION: &str = "dashboard.gardener.cloud/operation";
/// The value of [`OPERATION`] that is a heartbeat.
pub const KEEPALIVE: &str = "keepalive";
/// Annotation: what the shell's prompt calls the target. The pod gets it as `TERMINAL_CLUSTER`.
pub const CLUSTER_NAME: &str = "nigari.dev/cluster-name";
/// Annotation on the Terminals that Nigari's own clients open, which are recorded by default.
pub const RECORD: &str = "nigari.dev/record";
/// Annotation: the owner's window, as `COLUMNSxROWS`, for its recording and its watchers.
pub const WINDOW: &str = "nigari.dev/window";

/// Label on every object made for a Terminal, with the value [`COMPONENT`].
pub const COMPONENT_LABEL: &str = "component";
/// The value of [`COMPONENT_LABEL`], and the source of Events.
pub const COMPONENT: &str = "terminal-controller-manager";
/// Label on every object made for a Terminal: its `spec.identifier`.
pub const IDENTIFIER_LABEL: &str = "terminal.dashboard.gardener.cloud/identifier";
/// Label on those objects: the [`hash`] of the target namespace.
pub const TARGET_NAMESPACE_LABEL: &str = "terminal.dashboard.gardener.cloud/target-ns-hash";
/// Label on those objects: the [`hash`] of the creator's name.
pub const CREATED_BY_LABEL: &str = "terminal.dashboard.gardener.cloud/created-by-hash";
/// Annotation on those objects: the target namespace.
pub const TARGET_NAMESPACE_ANNOTATION: &str = "terminal.dashboard.gardener.cloud/target-ns";
/// Annotation on those objects: the creator's name.
pub const CREATED_BY_ANNOTATION: &str = "terminal.dashboard.gardener.cloud/created-by";

/// Finalizer on a credential's ServiceAccount, until it is removed from its Project.
pub const ACCOUNT_FINALIZER: &str = "gardener.cloud/terminal";
/// Label on such a ServiceAccount, with the value `true`.
pub const ACCOUNT_REFERENCE_LABEL: &str = "reference.dashboard.gardener.cloud/terminal";

/// The name of the MutatingWebhookConfiguration.
pub const MUTATING_CONFIGURATION: &str = "terminal-mutating-webhook-configuration";
/// The name of the ValidatingWebhookConfiguration.
pub const VALIDATING_CONFIGURATION: &str = "terminal-validating-webhook-configuration";
/// The labels by which the controller finds those two.
pub const CONFIGURATION_LABELS: [(&str, &str); 2] = [
    ("app.kubernetes.io/name", "terminal"),
    ("app.kubernetes.io/component", "admission-controller"),
];

/// Whether this user is the account of some Terminal's shell.
pub fn is_shell_account(user: &str) -> bool {
    let account = user.strip_prefix("system:serviceaccount:").and_then(|rest| rest.split_once(':'));
    account.is_some_and(|(_, name)| name.starts_with("term-access-"))
}

/// FNV-1a with 64 bits, in decimal, for label values. It is not a cryptographic hash.
pub fn hash(text: &str) -> String {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    text.bytes().fold(0xcbf2_9ce4_8422_2325, step).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_match_those_of_terminal_controller_manager() {
        assert_eq!(hash("test string"), "10983430520173899754");
        assert_eq!(hash(""), "14695981039346656037");
    }
}
