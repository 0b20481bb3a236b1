//! Whether an `AccessRequest` holds, and what it gives a Terminal.
//!
//! Admission signs the spec of each policy and request that it has checked. Nothing else counts, so
//! an object that was written while the webhook was missing grants nothing.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::{Api, Resource, ResourceExt};
use nigari_api::{
    access::{
        ADMITTED, AccessPolicy, AccessPolicySpec, AccessRequest, AccessRequestStatus, GRANTED_BY,
        Phase,
    },
    names::is_name,
    terminal::{CREATED_BY, Credentials, Terminal},
};
use nigari_kube_ext::garden::failure::{Failure, call};
use nigari_recordings::Signer;

use crate::{config::Config, context::Context};

/// A request that holds.
pub struct Grant {
    pub request: AccessRequest,
    pub policy: AccessPolicy,
    pub until: Timestamp,
}

/// A kind whose spec admission signs.
pub trait Signed: Resource<DynamicType = ()> + Sized {
    fn statement(&self) -> String;
}

impl Signed for AccessPolicy {
    fn statement(&self) -> String {
        Signer::statement("AccessPolicy", &self.spec)
    }
}

impl Signed for AccessRequest {
    /// The UID keeps decisions from being copied to another request. A new one has neither.
    fn statement(&self) -> String {
        let uid = self.uid().filter(|_| !self.spec.decisions.is_empty());
        Signer::statement("AccessRequest", (self.namespace(), uid, &self.spec))
    }
}

pub async fn is_admitted(context: &Context, object: &impl Signed) -> Result<bool, Failure> {
    let signature = object.annotations().get(ADMITTED).map(String::as_str);
    Ok(context.recordings.signer().await?.has_signed(&object.statement(), signature))
}

/// The policy's host and target, with the defaults filled in.
pub fn credentials(policy: &AccessPolicySpec, config: &Config) -> (Credentials, Credentials) {
    let account = ObjectReference {
        namespace: Some(config.access.namespace.clone()),
        name: Some(config.access.account.clone()),
        ..ObjectReference::default()
    };
    let usual = Credentials { service_account_ref: Some(account), ..Credentials::default() };
    let host = policy.host.clone().unwrap_or(usual);
    (host.clone(), policy.target.clone().unwrap_or(host))
}

/// Where the request stands, and its policy unless it is over.
pub async fn standing(
    context: &Context,
    request: &AccessRequest,
) -> Result<(AccessRequestStatus, Option<AccessPolicy>), Failure> {
    let (standing, spec) = (request.standing(Timestamp::now()), &request.spec);
    let void = |why: String| Ok((AccessRequestStatus::void(why), None));
    if standing.phase.is_over() {
        return Ok((standing, None));
    }
    let (true, Some(name), Some(terms)) =
        (is_admitted(context, request).await?, &spec.policy, &spec.terms)
    else {
        return void("It was written while admission was not in place".to_owned());
    };
    let policies = Api::<AccessPolicy>::all(context.garden.client.clone());
    let policy = call("read the AccessPolicy", policies.get_opt(name)).await?;
    let Some(policy) = policy.filter(|it| it.metadata.deletion_timestamp.is_none()) else {
        return void(format!("AccessPolicy {name} has been deleted"));
    };
    let is_same_cluster =
        credentials(&policy.spec, &context.config) == (terms.host.clone(), terms.target.clone());
    let is_as_strict = terms.approvals >= policy.spec.approvals.unwrap_or(1)
        && (terms.require_watcher || policy.spec.require_watcher != Some(true));
    match is_same_cluster
        && is_as_strict
        && policy.spec.covers(spec)
        && is_admitted(context, &policy).await?
    {
        true => Ok((standing, Some(policy))),
        false => void(format!("AccessPolicy {name} no longer allows it")),
    }
}

/// The grant of a Terminal that names one. The inner error says why it does not hold.
pub async fn of(
    context: &Context,
    terminal: &Terminal,
) -> Result<Result<Option<Grant>, String>, Failure> {
    let Some(name) = terminal.annotations().get(GRANTED_BY) else { return Ok(Ok(None)) };
    let api = Api::<AccessRequest>::namespaced(
        context.garden.client.clone(),
        &terminal.namespace().unwrap_or_default(),
    );
    let found = match is_name(name) {
        true => call("read the AccessRequest", api.get_opt(name)).await?,
        false => None,
    };
    let Some(request) = found else { return Ok(Err(format!("there is no AccessRequest {name}"))) };
    if request.spec.requester.as_ref() != terminal.annotations().get(CREATED_BY) {
        return Ok(Err(format!("AccessRequest {name} is somebody else's")));
    }
    Ok(match standing(context, &request).await? {
        (AccessRequestStatus { phase: Phase::Granted, until: Some(until), .. }, Some(policy)) => {
            match request.spec.terminal(&terminal.spec.identifier).as_ref() == Some(&terminal.spec)
            {
                true => Ok(Some(Grant { request, policy, until: until.0 })),
                false => Err(format!(
                    "the spec is not the one that AccessRequest {name} gives; use `nigari shell`"
                )),
            }
        }
        (AccessRequestStatus { phase, message, .. }, _) => {
            Err(format!("AccessRequest {name} is {phase:?}: {message}"))
        }
    })
}

impl Grant {
    /// How many seconds are left, and at least one.
    pub fn seconds_left(&self) -> i64 {
        (self.until.as_second() - Timestamp::now().as_second()).max(1)
    }

    pub fn requires_watcher(&self) -> bool {
        self.request.spec.terms.as_ref().is_some_and(|terms| terms.require_watcher)
    }
}
