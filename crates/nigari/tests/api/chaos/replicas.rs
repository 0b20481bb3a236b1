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
const REPLICA: &str = "--auto-shard --controllers=terraform,terminal --webhook-addr=127.0.0.1:0 \
                       --apply-terminal-crd";
/// Records of access expire soon, so that their number levels off.
const TERMINALS: &str = "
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
    /// Whether its Leases are left to expire after its death.
    pub is_awaited: bool,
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
        Self { name, process, pid, is_taken: false, is_awaited: false, has_started: false, log }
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
    /// Returns once each of two has a share. One that cannot renew a Lease for `deadline` exits.
    pub async fn start(site: &'a Site, deadline: Duration, flags: &str) -> Self {
        let duration = deadline + Duration::from_secs(2);
        let election =
            format!("leaseDuration: {duration:?}, renewDeadline: {deadline:?}, retryPeriod: 1s");
        site.system
            .scratch
            .write("terminals.yaml", &format!("{TERMINALS}leaderElection: {{{election}}}"));
        let config = site.system.scratch.path("terminals.yaml");
        let flags = format!(
            "{REPLICA} --config-file={} --leader-election-lease-duration={duration:?} \
             --leader-election-renew-deadline={deadline:?} --leader-election-retry-period=700ms {flags}",
            config.display()
        );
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
                if !dead.is_awaited {
                    tokio::spawn(expire(self.site.system.api(), dead.name));
                }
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

/// Does at once what the others would do once a dead replica's Leases have run out.
async fn expire(leases: Api<Lease>, dead: String) {
    let release = async |name| {
        let old = leases.get(name).await?;
        let (mut lease, mut rows) = (old.clone(), table(&old));
        rows.retain(|identity, _| !identity.starts_with(&dead));
        if rows != table(&old) {
            lease.annotations_mut().insert(TABLE.into(), Value::from(rows).to_string());
        }
        lease.spec.get_or_insert_default().holder_identity.take_if(|it| it.starts_with(&dead));
        if lease != old {
            leases.replace(name, &Default::default(), &lease).await?;
        }
        Ok::<_, kube::Error>(())
    };
    for name in [SHARDS_LEASE, TERMINALS_LEASE] {
        while release(name).await.is_err() {
            sleep(RESTART_DELAY).await;
        }
    }
}
