//! The installation's keys, and each namespace's runner certificate.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{
    ByteString,
    api::core::v1::{Namespace, Secret},
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::{Api, Client, Resource, ResourceExt, api::ObjectMeta};
use nigari_api::Reason;
use nigari_base::shares::KeyedSemaphores;
use nigari_kube_ext::{errors::is_status, objects::post, problem::Problem};
use nigari_pki::{Authority, Identity, RunnerNames};
use nigari_protocol::{AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE};
use nigari_source::FingerprintKey;
use rustls::ClientConfig;

use crate::settings::{RunnerMode, Settings};

/// The Secret in each namespace that runners mount.
pub(crate) const RUNNER_SECRET: &str = "terraform-runner.tls";
/// The label that marks that Secret as ours.
pub(crate) const RUNNER_SECRET_LABEL: &str = "nigari.dev/runner-certificate";
/// That Secret's key for the authorities which modules and their tools trust.
pub(crate) const TRUSTED_FILE: &str = "trusted.crt";

const AUTHORITY_SECRET: &str = "nigari-authority";
/// Separate from the authority's Secret, so that replacing the authority invalidates no pending
/// plan.
const FINGERPRINT_SECRET: &str = "nigari-fingerprint-key";
/// The manager signs itself a new certificate for each connection.
const MANAGER_VALIDITY: Duration = Duration::from_hours(1);

pub(crate) struct Trust {
    client: Client,
    authority: Authority,
    domain: String,
    validity: Duration,
    /// What [`TRUSTED_FILE`] holds. Empty if pods keep their image's authorities.
    trusted: String,
    /// By namespace. Runs that start together would otherwise race to create one Secret.
    issuing: KeyedSemaphores,
    pub fingerprint_key: FingerprintKey,
}

/// A namespace's certificate, and the Secret that has it.
pub(crate) struct StoredIdentity {
    pub identity: Identity,
    pub secret: Option<OwnerReference>,
}

impl Trust {
    /// Reads the keys, and makes them on the first start.
    pub async fn load(client: &Client, settings: &Settings) -> Result<Self, Problem> {
        let namespace = &settings.trust_namespace;
        let fresh = Authority::generate(Timestamp::now())
            .map_err(Problem::of(Reason::RunnerFailed, "make an authority"))?;
        let fresh = [("ca.crt", fresh.certificate().to_owned()), ("ca.key", fresh.key())];
        let stored = ensure_secret(client, namespace, AUTHORITY_SECRET, &fresh).await?;
        let mend = format!(
            "use Secret {namespace}/{AUTHORITY_SECRET} (delete it to make a new authority)"
        );
        let authority = Authority::load(&text(&stored, "ca.crt"), &text(&stored, "ca.key"))
            .map_err(Problem::of(Reason::RunnerFailed, mend))?;

        let fresh = nigari_base::digest::random_hex(32)
            .map_err(Problem::of(Reason::RunnerFailed, "make a fingerprint key"))?;
        let key = text(
            &ensure_secret(client, namespace, FINGERPRINT_SECRET, &[("key", fresh)]).await?,
            "key",
        );
        if key.is_empty() {
            let message = format!(
                "Secret {namespace}/{FINGERPRINT_SECRET} has no key; delete it to make a new one"
            );
            return Err(Problem::permanent(Reason::RunnerFailed, message));
        }
        Ok(Self {
            client: client.clone(),
            authority,
            domain: settings.cluster_domain.clone(),
            validity: settings.certificate_validity,
            trusted: match &settings.runner {
                RunnerMode::Pod(pods) => pods.authorities.clone().unwrap_or_default(),
                RunnerMode::Process(_) => String::new(),
            },
            issuing: KeyedSemaphores::new(1),
            fingerprint_key: FingerprintKey::new(key.as_bytes()),
        })
    }

    pub fn names<'a>(&'a self, namespace: &'a str) -> RunnerNames<'a> {
        RunnerNames { namespace, domain: &self.domain }
    }

    pub fn client_config(&self) -> Result<Arc<ClientConfig>, nigari_pki::Error> {
        Ok(Arc::new(
            self.authority.issue_manager(Timestamp::now(), MANAGER_VALIDITY)?.client_config()?,
        ))
    }

    /// The namespace's certificate, renewed in place if it is missing, unfit or past half its life.
    ///
    /// Runners read it anew for each connection, and the old one stays valid while the kubelet
    /// brings the new one to their pods.
    pub async fn runner_identity(&self, namespace: &str) -> Result<StoredIdentity, Problem> {
        let _issuing = self.issuing.of(namespace).acquire_owned().await;
        match self.read_or_issue(namespace).await {
            // Another manager may have written one just now.
            Err(_) => self.read_or_issue(namespace).await,
            identity => identity,
        }
    }

    async fn read_or_issue(&self, namespace: &str) -> Result<StoredIdentity, Problem> {
        let action =
            || format!("store the runner certificate in Secret {namespace}/{RUNNER_SECRET}");
        let secrets = Api::<Secret>::namespaced(self.client.clone(), namespace);
        let existing = secrets
            .get_opt(RUNNER_SECRET)
            .await
            .map_err(Problem::api(Reason::RunnerFailed, action()))?;
        let now = Timestamp::now();
        if let Some(secret) = &existing {
            if !secret.labels().contains_key(RUNNER_SECRET_LABEL) {
                let message = format!(
                    "Secret {RUNNER_SECRET} was not made by Nigari, \
                     which needs that name; rename it"
                );
                return Err(Problem::transient(Reason::RunnerFailed, message));
            }
            let [authority, certificate, key] =
                [AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE].map(|key| text(secret, key));
            let identity = Identity { authority, certificate, key };
            if identity.serves(&self.authority, self.names(namespace), now + self.validity / 2)
                && text(secret, TRUSTED_FILE) == self.trusted
            {
                return Ok(StoredIdentity { identity, secret: secret.owner_ref(&()) });
            }
        }

        let identity = self.authority.issue_runner(self.names(namespace), now, self.validity);
        let identity = identity.map_err(Problem::of(Reason::RunnerFailed, action()))?;
        let mut entries = files(&identity).to_vec();
        entries.extend((!self.trusted.is_empty()).then(|| (TRUSTED_FILE, self.trusted.clone())));
        let secret = Secret {
            metadata: ObjectMeta {
                name: Some(RUNNER_SECRET.to_owned()),
                labels: Some([(RUNNER_SECRET_LABEL.to_owned(), "true".to_owned())].into()),
                resource_version: existing.as_ref().and_then(Secret::resource_version),
                ..ObjectMeta::default()
            },
            type_: Some("kubernetes.io/tls".to_owned()),
            data: Some(data(&entries)),
            ..Secret::default()
        };
        let secret = match existing {
            Some(_) => secrets.replace(RUNNER_SECRET, &post(), &secret).await,
            None => secrets.create(&post(), &secret).await,
        }
        .map_err(Problem::api(Reason::RunnerFailed, action()))?;
        Ok(StoredIdentity { identity, secret: secret.owner_ref(&()) })
    }
}

/// An identity as the files that a runner reads.
pub(crate) fn files(identity: &Identity) -> [(&'static str, String); 3] {
    let Identity { authority, certificate, key } = identity.clone();
    [(AUTHORITY_FILE, authority), (CERTIFICATE_FILE, certificate), (KEY_FILE, key)]
}

/// Reads the Secret of this name, or creates it with `fresh` if it does not exist.
async fn ensure_secret(
    client: &Client,
    namespace: &str,
    name: &str,
    fresh: &[(&str, String)],
) -> Result<Secret, Problem> {
    let secrets = Api::<Secret>::namespaced(client.clone(), namespace);
    let named = |name: &str| ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() };
    let secret = Secret {
        metadata: named(name),
        immutable: Some(true),
        data: Some(data(fresh)),
        ..Secret::default()
    };
    let read_or_create = async {
        if let Some(stored) = secrets.get_opt(name).await? {
            return Ok(stored);
        }
        let mut created = secrets.create(&post(), &secret).await;
        if created.as_ref().is_err_and(|error| is_status(error, 404)) {
            let home = Namespace { metadata: named(namespace), ..Namespace::default() };
            // An installed manager may lack this permission. The second create then reports the
            // missing namespace.
            let _ = Api::all(client.clone()).create(&post(), &home).await;
            created = secrets.create(&post(), &secret).await;
        }
        match created {
            Err(error) if is_status(&error, 409) => secrets.get(name).await,
            created => created,
        }
    };
    let action =
        format!("keep Secret {name} in the trust namespace {namespace} (--trust-namespace)");
    read_or_create.await.map_err(Problem::api(Reason::RunnerFailed, action))
}

fn data(entries: &[(&str, String)]) -> BTreeMap<String, ByteString> {
    entries
        .iter()
        .map(|(key, value)| ((*key).to_owned(), ByteString(value.clone().into())))
        .collect()
}

fn text(secret: &Secret, key: &str) -> String {
    let value = secret.data.as_ref().and_then(|data| data.get(key));
    value.map(|value| String::from_utf8_lossy(&value.0).into_owned()).unwrap_or_default()
}
