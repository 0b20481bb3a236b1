use std::time::Duration;

use nigari_api::{
    Reason,
    set::{Progress, PromotionSpec},
};

use super::simulation::{HOUR, World, key, rule};

const MINUTE: Duration = Duration::from_mins(1);

fn two_stages(soak: Duration, is_manual: bool) -> World {
    let rules = vec![rule("dev", Duration::ZERO, false), rule("prod", soak, is_manual)];
    World::new(rules, &["net", "app", "dns"])
}

fn given_in<'a>(world: &'a World, name: &str) -> Vec<&'a str> {
    world.given.iter().filter(|it| it.0 == name).map(|it| it.1.as_str()).collect()
}

#[test]
fn a_revision_moves_on_once_what_it_changes_has_been_ready_for_the_soak() {
    let mut world = two_stages(HOUR, false);
    world.commit(&[("dns", "2")]);
    assert_eq!(world.running(), ["dev-dns"]);
    world.now += 2 * HOUR;
    assert_eq!(world.pass().reason, Reason::Progressing);
    assert_eq!(world.settle().reason, Reason::Soaking);
    assert_eq!((world.wait(HOUR).reason, world.pins()), (Reason::Soaking, vec!["r2", "r1"]));
    assert_eq!((world.wait(MINUTE).reason, world.pins()), (Reason::Reconciled, vec!["r2", "r2"]));
    assert_eq!(world.given.len(), 2);
    assert!(world.members.values().all(|it| it.membership.pin.revision == "r2"));
}

#[test]
fn a_failure_holds_every_later_commit_until_it_is_mended() {
    let mut world = two_stages(Duration::ZERO, false);
    world.commit(&[("dns", "bad")]);
    assert_eq!(world.settle().reason, Reason::MemberFailed);
    world.commit(&[("prod-net", "2")]);
    world.wait(24 * HOUR);
    assert_eq!(world.pins(), ["r3", "r1"]);
    assert!(world.status.stages[1].message.contains("dev-dns has failed"));
    world.commit(&[("dns", "mended")]);
    assert_eq!(world.settle().reason, Reason::Reconciled);
    assert_eq!(given_in(&world, "prod-dns"), ["mended"]);
}

#[test]
fn a_commit_that_changes_one_stage_waits_for_no_soak_and_no_person_elsewhere() {
    let mut world = two_stages(HOUR, false);
    world.commit(&[("prod-dns", "2")]);
    assert_eq!(world.running(), ["prod-dns"]);

    let mut world = two_stages(HOUR, true);
    world.commit(&[("dev-dns", "2")]);
    assert_eq!((world.settle().reason, world.pins()), (Reason::Reconciled, vec!["r2", "r2"]));
    assert_eq!(world.commit(&[("prod-dns", "2")]).reason, Reason::AwaitingPromotion);
}

#[test]
fn a_failure_during_the_soak_begins_it_anew_and_a_rerun_does_not() {
    let mut world = two_stages(HOUR, false);
    world.commit(&[("dns", "2")]);
    world.settle();
    world.wait(50 * MINUTE);
    world.edit("dev-dns", |it| it.progress = Progress::Failed);
    world.finish("dev-dns");
    world.wait(50 * MINUTE);
    assert_eq!(world.pins(), ["r2", "r1"]);
    world.edit("dev-dns", |it| it.progress = Progress::Running);
    world.finish("dev-dns");
    world.wait(11 * MINUTE);
    assert_eq!(world.pins(), ["r2", "r2"]);
}

#[test]
fn a_revert_during_the_soak_keeps_the_change_from_the_next_stage() {
    let mut world = two_stages(HOUR, false);
    world.commit(&[("dns", "harmful")]);
    world.settle();
    world.wait(10 * MINUTE);
    world.commit(&[("dns", "1")]);
    assert_eq!(world.wait(2 * HOUR).reason, Reason::Reconciled);
    assert_eq!(given_in(&world, "prod-dns"), [""; 0]);
}

#[test]
fn commits_that_keep_coming_starve_no_stage() {
    let rules = ["dev", "test", "prod"]
        .map(|name| rule(name, if name == "dev" { Duration::ZERO } else { HOUR }, false));
    let mut world = World::new(rules.into(), &["dns"]);
    for round in 0..60 {
        world.commit(&[("dns", &format!("v{round}"))]);
        world.settle();
        world.wait(10 * MINUTE);
    }
    assert!(given_in(&world, "prod-dns").len() >= 3, "{:?}", world.given);
    assert!(world.status.stages[0].message.contains("nigari promote set dev -n home"));
    (0..5).for_each(|_| drop(world.wait(2 * HOUR)));
    assert_eq!(world.text_of("prod-dns"), "v59");
}

#[test]
fn a_manual_stage_takes_only_what_was_proven_unless_a_person_skips() {
    let mut world = two_stages(HOUR, true);
    world.commit(&[("dns", "2")]);
    world.settle();
    assert!(world.promote("prod", "r2", false).unwrap_err().contains("has not passed"));
    assert_eq!(world.wait(2 * HOUR).reason, Reason::AwaitingPromotion);
    let stale = PromotionSpec { stage: "prod".into(), revision: "r2".into(), ..Default::default() };
    assert!(world.request(stale).unwrap_err().contains("has moved since"));
    world.promote("prod", "r2", false).unwrap();
    assert_eq!(world.settle().reason, Reason::Reconciled);

    world.commit(&[("dev-dns", "bad"), ("prod-dns", "urgent")]);
    world.settle();
    world.promote("prod", "r3", true).unwrap();
    world.settle();
    assert_eq!(world.text_of("prod-dns"), "urgent");
    assert!(world.status.stages[1].message.contains("ann skipped the earlier stages to r3 (why)"));
}

#[test]
fn a_stage_that_has_gone_back_stays_there_and_withdraws_its_revision_from_the_next() {
    let mut world = two_stages(Duration::ZERO, true);
    world.commit(&[("dns", "2")]);
    world.settle();
    let back = world.status.stages[0].previous().unwrap().revision.clone();
    world.promote("dev", &back, false).unwrap();
    world.commit(&[("net", "2")]);
    world.wait(HOUR);
    assert_eq!((world.pins(), world.text_of("dev-dns")), (vec!["r1", "r1"], "1"));
    assert!(world.promote("prod", "r2", false).is_err());
    world.promote("dev", "r3", false).unwrap();
    world.settle();
    world.promote("prod", "r3", false).unwrap();
}

#[test]
fn members_move_after_their_dependencies_and_a_failure_keeps_its_slot() {
    let mut world = World::new(vec![rule("all", Duration::ZERO, false)], &["net", "app", "x", "y"]);
    world.rules[0].max_parallel = Some(2);
    world.commit(&[("all", "2")]);
    assert_eq!(world.running(), ["all-net", "all-x"]);
    world.finish("all-x");
    assert_eq!(world.running(), ["all-net", "all-y"]);
    world.settle();
    world.commit(&[("net", "3")]);
    world.settle();
    assert_eq!(given_in(&world, "all-app").len(), 2, "its dependency's outputs may have changed");

    world.rules[0].max_parallel = Some(1);
    world.commit(&[("-x", "bad"), ("-y", "bad")]);
    world.settle();
    assert_eq!(world.text_of("all-y"), "2");
    world.commit(&[("-x", "4"), ("-y", "4")]);
    assert_eq!(world.settle().reason, Reason::Reconciled);
}

#[test]
fn a_member_that_goes_stays_and_holds_new_ones_until_a_person_decides() {
    let mut world = two_stages(Duration::ZERO, false);
    world.files.extend(["dev-names", "prod-names"].map(|name| (name.to_owned(), "1".to_owned())));
    let summary = world.commit(&[("dns", "")]);
    assert_eq!(summary.reason, Reason::MemberGone);
    assert!(summary.message.contains("nigari set rename set dev-dns dev-names -n home"));
    world.wait(24 * HOUR);
    assert_eq!((world.members.len(), world.pins()), (6, vec!["r2", "r1"]));

    world.edit("dev-dns", |it| it.renamed_to = vec!["names".into()]);
    world.settle();
    assert_eq!(world.members[&key("dev-dns")].membership.name, "dev-names");
    assert_eq!(
        (&world.status.gone, &world.status.held),
        (&vec!["prod-dns".into()], &vec!["prod-names".into()])
    );

    world.edit("prod-dns", |it| it.is_retiring = true);
    assert!(world.members[&key("prod-dns")].is_destroying);
    assert_eq!(world.settle().reason, Reason::Reconciled);
    assert!(
        !world.members.contains_key(&key("prod-dns"))
            && world.members.contains_key(&key("prod-names"))
    );
}

#[test]
fn an_invalid_member_is_not_gone_and_proves_nothing() {
    let mut world = two_stages(Duration::ZERO, false);
    world.commit(&[("dev-dns", "invalid"), ("prod-dns", "2"), ("net", "2")]);
    assert_eq!(world.settle().reason, Reason::InvalidMember);
    assert_eq!((world.text_of("dev-net"), world.text_of("dev-dns")), ("2", "1"));
    assert_eq!((world.pins(), world.status.gone.len()), (vec!["r2", "r1"], 0));
}

#[test]
fn a_set_that_is_made_again_takes_each_stage_back_where_it_was() {
    let mut world = two_stages(Duration::ZERO, true);
    world.commit(&[("dns", "2")]);
    world.settle();
    world.status = Default::default();
    assert_eq!((world.pass().reason, world.pins()), (Reason::AwaitingPromotion, vec!["r2", "r1"]));
}

#[test]
fn a_stage_gets_no_revision_that_any_earlier_one_has_gone_back_from() {
    let rules = [("dev", false), ("test", false), ("prod", true)];
    let mut world = World::new(
        rules.map(|(name, is_manual)| rule(name, Duration::ZERO, is_manual)).into(),
        &["dns"],
    );
    world.commit(&[("dev-dns", "2")]);
    world.settle();
    world.commit(&[("prod-dns", "2")]);
    world.promote("dev", "r1", false).unwrap();
    assert_eq!((world.pins(), &world.status.stages[2].offered), (vec!["r1", "r3", "r2"], &None));

    world.status = Default::default();
    world.settle();
    assert_eq!(world.text_of("dev-dns"), "1", "a new set must not undo going back");
}

#[test]
fn a_rename_never_takes_the_object_of_a_member_that_is_still_there() {
    let mut world = World::new(vec![rule("all", Duration::ZERO, false)], &["old"]);
    world.edit("all-old", |it| it.renamed_to = vec!["new".into()]);
    world.files.insert("all-new".into(), "other".into());
    assert_eq!((world.commit(&[]).reason, world.given.len()), (Reason::InvalidMember, 0));
    world.commit(&[("old", "")]);
    assert_eq!((world.settle().reason, world.text_of("all-old")), (Reason::Reconciled, "other"));

    world.members.clear();
    world.pass();
    assert_eq!(
        (world.settle().reason, Vec::from_iter(world.members.keys())),
        (Reason::Reconciled, vec![&key("all-old")])
    );
}

#[test]
fn nothing_is_created_that_may_be_a_moved_or_unbuilt_member() {
    for (removed, text) in [("dev-dns", "invalid moved"), ("dev-dns", ""), ("prod-only", "")] {
        let mut world = two_stages(Duration::ZERO, false);
        world.files.insert("prod-only".into(), "1".into());
        world.commit(&[]);
        world.settle();
        world.edit(removed, |it| it.may_have_resources = false);
        world.files.insert("dev-only".into(), "1".into());
        world.commit(&[(removed, text)]);
        world.settle();
        assert_eq!(world.status.held, ["dev-only"], "{removed}");
    }
}

#[test]
fn a_moved_member_is_held_also_while_another_is_invalid() {
    let mut world = two_stages(Duration::ZERO, false);
    world.files.insert("prod-only".into(), "1".into());
    world.commit(&[]);
    world.settle();
    world.files.insert("dev-only".into(), "1".into());
    world.commit(&[("prod-only", ""), ("prod-dns", "invalid")]);
    world.settle();
    assert_eq!(world.status.held, ["dev-only"]);
}

#[test]
fn a_run_for_another_cause_gives_no_slot_and_an_invalid_dependency_holds_its_dependant() {
    let mut world = World::new(vec![rule("all", Duration::ZERO, false)], &["net", "app", "x", "y"]);
    world.rules[0].max_parallel = Some(1);
    world.pass();
    world.edit("all-y", |it| it.progress = Progress::Running);
    world.commit(&[("-x", "2"), ("-y", "2")]);
    assert_eq!(world.given.len(), 1);
    world.settle();
    world.commit(&[("net", "invalid"), ("app", "2"), ("-x", "3")]);
    world.settle();
    assert_eq!((world.text_of("all-app"), world.text_of("all-x")), ("1", "3"));
}

#[test]
fn fuzzed_promotions_skips_and_faults_leave_no_stage_stuck() {
    for round in 0..nigari_testing::rounds(40) {
        let mut chance = fastrand::Rng::with_seed(nigari_testing::seed() + round);
        let stages = ["a", "b", "c"];
        let rules = stages
            .map(|name| rule(name, if name == "c" { HOUR } else { Duration::ZERO }, chance.bool()));
        let (mut world, mut commits) = (World::new(rules.into(), &["net", "app"]), 1);
        for step in 0..80 {
            let stage = stages[chance.usize(..3)];
            match chance.u8(..6) {
                0 | 1 => {
                    let text =
                        ["v", "bad", "invalid"][chance.usize(..3)].to_owned() + &step.to_string();
                    world.commit(&[([stage, "net", "app"][chance.usize(..3)], &text)]);
                    commits += 1;
                }
                2 => drop(world.promote(
                    stage,
                    &format!("r{}", chance.usize(1..=commits)),
                    chance.bool(),
                )),
                3 => drop(world.wait(HOUR)),
                _ => chance.choice(world.running()).iter().for_each(|name| world.finish(name)),
            }
        }
        world.commit(&[("-", "last")]);
        for stage in stages.repeat(4) {
            let _ = world.promote(stage, &format!("r{}", commits + 1), false);
            (0..2).for_each(|_| drop(world.wait(2 * HOUR)));
        }
        assert_eq!(world.pass().reason, Reason::Reconciled, "round {round}: {:#?}", world.status);
    }
}

#[test]
fn fuzzed_commits_reach_a_stage_in_order_proven_and_at_last() {
    let seed = nigari_testing::seed();
    for round in 0..nigari_testing::rounds(40) {
        let mut chance = fastrand::Rng::with_seed(seed + round);
        let mut rules =
            vec![rule("a", Duration::ZERO, false), rule("b", HOUR, false), rule("c", HOUR, false)];
        let limit = chance.usize(1..4);
        rules.iter_mut().for_each(|it| it.max_parallel = Some(limit));
        let mut world = World::new(rules, &["net", "app", "dns"]);
        let mut pins = [0; 3];
        for step in 0..120 {
            match chance.u8(..6) {
                0 => {
                    let text = format!("{} {step}", if chance.u8(..5) == 0 { "bad" } else { "v" });
                    world.commit(&[(["net", "app", "dns"][chance.usize(..3)], &text)]);
                }
                1 => {
                    world.now += chance.u32(..50) * MINUTE;
                    world.pass();
                }
                _ => chance.choice(world.running()).iter().for_each(|name| world.finish(name)),
            }
            let now = Vec::from_iter(
                world.status.stages.iter().map(|it| it.pin.as_ref().unwrap().sequence),
            );
            assert!(
                now.is_sorted_by(|a, b| a >= b)
                    && now.iter().zip(pins).all(|(now, was)| *now >= was),
                "seed {}",
                seed + round
            );
            pins.copy_from_slice(&now);
            let escaped = world
                .given
                .iter()
                .find(|(name, text)| !name.starts_with("a-") && text.contains("bad"));
            assert_eq!(escaped, None, "seed {}", seed + round);
        }
        world.commit(&[("-", "last")]);
        let reasons = Vec::from_iter((0..12).map(|_| world.wait(2 * HOUR).reason));
        assert_eq!(
            reasons.last(),
            Some(&Reason::Reconciled),
            "seed {}: {:#?}",
            seed + round,
            world.status
        );
    }
}
