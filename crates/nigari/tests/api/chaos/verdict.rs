//! The judgement, from the ledger, the stored states, the bucket, the process table and the
//! cluster's objects.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    fs,
};

use futures::future::join_all;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use serde_json::Value;

use super::{
    Tally,
    faults::Fault,
    ledger::{self, Deed},
    people::{DEV, Owners, PROD, People},
    site::{Site, stored_state, tracked_thing},
};
use crate::{
    support::{assert_has, eventually, space::Stack},
    world::processes,
};

/// A namespace's pool keeps two, and those of the last rival stay until the next sweep.
const MOST_SPARES: usize = 4;

/// Panics at a broken promise, and otherwise says what was done.
pub async fn judge(site: &Site, people: &People<'_>) -> Tally {
    let (owners, deeds) = (&people.owners, ledger::deeds(&site.system.scratch));
    let with_verb = |verb| Vec::from_iter(deeds.iter().filter(|deed| deed.verb == verb));
    let (created, existing) = (with_verb("create"), ledger::existing(&deeds));
    each_plan_was_approved_and_applied_once(&deeds, &owners.approved);
    prod_has_followed_dev(&deeds, &owners.promoted);
    only_a_kill_has_lost_a_thing(site, &deeds);
    let is_whole = async |stack: &Stack| {
        let state = stored_state(stack).await;
        let (id, stamp) = tracked_thing(&state).unwrap();
        assert!(stamp.starts_with(&owners.wanted(stack)), "the last edit was not applied: {stamp}");
        assert_eq!(existing[&*stack.name].id, id, "the state tracks another thing than exists");
        the_archive_has_caught_up(site, stack, &state).await;
    };
    tokio::join!(join_all(owners.stacks.iter().map(is_whole)), nothing_is_left(site));
    for log in fs::read_dir(&site.logs).unwrap().map(|it| it.unwrap().path()) {
        assert!(!fs::read_to_string(&log).unwrap().contains("panicked"), "{log:?} has a panic");
    }

    let applies = |test: fn(&str) -> bool| created.iter().filter(|it| test(it.object())).count();
    let counts = [
        ("applies", created.len()),
        ("applies by a spare", ledger::pooled(&site.system.scratch)),
        ("applies in prod", applies(|it| it == PROD)),
        ("applies under a quorum", applies(|it| Owners::approvals_needed(it) > 1)),
        ("things in doubt", with_verb("remove").len()),
        ("rescued states", owners.states_restored),
        ("shells", people.visitors.shells_opened),
        ("grants", people.grants.bound()),
    ];
    println!(
        "The longest that a binding outlived its grant: {:.0?}",
        people.grants.longest_overstay()
    );
    counts.into_iter().map(|(what, count)| (what.to_owned(), count)).collect()
}

fn each_plan_was_approved_and_applied_once(
    deeds: &[Deed],
    approved: &HashMap<String, BTreeSet<&str>>,
) {
    let mut stamps = HashSet::new();
    for deed in deeds.iter().filter(|it| it.verb == "create") {
        assert!(stamps.insert(&deed.stamp), "a plan was applied twice: {deed:?}");
        let approvers = approved.get(&deed.stamp).map_or(0, |it| it.len());
        let needed = Owners::approvals_needed(deed.object());
        assert!(approvers >= needed, "a plan was applied with {approvers} approvals: {deed:?}");
    }
}

fn prod_has_followed_dev(deeds: &[Deed], promoted: &HashSet<u32>) {
    let (mut proven, mut in_prod) = (HashSet::new(), 0);
    for deed in deeds {
        match (&*deed.verb, deed.object(), deed.version()) {
            ("linger", DEV, version) => drop(proven.insert(version)),
            ("create", PROD, version) => {
                assert!(proven.contains(&version), "prod was ahead of dev: {deed:?}");
                assert!(promoted.contains(&version), "nobody promoted {deed:?}");
                assert!(version >= in_prod, "prod went back: {deed:?}");
                in_prod = version;
            }
            _ => {}
        }
    }
}

/// A killed engine takes its unwritten changes along. An interrupted one taints only what it has
/// not finished.
fn only_a_kill_has_lost_a_thing(site: &Site, deeds: &[Deed]) {
    let has = |verb, id| deeds.iter().any(|it| it.verb == verb && it.id == id);
    for deed in deeds.iter().filter(|it| it.verb == "create" && has("remove", &*it.id)) {
        let is_excused = site
            .harmed
            .borrow()
            .get(&deed.runner)
            .is_some_and(|fault| *fault != Fault::StopRunner || !has("linger", &*deed.id));
        assert!(is_excused, "state was lost: {deed:?}");
    }
}

async fn the_archive_has_caught_up(site: &Site, stack: &Stack, state: &Value) {
    let name = &stack.name;
    eventually(&format!("the archive has serial {} of {name}", state["serial"]), async || {
        let latest =
            site.cli(stack, &format!("state pull {name} --version archived")).await.ok()?;
        (serde_json::from_str::<Value>(&latest).unwrap() == *state).then_some(())
    })
    .await;
    eventually(&format!("the archive has each Run of {name}"), async || {
        let archived = site.cli(stack, &format!("runs {name} --archived")).await.ok()?;
        stack.runs().await.iter().all(|run| archived.contains(&run.name_any())).then_some(())
    })
    .await;
}

async fn nothing_is_left(site: &Site) {
    for team in [&site.vault, &site.office, &site.platform] {
        let certificates = site.system.scratch.path(&format!("data/tls/{}", team.name));
        eventually("no runner is left, but for a few spares", async || {
            let (mut alive, spares) = (processes(), site.system.spares());
            alive.retain(|(_, line)| line.contains(certificates.to_str().unwrap()));
            let are_spares =
                alive.len() <= MOST_SPARES && alive.iter().all(|it| spares.contains(&it.0));
            (are_spares && site.system.runners().is_empty()).then_some(())
        })
        .await;
        for lease in team.list::<Lease>("").await {
            let holder = lease.spec.and_then(|it| it.holder_identity);
            assert_eq!(holder, None, "a lock is stranded: {:?}", lease.metadata);
        }
    }
    // A Terminal that went before it had its finalizer is the sweep's to finish.
    eventually("no Terminal's record is left", async || {
        let records = "get configmaps -A -o name -l nigari.dev/terminal-record";
        site.admin.kubectl(records).await.is_empty().then_some(())
    })
    .await;
    let kinds = "clusterrolebindings,rolebindings,roles,serviceaccounts,secrets,pods";
    let listing = format!("get {kinds} -A -o name -l terminal.dashboard.gardener.cloud/identifier");
    assert_eq!(site.admin.kubectl(&listing).await, "", "a Terminal's objects have leaked");
}

#[test]
fn each_broken_promise_in_a_ledger_is_found() {
    let approved = HashMap::from([("quorum/0/0@t".to_owned(), BTreeSet::from(["ann"]))]);
    for (lines, complaint) in [
        ("create auto/0/0@t a 1,create auto/1/0@t b 2", "built twice"),
        ("create auto/0/0@t a 1,remove auto/0/0@t a 0,create auto/0/0@t b 2", "applied twice"),
        ("create manual/0/0@t a 1", "with 0 approvals"),
        ("create quorum/0/0@t a 1", "with 1 approvals"),
        ("linger dev/0/1@t a 1,create prod/0/2@t b 2", "ahead of dev"),
        ("linger dev/0/3@t a 1,create prod/0/3@t b 2", "nobody promoted"),
    ] {
        let deeds = Vec::from_iter(lines.split(',').map(Deed::read));
        let failure = std::panic::catch_unwind(|| {
            ledger::existing(&deeds);
            each_plan_was_approved_and_applied_once(&deeds, &approved);
            prod_has_followed_dev(&deeds, &HashSet::from([1, 2]));
        });
        assert_has(failure.unwrap_err().downcast_ref::<String>().unwrap(), complaint);
    }
}
