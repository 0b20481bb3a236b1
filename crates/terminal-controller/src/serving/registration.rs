//! The two webhook configurations in the garden.
//!
//! They are updated in place: terminal-controller-manager deletes every Terminal when it finds a
//! second one, or one that is newer than the Terminal.

use std::{path::PathBuf, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use futures::{StreamExt, stream};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, PostParams},
    runtime::{WatchStreamExt, watcher},
};
use nigari_api::terminal::{
    CONFIGURATION_LABELS, MUTATING_CONFIGURATION, Terminal, VALIDATING_CONFIGURATION,
};
use nigari_kube_ext::garden::failure::{Failure, call};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::{
    admission::{ACCESS_PATH, MUTATE_PATH, VALIDATE_PATH},
    config::is_https,
};

/// A supplied CA is a file, which is polled and not watched.
const RECHECK: Duration = Duration::from_mins(1);
const WRITE_ATTEMPTS: u32 = 5;
/// Lets finalizers be removed while no manager answers.
const UNLESS_ENDING: &str = "oldObject == null || !has(oldObject.metadata.deletionTimestamp) \
                             || object.spec != oldObject.spec";

/// A second webhook in the mutating configuration, for access policies and requests.
const ACCESS_HOOK: &str = "access.nigari.dev";

struct Hook {
    kind: &'static str,
    configuration: &'static str,
    name: &'static str,
    path: &'static str,
}

static HOOKS: [Hook; 2] = [
    Hook {
        kind: "MutatingWebhookConfiguration",
        configuration: MUTATING_CONFIGURATION,
        name: "mutating-create-update-terminal.gardener.cloud",
        path: MUTATE_PATH,
    },
    Hook {
        kind: "ValidatingWebhookConfiguration",
        configuration: VALIDATING_CONFIGURATION,
        name: "validating-create-update-terminal.gardener.cloud",
        path: VALIDATE_PATH,
    },
];

/// How the garden's API server reaches the webhooks.
#[derive(Clone, Debug)]
pub enum WebhookAddress {
    /// Port 443 of a Service in the garden.
    Service {
        /// The Service's namespace.
        namespace: String,
        /// Its name.
        name: String,
    },
    /// An https URL without a path.
    Url(url::Url),
}

impl WebhookAddress {
    /// Parses `NAMESPACE/NAME`.
    pub fn service(text: &str) -> Result<Self, &'static str> {
        let is_name = nigari_api::names::is_name;
        let parts = text.split_once('/').filter(|(one, other)| is_name(one) && is_name(other));
        let (namespace, name) = parts.ok_or("write NAMESPACE/NAME")?;
        Ok(Self::Service { namespace: namespace.to_owned(), name: name.to_owned() })
    }

    /// Parses `https://HOST[:PORT]`.
    pub fn url(text: &str) -> Result<Self, &'static str> {
        let url = url::Url::parse(text).ok().filter(|_| is_https(text));
        let url = url.filter(|url| url.as_str() == url.origin().ascii_serialization() + "/");
        url.map(Self::Url).ok_or("write https://HOST or https://HOST:PORT, without a path")
    }

    /// The name that the certificate needs.
    pub(crate) fn host(&self) -> String {
        match self {
            Self::Service { namespace, name } => format!("{name}.{namespace}.svc"),
            Self::Url(url) => url.host_str().unwrap_or_default().trim_matches(['[', ']']).into(),
        }
    }
}

pub struct Registration {
    pub garden: Client,
    pub address: WebhookAddress,
    /// The manager's own authority, as PEM.
    pub authority: Option<String>,
    /// Or else a file with it. Without either, `caBundle` is left to someone else.
    pub authority_file: Option<PathBuf>,
}

impl Hook {
    fn resource(&self) -> ApiResource {
        ApiResource::from_gvk(&GroupVersionKind::gvk(
            "admissionregistration.k8s.io",
            "v1",
            self.kind,
        ))
    }

    fn api(&self, garden: &Client) -> Api<DynamicObject> {
        Api::all_with(garden.clone(), &self.resource())
    }

    async fn labelled(&self, garden: &Client) -> Result<Vec<DynamicObject>, Failure> {
        let params = ListParams::default().labels(&selector());
        Ok(call(format!("list {}s", self.kind), self.api(garden).list(&params)).await?.items)
    }
}

fn selector() -> String {
    CONFIGURATION_LABELS.map(|(key, value)| format!("{key}={value}")).join(",")
}

/// Whether both webhooks were in place when the Terminal was created. If not, anyone could have
/// named any credential in it.
pub async fn was_admitted(garden: &Client, terminal: &Terminal) -> Result<bool, Failure> {
    for hook in &HOOKS {
        let is_older =
            |it: &DynamicObject| it.creation_timestamp() <= terminal.creation_timestamp();
        if !hook.labelled(garden).await?.iter().any(is_older) {
            return Ok(false);
        }
    }
    Ok(true)
}

impl Registration {
    pub async fn ensure(&self) -> Result<(), Failure> {
        for hook in &HOOKS {
            let mut attempt = 1;
            while let Err(failure) = self.write(hook).await {
                if !failure.is(&[409]) || attempt == WRITE_ATTEMPTS {
                    return Err(failure);
                }
                attempt += 1;
            }
        }
        Ok(())
    }

    /// Puts back whatever is changed or deleted.
    pub async fn keep(&self) {
        let config = watcher::Config::default().labels(&selector());
        let watch = |hook: &Hook| watcher(hook.api(&self.garden), config.clone()).default_backoff();
        let mut changes = stream::select(watch(&HOOKS[0]).boxed(), watch(&HOOKS[1]).boxed());
        loop {
            let _ = timeout(RECHECK, changes.next()).await;
            if let Err(failure) = self.ensure().await {
                tracing::warn!("{failure}");
            }
        }
    }

    async fn write(&self, hook: &Hook) -> Result<(), Failure> {
        let (api, params) = (hook.api(&self.garden), PostParams::default());
        let action = format!("write {} {}", hook.kind, hook.configuration);
        let existing = match call(&action, api.get_opt(hook.configuration)).await? {
            Some(existing) => Some(existing),
            None => hook.labelled(&self.garden).await?.into_iter().next(),
        };
        let blank = || DynamicObject::new(hook.configuration, &hook.resource()).data(json!({}));
        let mut next = existing.clone().unwrap_or_else(blank);
        next.labels_mut().extend(CONFIGURATION_LABELS.map(|(key, it)| (key.into(), it.into())));
        let mut webhooks = next.data["webhooks"].as_array().cloned().unwrap_or_default();
        let access = (hook.path == MUTATE_PATH).then(|| (ACCESS_HOOK, self.access_webhook()));
        for (name, wanted) in [(hook.name, self.webhook(hook.path))].into_iter().chain(access) {
            let index = webhooks.iter().position(|it| it["name"] == name).unwrap_or_else(|| {
                webhooks.push(json!({ "name": name }));
                webhooks.len() - 1
            });
            json_patch::merge(&mut webhooks[index], &wanted);
        }
        next.data["webhooks"] = webhooks.into();
        match existing {
            Some(existing) if existing == next => Ok(()),
            Some(_) => call(action, api.replace(&next.name_any(), &params, &next)).await.map(drop),
            None => call(action, api.create(&params, &next)).await.map(drop),
        }
    }

    fn access_webhook(&self) -> Value {
        let mut webhook = self.webhook(ACCESS_PATH);
        webhook["rules"][0]["apiGroups"] = json!(["nigari.dev"]);
        webhook["rules"][0]["resources"] = json!(["accesspolicies", "accessrequests"]);
        webhook
    }

    /// A merge patch. Selectors and timeouts that someone else has set stay.
    fn webhook(&self, path: &str) -> Value {
        let mut client = match &self.address {
            WebhookAddress::Service { namespace, name } => json!({
                "service": { "namespace": namespace, "name": name, "path": path, "port": 443 },
                "url": null,
            }),
            WebhookAddress::Url(url) => {
                json!({ "service": null, "url": url.origin().ascii_serialization() + path })
            }
        };
        let supplied = || std::fs::read_to_string(self.authority_file.as_ref()?).ok();
        if let Some(pem) = self.authority.clone().or_else(supplied) {
            client["caBundle"] = STANDARD.encode(pem).into();
        }
        json!({
            "clientConfig": client,
            "admissionReviewVersions": ["v1", "v1beta1"],
            "failurePolicy": "Fail",
            "sideEffects": "None",
            "matchConditions": [{ "name": "unless-ending", "expression": UNLESS_ENDING }],
            "rules": [{
                "apiGroups": ["dashboard.gardener.cloud"],
                "apiVersions": ["v1alpha1"],
                "operations": ["CREATE", "UPDATE"],
                "resources": ["terminals"],
                "scope": "*",
            }],
        })
    }
}
