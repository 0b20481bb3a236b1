//! An installation of its own, and the harm that can be done to it.

use std::{collections::HashMap, fs, time::Duration};

use fastrand::Rng;
use nigari_tools::control_plane::ControlPlane;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::time::{sleep, timeout};

use super::{people::LARGE, relay::Lines};
use crate::{
    state_store::faults::{feign_death, set_etcd_full, until_slicing},
    support::{
        LIMIT, eventually,
        plane::{Plane, with_crds},
    },
    terminals::garden::{control_plane, home},
    world::{World, engine_of, signal},
};

const BOTH_CONTROLLERS: &str =
    "--controllers=terraform,terminal --webhook-addr=127.0.0.1:0 --apply-terminal-crd";

const LONGEST_OUTAGE_MILLIS: u64 = 3000;
const SLICING_WAIT: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillManager,
    StopManager,
    /// A second manager starts, and both act until the next such fault.
    Rival,
    KillRunner,
    StopRunner,
    KillEngine,
    KillBetweenSlices,
    /// A runner seems dead for as long as the manager takes to give it up, and then goes on.
    Zombie,
    FullEtcd,
    RestartApiServer,
    CutApiConnections,
    CutRunnerConnections,
}

/// Shuffled anew each time that it runs out, so that a short run meets every fault.
pub fn deck(chance: &mut Rng) -> impl Iterator<Item = Fault> {
    use Fault::*;
    std::iter::repeat_with(|| {
        let mut deck = [
            KillManager,
            KillManager,
            StopManager,
            Rival,
            KillRunner,
            KillRunner,
            StopRunner,
            KillEngine,
            KillBetweenSlices,
            Zombie,
            FullEtcd,
            RestartApiServer,
            CutApiConnections,
            CutApiConnections,
            CutRunnerConnections,
        ];
        chance.shuffle(&mut deck);
        deck
    })
    .flatten()
}

pub struct Rig {
    pub world: World,
    /// No fault but a restart comes between this and the API server.
    pub admin: Plane,
    /// The worst that was done to each runner, by its process id.
    pub harmed: HashMap<i32, Fault>,
    plane: ControlPlane,
    to_api: Lines,
    to_runners: Lines,
    manager: usize,
    rival: Option<usize>,
}

impl Rig {
    pub async fn start(module: &str) -> Self {
        let plane = with_crds(control_plane("chaos").await).await;
        let admin = Plane::at(plane.kubeconfig()).await;
        let mut world = World::without_manager(plane.kubeconfig()).await;
        let noise = nigari_base::digest::random_hex(1 << 20).unwrap();
        world.scratch.commit(&[("main.tf", module), ("version", "0"), ("noise", &noise)]).await;

        let (to_api, to_runners) = (Lines::default(), Lines::default());
        let server = admin.config.cluster_url.authority().unwrap().as_str();
        let (relayed, serve) = to_api.relay(server.parse().unwrap()).await;
        tokio::spawn(serve);
        tokio::spawn(to_runners.clone().intercept_runners(world.scratch.path("data/runners")));
        let direct = fs::read_to_string(plane.kubeconfig()).unwrap();
        world.kubeconfig = home("chaos").join("kubeconfig");
        fs::write(&world.kubeconfig, direct.replace(server, &relayed.to_string())).unwrap();

        world.start_manager(BOTH_CONTROLLERS).await;
        world.until_logged(0, "starting the controllers").await;
        Self {
            world,
            admin,
            harmed: HashMap::new(),
            plane,
            to_api,
            to_runners,
            manager: 0,
            rival: None,
        }
    }

    /// Does what the kubelet would.
    pub async fn keep_manager_up(&mut self) {
        if self.world.managers[self.manager].try_wait().unwrap().is_some() {
            self.manager = self.world.managers.len();
            self.world.start_manager(BOTH_CONTROLLERS).await;
        }
    }

    pub async fn end_rivalry(&mut self) {
        if let Some(rival) = self.rival.take() {
            self.world.managers[rival].kill().await.unwrap();
        }
    }

    /// Returns false if the fault found nothing to hit.
    pub async fn deal(&mut self, fault: Fault, chance: &mut Rng) -> bool {
        let manager = &mut self.world.managers[self.manager];
        match fault {
            _ if manager.try_wait().unwrap().is_some() => return false,
            Fault::KillManager => manager.kill().await.unwrap(),
            Fault::StopManager => {
                signal(manager, Signal::TERM);
                timeout(LIMIT, manager.wait()).await.expect("the manager should stop").unwrap();
            }
            Fault::Rival if self.rival.is_some() => self.end_rivalry().await,
            Fault::Rival => {
                self.rival = Some(self.world.managers.len());
                self.world.start_manager("").await;
            }
            Fault::RestartApiServer => self.plane.restart_api_server().await.unwrap(),
            Fault::CutApiConnections => return self.to_api.cut(),
            Fault::CutRunnerConnections => return self.to_runners.cut(),
            Fault::FullEtcd => {
                set_etcd_full(self.plane.kubeconfig(), true).await;
                sleep(Duration::from_millis(chance.u64(..LONGEST_OUTAGE_MILLIS))).await;
                set_etcd_full(self.plane.kubeconfig(), false).await;
            }
            Fault::KillBetweenSlices => {
                let state = format!("tfstate-default-{LARGE}");
                if timeout(SLICING_WAIT, until_slicing(&self.world, &state)).await.is_err() {
                    return false;
                }
                for runner in self.world.runners() {
                    let _ = kill_process_group(runner, Signal::KILL);
                    self.harmed.insert(runner.as_raw_pid(), Fault::KillRunner);
                }
            }
            Fault::Zombie => {
                let Some(runner) = self.harm_runner(fault, chance) else { return false };
                let is_given_up = async || {
                    self.to_runners.cut();
                    self.keep_manager_up().await;
                    (!self.world.runners().contains(&runner)).then_some(())
                };
                eventually("the manager has given the runner up", is_given_up).await;
                let _ = kill_process_group(runner, Signal::CONT);
            }
            Fault::KillRunner | Fault::StopRunner | Fault::KillEngine => {
                return self.harm_runner(fault, chance).is_some();
            }
        }
        true
    }

    fn harm_runner(&mut self, fault: Fault, chance: &mut Rng) -> Option<Pid> {
        let runners = self.world.runners();
        let last_lines = self.world.scratch.ledger().into_iter().rev().take(2);
        let applying = Vec::from_iter(
            last_lines.filter_map(|line| line.rsplit(' ').next()?.parse::<i32>().ok()),
        );
        let favourite = runners.iter().find(|it| applying.contains(&it.as_raw_pid()));
        let runner = *favourite.or(chance.choice(&runners))?;
        let sent = match fault {
            Fault::KillRunner => kill_process_group(runner, Signal::KILL).is_ok(),
            Fault::Zombie => feign_death(&self.world, runner),
            Fault::StopRunner => kill_process(runner, Signal::TERM).is_ok(),
            _ => engine_of(runner).is_some_and(|engine| kill_process(engine, Signal::KILL).is_ok()),
        };
        if sent {
            let worst = self.harmed.entry(runner.as_raw_pid()).or_insert(fault);
            *worst = if fault == Fault::StopRunner { *worst } else { fault };
        }
        sent.then_some(runner)
    }
}

impl Drop for Rig {
    /// Hundreds of managers' logs are too much to print.
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = (0..self.world.managers.len()).map(|manager| self.world.log(manager));
            fs::write(home("chaos").join("managers.log"), String::from_iter(logs)).unwrap();
            fs::write(home("chaos").join("ledger"), self.world.scratch.read("ledger")).unwrap();
            eprintln!("The logs are in {}", home("chaos").display());
            self.world.managers.clear();
        }
    }
}
