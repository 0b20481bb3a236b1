//! The harm that can be done to a site.

use std::{fs, future::ready, path::PathBuf, pin::pin, time::Duration};

use fastrand::Rng;
use futures::{FutureExt, StreamExt, future::LocalBoxFuture};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Secret};
use kube::{
    ResourceExt,
    runtime::{WatchStreamExt, watcher},
};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::time::{sleep, timeout};

use super::{
    ledger,
    people::LARGE,
    relay::Lines,
    replicas::{Manager, Replicas, SHARDS_LEASE, hasten, table},
    site::Site,
};
use crate::{
    state_store::faults::{feign_death, set_etcd_full},
    support::{LIMIT, eventually},
    world::{engine_of, signal},
};

const LONGEST_FULL_ETCD_MILLIS: u64 = 2000;
const LONGEST_BUCKET_OUTAGE_MILLIS: u64 = 5000;
const LONGEST_RIVALRY_MILLIS: u64 = 15_000;
const LOOK_AGAIN: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillReplica,
    StopReplica,
    /// It is killed with the records that wait for the bucket.
    LoseReplica,
    /// It is paused until its namespaces have been taken from it, and wakes believing that it has them.
    FreezeReplica,
    /// A manager that asks for no Lease acts on every namespace, beside the replicas.
    Rival,
    KillRunner,
    StopRunner,
    KillEngine,
    KillSpare,
    KillBetweenSlices,
    /// A runner seems dead for as long as the manager takes to give it up, and then goes on.
    Zombie,
    FullEtcd,
    RestartApiServer,
    BucketAway,
    CutApiConnections,
    CutRunnerConnections,
}

/// The rest of a fault. It has been dealt when this ends.
pub type Course<'a> = LocalBoxFuture<'a, ()>;

pub struct Hand<'a> {
    site: &'a Site,
    to_runners: Lines,
    chance: Rng,
    rivals: usize,
    has_cut_slices: bool,
}

fn at_once<'a>(has_hit: bool) -> Option<Course<'a>> {
    has_hit.then(|| ready(()).boxed_local())
}

/// A file can name a process that has ended, and whose id is somebody else's by now.
fn is_runner(site: &Site, pid: Pid) -> bool {
    let line = fs::read_to_string(format!("/proc/{}/cmdline", pid.as_raw_pid()));
    line.is_ok_and(|it| it.contains(site.system.scratch.path("data/tls").to_str().unwrap()))
}

fn harm(site: &Site, runner: Pid, fault: Fault) -> bool {
    let (mut harmed, id) = (site.harmed.borrow_mut(), runner.as_raw_pid());
    let is_sent = match fault {
        _ if !is_runner(site, runner) => false,
        Fault::Zombie => feign_death(&site.system, runner),
        Fault::StopRunner => {
            !harmed.contains_key(&id) && kill_process(runner, Signal::TERM).is_ok()
        }
        Fault::KillEngine => {
            engine_of(runner).is_some_and(|it| kill_process(it, Signal::KILL).is_ok())
        }
        _ => kill_process_group(runner, Signal::KILL).is_ok(),
    };
    harmed.extend(is_sent.then_some((id, fault)));
    is_sent
}

impl<'a> Hand<'a> {
    pub fn new(site: &'a Site, chance: Rng) -> Self {
        let to_runners = Lines::default();
        tokio::spawn(to_runners.clone().intercept_runners(site.system.scratch.path("data")));
        Self { site, to_runners, chance, rivals: 0, has_cut_slices: false }
    }

    /// `None` if the fault finds nothing to hit.
    pub fn deal(&mut self, fault: Fault, replicas: &mut Replicas) -> Option<Course<'a>> {
        let site = self.site;
        match fault {
            Fault::KillReplica | Fault::StopReplica | Fault::LoseReplica | Fault::FreezeReplica => {
                let index = self.chance.usize(..replicas.all.len());
                harm_replica(site, &mut replicas.all[index], fault)
            }
            Fault::Rival => {
                self.rivals += 1;
                let time = self.up_to(LONGEST_RIVALRY_MILLIS);
                Some(rivalry(site, self.rivals, time).boxed_local())
            }
            Fault::KillRunner | Fault::StopRunner | Fault::KillEngine => {
                at_once(harm(site, self.runner()?, fault))
            }
            Fault::KillSpare => {
                at_once(harm(site, self.chance.choice(site.system.spares())?, fault))
            }
            Fault::KillBetweenSlices => {
                // Some writes must get through.
                let spared = if self.has_cut_slices { self.chance.usize(..6) } else { 0 };
                self.has_cut_slices = true;
                Some(kill_between_slices(site, spared).boxed_local())
            }
            Fault::Zombie => {
                let runner = self.runner().filter(|it| harm(site, *it, fault))?;
                site.is_haunted.set(true);
                Some(haunt(site, runner, self.to_runners.clone()).boxed_local())
            }
            Fault::FullEtcd => {
                let time = self.up_to(LONGEST_FULL_ETCD_MILLIS);
                let outage = async move {
                    let plane = site.plane.write().await;
                    set_etcd_full(plane.kubeconfig(), true).await;
                    sleep(time).await;
                    set_etcd_full(plane.kubeconfig(), false).await;
                };
                Some(outage.boxed_local())
            }
            Fault::RestartApiServer => {
                let outage = async { site.plane.write().await.restart_api_server().await.unwrap() };
                Some(outage.boxed_local())
            }
            Fault::BucketAway => {
                site.to_bucket.set_down(true);
                site.to_bucket.cut();
                let outage = sleep(self.up_to(LONGEST_BUCKET_OUTAGE_MILLIS));
                Some(outage.map(|()| site.to_bucket.set_down(false)).boxed_local())
            }
            Fault::CutApiConnections => at_once(site.to_api.cut()),
            Fault::CutRunnerConnections => at_once(self.to_runners.cut()),
        }
    }

    fn up_to(&mut self, millis: u64) -> Duration {
        Duration::from_millis(self.chance.u64(..millis))
    }

    /// Half of the time, the one that has last applied something.
    fn runner(&mut self) -> Option<Pid> {
        let (runners, deeds) =
            (self.site.system.runners(), ledger::deeds(&self.site.system.scratch));
        let is_applying =
            |it: &&Pid| deeds.iter().rev().take(2).any(|deed| deed.runner == it.as_raw_pid());
        runners
            .iter()
            .find(is_applying)
            .filter(|_| self.chance.bool())
            .or(self.chance.choice(&runners))
            .copied()
    }
}

fn harm_replica<'a>(site: &'a Site, replica: &mut Manager, fault: Fault) -> Option<Course<'a>> {
    if replica.is_taken || !replica.is_serving() {
        return None;
    }
    replica.is_taken = true;
    let (pid, name) = (replica.pid, replica.name.clone());
    match fault {
        Fault::StopReplica => {
            signal(&replica.process, Signal::TERM);
            let has_gone = async move || rustix::process::test_kill_process(pid).err().map(drop);
            Some(eventually("the replica has stopped", has_gone).boxed_local())
        }
        Fault::FreezeReplica => {
            signal(&replica.process, Signal::STOP);
            let thaw = async move {
                hasten(site.system.api(), name.clone()).await;
                eventually("its namespaces have been taken", async || {
                    sleep(LOOK_AGAIN).await;
                    let lease = site.system.api::<Lease>().get(SHARDS_LEASE).await.ok()?;
                    table(&lease).keys().all(|it| !it.starts_with(&name)).then_some(())
                })
                .await;
                kill_process(pid, Signal::CONT).unwrap();
            };
            Some(thaw.boxed_local())
        }
        _ => {
            if fault == Fault::LoseReplica {
                let is_cache_lock = |it: &PathBuf| {
                    it.file_name()
                        .and_then(|it| it.to_str())
                        .is_some_and(|it| it.starts_with("sources-") && it.ends_with(".lock"))
                };
                let outbox =
                    replica.files().into_iter().find(is_cache_lock)?.with_extension("outbox");
                // While it still has the lock, so that the directory is nobody else's.
                signal(&replica.process, Signal::STOP);
                let _ = fs::remove_dir_all(outbox);
            }
            at_once(replica.process.start_kill().is_ok())
        }
    }
}

async fn rivalry(site: &Site, number: usize, time: Duration) {
    let mut rival = Manager::start(site, format!("rival-{number:04}"), "").await;
    // It does not start during an outage.
    eventually("a rival acts", async || {
        if rival.has_exited() {
            rival = Manager::start(site, rival.name.clone(), "").await;
        }
        rival.log().contains("starting the controllers").then_some(())
    })
    .await;
    sleep(time).await;
    signal(&rival.process, Signal::TERM);
    timeout(LIMIT, rival.process.wait()).await.expect("the rival should stop").unwrap();
}

/// Kills the runner of a write that has begun to store slices.
async fn kill_between_slices(site: &Site, spared: usize) {
    let own = watcher::Config::default().fields(&format!("metadata.name=tfstate-default-{LARGE}"));
    let heads = watcher(site.vault.api::<Secret>(), own).default_backoff();
    let is_slicing = |event: &_| matches!(event, Ok(watcher::Event::<Secret>::Apply(head)) if head.annotations().contains_key("nigari.dev/slicing"));
    let mut writes = pin!(heads.filter(|event| ready(is_slicing(event))).skip(spared));
    let is_vaults = |runner: &Pid| {
        let line = fs::read_to_string(format!("/proc/{}/cmdline", runner.as_raw_pid()));
        line.is_ok_and(|it| it.contains(&site.vault.name))
    };
    while writes.next().await.is_some() {
        let mut runners = site.system.runners().into_iter().filter(is_vaults);
        if runners.any(|it| harm(site, it, Fault::KillBetweenSlices)) {
            return;
        }
    }
}

async fn haunt(site: &Site, runner: Pid, to_runners: Lines) {
    eventually("the manager has given the runner up", async || {
        to_runners.cut();
        sleep(LOOK_AGAIN).await;
        (!site.system.runners().contains(&runner)).then_some(())
    })
    .await;
    if is_runner(site, runner) {
        let _ = kill_process_group(runner, Signal::CONT);
    }
    eventually("the runner has exited", async || (!is_runner(site, runner)).then_some(())).await;
    site.is_haunted.set(false);
}
