//! Real processes under random faults, judged by what the modules did. See `cargo xtask chaos`.

mod faults;
mod grants;
mod ledger;
mod people;
pub mod relay;
mod replicas;
mod site;
mod soak;
mod storm;
mod usage;
mod verdict;

use std::{cell::Cell, collections::BTreeMap, time::Duration};

use fastrand::Rng;
use nigari_testing::{rounds, seed};
use serde_json::json;

use self::{people::People, replicas::Replicas, site::Site};

/// Counts of what was dealt and done, which `cargo xtask chaos` adds up.
type Tally = BTreeMap<String, usize>;

const TURN: Duration = Duration::from_millis(200);

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_fault_repeats_an_apply_forges_an_approval_loses_state_or_leaks_anything() {
    let (count, mut chance) = (rounds(16) as usize, Rng::with_seed(seed()));
    let site = Site::start("chaos").await;
    let mut replicas = Replicas::start(&site, "").await;
    let mut people = People::arrive(&site, &mut chance).await;

    let (is_calm, mut dealt) = (Cell::new(false), Tally::new());
    let harm = async {
        dealt = storm::deal(&site, &mut replicas, count, chance).await;
        is_calm.set(true);
        replicas.keep_up().await
    };
    let life = async {
        people.live(TURN, &is_calm).await;
        let done = verdict::judge(&site, &people).await;
        people.owners.start_over().await;
        assert_eq!(verdict::judge(&site, &people).await, done, "a lost namespace changes nothing");
        done
    };
    let mut tally = tokio::select! {
        done = Box::pin(life) => done,
        never = Box::pin(harm) => match never {},
    };
    tally.insert("faults".into(), dealt.values().sum());
    tally.extend(dealt);
    println!("Tally: {}", json!(tally));
}
