//! The same people and replicas with no fault, for long enough to show a leak. See `cargo xtask soak`.

use std::{cell::Cell, collections::BTreeSet, time::Duration};

use fastrand::Rng;
use nigari_testing::{rounds, seed};
use serde_json::json;
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::{
    people::People,
    replicas::Replicas,
    site::Site,
    usage::{Meter, Sample},
    verdict,
};

const TURN: Duration = Duration::from_secs(1);
const SAMPLES: u32 = 80;
/// A set keeps this many, so their number is level only from there on.
const KEPT_PROMOTIONS: usize = 100;

/// The lowest that a figure has been. Runs come and go above that, and a leak raises it.
fn level(samples: &[Sample], name: &str) -> u64 {
    samples.iter().map(|it| it.get(name).copied().unwrap_or(0)).min().unwrap()
}

/// The figures that are higher in the last quarter than in the second, by more than a tenth and
/// what one run holds. The first quarter is for the histories to fill.
fn grown(samples: &[Sample]) -> Vec<&str> {
    let quarters = Vec::from_iter(samples.chunks(samples.len() / 4));
    let names = BTreeSet::from_iter(samples.iter().flat_map(|it| it.keys().map(String::as_str)));
    let has_grown = |name: &&str| {
        let levels = Vec::from_iter(quarters.iter().map(|it| level(it, name)));
        println!("{name}, by quarter: {levels:?}");
        let one_run = if name.ends_with("bytes") { 1 << 20 } else { 10 };
        levels[3] > levels[1] + levels[1] / 10 + one_run
    };
    names.into_iter().filter(has_grown).collect()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "takes an hour: `cargo xtask soak`"]
async fn nothing_grows_under_a_steady_load() {
    let site = Site::start("soak").await;
    let mut replicas = Replicas::start(&site, "--log-level=info").await;
    let mut people = People::arrive(&site, &mut Rng::with_seed(seed())).await;
    for _ in 0..KEPT_PROMOTIONS {
        people.owners.ask_for("unknown", None).await;
    }

    let (meter, is_calm) = (Meter::new(&site).await, Cell::new(false));
    let measure = async {
        let (began, length) = (Instant::now(), Duration::from_mins(rounds(60)));
        let (mut samples, mut ticks) = (Vec::new(), interval(length / SAMPLES));
        // A slow machine gets fewer samples, and not a longer run.
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        while began.elapsed() < length || samples.len() % 4 > 0 {
            ticks.tick().await;
            for replica in &mut replicas.all {
                assert!(!replica.has_exited(), "{} has exited", replica.name);
            }
            let sample = meter.read(&replicas.all).await;
            println!("{} {}", jiff::Timestamp::now(), json!(sample));
            samples.push(sample);
        }
        is_calm.set(true);
        samples
    };
    let (samples, ()) = tokio::join!(Box::pin(measure), Box::pin(people.live(TURN, &is_calm)));
    let grown = grown(&samples);
    println!("Tally: {}", json!(verdict::judge(&site, &people).await));
    assert_eq!(grown, [""; 0], "these have grown");
}

#[test]
fn a_steady_rise_is_a_leak_but_warming_up_and_a_burst_are_not() {
    let sample = |at: u64| {
        let burst = if at > 75 { 900 } else { 100 };
        let figures = [("leak", 100 + at), ("warming", 10 * at.min(20)), ("burst", burst)];
        Sample::from(figures.map(|(name, value)| (name.to_owned(), value)))
    };
    assert_eq!(grown(&Vec::from_iter((0..SAMPLES.into()).map(sample))), ["leak"]);
}
