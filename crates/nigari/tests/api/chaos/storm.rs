//! Which fault comes when. They come in volleys, and the longer ones overlap the rest.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    time::Duration,
};

use fastrand::Rng;
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::{
    Tally,
    faults::{Fault, Fault::*, Hand},
    replicas::Replicas,
    site::Site,
};
use crate::support::LIMIT;

/// How often each fault is in a deck. Those that stop all work for long are rare.
const DECK: [(Fault, usize); 16] = [
    (KillReplica, 4),
    (StopReplica, 2),
    (LoseReplica, 1),
    (FreezeReplica, 1),
    (Rival, 1),
    (KillRunner, 10),
    (StopRunner, 8),
    (KillEngine, 8),
    (KillSpare, 12),
    (KillBetweenSlices, 2),
    (Zombie, 3),
    (FullEtcd, 4),
    (RestartApiServer, 1),
    (BucketAway, 10),
    (CutApiConnections, 10),
    (CutRunnerConnections, 20),
];
const TICK: Duration = Duration::from_millis(50);
const LONGEST_CALM_MILLIS: u64 = 500;
const LONGEST_VOLLEY: usize = 4;
/// The faults that cost no run its work, and hold none up for long.
const LIGHT: [Fault; 3] = [KillSpare, BucketAway, CutRunnerConnections];
const MOST_LIGHT: usize = 8;
const MOST_HEAVY: usize = 4;
const LONGEST_DELAY_MILLIS: u64 = 3000;

/// How many faults may come before the ledger grows again. So the work goes on, however slow the
/// machine is.
struct Allowance {
    light: usize,
    heavy: usize,
    heavy_from: Instant,
    given_at: Instant,
}

impl Allowance {
    /// Half of the time, the heavy faults come at once, and so hit the apply that has just written.
    fn draw(chance: &mut Rng) -> Self {
        let delay = if chance.bool() { 0 } else { chance.u64(..LONGEST_DELAY_MILLIS) };
        Self {
            light: MOST_LIGHT,
            heavy: chance.usize(..=MOST_HEAVY),
            heavy_from: Instant::now() + Duration::from_millis(delay),
            given_at: Instant::now(),
        }
    }

    /// What is left for this fault, if anything.
    fn left_for(&mut self, fault: Fault) -> Option<&mut usize> {
        let left = match LIGHT.contains(&fault) {
            true => Some(&mut self.light),
            false => (Instant::now() >= self.heavy_from).then_some(&mut self.heavy),
        };
        left.filter(|it| **it > 0)
    }
}

/// Deals at least `count` faults, and one of each kind. Only those that hit something count.
pub async fn deal(
    site: &Site,
    replicas: &mut Replicas<'_>,
    count: usize,
    mut chance: Rng,
) -> Tally {
    let (mut hand, mut ticks) = (Hand::new(site, chance.fork()), interval(TICK));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut courses, mut under_way) = (FuturesUnordered::new(), BTreeSet::new());
    let (mut deck, mut dealt) = (Vec::new(), BTreeMap::<Fault, usize>::new());
    let (mut calm_ends, mut volley) = (Instant::now(), 0);
    let (mut ledger, mut allowance) = (0, Allowance::draw(&mut chance));
    loop {
        tokio::select! {
            Some(fault) = courses.next() => {
                under_way.remove(&fault);
                *dealt.entry(fault).or_default() += 1;
                continue;
            }
            _ = ticks.tick() => replicas.replace_the_dead().await,
        }
        let size = fs::metadata(site.system.scratch.path("ledger")).map_or(0, |it| it.len());
        if size > ledger {
            (ledger, allowance) = (size, Allowance::draw(&mut chance));
        }
        if allowance.given_at.elapsed() > 2 * LIMIT {
            drop(courses);
            panic!("nothing runs any more: {}", site.outlook().await);
        }

        let mut missing = Vec::from_iter(DECK.map(|it| it.0));
        missing.retain(|it| !dealt.contains_key(it));
        let has_enough = dealt.values().sum::<usize>() >= count;
        // That one does nothing while it waits for a write.
        if has_enough && missing.is_empty() && under_way.iter().all(|it| *it == KillBetweenSlices) {
            return dealt.into_iter().map(|(fault, times)| (format!("{fault:?}"), times)).collect();
        }
        if Instant::now() < calm_ends {
            continue;
        }
        if has_enough || count <= DECK.len() {
            deck = missing;
            chance.shuffle(&mut deck);
        } else if deck.is_empty() {
            deck = DECK.iter().flat_map(|(fault, times)| vec![*fault; *times]).collect();
            chance.shuffle(&mut deck);
        }
        let Some(fault) = deck.pop().filter(|it| !under_way.contains(it)) else { continue };
        let Some(left) = allowance.left_for(fault) else { continue };
        let Some(course) = hand.deal(fault, replicas) else { continue };
        println!("{} {fault:?}", jiff::Timestamp::now());
        under_way.insert(fault);
        courses.push(course.map(move |()| fault));
        (*left, volley) = (*left - 1, volley + 1);
        if volley > chance.usize(..LONGEST_VOLLEY) {
            volley = 0;
            calm_ends = Instant::now() + Duration::from_millis(chance.u64(..LONGEST_CALM_MILLIS));
        }
    }
}
