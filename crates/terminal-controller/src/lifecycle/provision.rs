//! Creates a Terminal's objects, and repairs them.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Pod, ServiceAccount};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, DynamicObject, Patch, PatchParams, PostParams},
};
use nigari_api::terminal::{
    ACCOUNT_FINALIZER, ACCOUNT_REFERENCE_LABEL, Credential, Readiness, Side, Terminal,
    TerminalStatus, has_ended, text,
};
use nigari_api::vouching::RECORDED_ONLY;
use nigari_kube_ext::garden::{
    credentials::Cluster,
    failure::{Failure, call, unless_gone},
    gardener::Member,
};
use serde_json::{Value, json};

use crate::{
    children,
    children::{ACCESS, ATTACH, Child, KUBECONFIG, TOKEN},
    config::SHORTEST_TOKEN_SECONDS,
    context::Context,
    grants::Grant,
    stragglers::Unanswered,
};

pub struct Provisioned {
    pub host: Cluster,
    pub readiness: Readiness,
    /// `None` if the kubelet provides the token.
    pub token_life: Option<Duration>,
}

/// The names in `status` are set as their objects come to exist.
pub async fn provision(
    context: &Context,
    terminal: &Terminal,
    grant: Option<&Grant>,
    status: &mut TerminalStatus,
    unanswered: &Unanswered,
) -> Result<Provisioned, Failure> {
    let spec = &terminal.spec;
    let (host, target) =
        tokio::join!(context.reach(spec, Side::Host), context.reach(spec, Side::Target));
    let (host, target) = match (host, target) {
        (Ok(host), Ok(target)) => (host.without_retries()?, target.without_retries()?),
        // This ends the Terminal, whatever is wrong with the other side.
        (_, Err(gone @ Failure::CredentialGone(_))) => return Err(gone),
        (Err(failure), _) | (_, Err(failure)) => return Err(failure),
    };
    mark_credential(context, terminal, &target).await?;

    for (cluster, side) in [(&host, Side::Host), (&target, Side::Target)] {
        if let Some(mut child) = children::namespace(spec, side) {
            if grant.is_some() {
                child.body = json!({ "metadata": { "labels": { RECORDED_ONLY: "attach" } } });
            }
            ensure(cluster, terminal, unanswered, &child).await?;
        }
    }
    let (namespace, name) = (spec.namespace(Side::Target), &spec.name(ACCESS));
    let attach = async {
        let rights = match grant {
            Some(grant) => {
                children::owners_attach_rights(spec, text(&grant.request.spec.requester))
            }
            None => children::attach_rights(spec),
        };
        for child in &rights {
            ensure(&host, terminal, unanswered, child).await?;
        }
        status.attach_service_account_name = Some(spec.name(ATTACH));
        Ok(())
    };
    let access = async {
        for child in &children::access_rights(spec) {
            ensure(&target, terminal, unanswered, child).await?;
        }
        for wanted in
            spec.target.memberships().iter().filter(|_| context.config.honour_project_memberships)
        {
            let member = Member { namespace, name };
            unanswered
                .note(member.join(&target.client, &wanted.project_name, &wanted.roles).await)?;
        }
        Ok(())
    };
    let kubeconfig = async {
        if let Some(service) = children::service(spec) {
            call(format!("find {service}"), service.api(&host.client).get(&service.name)).await?;
        }
        let file = children::kubeconfig(spec, &target.config);
        ensure(&host, terminal, unanswered, &children::secret(spec, KUBECONFIG, &file)).await
    };
    // Not `try_join`: a cancelled request could take effect after the Terminal's removal.
    let (attach, access, kubeconfig) = tokio::join!(attach, access, kubeconfig);
    attach.and(access).and(kubeconfig)?;

    let token_life = match children::projects_token(terminal) {
        true => None,
        false => renew_token(context, terminal, grant, [&host, &target], unanswered).await?,
    };
    let child = children::pod(terminal, &context.config.policy, grant.map(Grant::seconds_left));
    let pod: Pod =
        ensure(&host, terminal, unanswered, &child).await?.try_parse().unwrap_or_default();
    if has_ended(&pod) {
        let (pods, params) = (child.api(&host.client), DeleteParams::default());
        unless_gone(call(format!("delete {child}"), pods.delete(&child.name, &params)).await)?;
        let why = Readiness::of(&pod).message;
        return Err(Failure::Other(format!("{why} It will be made again")));
    }
    status.pod_name = Some(child.name);
    Ok(Provisioned { host, readiness: Readiness::of(&pod), token_life })
}

/// Returns the new token's life. A grant's token ends with the grant, so that it is of no use then
/// even if no manager is there to remove its account.
async fn renew_token(
    context: &Context,
    terminal: &Terminal,
    grant: Option<&Grant>,
    [host, target]: [&Cluster; 2],
    unanswered: &Unanswered,
) -> Result<Option<Duration>, Failure> {
    let (spec, usual) =
        (&terminal.spec, context.config.controllers.terminal.token_request_expiration_seconds);
    let left = grant.map(Grant::seconds_left);
    if left.is_some_and(|left| left < SHORTEST_TOKEN_SECONDS) {
        let last = children::secret(spec, TOKEN, "");
        if call(format!("read {last}"), last.api(&host.client).get_opt(&last.name)).await?.is_some()
        {
            return Ok(None);
        }
    }
    let seconds = left.map(|left| left.max(SHORTEST_TOKEN_SECONDS)).or(usual);
    let token = target.token(spec.namespace(Side::Target), &spec.name(ACCESS), seconds).await?;
    ensure(host, terminal, unanswered, &children::secret(spec, TOKEN, &token.secret)).await?;
    Ok(Some(token.life))
}

/// Uses `get`, `create` and `update`, the verbs that existing credentials have been given.
async fn ensure(
    cluster: &Cluster,
    terminal: &Terminal,
    unanswered: &Unanswered,
    child: &Child,
) -> Result<DynamicObject, Failure> {
    let (api, params) = (child.api(&cluster.client), PostParams::default());
    let parse = |object: Value| {
        serde_json::from_value::<DynamicObject>(object)
            .map_err(|_| Failure::Other(format!("failed to build {child}")))
    };
    let mut wanted = child.manifest(terminal);
    let Some(existing) = call(format!("read {child}"), api.get_opt(&child.name)).await? else {
        let created = call(format!("create {child}"), api.create(&params, &parse(wanted)?)).await;
        return unanswered.note(created);
    };
    // A pod's spec and a binding's roleRef are immutable, and an earlier manager's may differ.
    if let Some(fields) = wanted.as_object_mut() {
        fields.retain(|name, _| name != "spec" && name != "roleRef");
    }
    let mut next = json!(existing);
    json_patch::merge(&mut next, &wanted);
    let next = parse(next)?;
    if next == existing {
        return Ok(existing);
    }
    call(format!("update {child}"), api.replace(&child.name, &params, &next)).await
}

/// Asks the account controller to take the credential out of its Project once it is unused.
async fn mark_credential(
    context: &Context,
    terminal: &Terminal,
    target: &Cluster,
) -> Result<(), Failure> {
    let (config, wanted) = (&context.config, &terminal.spec.target);
    let Some(credential @ Credential::Account { namespace, name }) = wanted.credentials.only()
    else {
        return Ok(());
    };
    if wanted.cleanup_project_membership != Some(true)
        || !config.honour_cleanup_project_membership
        || !config.controllers.service_account.allows(name)
    {
        return Ok(());
    }
    let api = Api::<ServiceAccount>::namespaced(target.client.clone(), namespace);
    let account = call(format!("read {credential}"), api.get(name)).await?;
    let is_held = account.finalizers().iter().any(|it| it == ACCOUNT_FINALIZER);
    if is_held && account.labels().get(ACCOUNT_REFERENCE_LABEL).is_some_and(|it| it == "true") {
        return Ok(());
    }
    let marks = Patch::Strategic(json!({ "metadata": {
        "finalizers": [ACCOUNT_FINALIZER],
        "labels": { ACCOUNT_REFERENCE_LABEL: "true" },
    } }));
    let params = PatchParams::default();
    call(format!("label {credential}"), api.patch(name, &params, &marks)).await.map(drop)
}
