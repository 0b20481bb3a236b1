//! Admitting an `AccessRequest`, each decision on it, and the Terminals that it gives.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::authentication::v1::UserInfo;
use kube::{Api, ResourceExt, api::ListParams};
use nigari_api::{
    access::{
        AccessPolicy, AccessRequest, AccessRequestSpec, Decision, GRANTED_BY, Phase, Verdict,
    },
    go_duration,
    names::is_name,
    terminal::{Side, Terminal, TerminalSpec, is_shell_account, text},
};
use nigari_kube_ext::{
    conditions::whole_seconds,
    garden::{failure::call, roles},
};
use tokio::time::timeout;

use super::{Request, access_policy::terms, denial::Denial, policy};
use crate::{config::Config, context::Context, grants};

const DECISIONS: &str = "spec.decisions";
const MAX_PENDING: usize = 10;
/// The API server waits ten seconds for a webhook.
const LOOK_LIMIT: Duration = Duration::from_secs(3);

/// The request with the names and times that admission vouches for.
pub async fn admit(context: &Context, request: &Request) -> Result<AccessRequest, Denial> {
    let (mut new, old) = request.objects::<AccessRequest>()?;
    let user = &request.user_info;
    if is_shell_account(text(&user.username)) {
        return Err(Denial::forbidden(
            "spec",
            "a shell can neither ask nor decide; use your own login",
        ));
    }
    match old {
        None => ask(context, &mut new.spec, &request.namespace, user).await?,
        // The garbage collector would delete it for an owner that does not exist.
        Some(old)
            if new.owner_references().iter().any(|it| !old.owner_references().contains(it)) =>
        {
            return Err(Denial::forbidden("metadata.ownerReferences", "none can be added"));
        }
        Some(old) => decide(context, &old, &mut new.spec, user).await?,
    }
    Ok(new)
}

async fn ask(
    context: &Context,
    spec: &mut AccessRequestSpec,
    home: &str,
    user: &UserInfo,
) -> Result<(), Denial> {
    if spec.requester.is_some() && spec.requester != user.username {
        return Err(Denial::forbidden("spec.requester", "you can ask only for yourself"));
    }
    if spec.terms.is_some() || !spec.decisions.is_empty() {
        return Err(Denial::forbidden(DECISIONS, "a new request has no decisions and no terms"));
    }
    if spec.reason.trim().is_empty() {
        return Err(Denial::required("spec.reason", "tell the approvers why"));
    }
    if go_duration(&spec.duration).is_none_or(|span| span.as_secs() == 0) {
        return Err(Denial::invalid("spec.duration", &spec.duration, "write it like 1h or 30m"));
    }
    if let Some(name) = spec.namespace.as_ref().filter(|it| !is_name(it)) {
        return Err(Denial::invalid("spec.namespace", name, "write one namespace's name"));
    }
    let chosen = choose_policy(context, spec, user).await?;
    spec.requester.clone_from(&user.username);
    (spec.policy, spec.terms) =
        (Some(chosen.name_any()), Some(terms(&chosen.spec, &context.config)));
    let terminal = spec.terminal("0").unwrap_or_default();
    spec.namespace
        .iter()
        .try_for_each(|wanted| check_namespace(wanted, &terminal, &context.config))?;
    policy::check(&terminal, &context.config)?;
    // A cluster that is down refuses no request: it may be what the shell is needed for.
    let look = async {
        roles::first_unknown(&context.reach(&terminal, Side::Target).await.ok()?.client, &terminal)
            .await
    };
    if let Ok(Some(why)) = timeout(LOOK_LIMIT, look).await {
        return Err(Denial::forbidden("spec", why));
    }
    let api = Api::<AccessRequest>::namespaced(context.garden.client.clone(), home);
    let all = call("count your requests", api.list(&ListParams::default()))
        .await
        .map_err(Denial::internal)?;
    let waits = |it: &&AccessRequest| {
        it.spec.requester == user.username && it.standing(Timestamp::now()).phase == Phase::Pending
    };
    match all.iter().filter(waits).count() < MAX_PENDING {
        true => Ok(()),
        false => Err(Denial::forbidden(
            "spec",
            format!("you have {MAX_PENDING} pending requests; revoke one first"),
        )),
    }
}

/// A role in these namespaces would give more than it says: a credential's tokens, or another shell.
fn check_namespace(wanted: &str, terminal: &TerminalSpec, config: &Config) -> Result<(), Denial> {
    let has_credential =
        |side| terminal.credentials(side).only().is_some_and(|it| it.reference().0 == wanted);
    let is_temporary = wanted.strip_prefix("term-").is_some_and(|id| id.parse::<u64>().is_ok());
    let is_garden = terminal.target.credentials.service_account_ref.is_some();
    match is_temporary
        || (is_garden
            && (wanted == config.access.namespace || Side::BOTH.into_iter().any(has_credential)))
    {
        true => Err(Denial::forbidden(
            "spec.namespace",
            format!("{wanted} holds the credentials of shells; choose another"),
        )),
        false => Ok(()),
    }
}

async fn choose_policy(
    context: &Context,
    spec: &AccessRequestSpec,
    user: &UserInfo,
) -> Result<AccessPolicy, Denial> {
    let api = Api::<AccessPolicy>::all(context.garden.client.clone());
    let all = call("list AccessPolicies", api.list(&ListParams::default()))
        .await
        .map_err(Denial::internal)?;
    let is_for_user = |it: &AccessPolicy| {
        it.spec.requesters.include(user)
            && spec.policy.as_ref().is_none_or(|name| *name == it.name_any())
    };
    let mut offers = Vec::new();
    for policy in all.into_iter().filter(is_for_user) {
        let name = policy.name_any();
        if !grants::is_admitted(context, &policy).await.map_err(Denial::internal)? {
            offers.push(format!("{name} was not checked by admission, and must be applied again"));
        } else if policy.spec.covers(spec) {
            return Ok(policy);
        } else {
            offers.push(format!("{name} offers {}", policy.spec.offer()));
        }
    }
    let others = if offers.is_empty() {
        "None names you among its requesters".to_owned()
    } else {
        offers.join("; ")
    };
    let (who, wish) = (text(&user.username), spec.wish());
    Err(Denial::forbidden(
        "spec",
        format!("no AccessPolicy lets {who} ask for {wish} for {}. {others}", spec.duration),
    ))
}

/// An update may add one decision.
async fn decide(
    context: &Context,
    old: &AccessRequest,
    spec: &mut AccessRequestSpec,
    user: &UserInfo,
) -> Result<(), Denial> {
    let added =
        (spec.decisions.len() > old.spec.decisions.len()).then(|| spec.decisions.pop()).flatten();
    if *spec != old.spec {
        return Err(Denial::forbidden(
            "spec",
            "only one entry at the end of decisions can be added; make another request",
        ));
    }
    if !grants::is_admitted(context, old).await.map_err(Denial::internal)? {
        return Err(Denial::forbidden(
            "spec",
            "it was written while admission was not in place; delete it",
        ));
    }
    let Some(Decision { verdict, reason, by, .. }) = added else { return Ok(()) };
    let (standing, policy) = grants::standing(context, old).await.map_err(Denial::internal)?;
    let (who, is_own) = (text(&user.username), spec.requester == user.username);
    let approvers = policy.map(|it| it.spec.approvers).unwrap_or_default();
    let refusal = match (verdict, standing.phase) {
        _ if by.is_some() && by != user.username => {
            "you can decide only in your own name".to_owned()
        }
        (_, phase) if phase.is_over() => format!("it is {phase:?} already: {}", standing.message),
        (Verdict::Approve | Verdict::Deny, _) if is_own => {
            "nobody decides their own request; you may revoke it".to_owned()
        }
        _ if !is_own && !approvers.include(user) => {
            format!("{who} is not among its approvers: {}", approvers.in_words().join(", "))
        }
        (Verdict::Approve | Verdict::Deny, Phase::Granted) => {
            "it is granted already; you may revoke it".to_owned()
        }
        (Verdict::Approve, _) if spec.approvals().any(|it| it.by == user.username) => {
            format!("{who} has approved it already")
        }
        _ => {
            let at = Some(whole_seconds(Timestamp::now()));
            spec.decisions.push(Decision { verdict, reason, by: user.username.clone(), at });
            return Ok(());
        }
    };
    Err(Denial::forbidden(DECISIONS, refusal))
}

/// For a new Terminal that names a request, and for each of its heartbeats. So someone who leaves the
/// policy's requesters cannot keep their shell.
pub async fn check_terminal(
    context: &Context,
    terminal: &Terminal,
    user: &UserInfo,
) -> Result<(), Denial> {
    let path = format!("metadata.annotations[{GRANTED_BY}]");
    let grant = grants::of(context, terminal).await.map_err(Denial::internal)?;
    match grant.map_err(|why| Denial::forbidden(&path, why))? {
        Some(grant) if grant.request.spec.requester != user.username => {
            Err(Denial::forbidden(path, "only its owner may change this Terminal"))
        }
        Some(grant) if !grant.policy.spec.requesters.include(user) => Err(Denial::forbidden(
            path,
            format!("AccessPolicy {} no longer names you", grant.policy.name_any()),
        )),
        _ => Ok(()),
    }
}
