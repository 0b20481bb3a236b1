//! The configuration file: terminal-controller-manager's keys, and Nigari's own.
//!
//! Unknown keys are ignored, as installers rely on, but each is reported: a misspelt policy would
//! otherwise look enforced.

use std::{fs::File, path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use nigari_api::{
    names::{TRUST_NAMESPACE, is_name},
    terminal::Side,
};
use nigari_base::{
    lease::Timing,
    text::{read_text, suggestion},
};
use serde::{Deserialize, Deserializer, de::Error as _};
use serde_json::{Value, json};

const MAX_FILE_MIB: u64 = 1;
const LONGEST_DURATION: Duration = Duration::from_hours(24 * 365 * 10);
/// The API server refuses a shorter life.
pub(crate) const SHORTEST_TOKEN_SECONDS: i64 = 600;

/// The whole file. `docs/terminals-operating.md` describes each key.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    pub(crate) server: Server,
    pub(crate) controllers: Controllers,
    pub(crate) webhooks: Webhooks,
    pub(crate) leader_election: LeaderElection,
    pub(crate) policy: Policy,
    pub(crate) recording: RecordingPolicy,
    pub(crate) access: AccessDefaults,
    pub(crate) check_networks: Vec<Network>,
    honour_service_account_ref_host_cluster: bool,
    honour_service_account_ref_target_cluster: bool,
    honour_kubeconfig_secret_ref_host_cluster: bool,
    honour_kubeconfig_secret_ref_target_cluster: bool,
    pub(crate) honour_project_memberships: bool,
    pub(crate) honour_cleanup_project_membership: bool,
    #[serde(rename = "allowedAPIServerURLs")]
    pub(crate) allowed_servers: Vec<String>,
    #[serde(rename = "allowedAPIServerServiceRefs")]
    pub(crate) allowed_services: Vec<AllowedService>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Server {
    pub health_probes: Endpoint,
    pub metrics: Endpoint,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Endpoint {
    pub bind_address: String,
    /// Negative for none, and zero for any that is free.
    pub port: i32,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Controllers {
    pub terminal: TerminalController,
    pub terminal_heartbeat: HeartbeatController,
    pub service_account: AccountController,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TerminalController {
    pub max_concurrent_reconciles: u16,
    pub max_concurrent_reconciles_per_namespace: u16,
    pub token_request_expiration_seconds: Option<i64>,
    pub resync_period: Span,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct HeartbeatController {
    pub max_concurrent_reconciles: u16,
    pub time_to_live: Span,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct AccountController {
    pub max_concurrent_reconciles: u16,
    allowed_service_account_names: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Webhooks {
    pub terminal_validation: Validation,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Validation {
    pub max_object_size: usize,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LeaderElection {
    pub leader_elect: bool,
    lease_duration: Span,
    renew_deadline: Span,
    retry_period: Span,
    resource_lock: String,
    pub resource_name: String,
    /// Also holds the ledger, and the webhooks' authority.
    pub resource_namespace: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Policy {
    pub max_age: Option<Span>,
    pub max_terminals_per_user: Option<usize>,
    pub allowed_images: Option<Vec<String>>,
    pub allow_privileged: bool,
    pub allow_host_access: bool,
    pub run_as_non_root: bool,
    pub denied_namespaces: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RecordingPolicy {
    /// Unset, it records the Terminals of our own clients where it can.
    pub enabled: Option<bool>,
    #[serde(rename = "maxMiB")]
    pub max_mib: u8,
    #[serde(rename = "namespaceMaxMiB")]
    pub namespace_max_mib: u32,
    pub end_terminal_when_full: Option<bool>,
    pub retention: Span,
}

/// What an `AccessPolicy` gets where it names no `host` or `image`.
#[derive(Clone, Debug, Deserialize)]
pub(crate) struct AccessDefaults {
    pub namespace: String,
    pub account: String,
    pub image: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct AllowedService {
    pub name: String,
    #[serde(default)]
    pub namespace: String,
    #[serde(default)]
    pub use_host_namespace: bool,
}

/// A network in CIDR notation.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Network(pub ipnet::IpNet);

impl TryFrom<String> for Network {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse().map(Self).map_err(|_| format!("{text:?} is no network, such as 10.0.0.0/8"))
    }
}

/// A duration in Go's syntax.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span(pub Duration);

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let given = Value::deserialize(deserializer)?;
        let span = given.as_str().and_then(nigari_api::go_duration);
        span.filter(|span| !span.is_zero() && *span <= LONGEST_DURATION).map(Self).ok_or_else(
            || {
                D::Error::custom(format!(
                    "{given} is not a duration above zero, such as 30s or 1h30m"
                ))
            },
        )
    }
}

fn defaults() -> Value {
    json!({
        "apiVersion": null,
        "kind": null,
        "server": {
            "healthProbes": { "bindAddress": "", "port": 8081 },
            "metrics": { "bindAddress": "", "port": 8080 },
        },
        "controllers": {
            "terminal": {
                "maxConcurrentReconciles": 15,
                "maxConcurrentReconcilesPerNamespace": 3,
                "tokenRequestExpirationSeconds": null,
                "resyncPeriod": "10m",
            },
            "terminalHeartbeat": { "maxConcurrentReconciles": 1, "timeToLive": "5m" },
            "serviceAccount": { "maxConcurrentReconciles": 1, "allowedServiceAccountNames": [] },
        },
        "webhooks": { "terminalValidation": { "maxObjectSize": 10240 } },
        "leaderElection": {
            "leaderElect": true,
            "leaseDuration": "15s",
            "renewDeadline": "10s",
            "retryPeriod": "2s",
            "resourceLock": "leases",
            "resourceName": "terminal-controller-leader-election",
            "resourceNamespace": "terminal-system",
        },
        "honourServiceAccountRefHostCluster": true,
        "honourServiceAccountRefTargetCluster": true,
        "honourKubeconfigSecretRefHostCluster": false,
        "honourKubeconfigSecretRefTargetCluster": false,
        "honourProjectMemberships": true,
        "honourCleanupProjectMembership": false,
        "allowedAPIServerURLs": [],
        "allowedAPIServerServiceRefs": [
            { "name": "kubernetes", "namespace": "default" },
            { "name": "kube-apiserver", "useHostNamespace": true },
        ],
        "policy": {
            "maxAge": null,
            "maxTerminalsPerUser": null,
            "allowedImages": null,
            "allowPrivileged": true,
            "allowHostAccess": true,
            "runAsNonRoot": false,
            "deniedNamespaces": [TRUST_NAMESPACE],
        },
        "access": { "namespace": "terminals", "account": "terminal", "image": concat!("nigari-shell:", env!("CARGO_PKG_VERSION")) },
        "checkNetworks": [],
        "recording": { "enabled": null, "maxMiB": 8, "namespaceMaxMiB": 256, "endTerminalWhenFull": null, "retention": "720h" },
    })
}

/// The defaults that change when the controller runs inside a process that has its own endpoints
/// and leader election.
pub struct Embedding<'a> {
    /// Whether to hold the Lease.
    pub elect: bool,
    /// The namespace of the Lease and the ledger.
    pub namespace: &'a str,
    /// Where no Terminal may put anything.
    pub trust_namespace: &'a str,
}

impl Config {
    /// Reads `file`, if there is one, over the defaults. Unknown keys are logged.
    pub fn load(file: Option<&Path>, embedding: Option<Embedding<'_>>) -> Result<Self> {
        let mut base = defaults();
        if let Some(Embedding { elect, namespace, trust_namespace }) = embedding {
            base["server"]["healthProbes"]["port"] = (-1).into();
            base["server"]["metrics"]["port"] = (-1).into();
            base["leaderElection"]["leaderElect"] = elect.into();
            base["leaderElection"]["resourceNamespace"] = namespace.into();
            base["policy"]["deniedNamespaces"] = json!([trust_namespace]);
        }
        let Some(file) = file else { return Ok(Self::parse("", base)?.0) };
        let read = || Self::parse(&read_text(File::open(file)?, MAX_FILE_MIB)?, base);
        let (config, unknown) = read()
            .with_context(|| format!("failed to use the configuration {}", file.display()))?;
        for key in unknown {
            tracing::warn!("{}: ignoring the unknown key {key}", file.display());
        }
        Ok(config)
    }

    fn parse(text: &str, mut merged: Value) -> Result<(Self, Vec<String>)> {
        let given: Option<Value> = serde_saphyr::from_str(text)?;
        let mut unknown = Vec::new();
        merge(&mut merged, given.unwrap_or_default(), "", &mut unknown)?;
        let config: Self = serde_path_to_error::deserialize(merged)?;
        config.check()?;
        Ok((config, unknown))
    }

    fn check(&self) -> Result<()> {
        let Controllers { terminal, terminal_heartbeat, service_account } = &self.controllers;
        for (name, workers) in [
            ("terminal", terminal.max_concurrent_reconciles),
            ("terminalHeartbeat", terminal_heartbeat.max_concurrent_reconciles),
            ("serviceAccount", service_account.max_concurrent_reconciles),
        ] {
            ensure!(workers > 0, "controllers.{name}.maxConcurrentReconciles must be at least 1");
        }
        ensure!(
            (1..=terminal.max_concurrent_reconciles)
                .contains(&terminal.max_concurrent_reconciles_per_namespace),
            "controllers.terminal.maxConcurrentReconcilesPerNamespace must be between 1 and \
             maxConcurrentReconciles"
        );
        ensure!(
            terminal.token_request_expiration_seconds.is_none_or(|it| it >= SHORTEST_TOKEN_SECONDS),
            "controllers.terminal.tokenRequestExpirationSeconds must be at least \
             {SHORTEST_TOKEN_SECONDS}"
        );
        ensure!(
            (1..=64).contains(&self.recording.max_mib),
            "recording.maxMiB must be from 1 to 64"
        );
        ensure!(
            self.recording.namespace_max_mib > 0,
            "recording.namespaceMaxMiB must be at least 1"
        );
        let (election, timing) = (&self.leader_election, self.leader_election.timing());
        ensure!(election.resource_lock == "leases", "leaderElection.resourceLock must be leases");
        ensure!(
            is_name(&election.resource_name) && is_name(&election.resource_namespace),
            "leaderElection.resourceName and resourceNamespace must be Kubernetes names"
        );
        ensure!(
            timing.duration > timing.renew_deadline && timing.renew_deadline > timing.retry,
            "leaderElection.leaseDuration must exceed renewDeadline, and that retryPeriod"
        );
        for url in &self.allowed_servers {
            ensure!(is_https(url), "allowedAPIServerURLs: {url:?} is no https URL");
        }
        for service in &self.allowed_services {
            ensure!(
                is_name(&service.name)
                    && service.use_host_namespace == service.namespace.is_empty(),
                "allowedAPIServerServiceRefs: {:?} needs a Service's name, and either namespace \
                 or useHostNamespace",
                service.name
            );
        }
        Ok(())
    }

    pub(crate) fn honours_accounts(&self, side: Side) -> bool {
        match side {
            Side::Host => self.honour_service_account_ref_host_cluster,
            Side::Target => self.honour_service_account_ref_target_cluster,
        }
    }

    pub(crate) fn honours_secrets(&self, side: Side) -> bool {
        match side {
            Side::Host => self.honour_kubeconfig_secret_ref_host_cluster,
            Side::Target => self.honour_kubeconfig_secret_ref_target_cluster,
        }
    }
}

impl AccountController {
    pub fn allows(&self, name: &str) -> bool {
        let names = &self.allowed_service_account_names;
        names.is_empty() || names.iter().any(|allowed| allowed == name)
    }
}

impl LeaderElection {
    pub fn timing(&self) -> Timing {
        Timing {
            duration: self.lease_duration.0,
            renew_deadline: self.renew_deadline.0,
            retry: self.retry_period.0,
        }
    }
}

/// Writes the given values over the known ones at `path`, and lists the keys that are unknown.
fn merge(known: &mut Value, given: Value, path: &str, unknown: &mut Vec<String>) -> Result<()> {
    let below = |name: &str| if path.is_empty() { name.into() } else { format!("{path}.{name}") };
    match (known, given) {
        (_, Value::Null) => {}
        (Value::Object(known), Value::Object(given)) => {
            for (name, value) in given {
                // Go matches keys without regard to case.
                match known.iter_mut().find(|(key, _)| key.eq_ignore_ascii_case(&name)) {
                    Some((name, known)) => merge(known, value, &below(name), unknown)?,
                    None => unknown
                        .push(below(&name) + &suggestion(&name, known.keys().map(String::as_str))),
                }
            }
        }
        (Value::Object(_), _) if path.is_empty() => bail!("expected YAML with keys and values"),
        (Value::Object(_), _) => bail!("{path}: expected keys and values below it"),
        (known, value) => *known = value,
    }
    Ok(())
}

#[cfg(test)]
pub(crate) fn from_yaml(text: &str) -> Config {
    Config::parse(text, defaults()).unwrap().0
}

pub(crate) fn is_https(text: &str) -> bool {
    // The parser would forgive spaces, and any number of slashes before the host.
    let rest = text.strip_prefix("https://").filter(|rest| !rest.starts_with(['/', '\\']));
    rest.is_some_and(|rest| !rest.contains(char::is_whitespace))
        && url::Url::parse(text).is_ok_and(|url| url.has_host())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_changes_only_the_keys_that_it_has_and_unknown_ones_are_named() {
        let text = "kind: Any\r\ncontrollers:\r\n  terminalHeartbeat: {timeToLive: 1m30s}\r\n\
                    policy: {maxAgee: 1h, allowedImages: []}\r\nserver:\r\nlogger: {development: true}\r\n";
        let (config, unknown) = Config::parse(text, defaults()).unwrap();
        assert_eq!(config.controllers.terminal_heartbeat.time_to_live.0.as_secs(), 90);
        assert_eq!(config.controllers.terminal_heartbeat.max_concurrent_reconciles, 1);
        assert_eq!(config.policy.allowed_images, Some(vec![]));
        assert_eq!(config.server.health_probes.port, 8081);
        assert_eq!(unknown, ["logger", "policy.maxAgee; did you mean maxAge?"]);
    }

    #[test]
    fn a_mistake_is_reported_with_its_key() {
        for (text, complaint) in [
            ("policy: {maxAge: 5}", "policy.maxAge: 5 is not a duration"),
            ("policy: {allowedImages: busybox}", "policy.allowedImages: invalid type"),
            ("policy: strict", "policy: expected keys"),
            ("- a", "expected YAML with keys"),
            ("controllers: {terminal: {maxConcurrentReconcilesPerNamespace: 0}}", "between 1 and"),
            ("controllers: {terminal: {maxConcurrentReconciles: 2}}", "between 1 and"),
            ("controllers: {serviceAccount: {maxConcurrentReconciles: 0}}", "at least 1"),
            ("controllers: {terminal: {tokenRequestExpirationSeconds: 60}}", "at least 600"),
            ("leaderElection: {resourceLock: configmaps}", "must be leases"),
            ("leaderElection: {renewDeadline: 1m}", "must exceed renewDeadline"),
            ("allowedAPIServerURLs: ['http://a.example']", "is no https URL"),
            ("allowedAPIServerServiceRefs: [{name: a}]", "either namespace or useHostNamespace"),
        ] {
            let error = format!("{:#}", Config::parse(text, defaults()).unwrap_err());
            assert!(error.contains(complaint), "{text}: {error}");
        }
    }

    #[test]
    fn fuzzed_files_give_a_usable_election_or_an_error() {
        let text = "leaderElection: {leaseDuration: 15s, renewDeadline: 10s}\npolicy:\n  allowedImages: [a*]\n";
        nigari_testing::text(&[text], |text| {
            if let Ok((config, _)) = Config::parse(text, defaults()) {
                let timing = config.leader_election.timing();
                assert!(timing.duration > timing.renew_deadline);
            }
        });
    }
}
