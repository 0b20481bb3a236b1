//! The admission policies through which the API server vouches for the name in a request, and keeps
//! the record of a shell from its subject.

use k8s_openapi::api::admissionregistration::v1::{
    MatchResources, NamedRuleWithOperations, ValidatingAdmissionPolicy,
    ValidatingAdmissionPolicyBinding, ValidatingAdmissionPolicyBindingSpec,
    ValidatingAdmissionPolicySpec, Validation,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use kube::api::ObjectMeta;

use crate::{
    names::{BREAK_GLASS, BREAK_GLASS_BY, JOIN_SCRIPT, RESTORED_FROM},
    terminal::CREATED_BY_ANNOTATION,
};

/// The name of the policy for `Approval` objects, and of its binding.
pub const APPROVER_POLICY: &str = "approver.nigari.dev";
/// The same for `Promotion` objects.
pub const PROMOTER_POLICY: &str = "promoter.nigari.dev";
/// What that policy says to an `Approval` with a group that its creator is not in.
pub const FALSE_GROUP: &str = "spec.groups may name only your own groups";
/// The RBAC verb on a `TerraformSet` that lets a promotion skip the earlier stages.
pub const SKIP_VERB: &str = "skip-stages";

/// The same for `ShellWatch` objects.
pub const WATCHER_POLICY: &str = "watcher.nigari.dev";
/// The RBAC verb on `recordings` that lets a person end another's shell.
pub const END_VERB: &str = "end";
/// The policy that shuts the unrecorded ways into the pods of a namespace with [`RECORDED_ONLY`].
pub const ENTRY_POLICY: &str = "recorded-entry.nigari.dev";
/// Label on a namespace. With `break-glass`, such a session is the only `exec` in it. With `attach`,
/// there is none, and only the namespace's creator may type.
pub const RECORDED_ONLY: &str = "nigari.dev/recorded-only";
/// CEL: the request comes from the account of some Terminal's shell.
const IS_SHELL: &str =
    "request.userInfo.username.matches('^system:serviceaccount:[^:]+:term-access-')";

/// A policy and its binding.
pub type Policy = (ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding);

/// Every policy. The one for approvals is the first.
pub fn policies() -> Vec<Policy> {
    let may_skip = refuse_unless(
        format!(
            "!has(object.spec.skip) || !object.spec.skip || authorizer.group('nigari.dev')\
             .resource('terraformsets').namespace(request.namespace).name(object.spec.set)\
             .check('{SKIP_VERB}').allowed()"
        ),
        format!("'skipping stages needs the verb {SKIP_VERB} on terraformsets'"),
    );
    // It comes first, so that one rehearsal with a false name and group shows that it is in force.
    let own_groups = refuse_unless(
        "!has(object.spec.groups) || object.spec.groups.all(it, it in request.userInfo.groups)"
            .to_owned(),
        format!("'{FALSE_GROUP}'"),
    );
    let creating = |resource| vec![rule("nigari.dev", &["CREATE"], &[resource])];
    let own = [
        policy(APPROVER_POLICY, creating("approvals"), vec![own_groups, own_name("approver")]),
        policy(PROMOTER_POLICY, creating("promotions"), vec![own_name("promoter"), may_skip]),
        break_glass_name(),
        own_rejection(),
        restored_from(),
    ];
    own.into_iter().chain(shell_policies()).collect()
}

/// The policies that Terminals need too.
pub fn shell_policies() -> [Policy; 3] {
    let no_shell = || {
        refuse_unless(
            format!("!{IS_SHELL}"),
            "'a shell may not touch the records of shells'".to_owned(),
        )
    };
    let may_end = refuse_unless(
        format!(
            "!has(object.spec.end) || authorizer.group('nigari.dev').resource('recordings')\
             .namespace(request.namespace).name(object.spec.recording).check('{END_VERB}').allowed()"
        ),
        format!("'ending a shell needs the verb {END_VERB} on recordings'"),
    );
    // The garbage collector updates objects too, and it leaves annotations alone.
    let mut watcher = own_name("watcher");
    watcher.expression += " || (oldObject != null && object.metadata.?annotations == oldObject.metadata.?annotations)";
    // `nigari dev` runs its manager as the administrator whose shells it records.
    let not_subject = refuse_unless(
        "oldObject == null || oldObject.spec.?user.orValue('') != request.userInfo.username \
         || 'system:masters' in request.userInfo.groups"
            .to_owned(),
        "'you may not change or delete the recording of your own shell'".to_owned(),
    );
    let records = ["recordings", "recordingparts", "recordingkeys"];
    [
        policy(
            WATCHER_POLICY,
            vec![rule("nigari.dev", &["CREATE", "UPDATE"], &["shellwatches"])],
            vec![watcher, no_shell(), may_end],
        ),
        policy(
            "recordings.nigari.dev",
            vec![rule("nigari.dev", &["CREATE", "UPDATE", "DELETE"], &records)],
            vec![no_shell(), not_subject],
        ),
        recorded_entry(),
    ]
}

/// A session's recording is filed under the name in its request.
fn break_glass_name() -> Policy {
    let of =
        |object: &str, name: &str| format!("{object}.metadata.?annotations[?'{name}'].orValue('')");
    let is_same = |name| format!("{} == {}", of("object", name), of("oldObject", name));
    let expression = format!(
        "{} == '' || {} in ['', request.userInfo.username] || (oldObject != null && {} && {})",
        of("object", BREAK_GLASS),
        of("object", BREAK_GLASS_BY),
        is_same(BREAK_GLASS_BY),
        is_same(BREAK_GLASS),
    );
    let message = format!(
        "'the annotation {BREAK_GLASS_BY} must be your own name, ' + request.userInfo.username"
    );
    let writing = rule("infra.contrib.fluxcd.io", &["CREATE", "UPDATE"], &["terraforms"]);
    policy("break-glass.nigari.dev", vec![writing], vec![refuse_unless(expression, message)])
}

/// The manager and the namespace controller have the first verb, and the garbage collector the second.
fn own_rejection() -> Policy {
    let expression = "!has(oldObject.spec.rejection) || oldObject.spec.approver == request.userInfo.username \
         || ['deletecollection', 'patch'].exists(verb, authorizer.group('nigari.dev')\
         .resource('approvals').namespace(request.namespace).check(verb).allowed())";
    let message = "'only ' + oldObject.spec.approver + ' may withdraw this rejection'";
    policy(
        "rejection.nigari.dev",
        vec![rule("nigari.dev", &["DELETE"], &["approvals"])],
        vec![refuse_unless(expression.to_owned(), message.to_owned())],
    )
}

/// That annotation opens the archived runs of the objects that it names.
fn restored_from() -> Policy {
    let of = |object| format!("{object}.metadata.?annotations[?'{RESTORED_FROM}'].orValue('')");
    let expression = format!(
        "{new} == '' || (oldObject != null && {new} == {old}) || authorizer.requestResource\
         .subresource('status').check('patch').allowed()",
        new = of("object"),
        old = of("oldObject"),
    );
    let message = format!("'the annotation {RESTORED_FROM} is for `nigari restore`; leave it out'");
    let writing = rule("infra.contrib.fluxcd.io", &["CREATE", "UPDATE"], &["terraforms"]);
    policy("restored-from.nigari.dev", vec![writing], vec![refuse_unless(expression, message)])
}

fn recorded_entry() -> Policy {
    let kind = format!("namespaceObject.metadata.labels['{RECORDED_ONLY}']");
    let joins = format!(
        "request.subResource == 'exec' && {kind} == 'break-glass' && size(object.command) > 2 \
         && object.command[0] == 'sh' && object.command[1] == '-c' && object.command[2] == '{JOIN_SCRIPT}'"
    );
    let attaches = format!(
        "request.subResource == 'attach' && (!object.?stdin.orValue(false) || \
         namespaceObject.metadata.?annotations[?'{CREATED_BY_ANNOTATION}'].orValue('') == request.userInfo.username)"
    );
    let rules = vec![
        rule("", &["CONNECT"], &["pods/exec", "pods/attach", "pods/portforward"]),
        rule("", &["UPDATE"], &["pods/ephemeralcontainers"]),
    ];
    let message = "'the pods of this namespace may be entered only through a recorded shell'";
    let mut entry = policy(
        ENTRY_POLICY,
        rules,
        vec![refuse_unless(format!("({joins}) || ({attaches})"), message.to_owned())],
    );
    let labelled = LabelSelectorRequirement {
        key: RECORDED_ONLY.to_owned(),
        operator: "Exists".to_owned(),
        values: None,
    };
    if let Some(matching) = entry.0.spec.as_mut().and_then(|it| it.match_constraints.as_mut()) {
        matching.namespace_selector =
            Some(LabelSelector { match_expressions: Some(vec![labelled]), match_labels: None });
    }
    entry
}

fn own_name(field: &str) -> Validation {
    refuse_unless(
        format!("object.spec.{field} == request.userInfo.username"),
        format!("'spec.{field} must be your own name, ' + request.userInfo.username"),
    )
}

fn refuse_unless(expression: String, message: String) -> Validation {
    let (message_expression, reason) = (Some(message), Some("Forbidden".to_owned()));
    Validation { expression, message_expression, reason, message: None }
}

fn words(words: &[&str]) -> Option<Vec<String>> {
    Some(words.iter().map(|word| (*word).to_owned()).collect())
}

fn rule(group: &str, operations: &[&str], resources: &[&str]) -> NamedRuleWithOperations {
    NamedRuleWithOperations {
        api_groups: words(&[group]),
        api_versions: words(&["*"]),
        operations: words(operations),
        resources: words(resources),
        ..NamedRuleWithOperations::default()
    }
}

fn policy(name: &str, rules: Vec<NamedRuleWithOperations>, validations: Vec<Validation>) -> Policy {
    let metadata = ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() };
    let policy = ValidatingAdmissionPolicySpec {
        failure_policy: Some("Fail".to_owned()),
        match_constraints: Some(MatchResources {
            resource_rules: Some(rules),
            ..MatchResources::default()
        }),
        validations: Some(validations),
        ..ValidatingAdmissionPolicySpec::default()
    };
    let binding = ValidatingAdmissionPolicyBindingSpec {
        policy_name: Some(name.to_owned()),
        validation_actions: words(&["Deny"]),
        ..ValidatingAdmissionPolicyBindingSpec::default()
    };
    (
        ValidatingAdmissionPolicy { metadata: metadata.clone(), spec: Some(policy), status: None },
        ValidatingAdmissionPolicyBinding { metadata, spec: Some(binding) },
    )
}
