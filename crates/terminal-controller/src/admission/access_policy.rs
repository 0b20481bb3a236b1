//! Admitting an `AccessPolicy`.

use std::time::Duration;

use jiff::Timestamp;
use nigari_api::{
    access::{ANY_NAMESPACE, AccessPolicy, AccessPolicySpec, AccessRequestSpec, Terms},
    go_duration,
    names::is_name,
    terminal::Credential,
};
use nigari_kube_ext::conditions::whole_seconds;

use super::{Request, access::check_credentials, denial::Denial, policy, rules};
use crate::{
    config::Config,
    context::Context,
    grants::{self, Signed},
};

const LONGEST_GRANT: Duration = Duration::from_hours(720);

/// Returns the statement to sign. Whoever writes a policy must be able to use its credentials, and so
/// could open any of its shells for themselves.
pub async fn admit(context: &Context, request: &Request) -> Result<String, Denial> {
    let (new, old) = request.objects::<AccessPolicy>()?;
    let statement = new.statement();
    if let Some(old) = old.filter(|old| old.spec == new.spec)
        && grants::is_admitted(context, &old).await.map_err(Denial::internal)?
    {
        return Ok(statement);
    }
    check_offer(&new.spec)?;
    let terms = terms(&new.spec, &context.config);
    if !matches!(terms.host.only(), Some(Credential::Account { .. })) {
        return Err(Denial::forbidden(
            "spec.host",
            "set only serviceAccountRef: the pod runs where its owner is known",
        ));
    }
    let sample = AccessRequestSpec {
        roles: vec!["view".to_owned()],
        terms: Some(terms),
        ..AccessRequestSpec::default()
    };
    let terminal = sample.terminal("0").unwrap_or_default();
    rules::spec(&terminal, &context.config)?;
    policy::check(&terminal, &context.config)?;
    check_credentials(context, &terminal, &request.user_info, "").await.map(|()| statement)
}

/// What the policy says now, for a request to keep.
pub fn terms(policy: &AccessPolicySpec, config: &Config) -> Terms {
    let (host, target) = grants::credentials(policy, config);
    Terms {
        asked_at: whole_seconds(Timestamp::now()),
        approvers: policy.approvers.clone(),
        approvals: policy.approvals.unwrap_or(1),
        require_watcher: policy.require_watcher == Some(true),
        image: policy.image.clone().unwrap_or(config.access.image.clone()),
        host,
        target,
    }
}

fn check_offer(spec: &AccessPolicySpec) -> Result<(), Denial> {
    for (field, people) in
        [("spec.requesters", &spec.requesters), ("spec.approvers", &spec.approvers)]
    {
        if people.in_words().is_empty() {
            return Err(Denial::required(field, "name users or groups"));
        }
    }
    if spec.approvers.groups.is_empty()
        && spec.approvers.users.len() < spec.approvals.unwrap_or(1).into()
    {
        return Err(Denial::forbidden("spec.approvals", "there are not that many approvers"));
    }
    match (spec.roles.is_empty(), spec.namespaces.is_empty()) {
        (true, true) if spec.cluster_roles.is_empty() => {
            return Err(Denial::required("spec.roles", "offer roles or clusterRoles"));
        }
        (true, false) => {
            return Err(Denial::required("spec.roles", "namespaces says only where these hold"));
        }
        (false, true) => {
            return Err(Denial::required(
                "spec.namespaces",
                "say where the roles hold, or write \"*\"",
            ));
        }
        _ => {}
    }
    if let Some(name) = spec.namespaces.iter().find(|it| !is_name(it) && *it != ANY_NAMESPACE) {
        return Err(Denial::invalid("spec.namespaces", name, "write a whole name, or \"*\" alone"));
    }
    match go_duration(&spec.max_duration) {
        Some(span) if !span.is_zero() && span <= LONGEST_GRANT => Ok(()),
        _ => Err(Denial::invalid(
            "spec.maxDuration",
            &spec.max_duration,
            "write it like 4h or 30m, up to 720h",
        )),
    }
}
