//! Whether the requester could use a Terminal's credentials without the manager's help.

use std::collections::HashMap;

use k8s_openapi::api::{
    authentication::v1::UserInfo,
    authorization::v1::{ResourceAttributes, SubjectAccessReviewSpec},
};
use kube::ResourceExt;
use nigari_api::terminal::{Credential, Side, Terminal, TerminalSpec, text};
use nigari_kube_ext::garden::gardener;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use super::{denial::Denial, rules};
use crate::{access_reviews::is_allowed, context::Context};

const CLEANUP: &str = "spec.target.cleanupProjectMembership";
const MAX_REMEMBERED: usize = 50_000;

/// Caches which user was allowed which Terminal's credentials, and when.
#[derive(Default)]
pub struct Reviewer(Mutex<HashMap<String, Instant>>);

impl Reviewer {
    /// Like [`Self::check`], but reuses a verdict for one heartbeat time-to-live. So most
    /// heartbeats need no review, but a user who has lost their rights cannot keep a Terminal
    /// alive.
    pub async fn check_lately(
        &self,
        context: &Context,
        terminal: &Terminal,
        user: &UserInfo,
    ) -> Result<(), Denial> {
        let ttl = context.config.controllers.terminal_heartbeat.time_to_live.0;
        let when = self.0.lock().get(&key(terminal, user)).copied();
        if when.is_some_and(|when| when.elapsed() < ttl) {
            return Ok(());
        }
        self.check(context, terminal, user).await
    }

    pub async fn check(
        &self,
        context: &Context,
        terminal: &Terminal,
        user: &UserInfo,
    ) -> Result<(), Denial> {
        check_credentials(context, &terminal.spec, user, "credentials").await?;
        if terminal.spec.target.cleanup_project_membership == Some(true) {
            cleanup(context, terminal, user).await?;
        }
        let ttl = context.config.controllers.terminal_heartbeat.time_to_live.0;
        let mut verdicts = self.0.lock();
        verdicts.retain(|_, when| when.elapsed() < ttl);
        if verdicts.len() < MAX_REMEMBERED {
            verdicts.insert(key(terminal, user), Instant::now());
        }
        Ok(())
    }
}

/// `field` is the name of the field below each side, for the denial. It may be empty.
pub async fn check_credentials(
    context: &Context,
    spec: &TerminalSpec,
    user: &UserInfo,
    field: &str,
) -> Result<(), Denial> {
    let mut granted = Vec::new();
    for side in Side::BOTH {
        let path = format!("spec.{side}.{field}");
        for right in spec.credentials(side).only().map(rights).unwrap_or_default() {
            if !granted.contains(&right) {
                require(context, user, path.trim_end_matches('.'), &right).await?;
                granted.push(right);
            }
        }
    }
    Ok(())
}

/// The cache key: everything that a verdict depends on.
fn key(terminal: &Terminal, user: &UserInfo) -> String {
    let (spec, target) = (&terminal.spec, &terminal.spec.target);
    let asked =
        json!([spec.host.credentials, target.credentials, target.cleanup_project_membership]);
    json!([terminal.namespace(), spec.identifier, asked, user]).to_string()
}

fn right(
    verb: &str,
    group: &str,
    resource: &str,
    namespace: &str,
    name: &str,
) -> ResourceAttributes {
    let some = |text: &str| Some(text.to_owned()).filter(|text| !text.is_empty());
    ResourceAttributes {
        verb: some(verb),
        group: some(group),
        resource: some(resource),
        namespace: some(namespace),
        name: some(name),
        ..ResourceAttributes::default()
    }
}

fn rights(credential: Credential<'_>) -> Vec<ResourceAttributes> {
    let (namespace, name) = credential.reference();
    match credential {
        Credential::Shoot(_) => {
            vec![right("create", gardener::GROUP, "shoots/adminkubeconfig", namespace, name)]
        }
        Credential::Secret(_) => vec![right("get", "", "secrets", namespace, name)],
        Credential::Account { .. } => vec![
            right("get", "", "serviceaccounts", namespace, name),
            ResourceAttributes {
                subresource: Some("token".to_owned()),
                ..right("create", "", "serviceaccounts", namespace, "")
            },
        ],
    }
}

async fn cleanup(context: &Context, terminal: &Terminal, user: &UserInfo) -> Result<(), Denial> {
    if !context.config.honour_cleanup_project_membership {
        return Err(rules::switched_off(CLEANUP, "honourCleanupProjectMembership"));
    }
    let home = text(&terminal.metadata.namespace);
    let credential = terminal.spec.target.credentials.only();
    if !matches!(credential, Some(Credential::Account { namespace, .. }) if namespace == home) {
        let why =
            format!("this needs a target serviceAccountRef in the Terminal's namespace, {home}");
        return Err(Denial::forbidden(CLEANUP, why));
    }
    let project = gardener::project_of(&context.garden.client, home).await;
    let project = project.map_err(|failure| Denial::unchecked(CLEANUP, &failure))?;
    let project = project.ok_or_else(|| {
        Denial::forbidden(CLEANUP, format!("no Project has the namespace {home}"))
    })?;
    require(context, user, CLEANUP, &right("patch", gardener::GROUP, "projects", "", &project))
        .await
}

async fn require(
    context: &Context,
    user: &UserInfo,
    path: &str,
    right: &ResourceAttributes,
) -> Result<(), Denial> {
    context.metrics.access_reviews.inc();
    let question = SubjectAccessReviewSpec {
        resource_attributes: Some(right.clone()),
        ..SubjectAccessReviewSpec::default()
    };
    let verdict = is_allowed(&context.garden.client, user, question).await;
    if verdict.map_err(|failure| Denial::unchecked(path, &failure))? {
        return Ok(());
    }
    let mut what = format!("{} {}", text(&right.verb), text(&right.resource));
    for (lead, part) in
        [("/", &right.subresource), (" ", &right.name), (" in namespace ", &right.namespace)]
    {
        what.extend(part.iter().flat_map(|part| [lead, part]));
    }
    Err(Denial::forbidden(path, format!("{} needs the right to {what}", text(&user.username))))
}
