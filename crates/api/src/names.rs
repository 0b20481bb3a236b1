//! Names, labels and annotations that are stored in clusters, and so never change.

use ring::digest::{SHA256, digest};

/// The name on the Terraform controller's Events and on the fields that it writes.
pub const TF_CONTROLLER: &str = "tf-controller";
/// The default namespace for the certificate authority and the copies of states.
pub const TRUST_NAMESPACE: &str = "nigari-trust";

/// Finalizer on a `Terraform` object, until its resources and stored plans are cleaned up.
pub const TERRAFORM_FINALIZER: &str = "finalizers.tf.contrib.fluxcd.io";
/// Finalizer on a `Run`, until its runner has been released.
pub const RUN_FINALIZER: &str = "nigari.dev/runner";

/// Label: the UID of the `Terraform` object that something belongs to.
pub const OWNER_UID: &str = "nigari.dev/terraform-uid";
/// That object's name: whole as an annotation, and shortened by [`label_value`] as a label.
pub const OWNER_NAME: &str = "nigari.dev/terraform";
/// Label on a finished `Run`: its result. Runs without it are the ones that the manager caches.
pub const RUN_RESULT: &str = "nigari.dev/result";

/// Annotation: a new value asks for a run now.
pub const RECONCILE_REQUEST: &str = "reconcile.fluxcd.io/requestedAt";
/// Annotation: accepts one unexpected change of the state, by the token in the failure's message.
pub const ACCEPT_STATE: &str = "nigari.dev/accept-state";
/// Annotation: the objects, each `NAME` or `NAMESPACE/NAME`, whose state this one may apply to.
pub const SHARE_STATE: &str = "nigari.dev/share-state-with";
/// Annotation: the UIDs that the object had in earlier clusters, joined by commas.
pub const RESTORED_FROM: &str = "nigari.dev/restored-from";
/// Annotation: names a `Run` whose apply was cut off, and confirms that none of the resources that
/// it may have created exists.
pub const CHECKED_RUN: &str = "nigari.dev/checked-run";
/// Annotation: approves the plan with this id, where `approvePlan: auto` holds it back.
pub const APPROVE_PLAN: &str = "nigari.dev/approve-plan";
/// Annotation: drops the pending plan with this id, so that a new one is made.
pub const REPLAN: &str = "nigari.dev/replan";
/// Annotation: interrupts the `Run` of this name.
pub const CANCEL: &str = "nigari.dev/cancel";
/// Annotation: `RUN=USER`, who has cancelled that run, as their client reported it.
pub const CANCELLED_BY: &str = "nigari.dev/cancelled-by";
/// Annotation: a [`crate::run::OneOff`], as JSON.
pub const ONE_OFF: &str = "nigari.dev/one-off";
/// Annotation: each value asks for one break-glass session.
pub const BREAK_GLASS: &str = "break-the-glass.tf-controller/requestedAt";
/// Annotation: who asks for that session.
pub const BREAK_GLASS_BY: &str = "nigari.dev/break-glass-by";
/// Annotation: while it is present, the session ends unless its value keeps changing.
pub const BREAK_GLASS_HEARTBEAT: &str = "nigari.dev/break-glass-heartbeat";
/// The file in a runner pod whose removal ends a session. It is a script that sets up a shell.
pub const BREAK_GLASS_MARKER: &str = "/tmp/.break-glass";
/// What `sh -c` runs in a runner to join a recorded shell. The marker defines the function.
pub const JOIN_SCRIPT: &str = r#". /tmp/.break-glass && nigari_join "$@""#;
/// `Ready`'s message during a session. tfctl compares this text.
pub const BREAKING_GLASS: &str = "Breaking the glass ...";
/// `Ready`'s message when the manager allows no session. tfctl compares this text.
pub const BREAK_GLASS_REFUSED: &str = "Breaking the glass is not allowed";
/// The prefix of the finalizer that an object puts on each of its dependencies.
pub const DEPENDENCY_FINALIZER: &str = "tf.dependency.of.";
/// Annotation on an outputs Secret: the keys of the sensitive outputs, joined by commas.
pub const SENSITIVE_OUTPUTS: &str = "nigari.dev/sensitive-outputs";
/// Annotation on an outputs Secret: the keys that hold no secret, joined by commas.
pub const PLAIN_OUTPUTS: &str = "nigari.dev/plain-outputs";

/// Label on a member of a set, and on the sources that the set keeps: the set's name, shortened.
pub const SET: &str = "nigari.dev/set";
/// Annotation on a member: its [`crate::set::Membership`], as JSON.
pub const MEMBERSHIP: &str = "nigari.dev/membership";
/// Annotation on a member: the members' or stacks' names that it stands for, joined by commas.
pub const RENAMED_TO: &str = "nigari.dev/renamed-to";
/// Annotation on a member that its set no longer generates: destroy it, and then delete it.
pub const RETIRE: &str = "nigari.dev/retire";
/// Finalizer on a set whose members are deleted with it.
pub const SET_FINALIZER: &str = "nigari.dev/members";

/// Label on a runner pod that waits in a pool, and has had no run.
pub const SPARE_RUNNER: &str = "nigari.dev/spare";
/// Label on what is made for a pull request: `true`.
pub const PLANNER: &str = "infra.weave.works/branch-planner";
/// Label: that pull request's number.
pub const PULL_REQUEST: &str = "infra.weave.works/pr-id";
/// Label: the name of the object that was copied for it.
pub const PRIMARY: &str = "infra.weave.works/primary-resource";
/// Annotation on a pull request's copy of a Terragrunt unit: the names in its original's `dependsOn`.
pub const READS_OUTPUTS_OF: &str = "nigari.dev/reads-outputs-of";

const LABEL_LIMIT: usize = 63;
const NAME_LIMIT: usize = 253;
/// The kubelet names a directory `NAMESPACE_NAME_UID`, which must fit in 255 bytes.
const POD_NAME_LIMIT: usize = 150;
const HASH_DIGITS: usize = 16;

/// Whether `name` is a valid Kubernetes object name, and so is safe in a request path.
pub fn is_name(name: &str) -> bool {
    let is_label = |label: &str| {
        let allowed =
            |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit() || letter == '-';
        !label.is_empty() && label.chars().all(allowed) && label.trim_matches('-') == label
    };
    name.len() <= 253 && name.split('.').all(is_label)
}

/// The hash in a revision as Flux writes it, such as `main@sha1:HASH`, or formerly `main/HASH`.
pub fn revision_hash(revision: &str) -> &str {
    revision.rsplit_once([':', '/']).map_or(revision, |(_, hash)| hash)
}

/// Parses a namespace's name.
pub fn namespace(text: &str) -> Result<String, &'static str> {
    (text.len() <= LABEL_LIMIT && !text.contains('.') && is_name(text))
        .then(|| text.to_owned())
        .ok_or("expected up to 63 lower-case letters and digits, with dashes only between them")
}

/// `name` as a label value: itself if it fits, else its start and a hash of the whole.
pub fn label_value(name: &str) -> String {
    fit(name, LABEL_LIMIT)
}

/// `name` followed by `suffix` as an object name. Only `name` is ever shortened.
pub fn object_name(name: &str, suffix: &str) -> String {
    fit(name, NAME_LIMIT - suffix.len()) + suffix
}

/// The Secret that holds a finished run's log.
pub fn log_name(run: &str) -> String {
    object_name(run, "-log")
}

/// Like [`object_name`], within the shorter limit that a pod needs in order to start.
pub fn pod_name(name: &str, suffix: &str) -> String {
    fit(name, POD_NAME_LIMIT - suffix.len()) + suffix
}

/// An object name as one DNS label, which may hold no dot.
pub fn dns_label(name: &str) -> String {
    if name.contains('.') {
        hashed(&name.replace('.', "-"), name, LABEL_LIMIT)
    } else {
        label_value(name)
    }
}

fn fit(name: &str, limit: usize) -> String {
    if name.len() <= limit { name.to_owned() } else { hashed(name, name, limit) }
}

fn hashed(readable: &str, identity: &str, limit: usize) -> String {
    let start: String = readable.chars().take(limit - HASH_DIGITS - 1).collect();
    let hash = hex::encode(digest(&SHA256, identity.as_bytes()));
    // A dot may not stand before the dash.
    format!("{}-{}", start.trim_end_matches('.'), &hash[..HASH_DIGITS])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_a_revision_gives_its_hash() {
        for revision in ["team/main@sha1:4f2a", "sha256:4f2a", "team/main/4f2a", "4f2a"] {
            assert_eq!(revision_hash(revision), "4f2a");
        }
    }

    #[test]
    fn valid_names_are_kept() {
        assert_eq!(label_value("prod.network"), "prod.network");
        assert_eq!(object_name("net", "-tf-runner"), "net-tf-runner");
        assert_eq!(dns_label(&"a".repeat(63)), "a".repeat(63));
    }

    #[test]
    fn long_names_fit_and_stay_distinct() {
        let (one, other) = ("a".repeat(252) + "1", "a".repeat(252) + "2");
        assert_eq!(label_value(&one).len(), 63);
        assert_eq!(object_name(&one, "-tf-runner").len(), 253);
        assert_ne!(label_value(&one), label_value(&other));
        assert_ne!(object_name(&one, "-x"), object_name(&other, "-x"));
    }

    #[test]
    fn a_cut_never_leaves_a_dot_before_the_hash() {
        let name = format!("{}.{}", "a".repeat(45), "b".repeat(40));
        assert!(!label_value(&name).contains(".-"));
    }

    #[test]
    fn names_that_differ_in_a_dot_or_a_dash_get_different_dns_labels() {
        assert!(!dns_label("a.b").contains('.'));
        assert_ne!(dns_label("a.b"), dns_label("a-b"));
    }
}
