//! How the controller is set up.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use nigari_archive::{Archive, Keys};
use nigari_base::{egress::Egress, sharding::Shard, shares::Share};

/// The controller's settings.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The only namespace to watch, or `None` for all.
    pub namespace: Option<String>,
    /// The manager's own namespace, where the steps of a `GuardPolicy` run.
    pub own_namespace: String,
    /// The namespace that holds the certificate authority. No runner starts there.
    pub trust_namespace: String,
    /// A private directory for fetched sources, and for runner processes.
    pub data_dir: PathBuf,
    /// How many runs may have a runner at once.
    pub concurrent_runs: usize,
    /// Whether an object may refer to another namespace.
    pub allow_cross_namespace_refs: bool,
    /// The cluster's DNS domain.
    pub cluster_domain: String,
    /// How long a runner certificate lasts. It is renewed when half of that has passed.
    pub certificate_validity: Duration,
    /// The time between renewals of certificates and sweeps for orphans.
    pub sweep_interval: Duration,
    /// How long a runner may take to answer for the first time.
    pub runner_creation_timeout: Duration,
    /// Where runners run.
    pub runner: RunnerMode,
    /// The choices that few installations change.
    pub behaviour: Behaviour,
}

/// The choices that few installations change.
#[derive(Clone, Debug)]
pub struct Behaviour {
    /// Whether objects may have copies for pull requests, whose plans theirs are compared with.
    pub plans_pull_requests: bool,
    /// How long the recording of a break-glass session stays in the cluster.
    pub recording_retention: Duration,
    /// How long a break-glass session outlives its last heartbeat. `None` allows no session.
    pub session_ttl: Option<Duration>,
    /// Which plan of an object from tofu-controller waits for approval even under `auto`.
    pub adoption_hold: AdoptionHold,
    /// Flux's notification controller.
    pub events_address: Option<url::Url>,
    /// The console, which those events link to.
    pub console_url: Option<url::Url>,
    /// If not empty, the only networks that the manager calls on a tenant's word.
    pub check_networks: Vec<ipnet::IpNet>,
    /// Holds a directory of certificates for each webhook's host that needs any.
    pub webhook_certificates: Option<PathBuf>,
    /// The wait for quota, and the share of it that is added at random. `None` fails the run.
    pub quota_retry: Option<(Duration, f64)>,
    /// How long `init` may take.
    pub init_limit: Duration,
    /// Replaces the host and port in the URLs of Flux's artifacts.
    pub artifact_host: Option<String>,
    /// Whether objects that name no backend get the Kubernetes one.
    pub default_backend: bool,
    /// How many bytes the stored logs of one namespace may take.
    pub log_budget: u64,
    /// The same for its backups. With 0, none is made.
    pub backup_budget: u64,
    /// The same for its saved plans, their copies, and what its destroys need.
    pub plan_budget: u64,
    /// The same for its sources, on the manager's disk.
    pub source_budget: u64,
    /// How many runs of one namespace may have a runner at once.
    pub runs_per_namespace: Option<usize>,
    /// The namespaces that get more or less than the others.
    pub namespaces: BTreeMap<String, NamespaceShare>,
    /// How long a run keeps its slot while its runner is silent, or its plan cannot be claimed.
    pub idle_slot_limit: Duration,
    /// The started runners that wait for runs.
    pub pools: PoolSettings,
    /// Selects the objects that this manager serves, where others serve the rest.
    pub label_selector: Option<String>,
    /// The namespaces that this replica serves, where others serve the rest.
    pub shard: Shard,
    /// Where providers and engines come from.
    pub downloads: DownloadSettings,
    /// How long the copy of a state outlives its object. With `None`, no copy is kept.
    pub state_retention: Option<Duration>,
    /// Where states and history also go.
    pub archive: Option<ArchiveSettings>,
}

/// Where states and history also go.
#[derive(Clone, Debug)]
pub struct ArchiveSettings {
    /// The bucket.
    pub archive: Archive,
    /// What states and objects are encrypted with.
    pub keys: Keys,
    /// How long a record stays once it is history.
    pub retention: Duration,
}

/// The started runners that wait for runs.
#[derive(Clone, Copy, Debug, Default)]
pub struct PoolSettings {
    /// How many one namespace may have. With 0, there are no pools.
    pub size: usize,
    /// How long one waits, and how long a run counts as demand.
    pub idle_limit: Duration,
}

/// What an administrator grants one namespace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NamespaceShare {
    /// Its share of the slots while they are contested, relative to other namespaces.
    pub weight: usize,
    /// Replaces [`Behaviour::runs_per_namespace`].
    pub ceiling: Option<usize>,
    /// Multiplies each of its storage budgets.
    pub storage: u64,
}

impl Default for NamespaceShare {
    fn default() -> Self {
        Self { weight: 1, ceiling: None, storage: 1 }
    }
}

impl Behaviour {
    /// Each namespace's limit, for a budget that is `usual` where it is not multiplied.
    pub fn share(&self, usual: u64) -> Share {
        let factors = self.namespaces.iter().map(|(name, it)| (name.clone(), it.storage));
        Share { usual, factors: factors.collect() }
    }
}

/// Where providers and engines come from. Each URL ends with a slash.
#[derive(Clone, Debug)]
pub struct DownloadSettings {
    /// How many bytes the downloaded files may take. With 0, runners fetch their own providers.
    pub budget: u64,
    /// The public registries whose providers are cached, and where each is reached.
    pub registries: BTreeMap<String, url::Url>,
    /// Has `vVERSION/tofu_VERSION_PLATFORM.zip`, and the signed checksums beside it.
    pub tofu_mirror: url::Url,
    /// Has `VERSION/terraform_VERSION_PLATFORM.zip`, and the signed checksums beside it.
    pub terraform_mirror: url::Url,
    /// Has `vVERSION/terragrunt_PLATFORM.zip`, and the signed checksums beside it.
    pub terragrunt_mirror: url::Url,
    /// Armoured OpenPGP keys that may sign an engine's checksums, besides its maker's.
    pub mirror_keys: String,
}

impl DownloadSettings {
    pub(crate) fn cached_registries(&self) -> Vec<String> {
        self.registries.keys().filter(|_| self.budget > 0).cloned().collect()
    }
}

impl Default for DownloadSettings {
    #[expect(clippy::expect_used, reason = "these are constants")]
    fn default() -> Self {
        let url = |place: &str| format!("https://{place}/").parse().expect("a URL");
        Self {
            budget: 2 << 30,
            registries: ["registry.opentofu.org", "registry.terraform.io"]
                .map(|host| (host.to_owned(), url(host)))
                .into(),
            tofu_mirror: url("github.com/opentofu/opentofu/releases/download"),
            terraform_mirror: url("releases.hashicorp.com/terraform"),
            terragrunt_mirror: url("github.com/gruntwork-io/terragrunt/releases/download"),
            mirror_keys: String::new(),
        }
    }
}

impl Default for Behaviour {
    fn default() -> Self {
        Self {
            plans_pull_requests: false,
            session_ttl: None,
            recording_retention: Duration::from_hours(720),
            adoption_hold: AdoptionHold::FirstChange,
            events_address: None,
            console_url: None,
            check_networks: Vec::new(),
            webhook_certificates: None,
            quota_retry: Some((Duration::from_secs(2), 0.4)),
            init_limit: Duration::from_mins(30),
            artifact_host: None,
            default_backend: true,
            log_budget: 256 << 20,
            backup_budget: 256 << 20,
            plan_budget: 512 << 20,
            source_budget: 4 << 30,
            runs_per_namespace: None,
            namespaces: BTreeMap::new(),
            idle_slot_limit: Duration::from_mins(2),
            pools: PoolSettings::default(),
            label_selector: None,
            shard: Shard::default(),
            downloads: DownloadSettings::default(),
            state_retention: None,
            archive: None,
        }
    }
}

/// Which plan of an adopted object is held.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AdoptionHold {
    /// The first that has changes, whenever it comes.
    FirstChange,
    /// The very first, if it has changes.
    FirstPlan,
    /// No plan.
    None,
}

/// Where runners run.
#[derive(Clone, Debug)]
pub enum RunnerMode {
    /// In a pod in the object's namespace.
    Pod(PodSettings),
    /// As a process beside the manager, with the manager's rights.
    Process(ProcessSettings),
}

/// Settings for runner pods.
#[derive(Clone, Debug)]
pub struct PodSettings {
    /// The image for objects that name none.
    pub image: String,
    /// The image that the `nigari` binary is copied from.
    pub nigari_image: String,
    /// The port that runners listen on.
    pub port: u16,
    /// The largest message that a runner accepts, in MiB.
    pub max_message_mib: u32,
    /// Whether runners are named under the headless Service, and not by their address.
    pub subdomain: bool,
    /// Whether a runner may be dialled without DNS confirming its name.
    pub dns_fallback: bool,
    /// Proxy variables to pass on.
    pub proxies: Vec<(String, String)>,
    /// The certificates, as PEM, that pods trust in place of their image's.
    pub authorities: Option<String>,
}

/// Settings for runner processes.
#[derive(Clone, Debug)]
pub struct ProcessSettings {
    /// The `nigari` binary.
    pub program: PathBuf,
    /// The engine. Without it, runners look on `PATH`.
    pub engine: Option<PathBuf>,
    /// The kubeconfig through which the default backend reaches this cluster, unless the manager is
    /// in a pod.
    pub kubeconfig: Option<PathBuf>,
    /// If set, runners stop when the manager's process ends, and hold a shared lock on this file
    /// until then.
    pub lifeline: Option<PathBuf>,
}

impl Settings {
    /// The default for [`Self::trust_namespace`].
    pub const TRUST_NAMESPACE: &str = nigari_api::names::TRUST_NAMESPACE;
    /// The default for [`Self::cluster_domain`].
    pub const CLUSTER_DOMAIN: &str = "cluster.local";

    /// Settings for every namespace, as `nigari dev` needs them.
    pub fn local(data_dir: PathBuf, runner: ProcessSettings) -> Self {
        Self {
            namespace: None,
            own_namespace: "default".to_owned(),
            trust_namespace: Self::TRUST_NAMESPACE.to_owned(),
            data_dir,
            concurrent_runs: 4,
            allow_cross_namespace_refs: false,
            cluster_domain: Self::CLUSTER_DOMAIN.to_owned(),
            certificate_validity: Duration::from_hours(168),
            sweep_interval: Duration::from_mins(30),
            runner_creation_timeout: Duration::from_mins(2),
            runner: RunnerMode::Process(runner),
            behaviour: Behaviour::default(),
        }
    }

    pub(crate) fn egress(&self) -> Egress {
        Egress {
            networks: self.behaviour.check_networks.clone(),
            // A runner process can reach this machine anyway.
            allows_loopback: self.process().is_some(),
            trusted_hosts: Vec::new(),
        }
    }

    pub(crate) fn process(&self) -> Option<&ProcessSettings> {
        match &self.runner {
            RunnerMode::Process(process) => Some(process),
            RunnerMode::Pod(_) => None,
        }
    }
}

impl Settings {
    /// How break-glass sessions are recorded.
    pub(crate) fn recording(&self) -> nigari_recordings::Settings {
        let archive = self.behaviour.archive.clone();
        nigari_recordings::Settings {
            key_namespace: self.trust_namespace.clone(),
            retention: self.behaviour.recording_retention,
            max_mib: 64,
            namespace_max_mib: 256,
            remedy_when_full: "export and delete some",
            crd_command: "nigari crds --apply",
            archive: archive.map(|it| nigari_recordings::archived::Archived(it.archive, it.keys)),
        }
    }
}
