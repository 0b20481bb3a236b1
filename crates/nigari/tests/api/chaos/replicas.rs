//! The managers that share the namespaces, and what the kubelet would do for them.

use std::{
    convert::Infallible,
    fs::{self, File},
    path::PathBuf,
    time::Duration,
};

use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, ResourceExt};
use rustix::process::Pid;
use serde_json::{Map, Value};
use tokio::{process::Child, time::sleep};

use super::site::Site;
use crate::support::eventually;

pub const SHARDS_LEASE: &str = "1953de50.contrib.fluxcd.io";
pub const TERMINALS_LEASE: &str = "terminal-controller-leader-election";
const TABLE: &str = "nigari.dev/shards";
const RESTART_DELAY: Duration = Duration::from_millis(100);
/// The Leases are so long that a busy machine loses none. [`hasten`] shortens a victim's.
const REPLICA: &str = "--auto-shard --controllers=terraform,terminal --webhook-addr=127.0.0.1:0 \
                       --apply-terminal-crd --leader-election-lease-duration=100s \
                       --leader-election-renew-deadline=90s --leader-election-retry-period=700ms";
/// Records of access expire soon, so that their number levels off.
const TERMINALS: &str = "
leaderElection: {leaseDuration: 100s, renewDeadline: 90s, retryPeriod: 1s}
recording: {retention: 3m}
controllers: {terminal: {resyncPeriod: 1m}}
";

pub struct Manager {
    /// Its identity in each Lease starts with this.
    pub name: String,
    pub process: Child,
    pub pid: Pid,
    /// Whether a fault has it already.
    pub is_taken: bool,
    has_started: bool,
    log: PathBuf,
}

impl Manager {
    pub async fn start(site: &Site, name: String, flags: &str) -> Self {
        let flags = format!("{flags} {} HOSTNAME={name} --watch-all-namespaces", site.archive);
        let (mut command, log) = (site.system.manager(&flags).await, site.logs.join(&name));
        fs::create_dir_all(site.system.scratch.path("tmp")).unwrap();
        command.env("TMPDIR", site.system.scratch.path("tmp"));
        let process = command.stderr(File::create(&log).unwrap()).spawn().unwrap();
        let pid = Pid::from_raw(process.id().unwrap() as i32).unwrap();
        Self { name, process, pid, is_taken: false, has_started: false, log }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub fn has_exited(&mut self) -> bool {
        self.process.try_wait().unwrap().is_some()
    }

    /// Whether it has been given namespaces, and lives.
    pub fn is_serving(&mut self) -> bool {
        self.has_started = self.has_started || self.log().contains("shard has changed");
        self.has_started && !self.has_exited()
    }

    /// What its open files are.
    pub fn files(&self) -> Vec<PathBuf> {
        let open = fs::read_dir(format!("/proc/{}/fd", self.pid.as_raw_pid()));
        open.into_iter().flatten().flatten().flat_map(|it| fs::read_link(it.path())).collect()
    }
}

pub struct Replicas<'a> {
    pub all: Vec<Manager>,
    site: &'a Site,
    flags: String,
    started: usize,
}

impl<'a> Replicas<'a> {
    /// Returns once each of two has a share.
    pub async fn start(site: &'a Site, flags: &str) -> Self {
        site.system.scratch.write("terminals.yaml", TERMINALS);
        let config = site.system.scratch.path("terminals.yaml");
        let flags = format!("{REPLICA} --config-file={} {flags}", config.display());
        let mut replicas = Self { all: Vec::new(), site, flags, started: 0 };
        for _ in 0..2 {
            let mut next = replicas.next().await;
            eventually("a replica has a share", async || {
                assert!(!next.has_exited(), "{}", next.log());
                next.is_serving().then_some(())
            })
            .await;
            replicas.all.push(next);
        }
        replicas
    }

    async fn next(&mut self) -> Manager {
        self.started += 1;
        Manager::start(self.site, format!("replica-{:04}", self.started), &self.flags).await
    }

    pub async fn replace_the_dead(&mut self) {
        for index in 0..self.all.len() {
            if self.all[index].has_exited() {
                let next = self.next().await;
                let dead = std::mem::replace(&mut self.all[index], next);
                tokio::spawn(hasten(self.site.system.api(), dead.name));
            }
        }
    }

    pub async fn keep_up(&mut self) -> Infallible {
        loop {
            self.replace_the_dead().await;
            sleep(RESTART_DELAY).await;
        }
    }
}

/// The replicas that share the Lease, by their identities.
pub fn table(lease: &Lease) -> Map<String, Value> {
    lease.annotations().get(TABLE).map(|it| serde_json::from_str(it).unwrap()).unwrap_or_default()
}

/// Has the others wait only a second for a silent replica.
pub async fn hasten(leases: Api<Lease>, silent: String) {
    let shorten = async |name| {
        let old = leases.get(name).await?;
        let (mut lease, mut rows) = (old.clone(), table(&old));
        if let Some((_, row)) = rows.iter_mut().find(|it| it.0.starts_with(&silent)) {
            row["seconds"] = 1.into();
            lease.annotations_mut().insert(TABLE.into(), Value::from(rows).to_string());
        }
        let spec = lease.spec.get_or_insert_default();
        if spec.holder_identity.as_ref().is_some_and(|it| it.starts_with(&silent)) {
            spec.lease_duration_seconds = Some(1);
        }
        if lease != old {
            leases.replace(name, &Default::default(), &lease).await?;
        }
        Ok::<_, kube::Error>(())
    };
    for name in [SHARDS_LEASE, TERMINALS_LEASE] {
        while shorten(name).await.is_err() {
            sleep(RESTART_DELAY).await;
        }
    }
}
